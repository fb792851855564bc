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


def is_draft(path: str) -> bool:
    """Only a process that was killed outright leaves one."""
    return ".kernelsum-" in path and _DRAFT.fullmatch(path) is not None


def write_all(contents: Mapping[str, bytes]) -> None:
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
