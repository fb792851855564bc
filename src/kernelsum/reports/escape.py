"""Keep names from the checked files as text, wherever the output is read."""

import re

# CI runners act on `::` at the start of a line, and on `##[` or `##vso[` anywhere in one.
_COMMAND = r"(?<!\S):(?=:)|#(?=#\w*\[)"
_SURROGATE = r"[\ud800-\udfff]"


def printable(text: str) -> str:
    """With no control character, byte that is not UTF-8, or CI command."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else _escaped(character) for character in text)
    if "::" in text or "##" in text:
        text = re.sub(_COMMAND, lambda mark: f"\\x{ord(mark[0]):02x}", text)
    return text


def unicode(text: str) -> str:
    """With bytes that are not UTF-8 as `\\xNN`, since strict JSON readers reject lone surrogates."""
    return text if text.isascii() else re.sub(_SURROGATE, lambda found: _escaped(found[0]), text)


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def with_unicode(value: object) -> object:
    """A JSON value with `unicode` applied to every string in it."""
    if isinstance(value, str):
        return unicode(value)
    if isinstance(value, dict):
        return {key: with_unicode(item) for key, item in value.items()}
    return [with_unicode(item) for item in value] if isinstance(value, list | tuple) else value
