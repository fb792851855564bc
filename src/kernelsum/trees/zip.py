"""A wheel or zip as a tree. Its members are read in place, and nothing is unpacked."""

import re
import stat
from collections.abc import Iterable, Mapping, Set

from kernelsum.core import findings, limits, paths
from kernelsum.core.findings import Finding, unreadable
from kernelsum.errors import LimitError, TargetError, describe_error
from kernelsum.hashing.small import SMALL_BYTES
from kernelsum.system.threads import Chunks
from kernelsum.trees import archive, magic, zip_format, zip_member
from kernelsum.trees.archive import Source
from kernelsum.trees.base import FileStatus, Inventory, Node, SeekableTree
from kernelsum.trees.zip_format import BadZip, Directory, Record

# The names of a `.conda` package's members, sorted and joined with slashes.
_CONDA_MEMBERS = r"info-([^/]+)\.tar\.zst/(?:metadata\.json/)?pkg-\1\.tar\.zst"
_MOST_CONDA_MEMBERS = 3
_SPANNING_MARKER_BYTES = 4

_SPARE_ZIP64 = "has a ZIP64 field that no size asks for, so uv refuses to install it; repack the wheel"
_SPANNING_MARKER = "starts with the marker of a split zip, so uv refuses to install it; repack the wheel"
_BACKSLASH = "has a backslash in its name, which only some installers take for a separator"

# A member's directory record, its decoded name, and the offset of whatever follows it in the archive.
_Member = tuple[Record, str, int]


class ZipTree(SeekableTree):
    """A zip archive. Opening it reads and checks its directory; a member is checked when it is read."""

    knows_sizes = True

    def __init__(self, source: Source, file_name: str) -> None:
        """Open a zip. `file_name` tells whether it is a wheel. Raises TargetError or LimitError."""
        self.location = source.location
        self.store = source.store
        self.source = source
        self.container = source
        file_name = file_name.lower()
        platform_tag = file_name.rpartition("-")[2]
        self._is_wheel = file_name.endswith(".whl")
        self._is_for_windows = platform_tag.startswith("win")
        self._faults = archive.MemberFaults()
        self._members: dict[str, _Member] = {}
        try:
            self._add_members(zip_format.read_directory(source))
        except LimitError as error:
            raise LimitError(f"{self.location} has {error}") from None
        except (BadZip, OSError, UnicodeDecodeError) as error:
            cause = _why_not_a_zip(source, error)
            raise TargetError(f"{self.location} does not open as a zip archive: {cause}") from None
        self._nodes = dict.fromkeys(self._members, Node.FILE)
        # A refused path stays faulty even if a sound member has the same path.
        self._nodes.update(self._faults.nodes)

    def _add_members(self, directory: Directory) -> None:
        """Check how the members are laid out in the archive, and add each one."""
        records = directory.records
        if sum([record.size for record in records]) > limits.ARCHIVE_BYTES:
            raise LimitError(f"more than {limits.ARCHIVE_BYTES >> 30} GiB of content, which is the limit")
        offsets = [record.offset for record in records]
        offsets.append(directory.offset)
        self._check_first_offset(offsets[0])

        has_spare_zip64 = directory.has_spare_zip64
        for record, end in zip(records, offsets[1:], strict=True):
            name = zip_format.header_name(record, self._is_wheel)
            # What is left for the local header's name and extra fields, and for a data descriptor.
            variable_bytes = end - record.offset - zip_member.HEADER_BYTES - record.compressed_size
            if variable_bytes < 0:
                raise LimitError(f"members that overlap ({name}), as a zip bomb has; do not unpack it")
            if variable_bytes > len(record.name) and self._is_wheel and not has_spare_zip64:
                has_spare_zip64 = zip_member.has_spare_zip64(self.source.read_at, record, variable_bytes)
            self._add_member(record, name, end)
        self._refuse_members_under_files()
        if has_spare_zip64 and self._is_wheel:
            self._faults.note(Finding("nonstandard", ".", _SPARE_ZIP64))

    def _refuse_members_under_files(self) -> None:
        """Refuse each member whose folder is itself a member, since no tool can unpack both."""
        folders = {path.rpartition("/")[0] for path in self._members}
        file_above = {folder: paths.nearest_enclosing(folder, self._members) for folder in folders}
        if not any(file_above.values()):
            return
        for path in self._members:
            file = file_above[paths.parent(path)]
            if file:
                self._faults.refuse_under_file(path, file)

    def _check_first_offset(self, offset: int) -> None:
        """Report any bytes that come before the first member."""
        if offset == 0:
            return
        if offset == _SPANNING_MARKER_BYTES and self.source.head(offset) in magic.SPANNING_MARKERS:
            if self._is_wheel:
                self._faults.note(Finding("nonstandard", ".", _SPANNING_MARKER))
            return
        # A streaming installer reads from the first byte, and could find other members there.
        self._faults.note(Finding("unreadable", ".", "does not start with its first member"))

    def _add_member(self, record: Record, name: str, end: int) -> None:
        """Add a member under its normalised path, or record why it is refused."""
        name_error = None
        if record.extra:
            try:
                name = zip_format.apply_unicode_path(record, name, self._is_wheel)
            except OSError as error:
                name_error = error
        path, is_safe = archive.member_path(name.replace("\\", "/"))
        path = path or "."
        if not is_safe:
            self._faults.refuse_outside(path)
            return

        if stat.S_ISLNK(record.mode):
            self._faults.refuse_unchecked_link(path)
        elif name_error:
            self._faults.refuse(unreadable(path, name_error))
        elif name.endswith(("/", "\\")):
            self._check_folder_entry(path, record, name, end)
        else:
            if path in self._members:
                self._faults.note_duplicate(path)
            self._members[path] = (record, name, end)

        if self._is_wheel and "\\" in name:
            # On Windows, every installer takes a backslash for a separator.
            self._faults.note(
                Finding("nonstandard" if self._is_for_windows else "conflict", path, _BACKSLASH)
            )

    def _check_folder_entry(self, path: str, record: Record, name: str, end: int) -> None:
        """Refuse a folder entry that holds data or has a bad local header. Nothing reads it later."""
        try:
            if record.size or any(zip_member.member_chunks(self.source.read_at, record, name, end)):
                raise OSError("it is a folder entry that holds data")
        except OSError as error:
            self._faults.refuse(unreadable(path, error))

    def is_conda_package(self) -> bool:
        """Tell whether the zip holds the members of a `.conda` package, and nothing else."""
        if len(self._nodes) > _MOST_CONDA_MEMBERS:
            return False
        names = "/".join(sorted(self._nodes))
        return re.fullmatch(_CONDA_MEMBERS, names) is not None

    def read_small(self, path: str) -> bytes | None:
        if self.size(path) >= SMALL_BYTES:
            return None
        return b"".join(self.chunks(path))

    def chunks(self, path: str) -> Chunks:
        if path not in self._members:
            raise FileNotFoundError("no such member")
        record, name, end = self._members[path]
        return zip_member.member_chunks(self.source.read_at, record, name, end)

    def size(self, path: str) -> int:
        if path not in self._members:
            return 0
        record, _, _ = self._members[path]
        return record.size

    def offset_of(self, path: str) -> int:
        """Return where a member's local header starts."""
        record, _, _ = self._members[path]
        return record.offset

    def crc(self, path: str) -> int | None:
        """Return the CRC that the directory declares for a member, or None if there is no such member."""
        if path not in self._members:
            return None
        record, _, _ = self._members[path]
        return record.crc

    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        """List every member and every fault, whatever is asked, because all of an archive gets unpacked."""
        return Inventory(self._nodes, self._faults.findings())

    def look(self, paths: Iterable[str]) -> Mapping[str, Node]:
        return {path: self._nodes[path] for path in paths if path in self._nodes}

    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        statuses = {}
        for path in paths:
            if path in self._members:
                record, _, _ = self._members[path]
                # pip honours the execute bits only of a member whose mode says that it is a regular file.
                is_executable = stat.S_ISREG(record.mode) and bool(record.mode & 0o111)
                statuses[path] = FileStatus(record.size, is_executable)
        return statuses

    def real(self, path: str) -> str:
        return f"/{path}"

    def resolve(self, path: str) -> str | None:
        return path

    def close(self) -> None:
        self.source.close()


def _why_not_a_zip(source: Source, error: Exception) -> str:
    """Return the likely reason why a file did not open, such as that it is an HTML page."""
    lookalike = findings.recognise_lookalike(source.head(findings.LOOKALIKE_HEAD_BYTES))
    if lookalike:
        return f"it {lookalike}"
    return f"{describe_error(error)}; if it was cut short, download it again"
