"""`kernelsum create`."""

from argparse import ArgumentParser, Namespace

from kernelsum import formats
from kernelsum.cli import terminal
from kernelsum.errors import ManifestError
from kernelsum.formats.text import decode_text
from kernelsum.reports.wording import Line, count, named, printable

CREATE_SUMMARY = "write a folder's manifest, or refresh the ones it has"
CREATE_EXAMPLES = """\
kernelsum create cubins                      write cubins/checksums.txt
kernelsum create build --update              after strip or patchelf
kernelsum create .venv --output env.sums     a baseline of an environment"""

_STYLES = {"changed": "yellow", "added": "green", "removed": "red"}


def add_create_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="the folder that the manifest describes")
    add(
        "--as",
        dest="format",
        choices=formats.WRITERS,
        help="the format (default: what the folder holds, else checksums)",
    )
    add("--algorithm", metavar="ALG", help="sha256 (the default), sha512, or another that the format takes")
    add(
        "--update",
        action="store_true",
        help="refresh the manifests that are there, as after strip or patchelf",
    )
    add("--output", metavar="FILE", help="write it to FILE instead; for an environment, a baseline")


def run_create(arguments: Namespace) -> int:
    from kernelsum.authoring.create import CreateOptions, create

    with terminal.progress() as progress:
        written = create(
            CreateOptions(*(getattr(arguments, name) for name in CreateOptions._fields)), progress
        )
    lines: list[Line] = []
    for manifest in written:
        changes = (
            [] if manifest.is_new else [(kind, path) for kind in _STYLES for path in getattr(manifest, kind)]
        )
        verb = "wrote" if manifest.is_new else "updated" if changes else "unchanged"
        lines.append(
            [(verb, "bold"), (f" {printable(manifest.location)} ({count(manifest.files, 'file')})", "")]
        )
        lines += [[(f"  {kind:8}", _STYLES[kind]), (printable(path), "")] for kind, path in changes]
        lines += [
            [("  stale   ", "bold red"), (f"{printable(signature)} no longer matches; sign again", "")]
            for signature in manifest.stale_signatures
        ]
        if manifest.unrecorded:
            lines.append(
                [("  No record has a digest for these, so the baseline vouches for them as they are:", "")]
            )
            lines += [named(path, 4) for path in manifest.unrecorded]
    terminal.show(lines)
    return 0


# `kernelsum diff`.


DIFF_SUMMARY = "compare what the manifests of two releases list"
DIFF_EXAMPLES = """\
kernelsum diff relu-1.0-py3-none-any.whl relu-1.1-py3-none-any.whl
kernelsum diff old/checksums.txt new --format markdown > notes.md"""


def add_diff_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a folder, archive or manifest file")
    parser.add_argument("new", metavar="NEW", help="the same, in any format")
    parser.add_argument(
        "--format", choices=("text", "json", "markdown"), default="text", help="JSON lists every path"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="list every path in the text")


def run_diff(arguments: Namespace) -> int:
    from kernelsum.authoring.diff import diff
    from kernelsum.reports import diff as report

    result = diff(arguments.old, arguments.new)
    if arguments.format == "json":
        terminal.write(report.as_json(result))
    elif arguments.format == "markdown":
        terminal.write(report.as_markdown(result, verbose=arguments.verbose))
    else:
        terminal.show(report.as_text(result, terminal.width(), verbose=arguments.verbose))
    if result.incomparable and not result.differs:
        raise ManifestError(
            f"the manifests share no strong algorithm for {result.incomparable[0]}; "
            "check one side's files with `kernelsum verify NEW --manifest OLD`"
        )
    return 1 if result.differs else 0


# `kernelsum show`.


SHOW_SUMMARY = "print a manifest, or convert it to another format"
SHOW_EXAMPLES = """\
kernelsum show relu-1.0-py3-none-any.whl
kernelsum show metadata.json --as checksums > SHA256SUMS"""


def add_show_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "manifest", metavar="MANIFEST", help="a manifest of any name, or its folder or archive"
    )
    parser.add_argument(
        "--as", dest="format", choices=[*formats.WRITERS, "json"], help="convert to this format"
    )


def run_show(arguments: Namespace) -> int:
    from kernelsum.authoring import convert
    from kernelsum.hashing.engine import Engine
    from kernelsum.reports import manifest
    from kernelsum.system.threads import Meter

    loaded = convert.load(arguments.manifest, Engine(1, Meter()))
    if arguments.format is None:
        terminal.show(manifest.as_text(loaded))
    elif arguments.format == "json":
        terminal.write(manifest.as_json(loaded))
    else:
        data, dropped = convert.convert(loaded, arguments.format)
        if terminal.is_terminal():
            terminal.show(named(line, 0) for line in decode_text(data).split("\n")[:-1])
        else:
            terminal.write(data)
        if dropped:
            terminal.complain(
                f"warning: left out {count(len(dropped), 'row')} with no digest: {', '.join(dropped[:5])}"
            )
    return 0
