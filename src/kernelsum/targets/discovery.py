"""Find the packages and installations that a folder holds, side by side or one around the other."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.formats import Candidate
from kernelsum.targets import exemptions, hub, manifests
from kernelsum.targets.environments import layout
from kernelsum.targets.environments.site import Installation
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Inventory, Node, Tree

# nix links `result` to a bundle, whose variants are links again, and a Hub cache may link to either.
_ROUNDS_OF_LINKS = 3


class FolderContents(NamedTuple):
    """What a search of a folder found."""

    # The folders that were listed: the root, and the links that are treated as folders.
    entered: Sequence[str]
    inventory: Inventory
    hub_caches: hub.HubCaches
    # The outermost manifests that belong to no installation.
    packages: list[PlacedManifest]
    # The roots of the packages that list digests.
    covered_roots: set[str]
    # Each installation, by its prefix or its site-packages.
    installations: dict[str, Installation]

    def is_in_package(self, path: str) -> bool:
        """Tell whether a path lies in a package that lists digests."""
        return paths.nearest_enclosing(path, self.covered_roots) is not None

    def is_installed(self, path: str) -> bool:
        """Tell whether a path lies in a site-packages, or an installer's record lists the path."""
        return any(
            installation.is_in_a_site(path) or installation.has_digest_for(path)
            for installation in self.installations_around(path)
        )

    def is_unowned(self, path: str) -> bool:
        """Tell whether a path belongs to no package and to no installation."""
        return not self.is_in_package(path) and not self.is_installed(path)

    def installations_around(self, path: str) -> list[Installation]:
        """Return the installations at a path or above it, nearest first."""
        if not self.installations:
            return []
        folders = (path, *paths.ancestors(path))
        return [self.installations[folder] for folder in folders if folder in self.installations]


def find_contents(tree: Tree, *, is_anchored: bool = False) -> FolderContents:
    """Search a whole tree, and follow the links that may lead to kernels."""
    entered = ["", *hub.BUILD_FOLDERS]
    for _ in range(_ROUNDS_OF_LINKS):
        contents = _search(tree, entered, is_anchored)
        new_links = _links_to_follow(tree, contents).difference(entered)
        if not new_links:
            break
        entered = [*entered, *new_links]
    return contents


def _links_to_follow(tree: Tree, contents: FolderContents) -> set[str]:
    """Return the unowned links to folders that look like a variant, or like a part of a Hub cache."""
    nodes = contents.inventory.nodes
    links = [path for path, node in nodes.items() if node is Node.FOLDER_LINK and contents.is_unowned(path)]
    metadata_files = tree.look(map(hub.metadata_of, links))
    to_follow = set()
    for link in links:
        may_be_variant = hub.metadata_of(link) in metadata_files or hub.repository_of(link) is not None
        if may_be_variant or hub.is_repository_or_snapshot(link):
            to_follow.add(link)
    return to_follow


def _search(tree: Tree, entered: Sequence[str], is_anchored: bool) -> FolderContents:
    """List the given folders, and find their packages and installations from the top down."""
    inventory = tree.list(entered, deep=True, skip=exemptions.SKIPPED_FOLDERS)
    nodes = inventory.nodes
    hub_caches = hub.HubCaches(tree, [path for path, node in nodes.items() if node is Node.FOLDER])
    sites, prefixes = layout.find_installations(tree, nodes)
    candidates_by_depth: dict[int, list[Candidate]] = defaultdict(list)
    for candidate in manifests.find_candidates(nodes):
        if hub_caches.may_be_package(candidate):
            candidates_by_depth[paths.depth(candidate.root)].append(candidate)
    depths = set(candidates_by_depth)
    depths.update(paths.depth(folder) for folder in (*sites, *prefixes))

    contents = FolderContents(entered, inventory, hub_caches, [], set(), {})
    manifest_bytes = 0
    for depth in sorted(depths):
        # At one folder, site-packages comes before a manifest, which one of its distributions may own.
        _add_installations(tree, contents, sites, depth, is_anchored)
        candidates = [
            candidate for candidate in candidates_by_depth[depth] if _is_outermost(candidate, contents)
        ]
        packages = manifests.find_outermost(tree, candidates, manifest_bytes)
        manifest_bytes += manifests.total_bytes(packages)
        contents.packages.extend(packages)
        contents.covered_roots.update(placed.root for placed in packages if placed.manifest.has_digests)
        # A prefix comes after a manifest. Otherwise, adding a pyvenv.cfg to a package would loosen its check.
        _add_installations(tree, contents, prefixes, depth, is_anchored)
    contents.packages.sort(key=lambda placed: placed.label)
    return contents


def _add_installations(
    tree: Tree, contents: FolderContents, markers: Mapping[str, str], depth: int, is_anchored: bool
) -> None:
    """Add the installations at one depth to `contents`, unless something found earlier owns their marker.

    `markers` maps each folder to the path that makes the folder look like an installation.
    """
    for folder, marker in markers.items():
        if paths.depth(folder) != depth or not contents.is_unowned(marker):
            continue
        installation = Installation(tree, folder)
        # With nothing in it to authenticate, a planted pyvenv.cfg would win an environment's exemptions.
        if is_anchored and not any(site.distributions() for site in installation.sites):
            continue
        contents.installations[folder] = installation


def _is_outermost(candidate: Candidate, contents: FolderContents) -> bool:
    """Tell whether no package or installation that was found so far answers for a manifest.

    A manifest that no record vouches for is checked even in site-packages, where it is also `unlisted`.
    """
    if contents.is_in_package(candidate.root):
        return False
    installations = contents.installations_around(candidate.path)
    return not any(installation.answers_for(candidate) for installation in installations)
