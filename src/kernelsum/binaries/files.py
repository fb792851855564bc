"""Read parts of large files, also where a tree can only stream them from start to end.

An ELF file keeps the table of its sections at its end, and a compressed member cannot be read backwards. A
reader is therefore written as if it could seek, and is run again, in another pass, whenever it asks for bytes
that have gone by. The tables that it has read are remembered, so each pass gets further.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress

from kernelsum.core.digests import HASHERS, Hashed
from kernelsum.system.threads import Chunks, read_ahead
from kernelsum.trees.archive import FileSource, Source
from kernelsum.trees.base import Tree

_CHUNK_BYTES = 512 << 10
# How far a stream can be read backwards. A file of this size needs only one pass.
_WINDOW_BYTES = 4 << 20
# The tables of one file that are held in memory. PyTorch's largest library has about 8 MB.
_MOST_TABLE_BYTES = 48 << 20
_MOST_PASSES = 6


class UnreadableBinary(Exception):
    """A file that does not parse as what it seems to be, or that could not be read."""


class _NeedsAnotherPass(Exception):
    """A request for bytes that a stream has gone past."""


class BinaryFile(ABC):
    """A file of a known size, any part of which can be read."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._tables: dict[tuple[int, int], bytes] = {}
        self._table_bytes = 0

    def table(self, offset: int, count: int) -> bytes:
        """Return exactly `count` bytes, and remember them for later passes."""
        if (offset, count) not in self._tables:
            if self._table_bytes + count > _MOST_TABLE_BYTES:
                raise UnreadableBinary("its tables are too large")
            self._tables[offset, count] = b"".join(self.chunks(offset, count))
            self._table_bytes += count
        return self._tables[offset, count]

    def chunks(self, offset: int, count: int) -> Iterator[bytes]:
        """Yield exactly `count` bytes in pieces. Ask for such ranges in the order of their offsets."""
        end = offset + count
        if end > self.size:
            raise UnreadableBinary("a part lies beyond its end")
        while offset < end:
            piece = self._read_some(offset, min(end - offset, _CHUNK_BYTES))
            if not piece:
                raise UnreadableBinary("it is shorter than its size")
            offset += len(piece)
            yield piece

    @abstractmethod
    def _read_some(self, offset: int, limit: int) -> bytes:
        """Return up to `limit` bytes from an offset, or none at the end of the file. Raises OSError."""


class SeekableFile(BinaryFile):
    """A file on disk or in memory."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.size)
        self._source = source

    def _read_some(self, offset: int, limit: int) -> bytes:
        return self._source.read_at(limit, offset)


class _StreamedFile(BinaryFile):
    """A file that is read in passes. Every pass must find the expected digests, if there are any."""

    def __init__(self, size: int, expected: Mapping[str, bytes]) -> None:
        super().__init__(size)
        self.expected = expected
        self._start_pass(())

    def read_in_one_pass[Result](self, reader: Callable[[BinaryFile], Result], stream: Chunks) -> Result:
        """Run a reader on one stream of the file's bytes.

        The digests are checked however the reader ends, since the tables that it read are kept.
        """
        self._start_pass(stream)
        try:
            return reader(self)
        finally:
            self._end_pass()

    def _start_pass(self, stream: Chunks) -> None:
        self._stream = filter(None, stream)
        self._hashers = {algorithm: HASHERS[algorithm]() for algorithm in self.expected}
        # The latest chunks, each with its offset.
        self._window: deque[tuple[int, bytes]] = deque()
        self._position = 0

    def _end_pass(self) -> None:
        """Hash the rest of the stream if there are digests to check, and release the window."""
        try:
            while self.expected and self._advance():
                pass
            actual = {algorithm: hasher.digest() for algorithm, hasher in self._hashers.items()}
        finally:
            self._start_pass(())
        if actual != self.expected:
            raise OSError("it does not have the expected digest")

    def _advance(self) -> bool:
        """Add the next chunk to the window. Return False at the end of the stream."""
        chunk = bytes(next(self._stream, b""))
        if not chunk:
            return False
        for hasher in self._hashers.values():
            hasher.update(chunk)
        self._window.append((self._position, chunk))
        self._position += len(chunk)
        while len(self._window) > 1 and self._position - self._window[1][0] >= _WINDOW_BYTES:
            self._window.popleft()
        return True

    def _read_some(self, offset: int, limit: int) -> bytes:
        while offset >= self._position:
            if not self._advance():
                return b""
        for start, chunk in reversed(self._window):
            if start <= offset:
                return chunk[offset - start : offset - start + limit]
        raise _NeedsAnotherPass


class Previews:
    """The tables that a reader found in the large files of a tar, during the pass that opens the tar.

    A `FileSet` that starts with these tables needs one pass fewer.
    """

    def __init__(self, reader: Callable[[BinaryFile], object]) -> None:
        self._reader = reader
        self.files: dict[str, _StreamedFile] = {}

    def __call__(self, path: str, size: int, stream: Chunks) -> None:
        self.files.pop(path, None)
        if size <= _WINDOW_BYTES:
            return
        file = _StreamedFile(size, {})
        with suppress(UnreadableBinary, _NeedsAnotherPass):
            file.read_in_one_pass(self._reader, stream)
            self.files[path] = file


class FileSet:
    """Some files of one tree. They are read together, since each pass may inflate a whole tar."""

    def __init__(self, tree: Tree, files: Mapping[str, Hashed], *, reads_ahead: bool = False) -> None:
        """Take each file's size, and any digests that its bytes must have whenever they are read.

        With `reads_ahead`, another thread inflates each file. A tar must not be read so, as its files share
        one stream.
        """
        self._reads_ahead = reads_ahead
        self._tree = tree
        self._files = {path: _StreamedFile(file.size, file.digests) for path, file in files.items()}

    def start_from(self, previews: Previews) -> None:
        """Reuse the tables of previews, except for a file that has digests. No preview was held to those."""
        for path, file in self._files.items():
            if path in previews.files and not file.expected:
                self._files[path] = previews.files[path]

    def read[Result](self, readers: Mapping[str, Callable[[BinaryFile], Result]]) -> dict[str, Result]:
        """Run each file's reader. Leave out a file that does not parse, cannot be read or has changed."""
        results = {}
        pending = set(readers)
        for _ in range(_MOST_PASSES):
            wanted = sorted(pending.intersection(self._files))
            if not wanted:
                break
            pending = set()
            for path, stream in self._tree.stream(wanted):
                if self._reads_ahead and self._files[path].size > _WINDOW_BYTES:
                    stream = read_ahead(stream)
                try:
                    results[path] = self._files[path].read_in_one_pass(readers[path], stream)
                except _NeedsAnotherPass:
                    pending.add(path)
                except UnreadableBinary:
                    continue
                except OSError:
                    # Its remembered tables may come from other bytes, so no later reader may see them.
                    del self._files[path]
        return results


def read_on_disk[Result](disk_path: str, reader: Callable[[BinaryFile], Result]) -> Result | None:
    """Run a reader on a file on disk, which needs no passes. Return None if the file cannot be read."""
    with closing(FileSource(disk_path, disk_path)) as source:
        try:
            return reader(SeekableFile(source))
        except UnreadableBinary, OSError:
            return None
