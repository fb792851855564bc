"""Say what to do about each finding, and gather the fewest steps that lead to a pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kernelsum.core import paths, shell
from kernelsum.core.findings import Finding, Kind, fails
from kernelsum.core.report import Repair
from kernelsum.targets.target import Target
from kernelsum.verification.catalog import Catalog

# What a new copy of the package would mend.
_DAMAGE: tuple[Kind, ...] = ("missing", "modified", "unreadable", "malformed")
_NEW_COPY = "Download or build the package again."
_ADVICE: dict[Kind, str] = {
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
_MEND_THE_MANIFEST = "Mend the manifest first, since it may be meant to list this."


def prescribe(
    findings: Sequence[Finding], target: Target, claimed: Catalog, strict: bool
) -> tuple[list[Finding], list[Repair]]:
    """The findings with their remedies, and the steps for those that fail."""
    open_ = [item for item in findings if fails(item, strict) and item.remedy is None]
    damage: dict[str, list[Finding]] = defaultdict(list)
    for item in open_:
        for owner in _owners(item, claimed) if item.kind in _DAMAGE else ():
            damage[owner].append(item)
    mends = {owner: target.mend({owner: items}) for owner, items in damage.items()}
    doubts_the_manifests = any(_casts_doubt(item, claimed) for item in findings)
    moved = {item.message.partition(" are at ")[2] for item in findings if item.cause == "renamed"}
    removals: dict[tuple[str, bool], list[str]] = defaultdict(list)
    remedies, steps = {}, []
    for item in open_:
        place = _place(item, target) if item.kind in ("unlisted", "bytecode") else None
        mend = [step for owner in _owners(item, claimed) for step in mends.get(owner, ())]
        if item.kind in _DAMAGE and mend:
            remedies[item] = " ".join(map(shell.sentence, mend))
        elif item.kind == "unlisted" and doubts_the_manifests and not item.cause:
            remedies[item] = _MEND_THE_MANIFEST
        elif item.kind == "unlisted" and item.path in moved:
            remedies[item] = "Move the renamed file back."
        elif place and (item.kind == "bytecode" or target.runtime):
            advice, is_folder = (_LEFTOVER, True) if item.cause == "leftover" else (_ADVICE[item.kind], False)
            remedies[item] = shell.sentence(Repair(advice, shell.removal([place], folders=is_folder)))
            removals[advice, is_folder].append(place)
        elif item.kind in _ADVICE or item.kind in _DAMAGE:
            remedies[item] = _ADVICE.get(item.kind, _NEW_COPY)
            steps.append(Repair(remedies[item], ()))
    steps += [shell.repair(item.remedy) for item in findings if item.remedy and fails(item, strict)]
    steps += [
        Repair(advice, shell.removal(places, folders=folders))
        for (advice, folders), places in removals.items()
    ]
    steps += (
        target.mend({owner: items for owner, items in damage.items() if mends[owner]})
        if any(mends.values())
        else []
    )
    return [replace(item, remedy=remedies[item]) if item in remedies else item for item in findings], steps


def _place(item: Finding, target: Target) -> str | None:
    """A cache under PYTHONPYCACHEPREFIX is named by its absolute path."""
    return item.path if paths.is_absolute(item.path) else target.tree.locate(item.path)


def _owners(item: Finding, claimed: Catalog) -> Iterable[str]:
    return dict.fromkeys(claimed.package_of[label] for label in item.manifests if label in claimed.package_of)


def _casts_doubt(item: Finding, claimed: Catalog) -> bool:
    """Whether unlisted files may be ones that a damaged or absent manifest should list, and so must stay."""
    is_about_a_manifest = item.path in claimed.package_of or item.path.endswith((".dist-info", ".egg-info"))
    return is_about_a_manifest and item.kind in (*_DAMAGE, "unverified", "uncovered")


def merged(steps: Iterable[Repair]) -> tuple[Repair, ...]:
    """Steps with the same advice are one step, and downloads into one folder are one command."""
    by_advice: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for step in steps:
        commands = by_advice[step.advice]
        for command in step.commands:
            start, _, last = (
                command.rpartition(" ") if command.startswith("pip download ") else (command, "", "")
            )
            commands[start].append(last)
    return tuple(
        Repair(
            advice,
            tuple(" ".join([start, *filter(None, dict.fromkeys(ends))]) for start, ends in commands.items()),
        )
        for advice, commands in by_advice.items()
    )
