"""Hash long runs of small files in child processes.

Threads cannot share that work, because they contend for the GIL between system calls. A child only saves
time: the parent hashes every file that a child does not answer for.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from kernelsum.hashing import child, small
from kernelsum.hashing.small import Window
from kernelsum.system.children import ChildProcess


class HashingChild(ChildProcess):
    """A process that runs `hashing/child.py`. Questions and answers are marshalled values."""

    def __init__(self, arguments: Sequence[str]) -> None:
        no_window = getattr(subprocess, "CREATE_NO_WINDOW", 0)
        super().__init__(sys.executable, arguments, creationflags=no_window)
        self.is_ready = False

    def read_greeting(self) -> None:
        """Wait until the child has started or died, and set `is_ready` accordingly."""
        self.is_ready = self._answers.read(len(child.READY)) == child.READY

    def ask(
        self, prefix: str, paths: list[str], algorithms: Sequence[str], use_lanes: bool, thread_count: int = 1
    ) -> list[Window] | None:
        """Have the child hash the files at `prefix + path`. Return None if the child has died."""
        try:
            child.send(self._questions, (prefix, paths, algorithms, use_lanes, thread_count))
            return cast(list[Window], child.receive(self._answers))
        except OSError, EOFError, ValueError:
            self.is_ready = False
            return None


class HashingChildren:
    """The children of one run: one for each thread that asks, up to a limit."""

    def __init__(self, limit: int, use_lanes: bool) -> None:
        self._limit = limit
        self._arguments = _child_arguments(use_lanes)
        self._lock = threading.Lock()
        self._started: list[HashingChild] = []
        self._idle: list[HashingChild] = []
        self._is_dismissed = False

    @contextmanager
    def borrow(self) -> Iterator[HashingChild | None]:
        """Yield a child that is ready for questions, or None if none can be had."""
        process = self._idle_or_new_child()
        if process is None:
            yield None
            return
        try:
            if not process.is_ready:
                process.read_greeting()
            yield process if process.is_ready else None
        finally:
            self._hand_back(process)

    def _idle_or_new_child(self) -> HashingChild | None:
        """Take an idle child, or start one if the limit allows that."""
        with self._lock:
            if self._idle:
                return self._idle.pop()
            if self._is_dismissed or self._arguments is None or len(self._started) >= self._limit:
                return None
            try:
                process = HashingChild(self._arguments)
            except OSError, RuntimeError:
                return None
            self._started.append(process)
            return process

    def _hand_back(self, process: HashingChild) -> None:
        """Keep a child for the next borrower, or close a child that is dead or no longer needed."""
        with self._lock:
            if process.is_ready and not self._is_dismissed:
                self._idle.append(process)
                return
        process.close()

    def dismiss(self, *, including_busy: bool) -> None:
        """Lend no more children, and end the idle and starting ones. With `including_busy`, end them all."""
        with self._lock:
            self._is_dismissed = True
            idle, self._idle = self._idle, []
        for process in self._started:
            if including_busy or not process.is_ready:
                process.kill()
        for process in idle:
            process.close()


def _child_arguments(use_lanes: bool) -> list[str] | None:
    """Return the arguments that make this Python a hashing child, or None if it cannot be one.

    The executable of a frozen or embedded interpreter is some other program.
    """
    is_python = os.path.basename(sys.executable or "").lower().startswith(("python", "pypy"))
    script = getattr(child, "__file__", "")
    if getattr(sys, "frozen", False) or not is_python or not os.path.isfile(script):
        return None
    modules = [sys.modules["kernelsum"]]
    library = small.lane_library() if use_lanes else None
    if library:
        modules.append(library)
    arguments = ["-X", "utf8", script]
    for module in modules:
        arguments += [module.__name__, str(module.__file__)]
    return arguments
