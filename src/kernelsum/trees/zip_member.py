"""Read one member of a zip, and check it against what the archive's directory declares.

pip trusts the directory and streaming installers trust the local headers, so any disagreement between the
two could give each of them different files.
"""

import struct
from collections.abc import Callable

import deflate

from kernelsum.system.threads import Chunks
from kernelsum.trees import compression
from kernelsum.trees.zip_format import (
    IN_ZIP64_FIELD,
    NAMES_ANOTHER_FILE,
    UTF8_NAME,
    ZIP64_FIELD,
    Record,
    extra_fields,
    unicode_paths,
)

# Takes a count and an offset, and returns those bytes of the archive.
ReadAt = Callable[[int, int], bytes]

_HEADER_SIGNATURE = b"PK\x03\x04"
_HEADER = struct.Struct("<4s2xHH4xIIIHH")
# The length of a local header, without its name and extra fields.
HEADER_BYTES = _HEADER.size
_ZIP64_SIZES = struct.Struct("<QQ")

# A data descriptor follows a member's data. It holds a CRC and two sizes, and may start with a signature.
_DESCRIPTOR_SIGNATURE = b"PK\x07\x08"
_USUAL_DESCRIPTOR_BYTES = 16
_SHORTEST_ZIP64_DESCRIPTOR_BYTES = 20
_LONGEST_DESCRIPTOR_BYTES = 24

# The bits of a member's flags.
_ENCRYPTED_OR_PATCH = 0x1 | 0x20 | 0x40
_LZMA_HAS_END_MARK = 0x2
_HAS_DESCRIPTOR = 0x8

_STORED = 0
_DEFLATED = 8
_COMPRESSION_BY_METHOD = {_DEFLATED: "deflate", 12: "bzip2", 14: "lzma", 93: "zstd"}

# libdeflate is the faster inflater but cannot stream, so it gets only members up to this size.
_MOST_BYTES_AT_ONCE = 2 << 20
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_GZIP_FOOTER = struct.Struct("<II")
_INPUT_CHUNK_BYTES = 256 << 10
_OUTPUT_CHUNK_BYTES = 512 << 10


def member_chunks(read_at: ReadAt, record: Record, name: str, end: int) -> Chunks:
    """Return a member's bytes in chunks. Both the call and the iteration raise OSError.

    `name` is the member's decoded name, and `end` is the offset of the next member or of the directory.
    """
    if record.offset < 0:
        raise OSError("its local header lies before the start of the archive")
    span = end - record.offset
    is_read_at_once = span <= _MOST_BYTES_AT_ONCE and record.size <= _MOST_BYTES_AT_ONCE
    raw = read_at(span if is_read_at_once else min(span, _INPUT_CHUNK_BYTES), record.offset)

    data_start = _check_local_header(raw, record, name)
    data_end = data_start + record.compressed_size
    trailer_bytes = span - data_end
    if trailer_bytes or record.flags & _HAS_DESCRIPTOR:
        _check_trailer(read_at, record, record.offset + data_end, trailer_bytes)

    # libdeflate does not say where the stream ended. That matters for a member with a data descriptor,
    # whose local header does not give its length.
    if is_read_at_once and record.method == _DEFLATED and record.size and not trailer_bytes:
        # Framed as gzip, the data is inflated and checked against its CRC and size in one call.
        footer = _GZIP_FOOTER.pack(record.crc, record.size)
        framed = b"".join((_GZIP_HEADER, memoryview(raw)[data_start:], footer))
        try:
            data = deflate.gzip_decompress(framed, record.size)
            if len(data) == record.size:
                return (data,)
        except deflate.DeflateError:
            # Streaming the member gives an error that says what is wrong.
            pass
    return _stream_and_check(read_at, record, record.offset + data_start)


def has_spare_zip64(read_at: ReadAt, record: Record, variable_bytes: int) -> bool:
    """Tell whether a local header's ZIP64 field holds numbers that no size asks for. uv refuses those.

    `variable_bytes` is the length of the header's name and extra fields and of the data descriptor.
    """
    if record.flags & _HAS_DESCRIPTOR and variable_bytes - len(record.name) <= _USUAL_DESCRIPTOR_BYTES:
        return False
    raw = read_at(HEADER_BYTES + min(variable_bytes, _INPUT_CHUNK_BYTES), record.offset).ljust(HEADER_BYTES)
    *_, compressed_size, size, name_length, extra_length = _HEADER.unpack_from(raw)
    extra_start = HEADER_BYTES + name_length
    field = _zip64_field(raw[extra_start : extra_start + extra_length])
    needed_bytes = 8 * (size, compressed_size).count(IN_ZIP64_FIELD)
    if len(field) <= needed_bytes:
        return False
    # uv lets the field repeat both sizes of a header that needs neither.
    repeats_both_sizes = needed_bytes == 0 and field == _ZIP64_SIZES.pack(size, compressed_size)
    return not repeats_both_sizes


def _check_local_header(raw: bytes, record: Record, name: str) -> int:
    """Check the local header that starts `raw` against the directory's record, and return its length."""
    if len(raw) < HEADER_BYTES or not raw.startswith(_HEADER_SIGNATURE):
        raise OSError("it has no local header")
    _, flags, method, crc, compressed_size, size, name_length, extra_length = _HEADER.unpack_from(raw)
    if (flags | record.flags) & _ENCRYPTED_OR_PATCH:
        raise OSError("it is encrypted, or a patch")

    differing_flags = flags ^ record.flags
    name_end = HEADER_BYTES + name_length
    header_end: int = name_end + extra_length
    decodes_differently = differing_flags & UTF8_NAME and not record.name.isascii()
    if raw[HEADER_BYTES:name_end] != record.name or decodes_differently:
        raise OSError("its local header names another file")

    if extra_length:
        extra = raw[name_end:header_end]
        if any(unicode_name != name for unicode_name in unicode_paths(record.name, extra)):
            raise OSError(NAMES_ANOTHER_FILE)
        if IN_ZIP64_FIELD in (compressed_size, size):
            field = _zip64_field(extra)
            if len(field) >= _ZIP64_SIZES.size:
                size, compressed_size = _ZIP64_SIZES.unpack_from(field)

    if flags & _HAS_DESCRIPTOR:
        # A writer that streams leaves zero for each number that it does not know yet.
        crc = crc or record.crc
        compressed_size = compressed_size or record.compressed_size
        size = size or record.size
    if (
        crc != record.crc
        or compressed_size != record.compressed_size
        or size != record.size
        or method != record.method
        or differing_flags & _HAS_DESCRIPTOR
    ):
        raise OSError("its local header disagrees with the archive's directory")
    return header_end


def _zip64_field(extra: bytes) -> bytes:
    """Return the data of the first ZIP64 field, or no bytes if there is none."""
    for field_id, _, data in extra_fields(extra):
        if field_id == ZIP64_FIELD:
            return data
    return b""


def _check_trailer(read_at: ReadAt, record: Record, offset: int, length: int) -> None:
    """Check that the bytes after a member's data are its data descriptor. Others could hide a member."""
    if length < 0:
        raise OSError("its data runs into the next member")
    if length > _LONGEST_DESCRIPTOR_BYTES or not record.flags & _HAS_DESCRIPTOR:
        raise OSError(f"it is followed by {length:,} bytes that the archive's directory does not list")
    trailer = read_at(length, offset)
    width = 8 if length >= _SHORTEST_ZIP64_DESCRIPTOR_BYTES else 4
    # A size that does not fit its field is cut to its low bytes.
    expected = (
        record.crc.to_bytes(4, "little")
        + record.compressed_size.to_bytes(8, "little")[:width]
        + record.size.to_bytes(8, "little")[:width]
    )
    if trailer not in (expected, _DESCRIPTOR_SIGNATURE + expected):
        raise OSError("its data descriptor disagrees with the archive's directory")


class _MemberData:
    """The bytes of one member as the archive stores them, read from first to last."""

    def __init__(self, read_at: ReadAt, offset: int, length: int) -> None:
        self._read_at = read_at
        self._offset = offset
        self.remaining = length

    def read(self, count: int = _INPUT_CHUNK_BYTES) -> bytes:
        """Return up to `count` more bytes. Raises OSError if there are none."""
        data = self._read_at(min(count, self.remaining), self._offset)
        if not data:
            raise OSError("its data is cut short")
        self._offset += len(data)
        self.remaining -= len(data)
        return data

    def chunks(self) -> Chunks:
        while self.remaining > 0:
            yield self.read()


def _stream_and_check(read_at: ReadAt, record: Record, offset: int) -> Chunks:
    """Yield the content of a member whose data starts at `offset`, and check its size and CRC."""
    stored = _MemberData(read_at, offset, record.compressed_size)
    is_compressed = record.method != _STORED and record.compressed_size > 0
    chunks = _decompress(stored, record) if is_compressed else stored.chunks()
    size = 0
    crc = 0
    for chunk in chunks:
        size += len(chunk)
        if size > record.size:
            raise OSError("it inflates past its declared size")
        crc = deflate.crc32(chunk, crc)
        yield chunk
    if size != record.size:
        raise OSError("it is shorter than its declared size")
    if crc != record.crc:
        raise OSError("its CRC is wrong, so the archive is damaged; download it again")


def _decompress(stored: _MemberData, record: Record) -> Chunks:
    """Yield a compressed member's content, and check that the compressed stream fills its declared length."""
    compression_name = _COMPRESSION_BY_METHOD.get(record.method)
    if compression_name is None:
        raise OSError(f"it uses compression method {record.method}, which is not supported")
    decompressor, damage_error = compression.new_decompressor(compression_name)
    data = b""
    if compression_name == "lzma":
        data = _read_lzma_header(stored, record)

    expected_bytes = record.size
    while not decompressor.eof:
        if decompressor.needs_input:
            data += stored.read()
        try:
            # One byte more than is declared is enough to catch a member that lies about its size.
            chunk = decompressor.decompress(data, min(expected_bytes + 1, _OUTPUT_CHUNK_BYTES))
        except damage_error as error:
            raise OSError(f"its data is damaged ({error})") from None
        data = b""
        expected_bytes -= len(chunk)
        yield chunk
    # This refuses a second zstd frame too: some installers read it, and some stop after the first.
    if decompressor.unused_data or stored.remaining > 0:
        raise OSError("its compressed data ends before its declared length")


def _read_lzma_header(stored: _MemberData, record: Record) -> bytes:
    """Read zip's own LZMA header, and return the usual one: five property bytes and the content's size."""
    properties = stored.read(9)[4:]
    size = -1 if record.flags & _LZMA_HAS_END_MARK else record.size
    return properties + struct.pack("<q", size)
