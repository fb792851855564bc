"""The `kernelsum` command: the only place that exits."""

import argparse
import gc
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from kernelsum import __version__
from kernelsum.cli import create, diff, show, terminal, verify
from kernelsum.errors import KernelsumError, UsageError, reason
from kernelsum.reports.escape import printable

_COULD_NOT = 2
_INTERRUPTED = 130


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
    try:
        parsed = _parse(arguments)
        return int(parsed.run(parsed))
    except KernelsumError as error:
        terminal.complain(f"error: {error}")
    except OSError as error:
        terminal.complain(f"error: {reason(error)}" + (f": {error.filename}" if error.filename else ""))
    except MemoryError:
        terminal.complain("error: out of memory; raise the limit, or verify less at a time")
    except KeyboardInterrupt:
        terminal.complain("interrupted")
        return _INTERRUPTED
    return _COULD_NOT


def run() -> NoReturn:
    """The process's entry point."""
    # A run builds many small objects and no cycles, so collecting would only cost time.
    gc.disable()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = main()
    except Exception as error:
        # Python's own exit status would be 1, which says that the check was made.
        terminal.complain(f"internal error: {error!r}; please report it with the command that you ran")
        status = _COULD_NOT
    gc.freeze()
    sys.exit(status)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    parsed, rest = parser.parse_known_args(arguments)
    # argparse stops taking targets at the first option.
    if "targets" in parsed and not any(word.startswith("-") for word in rest):
        parsed.targets += rest
    elif rest:
        parser.error(printable(f"unrecognized arguments: {' '.join(rest)}"))
    return parsed


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelsum",
        description="Prove that a GPU-kernel package is exactly what its manifest says.",
        epilog="Exit status: 0 intact, 1 findings (diff: they differ), 2 could not do what was asked.",
    )
    parser.add_argument("--version", action="version", version=f"kernelsum {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (verify, show, create, diff):
        name, summary = module.__name__.rpartition(".")[2], module.SUMMARY
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.register("action", None, _Once)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
