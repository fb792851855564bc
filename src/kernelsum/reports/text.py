"""A group of like findings in the text report."""

import sys
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice

from kernelsum.core import paths
from kernelsum.core.findings import fails
from kernelsum.core.report import (
    ManifestSummary,
    PackageStatus,
    PackageVerdict,
    Repair,
    Report,
    ReportedFinding,
    package_verdicts,
)
from kernelsum.reports import wording
from kernelsum.reports.wording import WIDTH, Line, count, more, named, plain, wrapped

_STYLES = {"error": "bold red", "warning": "bold yellow", "waived": "bold cyan"}
# A larger group is cut to its first few paths.
_WHOLE_GROUP = {"error": 10, "warning": 5, "waived": 3}
_SAMPLE = 3
_LONG_FOLDER = 24


def group_lines(group: Sequence[ReportedFinding], width: int, verbose: bool) -> Iterator[Line]:
    first = group[0]
    yield named(wording.heading(group), 2, _STYLES[first.severity])
    names = [item.path for item in group]
    one_message = len(group) > 1 and "." not in names and len({item.message for item in group}) == 1
    if one_message:
        yield from wrapped(f"each {first.message}", 2, width)
    if folder := _long_folder(names):
        yield [("  under ", "dim"), *named(folder, 0, "bold")]
    if first.kind in ("missing", "modified") and len({item.manifests for item in group}) == 1:
        for path in first.manifests:
            place = (
                f"{path.removeprefix(folder)} in that folder" if folder and path.startswith(folder) else path
            )
            yield named(f"listed in {place}", 2, "dim")
    shown = group if verbose or len(group) <= _WHOLE_GROUP[first.severity] else group[:_SAMPLE]
    for item in shown:
        if item.path == ".":
            yield from wrapped(item.message, 4, width)
        else:
            yield named(item.path.removeprefix(folder), 4, "bold")
            if not one_message:
                yield from wrapped(item.message, 6, width)
        if item.kind == "modified" and item.expected and item.expected != item.actual:
            yield [("      expected ", "dim"), (item.expected, "")]
            yield [
                ("      actual   ", "dim"),
                (item.actual or "withheld: the file lies outside the target", ""),
            ]
    if len(shown) < len(group):
        yield more(len(group) - len(shown), "path", 4)


def _long_folder(names: Sequence[str]) -> str:
    """The folder that several names share, with its slash, or "" if it is short enough to repeat."""
    # What the first and the last in order share, all share.
    first, last = min(names).rstrip("/"), max(names)
    folder = next((above for above in paths.ancestors(first) if paths.is_under(last, above)), "")
    return f"{folder}/" if len(names) > 1 and len(folder) >= _LONG_FOLDER else ""


# Packages in the text report: a row for each manifest, or one line for many.


_STATUS_STYLES: dict[PackageStatus, str] = {"failed": "bold red", "waived": "cyan", "intact": "green"}
_STATUS_WIDTH = len("intact  ")
# What follows a status starts in this column, and what continues a row a little further in.
_MARGIN = 2 + _STATUS_WIDTH
_CONTINUED = _MARGIN + 2
_MOST_NESTED = 5


def rows(packages: Sequence[PackageVerdict], width: int, verbose: bool) -> Iterator[Line]:
    """Only a package has a status: its nested manifests follow it without one."""
    listed = [
        package.manifests if verbose or len(package.manifests) - 1 <= _MOST_NESTED else package.manifests[:1]
        for package in packages
    ]
    every = [manifest for manifests in listed for manifest in manifests]
    format_width = max((len(manifest.format) for manifest in every), default=0)
    files_width = max((len(count(manifest.entries, "file")) for manifest in every), default=0)
    for package, manifests in zip(packages, listed, strict=True):
        lead = _lead(package.status, 2)
        if not manifests:
            yield [*lead, ("no manifest", "")]
        for manifest in manifests:
            columns = f"{manifest.format:{format_width}}  {count(manifest.entries, 'file'):>{files_width}}  "
            yield from _row([*lead, (columns, "")], manifest, width)
            lead = [(" " * _MARGIN, "")]
        if nested := package.manifests[len(manifests) :]:
            yield from wrapped(_summary(f"with {len(nested):,} nested manifests", nested), _MARGIN, width)


def fold(
    packages: Sequence[PackageVerdict], detailed: Container[str], strict: bool
) -> tuple[list[PackageVerdict], list[list[PackageVerdict]]]:
    """The packages that keep their rows, and the others by status. `detailed` targets show their findings."""
    sizes = Counter(package.target for package in packages)
    folds: dict[PackageStatus, list[PackageVerdict]] = {status: [] for status in wording.STATUS}
    for package in packages:
        stands_for_target = sizes[package.target] == 1 and package.target in detailed
        if not stands_for_target and not any(fails(item, strict) for item in package.findings):
            folds[package.status].append(package)
    # Folding one package would lose its name and save nothing.
    several = [alike for alike in folds.values() if len(alike) > 1]
    gone = {(package.target, package.manifest) for alike in several for package in alike}
    return [package for package in packages if (package.target, package.manifest) not in gone], several


def folded(packages: Sequence[PackageVerdict], indent: int, width: int) -> Iterator[Line]:
    """Packages that share a status."""
    status, targets = packages[0].status, len({package.target for package in packages})
    subject = count(len(packages), "package") + (f" in {targets:,} targets" if targets > 1 else "")
    outermost = [manifest for package in packages for manifest in package.manifests[:1]]
    margin = indent + _STATUS_WIDTH
    first, *rest = wrapped(_summary(subject, outermost), margin, width)
    yield [*_lead(status, indent), first[-1]]
    yield from rest
    if status == "failed":
        yield from wrapped("a finding that belongs to no package fails them all", margin, width, "dim")


def _lead(status: PackageStatus, indent: int) -> Line:
    return [*named(wording.STATUS[status], indent, _STATUS_STYLES[status]), ("  ", "")]


def _summary(subject: str, manifests: Sequence[ManifestSummary]) -> str:
    files = count(sum(manifest.entries for manifest in manifests), "file")
    return f"{subject}, {files}, {wording.authentication(manifests)}"


def _row(start: Line, manifest: ManifestSummary, width: int) -> Iterator[Line]:
    row = [*start, ("authenticated", "green") if manifest.authenticated else ("not authenticated", "dim")]
    title = wording.title(manifest)
    whole = [*row, *named(title, 2)]
    if sum(len(text) for text, _ in whole) <= width:
        yield whole
    else:
        yield row
        yield named(title, _CONTINUED)
    if manifest.authenticated_by and manifest.listed_by:
        yield named(f"through {manifest.listed_by}", _CONTINUED, "dim")
    elif manifest.authenticated_by:
        yield from wrapped(f"by {manifest.authenticated_by}", _CONTINUED, width, "dim")


# The report for a person: packages, findings in groups, how to repair them, and one summary line.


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
        packages, findings = package_verdicts(report), wording.by_target(report.findings)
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
        yield from self._repairs([Repair(remedy, ()) for remedy in wording.remedies(failing_first)])

    def _shortened(
        self,
        report: Report,
        packages: Sequence[PackageVerdict],
        findings: Mapping[str, Sequence[ReportedFinding]],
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

    def _findings(
        self, report: Report, findings: Sequence[ReportedFinding], *, advise: bool
    ) -> Iterator[Line]:
        width = sys.maxsize if self._verbose and len(report.findings) > _MOST_WRAPPED else self._width
        for group in wording.grouped(findings):
            yield from group_lines(group, width, self._verbose)
            # The remedies of errors are gathered under "To repair".
            if advise and group[0].severity == "warning":
                remedies = wording.remedies(group)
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
