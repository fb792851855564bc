"""The output of `kernelsum diff`: a summary in text or Markdown, or every path in JSON."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.diff import BinaryDiff, Diff, Move, describe_gpu_changes
from kernelsum.reports.json import json_text
from kernelsum.reports.markdown import code_span
from kernelsum.reports.wording import Line, count, escape_surrogates, indented, printable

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
_UNREAD = "may hold GPU code that could not be read"


class _FolderSummary(NamedTuple):
    """The folders with the most differences and their counts, and a phrase for any other folders."""

    fullest: list[tuple[str, int]]
    remainder: str | None


def as_json(diff: Diff) -> str:
    """Return a diff as JSON, with every path."""
    document: dict[str, object] = {"schema_version": 1}
    for kind in _STYLE_BY_KIND:
        document[kind] = list(map(_as_json_value, getattr(diff, kind)))
    document["unchanged"] = diff.unchanged
    if diff.binaries is not None:
        document["binaries"] = {
            escape_surrogates(path): vars(binary) for path, binary in diff.binaries.items()
        }
        document["unread"] = diff.unread
    return json_text(document)


def _as_json_value(difference: _Difference) -> object:
    if isinstance(difference, str):
        return difference
    return {"from": difference.old, "to": difference.new}


def as_text(diff: Diff, width: int, *, verbose: bool = False) -> Iterator[Line]:
    """Yield a diff as lines for a terminal, ending with the verdict. A deep diff starts with the GPU code."""
    if diff.binaries is not None:
        yield [(_gpu_answer(diff), "bold")]
        notes, remainder = _notes_on_binaries(diff, verbose)
        for path, note in notes.items():
            yield indented(path, 2)
            yield indented(note, 4, "dim")
        if remainder:
            yield indented(remainder, 2, "dim")
    by_kind = _group_by_kind(diff, verbose)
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
    if diff.bookkeeping and not verbose:
        yield [(_count_bookkeeping(diff), "dim")]
    if diff.binaries is None:
        yield [(_CAVEAT, "dim")]
    hint = "" if lists_all else " (--verbose lists every path)"
    yield [(_verdict(diff), "bold"), (f", with {count(diff.unchanged, 'file')} unchanged", ""), (hint, "dim")]


def as_markdown(diff: Diff, verbose: bool = False) -> str:
    """Return a diff as Markdown for release notes."""
    by_kind = _group_by_kind(diff, verbose)
    lists_all = verbose or _is_short(by_kind)
    verdict = f"**{_verdict(diff).capitalize()}**, with {count(diff.unchanged, 'file')} unchanged."
    if diff.binaries is None:
        lines = [f"{verdict} {_CAVEAT}"]
    else:
        lines = [*_gpu_markdown(diff, verbose), "", verdict]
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
    if diff.bookkeeping and not verbose:
        lines += ["", _count_bookkeeping(diff)]
    return "\n".join(lines) + "\n"


def _gpu_markdown(diff: Diff, verbose: bool) -> list[str]:
    lines = [f"**{_gpu_answer(diff)}**"]
    notes, remainder = _notes_on_binaries(diff, verbose)
    if notes:
        lines.append("")
    lines += [f"- {code_span(path)}: {note}" for path, note in notes.items()]
    if remainder:
        lines.append(f"- {remainder}")
    return lines


def _gpu_answer(diff: Diff) -> str:
    """Say whether any GPU code changed, and for which architectures."""
    changes = describe_gpu_changes((diff.binaries or {}).values())
    unread = f"{count(len(diff.unread), 'file')} could not be read in full"
    if changes and diff.unread:
        return f"GPU code {changes}. More may have changed: {unread}."
    if changes:
        return f"GPU code {changes}."
    if diff.unread:
        return f"GPU code may have changed: {unread}."
    return "No GPU code changed."


def _notes_on_binaries(diff: Diff, verbose: bool) -> tuple[dict[str, str], str | None]:
    """Return what to say of each binary, the most important first, and a phrase for any that are left out."""
    binaries = diff.binaries or {}
    notes = dict.fromkeys(diff.unread, f"It {_UNREAD}.")
    absent_on_one_side = {*diff.added, *diff.removed}
    for path in sorted(binaries, key=lambda path: not binaries[path].gpu_differs):
        sentences = _describe_binary(binaries[path], path in absent_on_one_side)
        if path in notes:
            sentences.append(f"Its data {_UNREAD}.")
        elif not binaries[path].gpu:
            sentences.append("It has no GPU code.")
        notes[path] = " ".join(sentences)
    if verbose or len(notes) <= _MAX_LISTED:
        return notes, None
    return dict(islice(notes.items(), _MAX_LISTED)), f"and {count(len(notes) - _MAX_LISTED, 'more file')}"


def _describe_binary(binary: BinaryDiff, is_added_or_removed: bool) -> list[str]:
    sentences = []
    if binary.gpu:
        sentences.append(f"GPU code {describe_gpu_changes([binary], with_same=True)}.")
    if not is_added_or_removed:
        sentences.append("Host code is the same." if binary.host == "same" else "Host code changed.")
    return sentences


def _count_bookkeeping(diff: Diff) -> str:
    return (
        f"Not listed: {count(len(diff.bookkeeping), 'difference')} in empty files and dist-info bookkeeping."
    )


def _group_by_kind(diff: Diff, verbose: bool) -> dict[str, Sequence[_Difference]]:
    """Return the differences of each kind that has any. Only a verbose report has the bookkeeping."""
    left_out = set() if verbose else set(diff.bookkeeping)
    by_kind: dict[str, Sequence[_Difference]] = {}
    for kind in _STYLE_BY_KIND:
        differences = [
            difference for difference in getattr(diff, kind) if _latest_path(difference) not in left_out
        ]
        if differences:
            by_kind[kind] = differences
    return by_kind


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
