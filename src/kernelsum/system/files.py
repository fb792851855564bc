"""Write files so that a failure, a signal or a second writer leaves nothing half-written."""

import os
import re
import signal
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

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
                _write_to_disk(temporary, data)
                _copy_permissions(location, temporary)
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


def _write_to_disk(location: str, data: bytes | Iterable[bytes]) -> None:
    """Create a file, and wait until its bytes are on the disk."""
    chunks = (data,) if isinstance(data, bytes) else data
    with open(location, "xb", buffering=_BUFFER_BYTES) as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def _copy_permissions(source: str, destination: str) -> None:
    """Give a file the permissions of the file that it will replace, if there is one."""
    with suppress(FileNotFoundError):
        os.chmod(destination, stat.S_IMODE(os.stat(source).st_mode))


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
