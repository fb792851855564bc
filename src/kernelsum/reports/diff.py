"""A diff, summarised for a person or complete in JSON."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from kernelsum.core import paths
from kernelsum.core.report import Diff, Move
from kernelsum.reports.escape import json_text, printable
from kernelsum.reports.lines import Line, count, named

_STYLES = {
    "added": "green",
    "removed": "red",
    "changed": "yellow",
    "moved": "cyan",
    "rebuilt": "magenta",
    "incomparable": "red",
}
# Up to this many differences are all listed. Beyond it, each kind is summarised in a few lines.
_ALL_LISTED = 20
_SAMPLE = 2
_SUFFIXES = 4


def as_json(diff: Diff) -> str:
    moves = {
        name: [{"from": m.old, "to": m.new} for m in getattr(diff, name)] for name in ("moved", "rebuilt")
    }
    return json_text({"schema_version": 1, **vars(diff), **moves})


def as_text(diff: Diff, width: int, *, verbose: bool = False) -> Iterator[Line]:
    kinds: dict[str, Sequence[str | Move]] = {
        name: getattr(diff, name) for name in _STYLES if getattr(diff, name)
    }
    complete = verbose or sum(map(len, kinds.values())) <= _ALL_LISTED
    for name, items in kinds.items():
        heading = (f"{len(items):,} {name}", f"bold {_STYLES[name]}")
        if complete:
            yield [heading]
            yield from (named(_describe(item), 2) for item in items)
        else:
            yield [heading, (printable(f": {_by_suffix(items)}"), "")]
            yield from _by_folder(items, width)
    verdict = "different" if diff.differs else "identical" if diff.identical else "not comparable"
    hint = "" if complete else " (--verbose lists every path)"
    yield [(verdict, "bold"), (f": {count(diff.unchanged, 'file')} unchanged", ""), (hint, "dim")]


def _describe(item: str | Move) -> str:
    return item if isinstance(item, str) else f"{item.old} -> {item.new}"


def _new_path(item: str | Move) -> str:
    return item if isinstance(item, str) else item.new


def _by_suffix(items: Sequence[str | Move]) -> str:
    suffixes = Counter(os.path.splitext(_new_path(item))[1] or "without suffix" for item in items)
    common = suffixes.most_common(_SUFFIXES)
    rest = len(items) - sum(number for _, number in common)
    return ", ".join(
        [f"{number:,} {suffix}" for suffix, number in common] + ([f"{rest:,} other"] if rest else [])
    )


def _by_folder(items: Sequence[str | Move], width: int) -> Iterator[Line]:
    folders = Counter(paths.parent(_new_path(item)) for item in items)
    for folder, number in folders.most_common(_SAMPLE):
        lead = f"  {number:>6,} in "
        name, room = printable(f"{folder or '.'}/"), max(width - len(lead), 20)
        # This is a summary, and the end of a folder's path says the most.
        yield [(lead, "dim"), (name if len(name) <= room else f"...{name[3 - room :]}", "")]
    if len(folders) > _SAMPLE:
        yield [(f"         and in {count(len(folders) - _SAMPLE, 'more folder')}", "dim")]
