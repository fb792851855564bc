"""Say what to do about each finding, and gather the fewest steps that lead to a pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kernelsum.core import paths, shell
from kernelsum.core.findings import Finding, FindingKind, fails
from kernelsum.core.report import Repair, ReportedFinding, to_reported
from kernelsum.core.shell import Remedy
from kernelsum.targets.target import Target
from kernelsum.verification.catalog import Catalog

# The kinds of finding that a new copy of the package would mend.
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
_DELETE_LEFTOVER = "Delete what pip left behind."
_KEEP_UNLISTED = (
    "Keep the unlisted files until the damaged or absent manifest is mended, as it may list them."
)


def prescribe(
    findings: Sequence[Finding], target: Target, claimed: Catalog, strict: bool
) -> tuple[list[ReportedFinding], list[Remedy]]:
    """Return the findings with their remedies, and the steps that would mend the failing ones."""
    failing = [finding for finding in findings if fails(finding, strict)]
    remedies: dict[Finding, list[Remedy]] = {}

    # The target may know how to restore a damaged package, for example by reinstalling it.
    restorable = {}
    for package, damage in _damage_by_package(failing, claimed).items():
        package_steps = target.repair_steps({package: damage})
        if package_steps:
            restorable[package] = damage
            for finding in damage:
                remedies.setdefault(finding, []).extend(package_steps)

    has_unusable_manifest = any(_is_unusable_manifest(finding, claimed) for finding in findings)
    steps = []
    for finding in failing:
        if finding not in remedies:
            remedy = _remedy_for(finding, target, claimed, has_unusable_manifest)
            remedies[finding] = [remedy]
            steps.append(remedy)

    # One command restores several packages. It comes last, so that it also restores whatever was removed.
    if restorable:
        steps += target.repair_steps(restorable)
    return [to_reported(finding, target.label, remedies.get(finding, ())) for finding in findings], steps


def merge_steps(steps: Iterable[Remedy]) -> tuple[Repair, ...]:
    """Join the steps that have the same advice into one, with as few commands as will do."""
    by_advice: dict[str, list[shell.Command]] = defaultdict(list)
    for step in steps:
        by_advice[step.advice] += step.commands
    return tuple(Repair(advice, shell.command_lines(commands)) for advice, commands in by_advice.items())


def _damage_by_package(failing: Iterable[Finding], claimed: Catalog) -> dict[str, list[Finding]]:
    """Group the findings that a new copy would mend by the label of their outermost manifest."""
    damage: dict[str, list[Finding]] = defaultdict(list)
    for finding in failing:
        if finding.kind not in _DAMAGE or finding.remedy is not None:
            continue
        packages = {claimed.package_of[label] for label in finding.manifests if label in claimed.package_of}
        for package in packages:
            damage[package].append(finding)
    return damage


def _remedy_for(finding: Finding, target: Target, claimed: Catalog, has_unusable_manifest: bool) -> Remedy:
    """Return the remedy for one finding. It has a command to delete the path only where that is safe."""
    if finding.remedy:
        return finding.remedy
    is_leftover = finding.cause == "leftover"
    advice = _DELETE_LEFTOVER if is_leftover else _ADVICE.get(finding.kind, _NEW_COPY)
    if finding.kind not in ("unlisted", "bytecode"):
        return Remedy(advice)
    if finding.kind == "unlisted" and not finding.cause:
        if has_unusable_manifest:
            return Remedy(_KEEP_UNLISTED)
        # Outside an installation the file may be someone's work, and a listed file belongs to some package.
        if not target.runtime or finding.path in claimed.listed:
            return Remedy(advice)
    # A cache under PYTHONPYCACHEPREFIX is named by its absolute path.
    location = finding.path if paths.is_absolute(finding.path) else target.tree.locate(finding.path)
    if not location:
        return Remedy(advice)
    return Remedy(advice, (shell.removal(location, is_folder=is_leftover),))


def _is_unusable_manifest(finding: Finding, claimed: Catalog) -> bool:
    """Tell whether a finding says that a manifest is damaged, or that a distribution has none."""
    if finding.path in claimed.package_of:
        return finding.kind in (*_DAMAGE, "unverified")
    if finding.kind not in ("unverified", "uncovered") or finding.manifests:
        return False
    # The rules for environments are slow to import, and most runs never get here.
    from kernelsum.targets.environments import layout

    return finding.path.endswith(layout.INFO_SUFFIXES)
