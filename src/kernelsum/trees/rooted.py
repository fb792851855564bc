"""Trees that have a root of their own, such as an image, and the following of links inside them.

The operating system cannot follow these links: they may be in a tar, and on disk an absolute link would
lead to the host's files. In this module, a real path is relative to the root and has no link on its way.
"""

import copy
import errno
import os
import posixpath
import stat
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple, Protocol

from kernelsum.core import paths
from kernelsum.core.findings import unreadable
from kernelsum.hashing.engine import Engine, Measurements
from kernelsum.hashing.schedule import Plan
from kernelsum.system.threads import Chunks
from kernelsum.system.waiting import Overlap
from kernelsum.trees.base import FileStatus, FolderListing, Node, SeekableTree, Tree, WalkedTree
from kernelsum.trees.folder import FolderTree

# What is at a path before links are followed. A string is the target of a symbolic link.
NodeOrLink = Node | str

# Linux gives up after the same number of links.
_MOST_LINKS = 40
# This keeps a chain of very long links from taking minutes.
_MOST_STEPS = 4096


class PathIndex(Protocol):
    """A record of what is at each real path below a root."""

    @property
    def folders(self) -> Container[str]:
        """The real paths that are known to be folders."""

    def kind(self, real: str) -> NodeOrLink | None:
        """Return what is at a real path, or None if nothing is. Raises OSError."""

    def kinds(self, folder: str) -> Iterable[tuple[str, NodeOrLink]]:
        """Yield the name and kind of each entry in a folder. Raises OSError."""


class ResolvedPath(NamedTuple):
    """The result of following the links in a path."""

    # Where the path leads. After a part that does not exist, it continues by name, as `realpath` does.
    real: str
    # What is there, or None if opening the path would fail.
    kind: NodeOrLink | None
    # The real path of each link that was followed.
    links: tuple[str, ...] = ()
    # Whether the path would have left the root, if the root were an ordinary folder.
    escapes: bool = False
    # Whether following was given up, after too many links or steps.
    loops: bool = False


def follow_links(index: PathIndex, path: str, *, last: bool = True) -> ResolvedPath:
    """Follow the links in a path. With `last` false, a link at its end is not followed. Raises OSError."""
    folder, _, name = path.rpartition("/")
    if folder not in index.folders or name in ("", ".", ".."):
        return _follow_each_part(index, "", path, last)
    # Most paths lie directly in a known folder, and need only one lookup.
    real = paths.join(folder, name)
    kind = index.kind(real)
    if last and isinstance(kind, str):
        return _follow_each_part(index, folder, name, last)
    return ResolvedPath(real, kind)


def _follow_each_part(index: PathIndex, start: str, path: str, follow_last: bool) -> ResolvedPath:
    """Follow a path from the real folder `start`, one part at a time, as the kernel does."""
    real = start
    kind: NodeOrLink | None = Node.FOLDER
    # A stack: the next part is the last.
    parts = path.split("/")[::-1]
    links: list[str] = []
    is_broken = False
    escapes = False
    for _ in range(_MOST_STEPS):
        if not parts:
            return ResolvedPath(real, None if is_broken else kind, tuple(links), escapes)
        name = parts.pop()
        # Only a folder can have more parts after it, even if they are `.` or `..`.
        if kind is not Node.FOLDER:
            is_broken = True
        if name in ("", "."):
            continue
        if name == "..":
            if not real:
                escapes = True
            real, kind = paths.parent(real), Node.FOLDER
            continue

        real = paths.join(real, name)
        kind = index.kind(real)
        if isinstance(kind, str) and (parts or follow_last):
            if len(links) == _MOST_LINKS:
                break
            links.append(real)
            target = kind
            parts += target.split("/")[::-1]
            if not target:
                is_broken = True
            if paths.is_absolute(target):
                escapes = True
            real = "" if target.startswith("/") else paths.parent(real)
            kind = Node.FOLDER
    return ResolvedPath(real, None, tuple(links), escapes, loops=True)


class RootedTree(WalkedTree):
    """A tree above whose root no path or link can lead, or a view of one folder of such a tree."""

    def __init__(self, index: PathIndex, location: str, store: str) -> None:
        self.location = location
        self.store = store
        self._path_index = index
        self._root = "/"
        self._boundary = "/"
        # A view's location is made of the root's location and the view's folder, with no link followed.
        self._label = location
        self._view_folder = "/"
        self._is_view = False

    def at(self, folder: str, *, reach: str = "") -> Tree:
        view_folder = posixpath.normpath(posixpath.join(self._view_folder, folder))
        view = copy.copy(self)
        view._is_view = True
        # `normpath` keeps two leading slashes.
        view._view_folder = "/" + view_folder.lstrip("/")
        view.location = f"{self._label}:{view._view_folder}"
        view._root = posixpath.join(self.real(folder), "")
        view._boundary = view.real(reach)
        return view

    def real(self, path: str) -> str:
        try:
            return f"/{self._follow(path).real}"
        except OSError:
            return posixpath.normpath(posixpath.join(self._root, path))

    def link_text(self, path: str) -> str | None:
        try:
            kind = self._follow(path, last=False).kind
        except OSError:
            return None
        return kind if isinstance(kind, str) else None

    def _follow(self, path: str, *, last: bool = True) -> ResolvedPath:
        """Follow a path that is absolute, or relative to this view. Raises OSError."""
        if not path.startswith("/"):
            path = self._root + path
        return follow_links(self._path_index, path[1:], last=last)

    def _real_file_path(self, path: str) -> str:
        """Return the real path of a regular file. Raises OSError if the path leads to anything else."""
        trail = self._follow(path)
        if trail.kind is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        if trail.kind is not Node.FILE:
            raise OSError("it is not a regular file")
        return trail.real

    def _probe(self, path: str) -> Node | None:
        kind = self._follow(path, last=False).kind
        if not isinstance(kind, str):
            return kind
        target_kind = self._follow(path).kind
        if not isinstance(target_kind, Node):
            return Node.BROKEN_LINK
        return Node.FOLDER_LINK if target_kind is Node.FOLDER else target_kind

    def _list_folder(self, folder: str) -> FolderListing:
        trail = self._follow(folder)
        if trail.kind is not Node.FOLDER:
            raise NotADirectoryError(errno.ENOTDIR, "it is not a folder")
        nodes = {}
        subfolders = []
        faults = []
        prefix = paths.join(folder, "")
        for name, kind in self._path_index.kinds(trail.real):
            path = prefix + name
            if not isinstance(kind, str):
                nodes[path] = kind
                if kind is Node.FOLDER:
                    subfolders.append(path)
                continue
            try:
                nodes[path] = self._probe(path) or Node.BROKEN_LINK
            except OSError as error:
                nodes[path] = Node.FAULTY
                faults.append(unreadable(path, error))
        return FolderListing(nodes, subfolders, faults)


class UnpackedTree(RootedTree, SeekableTree):
    """A root folder on disk. Each file is opened by its real path, so no link leads to the host."""

    def __init__(self, location: str, overlap: Overlap, *, disk_root: str | None = None) -> None:
        """Open the folder at `location`, or else at `disk_root`, with `location` as its name in reports.

        `disk_root` is not resolved. A process's root in /proc reads as a link to `/`, but leads elsewhere.
        """
        store = disk_root or os.path.realpath(location)
        self.overlap = overlap
        self._folder = FolderTree(store, overlap=overlap, is_resolved=True)
        self._disk_index = _DiskIndex(self._folder)
        # The views of this tree share these, so they are kept by the view's real root.
        self._plain_folders: dict[str, FolderTree] = {}
        super().__init__(self._disk_index, location, store)

    def _plain_folder(self) -> FolderTree:
        """Return this view as a plain folder, which hashes faster. It may get only paths with no link."""
        if self._root not in self._plain_folders:
            location = self._folder.locate(self._root[1:])
            self._plain_folders[self._root] = FolderTree(location, overlap=self.overlap, is_resolved=True)
        return self._plain_folders[self._root]

    def hashing_ahead(self, listed: Plan, engine: Engine) -> AbstractContextManager[None]:
        return self._plain_folder().hashing_ahead(listed, engine)

    def _list_folder(self, folder: str) -> FolderListing:
        listing = super()._list_folder(folder)
        real_folder = self._root[1:]
        direct = (path for path in listing.nodes if real_folder + path in self._disk_index.files)
        self._plain_folder().offer_files(folder, direct)
        return listing

    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        # Nearly all paths have no link on their way.
        real_folder = self._root[1:]
        known_files = self._disk_index.files
        direct = {path: algorithms for path, algorithms in plan.items() if real_folder + path in known_files}
        if not direct:
            return super().measure(plan, engine)
        measured = self._plain_folder().measure(direct, engine)
        if len(direct) == len(plan):
            return measured
        indirect = {path: algorithms for path, algorithms in plan.items() if path not in direct}
        followed = super().measure(indirect, engine)
        return Measurements(measured.hashed.amended(followed.hashed), {**measured.errors, **followed.errors})

    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        # A plain folder reads many files at once. The files behind links are few, and are read one by one.
        real_folder = self._root[1:]
        direct = []
        for path in paths:
            if real_folder + path in self._disk_index.files:
                direct.append(real_folder + path)
            else:
                yield from super().read([path], limit)
        for real, data in self._folder.read(direct, limit):
            yield real.removeprefix(real_folder), data

    def read_small(self, path: str) -> bytes | None:
        return self._folder.read_small(self._real_file_path(path))

    def chunks(self, path: str) -> Chunks:
        return self._folder.chunks(self._real_file_path(path))

    def size(self, path: str) -> int:
        try:
            return self._folder.size(self._real_file_path(path))
        except OSError:
            return 0

    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        real_paths = {}
        for path in paths:
            with suppress(OSError):
                real_paths[path] = self._real_file_path(path)
        statuses = self._folder.status(real_paths.values())
        return {path: statuses[real] for path, real in real_paths.items() if real in statuses}


class _DiskIndex:
    """The `PathIndex` of a folder on disk. It never lets the operating system follow a link."""

    def __init__(self, folder: FolderTree) -> None:
        self._folder = folder
        self.folders = {""}
        # The real paths of the regular files that a listing has shown.
        self.files: set[str] = set()
        # For each folder that was listed, the real paths of its links and special files.
        self._irregular: dict[str, set[str]] = {}

    def kind(self, real: str) -> NodeOrLink | None:
        if real in self.files:
            return Node.FILE
        if real in self.folders:
            return Node.FOLDER
        # Below anything but a known folder, the system might follow a link.
        folder = paths.parent(real)
        if folder not in self.folders:
            return None
        # A folder's listing has shown all that exists in it.
        if folder in self._irregular and real not in self._irregular[folder]:
            return None
        # On Windows, one name could hold a drive or a path of several parts.
        if os.name == "nt" and ("\\" in real or ":" in real):
            return None
        try:
            mode = os.lstat(self._folder.locate(real)).st_mode
        except FileNotFoundError, ValueError:
            return None
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            return None

        if stat.S_ISREG(mode):
            return Node.FILE
        target = self._folder.link_text(real)
        if target is not None:
            return target.replace(os.sep, "/")
        if not stat.S_ISDIR(mode):
            return Node.SPECIAL
        self.folders.add(real)
        return Node.FOLDER

    def kinds(self, folder: str) -> Iterable[tuple[str, NodeOrLink]]:
        kinds: dict[str, NodeOrLink] = {}
        irregular_names = []
        prefix = paths.join(folder, "")
        # The listing tells files and folders apart without a further request, but not Windows' junctions.
        with os.scandir(self._folder.locate(folder)) as entries:
            for entry in entries:
                name = paths.from_native(entry.name)
                if entry.is_file(follow_symlinks=False):
                    self.files.add(prefix + name)
                    kinds[name] = Node.FILE
                elif entry.is_dir(follow_symlinks=False) and os.name != "nt":
                    self.folders.add(prefix + name)
                    kinds[name] = Node.FOLDER
                else:
                    irregular_names.append(name)
        self._irregular[folder] = {prefix + name for name in irregular_names}
        for name in irregular_names:
            kind = self.kind(prefix + name)
            if kind is None:
                raise OSError(f"{name} vanished, or its path is too long")
            kinds[name] = kind
        return kinds.items()
