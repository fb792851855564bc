"""Commands for people to paste, in which a name from the target can only ever be a name."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

_PLAIN = re.compile(r"[\w@%+=:,./-]+", re.A)
_NAMES_IN_A_COMMAND = 200


class Command(NamedTuple):
    """A command as its arguments. It is quoted only when it is printed."""

    words: tuple[str, ...]
    # Commands that differ only in these last arguments are printed as one.
    operands: tuple[str, ...] = ()


class Remedy(NamedTuple):
    """What to do about a finding, and the commands that do it, if there are any."""

    advice: str
    commands: tuple[Command, ...] = ()


def quote(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if os.name == "nt":
        return '"' + re.sub(r'["%$`!]|[^\S ]', "?", word) + '"'
    # A backtick would end the command in a remedy, and reports escape what cannot be printed.
    if word.isprintable() and not any(mark in word for mark in ("`", "::", "##")):
        return "'" + word.replace("'", "'\\''") + "'"
    raw = word.encode("utf-8", "surrogateescape" if _is_a_name(word) else "replace")
    return (
        "$'" + "".join(chr(b) if _PLAIN.match(chr(b)) and b != ord(":") else f"\\x{b:02x}" for b in raw) + "'"
    )


def _is_a_name(word: str) -> bool:
    """A manifest can hold surrogates that stand for no byte."""
    return not re.search("[\ud800-\udc7f\udd00-\udfff]", word)


def command(*words: str) -> Command:
    """Make a command that is printed on its own."""
    return Command(words)


def removal(location: str, *, is_folder: bool = False) -> Command:
    """Make the command that deletes a file or folder. The location is absolute, so it is no option."""
    if os.name == "nt":
        words: tuple[str, ...] = ("rmdir", "/s", "/q") if is_folder else ("del",)
    else:
        words = ("rm", "-rf") if is_folder else ("rm", "-f")
    return Command(words, (location,))


def move(old: str, new: str, *, needs_folder: bool) -> tuple[Command, ...]:
    """Make the commands that move a file, and first create its new folder if that is needed."""
    make_folder = ("mkdir",) if os.name == "nt" else ("mkdir", "-p")
    rename = command("move" if os.name == "nt" else "mv", old, new)
    if needs_folder:
        return command(*make_folder, os.path.dirname(new)), rename
    return (rename,)


def command_lines(commands: Iterable[Command]) -> tuple[str, ...]:
    """Quote commands for the shell. Drop repeats, and join commands that differ only in their operands."""
    operands_by_words: dict[tuple[str, ...], list[str]] = {}
    for words, operands in dict.fromkeys(commands):
        operands_by_words.setdefault(words, []).extend(operands)
    lines = []
    for words, names in operands_by_words.items():
        for start in range(0, max(len(names), 1), _NAMES_IN_A_COMMAND):
            arguments = [*words, *names[start : start + _NAMES_IN_A_COMMAND]]
            lines.append(" ".join(map(quote, arguments)))
    return tuple(lines)


def sentence(remedy: Remedy) -> str:
    """Write a remedy as prose, with its commands in backticks."""
    if not remedy.commands:
        return remedy.advice
    commands = ", then ".join(f"`{line}`" for line in command_lines(remedy.commands))
    return f"{remedy.advice} Run {commands}."
