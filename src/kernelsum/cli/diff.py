"""`kernelsum diff`."""

from argparse import ArgumentParser, Namespace

from kernelsum.cli import terminal
from kernelsum.errors import ManifestError

SUMMARY = "compare what the manifests of two releases list"
EXAMPLES = """\
kernelsum diff relu-1.0-py3-none-any.whl relu-1.1-py3-none-any.whl
kernelsum diff old/checksums.txt new --format markdown > notes.md"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a folder, archive or manifest file")
    parser.add_argument("new", metavar="NEW", help="the same, in any format")
    parser.add_argument(
        "--format", choices=("text", "json", "markdown"), default="text", help="JSON lists every path"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="list every path in the text")


def run(arguments: Namespace) -> int:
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
