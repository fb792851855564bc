"""Start child interpreters, put questions to them, and end them."""

import json
import os
import queue
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from kernelsum.bytecode import interpreters, pairs
from kernelsum.bytecode.caches import BytecodeRequest, Cache, CacheOutcome, Pair, Verdict
from kernelsum.errors import UsageError, reason
from kernelsum.hashing.engine import Engine
from kernelsum.system.children import FLAGS, start
from kernelsum.system.threads import Meter
from kernelsum.trees.base import Tree

_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "child.py")
_SECONDS_TO_START = 30.0
_OUTCOMES = {outcome.value: outcome for outcome in CacheOutcome}


class NotPython(OSError):
    """The program ran, and did not answer as the child does."""


class Identity(NamedTuple):
    version: str
    tag: str


class _CompilerChild:
    def __init__(self, python: str, folders: Sequence[str]) -> None:
        self._process = start([python, *FLAGS, "-W", "ignore", _SCRIPT, *folders])

    def greet(self) -> Identity:
        timer = threading.Timer(_SECONDS_TO_START, self.kill)
        timer.daemon = True
        with suppress(RuntimeError):
            timer.start()
        try:
            words = self._line().split()
        finally:
            timer.cancel()
        if len(words) != 3 or words[0] != "ready":
            raise NotPython
        return Identity(*words[1:])

    def ask(self, pairs: Sequence[Pair]) -> list[CacheOutcome]:
        """The answers that came before it died. They are too few to fill a pipe while this writes."""
        assert self._process.stdin
        pieces = []
        for cache, data, source, file_name in pairs:
            head = json.dumps([len(data), len(source), file_name, cache.level, cache.pytest])
            pieces += [f"{head}\n".encode(), data, source]
        with suppress(OSError):
            self._process.stdin.write(b"".join(pieces))
            self._process.stdin.flush()
        answers: list[CacheOutcome] = []
        while len(answers) < len(pairs) and (answer := _OUTCOMES.get(self._line())):
            answers.append(answer)
        return answers

    def _line(self) -> str:
        assert self._process.stdout
        return self._process.stdout.readline(1024).decode("ascii", "replace").strip()

    def kill(self) -> None:
        """Any thread may call this."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """Only for the thread that is using it, since closing a pipe waits for its reader."""
        self.kill()
        with suppress(OSError), self._process:
            pass


class CompilerChildren:
    """Every child of one check. A thread borrows an idle one, or starts another."""

    def __init__(self, pytest_folders: Sequence[str]) -> None:
        self._pytest_folders = pytest_folders
        self._lock = threading.Lock()
        self._all: list[_CompilerChild] = []
        self._idle: dict[str, list[_CompilerChild]] = {}
        self._identities: dict[str, Identity] = {}
        self._is_closed = False

    def identify(self, python: str) -> Identity:
        """Raises OSError if it does not start."""
        if python not in self._identities:
            self._hand_back(python, self._borrow(python))
        return self._identities[python]

    def ask(self, python: str, pairs: Sequence[Pair]) -> list[CacheOutcome]:
        """An outcome for each pair. A child that dies fails the one it was at, and no other."""
        outcomes: list[CacheOutcome] = []
        while len(outcomes) < len(pairs):
            try:
                child = self._borrow(python)
            except OSError:
                return outcomes + [CacheOutcome.UNFINISHED] * (len(pairs) - len(outcomes))
            outcomes += child.ask(pairs[len(outcomes) :])
            if len(outcomes) == len(pairs):
                self._hand_back(python, child)
            else:
                outcomes.append(CacheOutcome.UNFINISHED)
                child.close()
        return outcomes

    def _borrow(self, python: str) -> _CompilerChild:
        with self._lock:
            if self._is_closed:
                raise InterruptedError("the run was stopped")
            if idle := self._idle.get(python):
                return idle.pop()
            self._all.append(child := _CompilerChild(python, self._pytest_folders))
        try:
            self._identities[python] = child.greet()
        except BaseException:
            child.close()
            raise
        return child

    def _hand_back(self, python: str, child: _CompilerChild) -> None:
        with self._lock:
            if self._is_closed:
                child.close()
            else:
                self._idle.setdefault(python, []).append(child)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for child in self._all:
            child.kill()
        for idle in self._idle.values():
            for child in idle:
                child.close()


# Choose the interpreters for each cache, and weigh what they say.


# After one of these, another interpreter may know better. The later one says more.
_UNSETTLED = (CacheOutcome.NO_PYTHON, CacheOutcome.NO_PYTEST, CacheOutcome.DOUBTFUL, CacheOutcome.DIFFERS)
_STOPPED = "ran out of memory or time, or died, while comparing it with its source"


class Judge:
    """Several threads may use it at once."""

    def __init__(self, request: BytecodeRequest, children: CompilerChildren, pytest: str) -> None:
        self._request, self._children, self._pytest = request, children, pytest
        self._recorded = interpreters.release(request.recorded_version)
        self._given_tag = None if request.python is None else self._tag_of_given(request.python)
        self._offered: dict[str, list[str]] = {}
        self._broken: set[str] = set()

    def _tag_of_given(self, python: str) -> str:
        try:
            return self._children.identify(python).tag
        except NotPython:
            message = f"{python} did not start as Python 3.9 or later; give another with --python"
        except OSError as error:
            message = f"cannot run {python} to check bytecode: {reason(error)}; give another with --python"
        raise UsageError(message)

    def decide(self, pairs: Sequence[Pair]) -> list[Verdict]:
        verdicts = []
        by_tag: dict[str, list[Pair]] = {}
        for pair in pairs:
            if pair.cache.pytest in ("", self._pytest):
                by_tag.setdefault(pair.cache.tag, []).append(pair)
            else:
                verdicts.append(Verdict(pair.cache, CacheOutcome.NO_PYTEST))
        for tag, alike in by_tag.items():
            verdicts += self._decide_tag(tag, alike)
        return verdicts

    def _decide_tag(self, tag: str, pairs: Sequence[Pair]) -> list[Verdict]:
        """Patch releases share a tag and compile differently, so any one of them can clear a cache.

        Even the recorded release has not the last word: a venv outlives upgrades of its base.
        """
        verdicts = {pair.cache: Verdict(pair.cache, CacheOutcome.NO_PYTHON) for pair in pairs}
        for python, version in self._releases(tag):
            is_right = (
                tag == self._given_tag
                or self._recorded is None
                or interpreters.is_release(version, self._recorded)
            )
            for pair, answer in zip(pairs, self._children.ask(python, pairs), strict=True):
                outcome = CacheOutcome.DOUBTFUL if answer is CacheOutcome.DIFFERS and not is_right else answer
                if _weight(outcome) > _weight(verdicts[pair.cache].outcome):
                    detail = f"Python {version} {_STOPPED}" if outcome is CacheOutcome.UNFINISHED else version
                    verdicts[pair.cache] = Verdict(pair.cache, outcome, detail)
            if not (pairs := [pair for pair in pairs if verdicts[pair.cache].outcome in _UNSETTLED]):
                break
        return list(verdicts.values())

    def _releases(self, tag: str) -> Iterator[tuple[str, str]]:
        """One interpreter for each release with the tag, and its version. None starts until it is needed."""
        seen = set()
        for python in self._candidates(tag):
            if python in self._broken:
                continue
            try:
                identity = self._children.identify(python)
            except OSError:
                self._broken.add(python)
                continue
            if identity.tag == tag and identity.version not in seen:
                seen.add(identity.version)
                yield python, identity.version

    def _candidates(self, tag: str) -> Iterator[str]:
        if self._request.python and tag == self._given_tag:
            yield self._request.python
            return
        if sys.executable and tag == sys.implementation.cache_tag:
            yield sys.executable
        if tag not in self._offered:
            self._offered[tag] = interpreters.offered(tag, self._recorded, self._request.off_limits)
        yield from self._offered[tag]


def _weight(outcome: CacheOutcome) -> int:
    return _UNSETTLED.index(outcome) if outcome in _UNSETTLED else len(_UNSETTLED)


# Keep the children busy: the calling thread reads the tree and counts, while others wait on children.


# Starting a child takes as long as compiling this many files.
_FILES_WORTH_A_CHILD = 12
# A child idles for one round trip between batches, and the last batch leaves the others idle.
_BATCH_FILES, _BATCH_BYTES = 32, 512 << 10
_QUEUED_BYTES = 12 << 20
_SECONDS_BETWEEN_COUNTS = 0.05


def judge_all(tree: Tree, caches: Sequence[Cache], request: BytecodeRequest, engine: Engine) -> list[Verdict]:
    has_pytests = any(cache.pytest for cache in caches)
    pytest = interpreters.find_own_pytest(request.off_limits) if has_pytests else interpreters.OwnPytest()
    count = min(engine.jobs, 1 + len(caches) // _FILES_WORTH_A_CHILD)
    batch_files = min(_BATCH_FILES, 1 + len(caches) // (4 * count))
    engine.meter.start("compiling", len(caches))
    with (
        closing(CompilerChildren(pytest.folders)) as children,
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
