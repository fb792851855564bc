"""Hash the files of drafted manifests, write the manifests, and say what changed in each."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsum import formats
from kernelsum.authoring.drafts import Draft
from kernelsum.core import digests, paths
from kernelsum.core.digests import Hashed
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import ManifestError, TargetError, UsageError, describe_error
from kernelsum.formats import record
from kernelsum.hashing.engine import Engine
from kernelsum.hashing.schedule import Plan
from kernelsum.system.files import replace_files
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Node, Tree

_DEFAULT_ALGORITHMS = ("sha256",)


class Written(NamedTuple):
    """One manifest after `create`. The paths are relative to the manifest's root."""

    location: str
    is_new: bool
    # How many files the manifest lists.
    files: int
    added: Sequence[str]
    removed: Sequence[str]
    changed: Sequence[str]
    stale_signatures: Sequence[str]
    # For a baseline, the files that it vouches for though no record does.
    unrecorded: Sequence[str] = ()

    @property
    def needs_saving(self) -> bool:
        """Tell whether the file must be written. One that is up to date keeps its bytes and signatures."""
        return bool(self.is_new or self.added or self.removed or self.changed)


def write_manifests(
    tree: Tree, drafts: Sequence[Draft], algorithm: str | None, engine: Engine
) -> list[Written]:
    """Write drafts, which come innermost first. No file changes until every manifest has been prepared."""
    plans = [_choose_algorithms(draft, algorithm) for draft in drafts]
    combined_plan = _combine_plans(plans)
    hashed = _hash_existing_files(tree, combined_plan, drafts, engine)

    results = []
    new_contents = {}
    for draft, plan in zip(drafts, plans, strict=True):
        placed = draft.placed
        entries = _make_entries(tree, draft, plan, hashed)
        result = _describe_changes(tree, draft, entries)
        results.append(result)
        if not result.needs_saving:
            continue
        if placed.path and tree.resolve(paths.parent(placed.path)) is None:
            raise TargetError(
                f"{result.location} lies behind a link that leaves {tree.location}; copy it first"
            )
        data = formats.write(placed.manifest.format, entries, placed.data)
        new_contents[result.location] = data
        # An outer manifest must list this one as it will be, and not as it is on disk now.
        hashed[placed.label] = digests.hash_chunks((data,), combined_plan.get(placed.label, ()))

    for draft in drafts:
        # A manifest that is kept outside the tree may be the first file in its folder.
        if draft.placed.path is None:
            os.makedirs(os.path.dirname(draft.placed.label) or ".", exist_ok=True)
    replace_files(new_contents)
    return results


def _choose_algorithms(draft: Draft, asked_for: str | None) -> Plan:
    """Choose the algorithms for each file of a draft.

    An algorithm that was asked for applies to every file. Otherwise a file keeps the strong algorithms
    that it has, and a file without any follows the first file that has some.
    """
    format_name = draft.placed.manifest.format
    allowed = formats.writer(format_name).algorithms
    if asked_for:
        algorithm = digests.normalise_algorithm(asked_for)
        if algorithm not in allowed:
            raise UsageError(f"the {format_name} format takes {', '.join(allowed)}, not {asked_for}")
        return dict.fromkeys(sorted(draft.files), (algorithm,))

    current: dict[str, tuple[str, ...]] = {}
    for entry in draft.placed.files:
        algorithms = current.get(entry.path, ())
        if entry.algorithm in digests.STRONG and entry.algorithm not in algorithms:
            current[entry.path] = (*algorithms, entry.algorithm)
    default = next(iter(current.values()), _DEFAULT_ALGORITHMS)
    return {path: current.get(path, default) for path in sorted(draft.files)}


def _combine_plans(plans: Iterable[Plan]) -> Plan:
    """Join the plans of several manifests, so that each file is read only once."""
    combined: dict[str, tuple[str, ...]] = {}
    for plan in plans:
        for path, algorithms in plan.items():
            if path in combined:
                combined[path] = tuple({*combined[path], *algorithms})
            else:
                combined[path] = algorithms
    return combined


def _hash_existing_files(
    tree: Tree, plan: Plan, drafts: Sequence[Draft], engine: Engine
) -> dict[str, Hashed]:
    """Hash the files of a plan, apart from new manifests. Refuse to go on if one cannot be read."""
    new_manifests = {draft.placed.path for draft in drafts if draft.is_new}
    existing = {path: algorithms for path, algorithms in plan.items() if path not in new_manifests}
    measured = tree.measure(existing, engine)
    if measured.errors:
        path = min(measured.errors)
        location = os.path.join(tree.location, path)
        node = tree.node(path)
        if node and node is not Node.FILE:
            raise TargetError(f"{location} {node.not_a_file()}; replace or remove it")
        raise TargetError(f"{location} cannot be read: {describe_error(measured.errors[path])}")
    return dict(measured.hashed)


def _make_entries(tree: Tree, draft: Draft, plan: Plan, hashed: Mapping[str, Hashed]) -> list[FileDigest]:
    """Make the entries of a manifest, with paths that are relative to its root."""
    placed = draft.placed
    has_sizes = placed.manifest.rules.has_sizes
    without_digest = _paths_without_digest(placed)
    entries = []
    for path in draft.files - without_digest:
        listed_path = paths.relative(path, placed.root)
        content = hashed[path]
        size = content.size if has_sizes else None
        for algorithm in plan[path]:
            entries.append(FileDigest(listed_path, algorithm, content.digests[algorithm], size))
    if not entries:
        raise ManifestError(f"{os.path.join(tree.location, placed.root)} holds no files to list")

    # A RECORD has a row for itself too.
    if placed.manifest.format == "record" and placed.path:
        for path in {placed.path, *without_digest}:
            entries.append(FileDigest(paths.relative(path, placed.root), algorithm=None, digest=None))
    return entries


def _paths_without_digest(placed: PlacedManifest) -> set[str]:
    """Return the paths that a RECORD rightly lists without a digest, and that are to stay so.

    A cache that gained a digest would no longer be subject to the bytecode check.
    """
    if placed.manifest.format != "record":
        return set()
    return {
        entry.path for entry in placed.files if not entry.algorithm and record.needs_no_digest(entry.path)
    }


def _describe_changes(tree: Tree, draft: Draft, entries: Sequence[FileDigest]) -> Written:
    """Compare a manifest's new entries with its old ones."""
    placed = draft.placed
    # The way in which a digest is spelt is no change.
    old_rows = {(entry.path, entry.algorithm, entry.digest, entry.size) for entry in placed.manifest.files}
    new_rows = {(entry.path, entry.algorithm, entry.digest, entry.size) for entry in entries}
    differing_paths = {row[0] for row in old_rows ^ new_rows}
    old_paths = {entry.path for entry in placed.manifest.files}
    new_paths = {entry.path for entry in entries}

    location = placed.label
    if placed.path:
        location = os.path.join(tree.location, paths.to_native(placed.path))
    return Written(
        location=location,
        is_new=draft.is_new,
        files=len(new_paths),
        added=sorted(new_paths - old_paths),
        removed=sorted(old_paths - new_paths),
        changed=sorted(differing_paths & old_paths & new_paths),
        stale_signatures=_find_signatures(tree, placed) if differing_paths else [],
    )


def _find_signatures(tree: Tree, placed: PlacedManifest) -> list[str]:
    """Name the signatures that a manifest has, beside it or inside it."""
    possible_paths = [path for path in placed.own_and_signature_paths() if path != placed.path]
    signatures = list(tree.look(possible_paths))
    if placed.manifest.is_clear_signed:
        signatures.append(f"the PGP signature in {placed.label}")
    return signatures
