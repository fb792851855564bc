"""Styled lines of text, kept apart from the terminal so that every interface shares one layout."""

from collections.abc import Iterable, Iterator

from kernelsum.reports.escape import printable

# A piece of text with its rich style, or "" for none.
Span = tuple[str, str]
Line = list[Span]

WIDTH = 100


def plain(lines: Iterable[Line]) -> str:
    return "".join("".join(text for text, _ in line).rstrip() + "\n" for line in lines)


def wrapped(text: str, indent: int, width: int, style: str = "") -> Iterator[Line]:
    """Break only between words: a name that is too long stays whole, to be searched for or copied."""
    line = ""
    for word in printable(text).split(" "):
        if line and indent + len(line) + 1 + len(word) > width:
            yield [(" " * indent, ""), (line, style)]
            line = word
        else:
            line = f"{line} {word}" if line else word
    yield [(" " * indent, ""), (line, style)]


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
