"""The report for a person: packages, findings in groups, how to repair them, and one summary line."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from kernelsum.core.findings import Finding, fails
from kernelsum.core.report import Repair, Report
from kernelsum.core.verdicts import PackageVerdict, verdicts
from kernelsum.reports import grouping, wording
from kernelsum.reports.lines import WIDTH, Line, count, more, named, plain, wrapped
from kernelsum.reports.text_findings import group_lines
from kernelsum.reports.text_rows import fold, folded, rows

# With the summary and a prompt, this many lines fill a terminal of 24.
_SCREENFUL = 21
# How many of each are shown without --verbose.
_STEPS = 8
_REMEDIES = 3
_PASSING_TARGETS = 2
# A full list of more findings is searched rather than read, and wrapping would take most of its time.
_MOST_WRAPPED = 1000


def render(report: Report) -> str:
    """With every finding, as the other formats have."""
    return plain(TextReport(verbose=True).report(report))


class TextReport:
    """Lays a report out in `width` columns. Unless `verbose`, what is long is folded or cut, and says so."""

    def __init__(self, width: int = WIDTH, *, verbose: bool = False) -> None:
        self._width = width
        self._verbose = verbose

    def report(self, report: Report, seconds: float | None = None) -> Iterator[Line]:
        """The whole run, ending with its summary line."""
        packages, findings = verdicts(report), grouping.by_target(report.findings)
        details = {
            label: list(self._findings(report, items, advise=True)) for label, items in findings.items()
        }
        whole = self._targets(report, packages, details)
        if self._verbose:
            yield from whole
        elif len(screen := list(islice(whole, _SCREENFUL + 1))) <= _SCREENFUL:
            yield from screen
        else:
            yield from self._shortened(report, packages, findings, details)
        yield from self._repairs(report.repairs)
        time = "" if seconds is None else f", {seconds:.2f} s"
        style = "bold green" if report.ok else "bold red"
        yield [(wording.outcome(report), style), (f": {wording.tally(report)}{time}", "")]

    def package(self, report: Report, verdict: PackageVerdict) -> Iterator[Line]:
        """One package of the report, with its own findings, those that it shares, and their remedies."""
        findings = [*verdict.findings, *verdict.shared]
        yield from self._target(verdict.target, [verdict])
        yield from self._findings(report, findings, advise=False)
        failing_first = sorted(findings, key=lambda item: not fails(item, report.strict))
        yield from self._repairs([Repair(remedy, ()) for remedy in grouping.remedies(failing_first)])

    def _shortened(
        self,
        report: Report,
        packages: Sequence[PackageVerdict],
        findings: Mapping[str, Sequence[Finding]],
        details: Mapping[str, Sequence[Line]],
    ) -> Iterator[Line]:
        """What fails stays in full. The rest folds."""
        passing = [
            label
            for label, items in findings.items()
            if label and not any(fails(item, report.strict) for item in items)
        ]
        hidden = set(passing[_PASSING_TARGETS:])
        details = {label: lines for label, lines in details.items() if label not in hidden}
        kept, folds = fold(packages, details.keys(), report.strict)
        # The folded lines of several targets stand at the margin, under none of them.
        one_target = len(report.targets) == 1
        summary = [line for alike in folds for line in folded(alike, 2 if one_target else 0, self._width)]
        if one_target:
            yield from self._targets(report, kept, details, summary)
            return
        yield from self._targets(report, kept, details)
        if hidden:
            what = " and ".join(wording.severities([item for label in hidden for item in findings[label]]))
            text = f"... and {what} in {count(len(hidden), 'more target')} (--verbose lists all)"
            yield from (*wrapped(text, 0, self._width, "dim"), [])
        if summary:
            yield from (*summary, [])

    def _targets(
        self,
        report: Report,
        packages: Sequence[PackageVerdict],
        details: Mapping[str, Sequence[Line]],
        summary: Sequence[Line] = (),
    ) -> Iterator[Line]:
        """Each target that has something to show, and then the findings on the run as a whole."""
        of_target: dict[str, list[PackageVerdict]] = {item.target: [] for item in report.targets}
        for package in packages:
            of_target[package.target].append(package)
        for label in dict.fromkeys([*of_target, *details]):
            if label and (of_target.get(label) or label in details or summary):
                yield from self._target(label, of_target.get(label, ()), summary)
            yield from details.get(label, ())

    def _target(
        self, label: str, packages: Sequence[PackageVerdict], summary: Sequence[Line] = ()
    ) -> Iterator[Line]:
        yield named(label, 0, "bold underline")
        yield from rows(packages, self._width, self._verbose)
        yield from summary
        if packages or summary:
            yield []

    def _findings(self, report: Report, findings: Sequence[Finding], *, advise: bool) -> Iterator[Line]:
        width = sys.maxsize if self._verbose and len(report.findings) > _MOST_WRAPPED else self._width
        for group in grouping.grouped(findings):
            yield from group_lines(group, width, self._verbose)
            # The remedies of errors are gathered under "To repair".
            if advise and group[0].severity == "warning":
                remedies = grouping.remedies(group)
                shown = remedies if self._verbose else remedies[:_REMEDIES]
                for remedy in shown:
                    yield from wrapped(remedy, 2, width)
                if len(shown) < len(remedies):
                    yield more(len(remedies) - len(shown), "suggestion", 2)
            yield []

    def _repairs(self, steps: Sequence[Repair]) -> Iterator[Line]:
        if not steps:
            return
        yield named("To repair", 0, "bold underline")
        shown = steps if self._verbose else steps[:_STEPS]
        for step in shown:
            yield from wrapped(step.advice, 2, self._width)
            yield from (named(command, 4, "bold") for command in step.commands)
        if len(shown) < len(steps):
            yield more(len(steps) - len(shown), "step", 2)
        yield []
