"""Read a zip's central directory, decode the names of its members, and write the records that end a zip.

This reader refuses all that `zipfile` refuses and, unlike `zipfile`, behaves the same on every Python.
"""

import struct
from binascii import crc32
from collections.abc import Iterator
from typing import NamedTuple

from kernelsum.core import limits
from kernelsum.errors import LimitError
from kernelsum.trees.archive import Source

# The flag which says that a member's name is UTF-8.
UTF8_NAME = 0x800
# The ID of the extra field that holds 64-bit numbers, and what a 32-bit number says when its value is there.
ZIP64_FIELD = 0x1
IN_ZIP64_FIELD = 0xFFFFFFFF
# The smallest size or offset that is written to a ZIP64 field.
ZIP64_FROM = IN_ZIP64_FIELD
NAMES_ANOTHER_FILE = "its Unicode path field names another file"

_END_SIGNATURE = b"PK\x05\x06"
_END = struct.Struct("<4s4xHHIIH")
_ZIP64_LOCATOR_SIGNATURE = b"PK\x06\x07"
_ZIP64_LOCATOR = struct.Struct("<4sIQI")
_ZIP64_END_SIGNATURE = b"PK\x06\x06"
_ZIP64_END = struct.Struct("<4sQHH8xQQQQ")
# The length that a ZIP64 end record declares leaves out its signature and the length itself.
_ZIP64_END_LENGTH = _ZIP64_END.size - 12
_RECORD_SIGNATURE = b"PK\x01\x02"
_RECORD = struct.Struct("<4s2xBxHH4xIIIHHH4xII")

_LONGEST_COMMENT = 0xFFFF
_LARGEST_SHORT_COUNT = 0xFFFF
# A member that needs a newer version of the format than 6.3 is refused.
_NEWEST_VERSION = 63
ZIP64_VERSION = 45

_UNICODE_PATH_FIELD = 0x7075
# The code pages in which DOS and Windows tools write a name that is not UTF-8.
_CODE_PAGES = (437, 850, 852, 866, 737, 857, 862, 874, 932, 936, 949, 950, *range(1250, 1259))


class BadZip(Exception):
    """The directory of a zip is absent or damaged."""


class Record(NamedTuple):
    """What the directory declares of one member. Records sort in the order of their data."""

    # Where the member's local header starts.
    offset: int
    name: bytes
    flags: int
    method: int
    crc: int
    compressed_size: int
    size: int
    mode: int
    extra: bytes
    # Where the record starts, counted from the start of the directory.
    position: int


class Directory(NamedTuple):
    """A zip's central directory, with its records in the order of their data."""

    records: list[Record]
    offset: int
    size: int
    # The comment of the whole archive.
    comment: bytes
    # Any bytes that follow the comment, which readers ignore.
    trailer: bytes
    # Whether the ZIP64 field of any record holds more numbers than that record asks for.
    has_spare_zip64: bool


class _EndRecord(NamedTuple):
    """The record that follows the directory: where it was found, and what it declares of the directory."""

    offset: int
    member_count: int
    directory_size: int
    directory_offset: int
    comment: bytes
    trailer: bytes


def read_directory(source: Source) -> Directory:
    """Find and parse a zip's central directory. Raises BadZip, LimitError or OSError."""
    end = _read_end_record(source)
    if end.directory_size > limits.ZIP_DIRECTORY_BYTES:
        limit = limits.ZIP_DIRECTORY_BYTES >> 20
        raise LimitError(f"a directory of more than {limit} MiB, which is the limit")
    start = end.offset - end.directory_size
    if start < 0:
        raise BadZip("its directory would start before the file does")

    # Any bytes that were put in front of the archive have moved every offset.
    shift = start - end.directory_offset
    data = source.read_at(end.directory_size, start)
    records, parsed_bytes, has_spare_zip64 = _parse_records(data, shift)
    count = len(records)
    limits.check_entries(count)
    # Writers without ZIP64 let the count wrap round, or stop at its greatest value.
    acceptable_counts = (count, count & _LARGEST_SHORT_COUNT, min(count, _LARGEST_SHORT_COUNT))
    if parsed_bytes != end.directory_size or end.member_count not in acceptable_counts:
        raise BadZip("its directory is not of the declared length")
    records.sort()
    return Directory(records, start, end.directory_size, end.comment, end.trailer, has_spare_zip64)


def _read_end_record(source: Source) -> _EndRecord:
    """Find the end record, or the ZIP64 end record if the archive has one."""
    tail_start = max(0, source.size - _END.size - _LONGEST_COMMENT)
    tail = source.read_at(source.size - tail_start, tail_start)
    # Without a comment, the record is the last thing in the file, and ends in a comment length of zero.
    last_position = len(tail) - _END.size
    if last_position >= 0 and tail.startswith(_END_SIGNATURE, last_position) and tail.endswith(b"\0\0"):
        position = last_position
    else:
        position = tail.rfind(_END_SIGNATURE)
    if not 0 <= position <= last_position:
        raise BadZip("it has no directory at its end")

    count, size, offset, comment_length = _END.unpack_from(tail, position)[2:]
    comment_start = position + _END.size
    comment = tail[comment_start : comment_start + comment_length]
    trailer = tail[comment_start + comment_length :]
    end = _EndRecord(tail_start + position, count, size, offset, comment, trailer)
    locator = source.read_at(_ZIP64_LOCATOR.size, end.offset - _ZIP64_LOCATOR.size)
    if locator.startswith(_ZIP64_LOCATOR_SIGNATURE):
        return _read_zip64_end_record(source, locator, end)
    return end


def _read_zip64_end_record(source: Source, locator: bytes, short_end: _EndRecord) -> _EndRecord:
    """Read the ZIP64 end record, and check it against its locator and the ordinary end record."""
    _, disk_number, declared_position, disk_count = _ZIP64_LOCATOR.unpack(locator)
    if disk_number != 0 or disk_count > 1:
        raise BadZip("it is one piece of a split archive")
    position = short_end.offset - _ZIP64_LOCATOR.size - _ZIP64_END.size
    data = source.read_at(_ZIP64_END.size, position).ljust(_ZIP64_END.size)
    fields = _ZIP64_END.unpack(data)
    signature, length = fields[:2]
    count, size, offset = fields[-3:]
    is_sound = (
        signature == _ZIP64_END_SIGNATURE
        and length == _ZIP64_END_LENGTH
        and declared_position == offset + size
        and _stands_for(short_end.member_count, count, _LARGEST_SHORT_COUNT)
        and _stands_for(short_end.directory_size, size, IN_ZIP64_FIELD)
        and _stands_for(short_end.directory_offset, offset, IN_ZIP64_FIELD)
    )
    if not is_sound:
        raise BadZip("its ZIP64 end record is damaged")
    return _EndRecord(position, count, size, offset, short_end.comment, short_end.trailer)


def end_records(count: int, size: int, offset: int, comment: bytes) -> bytes:
    """Return the records that follow a directory of `count` members, which has this size and offset."""
    records = b""
    if count >= _LARGEST_SHORT_COUNT or max(size, offset) >= ZIP64_FROM:
        records += _ZIP64_END.pack(
            _ZIP64_END_SIGNATURE, _ZIP64_END_LENGTH, ZIP64_VERSION, ZIP64_VERSION, count, count, size, offset
        )
        records += _ZIP64_LOCATOR.pack(_ZIP64_LOCATOR_SIGNATURE, 0, offset + size, 1)
        count = min(count, _LARGEST_SHORT_COUNT)
        size = min(size, IN_ZIP64_FIELD)
        offset = min(offset, IN_ZIP64_FIELD)
    return records + _END.pack(_END_SIGNATURE, count, count, size, offset, len(comment)) + comment


def _stands_for(short_value: int, full_value: int, largest: int) -> bool:
    """Tell whether a short field holds the low bits of a ZIP64 number, or its own largest value."""
    return short_value in (full_value & largest, largest)


def _parse_records(data: bytes, shift: int) -> tuple[list[Record], int, bool]:
    """Return a directory's records, their length in bytes, and whether any has a spare ZIP64 number.

    `shift` is added to each member's offset. Parsing stops one record past the limit on entries.
    """
    records: list[Record] = []
    position = 0
    has_spare_zip64 = False
    # These are looked up once, because the loop runs for every member.
    unpack_from, fixed_bytes, data_bytes = _RECORD.unpack_from, _RECORD.size, len(data)
    new_tuple = tuple.__new__
    for _ in range(limits.ENTRIES + 1):
        name_start = position + fixed_bytes
        if name_start > data_bytes:
            break
        (
            signature,
            version,
            flags,
            method,
            crc,
            compressed_size,
            size,
            name_length,
            extra_length,
            comment_length,
            attributes,
            offset,
        ) = unpack_from(data, position)
        if signature != _RECORD_SIGNATURE or version > _NEWEST_VERSION:
            raise BadZip("its directory has a damaged record")
        name_end = name_start + name_length
        name = data[name_start:name_end]
        extra = b""
        if extra_length:
            extra = data[name_end : name_end + extra_length]
            numbers, is_spare = _apply_zip64_field(extra, [size, compressed_size, offset])
            size, compressed_size, offset = numbers
            if is_spare:
                has_spare_zip64 = True
        mode = attributes >> 16
        fields = (offset + shift, name, flags, method, crc, compressed_size, size, mode, extra, position)
        # Calling `Record` itself would make opening a large wheel about 6% slower.
        records.append(new_tuple(Record, fields))
        position = name_end + extra_length + comment_length
    return records, position, has_spare_zip64


def _apply_zip64_field(extra: bytes, numbers: list[int]) -> tuple[list[int], bool]:
    """Return a record's size, compressed size and offset in full, and whether its ZIP64 field holds more."""
    has_zip64_field = False
    is_spare = False
    for field_id, length, data in extra_fields(extra):
        if len(data) < length:
            raise BadZip("its directory has a damaged extra field")
        if field_id != ZIP64_FIELD:
            continue
        needed_bytes = 8 * numbers.count(IN_ZIP64_FIELD)
        if has_zip64_field or length < needed_bytes:
            raise BadZip("its directory has a damaged ZIP64 field")
        has_zip64_field = True
        is_spare = length > needed_bytes
        full_values = (int.from_bytes(data[start : start + 8], "little") for start in range(0, length, 8))
        numbers = [next(full_values) if number == IN_ZIP64_FIELD else number for number in numbers]
    return numbers, is_spare


def extra_fields(extra: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yield the ID, declared length and data of each extra field. The last one's data may be cut short."""
    position = 0
    while position + 4 <= len(extra):
        field_id, length = struct.unpack_from("<HH", extra, position)
        start = position + 4
        position = start + length
        yield field_id, length, extra[start:position]


def header_name(record: Record, is_wheel: bool) -> str:
    """Decode the name in a member's record. Raises UnicodeDecodeError."""
    if record.flags & UTF8_NAME or record.name.isascii():
        return record.name.decode()
    # pip reads a name without the flag as cp437, as the format says.
    if is_wheel:
        return record.name.decode("cp437")
    # Info-ZIP and macOS store the bytes of a name as they are, without the flag.
    return record.name.decode("utf-8", "surrogateescape")


def apply_unicode_path(record: Record, name: str, is_wheel: bool) -> str:
    """Return the member's name after applying its Unicode path field.

    Raises OSError unless the field and the record's `name` can only mean the same file.
    """
    spellings = set(unicode_paths(record.name, record.extra))
    if spellings <= {name}:
        return name
    # A wheel's two names may never differ: pip obeys the field from Python 3.12 on, and not before.
    if len(spellings) == 1 and not is_wheel and not record.flags & UTF8_NAME:
        (unicode_name,) = spellings
        if any(unicode_name.encode(f"cp{page}", "replace") == record.name for page in _CODE_PAGES):
            return unicode_name
    raise OSError(NAMES_ANOTHER_FILE)


def unicode_paths(name: bytes, extra: bytes) -> Iterator[str]:
    """Yield the path in each Unicode path field that belongs to `name`. Raises OSError.

    A field that has the CRC of another name is stale, and every tool ignores it.
    """
    for field_id, _, data in extra_fields(extra):
        if field_id != _UNICODE_PATH_FIELD:
            continue
        try:
            version, name_crc = struct.unpack_from("<BI", data)
            path = data[5:]
            if version == 1 and name_crc == crc32(name) and path:
                yield path.decode()
        except struct.error, UnicodeDecodeError:
            raise OSError("its Unicode path field is damaged") from None
