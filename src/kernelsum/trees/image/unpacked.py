"""An image's root folder on disk. Links are followed here: the system would take them to the host."""

import errno
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress

from kernelsum.core import paths
from kernelsum.hashing.engine import Chunks
from kernelsum.trees.base import Node, Status
from kernelsum.trees.folder import FolderTree
from kernelsum.trees.links import Kind
from kernelsum.trees.rooted import RootedTree
from kernelsum.trees.seekable import SeekableTree


class _Disk:
    def __init__(self, folder: FolderTree) -> None:
        self._folder = folder
        self.folders = {""}

    def kind(self, real: str) -> Kind | None:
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

    def kinds(self, folder: str) -> Iterable[tuple[str, Kind]]:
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

    def status(self, paths: Iterable[str]) -> Mapping[str, Status]:
        reals = {}
        for path in paths:
            with suppress(OSError):
                reals[path] = self._regular(path)
        found = self._folder.status(reals.values())
        return {path: found[real] for path, real in reals.items() if real in found}
