"""Have child interpreters compare caches with their sources, and weigh what each interpreter says.

The calling thread reads the tree and counts progress, while a pool of threads waits on the children.
"""

import sys
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import closing

from kernelsum.bytecode import interpreters
from kernelsum.bytecode.caches import Cache, CacheOutcome, Pair, Verdict
from kernelsum.bytecode.children import CompilerChildren, NotPython, PythonIdentity, cannot_start
from kernelsum.bytecode.pairs import read_pairs
from kernelsum.bytecode.request import BytecodeRequest, ComparedCache
from kernelsum.core import digests
from kernelsum.errors import UsageError, describe_error
from kernelsum.hashing.engine import Engine
from kernelsum.system.threads import ProgressMeter
from kernelsum.trees.base import Tree

# Starting a child takes as long as compiling this many files.
_FILES_WORTH_A_CHILD = 12
# A child idles for one round trip between batches, and the last batch leaves the other children idle.
_BATCH_FILES = 32
_BATCH_BYTES = 512 << 10
_BATCHES_PER_CHILD = 4
# Reading pauses while more than this is waiting to be judged.
_QUEUED_BYTES = 12 << 20
_SECONDS_BETWEEN_COUNTS = 0.05

# After one of these outcomes, another interpreter may know better. Each says more than the one before it.
_INCONCLUSIVE = (CacheOutcome.NO_PYTHON, CacheOutcome.NO_PYTEST, CacheOutcome.DOUBTFUL, CacheOutcome.DIFFERS)
_STOPPED = "ran out of memory or time, or died, while comparing it with its source"


def judge_caches(
    tree: Tree, caches: Sequence[Cache], request: BytecodeRequest, engine: Engine
) -> list[Verdict]:
    """Return a verdict for each cache, in no particular order. No child outlives the call."""
    pytest = interpreters.OwnPytest()
    if any(cache.pytest for cache in caches):
        pytest = interpreters.find_own_pytest(interpreters.forbidden_paths(request))
    thread_count = min(engine.jobs, 1 + len(caches) // _FILES_WORTH_A_CHILD)
    batch_files = min(_BATCH_FILES, 1 + len(caches) // (_BATCHES_PER_CHILD * thread_count))
    engine.meter.start("compiling", len(caches))
    with closing(CompilerChildren(pytest.folders)) as children:
        judge = CacheJudge(request, children, pytest.version)
        with (
            closing(_Workers(judge, thread_count, batch_files, engine.meter)) as workers,
            closing(read_pairs(tree, caches)) as readings,
        ):
            for reading in readings:
                if isinstance(reading, Verdict):
                    workers.record([reading])
                else:
                    workers.add(reading)
            return workers.finish()


class CacheJudge:
    """The choice of interpreters for each cache. Several threads may use one judge at once."""

    def __init__(self, request: BytecodeRequest, children: CompilerChildren, pytest_version: str) -> None:
        self._request = request
        self._children = children
        self._pytest_version = pytest_version
        self._recorded_version = interpreters.normalise_version(request.recorded_version)
        self._pythons_by_tag: dict[str, list[str]] = {}
        self._start_errors: dict[str, OSError] = {}
        self._given_tag = self._identify_given_python()

    def _identify_given_python(self) -> str | None:
        """Return the tag of the interpreter that --python names. Raise UsageError if it does not start."""
        python = self._request.python
        if python is None:
            return None
        try:
            return self._children.identify(python).tag
        except NotPython:
            message = f"{python} did not start as Python 3.9 or later; give another with --python"
        except OSError as error:
            message = (
                f"cannot run {python} to check bytecode: {describe_error(error)}; give another with --python"
            )
        raise UsageError(message)

    def decide(self, pairs: Sequence[Pair]) -> list[Verdict]:
        """Return a verdict for each pair."""
        verdicts = []
        pairs_by_tag: dict[str, list[Pair]] = {}
        for pair in pairs:
            if pair.cache.pytest in ("", self._pytest_version):
                pairs_by_tag.setdefault(pair.cache.tag, []).append(pair)
            else:
                verdicts.append(Verdict(pair.cache, CacheOutcome.NO_PYTEST))
        for tag, tagged_pairs in pairs_by_tag.items():
            verdicts += self._decide_tag(tag, tagged_pairs)
        if self._request.wants_digests:
            return _with_digests(verdicts, pairs)
        return verdicts

    def _decide_tag(self, tag: str, pairs: Sequence[Pair]) -> list[Verdict]:
        """Ask one release with the tag after another, until every cache has a conclusive outcome.

        Patch releases share a tag and compile differently, so any one of them can clear a cache. Even the
        recorded release does not have the last word, because a venv outlives upgrades of its base.
        """
        verdicts = {pair.cache: Verdict(pair.cache, CacheOutcome.NO_PYTHON) for pair in pairs}
        for python, version in self._releases(tag):
            can_condemn = self._can_condemn(tag, version)
            outcomes = self._children.ask(python, pairs)
            for pair, outcome in zip(pairs, outcomes, strict=True):
                verdict = _make_verdict(pair.cache, outcome, version, can_condemn)
                if _weight(verdict.outcome) > _weight(verdicts[pair.cache].outcome):
                    verdicts[pair.cache] = verdict
            pairs = [pair for pair in pairs if verdicts[pair.cache].outcome in _INCONCLUSIVE]
            if not pairs:
                break
        if all(verdict.outcome is CacheOutcome.NO_PYTHON for verdict in verdicts.values()):
            broken_python = self._find_broken_python(tag)
            return [Verdict(pair.cache, CacheOutcome.NO_PYTHON, broken_python) for pair in pairs]
        return list(verdicts.values())

    def _find_broken_python(self, tag: str) -> str:
        """Return an interpreter for the tag that did not start, or an empty string if there is none.

        A broken program on PATH says nothing against the target. But the machine may be what is at fault, so
        raise TargetError unless kernelsum's own Python starts. A plain run would otherwise only warn.
        """
        broken_pythons = [python for python in self._candidates(tag) if python in self._start_errors]
        if not broken_pythons or interpreters.is_too_old(tag):
            return ""
        python = broken_pythons[0]
        if not sys.executable or self._identify(sys.executable) is None:
            raise cannot_start(python, self._start_errors[python])
        return python

    def _can_condemn(self, tag: str, version: str) -> bool:
        """Tell whether a difference that this release finds counts against a cache."""
        if tag == self._given_tag or self._recorded_version is None:
            return True
        return interpreters.version_fits(version, self._recorded_version)

    def _releases(self, tag: str) -> Iterator[tuple[str, str]]:
        """Yield one interpreter for each release with the tag, and its version. Start each only if needed."""
        seen_versions = set()
        for python in self._candidates(tag):
            identity = self._identify(python)
            if identity and identity.tag == tag and identity.version not in seen_versions:
                seen_versions.add(identity.version)
                yield python, identity.version

    def _identify(self, python: str) -> PythonIdentity | None:
        """Return an interpreter's version and tag, or None if the interpreter is broken."""
        if python not in self._start_errors:
            try:
                return self._children.identify(python)
            except OSError as error:
                self._start_errors[python] = error
        return None

    def _candidates(self, tag: str) -> Iterator[str]:
        """Yield the interpreters that may have the tag. The one that the user gave excludes all others."""
        if self._request.python and tag == self._given_tag:
            yield self._request.python
            return
        if sys.executable and tag == sys.implementation.cache_tag:
            yield sys.executable
        if tag not in self._pythons_by_tag:
            off_limits = interpreters.forbidden_paths(self._request)
            try:
                pythons = interpreters.find_pythons(tag, self._recorded_version, off_limits)
            except OSError as error:
                raise cannot_start("Python", error) from None
            self._pythons_by_tag[tag] = pythons
        yield from self._pythons_by_tag[tag]


def _with_digests(verdicts: Sequence[Verdict], pairs: Sequence[Pair]) -> list[Verdict]:
    """Add to each verdict the digests of the bytes that it is about."""
    pair_by_cache = {pair.cache: pair for pair in pairs}
    completed = []
    for verdict in verdicts:
        pair = pair_by_cache[verdict.cache]
        compared = ComparedCache(
            digest=digests.compute("sha256", pair.data),
            source=pair.cache.source,
            source_digest=digests.compute("sha256", pair.source),
            is_same=verdict.outcome is CacheOutcome.SAME,
        )
        completed.append(verdict._replace(compared=compared))
    return completed


def _make_verdict(cache: Cache, outcome: CacheOutcome, version: str, can_condemn: bool) -> Verdict:
    if outcome is CacheOutcome.UNFINISHED:
        return Verdict(cache, outcome, f"Python {version} {_STOPPED}")
    if outcome is CacheOutcome.DIFFERS and not can_condemn:
        return Verdict(cache, CacheOutcome.DOUBTFUL, version)
    return Verdict(cache, outcome, version)


def _weight(outcome: CacheOutcome) -> int:
    """Rank an outcome by how much it says. Every conclusive outcome has the highest rank."""
    if outcome in _INCONCLUSIVE:
        return _INCONCLUSIVE.index(outcome)
    return len(_INCONCLUSIVE)


class _Workers:
    """A pool of threads that judge pairs in batches, with a bound on the bytes that are waiting."""

    def __init__(self, judge: CacheJudge, thread_count: int, batch_files: int, meter: ProgressMeter) -> None:
        self._judge = judge
        self._batch_files = batch_files
        self._meter = meter
        self._batch: list[Pair] = []
        self._batch_bytes = 0
        # The size in bytes of each batch that was submitted and is not yet recorded.
        self._queued: dict[futures.Future[list[Verdict]], int] = {}
        self._verdicts: list[Verdict] = []
        self._pool: futures.ThreadPoolExecutor | None
        try:
            self._pool = futures.ThreadPoolExecutor(thread_count)
        except RuntimeError:
            # The pool's module cannot be imported once the main thread has ended, as in an atexit hook.
            self._pool = None

    def add(self, pair: Pair) -> None:
        """Add a pair to the current batch, and submit the batch once it is full."""
        self._batch.append(pair)
        self._batch_bytes += len(pair.data) + len(pair.source)
        if len(self._batch) >= self._batch_files or self._batch_bytes >= _BATCH_BYTES:
            self._submit_batch()
            self._collect(timeout=0)
            while sum(self._queued.values()) > _QUEUED_BYTES:
                self._collect(_SECONDS_BETWEEN_COUNTS)

    def record(self, verdicts: Sequence[Verdict]) -> None:
        """Keep verdicts, and count them as progress."""
        self._verdicts += verdicts
        self._meter.advance(len(verdicts))

    def finish(self) -> list[Verdict]:
        """Wait for every batch, and return all verdicts."""
        if self._batch:
            self._submit_batch()
        while self._queued:
            self._collect(_SECONDS_BETWEEN_COUNTS)
        return self._verdicts

    def close(self) -> None:
        """Drop the batches that have not begun. A busy thread ends when its child is killed."""
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def _submit_batch(self) -> None:
        batch, size = self._batch, self._batch_bytes
        self._batch, self._batch_bytes = [], 0
        if self._pool:
            try:
                future = self._pool.submit(self._judge.decide, batch)
            except RuntimeError:
                # Under a cap on memory or threads, the pool finishes what it has and takes no more.
                self._pool.shutdown(wait=False)
                self._pool = None
            else:
                self._queued[future] = size
                return
        self.record(self._judge.decide(batch))

    def _collect(self, timeout: float) -> None:
        """Record the batches that are done, after waiting up to `timeout` seconds for the first."""
        done, _ = futures.wait(self._queued, timeout, futures.FIRST_COMPLETED)
        for future in done:
            del self._queued[future]
            self.record(future.result())
        # Let the progress callback run during a long wait, since it may want to stop the run.
        self._meter.advance(0)
