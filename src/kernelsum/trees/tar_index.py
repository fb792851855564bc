"""What is remembered of a tar's members: an entry for each, and the bytes of those likely to be read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernelsum.core import limits, paths
from kernelsum.errors import LimitError
from kernelsum.trees.base import Node
from kernelsum.trees.rooted import NodeOrLink
from kernelsum.trees.tar_headers import Extents

# Layers count from 1. The members of a tar that is not part of an image have this number.
NO_LAYER = 0

# Each kind of file has its own budget, so that an early flood of one kind leaves room for the others.
_REQUESTED_FILES_BYTES = 48 << 20
_SMALL_FILES_BYTES = 8 << 20
_PYTHON_FILES_BYTES = 24 << 20
_LARGEST_SMALL_FILE = 16 << 10
_LARGEST_PYTHON_FILE = 256 << 10
_SMALL_FILES_FOLDERS = ("bin", "Scripts", ".dist-info", ".egg-info", "site-packages", "dist-packages")
_OVERHEAD_BYTES_PER_FILE = 48


@dataclass(frozen=True, eq=False)
class TarStream:
    """The stored bytes of one tar: a whole archive, half of a conda package, or an image's layer."""

    name: str
    # Returns the chunks from an offset. The offset is always 0 unless `can_seek` is true.
    chunks_from: Callable[[int], Iterable[bytes]]
    size: int
    can_seek: bool = True
    # Where the stream starts in a compressed file that holds several. Reading streams in this order
    # inflates that file only once.
    position: int = 0


@dataclass(slots=True, eq=False)
class Entry:
    """What is at one path. An image can have a million entries, hence the slots."""

    kind: NodeOrLink
    # The number of the layer that wrote the entry.
    layer: int

    def has_same_content(self, other: Entry) -> bool:
        """Tell whether two entries are alike, whichever layers wrote them."""
        return self.kind == other.kind


@dataclass(slots=True, eq=False)
class FileEntry(Entry):
    """A regular file, and where to find its data."""

    stream: TarStream
    # Where the data starts in the decompressed tar.
    offset: int
    size: int
    # None unless the file is sparse.
    extents: Extents | None
    is_executable: bool
    sha256: bytes = b""
    # None unless the bytes were kept in memory.
    data: bytes | None = None

    def has_same_content(self, other: Entry) -> bool:
        if not isinstance(other, FileEntry):
            return False
        return self.sha256 == other.sha256 and self.is_executable == other.is_executable


class HardLink(NamedTuple):
    """A member that repeats an earlier one. It enters the index as a copy of that member's entry."""

    target: str


class TarIndex:
    """The entries of one or more tars, by folder.

    Every path here is a real path: it starts at the root and passes through no link.
    """

    def __init__(self) -> None:
        self.folders: dict[str, dict[str, Entry]] = {"": {}}
        self._entry_count = 0
        self._name_bytes = 0

    def get(self, path: str) -> Entry | None:
        folder, _, name = path.rpartition("/")
        if folder not in self.folders:
            return None
        return self.folders[folder].get(name)

    def kind(self, path: str) -> NodeOrLink | None:
        entry = self.get(path)
        return entry.kind if entry else None

    def kinds(self, folder: str) -> Iterator[tuple[str, NodeOrLink]]:
        """Yield the name and kind of each entry that lies directly in a folder."""
        return ((name, entry.kind) for name, entry in self.folders[folder].items())

    def count_entry(self, name_bytes: int) -> None:
        """Count a member, or a folder that a member's name implies, against the limits."""
        self._entry_count += 1
        self._name_bytes += name_bytes
        limits.check_entries(self._entry_count)
        if self._name_bytes > limits.ALL_NAMES_BYTES:
            raise LimitError(f"more than {limits.ALL_NAMES_BYTES >> 20} MiB of names, which is the limit")

    def make_folders(self, path: str, layer: int) -> str | None:
        """Make a folder and its ancestors. If a file or link is in the way, return its path instead."""
        absent = []
        while path not in self.folders:
            absent.append(path)
            path = paths.parent(path)
        if absent and self.get(absent[-1]):
            return absent[-1]
        for folder in reversed(absent):
            self.count_entry(len(folder))
            self.put(paths.parent(folder), paths.base_name(folder), Entry(Node.FOLDER, layer))
        return None

    def put(self, folder: str, name: str, entry: Entry) -> None:
        """Put an entry into an existing folder, in place of any other. Only two folders are merged."""
        entries = self.folders[folder]
        if entry.kind is Node.FOLDER:
            self.folders.setdefault(paths.join(folder, name), {})
        elif name in entries:
            self.discard(paths.join(folder, name))
        entries[name] = entry

    def remove(self, path: str) -> Iterator[tuple[str, Iterable[str]]]:
        """Remove a path and all that is under it. Yield each folder that loses names, with those names."""
        parent, _, base_name = path.rpartition("/")
        del self.folders[parent][base_name]
        yield parent, (base_name,)
        pending = [path] if path in self.folders else []
        while pending:
            folder = pending.pop()
            entries = self.folders.pop(folder)
            pending += [f"{folder}/{name}" for name, entry in entries.items() if entry.kind is Node.FOLDER]
            yield folder, entries

    def discard(self, path: str) -> None:
        """Remove a path and all that is under it, if the path is there."""
        if self.get(path):
            # `remove` does its work as it is iterated.
            list(self.remove(path))

    def has_same_content(self, other: TarIndex) -> bool:
        """Tell whether another index has the same folders, links and files at the same paths."""
        if self.folders.keys() != other.folders.keys():
            return False
        for folder, entries in self.folders.items():
            other_entries = other.folders[folder]
            if entries.keys() != other_entries.keys():
                return False
            for name, entry in entries.items():
                other_entry = other_entries[name]
                if entry is not other_entry and not entry.has_same_content(other_entry):
                    return False
        return True


class KeepBudget:
    """The choice of files whose bytes stay in memory. Reading any other file costs one more pass."""

    def __init__(self, is_requested: Callable[[str], bool]) -> None:
        self._is_requested = is_requested
        self._bytes_left = {
            "requested": _REQUESTED_FILES_BYTES,
            "small": _SMALL_FILES_BYTES,
            "python": _PYTHON_FILES_BYTES,
        }

    def admit(self, path: str, size: int) -> bool:
        """Tell whether to keep a file, and if so charge it to a budget."""
        if self._is_requested(path):
            return self._charge("requested", size)
        folder = path.rpartition("/")[0]
        is_small = size <= _LARGEST_SMALL_FILE and folder.endswith(_SMALL_FILES_FOLDERS)
        if is_small and self._charge("small", size):
            return True
        if size <= _LARGEST_PYTHON_FILE and path.endswith((".py", ".pyc")):
            return self._charge("python", size)
        return False

    def _charge(self, budget: str, size: int) -> bool:
        """Take a file's size from a budget if it fits, and tell whether it did."""
        cost = size + _OVERHEAD_BYTES_PER_FILE
        if cost > self._bytes_left[budget]:
            return False
        self._bytes_left[budget] -= cost
        return True
