"""A wheel or zip, read in place."""

import re
import stat
from collections.abc import Iterable, Mapping, Set

from kernelsum.core import findings, limits
from kernelsum.core.findings import Finding, unreadable
from kernelsum.errors import LimitError, TargetError, reason
from kernelsum.hashing.small import SMALL_BYTES
from kernelsum.system.threads import Chunks
from kernelsum.trees import archive, magic, zip_format
from kernelsum.trees.archive import Source
from kernelsum.trees.base import FileStatus, Inventory, Node, SeekableTree
from kernelsum.trees.zip_format import BadZip, Directory, Record, read_directory

_CONDA_MEMBERS = r"info-([^/]+)\.tar\.zst/(?:metadata\.json/)?pkg-\1\.tar\.zst"
_SPARE_ZIP64 = "has a ZIP64 field that no size asks for, so uv refuses to install it; repack the wheel"


class ZipTree(SeekableTree):
    knows_sizes = True

    def __init__(self, source: Source, file_name: str) -> None:
        self.location, self.store = source.location, source.store
        self.container = self.source = source
        self._is_wheel = file_name.lower().endswith(".whl")
        self._is_for_windows = file_name.lower().rpartition("-")[2].startswith("win")
        self._faults = archive.Faults()
        # Each member with its name, and the offset at which whatever follows it starts.
        self._members: dict[str, tuple[Record, str, int]] = {}
        try:
            self._index(read_directory(source))
        except LimitError as error:
            raise LimitError(f"{self.location} has {error}") from None
        except (BadZip, OSError, UnicodeDecodeError) as error:
            lookalike = findings.recognise_lookalike(source.head(findings.LOOKALIKE_HEAD_BYTES))
            why = f"{reason(error)}; if it was cut short, download it again"
            why = f"it {lookalike}" if lookalike else why
            raise TargetError(f"{self.location} does not open as a zip archive: {why}") from None
        self._nodes = dict.fromkeys(self._members, Node.FILE) | self._faults.nodes

    def _index(self, directory: Directory) -> None:
        records, has_spare_zip64 = directory.records, directory.has_spare_zip64
        if sum([record.size for record in records]) > limits.ARCHIVE_BYTES:
            raise LimitError(f"more than {limits.ARCHIVE_BYTES >> 30} GiB of content, which is the limit")
        starts = [record.offset for record in records] + [directory.offset]
        self._check_start(starts[0])
        for record, end in zip(records, starts[1:], strict=True):
            name = zip_format.header_name(record, self._is_wheel)
            room = end - record.offset - zip_format.HEADER_BYTES - record.packed
            if room < 0:
                raise LimitError(f"members that overlap ({name}), as a zip bomb has; do not unpack it")
            if room > len(record.name) and self._is_wheel and not has_spare_zip64:
                has_spare_zip64 = zip_format.has_spare_zip64(self.source.read_at, record, room)
            self._add(record, name, end)
        if has_spare_zip64 and self._is_wheel:
            self._faults.note(Finding("nonstandard", ".", _SPARE_ZIP64))

    def _check_start(self, start: int) -> None:
        if start == 4 and self.source.head(4) in magic.SPANNING_MARKERS:
            if self._is_wheel:
                message = (
                    "starts with the marker of a split zip, so uv refuses to install it; repack the wheel"
                )
                self._faults.note(Finding("nonstandard", ".", message))
        elif start:
            # A streaming installer reads from the first byte, and would find other members there.
            self._faults.note(Finding("unreadable", ".", "does not start with its first member"))

    def _add(self, record: Record, name: str, end: int) -> None:
        problem = None
        if record.extra:
            try:
                name = zip_format.agreed_name(record, name, self._is_wheel)
            except OSError as error:
                problem = error
        path, is_safe = archive.member_path(name.replace("\\", "/"))
        path = path or "."
        if not is_safe:
            self._faults.outside(path)
        elif stat.S_ISLNK(record.mode):
            self._faults.link_anywhere(path)
        elif problem:
            self._faults.refuse(unreadable(path, problem))
        elif name.endswith(("/", "\\")):
            self._check_folder(path, record, name, end)
        else:
            if path in self._members:
                self._faults.twice(path)
            self._members[path] = (record, name, end)
        if is_safe and self._is_wheel and "\\" in name:
            message = "has a backslash in its name, which only some installers take for a separator"
            self._faults.note(Finding("nonstandard" if self._is_for_windows else "conflict", path, message))

    def _check_folder(self, path: str, record: Record, name: str, end: int) -> None:
        try:
            if record.size or any(zip_format.member_chunks(self.source.read_at, record, name, end)):
                raise OSError("it is a folder entry that holds data")
        except OSError as error:
            self._faults.refuse(unreadable(path, error))

    def wraps_conda(self) -> bool:
        """Whether it holds what a `.conda` package does, and nothing else."""
        return (
            len(self._nodes) <= 3 and re.fullmatch(_CONDA_MEMBERS, "/".join(sorted(self._nodes))) is not None
        )

    def whole(self, path: str) -> bytes | None:
        return b"".join(self.chunks(path)) if self.size(path) < SMALL_BYTES else None

    def chunks(self, path: str) -> Chunks:
        if path not in self._members:
            raise FileNotFoundError("no such member")
        return zip_format.member_chunks(self.source.read_at, *self._members[path])

    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        """An archive is listed whole, whatever is asked."""
        return Inventory(self._nodes, self._faults.findings())

    def look(self, paths: Iterable[str]) -> Mapping[str, Node]:
        return {path: self._nodes[path] for path in paths if path in self._nodes}

    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        records = ((path, self._members[path][0]) for path in paths if path in self._members)
        # pip honours the execute bits only of a member whose mode says that it is a regular file.
        return {p: FileStatus(r.size, stat.S_ISREG(r.mode) and bool(r.mode & 0o111)) for p, r in records}

    def real(self, path: str) -> str:
        return f"/{path}"

    def resolve(self, path: str) -> str | None:
        return path

    def size(self, path: str) -> int:
        return self._members[path][0].size if path in self._members else 0

    def close(self) -> None:
        self.source.close()
