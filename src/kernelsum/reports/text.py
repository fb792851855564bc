"""The report for a person: packages, findings in groups, how to repair them, and one summary line."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from kernelsum.core import paths
from kernelsum.core.findings import fails
from kernelsum.core.report import PackageVerdict, Repair, Report, ReportedFinding, package_verdicts
from kernelsum.reports import wording
from kernelsum.reports.text_packages import fails_for_others, fold_packages, folded_lines, package_rows
from kernelsum.reports.wording import DEFAULT_WIDTH, Line, count, indented, omission_line, plain_text, wrapped

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "waived": "bold cyan"}

# With the summary and a prompt, this many lines fill a terminal of 24.
_SCREEN_LINES = 21
# How many of each are shown without --verbose.
_MAX_REPAIR_STEPS = 8
_MAX_REMEDIES = 3
_MAX_PASSING_TARGETS = 2
# A group of findings that is larger than this is cut to its first few.
_MAX_UNCUT_GROUP = {"error": 10, "warning": 5, "waived": 3}
_CUT_GROUP_SIZE = 3
# A full list of more findings is searched rather than read, and wrapping would take most of its time.
_MAX_FINDINGS_TO_WRAP = 1000
# A folder this long is printed once for its group, and not in each path.
_LONG_FOLDER_LENGTH = 24
# Libraries, device code and Python's own files, which matter most among many unlisted ones.
_CODE_FILE = r"\.(?:so(?:\.\d+)*|dll|dylib|py[cdw]?|pth|cubin|fatbin|ptx|hsaco|co)\Z"


def render(report: Report) -> str:
    """Return the text report with every finding, as the other formats have."""
    return plain_text(TextReport(report, verbose=True).lines())


class TextReport:
    """The layout of a report in `width` columns. Unless `verbose`, it folds or cuts what is long."""

    def __init__(self, report: Report, width: int = DEFAULT_WIDTH, *, verbose: bool = False) -> None:
        self._report = report
        self._width = width
        self._verbose = verbose
        self._baseline_parts = {
            (manifest.target, manifest.path): manifest.name
            for manifest in report.manifests
            if manifest.is_part_of_a_baseline
        }

    def lines(self, seconds: float | None = None) -> Iterator[Line]:
        """Yield the lines for the whole run, ending with its summary."""
        report = self._report
        signer = _only_signer(report)
        if signer and not self._verbose:
            yield from self._body(_without_signers(report))
            yield from wrapped(f"Authenticated by {signer}", 0, self._width, "dim")
            yield []
        else:
            yield from self._body(report)
        if self._verbose:
            yield from _system_file_lines(report)
        yield from self._repair_lines(report.repairs)
        totals = wording.totals(report)
        if seconds is not None:
            totals += f", {seconds:.2f} s"
        style = "bold green" if report.ok else "bold red"
        yield [(wording.verdict_word(report), style), (f": {totals}", "")]

    def package(self, verdict: PackageVerdict) -> Iterator[Line]:
        """Yield the lines for one package: its own findings, those that it shares, and their remedies."""
        findings = [*verdict.findings, *verdict.shared]
        yield from self._target_heading(verdict.target, [verdict])
        yield from self._finding_lines(findings, with_remedies=False)
        failing_first = sorted(findings, key=lambda finding: not fails(finding, self._report.strict))
        steps = [Repair(remedy, ()) for remedy in wording.distinct_remedies(failing_first)]
        yield from self._repair_lines(steps)

    def _body(self, report: Report) -> Iterator[Line]:
        """Yield the targets and their findings, folded if they would not fit on a screen."""
        packages = package_verdicts(report)
        findings_by_target = wording.group_by_target(report.findings)
        lines_by_target = {
            label: list(self._finding_lines(findings, with_remedies=True))
            for label, findings in findings_by_target.items()
        }
        unfolded = self._target_sections(report, packages, lines_by_target)
        if self._verbose:
            yield from unfolded
            return
        first_lines = list(islice(unfolded, _SCREEN_LINES + 1))
        # A row that says FAILED for each of these would blame packages that are intact.
        blameless = [package for package in packages if fails_for_others(package, report.strict)]
        if len(first_lines) <= _SCREEN_LINES and len(blameless) <= 1:
            yield from first_lines
        else:
            yield from self._folded_body(report, packages, findings_by_target, lines_by_target)

    def _folded_body(
        self,
        report: Report,
        packages: Sequence[PackageVerdict],
        findings_by_target: Mapping[str, Sequence[ReportedFinding]],
        lines_by_target: Mapping[str, Sequence[Line]],
    ) -> Iterator[Line]:
        """Yield what fails in full, and a summary of the rest."""
        hidden = _targets_to_hide(findings_by_target, report.strict)
        shown_lines = {label: lines for label, lines in lines_by_target.items() if label not in hidden}
        folding = fold_packages(packages, shown_lines.keys(), report.strict)
        # The folded lines of several targets stand at the margin, under none of them.
        has_one_target = len(report.targets) == 1
        indent = 2 if has_one_target else 0
        folded: list[Line] = []
        for group in folding.groups:
            folded += folded_lines(group, indent, self._width)
        if has_one_target:
            yield from self._target_sections(report, folding.kept, shown_lines, folded)
            return
        yield from self._target_sections(report, folding.kept, shown_lines)
        if hidden:
            hidden_findings = [finding for finding in report.findings if finding.target in hidden]
            counts = " and ".join(wording.severity_counts(hidden_findings))
            text = f"... and {counts} in {count(len(hidden), 'more target')} (--verbose lists all)"
            yield from wrapped(text, 0, self._width, "dim")
            yield []
        if folded:
            yield from folded
            yield []

    def _target_sections(
        self,
        report: Report,
        packages: Sequence[PackageVerdict],
        lines_by_target: Mapping[str, Sequence[Line]],
        folded: Sequence[Line] = (),
    ) -> Iterator[Line]:
        """Yield each target that has something to show, and then the findings on the run as a whole."""
        packages_by_target: dict[str, list[PackageVerdict]] = {target.target: [] for target in report.targets}
        for package in packages:
            packages_by_target[package.target].append(package)
        for label in dict.fromkeys([*packages_by_target, *lines_by_target]):
            target_packages = packages_by_target.get(label, ())
            if label and (target_packages or label in lines_by_target or folded):
                yield from self._target_heading(label, target_packages, folded)
            yield from lines_by_target.get(label, ())

    def _target_heading(
        self, label: str, packages: Sequence[PackageVerdict], folded: Sequence[Line] = ()
    ) -> Iterator[Line]:
        """Yield a target's label and its packages."""
        yield indented(label, 0, "bold underline")
        yield from package_rows(packages, self._width, self._verbose)
        yield from folded
        if packages or folded:
            yield []

    def _finding_lines(self, findings: Sequence[ReportedFinding], *, with_remedies: bool) -> Iterator[Line]:
        report = self._report
        width = self._width
        if self._verbose and len(report.findings) > _MAX_FINDINGS_TO_WRAP:
            width = sys.maxsize
        for group in wording.group_alike(findings):
            if report.ok and group[0].severity == "waived" and not self._verbose:
                heading = indented(wording.group_heading(group), 2, _SEVERITY_STYLES["waived"])
                yield [*heading, (" (--verbose lists all)", "dim")]
            else:
                yield from self._group_lines(group, width)
            # The remedies of what fails are gathered under "To repair".
            if with_remedies and group[0].severity == "warning" and not report.strict:
                yield from self._remedy_lines(group, width)
            yield []

    def _group_lines(self, group: Sequence[ReportedFinding], width: int) -> Iterator[Line]:
        """Yield a group of like findings. What they all share is said once, at the top."""
        first = group[0]
        yield indented(wording.group_heading(group), 2, _SEVERITY_STYLES[first.severity])
        has_shared_message = _has_shared_message(group)
        if has_shared_message:
            yield from wrapped(f"each {first.message}", 2, width)
        folder = _long_shared_folder([finding.path for finding in group])
        if folder:
            yield [("  under ", "dim"), *indented(folder, 0, "bold")]
        yield from self._listed_in_lines(group, folder)

        shown = group
        if not self._verbose and len(group) > _MAX_UNCUT_GROUP[first.severity]:
            if first.kind == "unlisted":
                shown = _code_first(group)
            shown = shown[:_CUT_GROUP_SIZE]
        for finding in shown:
            if finding.path == ".":
                yield from wrapped(finding.message, 4, width)
            else:
                yield indented(finding.path.removeprefix(folder), 4, "bold")
                if not has_shared_message:
                    yield from wrapped(finding.message, 6, width)
            if finding.kind == "modified" and finding.expected and finding.expected != finding.actual:
                actual = finding.actual or "withheld: the file lies outside the target"
                yield [("      expected ", "dim"), (finding.expected, "")]
                yield [("      actual   ", "dim"), (actual, "")]
        if len(shown) < len(group):
            yield omission_line(len(group) - len(shown), "path", 4)

    def _listed_in_lines(self, group: Sequence[ReportedFinding], folder: str) -> Iterator[Line]:
        """Name the manifests that list a group of missing or modified files, if all have the same ones."""
        first = group[0]
        if first.kind not in ("missing", "modified") or len({finding.manifests for finding in group}) > 1:
            return
        for manifest_path in first.manifests:
            place = manifest_path
            distribution = self._baseline_parts.get((first.target, manifest_path))
            if distribution is not None:
                place = f"the baseline, under {distribution}"
            elif folder and manifest_path.startswith(folder):
                place = f"{manifest_path.removeprefix(folder)} in that folder"
            yield indented(f"listed in {place}", 2, "dim")

    def _remedy_lines(self, group: Sequence[ReportedFinding], width: int) -> Iterator[Line]:
        remedies = wording.distinct_remedies(group)
        shown = remedies if self._verbose else remedies[:_MAX_REMEDIES]
        for remedy in shown:
            yield from wrapped(remedy, 2, width)
        if len(shown) < len(remedies):
            yield omission_line(len(remedies) - len(shown), "suggestion", 2)

    def _repair_lines(self, steps: Sequence[Repair]) -> Iterator[Line]:
        if not steps:
            return
        yield indented("To repair", 0, "bold underline")
        shown = steps if self._verbose else steps[:_MAX_REPAIR_STEPS]
        for step in shown:
            yield from wrapped(step.advice, 2, self._width)
            for command in step.commands:
                yield indented(command, 4, "bold")
        if len(shown) < len(steps):
            yield omission_line(len(steps) - len(shown), "step", 2)
        yield []


def _only_signer(report: Report) -> str | None:
    """Return the pin, key, identity or lock that vouches for a report's manifests, if there is just one."""
    signers = {manifest.authenticated_by for manifest in report.manifests if manifest.authenticated}
    return signers.pop() if len(signers) == 1 else None


def _without_signers(report: Report) -> Report:
    """Return a copy whose manifests say whether they are authenticated, but not by whom."""
    manifests = tuple(replace(manifest, authenticated_by=None) for manifest in report.manifests)
    return replace(report, manifests=manifests)


def _code_first(findings: Sequence[ReportedFinding]) -> list[ReportedFinding]:
    is_code = re.compile(_CODE_FILE).search
    return sorted(findings, key=lambda finding: not is_code(finding.path))


def _system_file_lines(report: Report) -> Iterator[Line]:
    """Yield the files that a process has mapped from the system, which no manifest covers."""
    system_files = [file for file in report.mapped_files if file.status == "system"]
    if not system_files:
        return
    yield indented("Loaded from the system, the driver or the interpreter (unchecked)", 0, "bold underline")
    for file in system_files:
        yield indented(file.path, 2)
    yield []


def _targets_to_hide(findings_by_target: Mapping[str, Sequence[ReportedFinding]], strict: bool) -> set[str]:
    """Return the labels of the targets that have findings and still pass, except for the first few."""
    passing = []
    for label, findings in findings_by_target.items():
        if label and not any(fails(finding, strict) for finding in findings):
            passing.append(label)
    return set(passing[_MAX_PASSING_TARGETS:])


def _has_shared_message(group: Sequence[ReportedFinding]) -> bool:
    """Tell whether several findings say the same of their paths. One on a whole target has no path."""
    if len(group) == 1 or "." in [finding.path for finding in group]:
        return False
    return len({finding.message for finding in group}) == 1


def _long_shared_folder(file_paths: Sequence[str]) -> str:
    """Return the folder that several paths share, with its slash, or "" if it is short enough to repeat."""
    if len(file_paths) == 1:
        return ""
    # A folder that holds the first and the last path in sorted order holds them all.
    first = min(file_paths).rstrip("/")
    last = max(file_paths)
    folder = next((ancestor for ancestor in paths.ancestors(first) if paths.is_under(last, ancestor)), "")
    if len(folder) < _LONG_FOLDER_LENGTH:
        return ""
    return f"{folder}/"
