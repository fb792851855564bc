"""Say what is wrong with a lock, and where."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from kernelsum.errors import UsageError

_QUOTED_CHARACTERS = 100
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?\S*")
_KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "a table"}

_Value = TypeVar("_Value")


class Unreadable(Exception):
    """The cause. Whoever knows the file and the line adds them."""


@contextmanager
def located(location: str, line: Callable[[], int | None] = lambda: None) -> Iterator[None]:
    """`line` is a function because parsed TOML and JSON have no lines, and finding one is slow."""
    try:
        yield
    except Unreadable as cause:
        place = f"{location}, line {number}" if (number := line()) else location
        raise UsageError(f"cannot read the lock {place}: {cause}") from None


def quoted(text: str) -> str:
    """Part of a lock, less the passwords and tokens that its URLs may hold."""
    text = _URL_SECRETS.sub("", text)
    return repr(text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}...")


def field(table: dict[str, Any], key: str, kind: type[_Value]) -> _Value:
    """The value at a key, or an empty one if the key is absent."""
    value = table.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise Unreadable(f"{quoted(key)} is not {_KINDS[kind]}")
    return value


def items(table: dict[str, Any], key: str, kind: type[_Value]) -> list[_Value]:
    values = field(table, key, list)
    if not all(isinstance(value, kind) for value in values):
        raise Unreadable(f"{quoted(key)} has an item that is not {_KINDS[kind]}")
    return values
