"""The hashing engine: every file once, on all cores."""

import threading
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from kernelsum.core.digests import hash_chunks
from kernelsum.hashing import lanes, schedule, threads, windows
from kernelsum.hashing.ahead import Chunks, read_ahead
from kernelsum.hashing.progress import Meter
from kernelsum.hashing.results import Digests, Measurements
from kernelsum.hashing.schedule import Batch, Plan

if TYPE_CHECKING:
    from kernelsum.hashing.processes import Child, Children

__all__ = ["Chunks", "Engine", "Files", "Measurements", "Plan", "hash_files"]

# Less work than this is done before a thread, or a child, has started.
_BYTES_WORTH_A_THREAD = 1 << 20
_FILES_WORTH_A_CHILD = 6000
# A file this large is read (or inflated) on one thread while another hashes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20
# Tiny files are all Python and no hashing, so threads only fight for the GIL over them. A helper that
# meets a batch of them pauses, which leaves most of them to the calling thread and the children.
_TINY_BYTES = 8 << 10
_PAUSE_SECONDS_A_FILE = 0.0001


class Engine(NamedTuple):
    """How many threads or processes may work, and where they count their progress."""

    jobs: int
    meter: Meter
    # If not, every digest is hashlib's.
    lanes: bool = True


class Files(schedule.Sized, Protocol):
    @property
    def lead(self) -> str | None:
        """What makes a path into a place that another process can open, if anything does."""

    def whole(self, path: str) -> bytes | None: ...
    def chunks(self, path: str) -> Chunks: ...


def hash_files(files: Files, plan: Plan, engine: Engine) -> Measurements:
    """The paths must be regular files. An error is kept for its file and stops no other."""
    engine = engine._replace(lanes=engine.lanes and lanes.are_of_use(len(plan)))
    pending = schedule.batches(files, plan, engine.jobs, engine.lanes)
    engine.meter.start("hashing", sum(batch.size for batch in pending))
    run = _Run(files, engine)
    run.share(pending, min(engine.jobs - 1, len(plan) // _FILES_WORTH_A_CHILD) if files.lead else 0)
    # What was larger than it was thought to be, or could not be read, is streamed like any large file.
    if run.left:
        run.share(schedule.streamed({path: files.size(path) for path in run.left}, plan), 0)
    return Measurements(run.hashed, run.errors)


def _children(most: int, engine: Engine) -> "Children | None":
    if not most:
        return None
    from kernelsum.hashing.processes import Children

    return Children(most, engine.lanes)


class _Run:
    """What the threads of one call share."""

    def __init__(self, files: Files, engine: Engine) -> None:
        self._files, self._engine = files, engine
        self._caller = threading.get_ident()
        self._is_drained = threading.Event()
        # Only the calling thread files the results, so that no child waits while that is done.
        self._done: list[tuple[Batch, Iterable[windows.Window]]] = []
        self.hashed = Digests()
        self.errors: dict[str, OSError] = {}
        self.left: list[str] = []

    def share(self, pending: list[Batch], most_children: int) -> None:
        children = _children(most_children, self._engine)
        total = sum(batch.size for batch in pending)
        count = min(self._engine.jobs, len(pending), 1 + total // _BYTES_WORTH_A_THREAD)
        try:
            threads.run(partial(self._work, pending, children), count, partial(self._engine.meter.advance, 0))
        finally:
            self._is_drained.set()
            if children:
                children.dismiss(busy_too=True)
        self._file_results()

    def _work(self, pending: list[Batch], children: "Children | None", stop: threading.Event) -> None:
        if threading.get_ident() == self._caller:
            for batch in threads.drain(pending, stop):
                self._hash(batch, None, stop)
                self._file_results()
            self._is_drained.set()
            if children:
                children.dismiss(busy_too=False)
            return
        with children.one() if children else nullcontext() as child:
            for batch in threads.drain(pending, stop):
                if self._hash(batch, child, stop) and pending:
                    self._is_drained.wait(_PAUSE_SECONDS_A_FILE * len(batch.paths))

    def _hash(self, batch: Batch, child: "Child | None", stop: threading.Event) -> bool:
        """Whether this thread had to hash tiny files itself."""
        if batch.is_streamed:
            self._stream(batch, stop)
            return False
        question = (batch.paths, batch.algorithms, self._engine.lanes)
        answer = child.ask(self._files.lead or "", *question) if child else None
        found = answer or []
        for window in windows.hash_small(self._files.whole, *question) if answer is None else ():
            found.append(window)
            self._engine.meter.advance(0)
            if stop.is_set():
                break
        self._done.append((batch, found))
        self._engine.meter.advance(batch.size)
        return answer is None and sum([sum(sizes) for _, sizes, _ in found]) < _TINY_BYTES * len(batch.paths)

    def _file_results(self) -> None:
        while self._done:
            batch, found = self._done.pop()
            before = len(self.hashed)
            for indexes, sizes, digests in found:
                paths = [batch.paths[index] for index in indexes]
                self.hashed.add_all(paths, sizes, dict(zip(batch.algorithms, digests, strict=True)))
            if len(self.hashed) - before < len(batch.paths):
                self.left += [path for path in batch.paths if path not in self.hashed]

    def _stream(self, batch: Batch, stop: threading.Event) -> None:
        (path,) = batch.paths
        try:
            chunks = self._files.chunks(path)
            if batch.size >= _BYTES_WORTH_READING_AHEAD and self._engine.jobs > 1:
                chunks = read_ahead(chunks)
            size, digests = hash_chunks(self._watch(chunks, stop), batch.algorithms)
        except OSError as error:
            self.errors[path] = error.with_traceback(None)
        else:
            self._done.append((batch, [([0], [size], [[digests[name]] for name in batch.algorithms])]))

    def _watch(self, chunks: Chunks, stop: threading.Event) -> Chunks:
        for chunk in chunks:
            if stop.is_set():
                raise InterruptedError("the run was stopped")
            self._engine.meter.advance(len(chunk))
            yield chunk
