"""The hashing engine: every file once, streamed, on all cores."""

import queue
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelsum.digests import HASHERS
from kernelsum.progress import Meter
from kernelsum.trees.base import Chunk, Chunks, Tree
from kernelsum.verification import workers

# With more files than this, asking for every size costs more than starting with the largest saves.
_MOST_FILES_TO_MEASURE = 4096
# Less work than this is done before a thread has started.
_BYTES_WORTH_A_THREAD = 1 << 20
# A file this large is read (or inflated) on one thread while another hashes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20
_CHUNKS_AHEAD = 4


class Hashed(NamedTuple):
    size: int
    digests: dict[str, bytes]


@dataclass
class Hashes:
    files: dict[str, Hashed] = field(default_factory=dict)
    errors: dict[str, OSError] = field(default_factory=dict)


def hash_chunks(chunks: Iterable[Chunk], algorithms: tuple[str, ...]) -> Hashed:
    hashers = {name: HASHERS[name]() for name in algorithms}
    size = 0
    for chunk in chunks:
        size += len(chunk)
        for hasher in hashers.values():
            hasher.update(chunk)
    return Hashed(size, {name: hasher.digest() for name, hasher in hashers.items()})


class Engine:
    def __init__(self, jobs: int | None = None, meter: Meter | None = None) -> None:
        self.jobs = jobs or workers.default_jobs()
        self.meter = meter or Meter()
        self.bytes_hashed = 0

    def hash_bytes(self, data: bytes, algorithms: tuple[str, ...]) -> Hashed:
        self.bytes_hashed += len(data)
        return hash_chunks((data,), algorithms)

    def hash_files(self, tree: Tree, wanted: Mapping[str, tuple[str, ...]]) -> Hashes:
        """The paths must be regular files. An error is kept for its file and stops no other."""
        sizes: dict[str, int] = {}
        order: Iterable[str] = wanted
        jobs = min(self.jobs, len(wanted))
        if tree.is_archive or len(wanted) <= _MOST_FILES_TO_MEASURE:
            sizes = {path: tree.size(path) for path in wanted}
            order = sorted(wanted, key=sizes.__getitem__, reverse=True)
            jobs = min(jobs, 1 + sum(sizes.values()) // _BYTES_WORTH_A_THREAD)
        self.meter.start("hashing", sum(sizes.values()) or len(wanted))
        hashes = Hashes()
        pending = list(order)[::-1]
        workers.run(lambda stop: self._work(tree, wanted, sizes, pending, hashes, stop), jobs)
        self.bytes_hashed += sum([size for size, digests in hashes.files.values() if digests])
        return hashes

    def _work(
        self,
        tree: Tree,
        wanted: Mapping[str, tuple[str, ...]],
        sizes: Mapping[str, int],
        pending: list[str],
        hashes: Hashes,
        stop: threading.Event,
    ) -> None:
        while not stop.is_set():
            try:
                path = pending.pop()
            except IndexError:
                return
            size = sizes.get(path, 0)
            chunks = tree.chunks(path)
            if size >= _BYTES_WORTH_READING_AHEAD:
                chunks = self._watch(_read_ahead(chunks) if self.jobs > 1 else chunks, stop)
            else:
                self.meter.done += size if sizes else 1
            try:
                hashes.files[path] = hash_chunks(chunks, wanted[path])
            except OSError as error:
                hashes.errors[path] = error.with_traceback(None)

    def _watch(self, chunks: Chunks, stop: threading.Event) -> Chunks:
        for chunk in chunks:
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
