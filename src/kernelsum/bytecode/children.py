"""Start the child interpreters that recompile sources, put questions to them, and end them."""

import json
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kernelsum.bytecode.caches import CacheOutcome, Pair
from kernelsum.system.children import ChildProcess

_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "child.py")
_SECONDS_TO_START = 30.0
_LINE_BYTES = 1024
_OUTCOMES = {outcome.value: outcome for outcome in CacheOutcome}


class NotPython(OSError):
    """The program ran, but did not greet its parent as the child script does."""


class PythonIdentity(NamedTuple):
    """The version and the cache tag that an interpreter reports."""

    version: str
    tag: str


class _CompilerChild(ChildProcess):
    """A process that runs `bytecode/child.py`.

    The child unmarshals hostile data, so its answers are short lines of text and are never unmarshalled.
    """

    def __init__(self, python: str, pytest_folders: Sequence[str]) -> None:
        super().__init__(python, ["-W", "ignore", _SCRIPT, *pytest_folders])

    def read_greeting(self) -> PythonIdentity:
        """Wait for the child to say which Python it is. Raise NotPython if it does not say so in time."""
        timer = threading.Timer(_SECONDS_TO_START, self.kill)
        timer.daemon = True
        # Where no thread can start, the wait has no time limit.
        with suppress(RuntimeError):
            timer.start()
        try:
            words = self._read_line().split()
        finally:
            timer.cancel()
        if len(words) != 3 or words[0] != "ready":
            raise NotPython
        return PythonIdentity(version=words[1], tag=words[2])

    def ask(self, pairs: Sequence[Pair]) -> list[CacheOutcome]:
        """Return the outcome of each pair, or of as many as the child answered before it died."""
        # All requests are written first. Their answers are too short to fill the pipe meanwhile.
        self._send(pairs)
        outcomes = []
        for _ in pairs:
            outcome = _OUTCOMES.get(self._read_line())
            if outcome is None:
                break
            outcomes.append(outcome)
        return outcomes

    def _send(self, pairs: Sequence[Pair]) -> None:
        pieces = []
        for pair in pairs:
            fields = [len(pair.data), len(pair.source), pair.file_name, pair.cache.level, pair.cache.pytest]
            pieces += [f"{json.dumps(fields)}\n".encode(), pair.data, pair.source]
        # A child that has died is noticed when its answers are read.
        with suppress(OSError):
            self._questions.write(b"".join(pieces))
            self._questions.flush()

    def _read_line(self) -> str:
        return self._answers.readline(_LINE_BYTES).decode("ascii", "replace").strip()


class CompilerChildren:
    """The children of one bytecode check. A thread borrows an idle child, or starts another."""

    def __init__(self, pytest_folders: Sequence[str]) -> None:
        self._pytest_folders = pytest_folders
        self._lock = threading.Lock()
        self._started: list[_CompilerChild] = []
        self._is_closed = False
        # Both are keyed by the interpreter's path.
        self._idle: dict[str, list[_CompilerChild]] = {}
        self._identities: dict[str, PythonIdentity] = {}

    def identify(self, python: str) -> PythonIdentity:
        """Return an interpreter's version and tag. Raise OSError if the interpreter does not start."""
        if python not in self._identities:
            child = self._borrow(python)
            self._hand_back(python, child)
        return self._identities[python]

    def ask(self, python: str, pairs: Sequence[Pair]) -> list[CacheOutcome]:
        """Return an outcome for each pair. A child that dies fails only the pair that it was working on."""
        outcomes: list[CacheOutcome] = []
        while len(outcomes) < len(pairs):
            unanswered = pairs[len(outcomes) :]
            try:
                child = self._borrow(python)
            except OSError:
                return outcomes + [CacheOutcome.UNFINISHED] * len(unanswered)
            outcomes += child.ask(unanswered)
            if len(outcomes) == len(pairs):
                self._hand_back(python, child)
            else:
                outcomes.append(CacheOutcome.UNFINISHED)
                child.close()
        return outcomes

    def close(self) -> None:
        """Kill every child, and start no more. A busy child is closed by the thread that borrowed it."""
        with self._lock:
            self._is_closed = True
        for child in self._started:
            child.kill()
            child.wait()
        for idle_children in self._idle.values():
            for child in idle_children:
                child.close()

    def _borrow(self, python: str) -> _CompilerChild:
        with self._lock:
            if self._is_closed:
                raise InterruptedError("the run was stopped")
            idle_children = self._idle.get(python)
            if idle_children:
                return idle_children.pop()
            child = _CompilerChild(python, self._pytest_folders)
            self._started.append(child)
        try:
            self._identities[python] = child.read_greeting()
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
