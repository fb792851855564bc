"""Compare what the manifests of two targets list. No payload is read."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing

from kernelsum.authoring.convert import require_complete
from kernelsum.core import digests, paths
from kernelsum.core.report import Diff, Move
from kernelsum.errors import ManifestError, TargetError
from kernelsum.formats import record
from kernelsum.settings import Settings
from kernelsum.targets import classify, named
from kernelsum.targets.target import Context, Target, only_listed
from kernelsum.trees.folder import FolderTree
from kernelsum.verification import pipeline
from kernelsum.verification.catalog import catalog
from kernelsum.verification.compare import claims_on

# Each path's digests, by algorithm.
Files = dict[str, dict[str, bytes]]


def diff(old_location: str, new_location: str) -> Diff:
    context = pipeline.context_of(Settings())
    return compare(_listed(old_location, context), _listed(new_location, context))


def _targets(location: str, context: Context) -> Sequence[Target]:
    """A manifest file stands for itself alone: the other release's may lie right beside it."""
    path = named.look_up(FolderTree, location)
    if path.is_folder or path.is_archive:
        return classify.classify(FolderTree, location, context)
    return [Target(location, path.folder, [named.read(path)], only_listed(path.folder))]


def _listed(location: str, context: Context) -> Files:
    files: Files = {}
    for target in _targets(location, context):
        with closing(target.tree):
            claimed = catalog(target, context.policy)
        for placed in claimed.manifests:
            require_complete(placed, f"{placed.label} of {location}")
            if placed.unsafe:
                raise ManifestError(f"{placed.label} of {location} lists the unsafe path {placed.unsafe[0]}")
        claims = claims_on(claimed.manifests)
        for path in claimed.never_shipped(claims):
            del claims[path]
        for path, own in claims.items():
            for _, (_, algorithm, digest, _, _) in own:
                if algorithm and digest:
                    # Two digests for one path are joined, so that they equal neither one alone.
                    known = files.setdefault(path, {}).setdefault(algorithm, digest)
                    if digest not in known:
                        files[path][algorithm] = min(known, digest) + max(known, digest)
                elif not record.needs_no_digest(path):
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
