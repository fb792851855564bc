"""Let child processes hash small files while the parent is still listing the tree.

A path is opened only after a listing has shown it to be a regular file, since opening a device can have
effects. A head start only saves time: whatever it has not finished is hashed in the usual way.
"""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from queue import SimpleQueue

from kernelsum.hashing.children import HashingChildren
from kernelsum.hashing.schedule import BATCH_STEP, Batch, Plan, next_batch_length
from kernelsum.hashing.small import Window

# Nearly every manifest uses this alone, so files that need anything else wait for the usual way.
_ALGORITHMS = ("sha256",)
# A killed child is gone at once, unless it is stuck in a file system that does not answer.
_SECONDS_TO_CLOSE = 2


class HeadStart:
    """Threads that pass the offered files to their children, until `end` is called."""

    def __init__(self, disk_prefix: str, listed: Plan, child_count: int, use_lanes: bool) -> None:
        self.children = HashingChildren(child_count, use_lanes)
        self._disk_prefix = disk_prefix
        self._listed = listed
        self._use_lanes = use_lanes
        self._offers: SimpleQueue[Iterable[str] | None] = SimpleQueue()
        self._offered_paths = chain.from_iterable(iter(self._offers.get, None))
        self._taking = threading.Lock()
        self._has_ended = False
        self._finished: list[tuple[Batch, list[Window]]] = []
        self._threads = []
        # Under a cap on memory or threads, the threads that did start share the work.
        with suppress(RuntimeError):
            for _ in range(child_count):
                thread = threading.Thread(target=self._work, daemon=True)
                thread.start()
                self._threads.append(thread)

    def offer(self, regular_files: Iterable[str]) -> None:
        """Offer paths that a listing found, each only once. They are iterated on another thread."""
        self._offers.put(regular_files)

    def end(self) -> list[tuple[Batch, list[Window]]]:
        """Take no more files, and return the batches that are finished. This does not wait for the others."""
        self._has_ended = True
        self._offers.put(None)
        return list(self._finished)

    def join(self) -> None:
        """Wait, after `end`, until the children are free for other work."""
        for thread in self._threads:
            thread.join()

    def close(self) -> None:
        """End the head start and its children, and wait until their processes and pipes are released."""
        self.end()
        self.children.dismiss(including_busy=True)
        for thread in self._threads:
            thread.join(_SECONDS_TO_CLOSE / len(self._threads))

    def _work(self) -> None:
        """Pass batches of offered files to one child, until the head start ends or the child dies."""
        most_files = BATCH_STEP
        with self.children.borrow() as child:
            while child:
                with self._taking:
                    offered = list(islice(self._offered_paths, most_files))
                if self._has_ended:
                    return
                paths = [path for path in offered if self._listed.get(path) == _ALGORITHMS]
                started = time.perf_counter()
                windows = child.ask(self._disk_prefix, paths, _ALGORITHMS, self._use_lanes)
                if windows is None:
                    return
                self._finished.append((Batch(paths, _ALGORITHMS, 0, is_streamed=False), windows))
                most_files = next_batch_length(len(offered), time.perf_counter() - started)
