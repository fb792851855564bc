"""Find the outermost manifests of a tree."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from kernelsum import formats
from kernelsum.core import paths
from kernelsum.errors import LimitError
from kernelsum.formats import Candidate, conda_package, record
from kernelsum.targets import placement
from kernelsum.targets.placement import PlacedManifest
from kernelsum.trees.base import FOLDERS, Node, Tree


def candidates(nodes: Mapping[str, Node]) -> list[Candidate]:
    return [found for found in formats.find(nodes) if nodes[found.path] not in FOLDERS]


def at_top(tree: Tree) -> list[PlacedManifest]:
    """The manifests whose root is the tree's, found without walking what lies below it."""
    children = tree.children("")
    inner = [paths.join(name, record.FILE_NAME) for name in ending_with(children, record.FOLDER_SUFFIX)]
    if conda_package.FOLDER in children:
        inner.append(conda_package.PATH)
    return outermost(tree, candidates(children) + candidates(tree.look(inner)))


def ending_with(names: Iterable[str], suffixes: str | tuple[str, ...]) -> list[str]:
    return sorted([name for name in names if name.endswith(suffixes)])


def outermost(tree: Tree, named: Iterable[Candidate], held: int = 0) -> list[PlacedManifest]:
    """Those that lie under no other. Of those that share a root, the ones of the outermost format.

    A manifest that lists no digest covers nothing, so adding one cannot hide what another would show.
    """
    steps: dict[tuple[int, int], list[Candidate]] = defaultdict(list)
    for candidate in named:
        steps[paths.depth(candidate.root), formats.SEARCHED.index(candidate.format)].append(candidate)
    found: list[PlacedManifest] = []
    covered: set[str] = set()
    for _, step in sorted(steps.items()):
        read = placement.read(tree, [c for c in step if paths.enclosing(c.root, covered) is None], held)
        held += placement.size_of(read)
        found += [placement.under_root(placed, tree) for placed in read]
        covered.update(placed.root for placed in read if placed.manifest.has_digests)
    return sorted(_without_content(found), key=lambda placed: placed.label)


def _without_content(found: Sequence[PlacedManifest]) -> Sequence[PlacedManifest]:
    """A file that is only named like a manifest is ordinary content if a manifest lists it."""
    empty = {placed.label for placed in found if not placed.manifest.has_digests}
    if not empty:
        return found
    listed = empty.intersection(e.path for placed in found if placed.label not in empty for e in placed.files)
    return [placed for placed in found if placed.label not in listed]


def above(tree: Tree) -> str | None:
    """The nearest manifest above a folder that lists something in it."""
    real = tree.real("")
    for height, folder in enumerate(paths.ancestors(real), 1):
        lead = f"{real[len(folder) + 1 :]}/"
        with suppress(LimitError):
            for placed in at_top(tree.at("/".join([".."] * height))):
                if any(entry.path.startswith(lead) for entry in placed.files):
                    return f"{folder}/{placed.label}"
    return None
