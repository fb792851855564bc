"""A baseline: one checksums file, relative to the prefix, that vouches for an environment's records."""

from collections.abc import Sequence

from kernelsum.core.findings import Finding, finding
from kernelsum.formats import conda, record
from kernelsum.targets import placement
from kernelsum.targets.environment.site import Distribution, Site
from kernelsum.targets.placement import PlacedManifest
from kernelsum.trust.policy import Trust


def describes(given: PlacedManifest, sites: Sequence[Site]) -> bool:
    return given.manifest.format == "checksums" and any(
        conda.root_of(entry.path) == ""
        or (site.scheme.has_site and record.root_of(site.scheme.from_prefix(entry.path) or "") == "")
        for entry in given.manifest.files
        for site in sites
    )


def hold(
    site: Site, chosen: Sequence[Distribution], given: PlacedManifest
) -> tuple[PlacedManifest, list[Distribution], list[Finding]]:
    """No record needs trust of its own: the baseline lists it, or a finding says that it does not."""
    placed = placement.mapped(given, site.tree, site.scheme.from_prefix)
    listed = {entry.path for entry in placed.files}
    held, notes = [], []
    for each in chosen:
        held.append(each._replace(record=each.record._replace(trust=Trust())) if each.record else each)
        if each.record and each.record.label not in listed:
            label, message = each.record.label, "belongs to a distribution that is not in the baseline"
            remedy = (
                "Uninstall the distribution, or write a new baseline from an environment that was checked."
            )
            notes.append(finding("unlisted", label, message, (label,), remedy=remedy))
    return placed, held, notes
