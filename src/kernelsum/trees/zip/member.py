"""Read one zip member, and hold it to what the archive's directory declares.

pip trusts the directory and streaming installers trust the local headers, so any disagreement
between the two could give each of them different files.
"""

import struct
from collections.abc import Callable

import deflate

from kernelsum.hashing.engine import Chunks
from kernelsum.trees import decompressors
from kernelsum.trees.zip import names
from kernelsum.trees.zip.directory import (
    IN_ZIP64_FIELD,
    UTF8_NAME,
    ZIP64_FIELD,
    Record,
    fields,
)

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


def chunks(read_at: ReadAt, record: Record, name: str, end: int) -> Chunks:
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
        if any(spelt != name for spelt in names.unicode_paths(record.name, extra)):
            raise OSError(names.OTHER_NAME)
        if IN_ZIP64_FIELD in (packed, size) and len(wide := _zip64_field(extra)) >= 16:
            size, packed = struct.unpack_from("<QQ", wide)
    local, declared = (crc, packed, size), (record.crc, record.packed, record.size)
    if local != declared and flags & _HAS_DESCRIPTOR:
        local = (crc or record.crc, packed or record.packed, size or record.size)
    if local != declared or method != record.method or (flags ^ record.flags) & _HAS_DESCRIPTOR:
        raise OSError("its local header disagrees with the archive's directory")
    return int(name_end + extra_length)


def _zip64_field(extra: bytes) -> bytes:
    return next((data for kind, _, data in fields(extra) if kind == ZIP64_FIELD), b"")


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
    (decompressor, damage), data, left = decompressors.new(form), b"", record.size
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
