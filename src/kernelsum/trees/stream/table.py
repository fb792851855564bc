"""What a pass remembers of each member, by folder."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from kernelsum.core import limits, paths
from kernelsum.errors import LimitError
from kernelsum.trees.base import Node
from kernelsum.trees.links import Kind


@dataclass(frozen=True, eq=False)
class Part:
    """One tar: a whole archive, half of a conda package, or a layer."""

    name: str
    # Its bytes as they are stored, from an offset. Only a part that can seek is asked for any but 0.
    raw: Callable[[int], Iterable[bytes]]
    size: int
    can_seek: bool = True


@dataclass(slots=True, eq=False)
class Entry:
    """Anything but a regular file. An image can have a million of these and of files, hence the slots."""

    kind: Kind
    # The layer that wrote it, counted from 1.
    layer: int


@dataclass(slots=True, eq=False)
class File(Entry):
    part: Part
    # Where its data starts in the inflated tar.
    offset: int
    size: int
    # Only a sparse file has them.
    extents: tuple[tuple[int, int], ...] | None
    is_executable: bool
    sha256: bytes = b""
    data: bytes | None = None


class Table:
    """Its paths are real: they start at the root, and have no link on the way."""

    def __init__(self) -> None:
        self.folders: dict[str, dict[str, Entry]] = {"": {}}
        self._entries = self._name_bytes = 0

    def get(self, real: str) -> Entry | None:
        folder, _, name = real.rpartition("/")
        return self.folders[folder].get(name) if folder in self.folders else None

    def kind(self, real: str) -> Kind | None:
        entry = self.get(real)
        return entry.kind if entry else None

    def kinds(self, folder: str) -> Iterator[tuple[str, Kind]]:
        return ((name, entry.kind) for name, entry in self.folders[folder].items())

    def count(self, name_bytes: int) -> None:
        """Every member counts, and so does each folder that a member's name implies."""
        self._entries += 1
        self._name_bytes += name_bytes
        limits.check_entries(self._entries)
        if self._name_bytes > limits.ALL_NAMES_BYTES:
            raise LimitError(f"more than {limits.ALL_NAMES_BYTES >> 20} MiB of names, which is the limit")

    def make_folders(self, real: str, layer: int) -> str | None:
        """Make a folder and those above it. Returns the path of whatever else is in the way."""
        absent = []
        while real not in self.folders:
            absent.append(real)
            real = paths.parent(real)
        if absent and self.get(absent[-1]):
            return absent[-1]
        for folder in reversed(absent):
            self.count(len(folder))
            self.put(folder, Entry(Node.FOLDER, layer))
        return None

    def put(self, real: str, entry: Entry) -> None:
        """Its folder must exist. A folder over a folder keeps what that holds."""
        folder, _, name = real.rpartition("/")
        self.folders[folder][name] = entry
        if entry.kind is Node.FOLDER:
            self.folders.setdefault(real, {})

    def remove(self, real: str) -> Iterator[tuple[str, Iterable[str]]]:
        """Take out a path and all under it. Gives each folder that loses names, with those names."""
        folder, _, name = real.rpartition("/")
        del self.folders[folder][name]
        yield folder, (name,)
        pending = [real] if real in self.folders else []
        while pending:
            held = self.folders.pop(folder := pending.pop())
            pending += [f"{folder}/{name}" for name, entry in held.items() if entry.kind is Node.FOLDER]
            yield folder, held
