"""GitHub Actions annotations."""

from collections.abc import Iterator, Sequence

from kernelsum.core.findings import Finding, fails
from kernelsum.core.report import Report
from kernelsum.reports import wording
from kernelsum.reports.escape import printable
from kernelsum.reports.grouping import unwaived
from kernelsum.reports.lines import count
from kernelsum.reports.locations import Locations

# A step shows this many errors and as many warnings, and drops the rest without a word.
_MOST_OF_A_LEVEL = 10


def render(report: Report) -> str:
    locations, findings = Locations(report), unwaived(report.findings)
    lines = [
        printable(f"kernelsum: {manifest.target}: {manifest.path}: {wording.authentication([manifest])}")
        for manifest in report.manifests
    ]
    lines += _annotations("error", [item for item in findings if fails(item, report.strict)], locations)
    lines += _annotations("warning", [item for item in findings if not fails(item, report.strict)], locations)
    lines.append(f"kernelsum: {wording.outcome(report)}: {wording.tally(report)}")
    return "".join(f"{line}\n" for line in lines)


def _annotations(level: str, findings: Sequence[Finding], locations: Locations) -> Iterator[str]:
    for number, item in enumerate(findings[:_MOST_OF_A_LEVEL], 1):
        place = _data(locations.of(item)).replace(":", "%3A").replace(",", "%2C")
        message = _data(wording.with_remedy(item))
        if number == _MOST_OF_A_LEVEL < len(findings):
            rest = count(len(findings) - number, f"more {level}")
            message += f"%0AGitHub has no room for {rest}. {wording.JSON_HAS_ALL}"
        yield f"::{level} file={place},title=kernelsum {item.kind}::{message}"


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("::", ":\\x3a")
