"""Read JSON that may be invalid, have an unexpected shape, or repeat a key."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from kernelsum.core import limits
from kernelsum.formats.builder import Builder

# Room for the keys and values that a manifest has besides its entries.
_SPARE_KEYS = 10_000
_SPARE_VALUES_PER_ENTRY = 4
_FEWEST_CHARACTERS_PER_ENTRY = 8
# An object, perhaps below comments, in a code fence, or behind the margin of a table or a diff.
_OBJECT_START = r"(?:\s*(?://|/\*|#).*\n){0,20}(?:\s*(?P<fence>```|~~~)[A-Za-z]*)?[\s|+\d]*\{"
_START_CHARACTERS = 1 << 16


class ObjectWithRepeats(dict[str, Any]):
    """A JSON object that has a key more than once. The last value counts, and `pairs` keeps them all."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs

    def repeated_keys(self) -> list[str]:
        """Return the keys in the order in which they are repeated."""
        seen = set()
        repeated = []
        for key, _ in self.pairs:
            if key in seen:
                repeated.append(key)
            seen.add(key)
        return repeated

    def with_first_values(self) -> dict[str, Any]:
        """Return the object as a reader would see it who keeps the first value of each key."""
        return dict(reversed(self.pairs))


def load_json(text: str | bytes, *, on_repeat: Callable[[ObjectWithRepeats], None] | None = None) -> Any:
    """Parse JSON. Raise ValueError if it is invalid in any way, which includes being nested too deeply.

    `json` silently keeps the last value of a repeated key, and another program may keep the first. Where
    that matters, give `on_repeat`. It is called with each such object, and may raise an error to refuse it.
    """

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        plain_object = dict(pairs)
        if on_repeat is None or len(plain_object) == len(pairs):
            return plain_object
        repeating_object = ObjectWithRepeats(pairs)
        on_repeat(repeating_object)
        return repeating_object

    try:
        return json.loads(text, object_pairs_hook=build_object if on_repeat else None)
    except RecursionError as error:
        raise ValueError(str(error)) from None


def value_at(document: Any, *keys: str) -> Any:
    """Return the value at a path of keys, or None if the document has none there."""
    for key in keys:
        if not isinstance(document, dict):
            return None
        document = document.get(key)
    return document


def text_at(document: Any, *keys: str) -> str | None:
    """Return the string or number at a path of keys as text, or None if there is neither."""
    value = value_at(document, *keys)
    return str(value) if isinstance(value, str | int | float) else None


def starts_like_json(text: str) -> bool:
    """Tell whether a text is meant as a JSON object, even if it was pasted with something around it."""
    return _match_object_start(text) is not None


def load_manifest_json(
    text: str, builder: Builder, keys_per_entry: int = 1
) -> tuple[Any, list[ObjectWithRepeats]]:
    """Return a manifest's document and its objects that repeat a key. Record bad JSON in the builder."""
    _check_entry_count(text, keys_per_entry)
    repeats: list[ObjectWithRepeats] = []
    try:
        return load_json(text, on_repeat=repeats.append), repeats
    except json.JSONDecodeError as error:
        _reject_broken_json(builder, text, error)
    except ValueError:
        builder.reject(None, "is JSON that is nested too deeply or holds too long a number")
    return None, []


def reject_repeats(builder: Builder, repeats: Iterable[ObjectWithRepeats]) -> None:
    """Record a problem for each object that repeats a key."""
    for repeat in repeats:
        builder.reject(None, f"repeats the key {min(repeat.repeated_keys())!r}")


def _check_entry_count(text: str, keys_per_entry: int) -> None:
    """Raise LimitError if the punctuation shows too many entries. Parsing them could exhaust memory."""
    if len(text) <= _FEWEST_CHARACTERS_PER_ENTRY * limits.ENTRIES:
        return
    key_count = text.count('":')
    limits.check_entries(key_count // keys_per_entry - _SPARE_KEYS)
    value_count = text.count(",") + text.count("[") + text.count("{")
    limits.check_entries(value_count // (keys_per_entry + _SPARE_VALUES_PER_ENTRY))


def _reject_broken_json(builder: Builder, text: str, error: json.JSONDecodeError) -> None:
    object_start = _match_object_start(text)
    if object_start and object_start["fence"]:
        builder.reject(None, "is JSON in a code fence, so it is not the raw file")
    elif not text.strip():
        builder.reject(None, "is empty")
    else:
        line_start = text.rfind("\n", 0, error.pos) + 1
        why = f"is broken JSON (line {error.lineno}: {error.msg.lower()})"
        builder.reject(None, why, text[line_start : line_start + 20])


def _match_object_start(text: str) -> re.Match[str] | None:
    return re.match(_OBJECT_START, text[:_START_CHARACTERS])
