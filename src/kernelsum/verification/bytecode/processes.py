"""Start child interpreters, put questions to them, and end them."""

import json
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kernelsum.hashing import isolation
from kernelsum.verification.bytecode.verdicts import Outcome, Pair

_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "child.py")
_SECONDS_TO_START = 30.0
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


class NotPython(OSError):
    """The program ran, and did not answer as the child does."""


class Identity(NamedTuple):
    version: str
    tag: str


class _Child:
    def __init__(self, python: str, folders: Sequence[str]) -> None:
        self._process = isolation.start([python, *isolation.FLAGS, "-W", "ignore", _SCRIPT, *folders])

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

    def ask(self, pairs: Sequence[Pair]) -> list[Outcome]:
        """The answers that came before it died. They are too few to fill a pipe while this writes."""
        assert self._process.stdin
        pieces = []
        for cache, data, source, file_name in pairs:
            head = json.dumps([len(data), len(source), file_name, cache.level, cache.pytest])
            pieces += [f"{head}\n".encode(), data, source]
        with suppress(OSError):
            self._process.stdin.write(b"".join(pieces))
            self._process.stdin.flush()
        answers: list[Outcome] = []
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


class Children:
    """Every child of one check. A thread borrows an idle one, or starts another."""

    def __init__(self, pytest_folders: Sequence[str]) -> None:
        self._pytest_folders = pytest_folders
        self._lock = threading.Lock()
        self._all: list[_Child] = []
        self._idle: dict[str, list[_Child]] = {}
        self._identities: dict[str, Identity] = {}
        self._is_closed = False

    def identify(self, python: str) -> Identity:
        """Raises OSError if it does not start."""
        if python not in self._identities:
            self._hand_back(python, self._borrow(python))
        return self._identities[python]

    def ask(self, python: str, pairs: Sequence[Pair]) -> list[Outcome]:
        """An outcome for each pair. A child that dies fails the one it was at, and no other."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(pairs):
            try:
                child = self._borrow(python)
            except OSError:
                return outcomes + [Outcome.UNFINISHED] * (len(pairs) - len(outcomes))
            outcomes += child.ask(pairs[len(outcomes) :])
            if len(outcomes) == len(pairs):
                self._hand_back(python, child)
            else:
                outcomes.append(Outcome.UNFINISHED)
                child.close()
        return outcomes

    def _borrow(self, python: str) -> _Child:
        with self._lock:
            if self._is_closed:
                raise InterruptedError("the run was stopped")
            if idle := self._idle.get(python):
                return idle.pop()
            self._all.append(child := _Child(python, self._pytest_folders))
        try:
            self._identities[python] = child.greet()
        except BaseException:
            child.close()
            raise
        return child

    def _hand_back(self, python: str, child: _Child) -> None:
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
