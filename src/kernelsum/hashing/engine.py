"""The hashing engine: every file once, streamed, on all cores."""

import queue
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.hashing import schedule, threads
from kernelsum.hashing.progress import Meter
from kernelsum.hashing.schedule import Batch
from kernelsum.trees.base import Chunk, Chunks, Tree

# Less work than this is done before a thread has started.
_BYTES_WORTH_A_THREAD = 1 << 20
# A file this large is read (or inflated) on one thread while another hashes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20
_CHUNKS_AHEAD = 4
# Tiny files are all Python and no hashing, so threads only fight for the GIL over them. A helper that
# meets a batch of them pauses, which leaves most of them to the calling thread.
_TINY_BYTES = 8 << 10
_PAUSE_SECONDS = 0.003


@dataclass
class Hashes:
    files: dict[str, Hashed] = field(default_factory=dict)
    errors: dict[str, OSError] = field(default_factory=dict)


class Engine:
    def __init__(self, jobs: int | None = None, meter: Meter | None = None) -> None:
        self.jobs = jobs or threads.default_jobs()
        self.meter = meter or Meter()
        self.bytes_hashed = 0

    def hash_bytes(self, data: bytes, algorithms: tuple[str, ...]) -> Hashed:
        self.bytes_hashed += len(data)
        return hash_chunks((data,), algorithms)

    def hash_files(self, tree: Tree, wanted: Mapping[str, tuple[str, ...]]) -> Hashes:
        """The paths must be regular files. An error is kept for its file and stops no other."""
        pending = schedule.batches(tree, wanted)
        total = sum(batch.size for batch in pending)
        self.meter.start("hashing", total)
        hashes = Hashes()
        caller = threading.get_ident()

        def work(stop: threading.Event) -> None:
            is_helper = threading.get_ident() != caller
            for batch in threads.drain(pending, stop):
                size = self._hash_batch(tree, batch, wanted, hashes, stop)
                if is_helper and size < _TINY_BYTES * len(batch.paths) and pending:
                    stop.wait(_PAUSE_SECONDS)

        threads.run(work, min(self.jobs, len(pending), 1 + total // _BYTES_WORTH_A_THREAD))
        self.bytes_hashed += sum([size for size, digests in hashes.files.values() if digests])
        return hashes

    def _hash_batch(
        self,
        tree: Tree,
        batch: Batch,
        wanted: Mapping[str, tuple[str, ...]],
        hashes: Hashes,
        stop: threading.Event,
    ) -> int:
        """The bytes that were read."""
        opened = []
        for path in batch.paths:
            try:
                opened.append((path, tree.chunks(path)))
            except OSError as error:
                hashes.errors[path] = error.with_traceback(None)
        if batch.size < _BYTES_WORTH_READING_AHEAD:
            self.meter.done += batch.size
        else:
            opened = [(path, self._watch(chunks, stop)) for path, chunks in opened]
        size = 0
        for path, chunks in opened:
            try:
                hashed = hashes.files[path] = hash_chunks(chunks, wanted[path])
                size += hashed.size
            except OSError as error:
                hashes.errors[path] = error.with_traceback(None)
        return size

    def _watch(self, chunks: Chunks, stop: threading.Event) -> Chunks:
        for chunk in _read_ahead(chunks) if self.jobs > 1 else chunks:
            if stop.is_set():
                raise InterruptedError("the run was stopped")
            self.meter.done += len(chunk)
            yield chunk


def _read_ahead(chunks: Chunks) -> Chunks:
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
