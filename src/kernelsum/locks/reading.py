"""Read the text and the fields of a lock, and say what is wrong with it, and where."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelsum.core import findings
from kernelsum.errors import UsageError, describe_error
from kernelsum.formats.text import decode_text

# The largest real locks have a few megabytes.
LOCK_BYTES = 32 << 20

_QUOTED_CHARACTERS = 100
_URL = re.compile(r"(?<![\w+])[\w+]+://\S*")
# A URL with a later @ may have a password that holds a slash, so no part of that URL is surely its host.
_URL_WITH_PLAIN_HOST = re.compile(r"(?P<scheme>[\w+]+://)(?:[^/?#]*@)?(?P<host>[^/?#@]*)(?:[/?#][^@]*)?")
_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "a table"}

# A TOML table or a JSON object.
Table = dict[str, Any]


class Unreadable(Exception):
    """Why a lock cannot be read. `located` adds the file and the line."""


class LockReader:
    """A reader of the files of one lock, which share one limit on their size."""

    def __init__(self) -> None:
        self._bytes_left = LOCK_BYTES

    def read_text(self, location: str) -> str:
        """Return the text of a file, or raise Unreadable."""
        try:
            with open(location, "rb") as file:
                data = file.read(self._bytes_left + 1)
        except (OSError, ValueError) as error:
            raise Unreadable(describe_error(error)) from None
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise Unreadable(f"it takes the lock past {LOCK_BYTES >> 20} MiB, which is the limit")
        lookalike = findings.recognise_lookalike(data)
        if lookalike:
            raise Unreadable(f"it {lookalike}")
        try:
            return decode_text(data)
        except UnicodeDecodeError as error:
            raise Unreadable(f"it is not valid {error.encoding} text ({error.reason})") from None


@contextmanager
def located(location: str, line: int | Callable[[], int | None] | None = None) -> Iterator[None]:
    """Turn Unreadable into a UsageError that names the file and the line.

    `line` may be a function, because parsed TOML and JSON have no line numbers and to find one is slow.
    """
    try:
        yield
    except Unreadable as cause:
        number = line() if callable(line) else line
        place = f"{location}, line {number}" if number else location
        raise UsageError(f"cannot read the lock {place}: {cause}") from None


def scheme_and_host(url: str) -> str | None:
    """Return a URL's scheme and host, or None if they cannot be told. Any other part may hold a token."""
    match = _URL_WITH_PLAIN_HOST.fullmatch(url)
    return match["scheme"] + match["host"] if match else None


def quoted(text: str) -> str:
    """Quote part of a lock for a message, without the passwords and tokens that its URLs may hold."""
    text = _URL.sub(lambda url: f"{scheme_and_host(url[0]) or 'URL'}/...", text)
    if len(text) > _QUOTED_CHARACTERS:
        text = f"{text[:_QUOTED_CHARACTERS]}..."
    return repr(text)


def field[Value](table: Table, key: str, expected_type: type[Value]) -> Value:
    """Return the value of a key, or an empty value if it is absent. Raise Unreadable for another type."""
    value = table.get(key)
    if value is None:
        return expected_type()
    if not isinstance(value, expected_type):
        raise Unreadable(f"{quoted(key)} is not {_TYPE_NAMES[expected_type]}")
    return value


def list_field[Value](table: Table, key: str, item_type: type[Value]) -> list[Value]:
    """Return the list at a key. Raise Unreadable if it has an item of another type."""
    values = field(table, key, list)
    if not all(isinstance(value, item_type) for value in values):
        raise Unreadable(f"{quoted(key)} has an item that is not {_TYPE_NAMES[item_type]}")
    return values
