"""Read small files a window at a time, and hash each window. Threads and child processes both run this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from operator import itemgetter

from kernelsum.hashing import lanes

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
    use_lanes = use_lanes and lanes.ALGORITHM in algorithms
    step, room = (lanes.WIDTH, _WINDOW_BYTES) if use_lanes else (1, _PLAIN_WINDOW_BYTES)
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
    return list(indexes), list(sizes), [lanes.digest_all(messages, name, use_lanes) for name in algorithms]
