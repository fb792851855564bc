"""`kernelsum create`."""

from argparse import ArgumentParser, Namespace

from kernelsum import formats
from kernelsum.cli import terminal
from kernelsum.reports.escape import printable
from kernelsum.reports.lines import Line, count

SUMMARY = "write a folder's manifest, or refresh the ones it has"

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


def run(arguments: Namespace) -> int:
    from kernelsum.authoring.create import create

    with terminal.progress() as meter:
        written = create(
            arguments.folder, arguments.format, arguments.algorithm, update=arguments.update, meter=meter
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
    terminal.show(lines)
    return 0
