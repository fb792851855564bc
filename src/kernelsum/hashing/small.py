"""Read files from disk, and hash small files in bulk. Threads and child processes both run this code.

Small files are read into memory a group at a time, and such a group is called a window. With AVX-512,
StringZilla computes sixteen SHA-256 digests at once, one in each SIMD lane. hashlib does all other hashing.
"""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from operator import itemgetter
from stat import S_ISREG
from types import ModuleType

from kernelsum.core.digests import HASHERS

# A file of this size or more is never read in one piece.
SMALL_BYTES = 512 << 10
# O_NONBLOCK keeps the open from blocking if a FIFO has replaced the file.
OPEN_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))
# A chunk is small enough to stay in a core's cache between the read and the hash.
_CHUNK_BYTES = 256 << 10

LANE_ALGORITHM = "sha256"
LANE_COUNT = 16
# One lane has a seventh of hashlib's speed, so lanes win only when this many of them are full.
_FEWEST_LANES = 8
# The overhead of a call to hashlib, as the number of bytes that it could hash in that time.
_CALL_OVERHEAD_BYTES = 512

# More files give the lanes a better choice of similar sizes, but a window must stay in the CPU's cache.
_LANE_WINDOW_BYTES = 2560 << 10
_WINDOW_FILES = 128
# Without lanes, a window only saves handing the GIL over at every file.
_PLAIN_WINDOW_BYTES = 256 << 10

# The results for one window: the index of each path that was hashed, each file's size, and a list of
# digests for each algorithm. It is a plain tuple because child processes send it with `marshal`.
Window = tuple[list[int], list[int], list[list[bytes]]]
# A file that waits to be hashed: its size, the index of its path, and its bytes.
_LoadedFile = tuple[int, int, bytes]
_BY_SIZE = itemgetter(0)


def hash_small(
    read_file: Callable[[str], bytes | None], paths: Iterable[str], algorithms: Sequence[str], use_lanes: bool
) -> Iterator[Window]:
    """Read and hash small files, and yield the results a window at a time.

    A file is left out if `read_file` returns None or raises OSError. The caller streams such files later.
    """
    use_lanes = use_lanes and LANE_ALGORITHM in algorithms
    if use_lanes:
        _stop_trimming_the_heap()
        group_size, window_bytes = LANE_COUNT, _LANE_WINDOW_BYTES
    else:
        group_size, window_bytes = 1, _PLAIN_WINDOW_BYTES

    loaded: list[_LoadedFile] = []
    loaded_bytes = 0
    for index, path in enumerate(paths):
        try:
            data = read_file(path)
        except OSError:
            continue
        if data is None:
            continue
        size = len(data)
        loaded.append((size, index, data))
        loaded_bytes += size
        # A window that has enough bytes still takes files until its last group of lanes is full.
        if (loaded_bytes >= window_bytes and len(loaded) % group_size == 0) or len(loaded) == _WINDOW_FILES:
            yield _hash_window(loaded, algorithms, use_lanes)
            loaded, loaded_bytes = [], 0
    if loaded:
        yield _hash_window(loaded, algorithms, use_lanes)


@cache
def _stop_trimming_the_heap() -> None:
    """Allocate and free one block that is larger than a window.

    Until glibc has seen that, it returns each window's memory to the system and faults the next one in.
    """
    bytes(2 * _LANE_WINDOW_BYTES)


def _hash_window(loaded: list[_LoadedFile], algorithms: Sequence[str], use_lanes: bool) -> Window:
    longest_first = sorted(loaded, key=_BY_SIZE, reverse=True)
    sizes, indexes, messages = zip(*longest_first, strict=True)
    digests = [digest_all(messages, algorithm, use_lanes) for algorithm in algorithms]
    return list(indexes), list(sizes), digests


def digest_all(messages: Sequence[bytes], algorithm: str, use_lanes: bool) -> list[bytes]:
    """Return the digest of each message. Lanes fill best when the messages come longest first."""
    new_hasher = HASHERS[algorithm]
    library = None
    if use_lanes and algorithm == LANE_ALGORITHM:
        library = lane_library()

    digests: list[bytes] = []
    while library and len(messages) - len(digests) >= _FEWEST_LANES:
        group = messages[len(digests) : len(digests) + LANE_COUNT]
        # In lanes, every message of a group takes as long as the longest one.
        cost_in_lanes = _FEWEST_LANES * len(group[0])
        cost_in_hashlib = sum(map(len, group)) + _CALL_OVERHEAD_BYTES * len(group)
        if cost_in_lanes <= cost_in_hashlib:
            digests += library.Sha256s(len(group)).update(group).digest()
        else:
            digests.append(new_hasher(group[0]).digest())
    return digests + [new_hasher(message).digest() for message in messages[len(digests) :]]


def can_use_lanes(count: int) -> bool:
    """Tell whether this machine has lanes, and `count` messages are enough to use them."""
    return count >= _FEWEST_LANES and lane_library() is not None


@cache
def lane_library() -> ModuleType | None:
    """Return StringZilla if it is installed and can use AVX-512. Its AVX2 lanes are slower than hashlib."""
    try:
        stringzilla = import_module("stringzilla")
    except ImportError:
        return None
    if hasattr(stringzilla, "Sha256s") and "skylake" in stringzilla.__capabilities__:
        return stringzilla
    return None


def read_small(disk_path: str) -> bytes | None:
    """Return the bytes of a small regular file. Raises OSError.

    Return None for anything else: `read_chunks` then reads it, or says why it cannot be read.
    """
    try:
        descriptor = os.open(disk_path, OPEN_FLAGS)
    except ValueError:
        return None
    try:
        status = os.fstat(descriptor)
        size = status.st_size
        if size >= SMALL_BYTES or not S_ISREG(status.st_mode):
            return None
        # Asking for one byte more finds the end of the file without a second call.
        data = os.read(descriptor, size + 1)
        return data if len(data) == size else None
    finally:
        os.close(descriptor)


def read_chunks(disk_path: str) -> Iterator[bytes]:
    """Yield the bytes of a regular file in chunks. Raises OSError, also if the file's size changes."""
    try:
        descriptor = os.open(disk_path, OPEN_FLAGS)
    except ValueError:
        raise FileNotFoundError(errno.ENOENT, "no file can have this name") from None
    try:
        status = os.fstat(descriptor)
        if not S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        remaining = status.st_size
        while True:
            chunk = os.read(descriptor, _CHUNK_BYTES)
            remaining -= len(chunk)
            if not chunk or remaining < 0:
                break
            yield chunk
        if remaining != 0:
            raise OSError("its size changed while it was being read")
    finally:
        os.close(descriptor)
