"""Hash the files of drafted manifests, work out what changes in each manifest, and save the manifests."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from kernelsum import formats
from kernelsum.authoring.drafts import Draft
from kernelsum.core import digests, paths
from kernelsum.core.digests import Hashed
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import ManifestError, TargetError, UsageError, describe_error
from kernelsum.formats import kernel_builder, record
from kernelsum.formats.text import decode_text, encode_text
from kernelsum.hashing.engine import Engine
from kernelsum.hashing.schedule import Plan
from kernelsum.system.files import replace_files
from kernelsum.targets.manifests import PlacedManifest, path_by_name
from kernelsum.trees.base import Node, Tree
from kernelsum.verification import compare

_DEFAULT_ALGORITHMS = ("sha256",)
_MOST_PATHS_NAMED = 10


class Written(NamedTuple):
    """One manifest after `create`. The paths are relative to the manifest's root."""

    location: str
    is_new: bool
    # The manifest's bytes.
    data: bytes
    # How many files the manifest lists.
    files: int
    added: Sequence[str]
    removed: Sequence[str]
    changed: Sequence[str]
    stale_signatures: Sequence[str] = ()
    # False for a manifest that is up to date, which keeps its bytes and so its signatures.
    is_saved: bool = True
    # The keys of kernel metadata that get a new value, such as `id`, each with that value.
    new_keys: Sequence[tuple[str, str]] = ()
    # The nested manifests that are deleted from a wheel. They are among the removed paths.
    deleted: Sequence[str] = ()
    # For a baseline, the files that it vouches for though no record does.
    unrecorded: Sequence[str] = ()
    # For a baseline, the digest to give to `--pin`.
    pin: str | None = None

    def with_stale_signatures(self, signatures: Sequence[str]) -> Written:
        """Return the description with more signatures that no longer match."""
        return self._replace(stale_signatures=[*self.stale_signatures, *signatures])


class Prepared(NamedTuple):
    """A manifest that has been worked out, and has not been saved yet."""

    draft: Draft
    written: Written


def prepare_manifests(
    tree: Tree, drafts: Sequence[Draft], algorithm: str | None, commit: str | None, engine: Engine
) -> list[Prepared]:
    """Work out the bytes of drafts, which come innermost first. Kernel metadata is made to name `commit`."""
    plans = [_choose_algorithms(draft, algorithm) for draft in drafts]
    combined_plan = _combine_plans(plans)
    hashed = _hash_existing_files(tree, combined_plan, drafts, engine)

    manifests = []
    for draft, plan in zip(drafts, plans, strict=True):
        written = _prepare(tree, draft, _make_entries(tree, draft, plan, hashed), commit)
        manifests.append(Prepared(draft, written))
        # An outer manifest must list this one as it will be, and not as it is on disk now.
        label = draft.placed.label
        if label in combined_plan and draft.placed.path:
            hashed[label] = digests.hash_chunks((written.data,), combined_plan[label])
    return manifests


def save_manifests(manifests: Sequence[Prepared]) -> None:
    """Write the manifests that have changed to their files, all together."""
    contents = {}
    for draft, written in manifests:
        if not written.is_saved:
            continue
        contents[written.location] = written.data
        # A manifest that is kept outside the tree may be the first file in its folder.
        if draft.placed.path is None:
            os.makedirs(os.path.dirname(written.location) or ".", exist_ok=True)
    replace_files(contents)


def _prepare(tree: Tree, draft: Draft, entries: Sequence[FileDigest], commit: str | None) -> Written:
    """Work out the bytes of one manifest from its new entries, unless it is up to date."""
    placed = draft.placed
    manifest = placed.manifest
    written = _describe_changes(tree, draft, entries)
    is_kernel = manifest.format == "kernel-builder"
    previous = placed.data
    new_keys = []
    if is_kernel and commit and commit != manifest.provenance.commit:
        previous = encode_text(kernel_builder.with_commit(decode_text(previous), commit))
        new_keys.append(("commit", commit))
    # Installers refuse a RECORD that is untidy, such as one with hex digests.
    is_untidy_record = bool(tree.container and manifest.format == "record" and manifest.oddity)
    if not (written.added or written.removed or written.changed or new_keys or is_untidy_record):
        return written

    if placed.path and tree.resolve(paths.parent(placed.path)) is None:
        raise TargetError(f"{written.location} lies behind a link that leaves {tree.location}; copy it first")
    data = formats.write(manifest.format, entries, previous)
    if is_kernel:
        kernel_id = kernel_builder.read_id(decode_text(data))
        if kernel_id and kernel_id != kernel_builder.read_id(decode_text(previous)):
            new_keys.append(("id", kernel_id))
    signatures = _find_signatures(tree, placed)
    return written._replace(data=data, is_saved=True, stale_signatures=signatures, new_keys=new_keys)


def require_only(manifests: Sequence[Prepared], globs: Sequence[str]) -> None:
    """Refuse an update in which a path differs that matches none of the globs."""
    globs = [paths.from_native(glob.removeprefix("./")) for glob in globs]
    others = []
    for path in sorted(_differing_paths(manifests)):
        # Real names hold brackets, so a glob also matches the path that it spells.
        if not any(glob == path or fnmatchcase(path, glob) for glob in globs):
            others.append(path)
    if not others:
        return
    names = ", ".join(others[:_MOST_PATHS_NAMED])
    if len(others) > _MOST_PATHS_NAMED:
        names += f" and {len(others) - _MOST_PATHS_NAMED:,} more"
    raise ManifestError(
        f"nothing was changed, because --only does not cover every difference: {names}; "
        "undo those changes, or add a glob if you meant them"
    )


def _differing_paths(manifests: Sequence[Prepared]) -> set[str]:
    """Return the paths in the tree that differed from some manifest before this run.

    A nested manifest that only this run changes is not among them. One that was edited earlier is, because
    the edit could hide any other change.
    """
    drafts_by_path = {prepared.draft.placed.path: prepared.draft for prepared in manifests}
    differing = set()
    for draft, written in manifests:
        for name in (*written.changed, *written.added, *written.removed):
            path = paths.join(draft.placed.root, name)
            nested = drafts_by_path.get(path)
            if nested is None or not (nested.is_new or _vouches_for(draft.placed, nested.placed)):
                differing.add(path)
    return differing


def _vouches_for(outer: PlacedManifest, nested: PlacedManifest) -> bool:
    """Tell whether a manifest, as it is now, lists another with the bytes that the other has now."""
    for entry in outer.files:
        if entry.path == nested.path and entry.algorithm in digests.STRONG:
            return compare.agrees(entry, digests.hash_chunks((nested.data,), (entry.algorithm,)))
    return False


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
    without_digest = _paths_without_digest(tree, placed)
    entries = []
    for path in draft.files - without_digest:
        listed_path = paths.relative(path, placed.root)
        content = hashed[path]
        size = content.size if has_sizes else None
        for algorithm in plan[path]:
            entries.append(FileDigest(listed_path, algorithm, content.digests[algorithm], size))
    if not entries:
        remedy = "" if draft.is_new else f"; restore them, or remove {placed.label}"
        raise ManifestError(f"{os.path.join(tree.location, placed.root)} holds no files to list{remedy}")

    # A RECORD has a row for itself too.
    if placed.manifest.format == "record" and placed.path:
        for path in {placed.path, *without_digest}:
            entries.append(FileDigest(paths.relative(path, placed.root), algorithm=None, digest=None))
    return entries


def _paths_without_digest(tree: Tree, placed: PlacedManifest) -> set[str]:
    """Return the files that a RECORD rightly lists without a digest, and that are to stay so.

    A cache that gained a digest would no longer be subject to the bytecode check. In a wheel, installers
    want a digest in every row but RECORD's own.
    """
    if placed.manifest.format != "record" or tree.container:
        return set()
    undigested = [entry.path for entry in placed.files if not entry.algorithm]
    return set(tree.status(filter(record.needs_no_digest, undigested)))


def _describe_changes(tree: Tree, draft: Draft, entries: Sequence[FileDigest]) -> Written:
    """Compare a manifest's new entries with its old ones. The result still has the old bytes."""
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
        data=placed.data,
        is_saved=False,
        files=len(new_paths),
        added=sorted(new_paths - old_paths),
        removed=sorted((old_paths - new_paths) | draft.deleted),
        deleted=sorted(draft.deleted),
        changed=sorted(differing_paths & old_paths & new_paths),
    )


def _find_signatures(tree: Tree, placed: PlacedManifest) -> list[str]:
    """Name the signatures that a manifest has, beside it or inside it."""
    possible_paths = [path for path in placed.own_and_signature_paths() if path != placed.path]
    is_named_variant = placed.path == kernel_builder.FILE_NAME and not tree.container
    if is_named_variant:
        folder = path_by_name(tree, "")
        possible_paths += [folder + suffix for suffix in placed.manifest.rules.signature_suffixes]
    signatures = list(tree.look(possible_paths))
    if placed.manifest.is_clear_signed:
        signatures.append(f"the PGP signature in {placed.label}")
    return signatures
