"""Start the child interpreters that recompile sources, put questions to them, and end them."""

import errno
import json
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kernelsum.bytecode.caches import CacheOutcome, Pair
from kernelsum.errors import TargetError, describe_error
from kernelsum.system.children import ChildProcess

_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "child.py")
_SECONDS_TO_START = 30.0
_LINE_BYTES = 1024
# The errors which say that the machine has no room for another process, and nothing about the interpreter.
_NO_ROOM = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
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
            raise NotPython("it did not answer as Python does")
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
    """The children of one bytecode check. A thread borrows an idle child, or starts another.

    Where the machine has no room for another child, the threads share the children that there are.
    """

    def __init__(self, pytest_folders: Sequence[str]) -> None:
        self._pytest_folders = pytest_folders
        self._changed = threading.Condition()
        self._alive: list[_CompilerChild] = []
        self._most_alive = sys.maxsize
        self._is_closed = False
        # Both are keyed by the interpreter's path.
        self._idle: dict[str, list[_CompilerChild]] = {}
        self._identities: dict[str, PythonIdentity] = {}

    def identify(self, python: str) -> PythonIdentity:
        """Return an interpreter's version and tag.

        Raise OSError if the interpreter is broken, and TargetError if the machine has no room for it.
        """
        if python not in self._identities:
            child = self._borrow(python)
            self._hand_back(python, child)
        return self._identities[python]

    def ask(self, python: str, pairs: Sequence[Pair]) -> list[CacheOutcome]:
        """Return an outcome for each pair. A child that dies fails only the pair that it was working on.

        The interpreter must have been identified. Raise TargetError if no child starts.
        """
        outcomes: list[CacheOutcome] = []
        while len(outcomes) < len(pairs):
            child = self._borrow(python)
            outcomes += child.ask(pairs[len(outcomes) :])
            if len(outcomes) == len(pairs):
                self._hand_back(python, child)
            else:
                outcomes.append(CacheOutcome.UNFINISHED)
                self._end(child)
        return outcomes

    def close(self) -> None:
        """Kill every child, and start no more. A busy child is closed by the thread that borrowed it."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            alive = list(self._alive)
        for child in alive:
            child.kill()
            child.wait()
        for idle_children in self._idle.values():
            for child in idle_children:
                child.close()

    def _borrow(self, python: str) -> _CompilerChild:
        """Return an idle child or a new one. If there is no room for a new one, go on with fewer."""
        while True:
            with self._changed:
                idle_child = self._wait_for_child_or_room(python)
                if idle_child:
                    return idle_child
                is_last_try = self._most_alive == 1
                try:
                    child = _CompilerChild(python, self._pytest_folders)
                except OSError as error:
                    self._allow_fewer(python, error, is_last_try)
                    continue
                self._alive.append(child)
            try:
                self._identities[python] = child.read_greeting()
            except OSError as error:
                self._end(child)
                self._allow_fewer(python, error, is_last_try)
            else:
                return child

    def _wait_for_child_or_room(self, python: str) -> _CompilerChild | None:
        """Return an interpreter's idle child, or None once another may start. The caller holds the lock."""
        while not self._is_closed:
            if self._idle.get(python):
                return self._idle[python].pop()
            if len(self._alive) < self._most_alive:
                return None
            idle_of_another = next(filter(None, self._idle.values()), None)
            if idle_of_another:
                self._end(idle_of_another.pop())
            else:
                self._changed.wait()
        raise InterruptedError("the run was stopped")

    def _allow_fewer(self, python: str, error: OSError, was_last_try: bool) -> None:
        """Lower the number of children after one did not start. Raise if that cannot help."""
        has_started_before = python in self._identities
        if not has_started_before and error.errno not in _NO_ROOM:
            raise error
        if was_last_try:
            raise cannot_start(python, error)
        with self._changed:
            self._most_alive = max(1, min(len(self._alive), self._most_alive - 1))

    def _hand_back(self, python: str, child: _CompilerChild) -> None:
        with self._changed:
            if self._is_closed:
                child.close()
            else:
                self._idle.setdefault(python, []).append(child)
                self._changed.notify_all()

    def _end(self, child: _CompilerChild) -> None:
        child.close()
        with self._changed:
            self._alive.remove(child)
            self._changed.notify_all()


def cannot_start(python: str, error: OSError) -> TargetError:
    """Return the error for a bytecode check that has no child to ask."""
    if error.errno in _NO_ROOM:
        advice = "raise the limits on open files, processes and memory"
    else:
        advice = "give another interpreter with --python"
    return TargetError(f"cannot start {python} to check bytecode: {describe_error(error)}; {advice}")
