"""Work out how two releases differ, from the digests of their files."""

import re
from collections import deque
from collections.abc import Callable, Hashable, Iterable

from kernelsum.core import digests, paths
from kernelsum.core.diff import Diff, Move

# One file's digests, by algorithm.
_Digests = dict[str, bytes]
# The files of a release, by path.
Release = dict[str, _Digests]

# The files of a dist-info that change with every release or installation. entry_points.txt is not among them,
# since it says which code runs.
_BOOKKEEPING = {
    *("METADATA", "WHEEL", "RECORD", "RECORD.jws", "RECORD.p7s", "top_level.txt"),
    *("INSTALLER", "REQUESTED", "direct_url.json"),
}
_HASH_IN_NAME = re.compile(r"[-_][0-9a-f]{7,}(?:_dirty)?$")


def compare_releases(old: Release, new: Release, *, pairs_libraries: bool = False) -> Diff:
    """Sort the files of two releases into those that were added, removed, changed, moved and rebuilt.

    With `pairs_libraries`, a library counts as rebuilt even if its name has another hash, tag or version.
    """
    changed = []
    incomparable = []
    unchanged = 0
    for path in sorted(old.keys() & new.keys()):
        if _are_different(old[path], new[path]):
            changed.append(path)
        elif old[path].keys() & new[path].keys() & digests.STRONG:
            unchanged += 1
        else:
            # Only a strong algorithm can show that a file is unchanged.
            incomparable.append(path)

    removed = {path: old[path] for path in sorted(old.keys() - new.keys())}
    added = {path: new[path] for path in sorted(new.keys() - old.keys())}
    # Each step takes its pairs out of `removed` and `added`, so the surest kind of match comes first.
    moved = _take_pairs(removed, added, _keys_by_name_and_content)
    moved += _take_pairs(removed, added, _keys_by_content)
    rebuilt = _take_pairs(removed, added, _keys_by_name, must_differ=True)
    if pairs_libraries:
        rebuilt += _take_pairs(removed, added, _keys_by_library_name, must_differ=True)

    bookkeeping = [path for path in changed if _is_bookkeeping(path)]
    for path, file_digests in (*removed.items(), *added.items()):
        if _is_bookkeeping(path) or digests.EMPTY_DIGESTS.intersection(file_digests.values()):
            bookkeeping.append(path)
    bookkeeping += [move.new for move in moved if _is_in_dist_info(move.old) and _is_in_dist_info(move.new)]
    bookkeeping += [move.new for move in rebuilt if _is_bookkeeping(move.old) and _is_bookkeeping(move.new)]
    return Diff(
        added=tuple(added),
        removed=tuple(removed),
        changed=tuple(changed),
        moved=tuple(sorted(moved, key=lambda move: move.old)),
        rebuilt=tuple(rebuilt),
        incomparable=tuple(incomparable),
        unchanged=unchanged,
        bookkeeping=tuple(sorted(bookkeeping)),
    )


def _is_in_dist_info(path: str) -> bool:
    return path.partition("/")[0].endswith(".dist-info")


def _is_bookkeeping(path: str) -> bool:
    return _is_in_dist_info(path) and path.partition("/")[2] in _BOOKKEEPING


def _are_different(old: _Digests, new: _Digests) -> bool:
    """Tell whether an algorithm that both sides have shows two files to differ."""
    return any(old[algorithm] != new[algorithm] for algorithm in old.keys() & new.keys())


def _take_pairs(
    removed: Release,
    added: Release,
    keys_of: Callable[[str, _Digests], Iterable[Hashable]],
    *,
    must_differ: bool = False,
) -> list[Move]:
    """Pair removed files with added files that share a key, in path order, and delete the pairs from both."""
    added_by_key: dict[Hashable, deque[str]] = {}
    for new_path, new_digests in added.items():
        for key in keys_of(new_path, new_digests):
            added_by_key.setdefault(key, deque()).append(new_path)

    pairs = []
    for old_path, old_digests in list(removed.items()):
        for key in keys_of(old_path, old_digests):
            candidates = added_by_key.get(key)
            # A file can have several keys, so a candidate may have been paired under another.
            while candidates and candidates[0] not in added:
                candidates.popleft()
            if not candidates:
                continue
            if must_differ and not _are_different(old_digests, added[candidates[0]]):
                continue
            new_path = candidates.popleft()
            pairs.append(Move(old_path, new_path))
            del removed[old_path]
            del added[new_path]
            break
    return pairs


def _keys_by_name(path: str, file_digests: _Digests) -> list[str]:
    return [paths.base_name(path)]


def _keys_by_library_name(path: str, file_digests: _Digests) -> list[str]:
    """Return a library's path without its suffixes, or the hash that kernel-builder and auditwheel add."""
    stem, *suffixes = paths.base_name(path).split(".")
    if "so" not in suffixes:
        return []
    return [paths.join(paths.parent(path), _HASH_IN_NAME.sub("", stem))]


def _keys_by_content(path: str, file_digests: _Digests) -> list[bytes]:
    """Return a file's strong digests. An empty file gets none, since all empty files are alike."""
    return [
        digest
        for algorithm, digest in file_digests.items()
        if algorithm in digests.STRONG and digest not in digests.EMPTY_DIGESTS
    ]


def _keys_by_name_and_content(path: str, file_digests: _Digests) -> list[tuple[str, bytes]]:
    return [(paths.base_name(path), digest) for digest in _keys_by_content(path, file_digests)]
