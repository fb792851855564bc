"""What every tree of files can be asked. Stages ask for many files at once, and it chooses the order."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Set
from enum import Enum
from typing import NamedTuple, Protocol

from kernelsum.core.findings import Finding
from kernelsum.hashing.engine import Engine, Measurements, Plan


class Node(Enum):
    """What a path is, after following links."""

    FILE = "a regular file"
    FOLDER = "a folder"
    FOLDER_LINK = "a link to a folder"
    BROKEN_LINK = "a broken link"
    SPECIAL = "a FIFO, socket or device"
    # No tree gives this. A target puts it in the place of a folder that is judged as one thing.
    UNOPENED = "a folder that was not opened"
    # The tree has a finding of its own for the path, which is never opened.
    FAULTY = "faulty"

    def not_a_file(self) -> str:
        return f"is {self.value}, not a regular file"


FOLDERS = (Node.FOLDER, Node.FOLDER_LINK)


class Inventory(NamedTuple):
    """What a listing found, and what was wrong with it."""

    nodes: Mapping[str, Node]
    faults: tuple[Finding, ...] = ()


class Status(NamedTuple):
    size: int
    # None where the tree does not say.
    is_executable: bool | None = None


class Container(Protocol):
    """The bytes of an archive itself: the very ones that its members come from."""

    def digest(self, algorithm: str) -> bytes: ...
    def whole(self) -> bytes: ...


class Tree(ABC):
    """Files by POSIX path, with "" for the root. A path may start with `..` where there is a folder above."""

    # The root as the user would write it.
    location: str
    # The archive or image that holds the files, or "" for this machine's own disk.
    store: str = ""
    # Only a package archive has one. All that it holds gets installed, so nothing in it is a cache.
    container: Container | None = None

    @abstractmethod
    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        """What the folders hold, and those of `also` that exist. Folders in `skip` are left out whole.

        A link to a folder is entered, and is then a folder, only if it is one of `folders` or lies on the
        way to one of `also`, and never if it leads to an ancestor.
        """

    @abstractmethod
    def look(self, paths: Iterable[str]) -> Mapping[str, Node]:
        """Those of the paths that exist, without listing their folders."""

    @abstractmethod
    def status(self, paths: Iterable[str]) -> Mapping[str, Status]:
        """For those of the paths that lead to a regular file."""

    @abstractmethod
    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        """Each regular file's first `limit` bytes, one file at a time, in the tree's own order."""

    @abstractmethod
    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        """The sizes and digests of regular files. An error is kept for its file and stops no other."""

    @abstractmethod
    def real(self, path: str) -> str:
        """A path's absolute POSIX name in its store, once links are followed."""

    @abstractmethod
    def resolve(self, path: str) -> str | None:
        """Where a path leads once links are followed, or None if that is outside the tree's reach."""

    def link_text(self, path: str) -> str | None:
        """What a symbolic link says. None for anything else."""
        return None

    def at(self, folder: str, *, reach: str = "") -> "Tree":
        """The tree whose root is that folder, which may be absolute. Its reach ends at its path `reach`."""
        raise NotImplementedError(f"{self.location} is read whole")

    def locate(self, path: str) -> str | None:
        """Where a path is on this machine's disk, if other programs can open it there."""
        return None

    def history(self, path: str) -> str | None:
        """A clause that says what last wrote or removed a path, if the tree knows."""
        return None

    def close(self) -> None:
        """Release what the tree holds open."""

    def children(self, folder: str) -> Mapping[str, Node]:
        return {path: node for path, node in self.list([folder], deep=False).nodes.items() if path != folder}

    def node(self, path: str) -> Node | None:
        return self.look([path]).get(path)

    def head(self, path: str, limit: int) -> bytes:
        """One file's first `limit` bytes. Raises OSError."""
        ((_, data),) = self.read([path], limit)
        if isinstance(data, OSError):
            raise data
        return data
