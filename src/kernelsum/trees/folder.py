"""A folder on disk."""

import errno
import os
import stat
from collections.abc import Iterable, Mapping

from kernelsum.core import paths
from kernelsum.core.findings import unreadable
from kernelsum.hashing import small
from kernelsum.system.threads import Chunks
from kernelsum.trees.base import FileStatus, FolderListing, Node, SeekableTree, Tree, WalkedTree

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class FolderTree(WalkedTree, SeekableTree):
    def __init__(self, location: str, *, reach: str = "") -> None:
        self.location = location
        self._prefix = os.path.join(os.path.realpath(location), "")
        self.lead = self._prefix if paths.NATIVE_IS_UTF8 else None
        self._root = _spelt(self._prefix)
        self._boundary = self.real(reach) if reach else self._root
        self._listings: dict[str, FolderListing] = {}

    def _place(self, path: str) -> str:
        return self._prefix + (path if paths.NATIVE_IS_UTF8 else paths.to_native(path))

    def at(self, folder: str, *, reach: str = "") -> Tree:
        location = os.path.join(self.location, paths.to_native(folder)) if folder else self.location
        return FolderTree(location, reach=reach)

    def locate(self, path: str) -> str:
        return os.path.normpath(self._place(path))

    def real(self, path: str) -> str:
        if not path:
            return _spelt(os.path.dirname(self._prefix))
        try:
            return _spelt(os.path.realpath(self._place(path)))
        except ValueError:
            return self._root + path

    def link_text(self, path: str) -> str | None:
        return paths.from_native(os.readlink(place)) if _is_link(place := self._place(path)) else None

    def whole(self, path: str) -> bytes | None:
        return small.read_small(self.lead + path if self.lead else self._place(path))

    def chunks(self, path: str) -> Chunks:
        data = self.whole(path)
        return small.read_chunks(self._place(path)) if data is None else (data,)

    def size(self, path: str) -> int:
        try:
            return os.stat(self._place(path)).st_size
        except (OSError, ValueError):
            return 0

    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        found = {}
        for path in paths:
            try:
                status = os.stat(self._place(path))
            except (OSError, ValueError):
                continue
            if stat.S_ISREG(status.st_mode):
                is_executable = None if os.name == "nt" else bool(status.st_mode & 0o111)
                found[path] = FileStatus(status.st_size, is_executable)
        return found

    def _contents(self, folder: str) -> FolderListing:
        if folder not in self._listings:
            self._listings[folder] = self._scan(folder)
        return self._listings[folder]

    def _scan(self, folder: str) -> FolderListing:
        nodes, subfolders, faults = {}, [], []
        lead, regular, is_utf8 = paths.join(folder, ""), Node.FILE, paths.NATIVE_IS_UTF8
        with os.scandir(self._place(folder)) as entries:
            for entry in entries:
                path = lead + (entry.name if is_utf8 else paths.from_native(entry.name))
                if entry.is_file(follow_symlinks=False):
                    nodes[path] = regular
                elif entry.is_dir(follow_symlinks=False) and not _is_junction(entry):
                    nodes[path] = Node.FOLDER
                    subfolders.append(path)
                else:
                    try:
                        if (node := self._probe(path)) is None:
                            raise OSError("it vanished, or its path is too long")
                        nodes[path] = node
                    except OSError as error:
                        nodes[path] = Node.FAULTY
                        faults.append(unreadable(path, error))
        return FolderListing(nodes, subfolders, faults)

    def _probe(self, path: str) -> Node | None:
        try:
            mode = os.stat(place := self._place(path)).st_mode
        except ValueError:
            return None
        except OSError as error:
            if error.errno not in (*_ABSENT, errno.ENAMETOOLONG):
                raise
            return Node.BROKEN_LINK if os.path.lexists(place) else None
        if stat.S_ISDIR(mode):
            return Node.FOLDER_LINK if _is_link(place) else Node.FOLDER
        return Node.FILE if stat.S_ISREG(mode) else Node.SPECIAL


def real_name(location: str) -> str:
    """A file's absolute name as trees spell it, with the links above it followed but not the file itself."""
    folder, name = os.path.split(location)
    return _spelt(os.path.join(os.path.realpath(folder), name))


def _spelt(location: str) -> str:
    return paths.from_native(location).replace(os.sep, "/")


def _is_junction(entry: os.DirEntry[str]) -> bool:
    return os.name == "nt" and _is_link(entry.path)


def _is_link(place: str) -> bool:
    """Windows junctions count, which `islink` would miss."""
    try:
        os.readlink(place)
    except (OSError, ValueError):
        return False
    return True
