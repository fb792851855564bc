"""Compute the sizes and digests of many files, with threads and, for long runs, child processes."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.hashing.schedule import BATCH_STEP, Batch, Plan, Schedule, next_batch_length
from kernelsum.hashing.small import Window, can_use_lanes, hash_small
from kernelsum.system.threads import Chunks, ProgressMeter, ThreadGroup, read_ahead
from kernelsum.system.waiting import Overlap, WaitMeter

if TYPE_CHECKING:
    from kernelsum.hashing.children import HashingChild, HashingChildren
    from kernelsum.hashing.head_start import HeadStart

# Up to this many files, the size of every file is looked up first.
_FEW_FILES = 256
# Below this, one thread with full lanes finishes before two threads with half-empty lanes.
_BYTES_WORTH_SPLITTING_LANES = 2 << 20
# Less work than this is finished before a thread, or a child process, has started.
_BYTES_WORTH_A_THREAD = 1 << 20
_FILES_WORTH_A_CHILD = 6000
# A file this large is read (or inflated) on one thread while another thread hashes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20
# The time for a tiny file goes to Python and not to hashing, so threads only fight for the GIL. A worker
# thread pauses after a batch of tiny files, which leaves most of them to the calling thread and the children.
_TINY_BYTES = 8 << 10
_PAUSE_SECONDS_PER_FILE = 0.0001
# While the time goes on waiting, the number of requests in flight is multiplied by this in each period.
_GROWTH_FACTOR = 4
_WAIT_PERIOD_SECONDS = 0.01


class Engine(NamedTuple):
    """The resources of a run: how many threads or processes may work, and where they count progress."""

    jobs: int
    meter: ProgressMeter
    # Whether SIMD lanes may be used. If not, hashlib computes every digest.
    lanes: bool = True


class FileReader(Protocol):
    """The part of a tree that hashing needs. `trees.base.SeekableTree` documents each member."""

    @property
    def disk_prefix(self) -> str | None: ...
    @property
    def knows_sizes(self) -> bool: ...
    @property
    def overlap(self) -> Overlap: ...
    def size(self, path: str) -> int: ...
    def read_small(self, path: str) -> bytes | None: ...
    def chunks(self, path: str) -> Chunks: ...


class Digests(Mapping[str, Hashed]):
    """The size and digests of each file, by path. Only the code that creates an instance may add to it.

    The values are stored in columns, because a `Hashed` for each file would take more time and memory than
    hashing a small file does.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.by_algorithm: dict[str, dict[str, bytes]] = {}
        # The files that were read, but for which no digest was asked.
        self._undigested: set[str] = set()

    def add(self, path: str, hashed: Hashed) -> None:
        self.sizes[path] = hashed.size
        for algorithm, digest in hashed.digests.items():
            self.by_algorithm.setdefault(algorithm, {})[path] = digest
        if not hashed.digests:
            self._undigested.add(path)

    def add_all(
        self, paths: Sequence[str], sizes: Sequence[int], digests: Mapping[str, Sequence[bytes]]
    ) -> None:
        """Add many files. `digests` has a column for each algorithm, in the order of `paths`."""
        self.sizes.update(zip(paths, sizes, strict=True))
        for algorithm, column in digests.items():
            self.by_algorithm.setdefault(algorithm, {}).update(zip(paths, column, strict=True))
        if not digests:
            self._undigested.update(paths)

    def amended(self, updates: Mapping[str, Hashed], without: Sequence[str] = ()) -> Digests:
        """Return a copy that has the files in `updates` added or replaced, and those in `without` removed."""
        copy = Digests()
        copy.sizes = self.sizes.copy()
        copy.by_algorithm = {algorithm: column.copy() for algorithm, column in self.by_algorithm.items()}
        copy._undigested = self._undigested.difference(updates, without)
        for path in (*updates, *without):
            copy.sizes.pop(path, None)
            for column in copy.by_algorithm.values():
                column.pop(path, None)
        for path, hashed in updates.items():
            copy.add(path, hashed)
        return copy

    def digested_sizes(self) -> Mapping[str, int]:
        """Return the sizes of the files that have at least one digest."""
        if not self._undigested:
            return self.sizes
        return {path: size for path, size in self.sizes.items() if path not in self._undigested}

    def __getitem__(self, path: str) -> Hashed:
        digests = {name: column[path] for name, column in self.by_algorithm.items() if path in column}
        return Hashed(self.sizes[path], digests)

    def __contains__(self, path: object) -> bool:
        return path in self.sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)


class Measurements(NamedTuple):
    """The files that were hashed, and the error for each file that could not be read."""

    hashed: Digests
    errors: Mapping[str, OSError]

    @property
    def sha256s(self) -> Mapping[str, bytes]:
        """Return the sha256 digest of each file that was hashed with that algorithm."""
        return self.hashed.by_algorithm.get("sha256", {})


def worthwhile_children(files: FileReader, plan: Plan, engine: Engine) -> int:
    """Return how many child processes would save time on a plan."""
    if not files.disk_prefix:
        return 0
    return min(engine.jobs - 1, len(plan) // _FILES_WORTH_A_CHILD)


def hash_files(
    files: FileReader, plan: Plan, engine: Engine, head_start: HeadStart | None = None
) -> Measurements:
    """Hash the regular files that a plan names. An error is recorded for its file and stops no other."""
    use_lanes = engine.lanes and can_use_lanes(len(plan))
    sizes = {}
    if files.knows_sizes or len(plan) <= _FEW_FILES:
        paths = list(plan)
        sizes = dict(zip(paths, files.overlap.map(files.size, paths), strict=True))
    jobs = engine.jobs
    if use_lanes and sizes and sum(sizes.values()) < _BYTES_WORTH_SPLITTING_LANES:
        jobs = 1

    run = _HashingRun(files, Engine(jobs, engine.meter, use_lanes), plan, sizes, head_start)
    run.hash_all()
    return Measurements(run.hashed, run.errors)


class _HashingRun:
    """The state that the threads of one call to `hash_files` share."""

    def __init__(
        self,
        files: FileReader,
        engine: Engine,
        plan: Plan,
        sizes: Mapping[str, int],
        head_start: HeadStart | None,
    ) -> None:
        self._files = files
        self._head_start = head_start
        self._engine = engine
        self._calling_thread = threading.get_ident()
        self._threads = ThreadGroup(self._work)
        self._children: HashingChildren | None = None
        self._child_count = worthwhile_children(files, plan, engine)
        self._wait_meter = WaitMeter(_WAIT_PERIOD_SECONDS)
        self._is_waiting = False
        # How many requests may be in flight beyond one for each of the first threads, and each child's share.
        self._extra_requests = 0
        self._threads_per_child = 1
        self._first_thread_count = 1
        self._all_batches_taken = threading.Event()
        # Only the calling thread moves these into `hashed`, so that no child waits while that is done.
        self._finished: list[tuple[Batch, Iterable[Window]]] = []
        self.hashed = Digests()
        self.errors: dict[str, OSError] = {}
        if head_start:
            self._take_over(head_start, plan)
        self._schedule = Schedule(plan, sizes, self.hashed.sizes.keys(), engine.jobs)

    def _take_over(self, head_start: HeadStart, plan: Plan) -> None:
        """End a head start, and keep each of its batches that has just the digests that the plan needs."""
        for batch, windows in head_start.end():
            # The plan may have dropped a file since, or may want another digest of it.
            if set(map(plan.get, batch.paths)) == {batch.algorithms}:
                self._finished.append((batch, windows))
        self._collect_results()

    def hash_all(self) -> None:
        """Hash all that is scheduled, starting with as many threads and children as the work is worth."""
        self._engine.meter.start("hashing", self._schedule.size)
        if self._head_start:
            self._children = self._head_start.children
        elif self._child_count:
            # Importing `subprocess` is slow, and most runs need no child.
            from kernelsum.hashing.children import HashingChildren

            self._children = HashingChildren(self._child_count, self._engine.lanes)

        worthwhile_threads = 1 + self._schedule.size // _BYTES_WORTH_A_THREAD
        self._first_thread_count = min(self._engine.jobs, len(self._schedule), worthwhile_threads)
        try:
            self._threads.run(self._first_thread_count, partial(self._engine.meter.advance, 0))
        finally:
            self._all_batches_taken.set()
            if self._children:
                self._children.dismiss(including_busy=True)
        self._collect_results()

    def _work(self, stop: threading.Event) -> None:
        """Do one thread's part of the work."""
        if threading.get_ident() == self._calling_thread:
            self._hash_batches(None, stop)
            self._all_batches_taken.set()
            if self._children:
                self._children.dismiss(including_busy=False)
        elif self._children:
            if self._head_start:
                self._head_start.join()
            with self._children.borrow() as child:
                self._hash_batches(child, stop)
        else:
            self._hash_batches(None, stop)

    def _hash_batches(self, child: HashingChild | None, stop: threading.Event) -> None:
        """Hash batches until none is left. Small files go to this thread's child process, if it has one."""
        is_slow = self._is_waiting or self._files.overlap.has_waited
        most_files = 1 if is_slow else BATCH_STEP
        while not stop.is_set():
            batch = self._schedule.take(most_files)
            if batch is None:
                if not self._schedule.wait_for_more():
                    return
                self._engine.meter.advance(0)
            elif batch.is_streamed:
                self._hash_streamed(batch, stop)
            else:
                seconds = self._hash_small_files(batch, child, stop)
                most_files = next_batch_length(len(batch.paths), seconds)
            self._supervise()

    def _supervise(self) -> None:
        """On the calling thread, collect results, and add threads if the time is going on waiting."""
        if threading.get_ident() != self._calling_thread:
            return
        self._collect_results()
        overlap = self._files.overlap
        if not overlap.may_overlap or not self._schedule:
            return
        # The CPU time of a child is not this process's, so its core does not count.
        own_cores = max(1, min(len(self._threads), self._engine.jobs) - self._child_count)
        if self._wait_meter.is_waiting(len(self.hashed), own_cores):
            self._is_waiting = True
            self._add_requests(overlap.most_threads())

    def _add_requests(self, most_requests: int) -> None:
        """Keep more requests in flight. The children take a share, since one GIL serves only so many."""
        requests = self._first_thread_count + self._extra_requests
        wanted = min(requests * _GROWTH_FACTOR, requests + len(self._schedule), most_requests)
        self._extra_requests = max(0, wanted - self._first_thread_count)
        share = self._extra_requests // (self._child_count + 1)
        self._threads_per_child = 1 + share
        self._threads.grow_to(wanted - share * self._child_count)

    def _hash_small_files(self, batch: Batch, child: HashingChild | None, stop: threading.Event) -> float:
        """Hash a batch of small files, queue the results, and return how many seconds that took."""
        started = time.perf_counter()
        windows = None
        if child:
            prefix = self._files.disk_prefix or ""
            windows = child.ask(
                prefix, batch.paths, batch.algorithms, self._engine.lanes, self._threads_per_child
            )
        # A child that has died gives no answer, and then this thread does its work.
        used_the_gil = windows is None
        if windows is None:
            windows = self._hash_in_thread(batch, stop)
        seconds = time.perf_counter() - started
        if stop.is_set():
            return seconds

        # A file that is large after all, or could not be read, is streamed like any large file.
        sizes_left_out = {path: self._files.size(path) for path in _left_out(batch, windows)}
        self._engine.meter.add_work(sum(sizes_left_out.values()))
        self._schedule.close(sizes_left_out)
        self._finished.append((batch, windows))
        self._engine.meter.advance(batch.size)

        is_worker = threading.get_ident() != self._calling_thread
        fights_for_the_gil = is_worker and used_the_gil and not self._is_waiting
        if fights_for_the_gil and self._schedule and _has_tiny_files(batch, windows):
            self._all_batches_taken.wait(_PAUSE_SECONDS_PER_FILE * len(batch.paths))
        return seconds

    def _hash_in_thread(self, batch: Batch, stop: threading.Event) -> list[Window]:
        """Hash a batch of small files in this thread."""
        windows = []
        for window in hash_small(self._files.read_small, batch.paths, batch.algorithms, self._engine.lanes):
            windows.append(window)
            # This gives the progress callback a chance to run, and so to stop the run.
            self._engine.meter.advance(0)
            if stop.is_set():
                break
        return windows

    def _hash_streamed(self, batch: Batch, stop: threading.Event) -> None:
        """Hash the one file of a batch in chunks, and queue its result or record its error."""
        (path,) = batch.paths
        try:
            chunks = self._files.chunks(path)
            if batch.size >= _BYTES_WORTH_READING_AHEAD and self._engine.jobs > 1 and not self._is_waiting:
                chunks = read_ahead(chunks)
            size, digests = hash_chunks(self._with_progress(chunks, stop), batch.algorithms)
        except OSError as error:
            self.errors[path] = error.with_traceback(None)
            return
        columns = [[digests[algorithm]] for algorithm in batch.algorithms]
        window = ([0], [size], columns)
        self._finished.append((batch, [window]))

    def _with_progress(self, chunks: Chunks, stop: threading.Event) -> Chunks:
        """Yield the chunks while counting their bytes. Raises InterruptedError once the run is stopped."""
        for chunk in chunks:
            if stop.is_set():
                raise InterruptedError("the run was stopped")
            self._engine.meter.advance(len(chunk))
            self._supervise()
            yield chunk

    def _collect_results(self) -> None:
        """Move the queued results into `hashed`."""
        while self._finished:
            batch, windows = self._finished.pop()
            for indexes, sizes, columns in windows:
                paths = [batch.paths[index] for index in indexes]
                self.hashed.add_all(paths, sizes, dict(zip(batch.algorithms, columns, strict=True)))


def _left_out(batch: Batch, windows: list[Window]) -> list[str]:
    """Return the paths of a batch that none of its windows has."""
    if sum(len(indexes) for indexes, _, _ in windows) == len(batch.paths):
        return []
    hashed_indexes = set()
    for indexes, _, _ in windows:
        hashed_indexes.update(indexes)
    return [path for index, path in enumerate(batch.paths) if index not in hashed_indexes]


def _has_tiny_files(batch: Batch, windows: list[Window]) -> bool:
    """Tell whether the files of a batch were tiny on average."""
    total_bytes = sum(sum(sizes) for _, sizes, _ in windows)
    return total_bytes < _TINY_BYTES * len(batch.paths)
