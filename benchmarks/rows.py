"""Race commands, and print each result as a row of a Markdown table."""

import sys
from pathlib import Path

from benchmarks.timing import Command, medians

KERNELSUM = Path(sys.executable).with_name("kernelsum")


def kernelsum(*words, **expected):
    return Command([KERNELSUM, *words], **expected)


def row(work, ours, peer="", theirs=None, peak=0):
    times = [f"{t * 1e6:,.0f} µs" if t < 5e-3 else f"{t:.3f} s" for t in (ours, theirs) if t] + [""]
    cells = [work, times[0], peer, times[1], f"{theirs / ours:.2f}x" if theirs else ""]
    print("|", " | ".join([*cells, f"{peak / 1e6:.0f} MB" if peak else ""]), "|", flush=True)


def race(work, ours, peers, rounds):
    mine, *theirs = medians([ours, *peers.values()], rounds)
    for peer, seconds in list(zip(peers, theirs, strict=True)) or [("", None)]:
        row(work, mine, peer, seconds, ours.peak_bytes)
