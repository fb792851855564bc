"""The output of `kernelsum diff`: a summary in text or Markdown, or every path in JSON."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.report import Diff, Move
from kernelsum.reports.json import json_text
from kernelsum.reports.markdown import code_span
from kernelsum.reports.wording import Line, count, indented, printable

# A path that was added, removed or changed, or a file that has a new path.
_Difference = str | Move

# The kinds of difference, in the order in which they are shown. Each is a field of `Diff`.
_STYLE_BY_KIND = {
    "added": "green",
    "removed": "red",
    "changed": "yellow",
    "moved": "cyan",
    "rebuilt": "magenta",
    "incomparable": "red",
}
# Up to this many differences are all listed. Beyond it, each kind is summarised by suffix and by folder.
_MAX_LISTED = 20
_MAX_FOLDERS = 2
_MAX_SUFFIXES = 4
_MIN_FOLDER_WIDTH = 20
_CAVEAT = "Manifests were compared, not files."


class _FolderSummary(NamedTuple):
    """The folders with the most differences and their counts, and a phrase for any other folders."""

    fullest: list[tuple[str, int]]
    remainder: str | None


def as_json(diff: Diff) -> str:
    """Return a diff as JSON, with every path."""
    document = {"schema_version": 1, **vars(diff)}
    document["moved"] = [{"from": move.old, "to": move.new} for move in diff.moved]
    document["rebuilt"] = [{"from": move.old, "to": move.new} for move in diff.rebuilt]
    return json_text(document)


def as_text(diff: Diff, width: int, *, verbose: bool = False) -> Iterator[Line]:
    """Yield a diff as lines for a terminal, ending with the verdict."""
    by_kind = _group_by_kind(diff)
    lists_all = verbose or _is_short(by_kind)
    for kind, differences in by_kind.items():
        heading = (f"{len(differences):,} {kind}", f"bold {_STYLE_BY_KIND[kind]}")
        if lists_all:
            yield [heading]
            for difference in differences:
                yield indented(_describe(difference, str), 2)
        else:
            yield [heading, (printable(f": {_summarise_suffixes(differences, str)}"), "")]
            yield from _folder_lines(_summarise_folders(differences), width)
    yield [(_CAVEAT, "dim")]
    hint = "" if lists_all else " (--verbose lists every path)"
    yield [(_verdict(diff), "bold"), (f": {count(diff.unchanged, 'file')} unchanged", ""), (hint, "dim")]


def as_markdown(diff: Diff, verbose: bool = False) -> str:
    """Return a diff as Markdown for release notes."""
    by_kind = _group_by_kind(diff)
    lists_all = verbose or _is_short(by_kind)
    lines = [f"**{_verdict(diff).capitalize()}**: {count(diff.unchanged, 'file')} unchanged. {_CAVEAT}"]
    for kind, differences in by_kind.items():
        lines += ["", f"### {len(differences):,} {kind}", ""]
        if lists_all:
            lines += [f"- {_describe(difference, code_span)}" for difference in differences]
        else:
            lines += [f"By suffix: {_summarise_suffixes(differences, code_span)}.", ""]
            folders = _summarise_folders(differences)
            lines += [f"- {number:,} in {code_span(folder)}" for folder, number in folders.fullest]
            if folders.remainder:
                lines.append(f"- {folders.remainder}")
    return "\n".join(lines) + "\n"


def _group_by_kind(diff: Diff) -> dict[str, Sequence[_Difference]]:
    """Return the differences of each kind that has any."""
    return {kind: getattr(diff, kind) for kind in _STYLE_BY_KIND if getattr(diff, kind)}


def _is_short(by_kind: Mapping[str, Sequence[_Difference]]) -> bool:
    return sum(map(len, by_kind.values())) <= _MAX_LISTED


def _verdict(diff: Diff) -> str:
    if diff.differs:
        return "different"
    if diff.identical:
        return "identical"
    return "not comparable"


def _describe(difference: _Difference, quote: Callable[[str], str]) -> str:
    if isinstance(difference, str):
        return quote(difference)
    return f"{quote(difference.old)} -> {quote(difference.new)}"


def _latest_path(difference: _Difference) -> str:
    return difference if isinstance(difference, str) else difference.new


def _summarise_suffixes(differences: Sequence[_Difference], quote: Callable[[str], str]) -> str:
    """Count the commonest suffixes, as in "30 .so, 2 other"."""
    suffixes = Counter(os.path.splitext(_latest_path(difference))[1] for difference in differences)
    parts = []
    uncounted = len(differences)
    for suffix, number in suffixes.most_common(_MAX_SUFFIXES):
        name = quote(suffix) if suffix else "without a suffix"
        parts.append(f"{number:,} {name}")
        uncounted -= number
    if uncounted:
        parts.append(f"{uncounted:,} other")
    return ", ".join(parts)


def _summarise_folders(differences: Sequence[_Difference]) -> _FolderSummary:
    folders = Counter(f"{paths.parent(_latest_path(difference)) or '.'}/" for difference in differences)
    remainder = None
    if len(folders) > _MAX_FOLDERS:
        remainder = f"the rest in {count(len(folders) - _MAX_FOLDERS, 'more folder')}"
    return _FolderSummary(folders.most_common(_MAX_FOLDERS), remainder)


def _folder_lines(folders: _FolderSummary, width: int) -> Iterator[Line]:
    for folder, number in folders.fullest:
        prefix = f"  {number:>6,} in "
        name = printable(folder)
        room = max(width - len(prefix), _MIN_FOLDER_WIDTH)
        if len(name) > room:
            # This is only a summary, and the end of a folder's path says the most.
            kept = room - len("...")
            name = f"...{name[-kept:]}"
        yield [(prefix, "dim"), (name, "")]
    if folders.remainder:
        yield indented(folders.remainder, 9, "dim")
