"""Copy the files of a tree into a folder that only this user can enter, and hash the bytes that are written.

The digests therefore describe the copy, whatever happens to the tree meanwhile.
"""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from kernelsum.core import paths
from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.errors import TargetError, UsageError, describe_error
from kernelsum.hashing.engine import Engine
from kernelsum.hashing.schedule import Plan
from kernelsum.system import threads
from kernelsum.system.threads import Chunk, Chunks
from kernelsum.trees.base import FileStatus, SeekableTree, Tree
from kernelsum.trees.folder import FolderTree

_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_PRIVATE = 0o600
_PRIVATE_EXECUTABLE = 0o700
# Less work than this is finished before a thread has started.
_BYTES_WORTH_A_THREAD = 1 << 20
# A file this large is read (or inflated) on one thread while another hashes and writes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20


@contextmanager
def private_folder(destination: str | None) -> Iterator[str]:
    """Yield a new private folder. Remove it if the block fails, and otherwise move it to any `destination`.

    A process that is killed meanwhile thus leaves no unverified file under the name that a loader trusts.
    """
    parent = None
    if destination is not None:
        if not destination or os.path.lexists(destination):
            raise UsageError(f"cannot extract into {destination!r}; name a folder that does not exist yet")
        parent = os.path.dirname(os.path.abspath(destination))
    with _named_write_errors(destination or "a temporary folder"):
        folder = tempfile.mkdtemp(prefix="kernelsum-", dir=parent)
    try:
        yield folder
        if destination is not None:
            with _named_write_errors(destination):
                os.rename(folder, destination)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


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


class Copier:
    """A copy of some files into a private folder, while it is being made."""

    def __init__(self, folder: str, files: Mapping[str, FileStatus], plan: Plan, engine: Engine) -> None:
        """Make the subfolders for `files`, whose paths are normalised and stay inside their tree."""
        self._prefix = os.path.join(folder, "")
        self._files = files
        self._plan = plan
        self._engine = engine
        # The size and digests of each file's copy, or the error that reading the file gave.
        self.measured: dict[str, Hashed | OSError] = {}

        subfolders: set[str] = set()
        for parent in set(map(paths.parent, files)):
            subfolders.update((parent, *paths.ancestors(parent)))
        for subfolder in sorted(subfolders - {""}):
            location = self._locate(subfolder)
            with _named_write_errors(location):
                os.mkdir(location, _PRIVATE_EXECUTABLE)

    def copy_bytes(self, contents: Mapping[str, bytes]) -> None:
        """Write files that have been read already."""
        for path, data in contents.items():
            self._write(path, (data,))

    def copy_rest(self, tree: Tree) -> None:
        """Copy each file that has not been written yet."""
        pending = [path for path in self._files if path not in self.measured]
        if not isinstance(tree, SeekableTree):
            self._copy_in_one_pass(tree, pending)
            return
        # The largest files are taken first, so that the cores finish together.
        pending.sort(key=lambda path: self._files[path].size)
        total_bytes = sum(status.size for status in self._files.values())
        thread_count = min(self._engine.jobs, len(pending), 1 + total_bytes // _BYTES_WORTH_A_THREAD)
        threads.run(partial(self._work, tree, pending), thread_count)

    def _work(self, tree: SeekableTree, pending: list[str], stop: threading.Event) -> None:
        """Do one thread's part of the copying."""
        for path in threads.drain(pending, stop):
            try:
                chunks = tree.chunks(path)
            except OSError as error:
                self.measured[path] = error.with_traceback(None)
                continue
            if self._files[path].size >= _BYTES_WORTH_READING_AHEAD and self._engine.jobs > 1:
                chunks = _until_stopped(threads.read_ahead(chunks), stop)
            self._write(path, chunks)

    def _copy_in_one_pass(self, tree: Tree, pending: list[str]) -> None:
        """Copy files out of a tar. A pass goes by each file once, so links to it are filled from its copy."""
        # Opening the tar has computed these digests.
        hashed = tree.measure(dict.fromkeys(pending, ("sha256",)), self._engine).hashed
        first_paths: dict[bytes, str] = {}
        originals = {}
        for path in pending:
            first_path = first_paths.setdefault(hashed[path].digests["sha256"], path)
            if first_path != path:
                originals[path] = first_path
        for path, chunks in tree.stream(first_paths.values()):
            self._write(path, chunks)
        copy = FolderTree(self._prefix)
        for path, original in originals.items():
            self._write(path, copy.chunks(original))

    def _write(self, path: str, chunks: Chunks) -> None:
        """Create one file, and record its digests or the error that reading it gave."""
        status = self._files[path]
        location = self._locate(path)
        mode = _PRIVATE_EXECUTABLE if status.is_executable else _PRIVATE
        try:
            descriptor = os.open(location, _CREATE_FLAGS, mode)
        except OSError as error:
            raise _write_error(location, error) from None
        try:
            written_chunks = _write_through(chunks, status.size, descriptor, location)
            self.measured[path] = hash_chunks(written_chunks, self._plan.get(path, ()))
        except OSError as error:
            self.measured[path] = error.with_traceback(None)
        finally:
            os.close(descriptor)

    def _locate(self, path: str) -> str:
        # On Windows these would start another folder, a drive or a hidden stream.
        if os.name == "nt" and ("\\" in path or ":" in path):
            raise TargetError(f"cannot extract {path}: Windows allows no such name")
        return self._prefix + paths.to_native(path)


def _write_through(chunks: Chunks, size: int, descriptor: int, location: str) -> Iterator[Chunk]:
    """Write chunks to a file, and pass them on. Raise OSError if there are more than `size` bytes."""
    for chunk in chunks:
        size -= len(chunk)
        if size < 0:
            raise OSError("it grew while it was being read")
        try:
            written = os.write(descriptor, chunk)
            while written < len(chunk):
                written += os.write(descriptor, chunk[written:])
        except OSError as error:
            raise _write_error(location, error) from None
        yield chunk


def _until_stopped(chunks: Chunks, stop: threading.Event) -> Chunks:
    """Yield chunks, and raise InterruptedError once another thread has failed."""
    for chunk in chunks:
        if stop.is_set():
            raise InterruptedError("the copy was stopped")
        yield chunk


@contextmanager
def _named_write_errors(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _write_error(location, error) from None


def _write_error(location: str, error: OSError) -> TargetError:
    """Return the error for a failure to write, such as a full disk, which says nothing of the package."""
    return TargetError(f"cannot write {location}: {describe_error(error)}")
