"""Divide the files to hash into batches. The largest go first, so that the cores finish together."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import filterfalse, repeat
from typing import NamedTuple, Protocol

from kernelsum.hashing.small import SMALL_BYTES

# The algorithms to compute for each path, all in one pass over the file. A file with none is only read.
Plan = Mapping[str, tuple[str, ...]]

# Up to this many files, the size of every file is looked up.
_FEW_FILES = 256
_MOST_SIZES_TO_LOOK_UP = 8192
_SAMPLED_NAMES = 64
# A name's ending is common if more than one sampled name in this many has it.
_COMMON_ONE_IN = 16
# The size that is assumed for a file whose size was not looked up.
_ASSUMED_BYTES = 64 << 10
# The overhead of opening a file, as the number of bytes that could be hashed in that time.
_OPEN_OVERHEAD_BYTES = 8 << 10

# The length of a batch is a multiple of this, so that it fills its groups of lanes.
_BATCH_STEP = 32
_MOST_FILES_IN_A_BATCH = 1024
_BATCHES_LEFT_FOR_A_JOB = 4
# Below this, one thread with full lanes finishes before two threads with half-empty lanes.
_BYTES_WORTH_SPLITTING_LANES = 2 << 20


class FileSizes(Protocol):
    """The part of a tree that scheduling needs. `trees.base.SeekableTree` documents each member."""

    @property
    def knows_sizes(self) -> bool: ...
    def size(self, path: str) -> int: ...


class Batch(NamedTuple):
    """One file to stream, or many files that are thought to be small."""

    paths: list[str]
    algorithms: tuple[str, ...]
    # An estimate of the work, in bytes.
    size: int
    is_streamed: bool


def plan_batches(files: FileSizes, plan: Plan, jobs: int, use_lanes: bool) -> list[Batch]:
    """Return the batches for a plan as a stack: the last batch is the first to take."""
    paths = list(plan)
    paths_to_size = paths if files.knows_sizes else _possibly_large(paths)
    sizes = {path: files.size(path) for path in paths_to_size}
    large_sizes = {path: size for path, size in sizes.items() if size >= SMALL_BYTES}
    # The small files keep their order, which is their order on disk and in memory.
    if large_sizes:
        paths = list(filterfalse(large_sizes.__contains__, paths))

    has_all_sizes = len(sizes) == len(plan)
    if use_lanes and has_all_sizes and sum(sizes.values()) < _BYTES_WORTH_SPLITTING_LANES:
        jobs = 1

    small_batches = []
    for algorithms, similar_paths in _group_by_algorithms(paths, plan):
        for batch_paths in _split(similar_paths, jobs):
            work = _estimate_work(batch_paths, sizes)
            small_batches.append(Batch(batch_paths, algorithms, work, is_streamed=False))
    small_batches.reverse()
    return small_batches + streamed_batches(large_sizes, plan)


def streamed_batches(sizes: Mapping[str, int], plan: Plan) -> list[Batch]:
    """Return a stack with one batch for each file, and the largest file on top."""
    smallest_first = sorted(sizes, key=sizes.__getitem__)
    return [Batch([path], plan[path], sizes[path], is_streamed=True) for path in smallest_first]


def _possibly_large(paths: list[str]) -> list[str]:
    """Return the paths whose sizes are worth looking up.

    Thousands of stat calls cost more than they save, and a huge file rarely has a common extension.
    """
    if len(paths) <= _FEW_FILES:
        return paths
    sample = paths[:: len(paths) // _SAMPLED_NAMES]
    endings = Counter(path[-3:] for path in sample)
    common = tuple(ending for ending, count in endings.items() if count * _COMMON_ONE_IN > len(sample))
    uncommon_paths = [path for path in paths if not path.endswith(common)]
    return uncommon_paths[:_MOST_SIZES_TO_LOOK_UP]


def _group_by_algorithms(paths: list[str], plan: Plan) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield each combination of algorithms in the plan, with the paths that need it."""
    combinations = dict.fromkeys(plan.values())
    for algorithms in combinations:
        if len(combinations) == 1:
            yield algorithms, paths
        else:
            yield algorithms, [path for path in paths if plan[path] == algorithms]


def _split(paths: list[str], jobs: int) -> Iterator[list[str]]:
    """Cut paths into runs that get shorter as the work runs out, so that no job is left with a long one."""
    paths_per_job = (len(paths) + jobs - 1) // jobs
    shortest = min(_BATCH_STEP, paths_per_job)
    start = 0
    while start < len(paths):
        remaining = len(paths) - start
        share = min(remaining // (jobs * _BATCHES_LEFT_FOR_A_JOB), _MOST_FILES_IN_A_BATCH)
        length = max(shortest, share - share % _BATCH_STEP)
        yield paths[start : start + length]
        start += length


def _estimate_work(paths: list[str], sizes: Mapping[str, int]) -> int:
    """Return the cost of opening and hashing small files, in bytes."""
    overhead = _OPEN_OVERHEAD_BYTES * len(paths)
    if not sizes:
        return overhead + _ASSUMED_BYTES * len(paths)
    return overhead + sum(map(sizes.get, paths, repeat(_ASSUMED_BYTES)))
