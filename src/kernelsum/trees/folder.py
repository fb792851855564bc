"""A folder on disk."""

import errno
import os
import stat
from collections.abc import Iterable

from kernelsum.core import paths
from kernelsum.core.findings import unreadable
from kernelsum.trees.base import Chunks, Node, Tree

# Small enough to stay in a core's cache between the read and the hash.
_CHUNK = 256 << 10
# O_NONBLOCK keeps a FIFO that replaces a file from blocking the open.
_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class FolderTree(Tree):
    """`ignored` paths are left out of scans. Links are followed freely as far as `boundary`."""

    def __init__(self, location: str, *, ignored: Iterable[str] = (), boundary: str | None = None) -> None:
        super().__init__(location)
        self._prefix = os.path.join(os.path.realpath(location), "")
        self._boundary = os.path.join(os.path.realpath(boundary or location), "")
        self._ignored = frozenset(ignored)
        # What is in each folder that has been listed.
        self._subfolders: dict[str, list[str]] = {}
        self._folder_links: dict[str, list[str]] = {}
        self._children: dict[str, list[str]] = {}

    def locate(self, path: str) -> str:
        """Where a path of the tree is on disk."""
        return os.path.normpath(self._prefix + path)

    def chunks(self, path: str) -> Chunks:
        descriptor, size = self._open(path)
        try:
            # Most files are one chunk, and asking for a byte more finds their end with no other call.
            if size < _CHUNK and len(data := os.read(descriptor, size + 1)) == size:
                return (data,)
        finally:
            os.close(descriptor)
        return self._stream(path)

    def _stream(self, path: str) -> Chunks:
        descriptor, left = self._open(path)
        try:
            while chunk := os.read(descriptor, _CHUNK):
                left -= len(chunk)
                if left < 0:
                    break
                yield chunk
            if left:
                raise OSError("its size changed while it was being read")
        finally:
            os.close(descriptor)

    def _open(self, path: str) -> tuple[int, int]:
        """A regular file's descriptor and size."""
        try:
            descriptor = os.open(self._prefix + path, _FLAGS)
        except ValueError:
            raise FileNotFoundError(errno.ENOENT, "no file can have this name") from None
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                return descriptor, status.st_size
            raise OSError("it is not a regular file")
        except OSError:
            os.close(descriptor)
            raise

    def size(self, path: str) -> int:
        try:
            return os.stat(self._prefix + path).st_size
        except (OSError, ValueError):
            return 0

    def scan(self, folder: str = "", *, deep: bool = True) -> None:
        pending = [folder]
        while pending:
            folder = pending.pop()
            if folder not in self._subfolders:
                self._list(folder)
            if deep:
                pending += self._subfolders[folder]

    def _list(self, folder: str) -> None:
        subfolders = self._subfolders[folder] = []
        children = self._children[folder] = []
        links = self._folder_links[folder] = []
        lead = paths.join(folder, "")
        nodes, regular = self.nodes, Node.FILE
        try:
            with os.scandir(self._prefix + folder) as entries:
                for entry in entries:
                    path = lead + entry.name
                    if entry.is_file(follow_symlinks=False):
                        nodes[path] = regular
                    elif not entry.is_dir(follow_symlinks=False) or _is_junction(entry):
                        if (node := self.probe(path)) is Node.FOLDER_LINK:
                            links.append(path)
                        elif node is None:
                            self._fault(path, OSError("it vanished, or its path is too long"))
                    elif path in self._ignored:
                        continue
                    else:
                        nodes[path] = Node.FOLDER
                        subfolders.append(path)
                    children.append(path)
        except OSError as error:
            self._fault(folder, error)

    def children(self, folder: str) -> list[str]:
        return self._children[folder]

    def subfolders(self, folder: str) -> list[str]:
        return self._subfolders[folder] + self._folder_links[folder]

    def probe(self, path: str) -> Node | None:
        if path not in self.nodes:
            place = self._prefix + path
            try:
                mode = os.stat(place).st_mode
            except ValueError:
                return None
            except OSError as error:
                if error.errno == errno.ENAMETOOLONG:
                    return None
                if error.errno not in _ABSENT:
                    self._fault(path, error)
                elif os.path.lexists(place):
                    self.nodes[path] = Node.BROKEN_LINK
            else:
                if stat.S_ISDIR(mode):
                    self.nodes[path] = Node.FOLDER_LINK if _is_link(place) else Node.FOLDER
                else:
                    self.nodes[path] = Node.FILE if stat.S_ISREG(mode) else Node.SPECIAL
        return self.nodes.get(path)

    def _fault(self, path: str, error: OSError) -> None:
        self.nodes[path or "."] = Node.FAULTY
        self.faults.append(unreadable(path or ".", error))

    def reach(self, listed: Iterable[str]) -> None:
        for path in sorted(listed):
            if self._is_settled(paths.parent(path)):
                continue
            above = list(paths.ancestors(path))
            if not all(self.enter(f) for f in reversed(above) if self.nodes.get(f) is Node.FOLDER_LINK):
                continue
            if not self._is_settled(above[0]):
                self.probe(path)

    def _is_settled(self, folder: str) -> bool:
        """A folder's listing is the last word, or a case-insensitive disk would hide a rename."""
        return folder in self._subfolders and self.nodes.get(folder or ".", Node.FOLDER) is Node.FOLDER

    def enter(self, link: str, *, deep: bool = True) -> bool:
        real = os.path.join(os.path.realpath(self._prefix + link), "")
        for folder in paths.ancestors(link):
            if os.path.join(os.path.realpath(self._prefix + folder), "").startswith(real):
                return False
        self.nodes[link] = Node.FOLDER
        self.scan(link, deep=deep)
        return True

    def resolve(self, path: str) -> str | None:
        real = os.path.realpath(self._prefix + path)
        if not os.path.join(real, "").startswith(self._boundary):
            return None
        return os.path.relpath(real, self._prefix).replace(os.sep, "/")


def _is_junction(entry: os.DirEntry[str]) -> bool:
    return os.name == "nt" and _is_link(entry.path)


def _is_link(place: str) -> bool:
    """Windows junctions count, which `islink` would miss."""
    try:
        os.readlink(place)
    except (OSError, ValueError):
        return False
    return True
