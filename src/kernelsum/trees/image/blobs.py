"""The files of a saved image, which lie in a folder or in a tar."""

from collections.abc import Iterator
from functools import partial
from typing import Protocol

from kernelsum.core import limits, paths
from kernelsum.errors import LimitError
from kernelsum.trees import members
from kernelsum.trees.base import Node
from kernelsum.trees.folder import FolderTree
from kernelsum.trees.links import follow
from kernelsum.trees.source import FileSource, Source
from kernelsum.trees.stream.compression import compression_of, inflate
from kernelsum.trees.stream.cursor import Cursor, Damage, blaming
from kernelsum.trees.stream.headers import headers
from kernelsum.trees.stream.table import Entry, File, Part, Table

# A compressed tar must be inflated from its start for each file, so its JSON is kept from the listing.
_DOCUMENTS_BYTES = 16 << 20


class Blobs(Protocol):
    def has(self, name: str) -> bool: ...

    def head(self, name: str, limit: int) -> bytes:
        """Raises OSError or Damage."""

    def part(self, name: str, label: str, sources: list[Source]) -> Part:
        """A layer. What it needs open is added to `sources`, which belongs to one image."""


class FolderBlobs:
    def __init__(self, location: str) -> None:
        self._folder = FolderTree(location)

    def has(self, name: str) -> bool:
        path, is_safe = members.place(name)
        return is_safe and self._folder.node(path) is Node.FILE

    def head(self, name: str, limit: int) -> bytes:
        return self._folder.head(name, limit)

    def part(self, name: str, label: str, sources: list[Source]) -> Part:
        sources.append(source := FileSource(self._folder.locate(name), label))
        return Part(label, source.chunks, source.size)


class TarBlobs:
    """Only its headers are read here. The index comes last, and says which files are layers."""

    def __init__(self, source: Source) -> None:
        self._source, self._table = source, Table()
        self._whole = Part(source.location, source.chunks, source.size)
        self._room = _DOCUMENTS_BYTES
        with blaming(source.location):
            raw = Cursor(source.chunks(), source.chunks)
            self._form = compression_of(raw)
            self._list(Cursor(inflate(raw, self._form)) if self._form else raw)

    def _list(self, cursor: Cursor) -> None:
        for header in headers(cursor):
            self._table.count(len(header.name) + len(header.linkname))
            if cursor.position + header.size > limits.IMAGE_BYTES:
                raise LimitError(f"more than {limits.IMAGE_BYTES >> 30} GiB of content, which is the limit")
            path, is_safe = members.place(header.name)
            if header.isdir():
                continue
            # Whichever of two a runtime would load, it might not be the one that was checked.
            blocked = not is_safe or self._table.make_folders(paths.parent(path), 0) is not None
            if blocked or path in self._table.folders or self._table.get(path):
                raise Damage(f"has a member that is misplaced or is there twice ({header.name})")
            entry = Entry(header.linkname if header.issym() else Node.SPECIAL, 0)
            if header.islnk():
                entry = Entry(f"/{header.linkname}", 0)
            elif header.isreg() and header.sparse is None:
                entry = File(Node.FILE, 0, self._whole, cursor.position, header.size, None, False)
                if header.size <= self._room and cursor.peek(1) in (b"{", b"["):
                    entry.data = cursor.read(header.size)
                    self._room -= header.size
            self._table.put(path, entry)

    def _file(self, name: str) -> File | None:
        trail = follow(self._table, name)
        entry = self._table.get(trail.real)
        return entry if trail.kind and isinstance(entry, File) else None

    def has(self, name: str) -> bool:
        return self._file(name) is not None

    def head(self, name: str, limit: int) -> bytes:
        file = self._file(name)
        assert file
        return (
            Cursor(self._chunks(self._source, file, 0)).read(limit)
            if file.data is None
            else file.data[:limit]
        )

    def part(self, name: str, label: str, sources: list[Source]) -> Part:
        file = self._file(name)
        assert file
        # Each image has a descriptor of its own to close. Digests show that it is the same file.
        if not sources:
            sources.append(FileSource(self._source.store, self._source.location))
        return Part(label, partial(self._chunks, sources[0], file), file.size, can_seek=not self._form)

    def _chunks(self, source: Source, file: File, offset: int) -> Iterator[bytes]:
        cursor = Cursor(source.chunks(), source.chunks)
        if self._form:
            cursor = Cursor(inflate(cursor, self._form))
        cursor.move_to(file.offset + offset)
        yield from cursor.take(file.size - offset)
