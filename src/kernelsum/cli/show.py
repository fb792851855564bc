"""`kernelsum show`."""

from argparse import ArgumentParser, Namespace

from kernelsum import formats
from kernelsum.cli import terminal
from kernelsum.formats.decoding import decode_text
from kernelsum.reports.lines import count, named

SUMMARY = "print a manifest, or convert it to another format"
EXAMPLES = """\
kernelsum show relu-1.0-py3-none-any.whl
kernelsum show metadata.json --as checksums > SHA256SUMS"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "manifest", metavar="MANIFEST", help="a manifest of any name, or its folder or archive"
    )
    parser.add_argument(
        "--as", dest="format", choices=[*formats.WRITERS, "json"], help="convert to this format"
    )


def run(arguments: Namespace) -> int:
    from kernelsum.authoring import convert
    from kernelsum.hashing.engine import Engine
    from kernelsum.hashing.progress import Meter
    from kernelsum.reports import manifest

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
