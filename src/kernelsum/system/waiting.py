"""Keep many requests to a file system in flight when, and only when, the time goes on waiting for them.

On a warm local disk more threads only fight for the GIL. On a network file system or a cold disk, one thread
spends nearly all its time asleep. The two are told apart by measuring, because a file system's name says
nothing of its caches.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from kernelsum.system import threads

_MOST_DEFAULT_THREADS = 64
# What one more thread is taken to need of the process's limits. The memory is mostly address space.
_DESCRIPTORS_PER_THREAD = 4
_BYTES_PER_THREAD = 128 << 20

# Windows counts CPU time in steps of 16 ms.
_SHORTEST_PERIOD_SECONDS = 0.05 if os.name == "nt" else 0.002
# One idle period can be chance, such as a pause of the whole machine.
_IDLE_PERIODS_NEEDED = 2
# The cores count as idle when less than this share of them is used.
_BUSY_SHARE = 0.75
# At this rate the GIL is the limit, and it leaves cores idle just as waiting does.
_MOST_REQUESTS_PER_SECOND = 25_000


class _Clocks(NamedTuple):
    """One reading of the clocks, in seconds, and of the work done."""

    elapsed: float
    computing: float
    queued: float
    requests: int


class WaitMeter:
    """Tells whether cores are idle because requests are not being answered. Only one thread may use it."""

    def __init__(self, period_seconds: float = 0) -> None:
        self._period_seconds = max(period_seconds, _SHORTEST_PERIOD_SECONDS)
        self._period_end = time.perf_counter() + self._period_seconds
        # The first period is not measured, so that short runs never pay for reading the other clocks.
        self._last: _Clocks | None = None
        self._idle_periods = 0

    def is_waiting(self, requests: int, cores: int = 1) -> bool:
        """Tell whether the latest periods were idle. Call this often, with the requests answered so far.

        `cores` is how many cores the process would keep busy if it never had to wait.
        """
        now = time.perf_counter()
        if now < self._period_end:
            return False
        self._period_end = now + self._period_seconds
        start = self._last
        self._last = _Clocks(now, time.process_time(), _seconds_queued_for_a_core(), requests)
        if start is not None and _was_idle(start, self._last, cores):
            self._idle_periods += 1
        else:
            self._idle_periods = 0
        return self._idle_periods >= _IDLE_PERIODS_NEEDED


def _was_idle(start: _Clocks, end: _Clocks, cores: int) -> bool:
    """Tell whether cores were idle between two readings, for no other reason than waiting."""
    # On a busy machine, the time in the queue for a core says nothing of the file system.
    seconds = (end.elapsed - start.elapsed) - (end.queued - start.queued)
    was_busy = end.computing - start.computing >= _BUSY_SHARE * cores * seconds
    lacked_the_gil = end.requests - start.requests >= _MOST_REQUESTS_PER_SECOND * seconds
    return not was_busy and not lacked_the_gil


def _seconds_queued_for_a_core() -> float:
    """Return how long this thread has been ready to run with no core free. Only Linux says."""
    with suppress(OSError, ValueError, IndexError), open("/proc/thread-self/schedstat", "rb", 0) as file:
        return int(file.read().split()[1]) / 1e9
    return 0


class Overlap:
    """How many requests a tree may have in flight, and the way to make them.

    `jobs` is the user's `--jobs`, which is never exceeded. None leaves the choice to this class.
    """

    def __init__(self, jobs: int | None) -> None:
        self._jobs = jobs
        self._is_overlapping = False
        self.may_overlap = jobs != 1
        # Whether any earlier requests were found to be slow.
        self.has_waited = False
        # How many of the jobs are making other requests meanwhile, which `map` must leave room for.
        self.jobs_elsewhere = 0

    def most_threads(self) -> int:
        """Return how many threads may wait at once, within the limits on descriptors and memory."""
        most = self._jobs or _MOST_DEFAULT_THREADS
        if sys.platform != "win32":
            import resource

            needs = {
                resource.RLIMIT_NOFILE: _DESCRIPTORS_PER_THREAD,
                resource.RLIMIT_DATA: _BYTES_PER_THREAD,
                resource.RLIMIT_AS: _BYTES_PER_THREAD,
            }
            for kind, per_thread in needs.items():
                limit, _ = resource.getrlimit(kind)
                if limit != resource.RLIM_INFINITY:
                    most = min(most, limit // per_thread)
        return max(most, 1)

    def map[Item, Answer](self, request: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
        """Return the answer for each item, in order. Once requests prove slow, threads make the rest."""
        # A request that makes requests of its own gets no threads for them: there are enough already.
        if len(items) < 2 or not self.may_overlap or self._is_overlapping:
            return list(map(request, items))
        meter = WaitMeter()
        answers = []
        for item in items:
            answers.append(request(item))
            if meter.is_waiting(len(answers)):
                self.has_waited = True
                return answers + self._map_on_threads(request, items[len(answers) :])
        return answers

    def _map_on_threads[Item, Answer](
        self, request: Callable[[Item], Answer], items: Sequence[Item]
    ) -> list[Answer]:
        """Return the answer for each item, in order, with as many requests in flight as are allowed."""
        pending = list(enumerate(items))
        answers: dict[int, Answer] = {}

        def work(stop: threading.Event) -> None:
            for index, item in threads.drain(pending, stop):
                answers[index] = request(item)

        self._is_overlapping = True
        try:
            threads.run(work, min(self.most_threads() - self.jobs_elsewhere, len(items)))
        finally:
            self._is_overlapping = False
        return [answers[index] for index in range(len(items))]


NO_OVERLAP = Overlap(jobs=1)
