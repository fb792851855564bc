"""The Hugging Face cache: `TYPE--ORG--NAME/snapshots/COMMIT/...`."""

import os
import re

from kernelsum.core import paths
from kernelsum.core.findings import finding
from kernelsum.targets import discovery
from kernelsum.targets.repository import Repository
from kernelsum.targets.source import Source
from kernelsum.trees.base import Node, Tree

_REPOSITORY = re.compile(r"(?:kernels|models|datasets|spaces)--.+")
_SNAPSHOTS = "snapshots"
_IN_HOME = "hub"
_BOOKKEEPING = {".locks", "blobs", "CACHEDIR.TAG", "version.txt"}


def classify(label: str, tree: Tree) -> "HubCache | None":
    """The target, if the folder is a cache, one repository in it, or one of its snapshots."""
    real = os.path.realpath(tree.location)
    above, name = os.path.split(real)
    cache = HubCache(label, tree)
    if _is_repository(real):
        cache.add_repository("", name)
    elif os.path.basename(above) == _SNAPSHOTS and _is_repository(repository := os.path.dirname(above)):
        if not cache.add_variants("", known_kernel=os.path.basename(repository).startswith("kernels--")):
            return None
    else:
        names = discovery.children(tree, "")
        # HF_HOME keeps the cache one level down.
        if tree.nodes.get(_IN_HOME) is Node.FOLDER:
            names = [name for name in names if name != _IN_HOME] + discovery.children(tree, _IN_HOME)
        repositories = {n for n in names if "--" in n and _is_repository(os.path.join(real, n))}
        if not repositories:
            return None
        for repository in sorted(repositories):
            cache.add_repository(repository, paths.base_name(repository))
        cache.add_others(
            sorted(n for n in set(names) - repositories if paths.base_name(n) not in _BOOKKEEPING)
        )
    return cache


def _is_repository(location: str) -> bool:
    named = _REPOSITORY.fullmatch(os.path.basename(location))
    return named is not None and os.path.isdir(os.path.join(location, _SNAPSHOTS))


class HubCache(Repository):
    def add_repository(self, top: str, name: str) -> None:
        skipped = []
        snapshots = sorted(discovery.children(self.tree, paths.join(top, _SNAPSHOTS)))
        for snapshot in filter(self._is_folder, snapshots):
            if source := discovery.kernel_at(self.tree, snapshot):
                self._add_variant(snapshot, source)
            elif not self.add_variants(snapshot, known_kernel=name.startswith("kernels--")):
                skipped.append(snapshot)
        self.skip(top, skipped, "they hold no kernel")

    def add_others(self, names: list[str]) -> None:
        """A folder that looks like a cache must not hide the packages that lie beside its repositories."""
        for name in names:
            if self.tree.nodes[name] is Node.FOLDER and (sources := discovery.search(self.tree, name)):
                self.covered.add(name)
                self.sources += sources
        self.skip("", [name for name in names if name not in self.covered], "they are no Hub repositories")

    def _add_variant(self, folder: str, source: Source | None) -> None:
        if source and source.listing.entries and self._open(folder):
            fetched = set(discovery.children(self.tree, folder))
            if fetched <= set(source.own_files()):
                message = "only its metadata.json was fetched, so there is nothing to check"
                self.findings.append(finding("uncovered", folder, message))
                return
        super()._add_variant(folder, source)
