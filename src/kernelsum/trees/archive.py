"""What all kinds of archive share: a source of their bytes, and the rules for their members' paths."""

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
from kernelsum.errors import TargetError, UsageError, describe_error
from kernelsum.hashing.small import OPEN_FLAGS
from kernelsum.trees.base import Node, Tree

_BLOCK_BYTES = 1 << 20


class Source(ABC):
    """The bytes of an archive, which can be read at any offset."""

    # The archive's name in messages.
    location: str
    # A name that identifies the archive, however the user spelt its path.
    store: str
    size: int
    is_closed = False

    def read_at(self, count: int, offset: int) -> bytes:
        """Return up to `count` bytes from `offset`, or none if that is outside the file. Raises OSError."""
        if self.is_closed:
            raise UsageError(f"{self.location} has been closed; open it again")
        if 0 <= offset < self.size:
            return self._read_at(count, offset)
        return b""

    @abstractmethod
    def _read_at(self, count: int, offset: int) -> bytes:
        """Return up to `count` bytes from an offset that is inside the file. Raises OSError."""

    def check_unchanged(self) -> None:
        """Raise TargetError if the file is known to have been written to since it was opened."""

    def close(self) -> None:
        self.is_closed = True

    def head(self, count: int) -> bytes:
        """Return the first `count` bytes. Raises TargetError."""
        try:
            return self.read_at(count, 0)
        except OSError as error:
            raise TargetError(f"cannot read {self.location}: {describe_error(error)}") from None

    def chunks(self, offset: int = 0) -> Iterator[bytes]:
        """Yield the bytes from `offset` to the end, and then check that the file has not changed."""
        while True:
            chunk = self.read_at(_BLOCK_BYTES, offset)
            if not chunk:
                break
            offset += len(chunk)
            yield chunk
        self.check_unchanged()

    def digest(self, algorithm: str) -> bytes:
        return hash_chunks(self.chunks(), (algorithm,)).digests[algorithm]

    def read_all(self) -> bytes:
        """Return all the bytes of the archive."""
        return b"".join(self.chunks())


class FileSource(Source):
    """An archive on disk. All reads use one descriptor, so the pinned file is the one that is read."""

    def __init__(self, disk_path: str, location: str) -> None:
        self.location = location
        try:
            self.store = os.path.realpath(disk_path)
            self._descriptor = os.open(disk_path, OPEN_FLAGS)
        except (OSError, ValueError) as error:
            raise TargetError(f"cannot open {location}: {describe_error(error)}") from None
        self._close_descriptor = weakref.finalize(self, os.close, self._descriptor)
        self._seek_lock = threading.Lock()
        status = os.fstat(self._descriptor)
        self.size = status.st_size
        self._mtime_ns = status.st_mtime_ns
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise TargetError(f"cannot open {location}: it is not a regular file")

    def _read_at(self, count: int, offset: int) -> bytes:
        if sys.platform != "win32":
            return os.pread(self._descriptor, count, offset)
        # Windows has no `pread`, and all threads share the descriptor's position.
        with self._seek_lock:
            os.lseek(self._descriptor, offset, os.SEEK_SET)
            return os.read(self._descriptor, count)

    def check_unchanged(self) -> None:
        status = os.fstat(self._descriptor)
        if status.st_size != self.size or status.st_mtime_ns != self._mtime_ns:
            raise changed_error(self.location)

    def close(self) -> None:
        super().close()
        self._close_descriptor()


class MemorySource(Source):
    """An archive that was copied into memory, because it lies inside an image."""

    def __init__(self, data: bytes, location: str, store: str) -> None:
        self.location = location
        self.store = store
        self.size = len(data)
        self._data = data

    def _read_at(self, count: int, offset: int) -> bytes:
        return self._data[offset : offset + count]

    def close(self) -> None:
        super().close()
        self._data = b""


class ConsistentSource(Source):
    """A wrapper around a source, which raises TargetError if a block differs from its first reading."""

    def __init__(self, source: Source) -> None:
        self.location = source.location
        self.store = source.store
        self.size = source.size
        self._source = source
        self._first_digests: dict[int, bytes] = {}
        # The offset and bytes of the latest block. They are one value so that threads see them together.
        self._cached_block = (-1, b"")

    def _read_at(self, count: int, offset: int) -> bytes:
        first_start = offset - offset % _BLOCK_BYTES
        end = offset + count
        pieces = []
        for start in range(first_start, min(end, self.size), _BLOCK_BYTES):
            block = self._read_block(start)
            pieces.append(block[max(0, offset - start) : end - start])
        return b"".join(pieces)

    def _read_block(self, start: int) -> bytes:
        cached_start, block = self._cached_block
        if cached_start == start:
            return block
        block = self._source.read_at(_BLOCK_BYTES, start)
        digest = compute("sha256", block)
        first_digest = self._first_digests.setdefault(start, digest)
        if digest != first_digest:
            raise changed_error(self.location)
        self._cached_block = (start, block)
        return block

    def check_unchanged(self) -> None:
        self._source.check_unchanged()

    def close(self) -> None:
        super().close()
        self._source.close()


def open_source(folder: Tree, name: str, location: str) -> Source:
    """Open the file `name` of a tree: in place if it is on disk, and else in memory. Raises TargetError."""
    disk_path = folder.locate(name)
    if disk_path is not None:
        return FileSource(disk_path, location)

    limit = limits.INNER_ARCHIVE_BYTES
    status = folder.status([name]).get(name)
    if status and status.size > limit:
        raise TargetError(
            f"{location} is larger than {limit >> 20} MiB, which is the limit for an archive inside an image;"
            " copy it out and verify the copy"
        )
    try:
        data = folder.head(name, limit)
        return MemorySource(data, location, store=f"{folder.store}:{folder.real(name)}")
    except OSError as error:
        raise TargetError(f"cannot open {location}: {describe_error(error)}") from None


def changed_error(location: str) -> TargetError:
    """Return the error for an archive that changed while it was being read."""
    return TargetError(f"{location} changed while it was being read; verify it again")


def member_path(name: str) -> tuple[str, bool]:
    """Return a member's normalised path, and whether unpacking it stays inside the archive's folder.

    The path of the root is "".
    """
    if paths.is_normal(name):
        starts_with_drive = name[1:3] == ":/"
        return name, not starts_with_drive and "\0" not in name
    path = posixpath.normpath(name)
    # Tools differ on `a/../b`: some follow `a`, some drop the dots, and some skip the member.
    if paths.escapes(path) or ".." in name.split("/"):
        return path, False
    if path == ".":
        return "", True
    return path, True


class MemberFaults:
    """The problems of an archive's members, collected while the archive is listed."""

    def __init__(self) -> None:
        self._by_kind_and_path: dict[tuple[str, str], Finding] = {}
        # The members that were refused. They are never opened.
        self.nodes: dict[str, Node] = {}

    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._by_kind_and_path.values())

    def note(self, finding: Finding) -> None:
        """Record a finding, unless its path has one of the same kind. The member can still be read."""
        self._by_kind_and_path.setdefault((finding.kind, finding.path), finding)

    def refuse(self, finding: Finding) -> None:
        """Record a finding, and mark its member as one that must not be opened."""
        self.note(finding)
        self.nodes[finding.path] = Node.FAULTY

    def refuse_outside(self, path: str) -> None:
        """Refuse a member whose name leads out of the archive."""
        self._refuse_as_unsafe(path, "is a member that would be written outside the archive's folder")

    def refuse_under_link(self, path: str) -> None:
        """Refuse a member that lies below a link."""
        self._refuse_as_unsafe(path, "is a member that would be written through a link")

    def refuse_escaping_link(self, path: str, target: str) -> None:
        """Refuse a link whose target is outside the archive."""
        self._refuse_as_unsafe(path, f"is a link to {target}, which is outside the archive")

    def refuse_unchecked_link(self, path: str) -> None:
        """Refuse a link whose target is not examined, as in a zip."""
        self._refuse_as_unsafe(path, "is a link member, which could lead anywhere once unpacked")

    def refuse_under_file(self, path: str, file: str) -> None:
        """Refuse a member that lies below a file."""
        self.refuse(Finding("conflict", path, f"is a member under {file}, which is not a folder"))

    def note_duplicate(self, path: str) -> None:
        """Note a path that two members have."""
        message = "is in the archive twice, and installers differ on which one they keep"
        self.note(Finding("conflict", path or ".", message))

    def _refuse_as_unsafe(self, path: str, message: str) -> None:
        self.refuse(Finding("unsafe-path", path, message))
