"""Run one function on several threads, and stop them all promptly."""

import os
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from kernelsum.hashing import quota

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
    return quota.cores()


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
