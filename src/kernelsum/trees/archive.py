"""An archive's own bytes, from one open file or from memory."""

import os
import posixpath
import stat
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator

from kernelsum.core import limits, paths
from kernelsum.core.digests import compute, hash_chunks
from kernelsum.core.findings import Finding
from kernelsum.errors import TargetError, UsageError, reason
from kernelsum.hashing.small import OPEN_FLAGS
from kernelsum.trees.base import Node, Tree

_CHUNK = 1 << 20


def changed_error(location: str) -> TargetError:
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
            raise changed_error(self.location)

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
                raise changed_error(self.location)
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


# The rules for members' names, links and duplicates, which hold in every kind of archive.


def member_path(name: str) -> tuple[str, bool]:
    """A member's path, with "" for the root, and whether unpacking it stays inside the archive's folder."""
    if paths.is_normal(name):
        return name, name[1:3] != ":/" and "\0" not in name
    path = posixpath.normpath(name)
    # Tools differ on `a/../b`: some follow `a`, some drop the dots, and some skip the member.
    is_safe = not paths.escapes(path) and ".." not in name.split("/")
    return "" if is_safe and path == "." else path, is_safe


class Faults:
    """What is wrong with an archive's members, while they are being listed."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Finding] = {}
        # The paths that are never opened.
        self.nodes: dict[str, Node] = {}

    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._found.values())

    def note(self, item: Finding) -> None:
        self._found.setdefault((item.kind, item.path), item)

    def refuse(self, item: Finding) -> None:
        self.note(item)
        self.nodes[item.path] = Node.FAULTY

    def outside(self, path: str) -> None:
        self._unsafe(path, "is a member that would be written outside the archive's folder")

    def through_link(self, path: str) -> None:
        self._unsafe(path, "is a member that would be written through a link")

    def link_out(self, path: str, target: str) -> None:
        self._unsafe(path, f"is a link to {target}, which is outside the archive")

    def link_anywhere(self, path: str) -> None:
        self._unsafe(path, "is a link member, which could lead anywhere once unpacked")

    def twice(self, path: str) -> None:
        message = "is in the archive twice, and installers differ on which one they keep"
        self.note(Finding("conflict", path or ".", message))

    def under_file(self, path: str, file: str) -> None:
        self.refuse(Finding("conflict", path, f"is a member under {file}, which is not a folder"))

    def _unsafe(self, path: str, message: str) -> None:
        self.refuse(Finding("unsafe-path", path, message))
