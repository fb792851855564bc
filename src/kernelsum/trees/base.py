"""What every tree of files can be asked. Stages ask for many files at once, and it chooses the order."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from itertools import filterfalse
from typing import NamedTuple, Protocol

from kernelsum.core import paths
from kernelsum.core.findings import Finding, unreadable
from kernelsum.hashing.engine import Engine, Measurements, Plan, hash_files
from kernelsum.system.threads import Chunks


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


class FileStatus(NamedTuple):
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
    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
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


# Trees that can open any file at any time, as a folder and a zip can and a stream cannot.


class SeekableTree(Tree):
    # Whether `size` costs no system call.
    knows_sizes = False
    # What makes a path into a place that another process can open, if anything does.
    lead: str | None = None

    @abstractmethod
    def whole(self, path: str) -> bytes | None:
        """A small regular file's bytes, or None to leave it to `chunks`. Raises OSError."""

    @abstractmethod
    def chunks(self, path: str) -> Chunks:
        """A regular file's bytes, in bounded pieces. The call and the iteration both raise OSError."""

    @abstractmethod
    def size(self, path: str) -> int:
        """A file's size, or 0 if it cannot be had."""

    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        for path in paths:
            pieces, room = [], limit
            try:
                for chunk in self.chunks(path):
                    pieces.append(chunk[:room] if len(chunk) > room else chunk)
                    room -= len(chunk)
                    if room < 0:
                        break
            except OSError as error:
                yield path, error.with_traceback(None)
            else:
                yield path, b"".join(pieces)

    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        return hash_files(self, plan, engine)


# Listing, for trees that have folders and links.


class FolderListing(NamedTuple):
    """What lies directly in one folder."""

    nodes: Mapping[str, Node]
    subfolders: Sequence[str]
    faults: Sequence[Finding] = ()


class WalkedTree(Tree):
    # The real paths, each ending in a slash, of the root and of the folder at which the tree's reach ends.
    _root: str
    _boundary: str

    @abstractmethod
    def _contents(self, folder: str) -> FolderListing:
        """Raises OSError."""

    @abstractmethod
    def _probe(self, path: str) -> Node | None:
        """None if nothing is there. Raises OSError."""

    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        walk = _Walk(self, skip)
        # Outer folders come first, so that listing one never turns an entered link back into a link.
        for folder in sorted(folders, key=len):
            if not folder or walk.probe(folder) in FOLDERS:
                walk.enter(folder, deep=deep)
        for path in sorted(filterfalse(walk.nodes.__contains__, also)):
            walk.reach(path)
        return Inventory(walk.nodes, tuple(walk.faults))

    def look(self, paths: Iterable[str]) -> Mapping[str, Node]:
        walk = _Walk(self, frozenset())
        for path in paths:
            walk.probe(path)
        return walk.nodes

    def resolve(self, path: str) -> str | None:
        real = self.real(path)
        return paths.seen_from(self._root, real) if _within(real, self._boundary) else None


def _within(real: str, folder: str) -> bool:
    return posixpath.join(real, "").startswith(posixpath.join(folder, ""))


class _Walk:
    """One listing, while it grows."""

    def __init__(self, tree: WalkedTree, skip: Set[str]) -> None:
        self._tree, self._skip = tree, skip
        self.nodes: dict[str, Node] = {}
        self.faults: list[Finding] = []
        self._listed: set[str] = set()
        self._absent: set[str] = set()

    def probe(self, path: str) -> Node | None:
        if path not in self.nodes:
            try:
                if node := self._tree._probe(path):
                    self.nodes[path] = node
            except OSError as error:
                self._fault(path, error)
        return self.nodes.get(path)

    def enter(self, folder: str, *, deep: bool) -> bool:
        if self.nodes.get(folder) is Node.FOLDER_LINK:
            real = self._tree.real(folder)
            if any(_within(self._tree.real(above), real) for above in paths.ancestors(folder)):
                return False
            self.nodes[folder] = Node.FOLDER
        pending = [folder]
        while pending:
            subfolders = self._add(pending.pop())
            if deep:
                pending += subfolders
        return True

    def _add(self, folder: str) -> Sequence[str]:
        if folder in self._listed:
            return ()
        try:
            nodes, subfolders, faults = self._tree._contents(folder)
        except OSError as error:
            self._fault(folder, error)
            return ()
        self._listed.add(folder)
        self.nodes.update(nodes)
        self.faults += faults
        if self._skip.isdisjoint(subfolders):
            return subfolders
        for skipped in self._skip & set(subfolders):
            del self.nodes[skipped]
        return [path for path in subfolders if path not in self._skip]

    def reach(self, path: str) -> None:
        if paths.parent(path) in self._absent:
            return
        # A folder's listing is the last word, or a case-insensitive disk would hide a rename.
        above = list(paths.ancestors(path))
        if not above or above[0] in self._listed:
            return
        links = (folder for folder in reversed(above) if self.nodes.get(folder) is Node.FOLDER_LINK)
        if all(self.enter(link, deep=True) for link in links) and above[0] not in self._listed:
            self._probe_in(above[0], path)

    def _probe_in(self, folder: str, path: str) -> None:
        """A folder that is gone answers for all the other files that it should have held."""
        if self.probe(path) is None and folder not in self.nodes:
            with suppress(OSError):
                if self._tree._probe(folder) is None:
                    self._absent.add(folder)

    def _fault(self, path: str, error: OSError) -> None:
        self.nodes[path or "."] = Node.FAULTY
        self.faults.append(unreadable(path or ".", error))
