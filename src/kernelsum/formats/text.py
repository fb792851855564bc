"""Turn bytes into text, and text into lines or TOML, within limits."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import batched, islice
from typing import Any

from kernelsum.core import limits

_BLOCK_CHARACTERS = 1 << 20
# Small enough that one untidy line sends few others down the slow path.
_LINES_IN_A_BATCH = 256
# Blank lines are not entries, but there may be no more than this many lines for each entry allowed.
_LINES_PER_ENTRY = 4
# tomllib needs memory by the square of the number of parts in a dotted key. Real keys have fewer than ten.
_MOST_KEY_PARTS = 32
_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, or raise UnicodeDecodeError.

    Bytes that are not valid UTF-8 survive as surrogates, as they do in file names.
    """
    return data.decode(json.detect_encoding(data), "surrogateescape")


def encode_text(text: str) -> bytes:
    """Encode text as UTF-8, and restore the bytes that surrogates stand for."""
    return text.encode("utf-8", "surrogateescape")


def load_toml(text: str) -> dict[str, Any]:
    """Parse TOML. Raise ValueError or RecursionError if it is not valid, or would exhaust the memory."""
    import tomllib

    long_key = re.search(f"{_KEY_PART}(?:{_KEY_PART}){{{_MOST_KEY_PARTS - 1}}}", text)
    if long_key:
        line = text.count("\n", 0, long_key.start()) + 1
        raise ValueError(f"a dotted key has more than {_MOST_KEY_PARTS} parts (at line {line})")
    return tomllib.loads(text)


def line_ending(text: str) -> str:
    """Return the line ending that a text uses, so that a rewritten manifest can keep it."""
    return "\r\n" if "\r\n" in text[:_BLOCK_CHARACTERS] else "\n"


def split_lines(text: str, terminator: str = "\n") -> Iterator[str]:
    """Yield lines without their terminator. Split a block at a time, so that blank lines cost no memory."""
    if terminator == "\n" and "\n" not in text:
        terminator = "\r"
    _check_line_count(text, terminator)
    start = 0
    while start < len(text):
        end = text.find(terminator, start + _BLOCK_CHARACTERS)
        if end < 0:
            end = len(text) - 1 if text.endswith(terminator) else len(text)
        yield from text[start:end].split(terminator)
        start = end + 1


def _check_line_count(text: str, terminator: str) -> None:
    """Raise LimitError if a text has too many lines, before any of them is parsed."""
    # An entry takes at least one character and a terminator.
    if len(text) <= 2 * limits.ENTRIES:
        return
    line_count = text.count(terminator)
    if line_count < limits.ENTRIES:
        return
    limits.check_entries(line_count // _LINES_PER_ENTRY)
    filled_lines = re.finditer(f"[^\\s{terminator}][^{terminator}]*", text)
    limits.check_entries(sum(1 for _ in islice(filled_lines, limits.ENTRIES + 1)))


def batches[Line](lines: Iterator[Line]) -> Iterator[Sequence[Line]]:
    """Group lines into batches for `Builder.add_tidy`."""
    return batched(lines, _LINES_IN_A_BATCH, strict=False)
