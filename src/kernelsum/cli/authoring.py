"""The `kernelsum create`, `show` and `diff` commands.

Each imports what it needs as it runs, because `kernelsum verify` loads this module too.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kernelsum import formats
from kernelsum.cli import terminal
from kernelsum.errors import ManifestError
from kernelsum.formats.text import decode_text
from kernelsum.reports.wording import Line, count, indented, printable

if TYPE_CHECKING:
    from kernelsum.authoring.writing import Written

CREATE_EXAMPLES = """\
kernelsum create cubins                      write cubins/checksums.txt
kernelsum create build --as kernel-builder   write each variant's metadata.json
kernelsum create build --update              after strip or patchelf
kernelsum create relu-1.0-*.whl --update     after auditwheel
kernelsum create .venv --output env.sums     a baseline of an environment"""
SHOW_EXAMPLES = """\
kernelsum show relu-1.0-py3-none-any.whl
kernelsum show metadata.json --as checksums > SHA256SUMS"""
DIFF_EXAMPLES = """\
kernelsum diff relu-1.0-py3-none-any.whl relu-1.1-py3-none-any.whl
kernelsum diff old/checksums.txt new --format markdown > notes.md
kernelsum diff old/librelu.so new/librelu.so --deep"""

_MAX_DROPPED_ROWS_NAMED = 5


def add_create_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="PATH", help="the folder to describe, or a wheel to update")
    parser.add_argument(
        "--as",
        dest="format",
        choices=formats.WRITERS,
        help="the format (default: what the folder holds, else checksums)",
    )
    parser.add_argument(
        "--algorithm", metavar="ALG", help="sha256 (the default), sha512, or another that the format takes"
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="refresh the manifests that are there, as after strip or patchelf",
    )
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="GLOB",
        help="refuse the update if any other path differs (repeatable)",
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would change, and write nothing")
    parser.add_argument("--commit", metavar="SHA", help="record the source's commit in kernel metadata")
    parser.add_argument(
        "--output", metavar="FILE", help="write the manifest to FILE instead; an environment gets a baseline"
    )


def run_create(arguments: Namespace) -> int:
    """Write or refresh the manifests of a folder or a wheel, and say what changed."""
    from kernelsum.authoring.create import CreateOptions, create

    options = CreateOptions(
        folder=arguments.folder,
        format=arguments.format,
        algorithm=arguments.algorithm,
        update=arguments.update,
        output=arguments.output,
        dry_run=arguments.dry_run,
        only=arguments.only,
        commit=arguments.commit,
    )
    with terminal.progress() as progress:
        written_manifests = create(options, progress)
    lines: list[Line] = []
    for written in written_manifests:
        lines += _describe_written(written, options.dry_run)
    terminal.show(lines)
    return terminal.EXIT_OK


def _describe_written(written: Written, is_dry_run: bool) -> Iterator[Line]:
    """Yield the lines that say what `create` did to one manifest, or would do."""
    if not written.is_saved:
        verb = "unchanged"
    elif written.is_new:
        verb = "would write" if is_dry_run else "wrote"
    else:
        verb = "would update" if is_dry_run else "updated"
    yield [(verb, "bold"), (f" {printable(written.location)} ({count(written.files, 'file')})", "")]
    if not written.is_new:
        for path in written.changed:
            yield [("  changed ", "yellow"), (printable(path), "")]
        for path in written.added:
            yield [("  added   ", "green"), (printable(path), "")]
        for path in written.removed:
            yield [("  removed ", "red"), (printable(path), "")]
    deletion = "would be deleted" if is_dry_run else "was deleted"
    for path in written.deleted:
        sentence = f"{printable(path)} {deletion} from the wheel, because no file that it lists is there"
        yield [("  dead    ", "bold red"), (sentence, "")]
    for key, value in written.new_keys:
        yield [(f"  {key:8}", "cyan"), (printable(value), "")]
    staleness = "would no longer match" if is_dry_run else "no longer matches; sign again"
    for signature in written.stale_signatures:
        yield [("  stale   ", "bold red"), (f"{printable(signature)} {staleness}", "")]
    if written.pin:
        yield [("  pin     ", "cyan"), (written.pin, "")]
    if written.unrecorded:
        yield [("  No record has a digest for these, so the baseline vouches for them as they are:", "")]
        for path in written.unrecorded:
            yield indented(path, 4)


def add_show_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "manifest", metavar="MANIFEST", help="a manifest of any name, or its folder or archive"
    )
    parser.add_argument(
        "--as", dest="format", choices=[*formats.WRITERS, "json"], help="convert to this format"
    )


def run_show(arguments: Namespace) -> int:
    """Print a manifest for a person, as JSON, or converted to another format."""
    from kernelsum.authoring import convert
    from kernelsum.hashing.engine import Engine
    from kernelsum.reports import manifest as manifest_report
    from kernelsum.system.threads import ProgressMeter

    manifest = convert.load(arguments.manifest, Engine(1, ProgressMeter()))
    if arguments.format is None:
        terminal.show(manifest_report.as_text(manifest))
    elif arguments.format == "json":
        terminal.write(manifest_report.as_json(manifest))
    else:
        data, dropped_paths = convert.convert(manifest, arguments.format)
        _print_converted(data)
        if dropped_paths:
            rows = count(len(dropped_paths), "row")
            examples = ", ".join(dropped_paths[:_MAX_DROPPED_ROWS_NAMED])
            terminal.print_error(f"warning: left out {rows} with no digest: {examples}")
    return terminal.EXIT_OK


def _print_converted(data: bytes) -> None:
    """Print a manifest's exact bytes, except on a terminal, where control characters are escaped."""
    if terminal.is_terminal():
        lines = decode_text(data).split("\n")[:-1]
        terminal.show(indented(line, 0) for line in lines)
    else:
        terminal.write(data)


def add_diff_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a folder, archive or manifest file")
    parser.add_argument("new", metavar="NEW", help="the same, in any format")
    parser.add_argument(
        "--deep", action="store_true", help="compare the files themselves, and say whether GPU code changed"
    )
    parser.add_argument(
        "--format",
        choices=("text", "json", "markdown"),
        default="text",
        help="the format (default: text); JSON lists every path",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="list every path in the text")


def run_diff(arguments: Namespace) -> int:
    """Print how two releases differ, and return the exit status."""
    from kernelsum.authoring.diff import diff
    from kernelsum.reports import diff as diff_report

    result = diff(arguments.old, arguments.new, deep=arguments.deep)
    if arguments.format == "json":
        terminal.write(diff_report.as_json(result))
    elif arguments.format == "markdown":
        terminal.write(diff_report.as_markdown(result, verbose=arguments.verbose))
    else:
        terminal.show(diff_report.as_text(result, terminal.width(), verbose=arguments.verbose))
    if result.differs:
        return terminal.EXIT_FINDINGS
    if result.incomparable:
        raise ManifestError(
            f"the manifests share no strong algorithm for {result.incomparable[0]}; "
            "compare the files themselves with --deep"
        )
    return terminal.EXIT_OK
