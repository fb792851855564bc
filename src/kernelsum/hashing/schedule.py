"""The order in which files are hashed: the largest first, so that the cores finish together."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple, Protocol

_FEW_FILES = 256
_MOST_FILES_TO_MEASURE = 8192
_SAMPLED_NAMES = 64
# What a file of unknown size counts for.
_NOMINAL_BYTES = 64 << 10
# Reading a few small files and then hashing them hands the GIL over less often than alternating does.
_BATCH_BYTES = 256 << 10
_BYTES_AN_OPEN_COSTS = 8 << 10


class Sized(Protocol):
    knows_sizes: bool

    def size(self, path: str) -> int: ...


class Batch(NamedTuple):
    paths: list[str]
    size: int


def batches(files: Sized, wanted: Collection[str]) -> list[Batch]:
    """A stack: the last batch is the first to take."""
    paths = list(wanted)
    sizes = {path: files.size(path) for path in (paths if files.knows_sizes else _worth_measuring(paths))}
    large = sorted((size, path) for path, size in sizes.items() if size >= _BATCH_BYTES)
    # The others keep their order, which is the order on disk and in memory.
    small: list[Batch] = []
    group: list[str] = []
    total = 0
    for path in paths:
        size = sizes.get(path, _NOMINAL_BYTES)
        if size < _BATCH_BYTES:
            group.append(path)
            total += size + _BYTES_AN_OPEN_COSTS
            if total >= _BATCH_BYTES:
                small.append(Batch(group, total))
                group, total = [], 0
    if group:
        small.append(Batch(group, total))
    return small[::-1] + [Batch([path], size) for size, path in large]


def _worth_measuring(paths: list[str]) -> list[str]:
    """Thousands of stat calls cost more than they save, and a huge file is rarely of the common kind."""
    if len(paths) <= _FEW_FILES:
        return paths
    endings = Counter(path[-3:] for path in paths[:: len(paths) // _SAMPLED_NAMES])
    common = tuple(ending for ending, count in endings.items() if count * 16 > endings.total())
    return [path for path in paths if not path.endswith(common)][:_MOST_FILES_TO_MEASURE]
