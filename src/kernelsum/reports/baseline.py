"""What the command says of a baseline that it has saved."""

from collections.abc import Iterator

from kernelsum.core.report import Report
from kernelsum.reports.wording import Line, count, printable
from kernelsum.verification.results import SavedBaseline


def describe_saved(saved: SavedBaseline, report: Report) -> Iterator[Line]:
    """Yield the file's name, every difference that it now accepts, and its pin."""
    contents = f"{count(saved.files, 'file')}, {count(saved.links, 'link')}"
    yield [("saved", "bold"), (f" {printable(saved.location)} ({contents})", "")]
    for finding in report.findings:
        # A waived finding on the run as a whole, such as an unused pin, is no difference.
        if finding.severity == "waived" and finding.target:
            yield [("  waived  ", "cyan"), (f"{finding.kind} {printable(finding.path)}", "")]
    for signature in saved.stale_signatures:
        yield [("  stale   ", "bold red"), (f"{printable(signature)} no longer matches; sign again", "")]
    yield [("  pin     ", "dim"), (saved.pin, "bold")]
