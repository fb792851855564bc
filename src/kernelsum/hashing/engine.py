"""The hashing engine: every file once, streamed, on all cores."""

import queue
import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.hashing import schedule, threads
from kernelsum.hashing.progress import Meter
from kernelsum.hashing.schedule import Batch

Chunk = bytes | bytearray
Chunks = Iterable[Chunk]
# For each path, its algorithms: one pass over a file feeds them all. With none, it is only read.
Plan = Mapping[str, tuple[str, ...]]

# Less work than this is done before a thread has started.
_BYTES_WORTH_A_THREAD = 1 << 20
# A file this large is read (or inflated) on one thread while another hashes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20
_CHUNKS_AHEAD = 4
# Tiny files are all Python and no hashing, so threads only fight for the GIL over them. A helper that
# meets a batch of them pauses, which leaves most of them to the calling thread.
_TINY_BYTES = 8 << 10
_PAUSE_SECONDS = 0.003


class Engine(NamedTuple):
    """How many threads or processes may work, and where they count their progress."""

    jobs: int
    meter: Meter


class Measurements(NamedTuple):
    hashed: Mapping[str, Hashed]
    errors: Mapping[str, OSError]


class Files(schedule.Sized, Protocol):
    def chunks(self, path: str) -> Chunks: ...


def hash_files(files: Files, plan: Plan, engine: Engine) -> Measurements:
    """The paths must be regular files. An error is kept for its file and stops no other."""
    pending = schedule.batches(files, plan)
    total = sum(batch.size for batch in pending)
    engine.meter.start("hashing", total)
    hashed: dict[str, Hashed] = {}
    errors: dict[str, OSError] = {}
    caller = threading.get_ident()

    def work(stop: threading.Event) -> None:
        is_helper = threading.get_ident() != caller
        for batch in threads.drain(pending, stop):
            measured = _hash_batch(files, batch, plan, engine, stop)
            hashed.update(measured.hashed)
            errors.update(measured.errors)
            if is_helper and pending:
                size = sum([found.size for found in measured.hashed.values()])
                if size < _TINY_BYTES * len(batch.paths):
                    stop.wait(_PAUSE_SECONDS)

    threads.run(work, min(engine.jobs, len(pending), 1 + total // _BYTES_WORTH_A_THREAD))
    return Measurements(hashed, errors)


def _hash_batch(
    files: Files, batch: Batch, plan: Plan, engine: Engine, stop: threading.Event
) -> Measurements:
    opened, hashed, errors = [], {}, {}
    for path in batch.paths:
        try:
            opened.append((path, files.chunks(path)))
        except OSError as error:
            errors[path] = error.with_traceback(None)
    if batch.size < _BYTES_WORTH_READING_AHEAD:
        engine.meter.advance(batch.size)
    else:
        opened = [(path, _watch(chunks, engine, stop)) for path, chunks in opened]
    for path, chunks in opened:
        try:
            hashed[path] = hash_chunks(chunks, plan[path])
        except OSError as error:
            errors[path] = error.with_traceback(None)
    return Measurements(hashed, errors)


def _watch(chunks: Chunks, engine: Engine, stop: threading.Event) -> Chunks:
    for chunk in read_ahead(chunks) if engine.jobs > 1 else chunks:
        if stop.is_set():
            raise InterruptedError("the run was stopped")
        engine.meter.advance(len(chunk))
        yield chunk


def read_ahead(chunks: Chunks) -> Chunks:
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
