"""Styled lines of text, kept apart from the terminal so that every interface shares one layout."""

import re
from collections.abc import Iterable

from kernelsum.reports.escape import printable

# A piece of text with its rich style, or "" for none.
Span = tuple[str, str]
Line = list[Span]

WIDTH = 100


def plain(lines: Iterable[Line]) -> str:
    return "".join(["".join([text for text, _ in line]).rstrip() + "\n" for line in lines])


def wrapped(text: str, indent: int, width: int, style: str = "") -> list[Line]:
    """Break only between words: a long name or a `command` stays whole, to be searched for or copied."""
    text = printable(text)
    pieces = [text]
    if indent + len(text) > width:
        import textwrap

        # `printable` has left no NUL, so one can stand for a space that must not break.
        joined = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", "\0"), text)
        pieces = textwrap.wrap(joined, max(width - indent, 1), break_long_words=False, break_on_hyphens=False)
    return [[(" " * indent, ""), (piece.replace("\0", " "), style)] for piece in pieces]


def more(number: int, noun: str, indent: int) -> Line:
    return named(f"... and {count(number, f'more {noun}')} (--verbose lists all)", indent, "dim")


def named(name: str, indent: int, style: str = "") -> Line:
    return [(" " * indent, ""), (printable(name), style)]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    if number < 1000:
        return count(int(number), "byte")
    for unit in ("kB", "MB", "GB"):
        if (number := number / 1000) < 999.95:
            return f"{number:.1f} {unit}"
    return f"{number / 1000:.1f} TB"
