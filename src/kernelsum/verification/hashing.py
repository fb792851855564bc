"""The hashing engine: every file once, streamed, on all cores."""

import queue
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelsum.digests import HASHERS
from kernelsum.progress import Meter
from kernelsum.trees.base import Chunk, Chunks, Tree
from kernelsum.verification import workers

_FEW_FILES = 256
_MOST_FILES_TO_MEASURE = 8192
_SAMPLED_NAMES = 64
# What a file of unknown size counts for in the progress.
_NOMINAL_BYTES = 64 << 10
# Less work than this is done before a thread has started.
_BYTES_WORTH_A_THREAD = 1 << 20
# A file this large is read (or inflated) on one thread while another hashes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20
_CHUNKS_AHEAD = 4
# Tiny files are all Python and no hashing, so threads only fight for the GIL over them. A helper that
# meets a run of them leaves them to the calling thread, and tries one now and then.
_TINY_BYTES = 8 << 10
_TINY_FILES_BEFORE_A_PAUSE = 16
_PAUSE_SECONDS = 0.002


class Hashed(NamedTuple):
    size: int
    digests: dict[str, bytes]


@dataclass
class Hashes:
    files: dict[str, Hashed] = field(default_factory=dict)
    errors: dict[str, OSError] = field(default_factory=dict)


def hash_chunks(chunks: Iterable[Chunk], algorithms: tuple[str, ...]) -> Hashed:
    # Plain loops: this runs once a file with the GIL held, and a comprehension would cost a call.
    hashers = []
    for name in algorithms:
        hashers.append((name, HASHERS[name]()))
    size = 0
    for chunk in chunks:
        size += len(chunk)
        for _, hasher in hashers:
            hasher.update(chunk)
    digests = {}
    for name, hasher in hashers:
        digests[name] = hasher.digest()
    return tuple.__new__(Hashed, (size, digests))


class Engine:
    def __init__(self, jobs: int | None = None, meter: Meter | None = None) -> None:
        self.jobs = jobs or workers.default_jobs()
        self.meter = meter or Meter()
        self.bytes_hashed = 0
        self._caller = threading.get_ident()

    def hash_bytes(self, data: bytes, algorithms: tuple[str, ...]) -> Hashed:
        self.bytes_hashed += len(data)
        return hash_chunks((data,), algorithms)

    def hash_files(self, tree: Tree, wanted: Mapping[str, tuple[str, ...]]) -> Hashes:
        """The paths must be regular files. An error is kept for its file and stops no other."""
        sizes = {
            path: tree.size(path) for path in (wanted if tree.is_archive else _worth_measuring(list(wanted)))
        }
        total = sum(sizes.values()) + (len(wanted) - len(sizes)) * _NOMINAL_BYTES
        jobs = min(self.jobs, len(wanted), 1 + total // _BYTES_WORTH_A_THREAD)
        # Work is taken from the end. The largest files go first, so that the cores finish together.
        pending = [path for path in reversed(list(wanted)) if path not in sizes] + sorted(
            sizes, key=sizes.__getitem__
        )
        self.meter.start("hashing", total)
        hashes = Hashes()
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
        is_helper = threading.get_ident() != self._caller
        tiny_in_a_row = 0
        while not stop.is_set():
            if is_helper and tiny_in_a_row > _TINY_FILES_BEFORE_A_PAUSE:
                stop.wait(_PAUSE_SECONDS)
                tiny_in_a_row -= 1
            try:
                path = pending.pop()
            except IndexError:
                return
            size = sizes.get(path, _NOMINAL_BYTES)
            chunks = tree.chunks(path)
            if size >= _BYTES_WORTH_READING_AHEAD:
                chunks = self._watch(_read_ahead(chunks) if self.jobs > 1 else chunks, stop)
            else:
                self.meter.done += size
            try:
                hashed = hashes.files[path] = hash_chunks(chunks, wanted[path])
                tiny_in_a_row = tiny_in_a_row + 1 if hashed.size < _TINY_BYTES else 0
            except OSError as error:
                hashes.errors[path] = error.with_traceback(None)

    def _watch(self, chunks: Chunks, stop: threading.Event) -> Chunks:
        for chunk in chunks:
            if stop.is_set():
                raise InterruptedError("the run was stopped")
            self.meter.done += len(chunk)
            yield chunk


def _worth_measuring(paths: list[str]) -> list[str]:
    """Thousands of stat calls cost more than they save, and a huge file is rarely of the common kind."""
    if len(paths) <= _FEW_FILES:
        return paths
    endings = Counter(path[-3:] for path in paths[:: len(paths) // _SAMPLED_NAMES])
    common = tuple(
        ending for ending, count in endings.items() if count * _SAMPLED_NAMES > 4 * endings.total()
    )
    return [path for path in paths if not path.endswith(common)][:_MOST_FILES_TO_MEASURE]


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
