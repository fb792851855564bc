"""Write files so that a failure, a signal or a second writer leaves nothing half-written."""

import os
import re
import signal
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from kernelsum.core import paths
from kernelsum.errors import TargetError, describe_error

_TEMPORARY_PREFIX = ".kernelsum-"
_TEMPORARY_PATH = re.compile(r"(?:.*/)?\.kernelsum-[0-9a-f]{12}", re.S)
_SECONDS_BETWEEN_LOCK_ATTEMPTS = 0.05
_BUFFER_BYTES = 256 << 10


def replace_files(contents: Mapping[str, bytes | Iterable[bytes]]) -> None:
    """Give several files new contents together. A large file's content may come in chunks.

    Each is first written to a temporary file beside it, and all of those are on disk before the first is
    renamed. A link is therefore replaced, and never written through.
    """
    temporary_files: dict[str, str] = {}
    location = ""
    with _defer_termination():
        try:
            for location, data in contents.items():
                name = _TEMPORARY_PREFIX + os.urandom(6).hex()
                temporary = os.path.join(os.path.dirname(location), name)
                temporary_files[location] = temporary
                _write_replacement(temporary, data, location)
            for location, temporary in temporary_files.items():
                os.replace(temporary, location)
        except OSError as error:
            raise TargetError(f"cannot write {location}: {describe_error(error)}") from None
        finally:
            for temporary in temporary_files.values():
                with suppress(OSError):
                    os.unlink(temporary)


def is_temporary_file(path: str) -> bool:
    """Tell whether `replace_files` made this file. Only a process that was killed outright leaves one."""
    return _TEMPORARY_PREFIX in path and _TEMPORARY_PATH.fullmatch(path) is not None


def remove_temporary_files(folder: str, relative_paths: Iterable[str]) -> None:
    """Remove those of the paths that a killed run left. The caller holds the folder's lock."""
    for path in filter(is_temporary_file, relative_paths):
        # In a shared folder the file may be another user's.
        with suppress(OSError):
            os.unlink(os.path.join(folder, paths.to_native(path)))


def _write_replacement(temporary: str, data: bytes | Iterable[bytes], replaced: str) -> None:
    """Create the file that will replace another, and wait until its bytes are on the disk."""
    chunks = (data,) if isinstance(data, bytes) else data
    with open(temporary, "xb", buffering=_BUFFER_BYTES) as file:
        # This comes first, so that the content of a private file is never open to others.
        _copy_access(replaced, temporary, file.fileno())
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def _copy_access(source: str, destination: str, descriptor: int) -> None:
    """Give an open file the owner, group and permissions of the file that it will replace, if any."""
    try:
        status = os.stat(source)
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(status.st_mode)
    if sys.platform == "win32":
        os.chmod(destination, mode)
        return
    # A user may choose among their own groups, but only root may give a file away.
    with suppress(OSError):
        os.fchown(descriptor, -1, status.st_gid)
        os.fchown(descriptor, status.st_uid, -1)
    os.fchmod(descriptor, mode)


@contextmanager
def _defer_termination() -> Iterator[None]:
    """Hold back SIGTERM and SIGHUP until the block ends.

    Only this thread's signal mask changes, so a program that uses the library keeps its handlers.
    """
    with ExitStack() as stack:
        if sys.platform != "win32":
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


if sys.platform == "win32":

    @contextmanager
    def lock_folder(folder: str) -> Iterator[None]:
        """Take turns at a folder with other processes, without leaving a lock file in it.

        Windows cannot lock a folder, so a temporary file that is named after the folder is locked instead.
        """
        import msvcrt
        import tempfile
        import time

        from kernelsum.core import digests

        real_folder = os.path.normcase(os.path.realpath(folder))
        digest = digests.compute("sha256", os.fsencode(real_folder)).hex()
        lock_file = os.path.join(tempfile.gettempdir(), f"kernelsum-{digest[:16]}.lock")
        with open(lock_file, "ab") as file:
            while True:
                try:
                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                    break
                except PermissionError:
                    time.sleep(_SECONDS_BETWEEN_LOCK_ATTEMPTS)
            yield

else:

    @contextmanager
    def lock_folder(folder: str) -> Iterator[None]:
        """Take turns at a folder with other processes, without leaving a lock file in it.

        The folders above it get a shared lock, so that a run on one of those waits too.
        """
        import fcntl
        from pathlib import PurePath

        real_folder = PurePath(os.path.realpath(folder))
        locks = [(parent, fcntl.LOCK_SH) for parent in reversed(real_folder.parents)]
        locks.append((real_folder, fcntl.LOCK_EX))
        with ExitStack() as stack:
            for location, mode in locks:
                # Some network file systems lock no folder, and a folder above may not be readable.
                with suppress(OSError):
                    descriptor = os.open(location, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, mode)
            yield
