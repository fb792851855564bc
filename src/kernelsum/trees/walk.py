"""Listing, for trees that have folders and links."""

import posixpath
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import filterfalse
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import Finding, unreadable
from kernelsum.trees.base import FOLDERS, Inventory, Node, Tree


class Contents(NamedTuple):
    """What lies directly in one folder."""

    nodes: Mapping[str, Node]
    subfolders: Sequence[str]
    faults: Sequence[Finding] = ()


class WalkedTree(Tree):
    # The real paths, each ending in a slash, of the root and of the folder at which the tree's reach ends.
    _root: str
    _boundary: str

    @abstractmethod
    def _contents(self, folder: str) -> Contents:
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
