"""The `kernelsum` command: the only place that exits."""

import argparse
import gc
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from kernelsum import __version__
from kernelsum.cli import create, diff, show, terminal, verify
from kernelsum.errors import KernelsumError, reason

_COULD_NOT = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        parsed = _parser().parse_args(arguments)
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
    status = main()
    gc.freeze()
    sys.exit(status)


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
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
