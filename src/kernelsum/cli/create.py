"""`kernelsum create`."""

from argparse import ArgumentParser, Namespace

from kernelsum import formats
from kernelsum.cli import terminal
from kernelsum.reports.escape import printable
from kernelsum.reports.lines import Line, count, named

SUMMARY = "write a folder's manifest, or refresh the ones it has"
EXAMPLES = """\
kernelsum create cubins                      write cubins/checksums.txt
kernelsum create build --update              after strip or patchelf
kernelsum create .venv --output env.sums     a baseline of an environment"""

_STYLES = {"changed": "yellow", "added": "green", "removed": "red"}


def add_arguments(parser: ArgumentParser) -> None:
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


def run(arguments: Namespace) -> int:
    from kernelsum.authoring.create import Order, create

    with terminal.progress() as progress:
        written = create(Order(*(getattr(arguments, name) for name in Order._fields)), progress)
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
