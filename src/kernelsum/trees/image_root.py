"""The root folder of an image, and the places in it where a container may see something else.

A runtime mounts its own files over some folders, and runtimes do not all apply layers in the same way.
"""

import posixpath
from collections.abc import Iterable, Iterator
from typing import cast

from kernelsum.core.findings import Finding
from kernelsum.core.shell import Remedy
from kernelsum.trees.base import Tree
from kernelsum.trees.rooted import NodeOrLink, PathIndex, RootedTree, UnpackedTree, follow_links

# What an image holds in these folders is not what a container finds there.
_MOUNTED_FOLDERS = ("proc", "sys", "dev", "run")
_REBUILD_WITHOUT_LINK = Remedy("Build the image again, with the file itself in place of the link.")
_REBUILD_WITH_REAL_PATHS = Remedy(
    "Build the image again, so that each layer names files by their real paths and not through a link."
)


def report_dispute(path: str) -> Finding:
    """Report a path at which umoci and overlay storage have different things."""
    message = (
        "is not the same in every container runtime, as when a layer writes or removes files through "
        "another layer's link"
    )
    return Finding("conflict", path, message, remedy=_REBUILD_WITH_REAL_PATHS)


class ImageRoot(RootedTree):
    """An image's root folder, or a view of one of its folders."""

    # The absolute paths that were followed to reach this view, with their links still in them.
    _approach: tuple[str, ...] = ()

    def at(self, folder: str, *, reach: str = "") -> Tree:
        view = cast(ImageRoot, super().at(folder, reach=reach))
        view._approach = (*self._approach, self._absolute(folder))
        return view

    def find_fault(self, path: str, *, may_dangle: bool = False) -> Finding | None:
        """Return the reason why a container may not find at a path what this tree has there, if there is one.

        With `may_dangle`, it is no fault if the same link leads to nothing in overlay storage.
        """
        mount = self._mount_behind_link(path)
        if mount:
            message = f"leads through a link into {mount}, where a container has other files than its image"
            return Finding("unsafe-path", path, message, remedy=_REBUILD_WITHOUT_LINK)
        if self.has_disputes and self._is_disputed(path, may_dangle):
            return report_dispute(path)
        return None

    def find_fault_of_root(self) -> Finding | None:
        """Return the reason why a container may reach another folder than this view, if there is one."""
        for step in self._approach:
            fault = self.find_fault(step)
            if fault:
                message = f"is reached through {posixpath.normpath(step)}, which {fault.message}"
                return Finding(fault.kind, ".", message, remedy=fault.remedy)
        return None

    def _mount_behind_link(self, path: str) -> str | None:
        """Return the mounted folder that a link on a path leads into or through, if there is one."""
        steps = _StepRecorder(self._path_index)
        try:
            if not self._follow(path).links:
                return None
            follow_links(steps, self._absolute(path)[1:])
        except OSError:
            # Listing or reading the path reports the error.
            return None
        for folder in _MOUNTED_FOLDERS:
            if folder in steps.visited:
                return f"/{folder}"
        return None

    def _is_disputed(self, path: str, may_dangle: bool) -> bool:
        """Tell whether overlay storage has something else at a path, or where the path's link leads."""
        return False

    def only_in_overlay(self, folder: str) -> Iterator[str]:
        """Yield the files and links of a folder that only overlay storage has.

        That includes all that lies in a subfolder which only overlay storage has.
        """
        return iter(())

    def _absolute(self, path: str) -> str:
        return path if path.startswith("/") else self._root + path


class UnpackedImage(ImageRoot, UnpackedTree):
    """An image whose layers some other tool has applied."""


class _StepRecorder:
    """A `PathIndex` that notes each real path that is looked up in another."""

    # With no folder known, a path is followed one part at a time from the root.
    folders = ()

    def __init__(self, index: PathIndex) -> None:
        self._index = index
        self.visited: set[str] = set()

    def kind(self, real: str) -> NodeOrLink | None:
        self.visited.add(real)
        return self._index.kind(real)

    def kinds(self, folder: str) -> Iterable[tuple[str, NodeOrLink]]:
        return self._index.kinds(folder)
