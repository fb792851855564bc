"""Write a zip again with new content for some members, and copy the others without recompressing them.

Every header is built anew from the directory's record. A member that moves can then gain or lose its ZIP64
field, which uv accepts only where a number needs it.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from kernelsum.trees import zip_format
from kernelsum.trees.archive import Source, changed_error
from kernelsum.trees.zip_format import IN_ZIP64_FIELD, UTF8_NAME, ZIP64_FIELD, Directory, Record

_LOCAL_SIGNATURE = b"PK\x03\x04"
_RECORD_SIGNATURE = b"PK\x01\x02"
# The fields that a local header and a directory record share, from the version to the extra's length.
_COMMON_FIELDS = struct.Struct("<HHHIIIIHH")
_LOCAL_LENGTHS = struct.Struct("<26xHH")
# The fields of a directory record that reading a member does not need.
_RECORD_DETAILS = struct.Struct("<4xHH4xI12xHHH2xHI4x")
_RECORD_END = struct.Struct("<HHHII")

_STORED = 0
_DEFLATED = 8
_HAS_DESCRIPTOR = 0x8
# The version of the format that brought deflate.
_DEFLATE_VERSION = 20
_COPY_BYTES = 1 << 20


@dataclass(slots=True)
class _Member:
    """A member as it will be written."""

    # The member's record in the old archive, with the new content's method, CRC and sizes if it has any.
    record: Record
    made_by: int
    version: int
    modified: int
    internal_attributes: int
    external_attributes: int
    comment: bytes
    # Where the local header starts in the new archive.
    offset: int = 0


def rewrite(source: Source, contents: Mapping[int, bytes], removed: Set[int]) -> Iterator[bytes]:
    """Yield the bytes of a zip in which some members have new `contents`, and others are `removed`.

    Both arguments name a member by its offset in the old zip.

    The members keep their order, names, times, modes and comments. The caller has checked that the zip is
    sound. Raises OSError, or TargetError if the zip changes meanwhile.
    """
    directory = zip_format.read_directory(source)
    members = [member for member in _read_members(source, directory) if member.record.offset not in removed]
    offset = 0
    for member in members:
        member.offset = offset
        for chunk in _write_member(source, member, contents.get(member.record.offset)):
            offset += len(chunk)
            yield chunk

    members.sort(key=lambda member: member.record.position)
    records = b"".join(map(_directory_record, members))
    yield records
    yield zip_format.end_records(len(members), len(records), offset, directory.comment)
    yield directory.trailer
    source.check_unchanged()


def _read_members(source: Source, directory: Directory) -> list[_Member]:
    """Return the members in the order of their data, with all that the directory says of each."""
    data = b"".join(_copy(source, directory.offset, directory.size))
    members = []
    for record in directory.records:
        details = _RECORD_DETAILS.unpack_from(data, record.position)
        made_by, version, modified = details[:3]
        name_length, extra_length, comment_length = details[3:6]
        internal_attributes, external_attributes = details[6:]
        comment_start = record.position + _RECORD_DETAILS.size + name_length + extra_length
        comment = data[comment_start : comment_start + comment_length]
        members.append(
            _Member(record, made_by, version, modified, internal_attributes, external_attributes, comment)
        )
    return members


def _write_member(source: Source, member: _Member, content: bytes | None) -> Iterator[bytes]:
    """Yield a member's local header and data. With new content, change the member's record to match."""
    record = member.record
    name_length, extra_length = _LOCAL_LENGTHS.unpack(source.read_at(_LOCAL_LENGTHS.size, record.offset))
    extra_start = record.offset + _LOCAL_LENGTHS.size + name_length
    extra = b"".join(_copy(source, extra_start, extra_length))
    if content is None:
        yield _local_header(member, extra)
        yield from _copy(source, extra_start + extra_length, record.compressed_size)
    else:
        data = _replace_content(member, content)
        yield _local_header(member, extra)
        yield data


def _replace_content(member: _Member, content: bytes) -> bytes:
    """Describe new content in a member's record, and return that content as the zip stores it."""
    method = _STORED
    data = content
    if member.record.method != _STORED:
        method = _DEFLATED
        compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        data = compressor.compress(content) + compressor.flush()
    member.version = _DEFLATE_VERSION
    member.record = member.record._replace(
        flags=member.record.flags & UTF8_NAME,
        method=method,
        crc=zlib.crc32(content),
        compressed_size=len(data),
        size=len(content),
    )
    return data


def _copy(source: Source, offset: int, length: int) -> Iterator[bytes]:
    """Yield exactly `length` bytes of the old archive."""
    end = offset + length
    while offset < end:
        chunk = source.read_at(min(end - offset, _COPY_BYTES), offset)
        if not chunk:
            raise changed_error(source.location)
        offset += len(chunk)
        yield chunk


def _local_header(member: _Member, old_extra: bytes) -> bytes:
    extra = _with_zip64_field(old_extra, _zip64_sizes(member.record))
    return _LOCAL_SIGNATURE + _common_fields(member, extra) + member.record.name + extra


def _directory_record(member: _Member) -> bytes:
    record = member.record
    zip64_numbers = _zip64_sizes(record)
    short_offset = member.offset
    if member.offset >= zip_format.ZIP64_FROM:
        zip64_numbers.append(member.offset)
        short_offset = IN_ZIP64_FIELD
    extra = _with_zip64_field(record.extra, zip64_numbers)

    start = _RECORD_SIGNATURE + member.made_by.to_bytes(2, "little")
    disk_number = 0
    end = _RECORD_END.pack(
        len(member.comment), disk_number, member.internal_attributes, member.external_attributes, short_offset
    )
    return b"".join((start, _common_fields(member, extra), end, record.name, extra, member.comment))


def _common_fields(member: _Member, extra: bytes) -> bytes:
    """Pack the fields that both of a member's headers have."""
    record = member.record
    sizes = (record.compressed_size, record.size)
    if _zip64_sizes(record):
        sizes = (IN_ZIP64_FIELD, IN_ZIP64_FIELD)
    version = member.version
    if max(*sizes, member.offset) >= zip_format.ZIP64_FROM:
        version = max(version, zip_format.ZIP64_VERSION)
    # The sizes are known by now, so no member needs a data descriptor.
    flags = record.flags & ~_HAS_DESCRIPTOR
    return _COMMON_FIELDS.pack(
        version, flags, record.method, member.modified, record.crc, *sizes, len(record.name), len(extra)
    )


def _zip64_sizes(record: Record) -> list[int]:
    """Return the sizes that go into a ZIP64 field. A local header must have both there, or neither."""
    if max(record.size, record.compressed_size) >= zip_format.ZIP64_FROM:
        return [record.size, record.compressed_size]
    return []


def _with_zip64_field(extra: bytes, numbers: list[int]) -> bytes:
    """Return extra fields with a ZIP64 field of these numbers, or with none if there are no numbers."""
    if not extra and not numbers:
        return b""
    fields = []
    if numbers:
        fields.append((ZIP64_FIELD, struct.pack(f"<{len(numbers)}Q", *numbers)))
    for field_id, _, data in zip_format.extra_fields(extra):
        if field_id != ZIP64_FIELD:
            fields.append((field_id, data))
    return b"".join([struct.pack("<HH", field_id, len(data)) + data for field_id, data in fields])
