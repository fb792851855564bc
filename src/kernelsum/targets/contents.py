"""Find the packages and installations that a folder holds, side by side or one around the other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.formats import Candidate
from kernelsum.targets import discovery, hub, placement, repository
from kernelsum.targets.environment import markers
from kernelsum.targets.environment.site import Installation
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import BOOKKEEPING
from kernelsum.trees.base import Inventory, Node, Tree

# nix links `result` to a bundle, whose variants are links again, and a Hub cache may link to either.
_ROUNDS_OF_LINKS = 3


class Contents(NamedTuple):
    # What was listed: the root, and the links that are treated as folders.
    entered: Sequence[str]
    inventory: Inventory
    caches: hub.Caches
    packages: Sequence[PlacedManifest]
    # The roots of those that list digests.
    covered: set[str]
    installations: Mapping[str, Installation]

    def is_open(self, path: str) -> bool:
        """Whether it lies in no package and no site-packages, and no installer's record lists it."""
        return paths.enclosing(path, self.covered) is None and not self.is_installed(path)

    def is_installed(self, path: str) -> bool:
        return any(each.holds(path) or each.lists(path) for each in _around(path, self.installations))


def of_folder(tree: Tree) -> Contents:
    entered = ["", *repository.BUILD_FOLDERS]
    for _ in range(_ROUNDS_OF_LINKS):
        contents = _explore(tree, entered)
        nodes = contents.inventory.nodes
        links = [p for p, node in nodes.items() if node is Node.FOLDER_LINK and contents.is_open(p)]
        described = tree.look(map(repository.metadata_of, links))
        more = {
            link
            for link in links
            if repository.metadata_of(link) in described
            or repository.top_of(link) is not None
            or hub.may_be_linked(link)
        }.difference(entered)
        if not more:
            break
        entered = [*entered, *more]
    return contents


def _explore(tree: Tree, entered: Sequence[str]) -> Contents:
    inventory = tree.list(entered, deep=True, skip=BOOKKEEPING)
    nodes = inventory.nodes
    caches = hub.Caches(tree, [path for path, node in nodes.items() if node is Node.FOLDER])
    sites, prefixes = markers.find(tree, nodes)
    named: dict[int, list[Candidate]] = defaultdict(list)
    for candidate in filter(caches.may_be_package, discovery.candidates(nodes)):
        named[paths.depth(candidate.root)].append(candidate)
    packages: list[PlacedManifest] = []
    installations: dict[str, Installation] = {}
    contents = Contents(entered, inventory, caches, packages, set(), installations)
    held = 0

    def load(folders: Mapping[str, str], depth: int) -> None:
        for folder, marker in folders.items():
            if paths.depth(folder) == depth and contents.is_open(marker):
                installations[folder] = Installation(tree, folder)

    # From the top down. At one folder, site-packages comes before a manifest, which one of its
    # distributions may own. A prefix comes after, or adding a pyvenv.cfg to a package would loosen its check.
    for depth in sorted({*named, *map(paths.depth, [*sites, *prefixes])}):
        load(sites, depth)
        found = discovery.outermost(tree, [c for c in named[depth] if _is_unclaimed(c, contents)], held)
        held += placement.size_of(found)
        packages += found
        contents.covered.update(placed.root for placed in found if placed.manifest.has_digests)
        load(prefixes, depth)
    return contents._replace(packages=sorted(packages, key=lambda placed: placed.label))


def _is_unclaimed(candidate: Candidate, contents: Contents) -> bool:
    """A manifest that no record vouches for is checked even in site-packages, where it is also a stray."""
    return paths.enclosing(candidate.root, contents.covered) is None and not any(
        installation.answers_for(candidate)
        for installation in _around(candidate.path, contents.installations)
    )


def _around(path: str, installations: Mapping[str, Installation]) -> Iterable[Installation]:
    above = (path, *paths.ancestors(path)) if installations else ()
    return [installations[folder] for folder in above if folder in installations]
