"""The `kernelsum` command: the only place that exits."""

import argparse
import gc
import io
import signal
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import NoReturn

from kernelsum import __version__, output
from kernelsum.cli import authoring, terminal, verify
from kernelsum.errors import KernelsumError, UsageError, reason
from kernelsum.reports.wording import printable

# A shell gives this plus the signal's number for a process that a signal ended.
_SIGNALLED = 128
_COMMANDS = {
    "verify": (verify.SUMMARY, verify.EXAMPLES, verify.add_arguments, verify.run),
    "show": (
        authoring.SHOW_SUMMARY,
        authoring.SHOW_EXAMPLES,
        authoring.add_show_arguments,
        authoring.run_show,
    ),
    "create": (
        authoring.CREATE_SUMMARY,
        authoring.CREATE_EXAMPLES,
        authoring.add_create_arguments,
        authoring.run_create,
    ),
    "diff": (
        authoring.DIFF_SUMMARY,
        authoring.DIFF_EXAMPLES,
        authoring.add_diff_arguments,
        authoring.run_diff,
    ),
}
# argparse tries each argument on a formatter, which imports shutil and its compressors unless it has a width.
_WHILE_BUILDING = partial(argparse.HelpFormatter, width=80)


class _Terminated(BaseException):
    """SIGTERM or SIGHUP, raised so that children, drafts and a stale report are cleared away."""


class _Once(argparse.Action):
    """argparse would keep the last of `--env A --env B`, and A would pass unchecked."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        parsed: argparse.Namespace,
        value: object,
        option: str | None = None,
    ) -> None:
        if option and getattr(parsed, self.dest) not in (self.default, value):
            raise UsageError(f"{option} takes one value, and was given two")
        setattr(parsed, self.dest, value)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    words = sys.argv[1:] if arguments is None else list(arguments)
    try:
        with output.never_stale(_report_named_in(words)):
            parsed = _parse(words)
            return int(parsed.run(parsed))
    except KernelsumError as error:
        terminal.complain(f"error: {error}")
    except OSError as error:
        terminal.complain(f"error: {reason(error)}" + (f": {error.filename}" if error.filename else ""))
    except MemoryError:
        terminal.complain("error: out of memory; raise the limit, or verify less at a time")
    except KeyboardInterrupt:
        terminal.complain("interrupted")
        return _SIGNALLED + signal.SIGINT
    except _Terminated as ending:
        return _SIGNALLED + int(ending.args[0])
    return terminal.COULD_NOT


def run() -> NoReturn:
    """The process's entry point."""
    # A run builds many small objects and no cycles, so collecting would only cost time.
    gc.disable()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for name in ("SIGTERM", "SIGHUP"):
        # One that is ignored, as under nohup, stays so.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _terminate)
    try:
        status = main()
    except Exception as error:
        # Python's own exit status would be 1, which says that the check was made.
        terminal.complain(f"internal error: {error!r}; please report it with the command that you ran")
        status = terminal.COULD_NOT
    gc.freeze()
    sys.exit(status)


def _terminate(number: int, _: object) -> NoReturn:
    raise _Terminated(number)


def _report_named_in(words: Sequence[str]) -> str | None:
    """Found without the parser, since an earlier report must also go when the words do not parse."""
    for word, following in pairwise([*words, ""]) if words[:1] == ["verify"] else ():
        if word.partition("=")[0] == "--output":
            return word.partition("=")[2] or following
    return None


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser(arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS)
    parsed, rest = parser.parse_known_args(arguments)
    # argparse stops taking targets at the first option.
    if "targets" in parsed and not any(word.startswith("-") for word in rest):
        parsed.targets += rest
    elif rest:
        parser.error(printable(f"unrecognized arguments: {' '.join(rest)}"))
    return parsed


def _parser(names: Iterable[str] = _COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelsum",
        description="Prove that a GPU-kernel package is exactly what its manifest says.",
        epilog="Exit status: 0 intact, 1 findings (diff: they differ), 2 could not do what was asked.",
        formatter_class=_WHILE_BUILDING,
    )
    parser.add_argument("--version", action="version", version=f"kernelsum {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        summary, examples, add_arguments, run_command = _COMMANDS[name]
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary.capitalize()}.",
            epilog="examples:\n  " + examples.replace("\n", "\n  "),
            formatter_class=_WHILE_BUILDING,
            allow_abbrev=False,
        )
        command.register("action", None, _Once)
        add_arguments(command)
        command.set_defaults(run=run_command)
        command.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.formatter_class = argparse.HelpFormatter
    return parser
