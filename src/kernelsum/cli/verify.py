"""`kernelsum verify`."""

import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import cast

from kernelsum import reports
from kernelsum.cli import terminal
from kernelsum.reports import output
from kernelsum.reports.text import TextReport
from kernelsum.settings import pyproject
from kernelsum.settings.options import REPORT_FORMATS, Options

SUMMARY = "check packages against their manifests"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what to verify").add_argument
    add("targets", nargs="*", metavar="TARGET", help="a folder, wheel, zip or manifest file")
    add("--manifest", metavar="FILE", help="a manifest kept elsewhere; with --dist, the original wheel")
    add("--dist", metavar="NAME", action="append", help="an installed distribution (repeatable)")
    add("--env", metavar="PATH", help="the environment for --dist; alone, all of it")
    add("--config", metavar="FILE", help="read [tool.kernelsum] from FILE (with no target: ./pyproject.toml)")

    add = parser.add_argument_group("how").add_argument
    add(
        "--allow",
        metavar="KIND[:GLOB]",
        action="append",
        help="waive findings, as in 'missing:*.so' (repeatable)",
    )
    add("--ignore-missing", action="store_true", default=SUPPRESS, help="the same as --allow missing")
    add("--strict", action="store_true", default=SUPPRESS, help="fail on warnings too")
    add("--jobs", metavar="N", type=int, help="threads and child processes (default: the cores, 16 at most)")
    add(
        "--bytecode",
        choices=("check", "skip"),
        help="recompile sources to check .pyc caches (default: check)",
    )
    add("--python", metavar="EXE", help="the interpreter whose caches to check (default: this one)")

    add = parser.add_argument_group("trust").add_argument
    add("--pin", metavar="SHA256", action="append", help="the manifest's or archive's sha256 (repeatable)")
    add("--key", metavar="PUB", action="append", help="a PEM public key that signed it (repeatable)")
    add("--signature", metavar="FILE", help="the signature, if it is not beside the manifest")
    add("--identity", metavar="ID", help="the Sigstore identity that signed it, with --issuer")
    add("--issuer", metavar="URL", help="the OIDC issuer of --identity")
    add("--repository", metavar="OWNER/NAME", help="the GitHub repository whose workflow signed it")
    add("--trusted-root", metavar="FILE", help="a Sigstore root other than the public one")
    add("--commit", metavar="SHA", help="the commit that the kernel's provenance must name")

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=REPORT_FORMATS, help="the report's format (default: text)")
    add("--output", metavar="FILE", help="write that format to FILE, and still print the text report")
    add("-v", "--verbose", action="store_true", help="list every finding in the text report")


def run(arguments: Namespace) -> int:
    from kernelsum.verification.run import run as verify

    given = {name: value for name, value in vars(arguments).items() if name in Options.__annotations__}
    settings = pyproject.settle(arguments.targets, cast(Options, given), search=True)
    started = time.perf_counter()
    with terminal.progress() as meter:
        report = verify(settings.targets, settings.options, meter)
    seconds = time.perf_counter() - started
    name = settings.options.get("format") or "text"
    if name == "text" or settings.options.get("output"):
        terminal.show(TextReport(terminal.width(), verbose=arguments.verbose).report(report, seconds))
    else:
        terminal.write(reports.render(name, report))
    output.save(report, settings.options)
    return 0 if report.ok else 1
