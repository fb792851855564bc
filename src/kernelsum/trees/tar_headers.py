"""Read the headers of a tar.

tarfile parses them. This module bounds what it reads, and refuses a header that tar programs would read in
different ways, since the files that are checked must be the files that get unpacked.
"""

import io
import re
import tarfile
from collections.abc import Iterator
from typing import Any, cast

from kernelsum.core import findings, limits
from kernelsum.errors import LimitError
from kernelsum.trees import magic
from kernelsum.trees.compression import CUT_SHORT, Cursor, DamagedStream

# The offset and length of each stored stretch of a sparse file. The rest of the file is zeros.
Extents = tuple[tuple[int, int], ...]

_BLOCK_BYTES = tarfile.BLOCKSIZE
_END_MARKER = bytes(_BLOCK_BYTES)
# Where the fields lie in a header block.
_TYPE_FLAG = 156
_MAGIC = slice(257, 263)
_NAME_PREFIX = 345

# All headers together may take an average amount for each member, plus a few of the largest size.
_AVERAGE_HEADER_BYTES = 16 << 10
_MAX_LARGE_HEADERS = 16
_MAX_GLOBAL_KEYS = 64
# The pax keys that decide where a member is written and which bytes it gets.
_PLACEMENT_KEYS = ("path", "linkpath", "size", "GNU.sparse.")
# Older versions of tarfile take quadratic time over a long number, and no file name can hold one.
_LONG_NUMBER = re.compile(rb"(?<!\d)\d{256}")
_ESTARGZ_INDEX = "stargz.index.json"
_ESTARGZ_INDEX_BYTES = 512 << 20
_AMBIGUOUS = "has a header that tar programs would read in different ways"


class _BoundedFile:
    """The file object from which tarfile reads headers. It never sees a member's data."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._left_for_archive = _MAX_LARGE_HEADERS * limits.TAR_HEADER_BYTES
        self._left_for_member = 0
        self.last_read = b""
        # The type of each header that the current member has had.
        self.header_types: list[bytes] = []

    def start_member(self) -> None:
        self._left_for_archive += _AVERAGE_HEADER_BYTES
        self._left_for_member = limits.TAR_HEADER_BYTES
        self.header_types = []

    def tell(self) -> int:
        return self._cursor.position

    def read(self, count: int) -> bytes:
        self._left_for_member -= count
        self._left_for_archive -= count
        if self._left_for_member < 0 or self._left_for_archive < 0:
            limit = limits.TAR_HEADER_BYTES >> 20
            raise LimitError(f"tar headers past the limit, which is {limit} MiB for a few members")
        self.last_read = self._cursor.read(count)
        if len(self.last_read) < count:
            raise DamagedStream(CUT_SHORT)
        if count > _BLOCK_BYTES and _LONG_NUMBER.search(self.last_read):
            raise ValueError("a number is too long")
        return self.last_read


class _CheckedHeader(tarfile.TarInfo):
    """A TarInfo that checks each header block before tarfile acts on it."""

    __slots__ = ()

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """Check one block. tarfile calls this hook for every header, even one that extends the next."""
        file = cast(_BoundedFile, archive.fileobj)
        block, earlier_types = file.last_read, file.header_types
        if self.size < 0:
            raise ValueError("a size is negative")
        header_type = tarfile.XHDTYPE if self.type == tarfile.SOLARIS_XHDTYPE else self.type
        # Only a ustar header has a name prefix, but tarfile reads that field as one in other headers too.
        if block[_NAME_PREFIX] and block[_MAGIC] != b"ustar\0" and header_type not in tarfile.GNU_TYPES:
            raise DamagedStream(_AMBIGUOUS)
        # tarfile takes the oldest type of file for a folder by its short name, even if it has a long name.
        if not block[_TYPE_FLAG] and self.isdir() and (self.size or earlier_types):
            raise DamagedStream(_AMBIGUOUS)
        # Of two headers that extend one member, tarfile obeys the first and GNU tar the last.
        if header_type in earlier_types or (header_type == tarfile.XGLTYPE and earlier_types):
            raise DamagedStream(_AMBIGUOUS)
        earlier_types.append(header_type)
        return cast(tarfile.TarInfo, cast(Any, super())._proc_member(archive))


def read_headers(cursor: Cursor, *, is_layer: bool = False) -> Iterator[tarfile.TarInfo]:
    """Yield each member's header with the cursor at its data, and then read the stream to its very end."""
    # A layer's digest shows that it is complete, and some tools leave out its end marker.
    needs_end_marker = not is_layer
    _check_start(cursor.peek(findings.LOOKALIKE_HEAD_BYTES), needs_end_marker)
    file = _BoundedFile(cursor)
    with tarfile.TarFile(fileobj=io.BytesIO(_END_MARKER), encoding="utf-8") as archive:
        archive.fileobj = cast(Any, file)
        while True:
            block = cursor.peek(_BLOCK_BYTES)
            if block == _END_MARKER or (not block and not needs_end_marker):
                break
            header = _read_header(archive, file)
            if header is None:
                break
            yield header
            if needs_end_marker:
                cursor.move_to(archive.offset)
            else:
                # `umoci insert` also leaves out the last member's padding, so that block may be short.
                cursor.move_to(archive.offset - _BLOCK_BYTES + 1)
                cursor.read(archive.offset - cursor.position)
        has_more = _skip_padding(cursor)
        if has_more and is_layer and _skip_estargz_index(cursor, archive, file):
            has_more = _skip_padding(cursor)
    if has_more:
        raise DamagedStream("has data after the end of its tar archive, which some tools would unpack")


def sparse_extents(header: tarfile.TarInfo) -> Extents:
    """Return the extents of a sparse file, without the empty ones."""
    sparse_map = cast(list[tuple[int, int]], header.sparse)
    return tuple((offset, length) for offset, length in sparse_map if length)


def _check_start(head: bytes, needs_end_marker: bool) -> None:
    """Refuse a stream that starts neither like a tar nor like an empty one."""
    if magic.is_tar(head) or head.startswith(_END_MARKER):
        return
    if not head and not needs_end_marker:
        return
    lookalike = findings.recognise_lookalike(head)
    why = f"it {lookalike}" if lookalike else "it has no header; if it was cut short, download it again"
    raise DamagedStream(f"does not open as a tar archive: {why}")


def _read_header(archive: tarfile.TarFile, file: _BoundedFile) -> tarfile.TarInfo | None:
    """Read and check the headers of one member. Return None if the archive ends instead."""
    file.start_member()
    start = file.tell()
    try:
        # TarFile.next would take a damaged header for the end, and would keep every member in memory.
        header = _CheckedHeader.fromtarfile(archive)
        _check_member(header, archive, file.header_types)
    except tarfile.TarError, ValueError, IndexError, OverflowError:
        # `git archive` of an empty tree writes a global header and nothing else.
        if file.header_types == [tarfile.XGLTYPE] and file.last_read == _END_MARKER:
            return None
        raise DamagedStream(f"has a damaged tar header at byte {start:,}; download it again") from None
    return header


def _check_member(header: tarfile.TarInfo, archive: tarfile.TarFile, header_types: list[bytes]) -> None:
    """Check a member once all its headers are read, and give a sparse file its real name."""
    records = header.pax_headers
    has_sound_size = records.get("size", "0").isdigit() and header.size >= 0
    if len(archive.pax_headers) > _MAX_GLOBAL_KEYS or not has_sound_size:
        raise ValueError("the pax records are not sound")
    if _is_ambiguous(header, archive, header_types):
        raise DamagedStream(_AMBIGUOUS)
    # tarfile prefers the placeholder name of a sparse file if that name is long.
    header.name = records.get("GNU.sparse.name", header.name)
    if max(len(header.name), len(header.linkname)) > limits.PATH_CHARACTERS:
        raise LimitError(f"a name of more than {limits.PATH_CHARACTERS:,} characters, which is the limit")
    stored_bytes = header.size if header.sparse is None else _stored_bytes_of_sparse(header)
    padding = -stored_bytes % _BLOCK_BYTES
    if header.isreg() and archive.offset != header.offset_data + stored_bytes + padding:
        raise ValueError("the sizes disagree")


def _is_ambiguous(header: tarfile.TarInfo, archive: tarfile.TarFile, header_types: list[bytes]) -> bool:
    """Tell whether tar programs would differ on a member's name, type or content."""
    records = header.pax_headers
    # A global header would place every later member, in those programs that obey it.
    if any(key.startswith(_PLACEMENT_KEYS) for key in archive.pax_headers):
        return True
    # A pax record and a GNU header each give a name.
    if "path" in records and tarfile.GNUTYPE_LONGNAME in header_types:
        return True
    if "linkpath" in records and tarfile.GNUTYPE_LONGLINK in header_types:
        return True
    # Some programs skip a link's data, and others look in it for the next header.
    if header.size and (header.issym() or header.islnk() or header.isdev()):
        return True
    # The type is that of a file, and the name is that of a folder.
    if header.isreg() and records.get("path", header.name).endswith("/"):
        return True
    # There are sparse records that tarfile did not act on.
    return header.sparse is None and any(key.startswith("GNU.sparse.") for key in records)


def _stored_bytes_of_sparse(header: tarfile.TarInfo) -> int:
    """Add up a sparse file's extents. Raise ValueError unless they are in order and inside the file."""
    total = 0
    previous_end = 0
    for offset, length in sparse_extents(header):
        if offset < previous_end or length < 0 or offset + length > header.size:
            raise ValueError("the sparse map is not in order")
        total += length
        previous_end = offset + length
    return total


def _skip_estargz_index(cursor: Cursor, archive: tarfile.TarFile, file: _BoundedFile) -> bool:
    """Move past the next member, and tell whether it was eStargz's index.

    BuildKit puts the index in a second tar, after the layer's end. It is a list of offsets, and no file of
    the image.
    """
    if not magic.has_tar_checksum(cursor.peek(_BLOCK_BYTES)):
        return False
    header = _read_header(archive, file)
    if header is None or header.name != _ESTARGZ_INDEX or not header.isreg() or header.sparse is not None:
        return False
    if header.size > _ESTARGZ_INDEX_BYTES:
        raise LimitError(
            f"an eStargz index of more than {_ESTARGZ_INDEX_BYTES >> 20} MiB, which is the limit"
        )
    cursor.move_to(cursor.position + header.size)
    return True


def _skip_padding(cursor: Cursor) -> bool:
    """Move past a bounded number of zeros, and tell whether other data follows."""
    end = cursor.position
    for piece in cursor.iter_rest():
        if piece.count(0) != len(piece):
            cursor.unread(piece.lstrip(b"\0"))
            return True
        if cursor.position - end > limits.TAR_PADDING_BYTES:
            limit = limits.TAR_PADDING_BYTES >> 20
            raise LimitError(f"more than {limit} MiB of padding after its end, which is the limit")
    return False
