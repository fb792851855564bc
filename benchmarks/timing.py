"""Run contenders in turns, check each one's verdict, and keep the medians."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field

# A child's peak memory starts at its parent's, so the uncounted first run gets a small parent.
MEASURE = """import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))"""


@dataclass
class Command:
    """A process that must end with `status` and print `says`."""

    words: list
    status: int = 0
    says: str = ""
    cwd: object = None
    before: object = None
    peak_bytes: int = field(default=0, init=False)

    def __call__(self):
        if self.before:
            self.before()
        # Every contender gets its bytecode cached, as an installed program has.
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        with tempfile.TemporaryFile() as output:
            words = self.words if self.peak_bytes else [sys.executable, "-S", "-c", MEASURE, *self.words]
            started = time.perf_counter()
            process = subprocess.run(words, cwd=self.cwd, env=environment, stdout=output, stderr=output)
            seconds = time.perf_counter() - started
            output.seek(0)
            text = output.read().decode(errors="replace")
        if process.returncode != self.status or self.says not in text:
            raise SystemExit(f"wrong verdict from {self.words}: exit {process.returncode}\n{text[-500:]}")
        self.peak_bytes = self.peak_bytes or int(text.split()[-1]) * 1024
        return seconds


def timed(function, repeats=1):
    """A library call as a contender."""

    def contender():
        started = time.perf_counter()
        for _ in range(repeats):
            function()
        return (time.perf_counter() - started) / repeats

    return contender


def medians(contenders, rounds):
    """A first round, which is not counted, warms the page cache."""
    times = [[contender() for contender in contenders] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]
