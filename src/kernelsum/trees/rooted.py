"""Follow symbolic links under a root that is not this machine's."""

import copy
import errno
import os
import posixpath
import stat
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from kernelsum.core import paths
from kernelsum.core.findings import unreadable
from kernelsum.system.threads import Chunks
from kernelsum.trees.base import FileStatus, FolderListing, Node, SeekableTree, Tree, WalkedTree
from kernelsum.trees.folder import FolderTree

# What is at a path before links are followed. A string is a symbolic link's text.
NodeOrLink = Node | str

# Linux gives up after as many links. The bound on steps keeps a chain of long links from taking minutes.
_MOST_LINKS = 40
_MOST_STEPS = 4096


class Names(Protocol):
    """Answers for real paths: those from the root, with no link on the way. Both calls raise OSError."""

    @property
    def folders(self) -> Container[str]:
        """Real paths that are known to be folders."""

    def kind(self, real: str) -> NodeOrLink | None: ...
    def kinds(self, folder: str) -> Iterable[tuple[str, NodeOrLink]]: ...


class Trail(NamedTuple):
    """Where a path leads. Past a part that is absent, it goes on by name alone, as `realpath` does."""

    real: str
    # None if opening the path would fail.
    kind: NodeOrLink | None
    # The real path of each link that was followed.
    links: tuple[str, ...] = ()
    # Whether it would have left the root, if the root were an ordinary folder.
    escapes: bool = False
    loops: bool = False


def follow(names: Names, path: str, *, last: bool = True) -> Trail:
    """With `last` false, a link at the path's end is not followed. Raises OSError."""
    folder, _, name = path.rpartition("/")
    if folder in names.folders and name not in ("", ".", ".."):
        kind = names.kind(real := paths.join(folder, name))
        if not (last and isinstance(kind, str)):
            return Trail(real, kind)
        return _walk(names, folder, name, last)
    return _walk(names, "", path, last)


def _walk(names: Names, real: str, path: str, last: bool) -> Trail:
    pending, links = path.split("/")[::-1], list[str]()
    kind: NodeOrLink | None = Node.FOLDER
    is_broken = escapes = False
    for _ in range(_MOST_STEPS):
        if not pending:
            return Trail(real, None if is_broken else kind, tuple(links), escapes)
        name = pending.pop()
        is_broken |= kind is not Node.FOLDER
        if name == "..":
            escapes |= not real
            real, kind = paths.parent(real), Node.FOLDER
        elif name not in ("", "."):
            kind = names.kind(real := paths.join(real, name))
            if isinstance(kind, str) and (pending or last):
                if len(links) == _MOST_LINKS:
                    break
                links.append(real)
                pending += kind.split("/")[::-1]
                is_broken |= not kind
                escapes |= paths.is_absolute(kind)
                real, kind = "" if kind.startswith("/") else paths.parent(real), Node.FOLDER
    return Trail(real, None, tuple(links), escapes, loops=True)


# Trees with a root of their own, above which no path and no link can lead.


class RootedTree(WalkedTree):
    """The root itself, or a view of one of its folders."""

    def __init__(self, names: Names, location: str, store: str) -> None:
        self._names, self.location, self.store = names, location, store
        self._root = self._boundary = "/"
        # The root's location, and this view's folder as it was asked for.
        self._label, self._asked = location, "/"
        self._is_view = False

    def at(self, folder: str, *, reach: str = "") -> Tree:
        view = copy.copy(self)
        view._is_view = True
        view._asked = "/" + posixpath.normpath(posixpath.join(self._asked, folder)).lstrip("/")
        view.location = f"{self._label}:{view._asked}"
        view._root = posixpath.join(self.real(folder), "")
        view._boundary = view.real(reach)
        return view

    def _follow(self, path: str, *, last: bool = True) -> Trail:
        return follow(self._names, (path if path.startswith("/") else self._root + path)[1:], last=last)

    def _regular(self, path: str) -> str:
        """The real path of a regular file. Raises OSError."""
        trail = self._follow(path)
        if trail.kind is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        if trail.kind is not Node.FILE:
            raise OSError("it is not a regular file")
        return trail.real

    def real(self, path: str) -> str:
        try:
            return f"/{self._follow(path).real}"
        except OSError:
            return posixpath.normpath(posixpath.join(self._root, path))

    def link_text(self, path: str) -> str | None:
        with suppress(OSError):
            if isinstance(kind := self._follow(path, last=False).kind, str):
                return kind
        return None

    def _probe(self, path: str) -> Node | None:
        kind = self._follow(path, last=False).kind
        if not isinstance(kind, str):
            return kind
        kind = self._follow(path).kind
        if not isinstance(kind, Node):
            return Node.BROKEN_LINK
        return Node.FOLDER_LINK if kind is Node.FOLDER else kind

    def _contents(self, folder: str) -> FolderListing:
        trail = self._follow(folder)
        if trail.kind is not Node.FOLDER:
            raise NotADirectoryError(errno.ENOTDIR, "it is not a folder")
        nodes, subfolders, faults, lead = {}, [], [], paths.join(folder, "")
        for name, kind in self._names.kinds(trail.real):
            path = lead + name
            try:
                nodes[path] = (self._probe(path) or Node.BROKEN_LINK) if isinstance(kind, str) else kind
            except OSError as error:
                nodes[path] = Node.FAULTY
                faults.append(unreadable(path, error))
            if kind is Node.FOLDER:
                subfolders.append(path)
        return FolderListing(nodes, subfolders, faults)


# An image's root folder on disk. Links are followed here: the system would take them to the host.


class _Disk:
    def __init__(self, folder: FolderTree) -> None:
        self._folder = folder
        self.folders = {""}

    def kind(self, real: str) -> NodeOrLink | None:
        # Under anything else, the system might follow a link. On Windows a name could hold a path too.
        if paths.parent(real) not in self.folders or (os.name == "nt" and ("\\" in real or ":" in real)):
            return None
        try:
            status = os.lstat(self._folder.locate(real))
        except (FileNotFoundError, ValueError):
            return None
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            return None
        if stat.S_ISREG(status.st_mode):
            return Node.FILE
        if (text := self._folder.link_text(real)) is not None:
            return text.replace(os.sep, "/")
        if not stat.S_ISDIR(status.st_mode):
            return Node.SPECIAL
        self.folders.add(real)
        return Node.FOLDER

    def kinds(self, folder: str) -> Iterable[tuple[str, NodeOrLink]]:
        with os.scandir(self._folder.locate(folder)) as entries:
            found = [
                (paths.from_native(entry.name), entry.is_file(follow_symlinks=False)) for entry in entries
            ]
        for name, is_file in found:
            kind = Node.FILE if is_file else self.kind(paths.join(folder, name))
            if kind is None:
                raise OSError(f"{name} vanished, or its path is too long")
            yield name, kind


class UnpackedTree(RootedTree, SeekableTree):
    def __init__(self, location: str) -> None:
        self._folder = FolderTree(location)
        super().__init__(_Disk(self._folder), location, os.path.realpath(location))

    def whole(self, path: str) -> bytes | None:
        return self._folder.whole(self._regular(path))

    def chunks(self, path: str) -> Chunks:
        return self._folder.chunks(self._regular(path))

    def size(self, path: str) -> int:
        try:
            return self._folder.size(self._regular(path))
        except OSError:
            return 0

    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        reals = {}
        for path in paths:
            with suppress(OSError):
                reals[path] = self._regular(path)
        found = self._folder.status(reals.values())
        return {path: found[real] for path, real in reals.items() if real in found}
