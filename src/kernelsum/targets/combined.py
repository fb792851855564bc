"""A folder with no manifest at its root. Each part keeps its own rules, and no file is left out."""

from collections.abc import Mapping, Sequence, Set

from kernelsum import trees
from kernelsum.core import paths
from kernelsum.errors import TargetError
from kernelsum.formats import Candidate
from kernelsum.targets import contents, discovery, packages, placement, repository, wheelhouse
from kernelsum.targets.contents import Contents
from kernelsum.targets.environment import part
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import (
    BOOKKEEPING,
    EXEMPT,
    OUTSIDE,
    STRAY,
    Context,
    Scope,
    Standing,
    Target,
)
from kernelsum.trees.base import Inventory, Node, Tree

# What the files under a folder are, unless a folder further in says otherwise.
Zones = Mapping[str, Standing]


def targets(tree: Tree, context: Context) -> list[Target]:
    # Someone who pins the manifests of an installed folder means those, not the installer's records.
    is_pinned = context.settings.is_anchored and not context.settings.wheels
    if not is_pinned and (owners := part.targets(tree.location, tree, "", context)):
        return owners
    found = _parts(tree, contents.of_folder(tree), context)
    if any(target.outermost or target.notes or target.wheels() for target in found):
        return found
    return part.targets(tree.location, tree, "", context) or _refuse(tree, found)


def _parts(tree: Tree, held: Contents, context: Context) -> list[Target]:
    nodes = held.inventory.nodes
    others = {path: node for path, node in nodes.items() if node is not Node.FILE and held.is_open(path)}
    built = repository.find(others, held.packages, held.caches.kernel_snapshots)
    unfetched = held.caches.unfetched(nodes, held.packages)
    outermost = [placed for placed in held.packages if placed.root not in unfetched]
    outermost += _absent_metadata(tree, nodes, built.variants)
    zones = {**_zones(held, built), **dict.fromkeys(unfetched, OUTSIDE)}
    wheels = [
        path
        for path in wheelhouse.find(tree, nodes, built.variants)
        if not held.is_installed(path) and not _zone(path, zones).circumstance
    ]
    loose = {path for path in wheels if paths.enclosing(path, held.covered) is None}
    if loose:
        zones = {**wheelhouse.zones(loose, held.packages), **zones}

    def inventory(listed: Set[str]) -> Inventory:
        found, faults = tree.list(held.entered, deep=True, also=listed, skip=BOOKKEEPING)
        return Inventory(
            found, tuple(f for f in faults if f.path in listed or _zone(f.path, zones) != OUTSIDE)
        )

    def standings(asked: Mapping[str, Node]) -> Mapping[str, Standing]:
        found = {path: _zone(path, zones) for path in asked}
        found |= {
            p: EXEMPT for p, zone in found.items() if zone.kind == "gap" and held.caches.is_bookkeeping(p)
        }
        return {**found, **wheelhouse.companions(tree, asked, wheels), **dict.fromkeys(loose, OUTSIDE)}

    own = packages.target(tree.location, tree, outermost, Scope(inventory, standings))
    files = {path: node for path, node in nodes.items() if node is not Node.FOLDER} if not outermost else {}
    is_vacant = not (outermost or unfetched) and set(standings(files).values()) <= {OUTSIDE, EXEMPT}
    found = [
        wheelhouse.attached(own, lambda: wheels, context)._replace(
            notes=[*unfetched.values()], is_vacant=is_vacant
        )
    ]
    for folder, installation in held.installations.items():
        from kernelsum.targets.environment import select

        def is_elsewhere(path: str, folder: str = folder) -> bool:
            return path in loose or paths.enclosing(path, zones) != folder

        found += select.of_installation(installation, context, is_elsewhere)
    return found


def _zones(held: Contents, built: repository.Repositories) -> Zones:
    """Where two kinds share a folder, the later one here decides."""
    roots = {placed.root for placed in held.packages}
    zones = dict.fromkeys(roots, STRAY)
    zones |= held.caches.zones(roots | built.variants)
    zones |= {top: Standing("gap", "lies outside every variant", top or ".") for top in built.tops}
    zones |= dict.fromkeys(held.installations, OUTSIDE)
    described = (c.root for c in discovery.candidates(held.inventory.nodes) if c.format == "kernel-builder")
    named = {root for root in described if repository.is_variant_name(root) and held.is_open(root)}
    closed = held.covered | built.variants | named
    # Nothing that lies inside a package can loosen its check.
    outside = {folder: zone for folder, zone in zones.items() if paths.enclosing(folder, closed) is None}
    return outside | dict.fromkeys(closed, STRAY)


def _zone(path: str, zones: Zones) -> Standing:
    folder = paths.enclosing(path, zones)
    return STRAY if folder is None else zones[folder]


def _absent_metadata(tree: Tree, nodes: Mapping[str, Node], variants: Set[str]) -> list[PlacedManifest]:
    """Each is a manifest with a failure, so that it cannot be waived into trust."""
    bare = [v for v in variants if nodes[v] is Node.FOLDER and repository.metadata_of(v) not in nodes]
    return placement.read(tree, [Candidate(repository.metadata_of(v), "kernel-builder", v) for v in bare])


def _refuse(tree: Tree, found: Sequence[Target]) -> list[Target]:
    if tree.list([""], deep=True, skip=BOOKKEEPING).faults:
        # The manifest may lie in the folder that cannot be read.
        return list(found)
    if trees.holds_image(tree):
        raise TargetError(f"{tree.location} is a container image; give it with --image")
    if any(target.runtime for target in found):
        raise TargetError(f"{tree.location} holds no manifest: no distribution is installed there")
    if described := discovery.above(tree):
        raise TargetError(f"{tree.location} holds no manifest, and {described} lies above it; verify that")
    raise TargetError(
        f"{tree.location} holds no manifest (metadata.json, *.dist-info/RECORD or checksums.txt); "
        "give one with --manifest or, if these are your own files, write one with `kernelsum create`"
    )
