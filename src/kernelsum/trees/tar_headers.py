"""A tar's headers. tarfile parses them, and this bounds it and refuses what tools would read differently."""

import io
import re
import tarfile
from collections.abc import Iterator
from typing import Any, cast

from kernelsum.core import findings, limits
from kernelsum.errors import LimitError
from kernelsum.trees import magic
from kernelsum.trees.compression import CUT_SHORT, Cursor, DamagedStream

_BLOCK = tarfile.BLOCKSIZE
_END = bytes(_BLOCK)
# What an average member's headers may take, on top of a few of the largest.
_USUAL_BYTES = 16 << 10
_LARGE_HEADERS = 16
_MOST_GLOBAL_KEYS = 64
_PLACING_KEYS = ("path", "linkpath", "size", "GNU.sparse.")
# Older tarfiles take quadratic time over a long number, and no name can hold one.
_LONG_NUMBER = re.compile(rb"(?<!\d)\d{256}")
_AMBIGUOUS = "has a header that tar programs would read in different ways"


class _HeaderFile:
    """What tarfile reads from. It never sees a member's data."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._spare = _LARGE_HEADERS * limits.TAR_HEADER_BYTES
        self._room = 0
        self.last = b""
        # The type of each header that the current member has had.
        self.types: list[bytes] = []

    def next_member(self) -> None:
        self._spare += _USUAL_BYTES
        self._room, self.types = limits.TAR_HEADER_BYTES, []

    def tell(self) -> int:
        return self._cursor.position

    def read(self, count: int) -> bytes:
        self._room -= count
        self._spare -= count
        if self._room < 0 or self._spare < 0:
            most = limits.TAR_HEADER_BYTES >> 20
            raise LimitError(f"tar headers past the limit, which is {most} MiB for a few members")
        self.last = self._cursor.read(count)
        if len(self.last) < count:
            raise DamagedStream(CUT_SHORT)
        if count > _BLOCK and _LONG_NUMBER.search(self.last):
            raise ValueError("a number is too long")
        return self.last


class _Header(tarfile.TarInfo):
    __slots__ = ()

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It sees each header, those that extend the next one too."""
        file = cast(_HeaderFile, archive.fileobj)
        if self.size < 0:
            raise ValueError("a size is negative")
        kind = tarfile.XHDTYPE if self.type == tarfile.SOLARIS_XHDTYPE else self.type
        # Only in a ustar header is this field the start of the name, but tarfile takes it so in any.
        has_false_prefix = (
            file.last[345] and file.last[257:263] != b"ustar\0" and kind not in tarfile.GNU_TYPES
        )
        # tarfile takes the oldest kind of file for a folder by its short name, even if it has a long one.
        is_false_folder = not file.last[156] and self.isdir() and (self.size or file.types)
        # Of two headers that extend one member, tarfile obeys the first and GNU tar the last.
        is_repeated = kind in file.types or (kind == tarfile.XGLTYPE and file.types)
        if has_false_prefix or is_false_folder or is_repeated:
            raise DamagedStream(_AMBIGUOUS)
        file.types.append(kind)
        return cast(tarfile.TarInfo, cast(Any, super())._proc_member(archive))


def headers(cursor: Cursor, *, needs_end: bool = True) -> Iterator[tarfile.TarInfo]:
    """Each member's header, with the cursor at its data. Reads the stream to its very end."""
    _check_start(cursor.peek(findings.LOOKALIKE_HEAD_BYTES), needs_end)
    file = _HeaderFile(cursor)
    with tarfile.TarFile(fileobj=io.BytesIO(_END), encoding="utf-8") as archive:
        archive.fileobj = cast(Any, file)
        while (block := cursor.peek(_BLOCK)) != _END and (block or needs_end):
            file.next_member()
            start = cursor.position
            try:
                # TarFile.next would take a damaged header for the end, and remember every member.
                header = _Header.fromtarfile(archive)
                _check(header, archive, file.types)
            except (tarfile.TarError, ValueError, IndexError, OverflowError):
                # `git archive` of an empty tree writes a global header and nothing else.
                if file.types == [tarfile.XGLTYPE] and file.last == _END:
                    break
                raise DamagedStream(
                    f"has a damaged tar header at byte {start:,}; download it again"
                ) from None
            yield header
            if needs_end:
                cursor.move_to(archive.offset)
            else:
                # `umoci insert` leaves out the last member's padding too.
                cursor.move_to(archive.offset - _BLOCK + 1)
                cursor.read(archive.offset - cursor.position)
    _check_end(cursor)


def _check_start(head: bytes, needs_end: bool) -> None:
    if not (magic.is_tar(head) or head.startswith(_END) or not (head or needs_end)):
        lookalike = findings.recognise_lookalike(head)
        why = f"it {lookalike}" if lookalike else "it has no header; if it was cut short, download it again"
        raise DamagedStream(f"does not open as a tar archive: {why}")


def _check(header: tarfile.TarInfo, archive: tarfile.TarFile, types: list[bytes]) -> None:
    shared, own = archive.pax_headers, header.pax_headers
    if len(shared) > _MOST_GLOBAL_KEYS or not own.get("size", "0").isdigit() or header.size < 0:
        raise ValueError("the pax records are not sound")
    if (
        any(key.startswith(_PLACING_KEYS) for key in shared)
        or ("path" in own and tarfile.GNUTYPE_LONGNAME in types)
        or ("linkpath" in own and tarfile.GNUTYPE_LONGLINK in types)
        # Some tools skip a link's data, and others look in it for the next header.
        or (header.size and (header.issym() or header.islnk() or header.isdev()))
        or (header.isreg() and own.get("path", header.name).endswith("/"))
        or (header.sparse is None and any(key.startswith("GNU.sparse.") for key in own))
    ):
        raise DamagedStream(_AMBIGUOUS)
    # tarfile lets the stand-in name of a sparse file win, if that is long.
    header.name = own.get("GNU.sparse.name", header.name)
    if max(len(header.name), len(header.linkname)) > limits.PATH_CHARACTERS:
        raise LimitError(f"a name of more than {limits.PATH_CHARACTERS:,} characters, which is the limit")
    stored = header.size if header.isreg() else 0
    if header.sparse is not None:
        stored = end = 0
        for offset, length in extents(header):
            if offset < end or length < 0 or offset + length > header.size:
                raise ValueError("the sparse map is not in order")
            stored, end = stored + length, offset + length
    if header.isreg() and archive.offset != header.offset_data + stored + -stored % _BLOCK:
        raise ValueError("the sizes disagree")


def extents(header: tarfile.TarInfo) -> tuple[tuple[int, int], ...]:
    """The offset and length of each stretch of a sparse file that is stored."""
    return tuple(extent for extent in cast(list[tuple[int, int]], header.sparse) if extent[1])


def _check_end(cursor: Cursor) -> None:
    end = cursor.position
    for piece in cursor.rest():
        if piece.count(0) != len(piece):
            raise DamagedStream("has data after the end of its tar archive, which some tools would unpack")
        if cursor.position - end > limits.TAR_PADDING_BYTES:
            most = limits.TAR_PADDING_BYTES >> 20
            raise LimitError(f"more than {most} MiB of padding after its end, which is the limit")
