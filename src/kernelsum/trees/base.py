"""The interface of a tree of files, and the parts of it that several kinds of tree share.

A stage asks a tree about many files at once, so that the tree can choose the cheapest order.
"""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext, suppress
from enum import Enum
from itertools import filterfalse
from types import MappingProxyType
from typing import NamedTuple, Protocol

from kernelsum.core import paths
from kernelsum.core.findings import Finding, unreadable
from kernelsum.hashing.engine import Engine, Measurements, hash_files
from kernelsum.hashing.schedule import Plan
from kernelsum.system.threads import Chunks
from kernelsum.system.waiting import NO_OVERLAP, Overlap


class Node(Enum):
    """What a path is, after following links."""

    FILE = "a regular file"
    FOLDER = "a folder"
    FOLDER_LINK = "a link to a folder"
    BROKEN_LINK = "a broken link"
    SPECIAL = "a FIFO, socket or device"
    # No tree returns this. A target uses it for a folder that is judged as one thing, without its content.
    UNOPENED = "a folder that was not opened"
    # The tree reports a finding for the path, and the path is never opened.
    FAULTY = "faulty"

    def not_a_file(self) -> str:
        """Return the message for a path that is this kind of node but should be a regular file."""
        return f"is {self.value}, not a regular file"


FOLDERS = (Node.FOLDER, Node.FOLDER_LINK)


class Inventory(NamedTuple):
    """The paths that a listing found, and the problems that it met."""

    nodes: Mapping[str, Node]
    faults: tuple[Finding, ...] = ()


class FolderListing(NamedTuple):
    """The paths that lie directly in one folder."""

    nodes: Mapping[str, Node]
    # Links to folders are not among these.
    subfolders: Sequence[str]
    faults: Sequence[Finding] = ()


class FileStatus(NamedTuple):
    """What a tree knows of a regular file without reading it."""

    size: int
    # Whether the owner may execute the file, which no umask changes. None if the tree records no permissions.
    is_executable: bool | None = None


class ImageConfiguration(NamedTuple):
    """Where and how an image's programs run. A field that the image does not give is empty."""

    # As in `linux/arm64`.
    platform: str = ""
    variables: Mapping[str, str] = MappingProxyType({})
    working_folder: str = ""
    # As `USER[:GROUP]`.
    user: str = ""


class Container(Protocol):
    """The bytes of an archive itself. They are the same bytes that its members are read from."""

    def digest(self, algorithm: str) -> bytes: ...
    def read_all(self) -> bytes: ...


class Tree(ABC):
    """Files by POSIX path, with "" for the root. A path may start with `..` if there is a folder above."""

    # The root, as the user would write it.
    location: str
    # The archive or image that holds the files, or "" for this machine's own disk.
    store: str = ""
    # Only a package archive has a container. All its members get installed, so none of them is a cache.
    container: Container | None = None
    # How many requests may be in flight when they prove slow. Only a tree on disk has a use for that.
    overlap: Overlap = NO_OVERLAP
    # This is empty unless the tree is a saved image, or a folder in one.
    image_configuration = ImageConfiguration()
    # Whether the tree is an image from whose layers two container runtimes would make different files.
    has_disputes = False

    @abstractmethod
    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        """List the content of `folders`, and the paths in `also` that exist.

        With `deep`, subfolders are listed too. A folder in `skip` is left out with all that it holds.

        A link to a folder is entered only if it is one of `folders` or lies on the way to a path in `also`,
        and never if it leads to one of its own ancestors. An entered link is listed as a folder.
        """

    @abstractmethod
    def look(self, paths: Iterable[str]) -> Mapping[str, Node]:
        """Return the node of each path that exists, without listing any folder."""

    @abstractmethod
    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        """Return the status of each path that leads to a regular file."""

    @abstractmethod
    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        """Yield each path with its file's first `limit` bytes or its error, in the tree's own order."""

    @abstractmethod
    def stream(self, paths: Iterable[str]) -> Iterator[tuple[str, Chunks]]:
        """Yield each path with its file's chunks, in the tree's own order. Reading them raises OSError.

        The chunks cannot be read once the next file is taken, and nothing holds them to an earlier digest.
        """

    @abstractmethod
    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        """Hash the regular files that a plan names. An error is recorded for its file and stops no other."""

    @abstractmethod
    def real(self, path: str) -> str:
        """Return the absolute POSIX path in the tree's store that a path leads to, after following links."""

    @abstractmethod
    def resolve(self, path: str) -> str | None:
        """Return the path in this tree that a path leads to, or None if links lead out of the tree."""

    def hashing_ahead(self, listed: Plan, engine: Engine) -> AbstractContextManager[None]:
        """Return a context in which the tree may hash listed files as it finds them, for `measure` to use."""
        return nullcontext()

    def link_text(self, path: str) -> str | None:
        """Return the target of a symbolic link as it is written, or None if the path is not a link."""
        return None

    def links(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the target of each of the paths that is a symbolic link."""
        candidates = [*paths]
        targets = self.overlap.map(self.link_text, candidates)
        return {path: target for path, target in zip(candidates, targets, strict=True) if target is not None}

    def at(self, folder: str, *, reach: str = "") -> Tree:
        """Return the tree whose root is `folder`, which may be an absolute path.

        `reach` is a folder relative to the new root. `resolve` treats a link that leaves that folder as
        outside the tree.
        """
        raise NotImplementedError(f"{self.location} is read whole")

    def locate(self, path: str) -> str | None:
        """Return where other programs can open a path on this machine's disk, or None if they cannot."""
        return None

    def history(self, path: str) -> str | None:
        """Return a clause that says what last wrote or removed a path, or None if the tree does not know."""
        return None

    def close(self) -> None:
        """Release the files that the tree holds open."""

    def children(self, folder: str) -> Mapping[str, Node]:
        """Return the nodes that lie directly in a folder."""
        nodes = self.list([folder], deep=False).nodes
        return {path: node for path, node in nodes.items() if path != folder}

    def node(self, path: str) -> Node | None:
        """Return the node of one path, or None if the path does not exist."""
        return self.look([path]).get(path)

    def head(self, path: str, limit: int) -> bytes:
        """Return the first `limit` bytes of one file. Raises OSError."""
        ((_, data),) = self.read([path], limit)
        if isinstance(data, OSError):
            raise data
        return data


class SeekableTree(Tree):
    """A tree that can open any file at any time, as a folder or a zip can and a tar cannot."""

    # Whether `size` answers without a system call.
    knows_sizes = False
    # The absolute prefix with which a child process can open this tree's paths, or None if there is none.
    disk_prefix: str | None = None

    @abstractmethod
    def read_small(self, path: str) -> bytes | None:
        """Return the bytes of a small regular file, or None to leave the path to `chunks`. Raises OSError."""

    @abstractmethod
    def chunks(self, path: str) -> Chunks:
        """Return a regular file's bytes in bounded chunks. Both the call and the iteration raise OSError."""

    @abstractmethod
    def size(self, path: str) -> int:
        """Return the size of a file, or 0 if it cannot be found out."""

    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        for path in paths:
            pieces = []
            remaining = limit
            try:
                for chunk in self.chunks(path):
                    # A file of exactly `limit` bytes is read to its end, where a zip checks the CRC.
                    if len(chunk) > remaining:
                        pieces.append(chunk[:remaining])
                        break
                    pieces.append(chunk)
                    remaining -= len(chunk)
            except OSError as error:
                yield path, error.with_traceback(None)
            else:
                yield path, b"".join(pieces)

    def stream(self, paths: Iterable[str]) -> Iterator[tuple[str, Chunks]]:
        for path in paths:
            yield path, self._chunks_when_read(path)

    def _chunks_when_read(self, path: str) -> Chunks:
        """Yield a file's chunks. A failure to open the file is thus raised to whoever reads them."""
        yield from self.chunks(path)

    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        return hash_files(self, plan, engine)


class WalkedTree(Tree):
    """A tree that has folders and links, and is listed one folder at a time."""

    # The real path of the root, with a slash at its end.
    _root: str
    # The real path of the folder outside which `resolve` returns None.
    _boundary: str

    @abstractmethod
    def _list_folder(self, folder: str) -> FolderListing:
        """List what lies directly in a folder. Raises OSError."""

    @abstractmethod
    def _probe(self, path: str) -> Node | None:
        """Return the node of a path, or None if the path does not exist. Raises OSError."""

    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        walk = _Walk(self, skip)
        # Outer folders come first, so that listing one never turns an entered link back into a link.
        for folder in sorted(folders, key=len):
            if not folder or walk.probe(folder) in FOLDERS:
                walk.enter(folder, deep=deep)
        for path in sorted(filterfalse(walk.nodes.__contains__, also)):
            walk.find(path)
        return Inventory(walk.nodes, tuple(walk.faults))

    def look(self, paths: Iterable[str]) -> Mapping[str, Node]:
        walk = _Walk(self, frozenset())
        distinct_paths = list(dict.fromkeys(paths))
        nodes = self.overlap.map(walk.probe, distinct_paths)
        return {path: node for path, node in zip(distinct_paths, nodes, strict=True) if node is not None}

    def resolve(self, path: str) -> str | None:
        real = self.real(path)
        if not _is_within(real, self._boundary):
            return None
        return paths.path_from(self._root, real)


class _Walk:
    """A listing of a `WalkedTree` that is in progress."""

    def __init__(self, tree: WalkedTree, skip: Set[str]) -> None:
        self._tree = tree
        self._skip = skip
        self._listed_folders: set[str] = set()
        self._absent_folders: set[str] = set()
        self.nodes: dict[str, Node] = {}
        self.faults: list[Finding] = []

    def probe(self, path: str) -> Node | None:
        """Add one path to the listing if it exists, and return its node."""
        if path not in self.nodes:
            try:
                node = self._tree._probe(path)
            except OSError as error:
                self._record_error(path, error)
            else:
                if node is not None:
                    self.nodes[path] = node
        return self.nodes.get(path)

    def enter(self, folder: str, *, deep: bool) -> bool:
        """Add the content of a folder. Return False, and add nothing, for a link to one of its ancestors."""
        if self.nodes.get(folder) is Node.FOLDER_LINK:
            if self._leads_to_an_ancestor(folder):
                return False
            self.nodes[folder] = Node.FOLDER
        # The folders of one level are listed together, so that their requests can overlap.
        level = [folder]
        while level:
            level = list(filterfalse(self._listed_folders.__contains__, level))
            listings = self._tree.overlap.map(self._try_to_list, level)
            next_level: list[str] = []
            for path, listing in zip(level, listings, strict=True):
                next_level += self._add_folder(path, listing)
            level = next_level if deep else []
        return True

    def find(self, path: str) -> None:
        """Add a path that the listed folders did not show, and enter any links on the way to it."""
        if paths.parent(path) in self._absent_folders:
            return
        ancestors = list(paths.ancestors(path))
        if not ancestors:
            return
        # A folder's listing is final. Probing would hide a rename on a case-insensitive disk.
        parent = ancestors[0]
        if parent in self._listed_folders:
            return
        for folder in reversed(ancestors):
            if self.nodes.get(folder) is Node.FOLDER_LINK and not self.enter(folder, deep=True):
                return
        if parent in self._listed_folders:
            return
        if self.probe(path) is None and parent not in self.nodes:
            self._note_if_absent(parent)

    def _leads_to_an_ancestor(self, link: str) -> bool:
        target = self._tree.real(link)
        return any(_is_within(self._tree.real(ancestor), target) for ancestor in paths.ancestors(link))

    def _try_to_list(self, folder: str) -> FolderListing | OSError:
        try:
            return self._tree._list_folder(folder)
        except OSError as error:
            return error

    def _add_folder(self, folder: str, listing: FolderListing | OSError) -> Sequence[str]:
        """Add what lies directly in a folder. Return the subfolders that are not skipped."""
        if isinstance(listing, OSError):
            self._record_error(folder, listing)
            return ()
        nodes, subfolders, faults = listing
        self._listed_folders.add(folder)
        self.nodes.update(nodes)
        self.faults += faults
        if self._skip.isdisjoint(subfolders):
            return subfolders
        for skipped in self._skip & set(subfolders):
            del self.nodes[skipped]
        return [path for path in subfolders if path not in self._skip]

    def _note_if_absent(self, folder: str) -> None:
        """Remember a folder that does not exist, to save probing each file that it should have held."""
        with suppress(OSError):
            if self._tree._probe(folder) is None:
                self._absent_folders.add(folder)

    def _record_error(self, path: str, error: OSError) -> None:
        path = path or "."
        self.nodes[path] = Node.FAULTY
        self.faults.append(unreadable(path, error))


def _is_within(real: str, folder: str) -> bool:
    """Tell whether a real path is `folder` itself, or lies below it."""
    return posixpath.join(real, "").startswith(posixpath.join(folder, ""))
