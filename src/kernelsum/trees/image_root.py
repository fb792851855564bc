"""The root folder of an image, and the places in it where a container may see something else.

A runtime mounts its own files over some folders, and runtimes do not all apply layers in the same way.
"""

from collections.abc import Iterable, Iterator
from typing import cast

from kernelsum.trees.base import Tree
from kernelsum.trees.rooted import NodeOrLink, PathIndex, RootedTree, UnpackedTree, follow_links

# What an image holds in these folders is not what a container finds there.
_MOUNTED_FOLDERS = ("proc", "sys", "dev", "run")


class ImageRoot(RootedTree):
    """An image's root folder, or a view of one of its folders."""

    # The absolute paths that were followed to reach this view, with their links still in them.
    approach: tuple[str, ...] = ()

    def at(self, folder: str, *, reach: str = "") -> Tree:
        view = cast(ImageRoot, super().at(folder, reach=reach))
        view.approach = (*self.approach, self._absolute(folder))
        return view

    def mount_behind_link(self, path: str) -> str | None:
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

    @property
    def has_disputes(self) -> bool:
        """Tell whether runtimes differ anywhere in the image. They never do on an unpacked one."""
        return False

    def is_disputed(self, path: str, *, may_dangle: bool = False) -> bool:
        """Tell whether overlay storage has something else at a path, or where the path's link leads.

        With `may_dangle`, it does not count if the same link leads to nothing in overlay storage.
        """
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
