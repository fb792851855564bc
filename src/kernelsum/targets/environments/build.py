"""A baseline: one checksums file, relative to the prefix, that vouches for an environment's records."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from kernelsum.core import digests, shell
from kernelsum.core.findings import Finding, uncovered
from kernelsum.core.manifest import FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.errors import UsageError
from kernelsum.formats import conda, record
from kernelsum.formats.record import canonical_name
from kernelsum.formats.text import encode_text
from kernelsum.hashing.engine import Engine
from kernelsum.targets import manifests
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import PROVEN, Context, DamageByPackage, PathStatus, Runtime, Scope, Target
from kernelsum.trees.base import Node
from kernelsum.trust.policy import Trust


def is_baseline_of(given: PlacedManifest, sites: Sequence[Site]) -> bool:
    return given.manifest.format == "checksums" and any(
        conda.root_of(entry.path) == ""
        or (site.scheme.has_site and record.root_of(site.scheme.from_prefix(entry.path) or "") == "")
        for entry in given.manifest.files
        for site in sites
    )


def _check_against_baseline(
    site: Site, chosen: Sequence[Distribution], given: PlacedManifest
) -> tuple[PlacedManifest, list[Distribution], list[Finding]]:
    """No record needs trust of its own: the baseline lists it, or a finding says that it does not."""
    placed = manifests.place_entries(given, site.tree, site.scheme.from_prefix)
    listed = {entry.path for entry in placed.files}
    held, notes = [], []
    for each in chosen:
        held.append(each._replace(record=each.record._replace(trust=Trust())) if each.record else each)
        if each.record and each.record.label not in listed:
            label, message = each.record.label, "belongs to a distribution that is not in the baseline"
            remedy = Remedy(
                "Uninstall the distribution, or write a new baseline from an environment that was checked."
            )
            notes.append(Finding("unlisted", label, message, (label,), remedy=remedy))
    return placed, held, notes


# The links that conda lists. It records the digest of whatever one led to at some time.


_WHY = "is a link for which conda records no usable digest"


def resolve_conda_links(site: Site, placed: PlacedManifest) -> tuple[PlacedManifest, dict[str, PathStatus]]:
    """The manifest with no digest for links that cannot be hashed as files, and what those are instead."""
    if not placed.manifest.links:
        return placed, {}
    links = set(map(site.scheme.from_prefix, placed.manifest.links))
    found = {e.path: standing for e in placed.files if e.path in links and (standing := _standing(site, e))}
    files = [FileDigest(entry.path, None, None) if entry.path in found else entry for entry in placed.files]
    return placed._replace(files=files), found


def _standing(site: Site, link: FileDigest) -> PathStatus | None:
    text = site.tree.link_text(link.path)
    if text is None:
        return None
    # pixi records the digest of the link's own text.
    if link.digest == digests.compute("sha256", encode_text(text)):
        return PROVEN
    destination = site.tree.resolve(link.path)
    if destination is None:
        return None
    if destination in site.owned:
        return (
            None if link.digest and site.owned[destination] == link.digest else PathStatus("uncovered", _WHY)
        )
    never_led_to_a_file = link.digest is None or link.digest in digests.EMPTY
    if never_led_to_a_file and site.tree.node(destination) in (Node.FOLDER, None):
        return PathStatus("uncovered", _WHY, allowed_reason="conda-link")
    return None


# Two versions of one distribution in a site, as an interrupted or forced install leaves them.


def find_duplicate_versions(
    site: Site, chosen: Sequence[Distribution], engine: Engine
) -> tuple[list[Distribution], list[Finding]]:
    """One conflict for each such name. A stale record keeps only its claims on files that it left behind."""
    by_name: dict[str, list[tuple[Distribution, PlacedManifest]]] = defaultdict(list)
    for each in chosen:
        if each.record and each.record.manifest.has_digests:
            by_name[canonical_name(each.name) if not each.is_conda else each.info].append((each, each.record))
    kept, found = {each.info: each for each in chosen}, []
    for rivals in (rivals for rivals in by_name.values() if len(rivals) > 1):
        rows = {
            each.info: [e for e in placed.files if e.algorithm in digests.STRONG] for each, placed in rivals
        }
        listed = [entry for entries in rows.values() for entry in entries]
        algorithms = tuple({str(entry.algorithm) for entry in listed})
        hashed = site.tree.measure(
            dict.fromkeys(site.tree.status(e.path for e in listed), algorithms), engine
        ).hashed
        wrong = {
            info: sum(
                e.path not in hashed or hashed[e.path].digests[str(e.algorithm)] != e.digest for e in entries
            )
            for info, entries in rows.items()
        }
        rivals.sort(key=lambda rival: _numbers(rival[0].version), reverse=True)
        rivals.sort(key=lambda rival: wrong[rival[0].info])
        (fresh, _), *others = rivals
        current = {entry.path for entry in rows[fresh.info]}
        for stale, placed in others:
            message = f"is {stale.name} {stale.version}, which is installed beside {fresh.version}"
            left = [e for e in placed.files if e.path in hashed and e.path not in current]
            if wrong[stale.info] > wrong[fresh.info]:
                message += f"; the files show that {stale.version} is the stale one"
                kept[stale.info] = stale._replace(record=placed._replace(files=left + _bare(placed, site)))
            labels = tuple(record.label for _, record in rivals)
            remedy = _removal(site, stale, [entry.path for entry in left])
            found.append(Finding("conflict", stale.info, message, labels, remedy=remedy))
    return list(kept.values()), found


def _bare(placed: PlacedManifest, site: Site) -> list[FileDigest]:
    """Its rows without a digest whose files are still there."""
    rows = [entry for entry in placed.files if entry.algorithm not in digests.STRONG]
    present = site.tree.look(entry.path for entry in rows)
    return [entry for entry in rows if entry.path in present]


def _numbers(version: str | None) -> list[tuple[int, str]]:
    return [(len(number), number) for number in re.findall(r"\d+", version or "")]


def _removal(site: Site, stale: Distribution, left: Sequence[str]) -> Remedy:
    shared = {
        e.path for each in site.all() if each.record and each.info != stale.info for e in each.record.files
    }
    own = [path for path in left if path not in shared and not path.startswith(f"{stale.info}/")]
    places = list(filter(None, map(site.tree.locate, [stale.info, *own])))
    advice = f"Remove what is left of version {stale.version}."
    return Remedy(advice.replace("`", "'"), tuple(shell.removal(place, is_folder=True) for place in places))


# Make a target of some or all distributions of a site.


if TYPE_CHECKING:
    from kernelsum.targets.environments.originals import Original


DEBIAN = uncovered(
    ".",
    "Debian changes these files after they are recorded, so they cannot be checked here",
    "unverified",
    remedy=Remedy("Check them with `dpkg --verify`."),
)


class Selection(NamedTuple):
    """Distributions, each with the manifest that it is held to, and what was noticed on the way."""

    distributions: Sequence[Distribution]
    notes: Sequence[Finding] = ()
    baseline: PlacedManifest | None = None


def to_wheels(site: Site, chosen: Sequence[Distribution], context: Context) -> Selection:
    """With `--wheels`, to their original wheels, and otherwise to their own records."""
    chosen, conflicts = find_duplicate_versions(site, chosen, context.engine)
    if not context.settings.wheels:
        if context.settings.lock:
            raise UsageError(
                "a lock hashes whole wheels, so an installation needs them too: give --wheels FOLDER, "
                "which `pip download --no-deps -r requirements.txt -d FOLDER` fills"
            )
        return Selection(chosen, conflicts)
    from kernelsum.targets.environments import wheels

    # conda's packages have no wheels, which only a lock makes a fault.
    sought = [each for each in chosen if context.settings.lock or not each.is_conda]
    held = to_originals(site, chosen, wheels.Wheelhouse(context).match(site, sought))
    return held._replace(notes=[*conflicts, *held.notes])


def to_originals(
    site: Site, chosen: Sequence[Distribution], found: "Mapping[str, Original | Finding]"
) -> Selection:
    """Where a finding stands in the place of the wheel, the files are still held to their own record."""
    from kernelsum.targets.environments import originals

    pairs = [(each, one) for each in chosen if isinstance(one := found.get(each.info), originals.Original)]
    replaced, notes = originals.hold(site, pairs)
    held = {each.info: each for each in (*chosen, *replaced)}
    for info, fault in found.items():
        if isinstance(fault, Finding):
            notes.append(fault)
            record = held[info].record
            held[info] = held[info]._replace(record=record and record._replace(trust=Trust()))
    return Selection(list(held.values()), notes)


def to_baseline(site: Site, held: Selection, given: PlacedManifest) -> Selection:
    placed, distributions, notes = _check_against_baseline(site, held.distributions, given)
    return Selection(distributions, [*held.notes, *notes], placed)


def site_target(
    site: Site,
    held: Selection,
    make_scope: Callable[[Sequence[Distribution]], Scope],
    *,
    is_named: bool = False,
) -> Target:
    """`is_named` says that the user asked for just these, so one that cannot be checked is an error."""
    outermost = [held.baseline] if held.baseline else []
    of_links: dict[str, PathStatus] = {}
    for each in held.distributions:
        if each.reference_manifest:
            placed, standings = resolve_conda_links(site, each.reference_manifest)
            outermost.append(placed)
            of_links |= standings
    scope = make_scope(held.distributions)

    def with_links(nodes: Mapping[str, Node]) -> Mapping[str, PathStatus]:
        return {**scope.statuses(nodes), **{path: of_links[path] for path in nodes.keys() & of_links.keys()}}

    said = {note.path for note in held.notes}
    gaps = [gap for each in held.distributions if each.info not in said and (gap := _gap(each))]
    errors = [Finding("unverified", gap.path, gap.message, gap.manifests, remedy=gap.remedy) for gap in gaps]
    return Target(
        site.tree.location,
        site.tree,
        outermost,
        scope._replace(rules=(with_links,)),
        [*held.notes, *(errors if is_named else gaps)],
        repair_steps=partial(_repairs, site, held.distributions),
        runtime=Runtime(site.scheme.prefix, site.python_version),
        neighbours=site.records,
    )


def _gap(each: Distribution) -> Finding | None:
    if each.reference_manifest is None:
        why, remedy = "has no RECORD, so its files cannot be checked", "Install it again from a wheel."
        return uncovered(each.info, why, "unverified", remedy=Remedy(remedy))
    if each.is_editable:
        why, remedy = (
            "is an editable install, whose source has no digests",
            "Install a built wheel to check it.",
        )
        return uncovered(
            each.info, why, "unverified", (each.reference_manifest.label,), remedy=Remedy(remedy)
        )
    return None


def _repairs(site: Site, chosen: Sequence[Distribution], damage: DamageByPackage) -> Sequence[Remedy]:
    from kernelsum.targets.environments.repairs import repairs

    return repairs(site, chosen, damage)
