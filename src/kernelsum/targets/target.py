"""A target: a tree, its outermost manifests, and what they must list."""

from collections.abc import Sequence, Set

from kernelsum.core.findings import Finding
from kernelsum.targets.source import Source
from kernelsum.trees.base import Tree
from kernelsum.trees.folder import FolderTree

# What git and huggingface_hub keep at the top of a checkout.
BOOKKEEPING = (".git", ".cache/huggingface")


def folder_tree(location: str, boundary: str | None = None) -> FolderTree:
    return FolderTree(location, ignored=BOOKKEEPING, boundary=boundary)


class Target:
    """Every file of the tree must be vouched for. Subclasses narrow that, each for one kind of place."""

    follows_nested = True

    def __init__(self, label: str, tree: Tree, sources: list[Source]) -> None:
        self.label = label
        self.tree = tree
        self.sources = sources
        # What was noticed while the target was classified.
        self.findings: list[Finding] = []

    def is_checkable(self) -> bool:
        """False when there is no manifest, and no sign that there should have been one."""
        return bool(self.sources or self.tree.faults)

    def place(self, source: Source) -> None:
        """Set where an outermost manifest's entries lie in the tree."""
        source.place_under_root()

    def survey(self, listed: Set[str]) -> None:
        """List the parts of the tree in which an unlisted file matters."""
        self.tree.scan()

    def exempt(self) -> set[str]:
        """Files that need no listing: an outermost manifest cannot list itself or its signatures."""
        return {path for source in self.sources if source.home is self.tree for path in source.own_files()}

    def answers_for(self, path: str) -> bool:
        """Whether a file that no manifest lists is this target's concern."""
        return True

    def excuse(self, path: str) -> str | None:
        """Why a file with no digest is only `uncovered`, if it is."""
        return None

    def intruders(self) -> list[Finding]:
        """Files that are `unlisted` for a reason particular to this kind of target."""
        return []

    def neighbours(self) -> Sequence[Source]:
        """Every distribution that shares the tree."""
        return ()

    def close(self) -> None:
        for tree in {self.tree, *(source.home for source in self.sources)}:
            tree.close()
