"""Manifest bytes as text and lines."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from kernelsum.core import limits

_BLOCK = 1 << 20
_LINES_IN_A_BATCH = 256
# Blank lines are free, up to a point.
_LINES_PER_ENTRY = 4

_Item = TypeVar("_Item")


def decode_text(data: bytes) -> str:
    """Raises UnicodeDecodeError. Bytes that are not UTF-8 survive as they do in file names."""
    return data.decode(json.detect_encoding(data), "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def line_ending(text: str) -> str:
    return "\r\n" if "\r\n" in text[:_BLOCK] else "\n"


def split_lines(text: str, terminator: str = "\n") -> Iterator[str]:
    """Lines without their terminator, a block at a time so that blank lines cost no memory."""
    if terminator == "\n" and "\n" not in text:
        terminator = "\r"
    if len(text) > 2 * limits.ENTRIES and (count := text.count(terminator)) >= limits.ENTRIES:
        limits.check_entries(count // _LINES_PER_ENTRY)
        filled = re.finditer(f"[^\\s{terminator}][^{terminator}]*", text)
        limits.check_entries(sum(1 for _ in islice(filled, limits.ENTRIES + 1)))
    start = 0
    while start < len(text):
        end = text.find(terminator, start + _BLOCK)
        end = len(text) - text.endswith(terminator) if end < 0 else end
        yield from text[start:end].split(terminator)
        start = end + 1


def batches(items: Iterator[_Item]) -> Iterator[list[_Item]]:
    """Small enough that one untidy line costs little."""
    while batch := list(islice(items, _LINES_IN_A_BATCH)):
        yield batch
