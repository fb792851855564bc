"""Read one zip member, and hold it to what the archive's directory declares.

pip trusts the directory and streaming installers trust the local headers, so any disagreement
between the two could give each of them different files.
"""

import struct
import zipfile
from collections.abc import Callable
from typing import Protocol, cast

import deflate
from isal import igzip_lib

from kernelsum.hashing.engine import Chunks

ReadAt = Callable[[int, int], bytes]

_HEADER = struct.Struct("<4s2xHH4xIIIHH")
HEADER_BYTES = _HEADER.size
_SIGNATURE = b"PK\x03\x04"
_DESCRIPTOR_SIGNATURE = b"PK\x07\x08"
_LONGEST_DESCRIPTOR = 24
_ENCRYPTED_OR_PATCH = 0x1 | 0x20 | 0x40
_LZMA_END_MARK, _HAS_DESCRIPTOR, UTF8_NAME = 0x2, 0x8, 0x800
_ZIP64_FIELD, _IN_ZIP64_FIELD = 0x1, 0xFFFFFFFF

# libdeflate is the faster inflater but cannot stream, so it gets only members up to this size.
_WHOLE = 2 << 20
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_GZIP_FOOTER = struct.Struct("<II")
_INPUT_CHUNK = 256 << 10
_OUTPUT_CHUNK = 512 << 10
_LZMA_MEMORY = 128 << 20


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def chunks(read_at: ReadAt, info: zipfile.ZipInfo, end: int) -> Chunks:
    """The member's bytes. `end` is where the next member starts. Raises OSError."""
    if info.header_offset < 0:
        raise OSError("its local header lies before the start of the archive")
    span = end - info.header_offset
    whole = span <= _WHOLE and info.file_size <= _WHOLE
    raw = read_at(span if whole else min(span, _INPUT_CHUNK), info.header_offset)
    start = _check_header(raw, info)
    stop = start + info.compress_size
    if stop != span or info.flag_bits & _HAS_DESCRIPTOR:
        _check_trailer(read_at, info, info.header_offset + stop, span - stop)
    # libdeflate does not say where the stream ended, which matters when no header gives its length.
    if whole and info.compress_type == zipfile.ZIP_DEFLATED and info.file_size and stop == span:
        # Framed as gzip, it is inflated and held to its CRC and size in one call.
        framed = b"".join(
            (_GZIP_HEADER, memoryview(raw)[start:], _GZIP_FOOTER.pack(info.CRC, info.file_size))
        )
        try:
            data = deflate.gzip_decompress(framed, info.file_size)
            if len(data) == info.file_size:
                return (data,)
        except deflate.DeflateError:
            # The stream below says what is wrong.
            pass
    return _checked_stream(read_at, info, info.header_offset + start)


def _checked_stream(read_at: ReadAt, info: zipfile.ZipInfo, offset: int) -> Chunks:
    size = crc = 0
    for chunk in _stream(read_at, info, offset):
        size += len(chunk)
        if size > info.file_size:
            raise OSError("it inflates past its declared size")
        crc = deflate.crc32(chunk, crc)
        yield chunk
    if size != info.file_size:
        raise OSError("it is shorter than its declared size")
    if crc != info.CRC:
        raise OSError("its CRC is wrong, so the archive is damaged; download it again")


def _check_header(raw: bytes, info: zipfile.ZipInfo) -> int:
    """Where the member's data starts."""
    if len(raw) < HEADER_BYTES or not raw.startswith(_SIGNATURE):
        raise OSError("it has no local header")
    _, flags, method, crc, packed, size, name_length, extra_length = _HEADER.unpack_from(raw)
    if (flags | info.flag_bits) & _ENCRYPTED_OR_PATCH:
        raise OSError("it is encrypted, or a patch")
    name_end = HEADER_BYTES + name_length
    name = raw[HEADER_BYTES:name_end]
    encoding = "utf-8" if flags & UTF8_NAME or name.isascii() else "cp437"
    if name.decode(encoding, "replace") != info.orig_filename:
        raise OSError("its local header names another file")
    # Newer Pythons take the name from a Unicode path field, and older ones do not.
    if info.extra and _extra_field(info.extra, 0x7075)[5:] not in (b"", name, info.orig_filename.encode()):
        raise OSError("its Unicode path field names another file")
    if _IN_ZIP64_FIELD in (packed, size):
        wide = _extra_field(raw[name_end : name_end + extra_length], _ZIP64_FIELD)
        size, packed = struct.unpack_from("<QQ", wide) if len(wide) >= 16 else (size, packed)
    local, declared = (crc, packed, size), (info.CRC, info.compress_size, info.file_size)
    if local != declared and flags & _HAS_DESCRIPTOR:
        local = (crc or info.CRC, packed or info.compress_size, size or info.file_size)
    if local != declared or method != info.compress_type or (flags ^ info.flag_bits) & _HAS_DESCRIPTOR:
        raise OSError("its local header disagrees with the archive's directory")
    return int(name_end + extra_length)


def _extra_field(extra: bytes, wanted: int) -> bytes:
    offset = 0
    while offset + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, offset)
        offset += 4 + length
        if kind == wanted:
            return extra[offset - length : offset]
    return b""


def _check_trailer(read_at: ReadAt, info: zipfile.ZipInfo, offset: int, length: int) -> None:
    """Nothing but a data descriptor may lie between two members."""
    if length < 0:
        raise OSError("its data runs into the next member")
    if length > _LONGEST_DESCRIPTOR or not info.flag_bits & _HAS_DESCRIPTOR:
        raise OSError(f"it is followed by {length:,} bytes that the archive's directory does not list")
    found = read_at(length, offset)
    width = 8 if length >= 20 else 4
    numbers = ((info.CRC, 4), (info.compress_size, width), (info.file_size, width))
    expected = b"".join(number.to_bytes(8, "little")[:count] for number, count in numbers)
    if found not in (expected, _DESCRIPTOR_SIGNATURE + expected):
        raise OSError("its data descriptor disagrees with the archive's directory")


def _stream(read_at: ReadAt, info: zipfile.ZipInfo, offset: int) -> Chunks:
    stop = offset + info.compress_size

    def take(count: int = _INPUT_CHUNK) -> bytes:
        nonlocal offset
        data = read_at(min(count, stop - offset), offset)
        if not data:
            raise OSError("its data is cut short")
        offset += len(data)
        return data

    if info.compress_type == zipfile.ZIP_STORED or not info.compress_size:
        while offset < stop:
            yield take()
        return
    decompressor, data, damage = _decompressor(info, take)
    left = info.file_size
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
    if decompressor.unused_data or offset < stop:
        raise OSError("its compressed data ends before its declared length")


def _decompressor(
    info: zipfile.ZipInfo, take: Callable[[int], bytes]
) -> tuple[_Decompressor, bytes, type[Exception]]:
    """The decompressor, the bytes to feed it first, and the error that it raises."""
    if info.compress_type == zipfile.ZIP_DEFLATED:
        # isal's stubs declare its error class as an instance.
        damage = cast(type[Exception], igzip_lib.IsalError)
        return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE), b"", damage
    if info.compress_type == zipfile.ZIP_BZIP2:
        import bz2

        return bz2.BZ2Decompressor(), b"", OSError
    if info.compress_type == zipfile.ZIP_LZMA:
        import lzma

        # Zip wraps the five property bytes in a header of its own; this rebuilds the usual one.
        size = -1 if info.flag_bits & _LZMA_END_MARK else info.file_size
        header = take(9)[4:] + struct.pack("<q", size)
        return lzma.LZMADecompressor(lzma.FORMAT_ALONE, _LZMA_MEMORY), header, lzma.LZMAError
    raise OSError(f"it uses compression method {info.compress_type}, which is not supported")
