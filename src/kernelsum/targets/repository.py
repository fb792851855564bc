"""Kernel repositories: build variants, with sources and documents around them."""

from collections.abc import Set

from kernelsum.core import paths
from kernelsum.core.findings import finding
from kernelsum.targets import discovery
from kernelsum.targets.discovery import BUILD_FOLDERS, FOLDERS
from kernelsum.targets.source import Source
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node, Tree

_SHOWN_NAMES = 5


class Repository(Target):
    """Only the files in `covered` folders must be vouched for."""

    def __init__(self, label: str, tree: Tree) -> None:
        super().__init__(label, tree, [])
        self.covered: set[str] = set()
        self._has_variants = False

    def is_checkable(self) -> bool:
        return self._has_variants or super().is_checkable()

    def add_variants(self, top: str, *, known_kernel: bool = False) -> bool:
        """Take in the repository at `top`, if it is one."""
        names = sorted(discovery.children(self.tree, top))
        builds = [name for name in names if paths.base_name(name) in BUILD_FOLDERS and self._open(name)]
        built = sorted(name for build in builds for name in discovery.children(self.tree, build))
        variants = {name: discovery.kernel_source(self.tree, name) for name in built if self._is_folder(name)}
        has_metadata = any(source and not discovery.is_absent(source) for source in variants.values())
        if not (has_metadata or (known_kernel and variants)):
            return False
        self._has_variants = True
        # The loader looks for a variant at the top before it looks under build/.
        for name in filter(self._is_folder, names):
            if source := discovery.kernel_at(self.tree, name):
                variants[name] = source
        for folder, source in variants.items():
            self._add_variant(folder, source)
        others = [name for name in names + built if name not in variants and name not in builds]
        self.skip(top, [name for name in others if not self._is_bookkeeping(name)], "outside every variant")
        return True

    def _add_variant(self, folder: str, source: Source | None) -> None:
        self.covered.add(folder)
        if self._open(folder) and source:
            self.sources.append(source)

    def _is_folder(self, path: str) -> bool:
        return self.tree.nodes[path] in FOLDERS

    def _is_bookkeeping(self, path: str) -> bool:
        if path == ".cache" and self.tree.nodes[path] is Node.FOLDER:
            return not discovery.children(self.tree, path)
        return path == ".git"

    def _open(self, folder: str) -> bool:
        node = self.tree.nodes[folder]
        return node is Node.FOLDER or (node is Node.FOLDER_LINK and self.tree.enter(folder, deep=False))

    def skip(self, top: str, names: list[str], why: str) -> None:
        """One warning for all that is left unchecked at a place."""
        if names:
            shown = ", ".join(paths.relative(name, top) for name in names[:_SHOWN_NAMES])
            more = f" and {len(names) - _SHOWN_NAMES:,} more" if len(names) > _SHOWN_NAMES else ""
            self.findings.append(finding("uncovered", top or ".", f"not checked, as {why}: {shown}{more}"))

    def survey(self, listed: Set[str]) -> None:
        for folder in self.covered:
            if self.tree.nodes[folder] is Node.FOLDER:
                self.tree.scan(folder)

    def answers_for(self, path: str) -> bool:
        # A broken link among the variants may have been one.
        lost = self.tree.nodes[path] is Node.BROKEN_LINK and paths.parent(path) in BUILD_FOLDERS
        return lost or path in self.covered or not self.covered.isdisjoint(paths.ancestors(path))
