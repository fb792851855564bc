"""Run one function on several threads, and stop them all promptly."""

import os
import posixpath
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import TypeVar

_MOST_DEFAULT_JOBS = 16
_SECONDS_TO_STOP = 0.2
_SECONDS_BETWEEN_TICKS = 0.05

_Item = TypeVar("_Item")


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota() or cores, _MOST_DEFAULT_JOBS)


@cache
def _quota() -> int | None:
    """Read once, since that takes as long as verifying a few files."""
    return cpu_quota()


def drain(pending: list[_Item], stop: threading.Event) -> Iterator[_Item]:
    """Take work from the end of a list that other threads take from too."""
    while not stop.is_set():
        try:
            item = pending.pop()
        except IndexError:
            return
        yield item


def run(work: Callable[[threading.Event], None], count: int, tick: Callable[[], object] = tuple) -> None:
    """Call `work` on `count` threads, this one among them. It must return soon after the event is set.

    The calling thread takes part so that Ctrl-C interrupts it, and so that one job needs no thread.
    It calls `tick` now and then while it waits for the others.
    """
    stop = threading.Event()
    failures: list[BaseException] = []

    def helper() -> None:
        try:
            work(stop)
        except BaseException as failure:
            failures.append(failure)
            stop.set()

    helpers = []
    try:
        for _ in range(count - 1):
            thread = threading.Thread(target=helper, daemon=True)
            try:
                thread.start()
            except RuntimeError:
                # Under a cap on memory or threads, those that did start share the work.
                break
            helpers.append(thread)
        work(stop)
        for thread in helpers:
            thread.join(_SECONDS_BETWEEN_TICKS)
            while thread.is_alive():
                tick()
                thread.join(_SECONDS_BETWEEN_TICKS)
    finally:
        stop.set()
        # After Ctrl-C, a helper that is deep in a file is left behind as a daemon.
        for thread in helpers:
            thread.join(timeout=_SECONDS_TO_STOP / len(helpers))
    if failures:
        raise failures[0]


# Read or inflate on one thread while another uses the bytes.


Chunk = bytes | bytearray
Chunks = Iterable[Chunk]

_CHUNKS_AHEAD = 4


def read_ahead(chunks: Chunks) -> Chunks:
    import queue

    ready: queue.SimpleQueue[Chunk | BaseException | None] = queue.SimpleQueue()
    room = threading.Semaphore(_CHUNKS_AHEAD)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                room.acquire()
                if abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as failure:
            ready.put(failure)

    try:
        threading.Thread(target=produce, daemon=True).start()
    except RuntimeError:
        yield from chunks
        return
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item
    finally:
        abandoned.set()
        room.release()


# A container's CPU quota, which the number of cores does not show.


def cpu_quota(proc: str = "/proc/self") -> int | None:
    """The tightest quota on this process's control groups, rounded up. None if there is none."""
    quotas = []
    for folder, is_v2 in _groups(proc):
        names = ("cpu.max",) if is_v2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        # No limit is "max" in version 2, and -1 in version 1.
        with suppress(ValueError):
            quota, period = (int(word) for name in names for word in _text(f"{folder}/{name}").split())
            if quota > 0 and period > 0:
                quotas.append(-(-quota // period))
    return min(quotas, default=None)


def _groups(proc: str) -> Iterator[tuple[str, bool]]:
    """The folder of each group that may limit the CPU, and whether it is of version 2."""
    own = {}
    for line in _text(f"{proc}/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = group
    for line in _text(f"{proc}/mountinfo").splitlines() if own else ():
        mount, _, system = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or len(system) < 3 or system[0] not in own:
            continue
        is_v2 = system[0] == "cgroup2"
        if is_v2 or "cpu" in system[2].split(","):
            # A container's mount starts at its own group, and shows nothing above that.
            root, group = posixpath.join(_unescaped(mount[3]), ""), posixpath.join(own[system[0]], "")
            parts = group[len(root) :].split("/")[:-1] if group.startswith(root) else []
            for depth in range(len(parts) + 1):
                yield "/".join([_unescaped(mount[4]), *parts[:depth]]), is_v2


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field) if "\\" in field else field


def _text(location: str) -> str:
    try:
        with open(location, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""


# How far the current stage has come.


# Called with the stage's name, how much of it is done, and its total.
Progress = Callable[[str, int, int], object]

_SECONDS_BETWEEN_CALLS = 0.05


class Stopped(BaseException):
    """Carries what the caller's callback raised past every handler, since that may be an OSError."""

    def __init__(self, reason: BaseException) -> None:
        self.reason = reason


class Meter:
    """Any thread may count. The callback hears of it only on the thread that made the meter."""

    def __init__(self, callback: Progress | None = None) -> None:
        self._callback = callback
        self._owner = threading.get_ident()
        self._stage, self._done, self._total = "", 0, 0
        self._next_call = 0.0

    def start(self, stage: str, total: int) -> None:
        self.finish()
        self._stage, self._done, self._total = stage, 0, total
        self._next_call = 0.0
        self.advance(0)

    def advance(self, amount: int) -> None:
        """An amount of 0 lets a thread that is waiting keep the callback informed."""
        if self._callback:
            self._done += amount
            if threading.get_ident() == self._owner and time.monotonic() >= self._next_call:
                self._call(min(self._done, self._total))

    def finish(self) -> None:
        self._call(self._total)
        self._total = 0

    def _call(self, done: int) -> None:
        if self._callback and self._total:
            try:
                self._callback(self._stage, done, self._total)
            except Exception as reason:
                raise Stopped(reason) from None
            self._next_call = time.monotonic() + _SECONDS_BETWEEN_CALLS
