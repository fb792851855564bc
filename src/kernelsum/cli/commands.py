"""Parse the command's arguments, run a subcommand, and turn errors into an exit status."""

import argparse
import signal
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, NoReturn

from kernelsum import __version__, output
from kernelsum.cli import authoring, fetch, terminal, verify
from kernelsum.errors import KernelsumError, UsageError, describe_error, without_passwords
from kernelsum.reports.wording import printable

# A shell reports this plus the signal's number for a process that a signal ended.
_EXIT_SIGNAL_BASE = 128
# argparse tries each new argument on a formatter. Without a width, that imports shutil and its compressors.
_FIXED_WIDTH_FORMATTER = partial(argparse.HelpFormatter, width=80)


class _Subcommand(NamedTuple):
    """A subcommand's help and its two functions. `run` returns the exit status."""

    summary: str
    examples: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


_SUBCOMMANDS = {
    "verify": _Subcommand(
        summary="check packages against their manifests",
        examples=verify.EXAMPLES,
        add_arguments=verify.add_arguments,
        run=verify.run,
    ),
    "fetch": _Subcommand(
        summary="download the locked wheel of each installed distribution",
        examples=fetch.EXAMPLES,
        add_arguments=fetch.add_arguments,
        run=fetch.run,
    ),
    "show": _Subcommand(
        summary="print a manifest, or convert it to another format",
        examples=authoring.SHOW_EXAMPLES,
        add_arguments=authoring.add_show_arguments,
        run=authoring.run_show,
    ),
    "create": _Subcommand(
        summary="write a folder's manifest, or refresh those of a folder or wheel",
        examples=authoring.CREATE_EXAMPLES,
        add_arguments=authoring.add_create_arguments,
        run=authoring.run_create,
    ),
    "diff": _Subcommand(
        summary="compare what the manifests of two releases list",
        examples=authoring.DIFF_EXAMPLES,
        add_arguments=authoring.add_diff_arguments,
        run=authoring.run_diff,
    ),
}


class _Terminated(BaseException):
    """SIGTERM or SIGHUP as an exception, so that children, drafts and a stale report are cleaned up."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


class _StoreOnce(argparse.Action):
    """An action that refuses a second, different value.

    argparse would keep the last of `--env A --env B`, and A would pass unchecked.
    """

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


def run_subcommand(words: Sequence[str]) -> int:
    """Run the subcommand that the words name, and return its exit status."""
    try:
        with output.removing_stale_report(_find_output_option(words)):
            parsed = _parse(words)
            return int(parsed.run(parsed))
    except KernelsumError as error:
        terminal.print_error(f"error: {error}")
    except OSError as error:
        message = f"error: {describe_error(error)}"
        if error.filename:
            message += f": {error.filename}"
        terminal.print_error(message)
    except MemoryError:
        terminal.print_error("error: out of memory; raise the limit, or verify less at a time")
    except KeyboardInterrupt:
        terminal.print_error("interrupted")
        return _EXIT_SIGNAL_BASE + signal.SIGINT
    except _Terminated as termination:
        return _EXIT_SIGNAL_BASE + termination.signal_number
    return terminal.EXIT_ERROR


def handle_termination_signals() -> None:
    """Make SIGTERM and SIGHUP raise `_Terminated`. A signal that is ignored, as under nohup, stays so."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _raise_terminated)


def _raise_terminated(signal_number: int, _frame: object) -> NoReturn:
    raise _Terminated(signal_number)


def _find_output_option(words: Sequence[str]) -> str | None:
    """Return the value of `verify --output` without the parser.

    An earlier report must be removed even when the arguments do not parse.
    """
    if not words or words[0] != "verify":
        return None
    for word, next_word in pairwise([*words, ""]):
        flag, _, attached_value = word.partition("=")
        if flag == "--output":
            return attached_value or next_word
    return None


def _parse(words: Sequence[str]) -> argparse.Namespace:
    subcommand_names = list(_SUBCOMMANDS)
    if words and words[0] in _SUBCOMMANDS:
        # Building the other subcommands would only slow the start.
        subcommand_names = [words[0]]
    parser = _build_parser(subcommand_names)
    parsed, unparsed = parser.parse_known_args(words)
    # argparse stops taking targets at the first option, and leaves the later ones unparsed.
    if "targets" in parsed and not any(word.startswith("-") for word in unparsed):
        parsed.targets += unparsed
    elif unparsed:
        parser.error(printable(without_passwords(f"unrecognized arguments: {' '.join(unparsed)}")))
    return parsed


def _build_parser(subcommand_names: Iterable[str]) -> argparse.ArgumentParser:
    """Build a parser for the named subcommands. Each parser gets its real formatter once it is complete."""
    parser = argparse.ArgumentParser(
        prog="kernelsum",
        description="Prove that a GPU-kernel package is exactly what its manifest says.",
        epilog="Exit status: 0 intact, 1 findings (diff: they differ), 2 could not do what was asked.",
        formatter_class=_FIXED_WIDTH_FORMATTER,
    )
    parser.add_argument("--version", action="version", version=f"kernelsum {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in subcommand_names:
        subcommand = _SUBCOMMANDS[name]
        subparser = subparsers.add_parser(
            name,
            help=subcommand.summary,
            description=f"{subcommand.summary.capitalize()}.",
            epilog="examples:\n  " + subcommand.examples.replace("\n", "\n  "),
            formatter_class=_FIXED_WIDTH_FORMATTER,
            allow_abbrev=False,
        )
        # This becomes the action of every argument that names no other.
        subparser.register("action", None, _StoreOnce)
        subcommand.add_arguments(subparser)
        subparser.set_defaults(run=subcommand.run)
        subparser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.formatter_class = argparse.HelpFormatter
    return parser
