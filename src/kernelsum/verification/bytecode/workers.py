"""Keep the children busy: the calling thread reads the tree and counts, while others wait on children."""

import queue
import threading
from collections.abc import Sequence
from contextlib import closing, suppress

from kernelsum.hashing.engine import Engine
from kernelsum.hashing.progress import Meter
from kernelsum.trees.base import Tree
from kernelsum.verification.bytecode import own_pytest, pairs
from kernelsum.verification.bytecode.caches import Cache
from kernelsum.verification.bytecode.judge import Judge
from kernelsum.verification.bytecode.processes import Children
from kernelsum.verification.bytecode.request import Request
from kernelsum.verification.bytecode.verdicts import Pair, Verdict

# Starting a child takes as long as compiling this many files.
_FILES_WORTH_A_CHILD = 12
# A child idles for one round trip between batches, and the last batch leaves the others idle.
_BATCH_FILES, _BATCH_BYTES = 32, 512 << 10
_QUEUED_BYTES = 12 << 20
_SECONDS_BETWEEN_COUNTS = 0.05


def judge_all(tree: Tree, caches: Sequence[Cache], request: Request, engine: Engine) -> list[Verdict]:
    has_pytests = any(cache.pytest for cache in caches)
    pytest = own_pytest.find(request.off_limits) if has_pytests else own_pytest.OwnPytest()
    count = min(engine.jobs, 1 + len(caches) // _FILES_WORTH_A_CHILD)
    batch_files = min(_BATCH_FILES, 1 + len(caches) // (4 * count))
    engine.meter.start("compiling", len(caches))
    with (
        closing(Children(pytest.folders)) as children,
        closing(
            _Workers(Judge(request, children, pytest.version), count, batch_files, engine.meter)
        ) as workers,
        closing(pairs.read(tree, caches)) as items,
    ):
        for item in items:
            workers.take(item)
        return workers.finish()


class _Workers:
    def __init__(self, judge: Judge, count: int, batch_files: int, meter: Meter) -> None:
        self._judge, self._count, self._batch_files, self._meter = judge, count, batch_files, meter
        self._threads = 0
        self._batch: list[Pair] = []
        self._batch_bytes = self._queued_bytes = 0
        self._queued: queue.SimpleQueue[tuple[list[Pair], int] | None] = queue.SimpleQueue()
        self._done: queue.SimpleQueue[tuple[list[Verdict], int] | BaseException] = queue.SimpleQueue()
        self._verdicts: list[Verdict] = []
        self._is_closed = False

    def take(self, item: Pair | Verdict) -> None:
        if isinstance(item, Verdict):
            self._record([item])
            return
        self._batch.append(item)
        self._batch_bytes += len(item.data) + len(item.source)
        if len(self._batch) >= self._batch_files or self._batch_bytes >= _BATCH_BYTES:
            self._send()
            self._collect(_QUEUED_BYTES)

    def finish(self) -> list[Verdict]:
        if self._batch:
            self._send()
        self._collect(0)
        return self._verdicts

    def close(self) -> None:
        self._is_closed = True
        for _ in range(self._threads):
            self._queued.put(None)

    def _send(self) -> None:
        if self._threads < self._count:
            # Under a cap on memory or threads, those that did start share the work.
            with suppress(RuntimeError):
                threading.Thread(target=self._work, daemon=True).start()
                self._threads += 1
        if self._threads:
            self._queued.put((self._batch, self._batch_bytes))
            self._queued_bytes += self._batch_bytes
        else:
            self._record(self._judge.decide(self._batch))
        self._batch, self._batch_bytes = [], 0

    def _work(self) -> None:
        try:
            while (job := self._queued.get()) and not self._is_closed:
                self._done.put((self._judge.decide(job[0]), job[1]))
        except BaseException as failure:
            self._done.put(failure)

    def _collect(self, most_queued: int) -> None:
        """Take what is done, and wait until no more than so many bytes are still to be judged."""
        while self._queued_bytes > most_queued or not self._done.empty():
            try:
                done = self._done.get(timeout=_SECONDS_BETWEEN_COUNTS)
            except queue.Empty:
                done = [], 0
            if isinstance(done, BaseException):
                raise done
            self._queued_bytes -= done[1]
            self._record(done[0])

    def _record(self, verdicts: Sequence[Verdict]) -> None:
        self._verdicts += verdicts
        self._meter.advance(len(verdicts))
