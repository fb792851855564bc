"""The report for a person: a row for each manifest, findings in groups, and one summary line."""

from collections.abc import Iterable, Iterator, Sequence

from kernelsum.core.findings import KINDS, Finding, fails
from kernelsum.core.report import ManifestSummary, Report
from kernelsum.reports import wording
from kernelsum.reports.escape import printable
from kernelsum.reports.lines import WIDTH, Line, count, named, plain, wrapped

_STYLES = {"error": "bold red", "warning": "bold yellow", "waived": "bold cyan"}
_VERDICT_STYLES = {"FAILED": "bold red", "waived": "cyan", "intact": "green"}
# A larger group is cut to its first few paths.
_WHOLE_GROUP = {"error": 10, "warning": 5, "waived": 3}
_SAMPLE = 3
_SHORT_COMMIT = 7


def render(report: Report) -> str:
    """With every finding, as the other formats have."""
    return plain(Layout(verbose=True).report(report))


class Layout:
    def __init__(self, width: int = WIDTH, *, verbose: bool = False) -> None:
        self._width = width
        self._verbose = verbose

    def report(self, report: Report, seconds: float | None = None) -> Iterator[Line]:
        yield from self.body(report)
        verdict = ("OK", "bold green") if report.ok else ("FAILED", "bold red")
        time = "" if seconds is None else f", {seconds:.2f} s"
        yield [verdict, (f": {wording.tally(report)}{time}", "")]

    def body(self, report: Report) -> Iterator[Line]:
        by_target: dict[str, list[Finding]] = {target.target: [] for target in report.targets}
        for item in report.findings:
            by_target.setdefault(item.target, []).append(item)
        for label, findings in by_target.items():
            if label:
                yield named(label, 0, "bold underline")
                yield from self._rows(
                    [m for m in report.manifests if m.target == label], findings, report.strict
                )
                yield []
            yield from self.findings(findings)

    def _rows(
        self, manifests: Sequence[ManifestSummary], findings: Sequence[Finding], strict: bool
    ) -> Iterator[Line]:
        verdicts = {
            path: "waived" for item in findings if item.severity == "waived" for path in item.manifests
        }
        verdicts |= {path: "FAILED" for item in findings if fails(item, strict) for path in item.manifests}
        format_width = max((len(manifest.format) for manifest in manifests), default=0)
        files_width = max((len(count(manifest.entries, "file")) for manifest in manifests), default=0)
        for manifest in manifests:
            verdict = verdicts.get(manifest.path, "intact")
            trust = ("authenticated", "green") if manifest.authenticated else ("not authenticated", "dim")
            row = [
                ("  ", ""),
                (verdict, _VERDICT_STYLES[verdict]),
                (
                    f"  {manifest.format:{format_width}}  {count(manifest.entries, 'file'):>{files_width}}  ",
                    "",
                ),
                trust,
            ]
            package = printable(_package(manifest))
            if sum(len(text) for text, _ in row) + 2 + len(package) <= self._width:
                yield [*row, (f"  {package}", "")]
            else:
                yield row
                yield from wrapped(_package(manifest), 10, self._width)
            if manifest.authenticated_by:
                voucher = (
                    f"through {manifest.listed_by}"
                    if manifest.listed_by
                    else f"by {manifest.authenticated_by}"
                )
                yield from wrapped(voucher, 10, self._width, "dim")

    def findings(self, findings: Iterable[Finding]) -> Iterator[Line]:
        groups: dict[tuple[int, int, str, tuple[str, ...]], list[Finding]] = {}
        severities = list(_STYLES)
        for item in findings:
            manifests = item.manifests if item.kind in ("missing", "modified") else ()
            key = (severities.index(item.severity), KINDS.index(item.kind), item.cause or "", manifests)
            groups.setdefault(key, []).append(item)
        for (*_, manifests), group in sorted(groups.items()):
            yield from self._group(group, manifests)
            yield []

    def _group(self, group: Sequence[Finding], manifests: tuple[str, ...]) -> Iterator[Line]:
        first = group[0]
        title = f"{first.severity}: {len(group):,} {first.kind}" + (
            f" ({first.cause})" if first.cause else ""
        )
        yield [("  ", ""), (title, _STYLES[first.severity])]
        one_message = len(group) > 1 and all(item.message == first.message for item in group)
        if one_message:
            yield from wrapped(f"each {first.message}", 2, self._width)
        yield from (named(f"listed in {manifest}", 2, "dim") for manifest in manifests)
        shown = group if self._verbose or len(group) <= _WHOLE_GROUP[first.severity] else group[:_SAMPLE]
        for item in shown:
            yield named(item.path, 4, "bold")
            if not one_message:
                yield from wrapped(item.message, 6, self._width)
            if item.kind == "modified" and item.expected and item.expected != item.actual:
                yield [("      expected ", "dim"), (item.expected, "")]
                yield [
                    ("      actual   ", "dim"),
                    (item.actual or "withheld: the file lies outside the target", ""),
                ]
        if len(shown) < len(group):
            yield [(f"    ... and {len(group) - len(shown):,} more (--verbose lists them)", "dim")]


def _package(manifest: ManifestSummary) -> str:
    name = " ".join(filter(None, (manifest.name, manifest.version)))
    if manifest.format != "kernel-builder":
        return name or manifest.path
    commit = manifest.commit and f"commit {manifest.commit[:_SHORT_COMMIT]}"
    details = ", ".join(filter(None, (name, manifest.backend, commit, "dirty" if manifest.dirty else None)))
    return f"{manifest.path} ({details})" if details else manifest.path
