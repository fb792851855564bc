"""Read a JSON manifest without losing repeated keys, which `json` would silently merge."""

import json
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from kernelsum.core import limits
from kernelsum.formats.builder import Builder

# Room for the keys and values around the entries.
_SPARE_KEYS = 10_000
_VALUES_PER_ENTRY = 4
# An object, perhaps below comments, in a code fence, or behind the margin of a table or a diff.
_START = r"(?:\s*(?://|/\*|#).*\n){0,20}(?:\s*(?P<fence>```|~~~)[A-Za-z]*)?[\s|+\d]*\{"
_START_CHARACTERS = 1 << 16


class Repeats(dict[str, Any]):
    """An object that has a key more than once. `pairs` holds them all."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs

    def repeated_key(self) -> str:
        keys = sorted(key for key, _ in self.pairs)
        return next(key for key, following in pairwise(keys) if key == following)


def starts_like_json(text: str) -> bool:
    return re.match(_START, text[:_START_CHARACTERS]) is not None


def reject_repeats(builder: Builder, repeats: Iterable[Repeats]) -> None:
    for repeat in repeats:
        builder.reject(None, f"repeats the key {repeat.repeated_key()!r}")


def load(text: str, builder: Builder, keys_per_entry: int = 1) -> tuple[Any, list[Repeats]]:
    """The document and its objects with repeated keys. Bad JSON is a problem of the builder."""
    if len(text) > 8 * limits.ENTRIES:
        limits.check_entries(text.count('":') // keys_per_entry - _SPARE_KEYS)
        limits.check_entries(sum(map(text.count, ",[{")) // (keys_per_entry + _VALUES_PER_ENTRY))
    repeats: list[Repeats] = []

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        built = dict(pairs)
        if len(built) < len(pairs):
            repeats.append(built := Repeats(pairs))
        return built

    try:
        return json.loads(text, object_pairs_hook=build), repeats
    except json.JSONDecodeError as error:
        start = text.rfind("\n", 0, error.pos) + 1
        if (opening := re.match(_START, text[:_START_CHARACTERS])) and opening["fence"]:
            builder.reject(None, "is JSON in a code fence, so it is not the raw file")
        elif text.strip():
            why = f"is broken JSON (line {error.lineno}: {error.msg.lower()})"
            builder.reject(None, why, text[start : start + 20])
        else:
            builder.reject(None, "is empty")
    except (RecursionError, ValueError):
        builder.reject(None, "is JSON that is nested too deeply or holds too long a number")
    return None, []


def text_at(document: Any, *keys: str) -> str | None:
    """The string or number at a path of keys, if there is one."""
    value = value_at(document, *keys)
    return str(value) if isinstance(value, str | int | float) else None


def value_at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
