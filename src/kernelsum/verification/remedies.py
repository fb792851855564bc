"""Say what to do about each finding, and gather the fewest steps that lead to a pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kernelsum.core import paths, shell
from kernelsum.core.findings import Finding, FindingKind, fails
from kernelsum.core.report import Repair, ReportedFinding, reported
from kernelsum.core.shell import Remedy
from kernelsum.targets.environments import layout
from kernelsum.targets.target import Target
from kernelsum.verification.catalog import Catalog

# What a new copy of the package would mend.
_DAMAGE: tuple[FindingKind, ...] = ("missing", "modified", "unreadable", "malformed")
_NEW_COPY = "Download or build the package again."
_ADVICE: dict[FindingKind, str] = {
    "malformed": "Fetch the raw manifest again, or report the fault to its publisher.",
    "untrusted": "Do not use it. Check that the pin, key, identity or lock belongs to this release.",
    "unsafe-path": "Do not unpack it. Ask its publisher for names that stay inside the package.",
    "conflict": "Ask the publisher for a corrected release.",
    "unreadable": "Mend the permissions, or download the package again.",
    "bytecode": "Delete the cache, which is always safe, and find out who wrote it.",
    "unverified": "Ask the publisher for sha256 digests, or waive it.",
    "unlisted": "Remove it if you did not put it there, or else waive it.",
    "nonstandard": "Ask the publisher for a tidy release, or waive it.",
    "uncovered": "Check what is uncovered in another way, and then waive it.",
    "dirty": "Build it again from a clean checkout.",
}
_LEFTOVER = "Delete what pip left behind."
_KEEP = "Keep the unlisted files until the damaged or absent manifest is mended, as it may list them."


def prescribe(
    findings: Sequence[Finding], target: Target, claimed: Catalog, strict: bool
) -> tuple[list[ReportedFinding], list[Remedy]]:
    """The findings with their remedies, and the steps for those that fail."""
    failing = [item for item in findings if fails(item, strict)]
    damage: dict[str, list[Finding]] = defaultdict(list)
    for item in failing:
        if item.kind in _DAMAGE and item.remedy is None:
            for owner in {
                claimed.package_of[label] for label in item.manifests if label in claimed.package_of
            }:
                damage[owner].append(item)
    mends = {
        owner: steps for owner, items in damage.items() if (steps := target.repair_steps({owner: items}))
    }
    remedies: dict[Finding, Sequence[Remedy]] = defaultdict(tuple)
    for owner, steps in mends.items():
        remedies |= {item: (*remedies[item], *steps) for item in damage[owner]}
    is_in_doubt = any(_casts_doubt(item, claimed) for item in findings)
    others = {item: _step(item, target, claimed, is_in_doubt) for item in failing if item not in remedies}
    remedies |= {item: [step] for item, step in others.items()}
    with_remedies = [reported(item, target.label, remedies.get(item, ())) for item in findings]
    # One command mends several packages, and comes last, so that it restores whatever was removed too.
    together = target.repair_steps({owner: damage[owner] for owner in mends}) if mends else ()
    return with_remedies, [*others.values(), *together]


def _step(item: Finding, target: Target, claimed: Catalog, is_in_doubt: bool) -> Remedy:
    if item.remedy:
        return item.remedy
    advice = _LEFTOVER if item.cause == "leftover" else _ADVICE.get(item.kind, _NEW_COPY)
    if item.kind == "unlisted" and not item.cause:
        if is_in_doubt:
            return Remedy(_KEEP, ())
        # Outside an installation it may well be someone's work, and one that is listed is some package's.
        if not target.runtime or item.path in claimed.listed:
            return Remedy(advice, ())
    elif item.kind not in ("unlisted", "bytecode"):
        return Remedy(advice, ())
    # A cache under PYTHONPYCACHEPREFIX is named by its absolute path.
    place = item.path if paths.is_absolute(item.path) else target.tree.locate(item.path)
    return Remedy(advice, (shell.removal(place, is_folder=item.cause == "leftover"),) if place else ())


def _casts_doubt(item: Finding, claimed: Catalog) -> bool:
    """Whether a manifest is damaged, or a distribution has none."""
    if item.path in claimed.package_of:
        return item.kind in (*_DAMAGE, "unverified")
    is_unchecked = item.kind in ("unverified", "uncovered") and not item.manifests
    return is_unchecked and item.path.endswith(layout.INFO_SUFFIXES)


def merged(steps: Iterable[Remedy]) -> tuple[Repair, ...]:
    """Steps with the same advice are one step, with as few commands as will do."""
    by_advice: dict[str, list[shell.Command]] = defaultdict(list)
    for step in steps:
        by_advice[step.advice] += step.commands
    return tuple(Repair(advice, shell.command_lines(commands)) for advice, commands in by_advice.items())
