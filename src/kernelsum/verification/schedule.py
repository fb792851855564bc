"""The order in which files are hashed: the largest first, so that the cores finish together."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from kernelsum.trees.base import Tree

_FEW_FILES = 256
_MOST_FILES_TO_MEASURE = 8192
_SAMPLED_NAMES = 64
# What a file of unknown size counts for.
_NOMINAL_BYTES = 64 << 10
# Reading a few small files and then hashing them hands the GIL over less often than alternating does.
_BATCH_BYTES = 256 << 10
_BATCH_FILES = 16


class Batch(NamedTuple):
    paths: list[str]
    size: int


def batches(tree: Tree, wanted: Collection[str]) -> list[Batch]:
    """A stack: the last batch is the first to take."""
    paths = list(wanted)
    sizes = {path: tree.size(path) for path in (paths if tree.is_archive else _worth_measuring(paths))}
    unmeasured = [path for path in paths if path not in sizes]
    step = _BATCH_BYTES // _NOMINAL_BYTES
    stack = [Batch(unmeasured[at : at + step], _BATCH_BYTES) for at in range(0, len(unmeasured), step)][::-1]
    measured = sorted(sizes, key=sizes.__getitem__, reverse=True)
    largest_first, start = [], 0
    while start < len(measured):
        count = min(_BATCH_FILES, 1 + _BATCH_BYTES // (1 + sizes[measured[start]]))
        group = measured[start : start + count]
        largest_first.append(Batch(group, sum(map(sizes.__getitem__, group))))
        start += count
    return stack + largest_first[::-1]


def _worth_measuring(paths: list[str]) -> list[str]:
    """Thousands of stat calls cost more than they save, and a huge file is rarely of the common kind."""
    if len(paths) <= _FEW_FILES:
        return paths
    endings = Counter(path[-3:] for path in paths[:: len(paths) // _SAMPLED_NAMES])
    common = tuple(ending for ending, count in endings.items() if count * 16 > endings.total())
    return [path for path in paths if not path.endswith(common)][:_MOST_FILES_TO_MEASURE]
