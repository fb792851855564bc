"""Compute the sizes and digests of many files, with threads and, for long runs, child processes."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.hashing.schedule import Batch, FileSizes, Plan, plan_batches, streamed_batches
from kernelsum.hashing.small import Window, can_use_lanes, hash_small
from kernelsum.system import threads
from kernelsum.system.threads import Chunks, ProgressMeter, read_ahead

if TYPE_CHECKING:
    from kernelsum.hashing.children import HashingChild, HashingChildren

# Less work than this is finished before a thread, or a child process, has started.
_BYTES_WORTH_A_THREAD = 1 << 20
_FILES_WORTH_A_CHILD = 6000
# A file this large is read (or inflated) on one thread while another thread hashes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20
# The time for a tiny file goes to Python and not to hashing, so threads only fight for the GIL. A worker
# thread pauses after a batch of tiny files, which leaves most of them to the calling thread and the children.
_TINY_BYTES = 8 << 10
_PAUSE_SECONDS_PER_FILE = 0.0001


class Engine(NamedTuple):
    """The resources of a run: how many threads or processes may work, and where they count progress."""

    jobs: int
    meter: ProgressMeter
    # Whether SIMD lanes may be used. If not, hashlib computes every digest.
    lanes: bool = True


class FileReader(FileSizes, Protocol):
    """The part of a tree that hashing needs. `trees.base.SeekableTree` documents each member."""

    @property
    def disk_prefix(self) -> str | None: ...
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

    def amended(self, updates: Mapping[str, Hashed], without: Sequence[str] = ()) -> "Digests":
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


def hash_files(files: FileReader, plan: Plan, engine: Engine) -> Measurements:
    """Hash the regular files that a plan names. An error is recorded for its file and stops no other."""
    use_lanes = engine.lanes and can_use_lanes(len(plan))
    batches = plan_batches(files, plan, engine.jobs, use_lanes)
    engine.meter.start("hashing", sum(batch.size for batch in batches))

    most_children = 0
    if files.disk_prefix:
        most_children = min(engine.jobs - 1, len(plan) // _FILES_WORTH_A_CHILD)
    run = _HashingRun(files, Engine(engine.jobs, engine.meter, use_lanes))
    run.hash_batches(batches, most_children)

    # A file that was larger than expected, or could not be read, is streamed like any large file.
    if run.skipped:
        sizes = {path: files.size(path) for path in run.skipped}
        run.hash_batches(streamed_batches(sizes, plan), most_children=0)
    return Measurements(run.hashed, run.errors)


class _HashingRun:
    """The state that the threads of one call to `hash_files` share."""

    def __init__(self, files: FileReader, engine: Engine) -> None:
        self._files = files
        self._engine = engine
        self._calling_thread = threading.get_ident()
        self._all_batches_taken = threading.Event()
        # Only the calling thread moves these into `hashed`, so that no child waits while that is done.
        self._finished: list[tuple[Batch, Iterable[Window]]] = []
        self.hashed = Digests()
        self.errors: dict[str, OSError] = {}
        # The files that a batch of small files left out.
        self.skipped: list[str] = []

    def hash_batches(self, pending: list[Batch], most_children: int) -> None:
        """Hash a stack of batches, on as many threads as the work is worth."""
        children = None
        if most_children:
            # Importing `subprocess` is slow, and most runs need no child.
            from kernelsum.hashing.children import HashingChildren

            children = HashingChildren(most_children, self._engine.lanes)

        total_bytes = sum(batch.size for batch in pending)
        thread_count = min(self._engine.jobs, len(pending), 1 + total_bytes // _BYTES_WORTH_A_THREAD)
        report_progress = partial(self._engine.meter.advance, 0)
        try:
            threads.run(partial(self._work, pending, children), thread_count, report_progress)
        finally:
            self._all_batches_taken.set()
            if children:
                children.dismiss(including_busy=True)
        self._collect_results()

    def _work(self, pending: list[Batch], children: "HashingChildren | None", stop: threading.Event) -> None:
        """Do one thread's part of the work."""
        if threading.get_ident() == self._calling_thread:
            self._work_as_caller(pending, stop)
            if children:
                children.dismiss(including_busy=False)
        elif children:
            with children.borrow() as child:
                self._work_as_worker(pending, child, stop)
        else:
            self._work_as_worker(pending, None, stop)

    def _work_as_caller(self, pending: list[Batch], stop: threading.Event) -> None:
        """Hash batches until none is left, and collect the results of all threads in between."""
        for batch in threads.drain(pending, stop):
            if batch.is_streamed:
                self._hash_streamed(batch, stop)
            else:
                self._finish(batch, self._hash_in_thread(batch, stop))
            self._collect_results()
        self._all_batches_taken.set()

    def _work_as_worker(
        self, pending: list[Batch], child: "HashingChild | None", stop: threading.Event
    ) -> None:
        """Hash batches until none is left. Small files go to this thread's child process, if it has one."""
        for batch in threads.drain(pending, stop):
            if batch.is_streamed:
                self._hash_streamed(batch, stop)
                continue
            if child and self._hash_in_child(batch, child):
                continue
            windows = self._hash_in_thread(batch, stop)
            self._finish(batch, windows)
            if pending and _has_tiny_files(batch, windows):
                self._all_batches_taken.wait(_PAUSE_SECONDS_PER_FILE * len(batch.paths))

    def _hash_in_child(self, batch: Batch, child: "HashingChild") -> bool:
        """Have a child process hash a batch of small files. Return False if the child has died."""
        prefix = self._files.disk_prefix or ""
        windows = child.ask(prefix, batch.paths, batch.algorithms, self._engine.lanes)
        if windows is None:
            return False
        self._finish(batch, windows)
        return True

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

    def _finish(self, batch: Batch, windows: list[Window]) -> None:
        """Queue the results of a batch of small files, and count its progress."""
        self._finished.append((batch, windows))
        self._engine.meter.advance(batch.size)

    def _hash_streamed(self, batch: Batch, stop: threading.Event) -> None:
        """Hash the one file of a batch in chunks, and queue its result or record its error."""
        (path,) = batch.paths
        try:
            chunks = self._files.chunks(path)
            if batch.size >= _BYTES_WORTH_READING_AHEAD and self._engine.jobs > 1:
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
            yield chunk

    def _collect_results(self) -> None:
        """Move the queued results into `hashed`, and note the files that their batches left out."""
        while self._finished:
            batch, windows = self._finished.pop()
            count_before = len(self.hashed)
            for indexes, sizes, columns in windows:
                paths = [batch.paths[index] for index in indexes]
                self.hashed.add_all(paths, sizes, dict(zip(batch.algorithms, columns, strict=True)))
            if len(self.hashed) - count_before < len(batch.paths):
                self.skipped += [path for path in batch.paths if path not in self.hashed]


def _has_tiny_files(batch: Batch, windows: list[Window]) -> bool:
    """Tell whether the files of a batch were tiny on average."""
    total_bytes = sum(sum(sizes) for _, sizes, _ in windows)
    return total_bytes < _TINY_BYTES * len(batch.paths)
