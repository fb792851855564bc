"""Keep names and messages as text in Markdown.

Backslashes are not enough: GitHub finds mentions, issue numbers, addresses and emoji after it has
removed them. It leaves only code alone, so whatever is not a plain word is written as code.
"""

import re
from collections.abc import Iterable

from kernelsum.reports.escape import printable

# A word or number, then the punctuation of a sentence. "1." and "1)" could start a list.
_PLAIN = re.compile(r"\(?(?:[A-Za-z]+(?:['-][A-Za-z]+)*\d{0,3}[),.:;]*|\d+(?:[,.]\d+)*[,;]?)", re.ASCII)
_COMMAND = re.compile(r"(?<![^ (])`([^`]+)`(?=[),.:;]*(?: |$))")


def code(text: str) -> str:
    text = printable(text)
    fence = _fence(text, 1)
    # A reader strips one space from each end, unless there is nothing else.
    pad = " " if text.strip(" ") and text != text.strip("` ") else ""
    return f"{fence}{pad}{text or ' '}{pad}{fence}"


def block(commands: Iterable[str]) -> list[str]:
    """Shell commands, to be copied."""
    lines = [printable(command) for command in commands]
    fence = _fence(" ".join(lines), 3)
    return [f"{fence}sh", *lines, fence]


def prose(text: str) -> str:
    """A message, which may have names anywhere in it."""
    return _words(text).strip(" ")


def advice(text: str) -> str:
    """Prose whose commands are in backticks."""
    pieces = enumerate(_COMMAND.split(text))
    return "".join(code(piece) if number % 2 else _words(piece) for number, piece in pieces).strip(" ")


def row(*cells: str) -> str:
    """A table splits its cells before it looks for code."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _words(text: str) -> str:
    return " ".join(map(_word, printable(text).split(" ")))


def _word(word: str) -> str:
    core = word.rstrip("),.:;")
    if not core.strip("(") or _PLAIN.fullmatch(word):
        return word
    name = core.lstrip("(")
    return core.removesuffix(name) + code(name) + word.removeprefix(core)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
