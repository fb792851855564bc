"""The `kernelsum verify` command."""

import os
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from kernelsum import output, reports
from kernelsum.cli import terminal
from kernelsum.core.report import Report
from kernelsum.settings import GivenOptions, Settings, validate_options, with_config
from kernelsum.settings.options import OPTIONS, TARGET_GROUP, Option
from kernelsum.verification import pipeline
from kernelsum.verification.results import SavedBaseline

EXAMPLES = """\
kernelsum verify build                 every kernel variant in a folder
kernelsum verify dist --key ci.pub     signed wheels
kernelsum verify --dist triton         one installed distribution
kernelsum verify --env .venv --lock uv.lock --wheels wheels
kernelsum verify --pid 4242            what a running process has loaded
kernelsum verify --image app.tar --output report.sarif"""


def run(arguments: Namespace) -> int:
    """Verify the targets, print the report, and return the exit status."""
    given = with_config(_given_options(arguments), search=True)
    with output.removing_stale_report(given.options.get("output")):
        settings = validate_options(given.expand_targets(), given.options)
        settings = _with_activated_environment(settings)
        output.refuse_valuable_file(settings)
        started = time.perf_counter()
        with terminal.progress() as progress:
            result = pipeline.run(settings._replace(progress=progress), is_command=True)
        seconds = time.perf_counter() - started
        output.save_report(result, settings)
        if result.report.ok and settings.quiet:
            return terminal.EXIT_OK
        _print_report(result.report, settings, seconds, verbose=bool(arguments.verbose))
        if result.baseline:
            _print_baseline(result.baseline, result.report, settings, verbose=bool(arguments.verbose))
    for failure in result.failures:
        terminal.print_error(f"error: {failure}")
    if result.failures:
        return terminal.EXIT_ERROR
    return terminal.EXIT_OK if result.report.ok else terminal.EXIT_FINDINGS


def add_arguments(parser: ArgumentParser) -> None:
    """Add the targets, and each option that the table gives to the command."""
    parser.usage = "%(prog)s [TARGET ...] [options]"
    groups = {TARGET_GROUP: parser.add_argument_group(TARGET_GROUP)}
    groups[TARGET_GROUP].add_argument(
        "targets", nargs="*", metavar="TARGET", help="a folder, archive, manifest or single file"
    )
    for option in OPTIONS.values():
        if "command" not in option.interfaces:
            continue
        if option.help_group not in groups:
            groups[option.help_group] = parser.add_argument_group(option.help_group)
        flags = filter(None, (option.short_flag, option.long_flag))
        groups[option.help_group].add_argument(*flags, **_argparse_keywords(option))


def _argparse_keywords(option: Option) -> dict[str, Any]:
    """Describe an option to argparse. Each defaults to None, so that a configuration can supply it."""
    if option.kind == "flag":
        return {"action": "store_true", "default": None, "help": option.help}
    if option.is_repeatable:
        return {"action": "append", "metavar": option.metavar, "help": f"{option.help} (repeatable)"}
    keywords: dict[str, Any] = {"metavar": option.metavar, "help": option.help}
    if option.kind == "number":
        keywords["type"] = int
    elif option.kind == "choice":
        keywords["choices"] = option.choices
    return keywords


def _given_options(arguments: Namespace) -> GivenOptions:
    """Collect the targets, and the arguments that are options of the library too."""
    options = {}
    for name, value in vars(arguments).items():
        if name in OPTIONS and "library" in OPTIONS[name].interfaces:
            options[name] = value
    return GivenOptions(arguments.targets, options)


def _with_activated_environment(settings: Settings) -> Settings:
    """Look for `--dist` in the activated environment, unless an environment, image or process is named.

    The command is often installed as a tool, far from the environment that the user means.
    """
    if not settings.dist or settings.env or settings.image or settings.pid:
        return settings
    from kernelsum.targets.environments import layout

    environment = layout.activated_environment(settings.python, os.environ.get("VIRTUAL_ENV"))
    return settings._replace(env=environment)


def _print_report(report: Report, settings: Settings, seconds: float, *, verbose: bool) -> None:
    """Print the report in the chosen format, or as text if that format went to a file."""
    if settings.format == "text" or settings.output:
        from kernelsum.reports.text import TextReport

        terminal.show(TextReport(report, terminal.width(), verbose=verbose).lines(seconds))
    else:
        terminal.write(reports.render(settings.format, report))


def _print_baseline(saved: SavedBaseline, report: Report, settings: Settings, *, verbose: bool) -> None:
    """Say what a baseline holds. This goes to standard error if a program is to read standard output."""
    from kernelsum.reports.baseline import describe_saved

    lines = list(describe_saved(saved, report, verbose=verbose))
    if settings.format == "text" or settings.output:
        terminal.show(lines)
        return
    for line in lines:
        terminal.print_error("".join(text for text, _ in line))
