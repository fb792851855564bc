"""The order in which files are hashed: the largest first, so that the cores finish together."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import filterfalse, repeat
from typing import NamedTuple, Protocol

from kernelsum.hashing.windows import SMALL_BYTES

# For each path, its algorithms: one pass over a file feeds them all. With none, it is only read.
Plan = Mapping[str, tuple[str, ...]]

_FEW_FILES = 256
_MOST_FILES_TO_MEASURE = 8192
_SAMPLED_NAMES = 64
# What a file of unknown size counts for.
_NOMINAL_BYTES = 64 << 10
_BYTES_AN_OPEN_COSTS = 8 << 10
# Batches are whole windows, and shrink as the work runs out.
_BATCH_STEP = 32
_MOST_FILES_IN_A_BATCH = 1024
_BATCHES_LEFT_FOR_A_JOB = 4
# Below this, one thread with full lanes is done before two that have half each.
_BYTES_WORTH_SPLITTING_LANES = 2 << 20


class Sized(Protocol):
    @property
    def knows_sizes(self) -> bool: ...
    def size(self, path: str) -> int: ...


class Batch(NamedTuple):
    """One file to stream, or many that are thought to be small."""

    paths: list[str]
    algorithms: tuple[str, ...]
    size: int
    is_streamed: bool


def batches(files: Sized, plan: Plan, jobs: int, use_lanes: bool) -> list[Batch]:
    """A stack: the last batch is the first to take."""
    paths = list(plan)
    sizes = {path: files.size(path) for path in (paths if files.knows_sizes else _worth_measuring(paths))}
    large = {path: size for path, size in sizes.items() if size >= SMALL_BYTES}
    # The others keep their order, which is the order on disk and in memory.
    if large:
        paths = list(filterfalse(large.__contains__, paths))
    if use_lanes and len(sizes) == len(plan) and sum(sizes.values()) < _BYTES_WORTH_SPLITTING_LANES:
        jobs = 1
    kinds = dict.fromkeys(plan.values())
    small = []
    for algorithms in kinds:
        alike = paths if len(kinds) == 1 else [path for path in paths if plan[path] == algorithms]
        for group in _groups(alike, jobs):
            size = (
                sum(map(sizes.get, group, repeat(_NOMINAL_BYTES))) if sizes else _NOMINAL_BYTES * len(group)
            )
            small.append(Batch(group, algorithms, size + _BYTES_AN_OPEN_COSTS * len(group), False))
    return small[::-1] + streamed(large, plan)


def streamed(sizes: Mapping[str, int], plan: Plan) -> list[Batch]:
    """A stack with a batch for each file."""
    return [Batch([path], plan[path], sizes[path], True) for path in sorted(sizes, key=sizes.__getitem__)]


def _groups(paths: list[str], jobs: int) -> Iterator[list[str]]:
    start, least = 0, min(_BATCH_STEP, -(-len(paths) // jobs))
    while left := len(paths) - start:
        share = min(left // (jobs * _BATCHES_LEFT_FOR_A_JOB), _MOST_FILES_IN_A_BATCH)
        group = paths[start : start + max(least, share - share % _BATCH_STEP)]
        start += len(group)
        yield group


def _worth_measuring(paths: list[str]) -> list[str]:
    """Thousands of stat calls cost more than they save, and a huge file is rarely of the common kind."""
    if len(paths) <= _FEW_FILES:
        return paths
    endings = Counter(path[-3:] for path in paths[:: len(paths) // _SAMPLED_NAMES])
    common = tuple(ending for ending, count in endings.items() if count * 16 > endings.total())
    return [path for path in paths if not path.endswith(common)][:_MOST_FILES_TO_MEASURE]
