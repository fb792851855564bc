"""A zip's central directory. It refuses all that zipfile refuses, and reads the same on every Python."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from kernelsum.core import limits
from kernelsum.errors import LimitError
from kernelsum.trees.source import Source

UTF8_NAME = 0x800
ZIP64_FIELD, IN_ZIP64_FIELD = 0x1, 0xFFFFFFFF

_END = struct.Struct("<4s6xHII2x")
_LOCATOR = struct.Struct("<4sIQI")
_END64 = struct.Struct("<4sQ20xQQQ")
_RECORD = struct.Struct("<4s2xBxHH4xIIIHHH4xII")
_LONGEST_COMMENT = 0xFFFF
_NEWEST_VERSION = 63


class BadZip(Exception):
    pass


class Record(NamedTuple):
    """What the directory declares of one member. Records sort in the order of their data."""

    offset: int
    name: bytes
    flags: int
    method: int
    crc: int
    packed: int
    size: int
    mode: int
    extra: bytes


class Directory(NamedTuple):
    records: list[Record]
    offset: int
    # Whether a record has more in its ZIP64 field than it asks for.
    has_spare_zip64: bool


def read_directory(source: Source) -> Directory:
    """Raises BadZip, LimitError or OSError."""
    end, count, size, declared_start = _find(source)
    if size > limits.ZIP_DIRECTORY_BYTES:
        raise LimitError(
            f"a directory of more than {limits.ZIP_DIRECTORY_BYTES >> 20} MiB, which is the limit"
        )
    if size > end:
        raise BadZip("its directory would start before the file does")
    # Whatever was put in front of the archive has moved every offset.
    data, shift = source.read_at(size, end - size), end - size - declared_start
    records, at, has_spare = list[Record](), 0, False
    unpack, fixed, new = _RECORD.unpack_from, _RECORD.size, tuple.__new__
    for _ in range(limits.ENTRIES + 1):
        if at + fixed > len(data):
            break
        mark, version, flags, method, crc, packed, length, named, extended, noted, mode, offset = unpack(
            data, at
        )
        if mark != b"PK\x01\x02" or version > _NEWEST_VERSION:
            raise BadZip("its directory has a damaged record")
        at += fixed + named
        name, extra = data[at - named : at], b""
        if extended:
            extra = data[at : at + extended]
            (length, packed, offset), is_spare = _widened(extra, [length, packed, offset])
            has_spare |= is_spare
        at += extended + noted
        records.append(
            new(Record, (offset + shift, name, flags, method, crc, packed, length, mode >> 16, extra))
        )
    limits.check_entries(len(records))
    # Writers without ZIP64 let the count wrap round, or stop at its greatest value.
    if at != size or count not in (len(records), len(records) & 0xFFFF, min(len(records), 0xFFFF)):
        raise BadZip("its directory is not of the declared length")
    records.sort()
    return Directory(records, end - size, has_spare)


def _find(source: Source) -> tuple[int, int, int, int]:
    """Where the directory ends, and its declared count, size and start."""
    start = max(0, source.size - _END.size - _LONGEST_COMMENT)
    tail = source.read_at(source.size - start, start)
    at = len(tail) - _END.size
    if not (at >= 0 and tail.startswith(b"PK\x05\x06", at) and tail.endswith(b"\0\0")):
        at = tail.rfind(b"PK\x05\x06")
    if not 0 <= at <= len(tail) - _END.size:
        raise BadZip("it has no directory at its end")
    end, (_, count, size, offset) = start + at, _END.unpack_from(tail, at)
    locator = source.read_at(_LOCATOR.size, end - _LOCATOR.size)
    if not locator.startswith(b"PK\x06\x07"):
        return end, count, size, offset
    _, disk, declared_end, disks = _LOCATOR.unpack(locator)
    if disk or disks > 1:
        raise BadZip("it is one piece of a split archive")
    end -= _LOCATOR.size + _END64.size
    mark, length, *wide = _END64.unpack(source.read_at(_END64.size, end).ljust(_END64.size))
    narrow = zip((count, size, offset), wide, (0xFFFF, IN_ZIP64_FIELD, IN_ZIP64_FIELD), strict=True)
    agree = all(short in (long & most, most) for short, long, most in narrow)
    if mark != b"PK\x06\x06" or length != _END64.size - 12 or declared_end != wide[1] + wide[2] or not agree:
        raise BadZip("its ZIP64 end record is damaged")
    return end, wide[0], wide[1], wide[2]


def fields(extra: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each extra field's kind, declared length and data."""
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, at)
        at += 4 + length
        yield kind, length, extra[at - length : at]


def _widened(extra: bytes, numbers: list[int]) -> tuple[list[int], bool]:
    """The size, packed size and offset in full, and whether the ZIP64 field holds more than those."""
    is_spare = is_wide = False
    for kind, length, data in fields(extra):
        if len(data) < length:
            raise BadZip("its directory has a damaged extra field")
        if kind == ZIP64_FIELD:
            if is_wide or length < 8 * numbers.count(IN_ZIP64_FIELD):
                raise BadZip("its directory has a damaged ZIP64 field")
            is_wide, is_spare = True, length > 8 * numbers.count(IN_ZIP64_FIELD)
            wide = (int.from_bytes(data[at : at + 8], "little") for at in range(0, length, 8))
            numbers = [next(wide) if number == IN_ZIP64_FIELD else number for number in numbers]
    return numbers, is_spare
