"""A diff, summarised for a person in text or Markdown, or complete in JSON."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from kernelsum.core import paths
from kernelsum.core.report import Diff, Move
from kernelsum.reports.json import json_text
from kernelsum.reports.markdown import code
from kernelsum.reports.wording import Line, count, named, printable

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
_CAVEAT = "Manifests were compared, not files."


def as_json(diff: Diff) -> str:
    moves = {
        name: [{"from": m.old, "to": m.new} for m in getattr(diff, name)] for name in ("moved", "rebuilt")
    }
    return json_text({"schema_version": 1, **vars(diff), **moves})


def as_text(diff: Diff, width: int, *, verbose: bool = False) -> Iterator[Line]:
    kinds, complete = _kinds(diff, verbose)
    for name, items in kinds.items():
        heading = (f"{len(items):,} {name}", f"bold {_STYLES[name]}")
        if complete:
            yield [heading]
            yield from (named(_describe(item, str), 2) for item in items)
        else:
            yield [heading, (printable(f": {_by_suffix(items, str)}"), "")]
            yield from _folder_lines(items, width)
    yield [(_CAVEAT, "dim")]
    hint = "" if complete else " (--verbose lists every path)"
    yield [(_verdict(diff), "bold"), (f": {count(diff.unchanged, 'file')} unchanged", ""), (hint, "dim")]


def as_markdown(diff: Diff, verbose: bool = False) -> str:
    """Release notes."""
    kinds, complete = _kinds(diff, verbose)
    lines = [f"**{_verdict(diff).capitalize()}**: {count(diff.unchanged, 'file')} unchanged. {_CAVEAT}"]
    for name, items in kinds.items():
        lines += ["", f"### {len(items):,} {name}", ""]
        if complete:
            lines += [f"- {_describe(item, code)}" for item in items]
        else:
            folders, others = _by_folder(items)
            lines += [f"By suffix: {_by_suffix(items, code)}.", ""]
            lines += [f"- {number:,} in {code(folder)}" for folder, number in folders]
            lines += [f"- {others}"] if others else []
    return "\n".join(lines) + "\n"


def _kinds(diff: Diff, verbose: bool) -> tuple[dict[str, Sequence[str | Move]], bool]:
    """The kinds of difference that there are, and whether to list every path."""
    kinds = {name: getattr(diff, name) for name in _STYLES if getattr(diff, name)}
    return kinds, verbose or sum(map(len, kinds.values())) <= _ALL_LISTED


def _verdict(diff: Diff) -> str:
    return "different" if diff.differs else "identical" if diff.identical else "not comparable"


def _describe(item: str | Move, quote: Callable[[str], str]) -> str:
    return quote(item) if isinstance(item, str) else f"{quote(item.old)} -> {quote(item.new)}"


def _new_path(item: str | Move) -> str:
    return item if isinstance(item, str) else item.new


def _by_suffix(items: Sequence[str | Move], quote: Callable[[str], str]) -> str:
    common = Counter(os.path.splitext(_new_path(item))[1] for item in items).most_common(_SUFFIXES)
    parts = [f"{number:,} {quote(suffix) if suffix else 'without a suffix'}" for suffix, number in common]
    rest = len(items) - sum(number for _, number in common)
    return ", ".join(parts + ([f"{rest:,} other"] if rest else []))


def _by_folder(items: Sequence[str | Move]) -> tuple[list[tuple[str, int]], str]:
    """The fullest folders with their counts, and a phrase for the others if there are any."""
    folders = Counter(f"{paths.parent(_new_path(item)) or '.'}/" for item in items)
    others = len(folders) - _SAMPLE
    return folders.most_common(_SAMPLE), f"the rest in {count(others, 'more folder')}" if others > 0 else ""


def _folder_lines(items: Sequence[str | Move], width: int) -> Iterator[Line]:
    folders, others = _by_folder(items)
    for folder, number in folders:
        lead = f"  {number:>6,} in "
        name, room = printable(folder), max(width - len(lead), 20)
        # This is a summary, and the end of a folder's path says the most.
        yield [(lead, "dim"), (name if len(name) <= room else f"...{name[3 - room :]}", "")]
    if others:
        yield named(others, 9, "dim")
