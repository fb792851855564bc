"""A folder on this machine's disk, as a tree."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from typing import TYPE_CHECKING

from kernelsum.core import paths
from kernelsum.core.findings import unreadable
from kernelsum.hashing import small
from kernelsum.hashing.engine import Engine, Measurements, hash_files, worthwhile_children
from kernelsum.hashing.schedule import Plan
from kernelsum.system.threads import Chunks
from kernelsum.system.waiting import NO_OVERLAP, Overlap
from kernelsum.trees.base import FileStatus, FolderListing, Node, SeekableTree, Tree, WalkedTree

if TYPE_CHECKING:
    from kernelsum.hashing.head_start import HeadStart

# The errors of `os.stat` which mean that a path leads to nothing.
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
# How many small files are read before any of them is handed on.
_FILES_READ_TOGETHER = 64


class FolderTree(WalkedTree, SeekableTree):
    """A folder on disk. The operating system follows its links, and each subfolder is scanned only once."""

    def __init__(
        self, location: str, *, reach: str = "", overlap: Overlap = NO_OVERLAP, is_resolved: bool = False
    ) -> None:
        """Open a folder. With `is_resolved`, the location is absolute and is used just as it is."""
        self.location = location
        self.overlap = overlap
        self._native_root = os.path.join(location if is_resolved else os.path.realpath(location), "")
        # In another encoding each path must be converted, so no prefix is enough to open it.
        self.disk_prefix = self._native_root if paths.NATIVE_IS_UTF8 else None
        self._root = _to_posix(self._native_root)
        self._boundary = self.real(reach) if reach else self._root
        self._listings: dict[str, FolderListing] = {}
        # Within `hashing_ahead`, the head start and the folders whose files it has been offered.
        self._head_start: HeadStart | None = None
        self._offered_folders: set[str] = set()
        # The links and special files that the listings hold.
        self._irregular: set[str] = set()

    def at(self, folder: str, *, reach: str = "") -> Tree:
        location = self.location
        if folder:
            location = os.path.join(location, paths.to_native(folder))
        return FolderTree(location, reach=reach, overlap=self.overlap)

    def locate(self, path: str) -> str:
        return os.path.normpath(self._disk_path(path))

    def real(self, path: str) -> str:
        if not path:
            return _to_posix(os.path.dirname(self._native_root))
        try:
            return _to_posix(os.path.realpath(self._disk_path(path)))
        except ValueError:
            # No file can have this name, so there is no link to follow.
            return self._root + path

    def link_text(self, path: str) -> str | None:
        try:
            return paths.from_native(os.readlink(self._disk_path(path)))
        except OSError, ValueError:
            return None

    def links(self, paths: Iterable[str]) -> dict[str, str]:
        # A folder's listing has already shown which of its entries cannot be links.
        return super().links(
            path for path in paths if path in self._irregular or path.rpartition("/")[0] not in self._listings
        )

    def read_small(self, path: str) -> bytes | None:
        # This runs for every file, so it saves the call to `_disk_path` where it can.
        if self.disk_prefix:
            return small.read_small(self.disk_prefix + path)
        return small.read_small(self._disk_path(path))

    def chunks(self, path: str) -> Chunks:
        return small.read_chunks(self._disk_path(path))

    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        for group in batched(paths, _FILES_READ_TOGETHER, strict=False):
            for path, data in zip(group, self.overlap.map(self._read_if_small, group), strict=True):
                if data is None:
                    yield from super().read([path], limit)
                else:
                    yield path, data[:limit]

    def _read_if_small(self, path: str) -> bytes | None:
        """Return the bytes of a small file, or None if the file is large or cannot be read."""
        try:
            return self.read_small(path)
        except OSError:
            return None

    def size(self, path: str) -> int:
        try:
            return os.stat(self._disk_path(path)).st_size
        except OSError, ValueError:
            return 0

    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        paths = list(paths)
        statuses = self.overlap.map(self._status_of, paths)
        return {path: status for path, status in zip(paths, statuses, strict=True) if status is not None}

    def _status_of(self, path: str) -> FileStatus | None:
        try:
            status = os.stat(self._disk_path(path))
        except OSError, ValueError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        is_executable = None if os.name == "nt" else bool(status.st_mode & stat.S_IXUSR)
        return FileStatus(status.st_size, is_executable)

    @contextmanager
    def hashing_ahead(self, listed: Plan, engine: Engine) -> Iterator[None]:
        child_count = worthwhile_children(self, listed, engine)
        if not child_count:
            yield
            return
        from kernelsum.hashing.head_start import HeadStart

        use_lanes = engine.lanes and small.can_use_lanes(len(listed))
        head_start = HeadStart(self._native_root, listed, child_count, use_lanes)
        self._head_start = head_start
        self.overlap.jobs_elsewhere += child_count
        try:
            yield
        finally:
            self.overlap.jobs_elsewhere -= child_count
            self._head_start = None
            self._offered_folders.clear()
            head_start.close()

    def offer_files(self, folder: str, regular_files: Iterable[str]) -> None:
        """Within `hashing_ahead`, let the hashing of a folder's files begin. Each folder counts once."""
        if self._head_start and folder not in self._offered_folders:
            self._offered_folders.add(folder)
            self._head_start.offer(regular_files)

    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        head_start, self._head_start = self._head_start, None
        return hash_files(self, plan, engine, head_start)

    def _disk_path(self, path: str) -> str:
        """Return the absolute name by which the operating system knows a path."""
        if paths.NATIVE_IS_UTF8:
            return self._native_root + path
        return self._native_root + paths.to_native(path)

    def _list_folder(self, folder: str) -> FolderListing:
        if folder not in self._listings:
            self._listings[folder] = self._scan(folder)
        listing = self._listings[folder]
        self.offer_files(folder, (path for path, node in listing.nodes.items() if node is Node.FILE))
        return listing

    def _scan(self, folder: str) -> FolderListing:
        """Read a folder's entries from the disk. Only links and special files cost a further system call."""
        nodes = {}
        subfolders = []
        others = []
        prefix = paths.join(folder, "")
        # These are looked up once, because the loop runs for every file.
        file_node, is_utf8 = Node.FILE, paths.NATIVE_IS_UTF8
        with os.scandir(self._disk_path(folder)) as entries:
            for entry in entries:
                path = prefix + (entry.name if is_utf8 else paths.from_native(entry.name))
                if entry.is_file(follow_symlinks=False):
                    nodes[path] = file_node
                elif entry.is_dir(follow_symlinks=False) and not entry.is_junction():
                    nodes[path] = Node.FOLDER
                    subfolders.append(path)
                else:
                    others.append(path)
        self._irregular.update(others)
        faults = []
        for path, node in zip(others, self.overlap.map(self._probe_existing, others), strict=True):
            if isinstance(node, OSError):
                nodes[path] = Node.FAULTY
                faults.append(unreadable(path, node))
            else:
                nodes[path] = node
        return FolderListing(nodes, subfolders, faults)

    def _probe_existing(self, path: str) -> Node | OSError:
        """Return the node of a path that its folder lists, or why it has none."""
        try:
            return self._probe(path) or OSError("it vanished, or its path is too long")
        except OSError as error:
            return error

    def _probe(self, path: str) -> Node | None:
        try:
            disk_path = self._disk_path(path)
            mode = os.stat(disk_path).st_mode
        except ValueError:
            return None
        except OSError as error:
            if error.errno not in _LEADS_NOWHERE:
                raise
            return Node.BROKEN_LINK if os.path.lexists(disk_path) else None
        if stat.S_ISDIR(mode):
            return Node.FOLDER_LINK if _is_link(disk_path) else Node.FOLDER
        return Node.FILE if stat.S_ISREG(mode) else Node.SPECIAL


def real_file_path(location: str) -> str:
    """Return a file's absolute POSIX path. Links above the file are followed, but the file itself is not."""
    folder, name = os.path.split(location)
    return _to_posix(os.path.join(os.path.realpath(folder), name))


def _to_posix(disk_path: str) -> str:
    """Return a native path as trees spell it: decoded as UTF-8, with forward slashes."""
    return paths.from_native(disk_path).replace(os.sep, "/")


def _is_link(disk_path: str) -> bool:
    """Tell whether a path is a symbolic link or a Windows junction. `os.path.islink` misses junctions."""
    try:
        os.readlink(disk_path)
    except OSError, ValueError:
        return False
    return True
