"""The sizes and digests of many files."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import filterfalse, repeat
from typing import TYPE_CHECKING, NamedTuple, Protocol

from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.hashing.small import SMALL_BYTES, Window, can_use_lanes, hash_small
from kernelsum.system import threads
from kernelsum.system.threads import Chunks, Meter, read_ahead


class Digests(Mapping[str, Hashed]):
    """Held in columns: a `Hashed` for each file would take more time and memory than hashing a small one.

    Only whoever makes it may add to it.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.by_algorithm: dict[str, dict[str, bytes]] = {}
        # The files that were only read.
        self._undigested: set[str] = set()

    def add(self, path: str, found: Hashed) -> None:
        self.sizes[path] = found.size
        for name, digest in found.digests.items():
            self.by_algorithm.setdefault(name, {})[path] = digest
        if not found.digests:
            self._undigested.add(path)

    def add_all(
        self, paths: Sequence[str], sizes: Sequence[int], digests: Mapping[str, Sequence[bytes]]
    ) -> None:
        self.sizes.update(zip(paths, sizes, strict=True))
        for name, column in digests.items():
            self.by_algorithm.setdefault(name, {}).update(zip(paths, column, strict=True))
        if not digests:
            self._undigested.update(paths)

    def amended(self, found: Mapping[str, Hashed], without: Sequence[str] = ()) -> "Digests":
        """A copy with some files added or measured again, and others left out."""
        copy = Digests()
        copy.sizes, copy._undigested = self.sizes.copy(), self._undigested.difference(found, without)
        copy.by_algorithm = {name: column.copy() for name, column in self.by_algorithm.items()}
        for path in (*found, *without):
            copy.sizes.pop(path, None)
            for column in copy.by_algorithm.values():
                column.pop(path, None)
        for path, hashed in found.items():
            copy.add(path, hashed)
        return copy

    def digested_sizes(self) -> Mapping[str, int]:
        if not self._undigested:
            return self.sizes
        return {path: size for path, size in self.sizes.items() if path not in self._undigested}

    def __getitem__(self, path: str) -> Hashed:
        digests = {name: column[path] for name, column in self.by_algorithm.items() if path in column}
        return Hashed(self.sizes[path], digests)

    def __contains__(self, path: object) -> bool:
        return path in self.sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)


class Measurements(NamedTuple):
    hashed: Digests
    errors: Mapping[str, OSError]


# The order in which files are hashed: the largest first, so that the cores finish together.


# For each path, its algorithms: one pass over a file feeds them all. With none, it is only read.
Plan = Mapping[str, tuple[str, ...]]

_FEW_FILES = 256
_MOST_FILES_TO_MEASURE = 8192
_SAMPLED_NAMES = 64
# What a file of unknown size counts for.
_NOMINAL_BYTES = 64 << 10
_BYTES_AN_OPEN_COSTS = 8 << 10
# Batches are whole windows, and shrink as the work runs out.
_BATCH_STEP = 32
_MOST_FILES_IN_A_BATCH = 1024
_BATCHES_LEFT_FOR_A_JOB = 4
# Below this, one thread with full lanes is done before two that have half each.
_BYTES_WORTH_SPLITTING_LANES = 2 << 20


class Sized(Protocol):
    @property
    def knows_sizes(self) -> bool: ...
    def size(self, path: str) -> int: ...


class Batch(NamedTuple):
    """One file to stream, or many that are thought to be small."""

    paths: list[str]
    algorithms: tuple[str, ...]
    size: int
    is_streamed: bool


def plan_batches(files: Sized, plan: Plan, jobs: int, use_lanes: bool) -> list[Batch]:
    """A stack: the last batch is the first to take."""
    paths = list(plan)
    sizes = {path: files.size(path) for path in (paths if files.knows_sizes else _worth_measuring(paths))}
    large = {path: size for path, size in sizes.items() if size >= SMALL_BYTES}
    # The others keep their order, which is the order on disk and in memory.
    if large:
        paths = list(filterfalse(large.__contains__, paths))
    if use_lanes and len(sizes) == len(plan) and sum(sizes.values()) < _BYTES_WORTH_SPLITTING_LANES:
        jobs = 1
    kinds = dict.fromkeys(plan.values())
    small = []
    for algorithms in kinds:
        alike = paths if len(kinds) == 1 else [path for path in paths if plan[path] == algorithms]
        for group in _groups(alike, jobs):
            size = (
                sum(map(sizes.get, group, repeat(_NOMINAL_BYTES))) if sizes else _NOMINAL_BYTES * len(group)
            )
            small.append(Batch(group, algorithms, size + _BYTES_AN_OPEN_COSTS * len(group), False))
    return small[::-1] + streamed_batches(large, plan)


def streamed_batches(sizes: Mapping[str, int], plan: Plan) -> list[Batch]:
    """A stack with a batch for each file."""
    return [Batch([path], plan[path], sizes[path], True) for path in sorted(sizes, key=sizes.__getitem__)]


def _groups(paths: list[str], jobs: int) -> Iterator[list[str]]:
    start, least = 0, min(_BATCH_STEP, -(-len(paths) // jobs))
    while left := len(paths) - start:
        share = min(left // (jobs * _BATCHES_LEFT_FOR_A_JOB), _MOST_FILES_IN_A_BATCH)
        group = paths[start : start + max(least, share - share % _BATCH_STEP)]
        start += len(group)
        yield group


def _worth_measuring(paths: list[str]) -> list[str]:
    """Thousands of stat calls cost more than they save, and a huge file is rarely of the common kind."""
    if len(paths) <= _FEW_FILES:
        return paths
    endings = Counter(path[-3:] for path in paths[:: len(paths) // _SAMPLED_NAMES])
    common = tuple(ending for ending, count in endings.items() if count * 16 > endings.total())
    return [path for path in paths if not path.endswith(common)][:_MOST_FILES_TO_MEASURE]


# The hashing engine: every file once, on all cores.


if TYPE_CHECKING:
    from kernelsum.hashing.children import HashingChild, HashingChildren


# Less work than this is done before a thread, or a child, has started.
_BYTES_WORTH_A_THREAD = 1 << 20
_FILES_WORTH_A_CHILD = 6000
# A file this large is read (or inflated) on one thread while another hashes it.
_BYTES_WORTH_READING_AHEAD = 16 << 20
# Tiny files are all Python and no hashing, so threads only fight for the GIL over them. A helper that
# meets a batch of them pauses, which leaves most of them to the calling thread and the children.
_TINY_BYTES = 8 << 10
_PAUSE_SECONDS_A_FILE = 0.0001


class Engine(NamedTuple):
    """How many threads or processes may work, and where they count their progress."""

    jobs: int
    meter: Meter
    # If not, every digest is hashlib's.
    lanes: bool = True


class FileReader(Sized, Protocol):
    @property
    def lead(self) -> str | None:
        """What makes a path into a place that another process can open, if anything does."""

    def whole(self, path: str) -> bytes | None: ...
    def chunks(self, path: str) -> Chunks: ...


def hash_files(files: FileReader, plan: Plan, engine: Engine) -> Measurements:
    """The paths must be regular files. An error is kept for its file and stops no other."""
    engine = engine._replace(lanes=engine.lanes and can_use_lanes(len(plan)))
    pending = plan_batches(files, plan, engine.jobs, engine.lanes)
    engine.meter.start("hashing", sum(batch.size for batch in pending))
    run = _Run(files, engine)
    run.share(pending, min(engine.jobs - 1, len(plan) // _FILES_WORTH_A_CHILD) if files.lead else 0)
    # What was larger than it was thought to be, or could not be read, is streamed like any large file.
    if run.left:
        run.share(streamed_batches({path: files.size(path) for path in run.left}, plan), 0)
    return Measurements(run.hashed, run.errors)


def _children(most: int, engine: Engine) -> "HashingChildren | None":
    if not most:
        return None
    from kernelsum.hashing.children import HashingChildren

    return HashingChildren(most, engine.lanes)


class _Run:
    """What the threads of one call share."""

    def __init__(self, files: FileReader, engine: Engine) -> None:
        self._files, self._engine = files, engine
        self._caller = threading.get_ident()
        self._is_drained = threading.Event()
        # Only the calling thread files the results, so that no child waits while that is done.
        self._done: list[tuple[Batch, Iterable[Window]]] = []
        self.hashed = Digests()
        self.errors: dict[str, OSError] = {}
        self.left: list[str] = []

    def share(self, pending: list[Batch], most_children: int) -> None:
        children = _children(most_children, self._engine)
        total = sum(batch.size for batch in pending)
        count = min(self._engine.jobs, len(pending), 1 + total // _BYTES_WORTH_A_THREAD)
        try:
            threads.run(partial(self._work, pending, children), count, partial(self._engine.meter.advance, 0))
        finally:
            self._is_drained.set()
            if children:
                children.dismiss(busy_too=True)
        self._file_results()

    def _work(self, pending: list[Batch], children: "HashingChildren | None", stop: threading.Event) -> None:
        if threading.get_ident() == self._caller:
            for batch in threads.drain(pending, stop):
                self._hash(batch, None, stop)
                self._file_results()
            self._is_drained.set()
            if children:
                children.dismiss(busy_too=False)
            return
        with children.one() if children else nullcontext() as child:
            for batch in threads.drain(pending, stop):
                if self._hash(batch, child, stop) and pending:
                    self._is_drained.wait(_PAUSE_SECONDS_A_FILE * len(batch.paths))

    def _hash(self, batch: Batch, child: "HashingChild | None", stop: threading.Event) -> bool:
        """Whether this thread had to hash tiny files itself."""
        if batch.is_streamed:
            self._stream(batch, stop)
            return False
        question = (batch.paths, batch.algorithms, self._engine.lanes)
        answer = child.ask(self._files.lead or "", *question) if child else None
        found = answer or []
        for window in hash_small(self._files.whole, *question) if answer is None else ():
            found.append(window)
            self._engine.meter.advance(0)
            if stop.is_set():
                break
        self._done.append((batch, found))
        self._engine.meter.advance(batch.size)
        return answer is None and sum([sum(sizes) for _, sizes, _ in found]) < _TINY_BYTES * len(batch.paths)

    def _file_results(self) -> None:
        while self._done:
            batch, found = self._done.pop()
            before = len(self.hashed)
            for indexes, sizes, digests in found:
                paths = [batch.paths[index] for index in indexes]
                self.hashed.add_all(paths, sizes, dict(zip(batch.algorithms, digests, strict=True)))
            if len(self.hashed) - before < len(batch.paths):
                self.left += [path for path in batch.paths if path not in self.hashed]

    def _stream(self, batch: Batch, stop: threading.Event) -> None:
        (path,) = batch.paths
        try:
            chunks = self._files.chunks(path)
            if batch.size >= _BYTES_WORTH_READING_AHEAD and self._engine.jobs > 1:
                chunks = read_ahead(chunks)
            size, digests = hash_chunks(self._watch(chunks, stop), batch.algorithms)
        except OSError as error:
            self.errors[path] = error.with_traceback(None)
        else:
            self._done.append((batch, [([0], [size], [[digests[name]] for name in batch.algorithms])]))

    def _watch(self, chunks: Chunks, stop: threading.Event) -> Chunks:
        for chunk in chunks:
            if stop.is_set():
                raise InterruptedError("the run was stopped")
            self._engine.meter.advance(len(chunk))
            yield chunk
