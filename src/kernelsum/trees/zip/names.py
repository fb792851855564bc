"""A zip member's name, which may be spelt twice: in its header, and in a Unicode path field."""

import struct
from binascii import crc32
from collections.abc import Iterator

from kernelsum.trees.zip.directory import UTF8_NAME, Record, fields

_UNICODE_PATH = 0x7075
_CODE_PAGES = (437, 850, 852, 866, 737, 857, 862, 874, 932, 936, 949, 950, *range(1250, 1259))
OTHER_NAME = "its Unicode path field names another file"


def header_name(record: Record, is_wheel: bool) -> str:
    """Raises UnicodeDecodeError."""
    if record.flags & UTF8_NAME or record.name.isascii():
        return record.name.decode()
    # Info-ZIP and macOS store a name's bytes as they are. Only pip reads a wheel's as cp437.
    return record.name.decode("cp437") if is_wheel else record.name.decode("utf-8", "surrogateescape")


def agreed_name(record: Record, name: str, is_wheel: bool) -> str:
    """The name once the field is heard. Raises OSError unless the two can only mean the same file."""
    spellings = set(unicode_paths(record.name, record.extra))
    if spellings <= {name}:
        return name
    # pip obeys the field from Python 3.12 on, and not before.
    if len(spellings) == 1 and not is_wheel and not record.flags & UTF8_NAME:
        (spelt,) = spellings
        if any(spelt.encode(f"cp{page}", "replace") == record.name for page in _CODE_PAGES):
            return spelt
    raise OSError(OTHER_NAME)


def unicode_paths(name: bytes, extra: bytes) -> Iterator[str]:
    """A field that was made for another name is stale, and every tool ignores it. Raises OSError."""
    for kind, _, data in fields(extra):
        if kind == _UNICODE_PATH:
            try:
                if struct.unpack_from("<BI", data) == (1, crc32(name)) and data[5:]:
                    yield data[5:].decode()
            except (struct.error, UnicodeDecodeError):
                raise OSError("its Unicode path field is damaged") from None
