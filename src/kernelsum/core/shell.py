"""Remedies, and the shell commands in them.

People paste these commands, and the target under test chooses the file names in them. Quoting must
therefore make sure that a name can only ever be a name.
"""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_NEEDS_NO_QUOTES = r"(?a)[\w@%+=:,./-]+"
# What a Windows shell would act on even inside double quotes.
_UNSAFE_ON_WINDOWS = r'["%$`!]|[^\S ]'
# A backtick would end the command in a remedy's sentence. Reports escape "::" and "##", since they start
# a command in the log of a CI job.
_UNSAFE_IN_A_REPORT = ("`", "::", "##")
# Surrogates that stand for no byte. No file name has one, but a manifest can.
_SURROGATE_WITHOUT_A_BYTE = "[\ud800-\udc7f\udd00-\udfff]"
_MAX_OPERANDS_PER_LINE = 200
_REMOVING_PROGRAMS = ("rm", "rmdir", "del")
_MOVING_PROGRAMS = ("mv", "move")


class Command(NamedTuple):
    """A command as its arguments. It is quoted only when it is printed."""

    words: tuple[str, ...]
    # Commands that differ only in these last arguments are printed as one.
    operands: tuple[str, ...] = ()


class Remedy(NamedTuple):
    """What to do about a finding, and the commands that do it, if there are any."""

    advice: str
    commands: tuple[Command, ...] = ()
    # If the remedy restores whole packages, the labels of their outermost manifests.
    packages: tuple[str, ...] = ()

    def for_packages(self, labels: Iterable[str]) -> Remedy:
        """Return this remedy as the one that restores the given packages."""
        return Remedy(self.advice, self.commands, tuple(labels))

    def in_words(self, advice: str | None = None) -> Remedy:
        """Return this remedy without its commands, and with other advice if that is given."""
        return Remedy(advice or self.advice, (), self.packages)


def command(*words: str) -> Command:
    """Make a command that is printed on its own."""
    return Command(words)


def removal(location: str, *, is_folder: bool = False) -> Command:
    """Make the command that deletes a file or folder.

    The location must be absolute, so that it cannot be taken for an option.
    """
    if os.name == "nt":
        words: tuple[str, ...] = ("rmdir", "/s", "/q") if is_folder else ("del",)
    else:
        words = ("rm", "-rf") if is_folder else ("rm", "-f")
    return Command(words, operands=(location,))


def move(old: str, new: str, *, needs_folder: bool) -> tuple[Command, ...]:
    """Make the commands that move a file, and first create its new folder if that is needed.

    The move replaces no file, not even one that appears after the report was written.
    """
    folder = os.path.dirname(new)
    if os.name == "nt":
        make_folder = command("mkdir", folder)
        rename = command("move", "/-y", old, new)
    else:
        make_folder = command("mkdir", "-p", folder)
        rename = command("mv", "-n", old, new)
    if needs_folder:
        return make_folder, rename
    return (rename,)


def is_removal(command: Command) -> bool:
    """Tell whether a command deletes its operands."""
    return command.words[0] in _REMOVING_PROGRAMS


def is_move(command: Command) -> bool:
    """Tell whether a command moves a file. Its last two words are then the old and the new location."""
    return command.words[0] in _MOVING_PROGRAMS


def only_changes_files(command: Command) -> bool:
    """Tell whether a command was made by `removal` or `move`, and so runs no code of the target."""
    return is_removal(command) or is_move(command) or command.words[0] == "mkdir"


def interleave(sequences: Sequence[Sequence[Command]]) -> list[Command]:
    """Join sequences of commands so that their last commands come last, and each keeps its order.

    Commands are joined where the first of their kind stands. An install that several sequences share must
    still follow all that prepares for it.
    """
    commands: list[Command] = []
    longest = max(map(len, sequences), default=0)
    for from_end in range(longest, 0, -1):
        commands += [sequence[-from_end] for sequence in sequences if len(sequence) >= from_end]
    return commands


def sentence(remedy: Remedy) -> str:
    """Write a remedy as prose, with its commands in backticks."""
    if not remedy.commands:
        return remedy.advice
    commands = ", then ".join(f"`{line}`" for line in command_lines(remedy.commands))
    return f"{remedy.advice} Run {commands}."


def command_lines(commands: Iterable[Command]) -> tuple[str, ...]:
    """Quote commands for the shell. Drop repeats, and join commands that differ only in their operands."""
    operands_by_words: dict[tuple[str, ...], list[str]] = {}
    for words, operands in dict.fromkeys(commands):
        operands_by_words.setdefault(words, []).extend(operands)

    lines = []
    for words, all_operands in operands_by_words.items():
        # A command without operands still gets one line.
        for start in range(0, max(len(all_operands), 1), _MAX_OPERANDS_PER_LINE):
            arguments = [*words, *all_operands[start : start + _MAX_OPERANDS_PER_LINE]]
            lines.append(" ".join(map(quote, arguments)))
    return tuple(lines)


def quote(word: str) -> str:
    """Quote one argument, so that it survives both a report and the shell."""
    if re.fullmatch(_NEEDS_NO_QUOTES, word):
        return word
    if os.name == "nt":
        return '"' + re.sub(_UNSAFE_ON_WINDOWS, "?", word) + '"'
    # Reports also escape what cannot be printed, which would change a name inside plain quotes.
    if word.isprintable() and not any(mark in word for mark in _UNSAFE_IN_A_REPORT):
        return "'" + word.replace("'", "'\\''") + "'"
    return _quote_as_bytes(word)


def _quote_as_bytes(word: str) -> str:
    """Quote an argument as `$'...'`, with every byte that is not plainly safe written in hex."""
    if re.search(_SURROGATE_WITHOUT_A_BYTE, word):
        encoded = word.encode("utf-8", "replace")
    else:
        encoded = word.encode("utf-8", "surrogateescape")
    pieces = []
    for byte in encoded:
        character = chr(byte)
        if re.match(_NEEDS_NO_QUOTES, character) and character != ":":
            pieces.append(character)
        else:
            pieces.append(f"\\x{byte:02x}")
    return "$'" + "".join(pieces) + "'"
