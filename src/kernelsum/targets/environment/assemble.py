"""Make a target of some or all distributions of a site."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from kernelsum.core.findings import Finding, Gap, finding
from kernelsum.core.report import Repair
from kernelsum.errors import UsageError
from kernelsum.targets.environment import baseline, links, rivals
from kernelsum.targets.environment.site import Distribution, Site
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import Context, Damage, Runtime, Scope, Standing, Target
from kernelsum.trees.base import Node
from kernelsum.trust.policy import Trust

if TYPE_CHECKING:
    from kernelsum.targets.environment.originals import Original


DEBIAN = Gap(
    ".",
    "Debian changes these files after they are recorded, so they cannot be checked here",
    "unverified",
    remedy="Check them with `dpkg --verify`.",
)


class Held(NamedTuple):
    """Distributions, each with the manifest that it is held to, and what was noticed on the way."""

    distributions: Sequence[Distribution]
    notes: Sequence[Finding | Gap] = ()
    baseline: PlacedManifest | None = None


def to_wheels(site: Site, chosen: Sequence[Distribution], context: Context) -> Held:
    """With `--wheels`, to their original wheels, and otherwise to their own records."""
    chosen, conflicts = rivals.settled(site, chosen, context.engine)
    if not context.settings.wheels:
        if context.settings.lock:
            raise UsageError(
                "a lock hashes whole wheels, so an installation needs them too: give --wheels FOLDER, "
                "which `pip download --no-deps -r requirements.txt -d FOLDER` fills"
            )
        return Held(chosen, conflicts)
    from kernelsum.targets.environment import wheels

    # conda's packages have no wheels, which only a lock makes a fault.
    sought = [each for each in chosen if context.settings.lock or not each.is_conda]
    held = to_originals(site, chosen, wheels.Wheelhouse(context).match(site, sought))
    return held._replace(notes=[*conflicts, *held.notes])


def to_originals(
    site: Site, chosen: Sequence[Distribution], found: "Mapping[str, Original | Finding]"
) -> Held:
    """Where a finding stands in the place of the wheel, the files are still held to their own record."""
    from kernelsum.targets.environment import originals

    pairs = [(each, one) for each in chosen if isinstance(one := found.get(each.info), originals.Original)]
    replaced, notes = originals.hold(site, pairs)
    held = {each.info: each for each in (*chosen, *replaced)}
    for info, fault in found.items():
        if isinstance(fault, Finding):
            notes.append(fault)
            record = held[info].record
            held[info] = held[info]._replace(record=record and record._replace(trust=Trust()))
    return Held(list(held.values()), notes)


def to_baseline(site: Site, held: Held, given: PlacedManifest) -> Held:
    placed, distributions, notes = baseline.hold(site, held.distributions, given)
    return Held(distributions, [*held.notes, *notes], placed)


def target(
    site: Site, held: Held, make_scope: Callable[[Sequence[Distribution]], Scope], *, is_named: bool = False
) -> Target:
    """`is_named` says that the user asked for just these, so one that cannot be checked is an error."""
    outermost = [held.baseline] if held.baseline else []
    of_links: dict[str, Standing] = {}
    for each in held.distributions:
        if each.held_to:
            placed, standings = links.settled(site, each.held_to)
            outermost.append(placed)
            of_links |= standings
    scope = make_scope(held.distributions)

    def with_links(nodes: Mapping[str, Node]) -> Mapping[str, Standing]:
        return {**scope.standings(nodes), **{path: of_links[path] for path in nodes.keys() & of_links.keys()}}

    said = {note.path for note in held.notes}
    gaps = [gap for each in held.distributions if each.info not in said and (gap := _gap(each))]
    errors = [finding("unverified", gap.path, gap.why, gap.manifests, remedy=gap.remedy) for gap in gaps]
    return Target(
        site.tree.location,
        site.tree,
        outermost,
        scope._replace(standings=with_links),
        [*held.notes, *(errors if is_named else gaps)],
        mend=partial(_repairs, site, held.distributions),
        runtime=Runtime(site.scheme.prefix, site.python_version),
        neighbours=site.records,
    )


def _gap(each: Distribution) -> Gap | None:
    if each.held_to is None:
        why, remedy = "has no RECORD, so its files cannot be checked", "Install it again from a wheel."
        return Gap(each.info, why, "unverified", remedy=remedy)
    if each.is_editable:
        why, remedy = (
            "is an editable install, whose source has no digests",
            "Install a built wheel to check it.",
        )
        return Gap(each.info, why, "unverified", (each.held_to.label,), remedy=remedy)
    return None


def _repairs(site: Site, chosen: Sequence[Distribution], damage: Damage) -> Sequence[Repair]:
    from kernelsum.targets.environment.repairs import repairs

    return repairs(site, chosen, damage)
