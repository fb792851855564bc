"""Decide which manifests `create` writes, which files each one lists, and the order of writing.

A format either describes a release, and then lists every file below its root, or is a loose list, such as
a checksums file, which may leave files to other manifests.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from kernelsum import formats
from kernelsum.authoring import variants
from kernelsum.authoring.convert import require_parsed
from kernelsum.core import paths
from kernelsum.core.manifest import Format
from kernelsum.errors import ManifestError, UsageError
from kernelsum.formats import checksums, kernel_builder, record
from kernelsum.targets.discovery import FolderContents
from kernelsum.targets.manifests import PlacedManifest, ending_with, place_under_root, read_candidates
from kernelsum.trees.base import Node, Tree

# The place in the order of writing of a file that `create` does not write: before every manifest.
_ALREADY_WRITTEN = -1


class Draft(NamedTuple):
    """A manifest that is about to be written."""

    # The manifest as it is now. A new one is blank.
    placed: PlacedManifest
    is_new: bool = False
    # The paths in the tree that the manifest is to list.
    files: frozenset[str] = frozenset()
    # For a wheel's RECORD, the nested manifests that are to be deleted from the wheel.
    deleted: frozenset[str] = frozenset()

    @property
    def is_loose_list(self) -> bool:
        # Kernel metadata at the top of a wheel does not answer for the whole wheel.
        is_at_top_of_wheel = self.placed.listed_by is not None and not self.placed.root
        return is_at_top_of_wheel or not self.placed.manifest.rules.describes_a_release

    def with_files(self, files: Set[str]) -> Draft:
        return Draft(self.placed, self.is_new, frozenset(files), self.deleted)

    def with_deleted(self, manifests: Set[str]) -> Draft:
        return Draft(self.placed, self.is_new, self.files, frozenset(manifests))


def choose_manifests(
    tree: Tree, contents: FolderContents, format_name: Format | None, update: bool
) -> list[Draft]:
    """Choose the manifests to write in a folder: with `update` the existing ones, and any that are needed."""
    drafts = []
    if update:
        drafts = _find_existing(tree, contents)

    new_drafts = []
    if format_name == "kernel-builder":
        new_drafts = _start_variants(tree, drafts, contents.packages)
    elif _needs_new_manifest(drafts, contents.packages, format_name):
        new_drafts = [new_draft(tree, format_name or _default_format(tree, contents.packages))]
    for draft in new_drafts:
        _require_unused_path(tree, draft.placed, update)
        if not update:
            _require_no_outer_manifest(draft.placed, contents.packages)
    return [*drafts, *new_drafts]


def draft_wheel(tree: Tree, members: Mapping[str, Node], wheel_record: PlacedManifest) -> list[Draft]:
    """Return the drafts of a wheel's manifests, with RECORD last.

    A nested manifest of which no file is left is deleted, because one that lists nothing is malformed.
    """
    nested = [placed._replace(listed_by=wheel_record.label) for placed in _read_nested(tree, members)]
    drafts = _to_drafts(tree, [wheel_record, *nested])
    deleted: set[str] = set()
    while True:
        *nested_drafts, record_draft = assign_files(tree, drafts, members.keys() - deleted)
        emptied = {draft.placed.label for draft in nested_drafts if not draft.files}
        if not emptied:
            return [*nested_drafts, record_draft.with_deleted(deleted)]
        # A manifest that listed only these is empty in the next round.
        deleted |= emptied
        drafts = [draft for draft in drafts if draft.placed.label not in emptied]


def new_draft(tree: Tree, format_name: Format, location: str | None = None, root: str = "") -> Draft:
    """Start a blank manifest of the folder `root`, to be written at `location` or else at its usual path."""
    data = b""
    if format_name == "kernel-builder":
        data = variants.blank_metadata(tree, root)
    if location:
        label, path = location, None
    else:
        label = path = paths.join(root, _usual_path(tree, format_name))
    return Draft(PlacedManifest(label, path, root, data, formats.empty_manifest(format_name)), is_new=True)


def assign_files(tree: Tree, drafts: Sequence[Draft], files: Set[str]) -> list[Draft]:
    """Give each draft the files that it is to list. Return the drafts in order of writing, innermost first.

    A manifest can list another only if that other is written first, since it needs the other's digest.
    """
    manifest_paths = {draft.placed.path for draft in drafts if draft.placed.path}
    ordered_drafts = sorted(drafts, key=lambda draft: _writing_order(draft, manifest_paths))
    assignment = _FileAssignment(tree, ordered_drafts, files, manifest_paths)
    assigned = []
    for position, draft in enumerate(ordered_drafts):
        kept = assignment.files_to_keep(draft, position)
        added = assignment.take_new_files(draft, position)
        assigned.append(draft.with_files(kept | added))
    return assigned


class _FileAssignment:
    """The files of a tree, while they are handed to the drafts in order of writing.

    A position is a draft's index in that order.
    """

    def __init__(
        self, tree: Tree, drafts: Sequence[Draft], files: Set[str], manifest_paths: Set[str]
    ) -> None:
        self._is_archive = tree.container is not None
        self._present = {*files, *manifest_paths}
        self._sorted_paths = sorted(self._present)
        # The files that no manifest lists so far.
        self._unlisted = set(self._present)
        # The position of each manifest's own file, and of its signatures.
        self._positions: dict[str, int] = {}
        self._loose_positions_by_root: dict[str, list[int]] = defaultdict(list)
        for position, draft in enumerate(drafts):
            self._unlisted.difference_update(entry.path for entry in draft.placed.files)
            for path in draft.placed.own_and_signature_paths():
                self._positions[path] = position
            if draft.is_loose_list:
                self._loose_positions_by_root[draft.placed.root].append(position)
        self._empty_locks = self._find_empty_locks(tree, files)

    def files_to_keep(self, draft: Draft, position: int) -> set[str]:
        """Return the files that a manifest lists already, and that are still there."""
        still_present = [entry.path for entry in draft.placed.files if entry.path in self._present]
        return self._written_before(position, still_present)

    def take_new_files(self, draft: Draft, position: int) -> set[str]:
        """Return the files that a manifest must list whether or not it did, and note them as listed."""
        candidates = paths.select_under(self._sorted_paths, draft.placed.root)
        if not draft.is_loose_list:
            files = self._written_before(position, candidates)
            # All that an archive holds gets installed, so nothing in it counts as a cache.
            if not self._is_archive:
                files = _without_caches(files)
            self._unlisted -= files
            return files

        # An existing loose list may leave files to another manifest, so it takes only those that have none.
        if not draft.is_new:
            candidates = [path for path in candidates if path in self._unlisted]
        # Loose lists with the same root, such as SHA256SUMS and SHA512SUMS, are peers. None starts to list
        # another, and all get the same new files, so those count as listed only after the last peer.
        peer_positions = self._loose_positions_by_root[draft.placed.root]
        files = _without_caches(self._written_before(peer_positions[0], candidates))
        files -= self._empty_locks
        if position == peer_positions[-1]:
            self._unlisted -= files
        return files

    def _written_before(self, position: int, candidates: Sequence[str]) -> set[str]:
        """Leave out the manifest at a position, every later one, and their signatures."""
        return {path for path in candidates if self._positions.get(path, _ALREADY_WRITTEN) < position}

    def _find_empty_locks(self, tree: Tree, files: Set[str]) -> set[str]:
        """Find each empty file X.lock that belongs to a file X. Downloaders leave these behind."""
        locks = []
        for path in files:
            locked_path = paths.file_of_lock(path)
            if locked_path in self._present or locked_path in self._positions:
                locks.append(path)
        return {path for path, status in tree.status(locks).items() if not status.size}


def _without_caches(files: Set[str]) -> set[str]:
    return {path for path in files if not paths.match_cache(path)}


def _writing_order(draft: Draft, manifest_paths: Set[str]) -> tuple[int, str, bool, int, int, str]:
    """Return a sort key that puts each manifest before the manifests that may list it.

    Deeper roots come first. Within one root, the manifests that are nested in a wheel come first, then
    inner formats, and then the manifests that list fewer other manifests.
    """
    placed = draft.placed
    may_be_outermost = placed.listed_by is None
    listed_manifests = [entry for entry in placed.files if entry.path in manifest_paths]
    rank = _format_rank(placed)
    return -len(placed.root), placed.root, may_be_outermost, -rank, len(listed_manifests), placed.label


def _format_rank(placed: PlacedManifest) -> int:
    """Rank a manifest by its format. Of two manifests with one root, the lower rank is the outer one."""
    return formats.SEARCHED.index(placed.manifest.format)


def _find_existing(tree: Tree, contents: FolderContents) -> list[Draft]:
    """Return the manifests to refresh in a folder. Those of an installation are its installer's."""
    outermost = [placed for placed in contents.packages if not contents.installations_around(placed.label)]
    record_roots = [placed.root for placed in outermost if placed.manifest.format == "record"]
    if len(set(record_roots)) < len(record_roots):
        raise UsageError(f"{tree.location} holds several distributions; update each in a folder of its own")

    nodes = contents.inventory.nodes
    outermost_labels = {placed.label for placed in outermost}
    nested_nodes = {}
    for candidate in formats.find_nested(nodes):
        if candidate.path not in outermost_labels and not contents.installations_around(candidate.path):
            nested_nodes[candidate.path] = nodes[candidate.path]
    return _to_drafts(tree, [*outermost, *_read_nested(tree, nested_nodes)])


def _read_nested(tree: Tree, nodes: Mapping[str, Node]) -> list[PlacedManifest]:
    """Read the manifests among the nodes. A file that is named like one but lists nothing is only data."""
    candidates = [candidate for candidate in formats.find_nested(nodes) if nodes[candidate.path] is Node.FILE]
    unplaced = read_candidates(tree, candidates)
    return [place_under_root(placed, tree) for placed in unplaced if placed.manifest.files]


def _to_drafts(tree: Tree, manifests: Sequence[PlacedManifest]) -> list[Draft]:
    for placed in manifests:
        _require_rewritable(tree, placed)
    return [Draft(placed) for placed in manifests]


def _start_variants(
    tree: Tree, existing: Sequence[Draft], outermost: Sequence[PlacedManifest]
) -> list[Draft]:
    """Start the metadata of each variant that has none among the existing drafts."""
    roots = variants.find_variants(tree)
    # A folder that holds whole repositories is not made a variant itself.
    if roots == [""] and not _needs_new_manifest(existing, outermost, "kernel-builder"):
        return []
    described = {draft.placed.root for draft in existing if draft.placed.manifest.format == "kernel-builder"}
    return [new_draft(tree, "kernel-builder", root=root) for root in roots if root not in described]


def _require_rewritable(tree: Tree, placed: PlacedManifest) -> None:
    """Refuse a manifest that cannot be written again without losing a part of it."""
    require_parsed(placed, os.path.join(tree.location, placed.label))
    # This raises for a format that kernelsum can only read.
    formats.writer(placed.manifest.format)
    if placed.unsafe:
        raise ManifestError(f"{placed.label} lists {placed.unsafe[0]}, outside its folder; remove that entry")


def _needs_new_manifest(
    existing: Sequence[Draft], outermost: Sequence[PlacedManifest], format_name: Format | None
) -> bool:
    """Tell whether there is nothing to refresh, or a format was asked for that the folder lacks.

    A manifest that is nested in a subfolder does not count as having the format.
    """
    if not existing:
        return True
    if not format_name:
        return False
    outermost_labels = {placed.label for placed in outermost}
    for draft in existing:
        placed = draft.placed
        if placed.manifest.format == format_name and (not placed.root or placed.label in outermost_labels):
            return False
    return True


def _default_format(tree: Tree, outermost: Iterable[PlacedManifest]) -> Format:
    """Choose the format that suits what a folder holds."""
    if any(placed.manifest.format == "kernel-builder" and not placed.root for placed in outermost):
        return "kernel-builder"
    if _find_dist_infos(tree):
        return "record"
    return "checksums"


def _usual_path(tree: Tree, format_name: Format) -> str:
    """Return the path in a tree at which a new manifest of a format belongs."""
    if format_name == "kernel-builder":
        return kernel_builder.FILE_NAME
    if format_name != "record":
        return checksums.FILE_NAME
    dist_infos = _find_dist_infos(tree)
    if len(dist_infos) != 1:
        raise UsageError(
            f"a RECORD goes in the one *.dist-info folder, and {tree.location} has {len(dist_infos)}"
        )
    return paths.join(dist_infos[0], record.FILE_NAME)


def _find_dist_infos(tree: Tree) -> list[str]:
    children = tree.children("")
    return [name for name in ending_with(children, record.FOLDER_SUFFIX) if children[name] is Node.FOLDER]


def _require_unused_path(tree: Tree, new: PlacedManifest, update: bool) -> None:
    """Refuse to write a new manifest over an existing file."""
    if tree.node(new.label):
        remedy = "it is no kernel metadata, so move it away" if update else "refresh it with --update"
        raise UsageError(f"{os.path.join(tree.location, new.label)} exists; {remedy}")


def _require_no_outer_manifest(new: PlacedManifest, outermost: Sequence[PlacedManifest]) -> None:
    """Refuse a new manifest that an existing one would report as an unlisted file."""
    for existing in outermost:
        if existing.root == new.root:
            is_outer = _format_rank(existing) < _format_rank(new)
        else:
            is_outer = paths.is_under(new.root, existing.root)
        if is_outer and existing.files:
            raise UsageError(
                f"{existing.label} would have to list the new {new.label}; add --update to refresh it too, "
                "or convert it with `kernelsum show --as`"
            )
