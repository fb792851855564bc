"""Compare what the manifests of two targets list. No payload is read."""

import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import closing

from kernelsum.authoring.convert import require_whole
from kernelsum.core import digests, paths, pycache
from kernelsum.core.report import Diff, Move
from kernelsum.errors import ManifestError, TargetError
from kernelsum.formats import record
from kernelsum.targets import archives, classify, manifest_file
from kernelsum.targets.target import Target
from kernelsum.verification.load import load

# Each path's digests, by algorithm.
Files = dict[str, dict[str, bytes]]


def diff(old_location: str, new_location: str) -> Diff:
    return compare(_listed(old_location), _listed(new_location))


def _targets(location: str) -> list[Target]:
    """A manifest file stands for itself alone: the other release's may lie right beside it."""
    if os.path.isdir(location) or archives.is_archive(location):
        return classify.classify(location)
    source = manifest_file.read_named(location)
    return [manifest_file.Alone(location, source.home, [source])]


def _listed(location: str) -> Files:
    files: Files = {}
    for target in _targets(location):
        with closing(target):
            sources = load(target).sources
        for source in sources:
            require_whole(source, f"{source.path} of {location}")
            if source.listing.lacks_digest:
                raise ManifestError(f"{source.path} of {location} has no digest to compare")
            if source.unsafe:
                raise ManifestError(f"{source.path} of {location} lists the unsafe path {source.unsafe[0]}")
            for path, algorithm, digest, _, _ in source.claims:
                if algorithm and digest:
                    # Two digests for one path are joined, so that they equal neither one alone.
                    known = files.setdefault(path, {}).setdefault(algorithm, digest)
                    if digest not in known:
                        files[path][algorithm] = min(known, digest) + max(known, digest)
                elif record.root_of(path) is None and not (pycache.match(path) or pycache.is_folder(path)):
                    files.setdefault(path, {})
    if not files:
        raise TargetError(f"{location} holds no manifest that lists a file")
    return files


def compare(old: Files, new: Files) -> Diff:
    changed, incomparable, unchanged = [], [], 0
    for path in sorted(old.keys() & new.keys()):
        same = _same(old[path], new[path])
        if same is None:
            incomparable.append(path)
        elif same:
            unchanged += 1
        else:
            changed.append(path)
    removed = dict(sorted((path, old[path]) for path in old.keys() - new.keys()))
    added = dict(sorted((path, new[path]) for path in new.keys() - old.keys()))
    moved = _pair(removed, added, lambda path, found: [(paths.base_name(path), d) for d in _content(found)])
    moved += _pair(removed, added, lambda _, found: _content(found))
    rebuilt = _pair(
        removed, added, lambda path, _: [paths.base_name(path)], lambda a, b: _same(a, b) is False
    )
    return Diff(
        added=tuple(added),
        removed=tuple(removed),
        changed=tuple(changed),
        moved=tuple(sorted(moved, key=lambda move: move.old)),
        rebuilt=tuple(rebuilt),
        incomparable=tuple(incomparable),
        unchanged=unchanged,
    )


def _same(old: dict[str, bytes], new: dict[str, bytes]) -> bool | None:
    """None when the digests cannot tell."""
    shared = old.keys() & new.keys()
    if any(old[name] != new[name] for name in shared):
        return False
    return True if shared & digests.STRONG else None


def _content(found: dict[str, bytes]) -> list[bytes]:
    """All empty files are alike, so they say nothing of a move."""
    return [
        digest for name, digest in found.items() if name in digests.STRONG and digest not in digests.EMPTY
    ]


def _pair(
    removed: Files,
    added: Files,
    keys: Callable[[str, dict[str, bytes]], Iterable[Hashable]],
    fits: Callable[[dict[str, bytes], dict[str, bytes]], bool] = lambda old, new: True,
) -> list[Move]:
    """Take out the pairs that share a key, in path order."""
    waiting: dict[Hashable, deque[str]] = {}
    for path, found in added.items():
        for key in keys(path, found):
            waiting.setdefault(key, deque()).append(path)
    moves = []
    for path, found in list(removed.items()):
        for candidates in filter(None, map(waiting.get, keys(path, found))):
            while candidates and candidates[0] not in added:
                candidates.popleft()
            if candidates and fits(found, added[candidates[0]]):
                moves.append(Move(path, candidates[0]))
                del removed[path], added[candidates.popleft()]
                break
    return moves
