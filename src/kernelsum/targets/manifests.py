"""Read manifests, and say where their entries lie in a target."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.core.findings import Finding, unreadable
from kernelsum.core.manifest import FileDigest, Manifest, make_entries
from kernelsum.errors import LimitError
from kernelsum.formats import Candidate, conda, record
from kernelsum.trees.base import FOLDERS, Node, Tree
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


def read_candidates(tree: Tree, candidates: Iterable[Candidate], held: int = 0) -> list[PlacedManifest]:
    """Those that turn out to be manifests, or cannot be read, not yet placed.

    `held` is the size of the target's manifests that have been read before.
    """
    wanted = {candidate.path: candidate for candidate in candidates}
    found = []
    for path, data in read_contents(tree, wanted):
        _, name, root = wanted[path]
        if isinstance(data, OSError):
            failure = _failure(path, tree.node(path), data)
            found.append(PlacedManifest(path, path, root, b"", formats.blank(name), failure=failure))
        elif manifest := formats.parse(data, path, name):
            held += len(data)
            check_budget(tree, held)
            found.append(from_bytes(tree, path, root, data, manifest))
    return sorted(found, key=lambda placed: placed.label)


def read_contents(tree: Tree, names: Iterable[str]) -> Iterable[tuple[str, bytes | OSError]]:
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


def from_bytes(tree: Tree, path: str, root: str, data: bytes, manifest: Manifest) -> PlacedManifest:
    return PlacedManifest(path, path, root, data, manifest, (subject.of_bytes(data, path, tree),))


def _failure(path: str, node: Node | None, error: OSError) -> Finding:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        return unreadable(path, error)
    if node is Node.BROKEN_LINK:
        return Finding("missing", path, "is a link that leads nowhere", cause="broken-link")
    return Finding("missing", path, "is absent, so nothing vouches for the files beside it")


def place_under_root(placed: PlacedManifest, tree: Tree) -> PlacedManifest:
    """With each entry below the manifest's root, and none that would leave it."""
    entries, escaping = placed.manifest.files, placed.manifest.escaping
    lead = paths.join(placed.root, "")
    if escaping:
        entries = [entry for entry in entries if entry.path not in escaping]
    files = make_entries((lead + p, a, d, s, w) for p, a, d, s, w in entries) if lead else entries
    unsafe = [path if paths.is_absolute(path) else lead + path for path in sorted(escaping)]
    return _trimmed(placed._replace(files=files, unsafe=unsafe), tree)


def place_entries(placed: PlacedManifest, tree: Tree, place: Callable[[str], str | None]) -> PlacedManifest:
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


# Find the outermost manifests of a tree.


def find_candidates(nodes: Mapping[str, Node]) -> list[Candidate]:
    return [found for found in formats.find(nodes) if nodes[found.path] not in FOLDERS]


def find_at_top(tree: Tree) -> list[PlacedManifest]:
    """The manifests whose root is the tree's, found without walking what lies below it."""
    children = tree.children("")
    inner = [paths.join(name, record.FILE_NAME) for name in ending_with(children, record.FOLDER_SUFFIX)]
    if conda.INFO_FOLDER in children:
        inner.append(conda.PACKAGE_MANIFEST)
    return find_outermost(tree, find_candidates(children) + find_candidates(tree.look(inner)))


def ending_with(names: Iterable[str], suffixes: str | tuple[str, ...]) -> list[str]:
    return sorted([name for name in names if name.endswith(suffixes)])


def find_outermost(tree: Tree, named: Iterable[Candidate], held: int = 0) -> list[PlacedManifest]:
    """Those that lie under no other. Of those that share a root, the ones of the outermost format.

    A manifest that lists no digest covers nothing, so adding one cannot hide what another would show.
    """
    steps: dict[tuple[int, int], list[Candidate]] = defaultdict(list)
    for candidate in named:
        steps[paths.depth(candidate.root), formats.SEARCHED.index(candidate.format)].append(candidate)
    found: list[PlacedManifest] = []
    covered: set[str] = set()
    for _, step in sorted(steps.items()):
        read = read_candidates(tree, [c for c in step if paths.enclosing(c.root, covered) is None], held)
        held += size_of(read)
        found += [place_under_root(placed, tree) for placed in read]
        covered.update(placed.root for placed in read if placed.manifest.has_digests)
    return sorted(_without_content(found), key=lambda placed: placed.label)


def _without_content(found: Sequence[PlacedManifest]) -> Sequence[PlacedManifest]:
    """A file that is only named like a manifest is ordinary content if a manifest lists it."""
    empty = {placed.label for placed in found if not placed.manifest.has_digests}
    if not empty:
        return found
    listed = empty.intersection(e.path for placed in found if placed.label not in empty for e in placed.files)
    return [placed for placed in found if placed.label not in listed]


def find_above(tree: Tree) -> str | None:
    """The nearest manifest above a folder that lists something in it."""
    real = tree.real("")
    for height, folder in enumerate(paths.ancestors(real), 1):
        lead = f"{real[len(folder) + 1 :]}/"
        with suppress(LimitError):
            for placed in find_at_top(tree.at("/".join([".."] * height))):
                if any(entry.path.startswith(lead) for entry in placed.files):
                    return f"{folder}/{placed.label}"
    return None
