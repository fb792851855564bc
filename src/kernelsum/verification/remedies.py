"""Say what to do about each finding, and gather the fewest steps that lead to a pass."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from kernelsum.core import paths, shell
from kernelsum.core.findings import Finding, FindingKind, fails
from kernelsum.core.report import Repair, ReportedFinding, to_reported
from kernelsum.core.shell import Command, Remedy
from kernelsum.settings import Settings
from kernelsum.targets.target import Damage, Target
from kernelsum.verification.catalog import Catalog

# The kinds of finding that a new copy of the package would mend.
_DAMAGE: tuple[FindingKind, ...] = ("missing", "modified", "unreadable", "malformed")
# The kinds of finding that show that an installation is not what was installed.
_ALTERATION: tuple[FindingKind, ...] = (
    "missing",
    "modified",
    "malformed",
    "conflict",
    "bytecode",
    "unlisted",
)
# The kinds of finding that a damaged manifest gets, or causes.
_OF_A_BAD_MANIFEST: tuple[FindingKind, ...] = ("malformed", "unreadable", "unlisted")
_NEW_COPY = "Download or build the package again."
_ADVICE: dict[FindingKind, str] = {
    "malformed": "Fetch the raw manifest again, or report the fault to its publisher.",
    "untrusted": "Do not use this copy. Check that the pin, key, identity or lock is for this release.",
    "unsafe-path": "Ask its publisher for names that stay inside the package.",
    "conflict": "Ask the publisher for a corrected release.",
    "unreadable": "Mend the permissions, or download the package again.",
    "bytecode": "Delete the cache, which is always safe, and find out who wrote it.",
    "unverified": "Ask the publisher for sha256 digests, or waive what is unverified.",
    "unlisted": "Move away each unlisted file that does not belong, and waive any that does.",
    "nonstandard": "Ask the publisher for a tidy release, or waive it.",
    "uncovered": "Check what is uncovered in another way, and then waive it.",
    "dirty": "Build it again from a clean checkout.",
}
_DELETE_LEFTOVER = "Delete what pip left behind."
_KEEP_UNLISTED = (
    "Keep the unlisted files until the damaged or absent manifest is mended, as it may list them."
)
_NEW_ARCHIVE = Remedy(
    "Download or build the archive again, and tell its publisher if the fault stays. Files that its damaged "
    "manifest may list show as unlisted until then."
)
_REBUILD = Remedy(
    "Rebuild the environment from its lock or image, in a new folder. Run nothing in this one: its Python "
    "and its records cannot be trusted either."
)
_CHECK_BY_NAME = "The list holds the paths of the machine that wrote it, so check each file by its name"
# A finding leaves a command with more words to the report's steps, or the report would grow as a square.
_MAX_WORDS_IN_A_FINDING = 40


class Prescription(NamedTuple):
    """A target's findings with their remedies, and the steps that would mend the failing ones."""

    findings: Sequence[ReportedFinding]
    steps: Sequence[Remedy]
    # If the target is an installation on this machine, the folder of its site and the findings there.
    site: tuple[str, Sequence[Finding]] | None = None
    # The positions of the findings whose remedy runs an installer.
    needing_installer: Set[int] = frozenset()

    def without_installers(self, warning: Remedy) -> Prescription:
        """Return this prescription with a warning in the place of each remedy that runs an installer."""
        from kernelsum.verification.safeguards import starts_python

        if not self.needing_installer:
            return self
        findings = list(self.findings)
        for position in self.needing_installer:
            findings[position] = replace(findings[position], remedy=warning.advice)
        steps = [warning if starts_python(step) else step for step in self.steps]
        return Prescription(findings, steps, self.site)


def prescribe(
    findings: Sequence[Finding], target: Target, claimed: Catalog, settings: Settings
) -> Prescription:
    """Choose a remedy for each of a target's findings."""
    folder = target.tree.locate("") if target.runtime else None
    site = (folder, findings) if folder else None
    if not findings:
        return Prescription([], [], site)
    # A run without findings need not import this.
    from kernelsum.verification.safeguards import starts_python

    adviser = _Adviser(findings, target, claimed, settings)
    failing = [finding for finding in findings if fails(finding, settings.strict)]

    # The target may know how to restore a damaged package, for example by reinstalling it.
    damage = Damage(_damage_by_package(failing, claimed), findings)
    restoring_steps = adviser.restore(damage)
    restored_by: dict[Finding, list[Remedy]] = defaultdict(list)
    for step in restoring_steps:
        for package in step.packages:
            for finding in damage.by_package[package]:
                restored_by[finding].append(step)

    reported = []
    steps = []
    needing_installer = set()
    for position, finding in enumerate(findings):
        remedies = restored_by.get(finding, [])
        if not remedies and fails(finding, settings.strict):
            remedies = [adviser.mend(finding)]
            steps += remedies
        elif not remedies and finding.remedy:
            remedies = [adviser.mend(finding)]
        if site and any(map(starts_python, remedies)):
            needing_installer.add(position)
        if finding in restored_by:
            remedies = list(map(_shortened, remedies))
        reported.append(to_reported(finding, target.label, remedies))
    if adviser.must_rebuild and any(finding.kind in _ALTERATION and not finding.cause for finding in failing):
        steps.append(_REBUILD)
    # Restoring comes last, so that it also restores whatever was removed.
    return Prescription(reported, steps + restoring_steps, site, needing_installer)


def warning_against_installers(prescriptions: Sequence[Prescription]) -> Remedy | None:
    """Return what to say in place of a run's installer commands, or None if they are safe to run."""
    if not any(prescription.needing_installer for prescription in prescriptions):
        return None
    from kernelsum.verification.safeguards import warn_of_startup_code

    return warn_of_startup_code([prescription.site for prescription in prescriptions if prescription.site])


def for_unused_pin(findings: Iterable[ReportedFinding]) -> Remedy:
    """Return the remedy for a pin that matched nothing. In a run that fails, the pin may be what is right."""
    if any(finding.severity == "error" for finding in findings):
        return Remedy("Keep the pin, and get the file that it belongs to.")
    return Remedy("Check that the pin's file is among the targets. Drop the pin only if it has no file.")


def merge_steps(steps: Iterable[Remedy]) -> tuple[Repair, ...]:
    """Join the steps that have the same advice into one, with as few commands as will do."""
    by_advice: dict[str, list[Sequence[Command]]] = defaultdict(list)
    for step in steps:
        by_advice[step.advice].append(step.commands)
    return tuple(
        Repair(advice, shell.command_lines(shell.interleave(sequences)))
        for advice, sequences in by_advice.items()
    )


class _Adviser:
    """The source of one target's remedies. Each has passed the safeguards."""

    def __init__(
        self, findings: Sequence[Finding], target: Target, claimed: Catalog, settings: Settings
    ) -> None:
        # A run without findings need not import this.
        from kernelsum.verification.safeguards import Safeguards

        self._target = target
        self._claimed = claimed
        self._settings = settings
        self._safeguards = Safeguards(target, findings, settings.is_anchored)
        # A new install would not match a complete baseline, whose target advises a fresh copy instead.
        has_baseline = any(placed.manifest.baseline for placed in target.outermost)
        is_on_disk = bool(target.tree.locate(""))
        self.must_rebuild = self._safeguards.distrusts_installation and is_on_disk and not has_baseline
        self._has_unusable_manifest = any(_is_unusable_manifest(finding, claimed) for finding in findings)

    def restore(self, damage: Damage) -> list[Remedy]:
        """Return the steps that restore whole packages, as far as the target knows any."""
        if not damage.by_package or self.must_rebuild:
            return []
        return [self._safeguards.apply(step) for step in self._target.repair_steps(damage)]

    def mend(self, finding: Finding) -> Remedy:
        """Return the remedy for a finding that no restored package would mend."""
        # Advice that is in words already was written for this very finding, and stays.
        is_in_words = finding.remedy is not None and not finding.remedy.commands
        if self.must_rebuild and finding.kind in _ALTERATION and not is_in_words:
            return _REBUILD
        remedy = self._safeguards.apply(self._propose(finding))
        if not remedy.advice:
            return Remedy(_ADVICE.get(finding.kind, _REBUILD.advice))
        return remedy

    def _propose(self, finding: Finding) -> Remedy:
        if finding.remedy:
            return finding.remedy
        advice = _ADVICE.get(finding.kind, _NEW_COPY)
        if finding.kind == "bytecode":
            return self._removal(finding.path, advice, is_folder=False)
        if finding.cause == "leftover" and not self._is_target_folder:
            return self._removal(finding.path, _DELETE_LEFTOVER, is_folder=True)
        if self._has_unusable_manifest and self._holds_its_manifests and finding.kind in _OF_A_BAD_MANIFEST:
            return _NEW_ARCHIVE
        if finding.kind == "unlisted" and self._has_unusable_manifest and self._target.runtime:
            return Remedy(f"{_KEEP_UNLISTED} If the installer writes no RECORD, as in Bazel, give --wheels.")
        if finding.kind == "unlisted" and self._has_unusable_manifest:
            return Remedy(_KEEP_UNLISTED)
        if finding.kind == "unsafe-path" and self._target.tree.container:
            return Remedy(f"Do not unpack it. {advice}")
        if finding.kind == "unsafe-path":
            return self._check_by_name(finding) or Remedy(advice)
        return Remedy(advice)

    @property
    def _holds_its_manifests(self) -> bool:
        """Tell whether the target is an archive with its manifests inside, where none can be mended alone."""
        is_archive = bool(self._target.tree.container) and self._target.runtime is None
        return is_archive and not self._settings.manifest

    @property
    def _is_target_folder(self) -> bool:
        """Tell whether the target was filled with --target. pip sets nothing aside there, and people work."""
        runtime = self._target.runtime
        return runtime is not None and runtime.prefix == self._target.tree.real("")

    def _removal(self, path: str, advice: str, *, is_folder: bool) -> Remedy:
        # A cache under PYTHONPYCACHEPREFIX is named by its absolute path.
        location = path if paths.is_absolute(path) else self._target.tree.locate(path)
        if not location:
            return Remedy(advice)
        return Remedy(advice, (shell.removal(location, is_folder=is_folder),))

    def _check_by_name(self, finding: Finding) -> Remedy | None:
        """Say how to check a file that a list names by its absolute path, if the file can be found."""
        label = next(iter(finding.manifests), "")
        name = paths.base_name(finding.path)
        if not paths.is_absolute(finding.path) or self._listed_names[label, name] != 1:
            return None
        tree = self._target.tree
        list_location = self._settings.manifest or tree.locate(label)
        folder = "" if self._settings.manifest else paths.parent(label)
        # The file may have kept some of its folders.
        parts = finding.path.split("/")
        candidates = [paths.join(folder, "/".join(parts[start:])) for start in range(1, len(parts))]
        present = tree.status(filter(paths.is_normal, candidates))
        location = tree.locate(max(present, key=len)) if present else None
        if not location or not list_location:
            return None
        if self._settings.is_anchored:
            return Remedy(f"{_CHECK_BY_NAME}: verify FILE --manifest LIST, with the same pin or signer.")
        words = ("kernelsum", "verify", f"--manifest={list_location}")
        return Remedy(f"{_CHECK_BY_NAME}.", (Command(words, (location,)),))

    @cached_property
    def _listed_names(self) -> Counter[tuple[str, str]]:
        """Count the entries of each checksums list by base name. `--manifest` finds only a unique name."""
        names: Counter[tuple[str, str]] = Counter()
        for placed in self._claimed.manifests:
            if placed.manifest.format == "checksums" and placed.unsafe:
                names.update((placed.label, paths.base_name(entry.path)) for entry in placed.manifest.files)
        return names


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


def _shortened(step: Remedy) -> Remedy:
    """Return a step as each of its findings gives it."""
    if any(len(command.words) > _MAX_WORDS_IN_A_FINDING for command in step.commands):
        return step.in_words(f"{step.advice} The report's repair steps give the command.")
    return step


def _is_unusable_manifest(finding: Finding, claimed: Catalog) -> bool:
    """Tell whether a finding says that a manifest is damaged, or that a distribution has none."""
    if finding.path in claimed.package_of:
        return finding.kind in (*_DAMAGE, "unverified")
    if finding.kind not in ("unverified", "uncovered") or finding.manifests:
        return False
    # The rules for environments are slow to import, and most runs never get here.
    from kernelsum.targets.environments import layout

    return finding.path.endswith(layout.INFO_SUFFIXES)
