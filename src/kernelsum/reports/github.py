"""GitHub Actions annotations."""

from kernelsum.core.findings import fails
from kernelsum.core.report import Report
from kernelsum.reports import wording
from kernelsum.reports.escape import printable


def render(report: Report) -> str:
    locations = wording.Locations(report)
    lines = [
        printable(f"kernelsum: {manifest.target}: {manifest.path}: {wording.authentication(manifest)}")
        for manifest in report.manifests
    ]
    for item in report.findings:
        if item.severity != "waived":
            level = "error" if fails(item, report.strict) else "warning"
            place = _data(locations.of(item)).replace(":", "%3A").replace(",", "%2C")
            lines.append(
                f"::{level} file={place},title=kernelsum {item.kind}::{_data(wording.sentence(item))}"
            )
    lines.append(f"kernelsum: {'OK' if report.ok else 'FAILED'}: {wording.tally(report)}")
    return "".join(f"{line}\n" for line in lines)


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("::", ":\\x3a")
