"""Replace files so that a failure, a signal or a second writer leaves nothing half-written."""

import os
import re
import signal
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from kernelsum.errors import TargetError, reason

_DRAFT = re.compile(r"(?:.*/)?\.kernelsum-[0-9a-f]{12}", re.S)


def is_temporary_file(path: str) -> bool:
    """Only a process that was killed outright leaves one."""
    return ".kernelsum-" in path and _DRAFT.fullmatch(path) is not None


def replace_files(contents: Mapping[str, bytes]) -> None:
    """Every file is on disk before the first is renamed. A link is replaced, never written through."""
    drafts: dict[str, str] = {}
    location = ""
    with _termination_deferred():
        try:
            for location, data in contents.items():
                drafts[location] = os.path.join(
                    os.path.dirname(location), f".kernelsum-{os.urandom(6).hex()}"
                )
                with open(drafts[location], "xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                with suppress(FileNotFoundError):
                    os.chmod(drafts[location], stat.S_IMODE(os.stat(location).st_mode))
            for location, draft in drafts.items():
                os.replace(draft, location)
        except OSError as error:
            raise TargetError(f"cannot write {location}: {reason(error)}") from None
        finally:
            for draft in drafts.values():
                with suppress(OSError):
                    os.unlink(draft)


@contextmanager
def _termination_deferred() -> Iterator[None]:
    """The mask is this thread's own, so the host's handlers stay as they are."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


# Take turns with other processes, without leaving a lock file in the folder.


if sys.platform == "win32":
    import msvcrt
    import tempfile
    import time

    from kernelsum.core import digests

    @contextmanager
    def lock_folder(folder: str) -> Iterator[None]:
        """Windows cannot lock a folder, so a file that is named after it stands in."""
        name = digests.compute("sha256", os.fsencode(os.path.normcase(os.path.realpath(folder)))).hex()
        with open(os.path.join(tempfile.gettempdir(), f"kernelsum-{name[:16]}.lock"), "ab") as file:
            while True:
                try:
                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                    break
                except PermissionError:
                    time.sleep(0.05)
            yield

else:
    import fcntl

    @contextmanager
    def lock_folder(folder: str) -> Iterator[None]:
        """The folders above are locked as shared, so that a run on one of them waits too."""
        chain = [os.path.realpath(folder)]
        while (above := os.path.dirname(chain[0])) != chain[0]:
            chain.insert(0, above)
        with ExitStack() as stack:
            for place in chain:
                # Some network file systems lock no folder, and a folder above may not be readable.
                with suppress(OSError):
                    stack.callback(os.close, descriptor := os.open(place, os.O_RDONLY))
                    fcntl.flock(descriptor, fcntl.LOCK_EX if place == chain[-1] else fcntl.LOCK_SH)
            yield
