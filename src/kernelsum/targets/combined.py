"""Find the packages and installations that a folder holds, side by side or one around the other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from kernelsum import trees
from kernelsum.core import paths
from kernelsum.errors import TargetError
from kernelsum.formats import Candidate
from kernelsum.targets import archive, hub, manifests
from kernelsum.targets.environments import layout, select
from kernelsum.targets.environments.site import Installation
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import (
    BOOKKEEPING,
    EXEMPT,
    OUTSIDE,
    UNLISTED,
    Context,
    PathStatus,
    Scope,
    Target,
)
from kernelsum.trees.base import Inventory, Node, Tree

# nix links `result` to a bundle, whose variants are links again, and a Hub cache may link to either.
_ROUNDS_OF_LINKS = 3


class FolderContents(NamedTuple):
    # What was listed: the root, and the links that are treated as folders.
    entered: Sequence[str]
    inventory: Inventory
    caches: hub.HubCaches
    packages: Sequence[PlacedManifest]
    # The roots of those that list digests.
    covered: set[str]
    installations: Mapping[str, Installation]

    def is_open(self, path: str) -> bool:
        """Whether it lies in no package and no site-packages, and no installer's record lists it."""
        return paths.enclosing(path, self.covered) is None and not self.is_installed(path)

    def is_installed(self, path: str) -> bool:
        return any(each.holds(path) or each.lists(path) for each in _around(path, self.installations))


def find_contents(tree: Tree) -> FolderContents:
    entered = ["", *hub.BUILD_FOLDERS]
    for _ in range(_ROUNDS_OF_LINKS):
        contents = _explore(tree, entered)
        nodes = contents.inventory.nodes
        links = [p for p, node in nodes.items() if node is Node.FOLDER_LINK and contents.is_open(p)]
        described = tree.look(map(hub.metadata_of, links))
        more = {
            link
            for link in links
            if hub.metadata_of(link) in described
            or hub.repository_of(link) is not None
            or hub.may_be_linked(link)
        }.difference(entered)
        if not more:
            break
        entered = [*entered, *more]
    return contents


def _explore(tree: Tree, entered: Sequence[str]) -> FolderContents:
    inventory = tree.list(entered, deep=True, skip=BOOKKEEPING)
    nodes = inventory.nodes
    caches = hub.HubCaches(tree, [path for path, node in nodes.items() if node is Node.FOLDER])
    sites, prefixes = layout.find_installations(tree, nodes)
    named: dict[int, list[Candidate]] = defaultdict(list)
    for candidate in filter(caches.may_be_package, manifests.find_candidates(nodes)):
        named[paths.depth(candidate.root)].append(candidate)
    packages: list[PlacedManifest] = []
    installations: dict[str, Installation] = {}
    contents = FolderContents(entered, inventory, caches, packages, set(), installations)
    held = 0

    def load(folders: Mapping[str, str], depth: int) -> None:
        for folder, marker in folders.items():
            if paths.depth(folder) == depth and contents.is_open(marker):
                installations[folder] = Installation(tree, folder)

    # From the top down. At one folder, site-packages comes before a manifest, which one of its
    # distributions may own. A prefix comes after, or adding a pyvenv.cfg to a package would loosen its check.
    for depth in sorted({*named, *map(paths.depth, [*sites, *prefixes])}):
        load(sites, depth)
        found = manifests.find_outermost(tree, [c for c in named[depth] if _is_unclaimed(c, contents)], held)
        held += manifests.size_of(found)
        packages += found
        contents.covered.update(placed.root for placed in found if placed.manifest.has_digests)
        load(prefixes, depth)
    return contents._replace(packages=sorted(packages, key=lambda placed: placed.label))


def _is_unclaimed(candidate: Candidate, contents: FolderContents) -> bool:
    """A manifest that no record vouches for is checked even in site-packages, where it is also a stray."""
    return paths.enclosing(candidate.root, contents.covered) is None and not any(
        installation.answers_for(candidate)
        for installation in _around(candidate.path, contents.installations)
    )


def _around(path: str, installations: Mapping[str, Installation]) -> Iterable[Installation]:
    above = (path, *paths.ancestors(path)) if installations else ()
    return [installations[folder] for folder in above if folder in installations]


# A folder with no manifest at its root. Each part keeps its own rules, and no file is left out.


# What the files under a folder are, unless a folder further in says otherwise.
StatusByFolder = Mapping[str, PathStatus]


def targets(tree: Tree, context: Context) -> list[Target]:
    # Someone who pins the manifests of an installed folder means those, not the installer's records.
    is_pinned = context.settings.is_anchored and not context.settings.wheels
    if not is_pinned and (owners := select.of_part(tree.location, tree, "", context)):
        return owners
    found = _parts(tree, find_contents(tree), context)
    if any(target.outermost or target.notes or target.wheels() for target in found):
        return found
    return select.of_part(tree.location, tree, "", context) or _refuse(tree, found)


def _parts(tree: Tree, held: FolderContents, context: Context) -> list[Target]:
    nodes = held.inventory.nodes
    others = {path: node for path, node in nodes.items() if node is not Node.FILE and held.is_open(path)}
    built = hub.find_repositories(others, held.packages, held.caches.kernel_snapshots)
    unfetched = held.caches.unfetched(nodes, held.packages)
    outermost = [placed for placed in held.packages if placed.root not in unfetched]
    outermost += _absent_metadata(tree, nodes, built.variants)
    zones = {**_zones(held, built), **dict.fromkeys(unfetched, OUTSIDE)}
    wheels = [
        path
        for path in archive.find_wheels(tree, nodes, built.variants)
        if not held.is_installed(path) and not _zone(path, zones).allowed_reason
    ]
    loose = {path for path in wheels if paths.enclosing(path, held.covered) is None}
    if loose:
        zones = {**archive.statuses_beside_wheels(loose, held.packages), **zones}

    def inventory(listed: Set[str]) -> Inventory:
        found, faults = tree.list(held.entered, deep=True, also=listed, skip=BOOKKEEPING)
        return Inventory(
            found, tuple(f for f in faults if f.path in listed or _zone(f.path, zones) != OUTSIDE)
        )

    def standings(asked: Mapping[str, Node]) -> Mapping[str, PathStatus]:
        found = {path: _zone(path, zones) for path in asked}
        found |= {
            p: EXEMPT
            for p, zone in found.items()
            if zone.kind == "uncovered" and held.caches.is_bookkeeping(p)
        }
        return {**found, **archive.files_beside_wheels(tree, asked, wheels), **dict.fromkeys(loose, OUTSIDE)}

    own = archive.packages_target(tree.location, tree, outermost, Scope(inventory, (standings,)))
    files = {path: node for path, node in nodes.items() if node is not Node.FOLDER} if not outermost else {}
    only_holds_targets = not (outermost or unfetched) and set(standings(files).values()) <= {OUTSIDE, EXEMPT}
    found = [
        archive.attach_wheels(own, lambda: wheels, context)._replace(
            notes=[*unfetched.values()], only_holds_targets=only_holds_targets
        )
    ]
    for folder, installation in held.installations.items():
        from kernelsum.targets.environments import select

        def is_elsewhere(path: str, folder: str = folder) -> bool:
            return path in loose or paths.enclosing(path, zones) != folder

        found += select.of_installation(installation, context, is_elsewhere)
    return found


def _zones(held: FolderContents, built: hub.Repositories) -> StatusByFolder:
    """Where two kinds share a folder, the later one here decides."""
    roots = {placed.root for placed in held.packages}
    zones = dict.fromkeys(roots, UNLISTED)
    zones |= held.caches.zones(roots | built.variants)
    zones |= {top: PathStatus("uncovered", "lies outside every variant", top or ".") for top in built.tops}
    zones |= dict.fromkeys(held.installations, OUTSIDE)
    described = (
        c.root for c in manifests.find_candidates(held.inventory.nodes) if c.format == "kernel-builder"
    )
    named = {root for root in described if hub.is_variant_name(root) and held.is_open(root)}
    closed = held.covered | built.variants | named
    # Nothing that lies inside a package can loosen its check.
    outside = {folder: zone for folder, zone in zones.items() if paths.enclosing(folder, closed) is None}
    return outside | dict.fromkeys(closed, UNLISTED)


def _zone(path: str, zones: StatusByFolder) -> PathStatus:
    folder = paths.enclosing(path, zones)
    return UNLISTED if folder is None else zones[folder]


def _absent_metadata(tree: Tree, nodes: Mapping[str, Node], variants: Set[str]) -> list[PlacedManifest]:
    """Each is a manifest with a failure, so that it cannot be waived into trust."""
    bare = [v for v in variants if nodes[v] is Node.FOLDER and hub.metadata_of(v) not in nodes]
    return manifests.read_candidates(tree, [Candidate(hub.metadata_of(v), "kernel-builder", v) for v in bare])


def _refuse(tree: Tree, found: Sequence[Target]) -> list[Target]:
    if tree.list([""], deep=True, skip=BOOKKEEPING).faults:
        # The manifest may lie in the folder that cannot be read.
        return list(found)
    if trees.holds_image(tree):
        raise TargetError(f"{tree.location} is a container image; give it with --image")
    if any(target.runtime for target in found):
        raise TargetError(f"{tree.location} holds no manifest: no distribution is installed there")
    if described := manifests.find_above(tree):
        raise TargetError(f"{tree.location} holds no manifest, and {described} lies above it; verify that")
    raise TargetError(
        f"{tree.location} holds no manifest (metadata.json, *.dist-info/RECORD or checksums.txt); "
        "give one with --manifest or, if these are your own files, write one with `kernelsum create`"
    )
