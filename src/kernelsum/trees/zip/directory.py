"""A wheel or zip, read in place."""

import io
import os
import posixpath
import stat
import sys
import threading
import weakref
import zipfile
from collections.abc import Iterable, Mapping, Set

from kernelsum.core import limits, lookalikes, paths
from kernelsum.core.digests import hash_chunks
from kernelsum.core.findings import Finding, finding, unreadable
from kernelsum.errors import LimitError, TargetError, UsageError, reason
from kernelsum.hashing.engine import Chunks
from kernelsum.trees.base import Inventory, Node, Status
from kernelsum.trees.seekable import SeekableTree
from kernelsum.trees.zip import member

_CHUNK = 1 << 20
_DIRECTORY_RECORD = b"PK\x01\x02"
_DIRECTORY_BYTES = 512 << 20


class _BoundedFile(io.FileIO):
    """zipfile reads the directory in one piece and then builds an object for each record."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _DIRECTORY_BYTES:
            raise LimitError(f"a directory of more than {_DIRECTORY_BYTES >> 20} MiB, which is the limit")
        data = super().read(size)
        limits.check_entries(data.count(_DIRECTORY_RECORD))
        return data


class ZipTree(SeekableTree):
    knows_sizes = True

    def __init__(self, location: str) -> None:
        self.location, self.store, self.container = location, os.path.realpath(location), self
        self._nodes: dict[str, Node] = {}
        self._faults: list[Finding] = []
        try:
            self._file = _BoundedFile(location)
        except OSError as error:
            raise TargetError(f"cannot open {location}: {reason(error)}") from None
        self._closer = weakref.finalize(self, self._file.close)
        self._is_wheel = location.lower().endswith(".whl")
        self._seeking = threading.Lock()
        # Each member, with the offset at which whatever follows it starts.
        self._members: dict[str, tuple[zipfile.ZipInfo, int]] = {}
        try:
            self._index(*self._directory())
        except LimitError as error:
            self.close()
            raise LimitError(f"{location} has {error}") from None

    def _directory(self) -> tuple[list[zipfile.ZipInfo], int]:
        try:
            with zipfile.ZipFile(self._file) as archive:
                return sorted(archive.infolist(), key=lambda info: info.header_offset), archive.start_dir
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, OverflowError) as error:
            lookalike = lookalikes.recognise(self._read_at(lookalikes.HEAD_BYTES, 0))
            self.close()
            why = (
                f"it {lookalike[1]}"
                if lookalike
                else f"{reason(error)}; if it was cut short, download it again"
            )
            raise TargetError(f"{self.location} does not open as a zip archive: {why}") from None

    def _index(self, members: list[zipfile.ZipInfo], directory_offset: int) -> None:
        if sum(info.file_size for info in members) > limits.ARCHIVE_BYTES:
            raise LimitError(f"more than {limits.ARCHIVE_BYTES >> 30} GiB of content, which is the limit")
        starts = [info.header_offset for info in members] + [directory_offset]
        if starts[0] != 0:
            # A streaming installer reads from the first byte, and would find other members there.
            self._faults.append(finding("unreadable", ".", "does not start with its first member"))
        for info, end in zip(members, starts[1:], strict=True):
            if info.header_offset + member.HEADER_BYTES + info.compress_size > end:
                raise LimitError(
                    f"members that overlap ({info.filename}), as a zip bomb has; do not unpack it"
                )
            self._add(info, end)

    def _add(self, info: zipfile.ZipInfo, end: int) -> None:
        name = info.orig_filename
        if not (info.flag_bits & member.UTF8_NAME or self._is_wheel or name.isascii()):
            # Info-ZIP and macOS store a name's bytes as they are. Only pip reads a wheel's as cp437.
            name = name.encode("cp437").decode("utf-8", "surrogateescape")
        name = name.replace("\\", "/")
        is_normal = paths.is_normal(name)
        path = name if is_normal else posixpath.normpath(name)
        if paths.escapes(path) or (not is_normal and ".." in name.split("/")):
            message = "is a member that would be written outside the archive's folder"
            self._fault(finding("unsafe-path", path, message))
        elif stat.S_ISLNK(info.external_attr >> 16):
            message = "is a link member, which could lead anywhere once unpacked"
            self._fault(finding("unsafe-path", path, message))
        elif name.endswith("/"):
            try:
                if info.file_size or any(member.chunks(self._read_at, info, end)):
                    raise OSError("it is a folder entry that holds data")
            except OSError as error:
                self._fault(unreadable(path, error))
        else:
            if path in self._members:
                message = "is in the archive twice, and installers differ on which one they keep"
                self._faults.append(finding("conflict", path, message))
            self._nodes.setdefault(path, Node.FILE)
            self._members[path] = (info, end)

    def _fault(self, item: Finding) -> None:
        self._nodes[item.path] = Node.FAULTY
        self._faults.append(item)

    def _read_at(self, count: int, offset: int) -> bytes:
        if self._file.closed:
            raise UsageError(f"{self.location} has been closed; open it again")
        if sys.platform != "win32":
            return os.pread(self._file.fileno(), count, offset)
        with self._seeking:
            self._file.seek(offset)
            return os.read(self._file.fileno(), count)

    def chunks(self, path: str) -> Chunks:
        try:
            info, end = self._members[path]
        except KeyError:
            raise FileNotFoundError("no such member") from None
        return member.chunks(self._read_at, info, end)

    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        """An archive is listed whole, whatever is asked."""
        return Inventory(self._nodes, tuple(self._faults))

    def look(self, paths: Iterable[str]) -> Mapping[str, Node]:
        return {path: self._nodes[path] for path in paths if path in self._nodes}

    def status(self, paths: Iterable[str]) -> Mapping[str, Status]:
        infos = ((path, self._members[path][0]) for path in paths if path in self._members)
        return {path: Status(info.file_size, bool(info.external_attr >> 16 & 0o111)) for path, info in infos}

    def real(self, path: str) -> str:
        return f"/{path}"

    def resolve(self, path: str) -> str | None:
        return path

    def digest(self, algorithm: str) -> bytes:
        return hash_chunks(self._own_chunks(), (algorithm,)).digests[algorithm]

    def whole(self) -> bytes:
        return b"".join(self._own_chunks())

    def _own_chunks(self) -> Chunks:
        """The archive file itself, through the descriptor that its members are read from."""
        offset = 0
        while chunk := self._read_at(_CHUNK, offset):
            offset += len(chunk)
            yield chunk

    def size(self, path: str) -> int:
        return self._members[path][0].file_size if path in self._members else 0

    def close(self) -> None:
        self._closer()
