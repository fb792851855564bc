"""Take turns with other processes, without leaving a lock file in the folder."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

if sys.platform == "win32":
    import msvcrt
    import tempfile
    import time

    from kernelsum.core import digests

    @contextmanager
    def exclusively(folder: str) -> Iterator[None]:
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
    def exclusively(folder: str) -> Iterator[None]:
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
