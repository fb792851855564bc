"""`kernelsum verify`."""

import os
import time
from argparse import SUPPRESS, ArgumentParser, Namespace

from kernelsum import output, reports
from kernelsum.cli import terminal
from kernelsum.settings import REPORT_FORMATS, GivenOptions, Options, Settings, validate_options, with_config
from kernelsum.verification import pipeline

SUMMARY = "check packages against their manifests"
EXAMPLES = """\
kernelsum verify build                 every kernel variant in a folder
kernelsum verify dist --key ci.pub     signed wheels
kernelsum verify --dist triton         one installed distribution
kernelsum verify --env .venv --lock uv.lock --wheels wheels
kernelsum verify --image app.tar --output report.sarif"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [TARGET ...] [options]"
    add = parser.add_argument_group("what to verify").add_argument
    add("targets", nargs="*", metavar="TARGET", help="a folder, archive, manifest or single file")
    add("--manifest", metavar="FILE", help="a manifest kept elsewhere, or a baseline")
    add("--dist", metavar="NAME", action="append", help="an installed distribution (repeatable)")
    add("--env", metavar="PATH", help="an environment: all of it, or where to find --dist")
    add("--image", metavar="PATH", help="a container image, in which all of these are looked up")
    add("--wheels", metavar="FOLDER", action="append", help="the wheels that were installed (repeatable)")
    add("--config", metavar="FILE", help="read [tool.kernelsum] from FILE (with no target: ./pyproject.toml)")

    add = parser.add_argument_group("what to trust").add_argument
    add("--pin", metavar="SHA256", action="append", help="the manifest's or file's sha256 (repeatable)")
    add("--lock", metavar="FILE", action="append", help="a lock file with the wheels' hashes (repeatable)")
    add("--key", metavar="PUB", action="append", help="a PEM public key that signed it (repeatable)")
    add("--signature", metavar="FILE", help="the signature or attestation, if it is not beside the file")
    add("--identity", metavar="ID", action="append", help="a Sigstore identity that signed it (repeatable)")
    add("--issuer", metavar="URL", help="the OIDC issuer of --identity")
    add(
        "--repository",
        metavar="OWNER/NAME",
        action="append",
        help="a GitHub repository that signed it (repeatable)",
    )
    add("--trusted-root", metavar="FILE", help="a Sigstore root other than the public one")
    add("--commit", metavar="SHA", help="the commit that the kernel's provenance must name")

    add = parser.add_argument_group("how to check").add_argument
    add(
        "--allow",
        metavar="NAME[:GLOB]",
        action="append",
        help="waive a kind or a cause, as in 'missing:*.so' (repeatable)",
    )
    add("--ignore-missing", action="store_true", default=SUPPRESS, help="the same as --allow missing")
    add("--strict", action="store_true", default=SUPPRESS, help="fail on warnings too")
    add("--jobs", metavar="N", type=int, help="threads and child processes (default: the cores, 16 at most)")
    add(
        "--bytecode",
        choices=("check", "skip"),
        help="recompile sources to check .pyc caches (default: check)",
    )
    add("--python", metavar="EXE", help="the interpreter that wrote the caches (default: found by version)")

    add = parser.add_argument_group("the report").add_argument
    add(
        "--format",
        choices=REPORT_FORMATS,
        metavar="NAME",
        help=f"{', '.join(REPORT_FORMATS)} (default: by --output's name, else text)",
    )
    add("--output", metavar="FILE", help="write that format to FILE, and still print the text report")
    add("-v", "--verbose", action="store_true", help="list every package and finding in the text report")
    add("-q", "--quiet", action="store_true", default=SUPPRESS, help="print nothing on a pass")


def run(arguments: Namespace) -> int:
    given = {name: value for name, value in vars(arguments).items() if name in Options.__annotations__}
    request = with_config(GivenOptions(arguments.targets, given), search=True)
    with output.never_stale(request.options.get("output")):
        settings = _in_its_environment(validate_options(request.expanded(), request.options))
        output.refuse_to_destroy(settings)
        started = time.perf_counter()
        with terminal.progress() as progress:
            result = pipeline.run(settings._replace(progress=progress))
        seconds, report = time.perf_counter() - started, result.report
        output.save(result, settings)
        if report.ok and settings.quiet:
            return 0
        if settings.format == "text" or settings.output:
            from kernelsum.reports.text import TextReport

            terminal.show(TextReport(terminal.width(), verbose=arguments.verbose).report(report, seconds))
        else:
            terminal.write(reports.render(settings.format, report))
    for failure in result.failures:
        terminal.complain(f"error: {failure}")
    return terminal.COULD_NOT if result.failures else int(not report.ok)


def _in_its_environment(settings: Settings) -> Settings:
    """The command is often installed as a tool, far from the environment that `--dist` means."""
    if not settings.dist or settings.env or settings.image:
        return settings
    from kernelsum.targets.environments import layout

    return settings._replace(env=layout.activated_environment(settings.python, os.environ.get("VIRTUAL_ENV")))
