"""Share work between threads, stop them all promptly, and count their progress."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from kernelsum.system.quota import cpu_quota

Chunk = bytes | bytearray
Chunks = Iterable[Chunk]
# A callback that takes a stage's name, how much of the stage is done, and its total.
Progress = Callable[[str, int, int], object]

_MAX_DEFAULT_JOBS = 16
_CHUNKS_AHEAD = 4
_SECONDS_TO_STOP = 0.2
_SECONDS_BETWEEN_TICKS = 0.05
_SECONDS_BETWEEN_PROGRESS_CALLS = 0.05


class CallbackFailure(BaseException):
    """A wrapper for what a progress callback raised.

    The callback may raise an OSError, which the code in between would take for an unreadable file.
    As a BaseException, the wrapper passes those handlers.
    """

    def __init__(self, reason: BaseException) -> None:
        self.reason = reason


class ProgressMeter:
    """The progress of the current stage.

    Any thread may count, but the callback is called only on the thread that made the meter.
    """

    def __init__(self, callback: Progress | None = None) -> None:
        self._callback = callback
        self._owner_thread = threading.get_ident()
        self._stage = ""
        self._done = 0
        self._total = 0
        self._next_call_time = 0.0

    def start(self, stage: str, total: int) -> None:
        """Finish the current stage, and start another."""
        self.finish()
        self._stage = stage
        self._done = 0
        self._total = total
        self._next_call_time = 0.0
        self.advance(0)

    def advance(self, amount: int) -> None:
        """Count work as done. A thread that is only waiting passes 0, to keep the callback informed."""
        if not self._callback:
            return
        self._done += amount
        if threading.get_ident() == self._owner_thread and time.monotonic() >= self._next_call_time:
            self._report(min(self._done, self._total))

    def add_work(self, amount: int) -> None:
        """Raise the total of the current stage, which has turned out to be larger than it seemed."""
        self._total += amount

    def finish(self) -> None:
        """Tell the callback that the current stage is complete."""
        self._report(self._total)
        self._total = 0

    def _report(self, done: int) -> None:
        if not self._callback or not self._total:
            return
        try:
            self._callback(self._stage, done, self._total)
        except Exception as reason:
            raise CallbackFailure(reason) from None
        self._next_call_time = time.monotonic() + _SECONDS_BETWEEN_PROGRESS_CALLS


def default_jobs() -> int:
    """Return the number of jobs to run: one for each core that this process may use, up to a limit."""
    cores = os.process_cpu_count() or 1
    quota = _cached_cpu_quota()
    if quota is not None:
        cores = min(cores, quota)
    return min(cores, _MAX_DEFAULT_JOBS)


@cache
def _cached_cpu_quota() -> int | None:
    """Read the CPU quota once. Reading it takes as long as verifying a few files."""
    return cpu_quota()


class ThreadGroup:
    """Threads that all call one function, among them the thread that calls `run`.

    The function is given an event, and must return soon after that event is set. The calling thread takes
    part so that Ctrl-C interrupts the work, and so that one job needs no other thread.
    """

    def __init__(self, work: Callable[[threading.Event], None]) -> None:
        self._work = work
        self._stop = threading.Event()
        self._workers: list[threading.Thread] = []
        self._failures: list[BaseException] = []

    def __len__(self) -> int:
        return len(self._workers) + 1

    def run(self, count: int, tick: Callable[[], object] | None = None) -> None:
        """Do the work on `count` threads, and raise the first failure.

        While the calling thread waits for the others, it calls `tick` now and then.
        """
        try:
            self.grow_to(count)
            self._work(self._stop)
            for worker in self._workers:
                _wait_for(worker, tick)
        finally:
            self._stop.set()
            # After Ctrl-C, a worker that is in the middle of a large file is left behind as a daemon.
            for worker in self._workers:
                worker.join(timeout=_SECONDS_TO_STOP / len(self._workers))
        if self._failures:
            raise self._failures[0]

    def grow_to(self, count: int) -> None:
        """Start threads until there are `count`. Only the calling thread may do this, while it works."""
        while len(self) < count:
            worker = threading.Thread(target=self._work_and_keep_failure, daemon=True)
            try:
                worker.start()
            except RuntimeError:
                # Under a cap on memory or threads, the threads that did start share the work.
                return
            self._workers.append(worker)

    def _work_and_keep_failure(self) -> None:
        try:
            self._work(self._stop)
        except BaseException as failure:
            self._failures.append(failure)
            self._stop.set()


def run(
    work: Callable[[threading.Event], None], count: int, tick: Callable[[], object] | None = None
) -> None:
    """Call `work` on a group of `count` threads, this one among them, and raise the first failure."""
    ThreadGroup(work).run(count, tick)


def _wait_for(worker: threading.Thread, tick: Callable[[], object] | None) -> None:
    worker.join(_SECONDS_BETWEEN_TICKS)
    while worker.is_alive():
        if tick is not None:
            tick()
        worker.join(_SECONDS_BETWEEN_TICKS)


def drain[Task](pending: list[Task], stop: threading.Event) -> Iterator[Task]:
    """Take tasks from the end of a list that other threads share, until it is empty or `stop` is set."""
    while not stop.is_set():
        try:
            task = pending.pop()
        except IndexError:
            return
        yield task


def read_ahead(chunks: Chunks) -> Chunks:
    """Yield chunks while another thread reads or inflates the next few."""
    import queue

    # The producer's last message is None, or the exception that stopped it.
    messages: queue.SimpleQueue[Chunk | BaseException | None] = queue.SimpleQueue()
    free_slots = threading.Semaphore(_CHUNKS_AHEAD)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                messages.put(chunk)
                free_slots.acquire()
                if abandoned.is_set():
                    return
            messages.put(None)
        except BaseException as failure:
            messages.put(failure)

    try:
        threading.Thread(target=produce, daemon=True).start()
    except RuntimeError:
        # No thread can start, so this one does the reading too.
        yield from chunks
        return
    try:
        while True:
            message = messages.get()
            if message is None:
                return
            if isinstance(message, BaseException):
                raise message
            free_slots.release()
            yield message
    finally:
        # Wake the producer, in case the caller stopped early.
        abandoned.set()
        free_slots.release()
