"""Hand out the files to hash in batches. The largest go first, so that the cores finish together."""

import threading
from bisect import insort
from collections import Counter, deque
from collections.abc import Mapping, Set
from itertools import filterfalse, repeat
from operator import attrgetter
from typing import NamedTuple

from kernelsum.hashing.small import SMALL_BYTES

# The algorithms to compute for each path, all in one pass over the file. A file with none is only read.
Plan = Mapping[str, tuple[str, ...]]

_SAMPLED_NAMES = 64
# A name's ending is common if more than one sampled name in this many has it.
_COMMON_ONE_IN = 16
# The size that is assumed for a file whose size is not known.
_ASSUMED_BYTES = 64 << 10
# The overhead of opening a file, as the number of bytes that could be hashed in that time.
_OPEN_OVERHEAD_BYTES = 8 << 10

# The length of a long batch is a multiple of this, so that it fills its groups of lanes.
BATCH_STEP = 32
_MOST_FILES_IN_A_BATCH = 1024
_BATCHES_LEFT_FOR_A_JOB = 4
# A batch is meant to take this long. A longer one could keep the other threads idle at the end.
_SECONDS_FOR_A_BATCH = 0.02
_SECONDS_TO_WAIT = 0.05
_BY_SIZE = attrgetter("size")


class Batch(NamedTuple):
    """One file to stream, or many files that are thought to be small."""

    paths: list[str]
    algorithms: tuple[str, ...]
    # An estimate of the work, in bytes.
    size: int
    is_streamed: bool


class _SmallFiles:
    """Files that need the same algorithms and are thought to be small, from which batches are cut."""

    def __init__(self, paths: list[str], algorithms: tuple[str, ...]) -> None:
        self.paths = paths
        self.algorithms = algorithms
        self.taken = 0


class Schedule:
    """The files that no thread has taken yet. Any number of threads may use it at once.

    Asking for the size of thousands of files costs more than it saves, so a file of unknown size is tried as
    a small one, and comes back if it is large. A huge file rarely has a common extension, so the files with
    rare ones are tried first, then come the large files, and last the rest.
    """

    def __init__(self, plan: Plan, sizes: Mapping[str, int], done: Set[str], jobs: int) -> None:
        """`sizes` has the size of every file of the plan, or of none. The files in `done` are left out."""
        self._plan = plan
        self._sizes = sizes
        self._jobs = jobs
        self._changed = threading.Condition()
        self._large: list[Batch] = []
        # The batches that are being hashed as small files, any of which may turn out to be large.
        self._open_batches = 0

        paths = list(filterfalse(done.__contains__, plan))
        if sizes:
            large_sizes = {path: sizes[path] for path in paths if sizes[path] >= SMALL_BYTES}
            rare_paths = []
        else:
            large_sizes = {}
            rare_paths = _with_rare_endings(paths)
        self._add_large(large_sizes)
        # The small files keep their order, which is their order on disk and in memory.
        other_paths = paths
        if large_sizes or rare_paths:
            other_paths = list(filterfalse({*large_sizes, *rare_paths}.__contains__, paths))
        self._rare = _group_by_algorithms(rare_paths, plan)
        self._common = _group_by_algorithms(other_paths, plan)
        self._small_count = len(rare_paths) + len(other_paths)
        self._shortest_batch = min(BATCH_STEP, (self._small_count + jobs - 1) // jobs)
        # An estimate of all the work, in bytes.
        self.size = sum(large_sizes.values()) + self._estimate(rare_paths) + self._estimate(other_paths)

    def __len__(self) -> int:
        return len(self._large) + self._small_count

    def take(self, most_files: int) -> Batch | None:
        """Return the next batch, or None if there is none now. After a batch of small files, call `close`."""
        with self._changed:
            if self._rare:
                return self._cut(self._rare, most_files)
            if self._large:
                return self._large.pop()
            if self._common:
                return self._cut(self._common, most_files)
        return None

    def wait_for_more(self) -> bool:
        """Wait a moment for large files to come back from open batches. Return False if none can."""
        with self._changed:
            if self._large:
                return True
            if self._sizes or not self._open_batches:
                return False
            self._changed.wait(_SECONDS_TO_WAIT)
            return True

    def close(self, sizes_left_out: Mapping[str, int]) -> None:
        """Close a batch of small files, and take back those that must be streamed after all."""
        with self._changed:
            self._open_batches -= 1
            self._add_large(sizes_left_out)
            self._changed.notify_all()

    def _add_large(self, sizes: Mapping[str, int]) -> None:
        """Add a batch for each file to stream, and keep those batches in order of size."""
        for path in sorted(sizes, key=sizes.__getitem__):
            insort(self._large, Batch([path], self._plan[path], sizes[path], is_streamed=True), key=_BY_SIZE)

    def _cut(self, groups: deque[_SmallFiles], most_files: int) -> Batch:
        """Cut a batch from the first group. Batches get shorter as the work runs out."""
        share = self._small_count // (self._jobs * _BATCHES_LEFT_FOR_A_JOB)
        length = min(most_files, max(share, self._shortest_batch))
        if length > BATCH_STEP:
            length -= length % BATCH_STEP
        group = groups[0]
        paths = group.paths[group.taken : group.taken + length]
        group.taken += len(paths)
        if group.taken == len(group.paths):
            groups.popleft()
        self._small_count -= len(paths)
        self._open_batches += 1
        return Batch(paths, group.algorithms, self._estimate(paths), is_streamed=False)

    def _estimate(self, paths: list[str]) -> int:
        """Return the cost of opening and hashing small files, in bytes."""
        overhead = _OPEN_OVERHEAD_BYTES * len(paths)
        if not self._sizes:
            return overhead + _ASSUMED_BYTES * len(paths)
        return overhead + sum(map(self._sizes.get, paths, repeat(_ASSUMED_BYTES)))


def next_batch_length(files: int, seconds: float) -> int:
    """Return how many files a thread should take next, given how long its last batch took."""
    if seconds * _MOST_FILES_IN_A_BATCH <= files * _SECONDS_FOR_A_BATCH:
        return _MOST_FILES_IN_A_BATCH
    return max(1, int(files * _SECONDS_FOR_A_BATCH / seconds))


def _with_rare_endings(paths: list[str]) -> list[str]:
    """Return the paths whose last characters are rare in a sample of all."""
    sample = paths[:: 1 + len(paths) // _SAMPLED_NAMES]
    endings = Counter(path[-3:] for path in sample)
    common = tuple(ending for ending, count in endings.items() if count * _COMMON_ONE_IN > len(sample))
    return [path for path in paths if not path.endswith(common)]


def _group_by_algorithms(paths: list[str], plan: Plan) -> deque[_SmallFiles]:
    """Return a group for each combination of algorithms that the paths need."""
    groups: deque[_SmallFiles] = deque()
    if not paths:
        return groups
    combinations = dict.fromkeys(plan.values())
    for algorithms in combinations:
        if len(combinations) == 1:
            group_paths = paths
        else:
            group_paths = [path for path in paths if plan[path] == algorithms]
        if group_paths:
            groups.append(_SmallFiles(group_paths, algorithms))
    return groups
