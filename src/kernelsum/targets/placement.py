"""Read manifests, and say where their entries lie in a target."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.core.findings import Finding, finding, unreadable
from kernelsum.core.manifest import FileDigest, Manifest, make_entries
from kernelsum.errors import LimitError
from kernelsum.formats import Candidate
from kernelsum.trees.base import Node, Tree
from kernelsum.trust import subject
from kernelsum.trust.policy import Trust
from kernelsum.trust.subject import Subject


class PlacedManifest(NamedTuple):
    """What a manifest says of one target. It is read once, so the bytes authenticated are those parsed."""

    # Its name in the report.
    label: str
    # Where it lies in the target, or None if it is kept elsewhere.
    path: str | None
    root: str
    data: bytes
    manifest: Manifest
    # What may carry its pin or signature: its own bytes, then the archive around them.
    subjects: tuple[Subject, ...] = ()
    # The entries with their paths in the target, and the paths that have no place there.
    files: Sequence[FileDigest] = ()
    unsafe: Sequence[str] = ()
    # Why it could not be read.
    failure: Finding | None = None
    listed_by: str | None = None
    # None until it has been authenticated.
    trust: Trust | None = None
    # A refusal is no finding, since something else answers for all that it lists.
    is_advisory: bool = False

    def own_files(self) -> list[str]:
        """It cannot list itself or its signatures."""
        suffixes = ("", *self.manifest.rules.signature_suffixes)
        return [] if self.path is None else [self.path + suffix for suffix in suffixes]


def read(tree: Tree, candidates: Iterable[Candidate], held: int = 0) -> list[PlacedManifest]:
    """Those that turn out to be manifests, or cannot be read, not yet placed.

    `held` is the size of the target's manifests that have been read before.
    """
    wanted = {candidate.path: candidate for candidate in candidates}
    found = []
    for path, data in contents(tree, wanted):
        _, name, root = wanted[path]
        if isinstance(data, OSError):
            failure = _failure(path, tree.node(path), data)
            found.append(PlacedManifest(path, path, root, b"", formats.blank(name), failure=failure))
        elif manifest := formats.parse(data, path, name):
            held += len(data)
            check_budget(tree, held)
            found.append(parsed(tree, path, root, data, manifest))
    return sorted(found, key=lambda placed: placed.label)


def contents(tree: Tree, names: Iterable[str]) -> Iterable[tuple[str, bytes | OSError]]:
    """Files that may be manifests. One that is past the limit is refused before it is read."""
    names = list(names)
    sizes = tree.status(names)
    for path, status in sizes.items():
        check_size(path, status.size)
    special = {path for path, node in tree.look(set(names) - sizes.keys()).items() if node is Node.SPECIAL}
    yield from ((path, OSError(f"it {Node.SPECIAL.not_a_file()}")) for path in special)
    yield from tree.read([path for path in names if path not in special], limits.MANIFEST_BYTES)


def check_size(name: str, size: int) -> None:
    if size >= limits.MANIFEST_BYTES:
        raise LimitError(f"{name} reaches the limit of {limits.MANIFEST_BYTES >> 20} MiB for a manifest")


def check_budget(tree: Tree, held: int) -> None:
    if held > limits.ALL_MANIFESTS_BYTES:
        raise LimitError(f"{tree.location} has over {limits.ALL_MANIFESTS_BYTES >> 20} MiB of manifests")


def size_of(manifests: Iterable[PlacedManifest]) -> int:
    return sum(len(placed.data) for placed in manifests)


def parsed(tree: Tree, path: str, root: str, data: bytes, manifest: Manifest) -> PlacedManifest:
    return PlacedManifest(path, path, root, data, manifest, (subject.of_bytes(data, path, tree),))


def _failure(path: str, node: Node | None, error: OSError) -> Finding:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        return unreadable(path, error)
    if node is Node.BROKEN_LINK:
        return finding("missing", path, "is a link that leads nowhere", cause="broken-link")
    return finding("missing", path, "is absent, so nothing vouches for the files beside it")


def under_root(placed: PlacedManifest, tree: Tree) -> PlacedManifest:
    """With each entry below the manifest's root, and none that would leave it."""
    entries, escaping = placed.manifest.files, placed.manifest.escaping
    lead = paths.join(placed.root, "")
    if escaping:
        entries = [entry for entry in entries if entry.path not in escaping]
    files = make_entries((lead + p, a, d, s, w) for p, a, d, s, w in entries) if lead else entries
    unsafe = [path if paths.is_absolute(path) else lead + path for path in sorted(escaping)]
    return _trimmed(placed._replace(files=files, unsafe=unsafe), tree)


def mapped(placed: PlacedManifest, tree: Tree, place: Callable[[str], str | None]) -> PlacedManifest:
    """With each entry where `place` says. None means that it is unsafe."""
    files, unsafe = [], []
    for entry in placed.manifest.files:
        path = place(entry.path)
        if path is None:
            unsafe.append(entry.path)
        else:
            files.append(entry if path == entry.path else FileDigest(path, *entry[1:]))
    return _trimmed(placed._replace(files=files, unsafe=unsafe), tree)


def _trimmed(placed: PlacedManifest, tree: Tree) -> PlacedManifest:
    """Drop the spaces around a name, where only the name without them exists and is not listed itself.

    A parser cannot do this, because a file's name may really start or end with a space.
    """
    if not placed.manifest.padded:
        return placed
    listed = {entry.path for entry in placed.files}
    bare = {name: name.strip(" \t") for name in placed.manifest.padded}
    pairs = {
        padded: trimmed
        for name, short in bare.items()
        for padded, trimmed in [(paths.join(placed.root, name), paths.join(placed.root, short))]
        if padded in listed and trimmed not in listed and paths.is_normal(short) and not paths.escapes(short)
    }
    present: Mapping[str, Node] = tree.look([*pairs, *pairs.values()])
    moved = {
        padded: trimmed for padded, trimmed in pairs.items() if padded not in present and trimmed in present
    }
    if not moved:
        return placed
    oddity = "; ".join(filter(None, (placed.manifest.oddity, "has spaces around a name")))
    return placed._replace(
        files=[FileDigest(moved.get(entry.path, entry.path), *entry[1:]) for entry in placed.files],
        manifest=placed.manifest._replace(oddity=oddity),
    )
