"""What the command says of a baseline that it has saved."""

from collections.abc import Iterator

from kernelsum.core.report import Report
from kernelsum.reports.wording import Line, count, indented, omission_line, printable
from kernelsum.verification.results import SavedBaseline

# How many waived differences are named without --verbose.
_MAX_WAIVED = 50


def describe_saved(saved: SavedBaseline, report: Report, *, verbose: bool) -> Iterator[Line]:
    """Yield the file's name, the differences that it now accepts, and its pin."""
    contents = f"{count(saved.files, 'file')}, {count(saved.links, 'link')}"
    yield [("saved", "bold"), (f" {printable(saved.location)} ({contents})", "")]
    # A waived finding on the run as a whole, such as an unused pin, is no difference.
    waived = [finding for finding in report.findings if finding.severity == "waived" and finding.target]
    # Absent files can be thousands, and must not crowd out the bytes that were accepted.
    waived.sort(key=lambda finding: finding.kind == "missing")
    shown = waived if verbose else waived[:_MAX_WAIVED]
    for finding in shown:
        yield [("  waived  ", "cyan"), (f"{finding.kind} {printable(finding.path)}", "")]
    if len(shown) < len(waived):
        yield omission_line(len(waived) - len(shown), "waived path", 2)
    if saved.caches_left_out:
        caches = count(saved.caches_left_out, "bytecode file")
        yield [("  omitted ", "yellow"), (f"{caches} that this run did not prove", "")]
        yield indented("A node fails on any that it cannot check itself. Deleting them is safe.", 10)
    for signature in saved.stale_signatures:
        yield [("  stale   ", "bold red"), (f"{printable(signature)} no longer matches; sign again", "")]
    yield [("  pin     ", "dim"), (saved.pin, "bold")]
