"""Copy the files of a tree into a folder that only this user can enter, and hash the bytes that are written.

The digests therefore describe the copy, whatever happens to the tree meanwhile.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from kernelsum.core import paths
from kernelsum.core.digests import hash_chunks
from kernelsum.errors import TargetError, UsageError, describe_error
from kernelsum.hashing.engine import Digests, Engine, Measurements, hash_files
from kernelsum.hashing.schedule import Plan
from kernelsum.system.threads import Chunk, Chunks
from kernelsum.trees.base import FileStatus, SeekableTree, Tree
from kernelsum.trees.folder import FolderTree

_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_PRIVATE = 0o600
_PRIVATE_EXECUTABLE = 0o700
# `shutil.rmtree` calls itself for each level, so a much deeper copy could never be removed.
_MOST_LEVELS = 200


@contextmanager
def private_folder(destination: str | None) -> Iterator[str]:
    """Yield a new private folder. Remove it if the block fails, and otherwise move it to any `destination`.

    A process that is killed meanwhile thus leaves no unverified file under the name that a loader trusts.
    """
    parent = None
    if destination is not None:
        if not destination or os.path.lexists(destination):
            raise UsageError(f"cannot extract into {destination!r}; name a folder that does not exist yet")
        parent = Path(destination).absolute().parent
    with _named_write_errors(destination or "a temporary folder"):
        folder = tempfile.mkdtemp(prefix="kernelsum-", dir=parent)
    try:
        yield folder
        if destination is not None:
            with _named_write_errors(destination):
                os.rename(folder, destination)
    except BaseException:
        _discard(folder)
        raise


def _discard(folder: str) -> None:
    """Remove an unfinished copy. It is renamed first, so that a thread still at work can add no file."""
    with suppress(OSError):
        os.rename(folder, f"{folder}-discarded")
        folder = f"{folder}-discarded"
    shutil.rmtree(folder, ignore_errors=True)


class TemporaryCopy:
    """A folder that is removed on request, or else when the process exits."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._process = os.getpid()
        # Garbage collection would be too early: modules may be imported from the folder at any time.
        atexit.register(self.remove)

    def remove(self) -> None:
        atexit.unregister(self.remove)
        # A forked worker must leave the folder to its parent.
        if os.getpid() == self._process:
            shutil.rmtree(self._folder, ignore_errors=True)


def copy_files(
    tree: Tree, copies: PrivateFiles, plan: Plan, contents: Mapping[str, bytes], engine: Engine
) -> Measurements:
    """Copy the files of a plan, and return the digests of the copies.

    The files in `contents` have been read already, and are written from there.
    """
    remaining = {path: algorithms for path, algorithms in plan.items() if path not in contents}
    if isinstance(tree, SeekableTree):
        measured = hash_files(_CopyingReader(tree, copies), remaining, engine)
    else:
        measured = _copy_in_one_pass(tree, copies, remaining, engine)
    for path, data in contents.items():
        copies.write(path, data)
        measured.hashed.add(path, hash_chunks((data,), plan.get(path, ())))
    return measured


def _copy_in_one_pass(tree: Tree, copies: PrivateFiles, plan: Plan, engine: Engine) -> Measurements:
    """Copy files out of a tar. A pass goes by each file once, so links to it are filled from its copy."""
    # Opening the tar has computed these digests.
    in_tar, unreadable = tree.measure(dict.fromkeys(plan, ("sha256",)), engine)
    first_paths: dict[bytes, str] = {}
    originals = {}
    for path in plan.keys() - unreadable:
        first_path = first_paths.setdefault(in_tar[path].digests["sha256"], path)
        if first_path != path:
            originals[path] = first_path

    copy = FolderTree(copies.location)
    repeats = ((path, copy.chunks(original)) for path, original in originals.items())
    hashed = Digests()
    errors = dict(unreadable)
    for path, chunks in chain(tree.stream(first_paths.values()), repeats):
        try:
            hashed.add(path, hash_chunks(copies.write_through(path, chunks), plan[path]))
        except OSError as error:
            errors[path] = error.with_traceback(None)
    return Measurements(hashed, errors)


class _CopyingReader:
    """A tree's files as the hashing engine reads them. Whatever the engine is given is written first."""

    knows_sizes = True
    # A child process would read the files for itself, and so hash other bytes than those of the copy.
    disk_prefix = None

    def __init__(self, tree: SeekableTree, copies: PrivateFiles) -> None:
        self._tree = tree
        self._copies = copies
        self.overlap = tree.overlap

    def size(self, path: str) -> int:
        return self._copies.statuses[path].size

    def read_small(self, path: str) -> bytes | None:
        data = self._tree.read_small(path)
        if data is not None:
            self._copies.write(path, data)
        return data

    def chunks(self, path: str) -> Chunks:
        return self._copies.write_through(path, self._tree.chunks(path))


class PrivateFiles:
    """The files that are to be made in a private folder. A failure to write one is a TargetError."""

    def __init__(self, location: str, statuses: Mapping[str, FileStatus]) -> None:
        """Make the subfolders for the files, whose paths are normalised and stay inside their tree."""
        self.location = os.path.join(location, "")
        self.statuses = statuses
        subfolders: set[str] = set()
        for parent in set(map(paths.parent, statuses)):
            if parent.count("/") >= _MOST_LEVELS:
                raise TargetError(f"cannot extract a package whose folders are over {_MOST_LEVELS} deep")
            subfolders.update((parent, *paths.ancestors(parent)))
        for subfolder in sorted(subfolders - {""}):
            with _named_write_errors(f"the copy of {subfolder}"):
                os.mkdir(self._locate(subfolder), _PRIVATE_EXECUTABLE)

    def write(self, path: str, data: bytes) -> None:
        descriptor = self._create(path)
        try:
            _write_chunk(descriptor, data, path)
        finally:
            _close(descriptor, path)

    def write_through(self, path: str, chunks: Chunks) -> Chunks:
        """Write chunks to a file, and pass them on. Raise OSError if the file has outgrown its status."""
        bytes_left = self.statuses[path].size
        descriptor = self._create(path)
        try:
            for chunk in chunks:
                bytes_left -= len(chunk)
                if bytes_left < 0:
                    raise OSError("it grew while it was being read")
                _write_chunk(descriptor, chunk, path)
                yield chunk
        finally:
            _close(descriptor, path)

    def _create(self, path: str) -> int:
        mode = _PRIVATE_EXECUTABLE if self.statuses[path].is_executable else _PRIVATE
        try:
            return os.open(self._locate(path), _CREATE_FLAGS, mode)
        except OSError as error:
            raise _write_error(f"the copy of {path}", error) from None

    def _locate(self, path: str) -> str:
        # On Windows these would start another folder, a drive or a hidden stream.
        if os.name == "nt" and ("\\" in path or ":" in path):
            raise TargetError(f"cannot extract {path}: Windows allows no such name")
        return self.location + paths.to_native(path)


def _write_chunk(descriptor: int, chunk: Chunk, path: str) -> None:
    try:
        written = os.write(descriptor, chunk)
        while written < len(chunk):
            written += os.write(descriptor, chunk[written:])
    except OSError as error:
        raise _write_error(f"the copy of {path}", error) from None


def _close(descriptor: int, path: str) -> None:
    # A network file system may report a full disk only now.
    try:
        os.close(descriptor)
    except OSError as error:
        raise _write_error(f"the copy of {path}", error) from None


@contextmanager
def _named_write_errors(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _write_error(location, error) from None


def _write_error(location: str, error: OSError) -> TargetError:
    """Return the error for a failure to write, such as a full disk, which says nothing of the package."""
    return TargetError(f"cannot write {location}: {describe_error(error)}")
