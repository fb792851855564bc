"""Read regular files by their place on disk, and nothing else that may be found there."""

import errno
import os
from collections.abc import Iterator
from stat import S_ISREG

from kernelsum.hashing.windows import SMALL_BYTES

# Small enough to stay in a core's cache between the read and the hash.
_CHUNK = 256 << 10
# O_NONBLOCK keeps a FIFO that replaces a file from blocking the open.
OPEN_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


def whole(place: str) -> bytes | None:
    """A small regular file's bytes. None for anything else, which `stream` can explain. Raises OSError."""
    try:
        descriptor = os.open(place, OPEN_FLAGS)
    except ValueError:
        return None
    try:
        status = os.fstat(descriptor)
        size = status.st_size
        # Asking for a byte more finds the file's end with no other call.
        if (
            size < SMALL_BYTES
            and S_ISREG(status.st_mode)
            and len(data := os.read(descriptor, size + 1)) == size
        ):
            return data
        return None
    finally:
        os.close(descriptor)


def stream(place: str) -> Iterator[bytes]:
    """Raises OSError."""
    try:
        descriptor = os.open(place, OPEN_FLAGS)
    except ValueError:
        raise FileNotFoundError(errno.ENOENT, "no file can have this name") from None
    try:
        status = os.fstat(descriptor)
        if not S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        left = status.st_size
        while chunk := os.read(descriptor, _CHUNK):
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
        if left:
            raise OSError("its size changed while it was being read")
    finally:
        os.close(descriptor)
