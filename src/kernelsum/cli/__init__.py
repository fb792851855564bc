"""The entry point of the `kernelsum` command.

This module imports the rest of kernelsum only when it is called, so that `run` can set up the process first.
"""

import gc
import io
import sys
from collections.abc import Sequence
from typing import NoReturn


def run() -> NoReturn:
    """Set up the process, run `main`, and exit."""
    # The imports and the run build many objects and little garbage, so collecting would only cost time.
    gc.disable()
    from kernelsum.cli import commands, terminal

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    commands.handle_termination_signals()
    try:
        status = main()
    except Exception as error:
        # Python's own exit status would be 1, which says that the check was made.
        terminal.print_error(f"internal error: {error!r}; please report it with the command that you ran")
        status = terminal.EXIT_ERROR
    # Python collects once more as it exits, but skips frozen objects.
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status."""
    from kernelsum.cli import commands

    if arguments is None:
        arguments = sys.argv[1:]
    return commands.run_subcommand(arguments)
