"""Choose the manifest that each distribution is checked against, and make a target of the distributions.

That manifest is the installer's record or the RECORD of the original wheel. A baseline may vouch for the
records in turn: it is one checksums file, relative to the prefix, that lists them.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from kernelsum.core.findings import Finding, uncovered
from kernelsum.core.shell import Remedy
from kernelsum.errors import UsageError
from kernelsum.formats import conda, record
from kernelsum.targets import manifests
from kernelsum.targets.environments import duplicates, exemptions, scope
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Damage, Runtime, Target

if TYPE_CHECKING:
    from kernelsum.targets.environments.originals import Original

MANAGED_BY_DEBIAN = uncovered(
    ".",
    "Debian changes these files after they are recorded, so they cannot be checked here",
    "unverified",
    remedy=Remedy("Check them with `dpkg --verify`."),
)


class Selection(NamedTuple):
    """Distributions, each with its reference manifest, and the findings made while those were chosen."""

    distributions: Sequence[Distribution]
    notes: Sequence[Finding] = ()
    baseline: PlacedManifest | None = None


def site_target(selection: Selection, extent: scope.Extent, *, is_named: bool = False) -> Target:
    """Make the target that checks a selection of distributions over an extent of their site.

    `is_named` says that the user asked for just these, so a distribution that cannot be checked is an error.
    """
    site = extent.site
    references = [distribution.reference_manifest for distribution in selection.distributions]
    outermost = list(filter(None, references))
    conda_links = exemptions.CondaLinks(site, outermost, covers_prefix=extent.covers_prefix)
    outermost = [conda_links.take_over(placed) for placed in outermost]
    notes = [*selection.notes, *_report_uncheckable(selection, is_named)]
    if site.was_packed:
        from kernelsum.targets.environments import moved

        move = moved.follow_move(site, outermost)
        outermost = list(move.manifests)
        notes += move.notes
    if selection.baseline:
        outermost.insert(0, selection.baseline)
    return Target(
        site.tree.location,
        site.tree,
        outermost,
        scope.make_scope(extent, conda_links),
        notes,
        repair_steps=partial(_repair_steps, site, selection.distributions),
        runtime=Runtime(site.scheme.prefix, site.python_version),
        neighbours=site.records,
    )


def _report_uncheckable(selection: Selection, is_error: bool) -> list[Finding]:
    """Report each distribution whose files cannot be checked, unless it has a finding already."""
    reported = {note.path for note in selection.notes}
    findings = []
    for distribution in selection.distributions:
        if distribution.info_path in reported:
            continue
        gap = _why_uncheckable(distribution)
        if gap is None:
            continue
        findings.append(_as_error(gap) if is_error else gap)
    return findings


def _as_error(gap: Finding) -> Finding:
    return Finding("unverified", gap.path, gap.message, gap.manifests, cause=gap.cause, remedy=gap.remedy)


def _why_uncheckable(distribution: Distribution) -> Finding | None:
    """Return the gap for a distribution whose files cannot be checked, or None if they can."""
    path, reference = distribution.info_path, distribution.reference_manifest
    # A distribution that is held to its wheel has no other source, whatever its direct_url.json says.
    if distribution.is_editable and distribution.wheel_record is None:
        message = "is an editable install, whose source has no digests"
        remedy = Remedy("Install a built wheel to check it, or waive it with --allow editable.")
        gap = uncovered(path, message, "unverified", distribution.record_labels, remedy=remedy)
        return gap._replace(cause="editable")
    if reference:
        return None
    if distribution.is_legacy:
        message = "was installed without a RECORD, so its files cannot be checked"
        return uncovered(path, message, "unverified", remedy=Remedy("Install it again from a wheel."))
    message = "has no RECORD, so only --wheels can check its files"
    remedy = Remedy("Give --wheels FOLDER, with the wheels that were installed, or install them again.")
    return uncovered(path, message, "unverified", remedy=remedy)


def _repair_steps(site: Site, distributions: Sequence[Distribution], damage: Damage) -> list[Remedy]:
    # The module imports urllib, which a run that finds no damage need not pay for.
    from kernelsum.targets.environments import repairs

    return repairs.reinstall_steps(site, distributions, damage)


def choose_manifests(site: Site, distributions: Sequence[Distribution], context: Context) -> Selection:
    """Check the distributions against their original wheels if `--wheels` is given, or else their records."""
    settings = context.settings
    distributions, conflicts = duplicates.find_duplicate_versions(site, distributions, context.engine)
    if not settings.wheels:
        if settings.lock:
            raise UsageError(
                "a lock hashes whole wheels, so an installation needs them too",
                verify_advice="give --wheels FOLDER, which `kernelsum fetch` fills",
            )
        return Selection(distributions, conflicts)
    from kernelsum.targets.environments import wheels

    # A conda package has no wheel, which is a fault only under a lock.
    needing_wheels = [package for package in distributions if settings.lock or not package.is_conda]
    matches = wheels.Wheelhouse(context).match(site, needing_wheels)
    if not settings.lock:
        _mark_editables(needing_wheels, matches)
    selection = use_originals(site, distributions, matches)
    return Selection(selection.distributions, [*conflicts, *selection.notes])


def _mark_editables(distributions: Sequence[Distribution], matches: dict[str, Original | Finding]) -> None:
    """Give the cause `editable` to the error of each editable install that has no wheel."""
    for distribution in distributions:
        match = matches[distribution.info_path]
        if distribution.is_editable and isinstance(match, Finding) and match.kind == "unverified":
            gap = _why_uncheckable(distribution)
            assert gap
            matches[distribution.info_path] = _as_error(gap)


def use_originals(
    site: Site, distributions: Sequence[Distribution], matches: Mapping[str, Original | Finding]
) -> Selection:
    """Check each distribution against its wheel. If it has none, report that and use its record.

    `matches` maps a dist-info to its wheel, or to the error that says why there is none.
    """
    from kernelsum.targets.environments import originals

    pairs = []
    for distribution in distributions:
        original = matches.get(distribution.info_path)
        if isinstance(original, originals.Original):
            pairs.append((distribution, original))
    with_wheels, notes = originals.place_in_site(site, pairs)

    by_info_path = {distribution.info_path: distribution for distribution in distributions}
    for distribution in with_wheels:
        by_info_path[distribution.info_path] = distribution
    for info_path, match in matches.items():
        if isinstance(match, Finding):
            # This error fails the distribution, so an untrusted record would only repeat it.
            notes.append(match)
            by_info_path[info_path] = by_info_path[info_path].without_authentication()
    return Selection(list(by_info_path.values()), notes)


def is_baseline_of(given: PlacedManifest, sites: Sequence[Site]) -> bool:
    """Tell whether a manifest is a checksums file that lists a record of one of the sites."""
    if given.manifest.format != "checksums":
        return False
    return any(_is_record(entry.path, sites) for entry in given.manifest.files)


def _is_record(path_in_prefix: str, sites: Sequence[Site]) -> bool:
    if conda.installed_root_of(path_in_prefix) == "":
        return True
    site_paths = [site.scheme.from_prefix(path_in_prefix) for site in sites if site.scheme.has_site]
    return any(record.root_of(path) == "" for path in site_paths if path)


def use_baseline(site: Site, selection: Selection, baseline: PlacedManifest) -> Selection:
    """Have a baseline vouch for the records.

    No record is then authenticated by itself: the baseline lists it, or an error says that it does not.
    """
    placed = manifests.place_entries(baseline, site.tree, site.scheme.from_prefix)
    listed = {entry.path for entry in placed.files}
    message = "belongs to a distribution that is not in the baseline"
    remedy = Remedy("Rebuild the environment without it, or write a new baseline from one that was checked.")
    notes = list(selection.notes)
    for distribution in selection.distributions:
        if distribution.record and distribution.record.label not in listed:
            label = distribution.record.label
            notes.append(Finding("unlisted", label, message, (label,), remedy=remedy))
    distributions = [distribution.without_authentication() for distribution in selection.distributions]
    return Selection(distributions, notes, placed)
