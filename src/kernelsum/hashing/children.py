"""Child processes for long runs of small files, whose system calls threads cannot share for the GIL.

A child only saves time. Whatever it does not answer for, the parent hashes itself.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from typing import cast

from kernelsum.hashing import child, small
from kernelsum.hashing.small import Window
from kernelsum.system import children


def command(use_lanes: bool) -> list[str] | None:
    """None in a frozen or embedded interpreter, whose executable is some other program."""
    is_python = os.path.basename(sys.executable or "").lower().startswith(("python", "pypy"))
    script = getattr(child, "__file__", "")
    if getattr(sys, "frozen", False) or not is_python or not os.path.isfile(script):
        return None
    modules = filter(None, (sys.modules["kernelsum"], small.lane_library() if use_lanes else None))
    located = [word for module in modules for word in (module.__name__, str(module.__file__))]
    return [sys.executable, *children.FLAGS, "-X", "utf8", script, *located]


class HashingChild:
    def __init__(self, words: Sequence[str]) -> None:
        self._process = children.start(words, getattr(subprocess, "CREATE_NO_WINDOW", 0))
        self._questions = cast(BufferedIOBase, self._process.stdin)
        self._answers = cast(BufferedIOBase, self._process.stdout)
        self.is_ready = False

    def greet(self) -> None:
        self.is_ready = self._answers.read(len(child.READY)) == child.READY

    def ask(
        self, lead: str, paths: list[str], algorithms: Sequence[str], use_lanes: bool
    ) -> list[Window] | None:
        """What `windows.hash_small` gives for the places `lead + path`, or None if the child has died."""
        try:
            child.send(self._questions, (lead, paths, algorithms, use_lanes))
            return cast(list[Window], child.receive(self._answers))
        except (OSError, EOFError, ValueError):
            return None

    def kill(self) -> None:
        """Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        """Only for the thread that is using it, since closing a pipe waits for its reader."""
        self.kill()
        with suppress(OSError), self._process:
            pass
        self._process.wait()


class HashingChildren:
    """Up to `most` children, one for each thread that asks."""

    def __init__(self, most: int, use_lanes: bool) -> None:
        self._words, self._most = command(use_lanes), most
        self._lock = threading.Lock()
        self._all: list[HashingChild] = []

    @contextmanager
    def one(self) -> Iterator[HashingChild | None]:
        """A child that is ready for questions, if one can be had."""
        started = None
        with self._lock, suppress(OSError, RuntimeError):
            if self._words and len(self._all) < self._most:
                self._all.append(started := HashingChild(self._words))
        try:
            if started:
                started.greet()
            yield started if started and started.is_ready else None
        finally:
            if started:
                started.close()

    def dismiss(self, *, busy_too: bool) -> None:
        """Start no more, and end those that are still starting."""
        with self._lock:
            self._most = 0
        for each in self._all:
            if busy_too or not each.is_ready:
                each.kill()
