"""Commands for people to paste, in which a name from the target can only ever be a name."""

import os
import re
from collections.abc import Iterable

from kernelsum.core.report import Repair

_PLAIN = re.compile(r"[\w@%+=:,./-]+", re.A)
_TAKES_MANY = re.compile(r"(?:rm -r?f|del|rmdir /s /q|pip download .*) ")
_NAMES_IN_A_COMMAND = 200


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


def command(*words: str) -> str:
    return " ".join(map(quote, words))


def removal(location: str, *, is_folder: bool = False) -> str:
    """The location is absolute, so it is not read as an option."""
    on_windows, elsewhere = ("rmdir /s /q", "rm -rf") if is_folder else ("del", "rm -f")
    return f"{on_windows if os.name == 'nt' else elsewhere} {quote(location)}"


def joined(commands: Iterable[str]) -> tuple[str, ...]:
    """Without repeats, and with removals and downloads made in one go."""
    names: dict[str, list[str]] = {}
    for each in dict.fromkeys(commands):
        start = found[0] if (found := _TAKES_MANY.match(each)) else each
        names.setdefault(start, []).append(each[len(start) :])
    return tuple(
        start + " ".join(rest[at : at + _NAMES_IN_A_COMMAND])
        for start, rest in names.items()
        for at in range(0, len(rest), _NAMES_IN_A_COMMAND)
    )


def move(old: str, new: str, *, needs_folder: bool) -> tuple[str, ...]:
    make = ("mkdir",) if os.name == "nt" else ("mkdir", "-p")
    made = [command(*make, os.path.dirname(new))] if needs_folder else []
    return (*made, command("move" if os.name == "nt" else "mv", old, new))


def sentence(repair: Repair) -> str:
    """A step as a finding's remedy."""
    commands = ", then ".join(f"`{each}`" for each in repair.commands)
    return f"{repair.advice} Run {commands}." if commands else repair.advice


def repair(remedy: str) -> Repair:
    """The step that `sentence` made a remedy of."""
    advice, _, commands = remedy.partition(" Run `")
    return Repair(advice, tuple(commands.removesuffix("`.").split("`, then `")) if commands else ())
