"""Read the files of a saved image, which lie in a folder or in a tar."""

import tarfile
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from kernelsum.core import limits, paths
from kernelsum.errors import LimitError
from kernelsum.trees import archive
from kernelsum.trees.archive import FileSource, Source
from kernelsum.trees.base import Node
from kernelsum.trees.compression import (
    CUT_SHORT,
    Cursor,
    DamagedStream,
    detect_compression,
    errors_named,
    inflate,
)
from kernelsum.trees.folder import FolderTree
from kernelsum.trees.magic import FileType
from kernelsum.trees.rooted import follow_links
from kernelsum.trees.tar_headers import read_headers
from kernelsum.trees.tar_index import NO_LAYER, Entry, FileEntry, TarIndex, TarStream

# A compressed tar can only be read forwards, so its JSON is kept while it is listed.
_KEPT_JSON_BYTES = 16 << 20


class NamedLayer(NamedTuple):
    """The name of a layer's file, and what messages call the layer."""

    file: str
    label: str


class Blobs(Protocol):
    """The files of a saved image by name: its indexes, manifests, configurations and layers."""

    def has(self, name: str) -> bool:
        """Tell whether a name leads to a regular file."""

    def head(self, name: str, limit: int) -> bytes:
        """Return a file's first `limit` bytes. Raise OSError or DamagedStream if it cannot be read."""

    def open_layers(self, layers: Sequence[NamedLayer], sources: list[Source]) -> list[TarStream]:
        """Open the layers of one image. Layers that are one file may get the same stream.

        Add each file that this opens to `sources`, which the image owns and closes.
        """


class FolderBlobs:
    """The files of an image that was saved as a folder."""

    def __init__(self, location: str) -> None:
        self._folder = FolderTree(location)

    def has(self, name: str) -> bool:
        path, is_safe = archive.member_path(name)
        return is_safe and self._folder.node(path) is Node.FILE

    def head(self, name: str, limit: int) -> bytes:
        return self._folder.head(name, limit)

    def open_layers(self, layers: Sequence[NamedLayer], sources: list[Source]) -> list[TarStream]:
        streams = []
        for layer in layers:
            source = FileSource(self._folder.locate(layer.file), layer.label)
            sources.append(source)
            streams.append(TarStream(layer.label, source.chunks, source.size))
        return streams


class TarBlobs:
    """The files of an image that was saved as a tar.

    Opening it hashes nothing, because the image's index comes last and only that says which files are layers.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stream = TarStream(source.location, source.chunks, source.size)
        self._index = TarIndex()
        self._json_bytes_left = _KEPT_JSON_BYTES
        with errors_named(source.location):
            cursor = Cursor(source.chunks(), source.chunks)
            self._compression = detect_compression(cursor)
            if self._compression:
                cursor = Cursor(inflate(cursor, self._compression))
            for header in read_headers(cursor):
                self._add(header, cursor)
        self._documents = _MemberReader(source, self._compression)

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def head(self, name: str, limit: int) -> bytes:
        file = self._find(name)
        assert file
        if file.data is not None:
            return file.data[:limit]
        return Cursor(self._documents.chunks(file, 0)).read(limit)

    def open_layers(self, layers: Sequence[NamedLayer], sources: list[Source]) -> list[TarStream]:
        # Each image gets its own descriptor to close. The layers' digests show that it is the same file.
        source = FileSource(self._source.store, self._source.location)
        sources.append(source)
        reader = _MemberReader(source, self._compression)
        stream_by_file: dict[FileEntry, TarStream] = {}
        streams = []
        for layer in layers:
            file = self._find(layer.file)
            assert file
            if file not in stream_by_file:
                stream_by_file[file] = reader.open_stream(file, layer.label)
            streams.append(stream_by_file[file])
        return streams

    def _add(self, header: tarfile.TarInfo, cursor: Cursor) -> None:
        """Count one member against the limits, and put it into the index."""
        self._index.count_entry(len(header.name) + len(header.linkname))
        if cursor.position + header.size > limits.IMAGE_BYTES:
            raise LimitError(f"more than {limits.IMAGE_BYTES >> 30} GiB of content, which is the limit")
        if header.isdir():
            return
        path, is_safe = archive.member_path(header.name)
        # Of two members with one name, a runtime might load the one that was not checked.
        if not is_safe or not self._make_room(path):
            raise DamagedStream(f"has a member that is misplaced or is there twice ({header.name})")
        self._index.put(paths.parent(path), paths.base_name(path), self._read_entry(header, cursor))

    def _make_room(self, path: str) -> bool:
        """Make the folders above a path, and tell whether the path is free for a new member."""
        obstacle = self._index.make_folders(paths.parent(path), NO_LAYER)
        if obstacle is not None:
            return False
        return path not in self._index.folders and self._index.get(path) is None

    def _read_entry(self, header: tarfile.TarInfo, cursor: Cursor) -> Entry:
        """Describe a member, and keep its bytes if it looks like JSON."""
        if header.issym():
            return Entry(header.linkname, NO_LAYER)
        if header.islnk():
            # A hard link names its target from the root, as an absolute symbolic link does.
            return Entry(f"/{header.linkname}", NO_LAYER)
        if not header.isreg() or header.sparse is not None:
            return Entry(Node.SPECIAL, NO_LAYER)
        file = FileEntry(
            Node.FILE, NO_LAYER, self._stream, cursor.position, header.size, extents=None, is_executable=False
        )
        if header.size <= self._json_bytes_left and cursor.peek(1) in (b"{", b"["):
            file.data = cursor.read(header.size)
            self._json_bytes_left -= header.size
        return file

    def _find(self, name: str) -> FileEntry | None:
        """Return the regular file that a name leads to, if there is one."""
        trail = follow_links(self._index, name)
        entry = self._index.get(trail.real)
        if trail.kind and isinstance(entry, FileEntry):
            return entry
        return None


class _MemberReader:
    """A reader of the members of an image's tar.

    If the tar is compressed, all members share one decompressor, which starts again only to go backwards.
    """

    def __init__(self, source: Source, compression: FileType | None) -> None:
        self._source = source
        self._compression = compression
        self._lock = threading.Lock()
        self._inflated: Cursor | None = None

    def open_stream(self, file: FileEntry, label: str) -> TarStream:
        """Return the stream of a member that is a layer."""
        chunks_from = partial(self.chunks, file)
        if self._compression:
            return TarStream(label, chunks_from, file.size, can_seek=False, position=file.offset)
        return TarStream(label, chunks_from, file.size)

    def chunks(self, file: FileEntry, offset: int) -> Iterator[bytes]:
        """Yield a member's bytes from an offset."""
        position = file.offset + offset
        end = file.offset + file.size
        if not self._compression:
            yield from Cursor(self._source.chunks(position)).iter_exactly(end - position)
            return
        while position < end:
            chunk = self._inflate_at(position, end - position)
            position += len(chunk)
            yield chunk

    def _inflate_at(self, position: int, limit: int) -> bytes:
        """Return between one and `limit` bytes from a position in the decompressed tar."""
        with self._lock:
            # The cursor is put back only after a good read, since an error leaves it unusable.
            cursor, self._inflated = self._inflated, None
            if cursor is None or cursor.position > position:
                cursor = Cursor(inflate(Cursor(self._source.chunks()), self._compression))
            cursor.move_to(position)
            chunk = cursor.read_some(limit)
            if not chunk:
                raise DamagedStream(CUT_SHORT)
            self._inflated = cursor
            return chunk
