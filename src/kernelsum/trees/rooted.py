"""Trees with a root of their own, above which no path and no link can lead."""

import copy
import errno
import posixpath
from contextlib import suppress

from kernelsum.core import paths
from kernelsum.core.findings import unreadable
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.links import Names, Trail, follow
from kernelsum.trees.walk import Contents, WalkedTree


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

    def _contents(self, folder: str) -> Contents:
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
        return Contents(nodes, subfolders, faults)
