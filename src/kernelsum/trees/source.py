"""An archive's own bytes, from one open file or from memory."""

import os
import stat
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator

from kernelsum.core import limits
from kernelsum.core.digests import compute, hash_chunks
from kernelsum.errors import TargetError, UsageError, reason
from kernelsum.hashing.disk import OPEN_FLAGS
from kernelsum.trees.base import Tree

_CHUNK = 1 << 20


def changed(location: str) -> TargetError:
    return TargetError(f"{location} changed while it was being read; verify it again")


class Source(ABC):
    # Its name in messages, and a name that nothing else has.
    location: str
    store: str
    size: int
    is_closed = False

    def read_at(self, count: int, offset: int) -> bytes:
        """Raises OSError."""
        if self.is_closed:
            raise UsageError(f"{self.location} has been closed; open it again")
        return self._read_at(count, offset) if 0 <= offset < self.size else b""

    @abstractmethod
    def _read_at(self, count: int, offset: int) -> bytes: ...

    def check_unchanged(self) -> None:
        """Raises TargetError if the file is known to have been written to since it was opened."""

    def close(self) -> None:
        self.is_closed = True

    def head(self, count: int) -> bytes:
        try:
            return self.read_at(count, 0)
        except OSError as error:
            raise TargetError(f"cannot read {self.location}: {reason(error)}") from None

    def chunks(self, offset: int = 0) -> Iterator[bytes]:
        while chunk := self.read_at(_CHUNK, offset):
            offset += len(chunk)
            yield chunk
        self.check_unchanged()

    def digest(self, algorithm: str) -> bytes:
        return hash_chunks(self.chunks(), (algorithm,)).digests[algorithm]

    def whole(self) -> bytes:
        return b"".join(self.chunks())


class FileSource(Source):
    """Every read goes through one descriptor, so that the file that is pinned is the file that is read."""

    def __init__(self, place: str, location: str) -> None:
        self.location = location
        try:
            self.store, self._descriptor = os.path.realpath(place), os.open(place, OPEN_FLAGS)
        except (OSError, ValueError) as error:
            raise TargetError(f"cannot open {location}: {reason(error)}") from None
        self._closer = weakref.finalize(self, os.close, self._descriptor)
        self._seeking = threading.Lock()
        status = os.fstat(self._descriptor)
        self.size, self._written = status.st_size, status.st_mtime_ns
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise TargetError(f"cannot open {location}: it is not a regular file")

    def _read_at(self, count: int, offset: int) -> bytes:
        if sys.platform != "win32":
            return os.pread(self._descriptor, count, offset)
        with self._seeking:
            os.lseek(self._descriptor, offset, os.SEEK_SET)
            return os.read(self._descriptor, count)

    def check_unchanged(self) -> None:
        status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) != (self.size, self._written):
            raise changed(self.location)

    def close(self) -> None:
        super().close()
        self._closer()


class MemorySource(Source):
    def __init__(self, data: bytes, location: str, store: str) -> None:
        self._data, self.size, self.location, self.store = data, len(data), location, store

    def _read_at(self, count: int, offset: int) -> bytes:
        return self._data[offset : offset + count]

    def close(self) -> None:
        super().close()
        self._data = b""


class SteadySource(Source):
    """Another source, each block of which must be the same whenever it is read."""

    def __init__(self, source: Source) -> None:
        self._source, self.size = source, source.size
        self.location, self.store = source.location, source.store
        self._digests: dict[int, bytes] = {}
        self._latest = (-1, b"")

    def _read_at(self, count: int, offset: int) -> bytes:
        starts = range(offset - offset % _CHUNK, min(offset + count, self.size), _CHUNK)
        return b"".join(self._block(at)[max(0, offset - at) : offset + count - at] for at in starts)

    def _block(self, start: int) -> bytes:
        at, block = self._latest
        if at != start:
            digest = compute("sha256", block := self._source.read_at(_CHUNK, start))
            if self._digests.setdefault(start, digest) != digest:
                raise changed(self.location)
            self._latest = (start, block)
        return block

    def check_unchanged(self) -> None:
        self._source.check_unchanged()

    def close(self) -> None:
        super().close()
        self._source.close()


def open_source(folder: Tree, name: str, location: str) -> Source:
    """Raises TargetError."""
    if (place := folder.locate(name)) is not None:
        return FileSource(place, location)
    status, most = folder.status([name]).get(name), limits.INNER_ARCHIVE_BYTES
    if status and status.size > most:
        raise TargetError(
            f"{location} is larger than {most >> 20} MiB, which is the limit for an archive inside an image;"
            " copy it out and verify the copy"
        )
    try:
        return MemorySource(folder.head(name, most), location, f"{folder.store}:{folder.real(name)}")
    except OSError as error:
        raise TargetError(f"cannot open {location}: {reason(error)}") from None
