"""Find the manifests of a tree, read them, and give their entries paths in that tree."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.core.findings import Finding, unreadable
from kernelsum.core.manifest import FileDigest, Manifest, make_entries
from kernelsum.errors import LimitError
from kernelsum.formats import Candidate, kernel_builder
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.folder import real_file_path
from kernelsum.trust import subject
from kernelsum.trust.policy import Trust
from kernelsum.trust.subject import Subject


class PlacedManifest(NamedTuple):
    """A manifest with its entries given paths in one tree.

    It keeps the bytes that were parsed, so that the same bytes are authenticated.
    """

    # The manifest's name in the report.
    label: str
    # Where the manifest lies in the tree, or None if it is kept elsewhere.
    path: str | None
    # The folder that the manifest describes.
    root: str
    data: bytes
    manifest: Manifest
    # What may carry the manifest's pin or signature: its own bytes, then the archive around them.
    subjects: tuple[Subject, ...] = ()
    # The entries, with their paths in the tree.
    files: Sequence[FileDigest] = ()
    # The listed paths that have no place in the tree.
    unsafe: Sequence[str] = ()
    # Why the manifest could not be read.
    failure: Finding | None = None
    # The label of the outer manifest that lists this one.
    listed_by: str | None = None
    # None until the manifest has been authenticated.
    trust: Trust | None = None
    # If true, failed authentication is not reported: every listed file is authenticated by itself.
    is_advisory: bool = False

    def own_and_signature_paths(self) -> list[str]:
        """Return the paths of the manifest and of its possible signatures, none of which it can list."""
        if self.path is None:
            return []
        suffixes = self.manifest.rules.signature_suffixes
        signatures = [self.path + suffix for suffix in suffixes]
        if self.root and self.manifest.format == "kernel-builder":
            # A variant's signature may lie beside its folder.
            signatures += [self.root + suffix for suffix in suffixes]
        return [self.path, *signatures]

    def with_entries(self, files: Sequence[FileDigest], unsafe: Sequence[str]) -> PlacedManifest:
        """Return the manifest with these entries in the tree, and these paths that have no place there."""
        return self._replace(files=files, unsafe=unsafe)

    def detach(self, label: str, trust: Trust | None) -> PlacedManifest:
        """Return the manifest with no tie to its tree. It can no longer be authenticated, so give `trust`."""
        return self._replace(label=label, path=None, root="", files=(), unsafe=(), subjects=(), trust=trust)


def find_at_top(tree: Tree) -> list[PlacedManifest]:
    """Return the manifests that describe the root of a tree, without walking what lies below it."""
    children = tree.children("")
    in_subfolders = tree.look(formats.top_paths(children))
    return find_outermost(tree, find_candidates(children) + find_candidates(in_subfolders))


def find_candidates(nodes: Mapping[str, Node]) -> list[Candidate]:
    """Return a candidate for each node that is named like a manifest and is not a folder."""
    return [candidate for candidate in formats.find(nodes) if nodes[candidate.path] not in FOLDERS]


def find_outermost(
    tree: Tree, candidates: Iterable[Candidate], manifest_bytes: int = 0
) -> list[PlacedManifest]:
    """Read and place the manifests that lie under no other. Where formats share a root, the outer one wins.

    A manifest that lists no digest covers nothing, so adding one cannot hide what another would show.
    `manifest_bytes` is the size of the target's manifests that were read before.
    """
    outermost: list[PlacedManifest] = []
    covered_roots: set[str] = set()
    for group in _group_from_outside_in(candidates):
        uncovered = [
            candidate for candidate in group if paths.nearest_enclosing(candidate.root, covered_roots) is None
        ]
        for placed in read_candidates(tree, uncovered, manifest_bytes):
            manifest_bytes += len(placed.data)
            outermost.append(place_under_root(placed, tree))
            if placed.manifest.has_digests:
                covered_roots.add(placed.root)
    return sorted(_drop_ordinary_content(outermost), key=lambda placed: placed.label)


def _group_from_outside_in(candidates: Iterable[Candidate]) -> list[list[Candidate]]:
    """Group candidates by the depth of their root and then by format. No member covers another."""
    groups: dict[tuple[int, int], list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        format_rank = formats.SEARCHED.index(candidate.format)
        groups[paths.depth(candidate.root), format_rank].append(candidate)
    return [groups[key] for key in sorted(groups)]


def _drop_ordinary_content(manifests: Sequence[PlacedManifest]) -> Sequence[PlacedManifest]:
    """Drop each file that has no digests and that a real manifest lists. It is only named like a manifest."""
    without_digests = {placed.label for placed in manifests if not placed.manifest.has_digests}
    if not without_digests:
        return manifests
    content: set[str] = set()
    for placed in manifests:
        if placed.label not in without_digests:
            content |= without_digests.intersection(entry.path for entry in placed.files)
    return [placed for placed in manifests if placed.label not in content]


def find_above(tree: Tree) -> str | None:
    """Return the location of the nearest manifest above a folder that lists a file in that folder."""
    real_path = tree.real("")
    for height, ancestor in enumerate(paths.ancestors(real_path), 1):
        prefix = f"{real_path[len(ancestor) + 1 :]}/"
        try:
            manifests = find_at_top(tree.at("/".join([".."] * height)))
        except LimitError:
            continue
        for placed in manifests:
            if any(entry.path.startswith(prefix) for entry in placed.files):
                return f"{ancestor}/{placed.label}"
    return None


def ending_with(names: Iterable[str], suffixes: str | tuple[str, ...]) -> list[str]:
    """Return the names that end with one of the suffixes, sorted."""
    return sorted([name for name in names if name.endswith(suffixes)])


def read_candidates(
    tree: Tree, candidates: Iterable[Candidate], manifest_bytes: int = 0
) -> list[PlacedManifest]:
    """Read and parse the candidates, but do not place their entries yet.

    Skip a file that turns out to be no manifest, and return an unreadable one with `failure` set.
    `manifest_bytes` is the size of the target's manifests that were read before.
    """
    candidates_by_path = {candidate.path: candidate for candidate in candidates}
    manifests = []
    for path, data in read_contents(tree, candidates_by_path):
        candidate = candidates_by_path[path]
        if isinstance(data, OSError):
            failure = _describe_failure(path, tree.node(path), data)
            blank = formats.empty_manifest(candidate.format)
            manifests.append(PlacedManifest(path, path, candidate.root, b"", blank, failure=failure))
            continue
        manifest = formats.parse(data, path, candidate.format)
        if manifest is not None:
            manifest_bytes += len(data)
            check_total_size(tree, manifest_bytes)
            manifests.append(unplaced_manifest(tree, path, candidate.root, data, manifest))
    return sorted(manifests, key=lambda placed: placed.label)


def read_contents(tree: Tree, file_paths: Iterable[str]) -> Iterator[tuple[str, bytes | OSError]]:
    """Yield the bytes of files that may be manifests. Raise LimitError, before reading, if one is too big."""
    file_paths = list(file_paths)
    regular_files = tree.status(file_paths)
    for path, status in regular_files.items():
        check_size(path, status.size)
    other_nodes = tree.look(set(file_paths) - regular_files.keys())
    # A pipe or a device is never opened, since reading it could wait for ever.
    special_files = {path for path, node in other_nodes.items() if node is Node.SPECIAL}
    for path in special_files:
        yield path, OSError(f"it {Node.SPECIAL.not_a_file()}")
    yield from tree.read([path for path in file_paths if path not in special_files], limits.MANIFEST_BYTES)


def _describe_failure(path: str, node: Node | None, error: OSError) -> Finding:
    """Return the finding for a manifest that could not be read."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        return unreadable(path, error)
    if node is Node.BROKEN_LINK:
        return Finding("missing", path, "is a link that leads nowhere", cause="broken-link")
    return Finding("missing", path, "is absent, so nothing vouches for the files beside it")


def unplaced_manifest(tree: Tree, path: str, root: str, data: bytes, manifest: Manifest) -> PlacedManifest:
    """Return a manifest that lies in a tree, with its entries not yet placed."""
    own_subject = subject.from_bytes(data, path, tree)
    is_variant = manifest.format == "kernel-builder" and kernel_builder.root_of(path) == root
    # The root of an archive has no folder beside which a signature could lie.
    if is_variant and (root or not tree.container):
        own_subject = subject.from_variant(data, path, tree, partial(path_by_name, tree, root))
    return PlacedManifest(path, path, root, data, manifest, subjects=(own_subject,))


def path_by_name(tree: Tree, folder: str) -> str:
    """Return a path to a folder that ends in the folder's name, such as `../torch-cuda` for the root."""
    if folder:
        return folder
    real_root = tree.real("")
    # The user may have named a link to the folder, and a file beside the folder is then beside that link.
    named_root = real_root if tree.store else real_file_path(os.path.abspath(tree.location))
    return paths.join(paths.path_from(real_root, paths.parent(named_root)), paths.base_name(named_root))


def check_size(name: str, size: int) -> None:
    """Raise LimitError if one manifest is too large."""
    if size >= limits.MANIFEST_BYTES:
        raise LimitError(f"{name} reaches the limit of {limits.MANIFEST_BYTES >> 20} MiB for a manifest")


def check_total_size(tree: Tree, manifest_bytes: int) -> None:
    """Raise LimitError if the manifests of one target are too large together."""
    if manifest_bytes > limits.ALL_MANIFESTS_BYTES:
        raise LimitError(f"{tree.location} has over {limits.ALL_MANIFESTS_BYTES >> 20} MiB of manifests")


def total_bytes(manifests: Iterable[PlacedManifest]) -> int:
    """Return the bytes that these manifests take together."""
    return sum(len(placed.data) for placed in manifests)


def place_under_root(placed: PlacedManifest, tree: Tree) -> PlacedManifest:
    """Place each entry below the manifest's root. An entry that would leave the root is unsafe."""
    prefix = paths.join(placed.root, "")
    entries = placed.manifest.files
    escaping = placed.manifest.escaping
    if escaping:
        entries = [entry for entry in entries if entry.path not in escaping]
    if prefix:
        entries = make_entries(
            (prefix + path, algorithm, digest, size, spelling)
            for path, algorithm, digest, size, spelling in entries
        )
    unsafe = [path if paths.is_absolute(path) else prefix + path for path in sorted(escaping)]
    return _trim_padded_names(placed.with_entries(entries, unsafe), tree)


def place_entries(placed: PlacedManifest, tree: Tree, place: Callable[[str], str | None]) -> PlacedManifest:
    """Place each entry at the path that `place` returns for it. An entry that gets None is unsafe."""
    entries = []
    unsafe = []
    for entry in placed.manifest.files:
        path = place(entry.path)
        if path is None:
            unsafe.append(entry.path)
        elif path == entry.path:
            entries.append(entry)
        else:
            entries.append(entry.with_path(path))
    return _trim_padded_names(placed.with_entries(entries, unsafe), tree)


def _trim_padded_names(placed: PlacedManifest, tree: Tree) -> PlacedManifest:
    """Drop the spaces around a listed name, where the tree has only the name without them.

    A parser cannot do this, because a file's name may really start or end with a space.
    """
    if not placed.manifest.padded:
        return placed
    trimmable = _find_trimmable_paths(placed)
    present = tree.look([*trimmable, *trimmable.values()])
    corrections = {}
    for padded_path, trimmed_path in trimmable.items():
        if padded_path not in present and trimmed_path in present:
            corrections[padded_path] = trimmed_path
    if not corrections:
        return placed
    entries = [entry.with_path(corrections.get(entry.path, entry.path)) for entry in placed.files]
    manifest = placed.manifest.with_added_oddity("has spaces around a name")
    return placed._replace(files=entries, manifest=manifest)


def _find_trimmable_paths(placed: PlacedManifest) -> dict[str, str]:
    """Map each padded path to its trimmed form, if that form is safe and has no entry of its own."""
    listed = {entry.path for entry in placed.files}
    trimmable = {}
    for padded_name in placed.manifest.padded:
        trimmed_name = padded_name.strip(" \t")
        if not paths.is_normal(trimmed_name) or paths.escapes(trimmed_name):
            continue
        padded_path = paths.join(placed.root, padded_name)
        trimmed_path = paths.join(placed.root, trimmed_name)
        if padded_path in listed and trimmed_path not in listed:
            trimmable[padded_path] = trimmed_path
    return trimmable
