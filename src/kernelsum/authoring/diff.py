"""Compare what the manifests of two releases list. No other file is read."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing

from kernelsum.authoring.convert import require_complete
from kernelsum.core import digests, paths
from kernelsum.core.manifest import FileDigest
from kernelsum.core.report import Diff, Move
from kernelsum.errors import ManifestError, TargetError
from kernelsum.formats import record
from kernelsum.settings import Settings
from kernelsum.targets import classify, named
from kernelsum.targets.target import Context, Target, listed_paths_scope
from kernelsum.trees.folder import FolderTree
from kernelsum.verification import pipeline
from kernelsum.verification.catalog import build_catalog
from kernelsum.verification.compare import claims_on

# One file's digests, by algorithm.
_Digests = dict[str, bytes]
# The files of a release, by path.
_Release = dict[str, _Digests]


def diff(old_location: str, new_location: str) -> Diff:
    """Compare two releases, each of which is a folder, an archive or a manifest file."""
    context = pipeline.make_context(Settings())
    old = _read_release(old_location, context)
    new = _read_release(new_location, context)
    return _compare(old, new)


def _read_release(location: str, context: Context) -> _Release:
    """Collect the files that the manifests at a location list."""
    release: _Release = {}
    for target in _find_targets(location, context):
        with closing(target.tree):
            claimed = build_catalog(target, context.policy)
        for placed in claimed.manifests:
            require_complete(placed, f"{placed.label} of {location}")
            if placed.unsafe:
                raise ManifestError(f"{placed.label} of {location} lists the unsafe path {placed.unsafe[0]}")
        if len(claimed.manifests) == 1 and claimed.manifests[0].manifest.baseline:
            from kernelsum.authoring.baseline import comparable_files

            release.update(comparable_files(claimed.manifests[0].manifest.baseline))
            continue
        claims_by_path = claims_on(claimed.manifests)
        for path in claimed.never_shipped(claims_by_path):
            del claims_by_path[path]
        for path, claims in claims_by_path.items():
            for claim in claims:
                _add_entry(release, path, claim.entry)
    if not release:
        raise TargetError(f"{location} holds no manifest that lists a file")
    return release


def _find_targets(location: str, context: Context) -> Sequence[Target]:
    """Return the targets at a location.

    A manifest file stands for itself alone, because the other release's manifest may lie right beside it.
    """
    named_path = named.look_up(FolderTree, location)
    if named_path.is_folder or named_path.is_archive:
        return classify.classify(FolderTree, location, context)
    placed = named.read(named_path)
    return [Target(location, named_path.folder, [placed], listed_paths_scope(named_path.folder))]


def _add_entry(release: _Release, path: str, entry: FileDigest) -> None:
    """Add what one manifest entry says of a file to a release."""
    if entry.algorithm and entry.digest:
        file_digests = release.setdefault(path, {})
        earlier = file_digests.setdefault(entry.algorithm, entry.digest)
        # Digests that contradict each other are joined, so that the result equals neither of them.
        if entry.digest not in earlier:
            file_digests[entry.algorithm] = b"".join(sorted([earlier, entry.digest]))
    elif not record.needs_no_digest(path):
        release.setdefault(path, {})


def _compare(old: _Release, new: _Release) -> Diff:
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
    return Diff(
        added=tuple(added),
        removed=tuple(removed),
        changed=tuple(changed),
        moved=tuple(sorted(moved, key=lambda move: move.old)),
        rebuilt=tuple(rebuilt),
        incomparable=tuple(incomparable),
        unchanged=unchanged,
    )


def _are_different(old: _Digests, new: _Digests) -> bool:
    """Tell whether an algorithm that both sides have shows two files to differ."""
    return any(old[algorithm] != new[algorithm] for algorithm in old.keys() & new.keys())


def _take_pairs(
    removed: _Release,
    added: _Release,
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


def _keys_by_content(path: str, file_digests: _Digests) -> list[bytes]:
    """Return a file's strong digests. An empty file gets none, since all empty files are alike."""
    return [
        digest
        for algorithm, digest in file_digests.items()
        if algorithm in digests.STRONG and digest not in digests.EMPTY_DIGESTS
    ]


def _keys_by_name_and_content(path: str, file_digests: _Digests) -> list[tuple[str, bytes]]:
    return [(paths.base_name(path), digest) for digest in _keys_by_content(path, file_digests)]
