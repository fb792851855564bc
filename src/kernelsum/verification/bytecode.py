"""Check bytecode caches against their sources, in child processes on all cores."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from kernelsum.core import pycache
from kernelsum.core.findings import Finding, finding, unreadable
from kernelsum.errors import UsageError, reason
from kernelsum.hashing import threads
from kernelsum.hashing.engine import Engine

_SCRIPT = os.path.join(os.path.dirname(__file__), "bytecode_child.py")
# Starting a child takes as long as compiling this many files.
_FILES_WORTH_A_CHILD = 12


class _Child:
    """A plain subprocess: multiprocessing would import the caller's main module, or fork its threads."""

    def __init__(self, python: str) -> None:
        # -I and -S keep the target's .pth files and the working folder out of the child.
        command = [python, "-I", "-S", "-B", "-W", "ignore", _SCRIPT]
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise UsageError(
                f"cannot run {python} to check bytecode: {reason(error)}; give --python"
            ) from None
        ready, _, self.version = self._answer().partition(" ")
        if ready != "ready":
            self.close()
            raise UsageError(f"{python} did not start as Python 3.9 or later; give another with --python")

    def _answer(self) -> str:
        assert self._process.stdout
        return self._process.stdout.readline(1024).strip()

    def ask(self, *request: object) -> str:
        """The verdict, or "" if the child died."""
        assert self._process.stdin
        with suppress(OSError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass


def check(root: str, caches: Sequence[str], python: str | None, engine: Engine) -> tuple[list[Finding], int]:
    """The findings, and how many caches got a verdict."""
    found: list[Finding] = []
    pending = sorted(caches, reverse=True)
    children: list[_Child] = []
    root = os.path.realpath(root)

    def work(stop: threading.Event) -> None:
        child = None
        for path in threads.drain(pending, stop):
            cache = pycache.match(path)
            assert cache
            engine.meter.done += 1
            if cache["pytest"]:
                found.append(
                    finding("uncovered", path, "is pytest's rewritten cache, which only pytest loads")
                )
                continue
            if child is None:
                children.append(child := _Child(python or sys.executable))
            places = (os.path.join(root, name) for name in (path, pycache.source_of(path) or ""))
            verdict = child.ask(*places, cache["tag"], int(cache["level"] or 0))
            if problem := _finding(path, verdict, child.version):
                found.append(problem)
            if not verdict:
                child.close()
                child = None

    engine.meter.start("compiling", len(caches))
    try:
        threads.run(work, min(engine.jobs, 1 + len(caches) // _FILES_WORTH_A_CHILD))
    finally:
        for child in children:
            child.close()
    return found, len(caches) - sum(item.kind != "bytecode" for item in found)


def _finding(path: str, verdict: str, version: str) -> Finding | None:
    word, _, detail = verdict.partition(" ")
    if word in ("same", "harmless"):
        return None
    if word == "foreign":
        remedy = "give that interpreter with --python, or delete the cache"
        return finding("unverified", path, f"is the bytecode of another Python than {version}; {remedy}")
    if word == "unreadable":
        return unreadable(path, OSError(detail))
    return finding("bytecode", path, f"is not what this Python ({version}) compiles; deleting it is safe")
