"""Compare what the manifests of two releases list. Only a deep diff reads any other file."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from kernelsum.authoring.convert import require_complete
from kernelsum.authoring.differences import Release, compare_releases
from kernelsum.core.diff import Diff
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import ManifestError, TargetError
from kernelsum.formats import record
from kernelsum.settings import Settings
from kernelsum.targets import classify, named
from kernelsum.targets.target import Context, Target, listed_paths_scope
from kernelsum.trees.folder import FolderTree
from kernelsum.verification import pipeline
from kernelsum.verification.catalog import build_catalog
from kernelsum.verification.compare import claims_on


def diff(old_location: str, new_location: str, *, deep: bool = False) -> Diff:
    """Compare two releases, each of which is a folder, an archive or a manifest file."""
    context = pipeline.make_context(Settings())
    if deep:
        # Reading libraries needs imports that are slow.
        from kernelsum.authoring.deep_diff import deep_diff

        return deep_diff(old_location, new_location, context.engine)
    old = _read_release(old_location, context)
    new = _read_release(new_location, context)
    differences = compare_releases(old, new)
    if named.is_baseline_file(old_location) and named.is_baseline_file(new_location):
        # Two nodes should be alike in everything, and an empty file can hide a module.
        return replace(differences, bookkeeping=())
    return differences


def _read_release(location: str, context: Context) -> Release:
    """Collect the files that the manifests at a location list."""
    release: Release = {}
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


def _add_entry(release: Release, path: str, entry: FileDigest) -> None:
    """Add what one manifest entry says of a file to a release."""
    if entry.algorithm and entry.digest:
        file_digests = release.setdefault(path, {})
        earlier = file_digests.setdefault(entry.algorithm, entry.digest)
        # Digests that contradict each other are joined, so that the result equals neither of them.
        if entry.digest not in earlier:
            file_digests[entry.algorithm] = b"".join(sorted([earlier, entry.digest]))
    elif not record.needs_no_digest(path):
        release.setdefault(path, {})
