"""Hash many messages that are in memory: sixteen at once where that is faster, and with hashlib elsewhere."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from operator import itemgetter
from stat import S_ISREG
from types import ModuleType

from kernelsum.core.digests import HASHERS

LANE_ALGORITHM = "sha256"
LANE_COUNT = 16
# A group costs what its longest message costs in every lane, and a lane has a seventh of hashlib's speed.
_FEWEST_LANES = 8
# What a call to hashlib costs besides the hashing.
_BYTES_A_CALL_COSTS = 512


@cache
def lane_library() -> ModuleType | None:
    """StringZilla, if it is installed and has AVX-512 to work with. Its AVX2 lanes lose to hashlib."""
    try:
        stringzilla = import_module("stringzilla")
    except ImportError:
        return None
    is_fast = hasattr(stringzilla, "Sha256s") and "skylake" in stringzilla.__capabilities__
    return stringzilla if is_fast else None


def can_use_lanes(count: int) -> bool:
    """Whether lanes may be used for so many messages."""
    return count >= _FEWEST_LANES and lane_library() is not None


def digest_all(messages: Sequence[bytes], algorithm: str, use_lanes: bool) -> list[bytes]:
    """Each message's digest. Lanes fill best when the messages come longest first."""
    new, digests = HASHERS[algorithm], list[bytes]()
    if use_lanes and algorithm == LANE_ALGORITHM and (fast := lane_library()):
        while len(group := messages[len(digests) : len(digests) + LANE_COUNT]) >= _FEWEST_LANES:
            if sum(map(len, group)) + _BYTES_A_CALL_COSTS * len(group) >= _FEWEST_LANES * len(group[0]):
                digests += fast.Sha256s(len(group)).update(group).digest()
            else:
                digests.append(new(group[0]).digest())
    return digests + [new(message).digest() for message in messages[len(digests) :]]


# Read small files a window at a time, and hash each window. Threads and child processes both run this.


# Only a smaller file is held whole.
SMALL_BYTES = 512 << 10

# More files give the lanes a better choice of like sizes, but the window must stay in the CPU's cache.
_WINDOW_BYTES = 2560 << 10
_WINDOW_FILES = 128
# Without lanes, a window only saves handing the GIL over at every file.
_PLAIN_WINDOW_BYTES = 256 << 10
_SIZE = itemgetter(0)

# Which of the paths were hashed, by index; their sizes; and their digests in each algorithm.
Window = tuple[list[int], list[int], list[list[bytes]]]


def hash_small(
    whole: Callable[[str], bytes | None], paths: Iterable[str], algorithms: Sequence[str], use_lanes: bool
) -> Iterator[Window]:
    """A file that is not small, or that cannot be read, is left out."""
    use_lanes = use_lanes and LANE_ALGORITHM in algorithms
    step, room = (LANE_COUNT, _WINDOW_BYTES) if use_lanes else (1, _PLAIN_WINDOW_BYTES)
    if use_lanes:
        _keep_memory()
    held: list[tuple[int, int, bytes]] = []
    total = 0
    for index, path in enumerate(paths):
        try:
            data = whole(path)
        except OSError:
            continue
        if data is not None:
            held.append((size := len(data), index, data))
            total += size
            if (total >= room and not len(held) % step) or len(held) == _WINDOW_FILES:
                yield _hashed(held, algorithms, use_lanes)
                held, total = [], 0
    if held:
        yield _hashed(held, algorithms, use_lanes)


@cache
def _keep_memory() -> None:
    """Until glibc has seen a block this large freed, it gives each window back and faults the next one in."""
    bytes(2 * _WINDOW_BYTES)


def _hashed(held: list[tuple[int, int, bytes]], algorithms: Sequence[str], use_lanes: bool) -> Window:
    sizes, indexes, messages = zip(*sorted(held, key=_SIZE, reverse=True), strict=True)
    return list(indexes), list(sizes), [digest_all(messages, name, use_lanes) for name in algorithms]


# Read regular files by their place on disk, and nothing else that may be found there.


# Small enough to stay in a core's cache between the read and the hash.
_CHUNK = 256 << 10
# O_NONBLOCK keeps a FIFO that replaces a file from blocking the open.
OPEN_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


def read_small(place: str) -> bytes | None:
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


def read_chunks(place: str) -> Iterator[bytes]:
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
