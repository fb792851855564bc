"""A zip's central directory. It refuses all that zipfile refuses, and reads the same on every Python."""

import struct
from binascii import crc32
from collections.abc import Callable, Iterator
from typing import NamedTuple

import deflate

from kernelsum.core import limits
from kernelsum.errors import LimitError
from kernelsum.system.threads import Chunks
from kernelsum.trees import compression
from kernelsum.trees.archive import Source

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


def extra_fields(extra: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each extra field's kind, declared length and data."""
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, at)
        at += 4 + length
        yield kind, length, extra[at - length : at]


def _widened(extra: bytes, numbers: list[int]) -> tuple[list[int], bool]:
    """The size, packed size and offset in full, and whether the ZIP64 field holds more than those."""
    is_spare = is_wide = False
    for kind, length, data in extra_fields(extra):
        if len(data) < length:
            raise BadZip("its directory has a damaged extra field")
        if kind == ZIP64_FIELD:
            if is_wide or length < 8 * numbers.count(IN_ZIP64_FIELD):
                raise BadZip("its directory has a damaged ZIP64 field")
            is_wide, is_spare = True, length > 8 * numbers.count(IN_ZIP64_FIELD)
            wide = (int.from_bytes(data[at : at + 8], "little") for at in range(0, length, 8))
            numbers = [next(wide) if number == IN_ZIP64_FIELD else number for number in numbers]
    return numbers, is_spare


# A zip member's name, which may be spelt twice: in its header, and in a Unicode path field.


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
    for kind, _, data in extra_fields(extra):
        if kind == _UNICODE_PATH:
            try:
                if struct.unpack_from("<BI", data) == (1, crc32(name)) and data[5:]:
                    yield data[5:].decode()
            except (struct.error, UnicodeDecodeError):
                raise OSError("its Unicode path field is damaged") from None


# Read one zip member, and hold it to what the archive's directory declares.
#
# pip trusts the directory and streaming installers trust the local headers, so any disagreement
# between the two could give each of them different files.


ReadAt = Callable[[int, int], bytes]

_HEADER = struct.Struct("<4s2xHH4xIIIHH")
HEADER_BYTES = _HEADER.size
_SIGNATURE = b"PK\x03\x04"
_DESCRIPTOR_SIGNATURE = b"PK\x07\x08"
_LONGEST_DESCRIPTOR = 24
_ENCRYPTED_OR_PATCH = 0x1 | 0x20 | 0x40
_LZMA_END_MARK, _HAS_DESCRIPTOR = 0x2, 0x8
_USUAL_DESCRIPTOR = 16
_STORED, _DEFLATED = 0, 8
_METHODS = {_DEFLATED: "deflate", 12: "bzip2", 14: "lzma", 93: "zstd"}

# libdeflate is the faster inflater but cannot stream, so it gets only members up to this size.
_WHOLE = 2 << 20
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_GZIP_FOOTER = struct.Struct("<II")
_INPUT_CHUNK = 256 << 10
_OUTPUT_CHUNK = 512 << 10


def member_chunks(read_at: ReadAt, record: Record, name: str, end: int) -> Chunks:
    """The member's bytes. `end` is where the next member starts. Raises OSError."""
    if record.offset < 0:
        raise OSError("its local header lies before the start of the archive")
    span = end - record.offset
    whole = span <= _WHOLE and record.size <= _WHOLE
    raw = read_at(span if whole else min(span, _INPUT_CHUNK), record.offset)
    start = _check_header(raw, record, name)
    stop = start + record.packed
    if stop != span or record.flags & _HAS_DESCRIPTOR:
        _check_trailer(read_at, record, record.offset + stop, span - stop)
    # libdeflate does not say where the stream ended, which matters when no header gives its length.
    if whole and record.method == _DEFLATED and record.size and stop == span:
        # Framed as gzip, it is inflated and held to its CRC and size in one call.
        framed = b"".join((_GZIP_HEADER, memoryview(raw)[start:], _GZIP_FOOTER.pack(record.crc, record.size)))
        try:
            data = deflate.gzip_decompress(framed, record.size)
            if len(data) == record.size:
                return (data,)
        except deflate.DeflateError:
            # The stream below says what is wrong.
            pass
    return _checked_stream(read_at, record, record.offset + start)


def _checked_stream(read_at: ReadAt, record: Record, offset: int) -> Chunks:
    size = crc = 0
    for chunk in _stream(read_at, record, offset):
        size += len(chunk)
        if size > record.size:
            raise OSError("it inflates past its declared size")
        crc = deflate.crc32(chunk, crc)
        yield chunk
    if size != record.size:
        raise OSError("it is shorter than its declared size")
    if crc != record.crc:
        raise OSError("its CRC is wrong, so the archive is damaged; download it again")


def _check_header(raw: bytes, record: Record, name: str) -> int:
    """Where the member's data starts."""
    if len(raw) < HEADER_BYTES or not raw.startswith(_SIGNATURE):
        raise OSError("it has no local header")
    _, flags, method, crc, packed, size, name_length, extra_length = _HEADER.unpack_from(raw)
    if (flags | record.flags) & _ENCRYPTED_OR_PATCH:
        raise OSError("it is encrypted, or a patch")
    name_end = HEADER_BYTES + name_length
    if raw[HEADER_BYTES:name_end] != record.name or (
        (flags ^ record.flags) & UTF8_NAME and not record.name.isascii()
    ):
        raise OSError("its local header names another file")
    if extra_length:
        extra = raw[name_end : name_end + extra_length]
        if any(spelt != name for spelt in unicode_paths(record.name, extra)):
            raise OSError(OTHER_NAME)
        if IN_ZIP64_FIELD in (packed, size) and len(wide := _zip64_field(extra)) >= 16:
            size, packed = struct.unpack_from("<QQ", wide)
    local, declared = (crc, packed, size), (record.crc, record.packed, record.size)
    if local != declared and flags & _HAS_DESCRIPTOR:
        local = (crc or record.crc, packed or record.packed, size or record.size)
    if local != declared or method != record.method or (flags ^ record.flags) & _HAS_DESCRIPTOR:
        raise OSError("its local header disagrees with the archive's directory")
    return int(name_end + extra_length)


def _zip64_field(extra: bytes) -> bytes:
    return next((data for kind, _, data in extra_fields(extra) if kind == ZIP64_FIELD), b"")


def has_spare_zip64(read_at: ReadAt, record: Record, room: int) -> bool:
    """Whether uv refuses the local header. `room` is what its name, extra fields and descriptor take."""
    if record.flags & _HAS_DESCRIPTOR and room - len(record.name) <= _USUAL_DESCRIPTOR:
        return False
    raw = read_at(HEADER_BYTES + min(room, _INPUT_CHUNK), record.offset).ljust(HEADER_BYTES)
    *_, packed, size, name_length, extra_length = _HEADER.unpack_from(raw)
    wide = _zip64_field(raw[HEADER_BYTES + name_length :][:extra_length])
    asked = 8 * (size, packed).count(IN_ZIP64_FIELD)
    # uv lets a local header repeat both of its sizes.
    return len(wide) > asked and (asked > 0 or wide != struct.pack("<QQ", size, packed))


def _check_trailer(read_at: ReadAt, record: Record, offset: int, length: int) -> None:
    """Nothing but a data descriptor may lie between two members."""
    if length < 0:
        raise OSError("its data runs into the next member")
    if length > _LONGEST_DESCRIPTOR or not record.flags & _HAS_DESCRIPTOR:
        raise OSError(f"it is followed by {length:,} bytes that the archive's directory does not list")
    found = read_at(length, offset)
    width = 8 if length >= 20 else 4
    numbers = ((record.crc, 4), (record.packed, width), (record.size, width))
    expected = b"".join(number.to_bytes(8, "little")[:count] for number, count in numbers)
    if found not in (expected, _DESCRIPTOR_SIGNATURE + expected):
        raise OSError("its data descriptor disagrees with the archive's directory")


def _stream(read_at: ReadAt, record: Record, offset: int) -> Chunks:
    stop = offset + record.packed

    def take(count: int = _INPUT_CHUNK) -> bytes:
        nonlocal offset
        data = read_at(min(count, stop - offset), offset)
        if not data:
            raise OSError("its data is cut short")
        offset += len(data)
        return data

    if record.method == _STORED or not record.packed:
        while offset < stop:
            yield take()
        return
    if not (form := _METHODS.get(record.method)):
        raise OSError(f"it uses compression method {record.method}, which is not supported")
    (decompressor, damage), data, left = compression.new_decompressor(form), b"", record.size
    if form == "lzma":
        # Zip wraps the five property bytes in a header of its own; this rebuilds the usual one.
        data = take(9)[4:] + struct.pack("<q", -1 if record.flags & _LZMA_END_MARK else record.size)
    while not decompressor.eof:
        if decompressor.needs_input:
            data += take()
        try:
            # One byte more than is declared is enough to catch a member that lies.
            chunk = decompressor.decompress(data, min(left + 1, _OUTPUT_CHUNK))
        except damage as error:
            raise OSError(f"its data is damaged ({error})") from None
        data, left = b"", left - len(chunk)
        yield chunk
    # Installers differ on a second zstd frame too: some read it, and some stop at the first.
    if decompressor.unused_data or offset < stop:
        raise OSError("its compressed data ends before its declared length")
