"""Decide which digests to compute, and have the tree compute them."""

from collections.abc import Iterable, Mapping

from kernelsum.core.digests import hash_chunks
from kernelsum.hashing import lanes
from kernelsum.hashing.engine import Engine, Measurements, Plan
from kernelsum.hashing.windows import SMALL_BYTES
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node, Tree


def listed(manifests: Iterable[PlacedManifest]) -> Plan:
    """Every listed path, with the algorithms of its digests."""
    wanted: dict[str, tuple[str, ...]] = {}
    alone: dict[str | None, tuple[str, ...]] = {None: ()}
    for placed in manifests:
        for path, algorithm, digest, _, _ in placed.files:
            needed = algorithm if digest else None
            single = alone.get(needed)
            if single is None:
                single = alone[needed] = (str(needed),)
            planned = wanted.setdefault(path, single)
            if planned is not single and needed and needed not in planned:
                wanted[path] = planned + single
    return wanted


def measure(
    target: Target, wanted: Plan, contents: Mapping[str, bytes], nodes: Mapping[str, Node], engine: Engine
) -> Measurements:
    """Each regular file is read once. Those in `contents` have been read already."""
    regular = Node.FILE
    if target.tree.container:
        # Every member is read, listed or not: only then is its local header held to the directory.
        files = {path: wanted.get(path, ()) for path, node in nodes.items() if node is regular}
    else:
        files = dict(wanted)
        for path in [path for path in wanted if nodes.get(path) is not regular]:
            del files[path]
    known = {path: hash_chunks((data,), files.pop(path)) for path, data in contents.items() if path in files}
    known |= {path: found for path, found in target.hashed.items() if files.pop(path, None)}
    hashed, errors = target.tree.measure(files, engine)
    return Measurements(hashed.amended(known) if known else hashed, errors)


def confirmed(
    tree: Tree, manifests: Iterable[PlacedManifest], measured: Measurements, wanted: Plan, engine: Engine
) -> Measurements:
    """With hashlib's word on each file that may have been hashed in a lane, and seems to differ."""
    hashed, errors = measured
    if not lanes.are_of_use(len(hashed)):
        return measured
    found = hashed.by_algorithm.get(lanes.ALGORITHM, {})
    differing = {
        path: wanted[path]
        for placed in manifests
        for path, algorithm, digest, _, _ in placed.files
        if found.get(path, digest) != digest
        and algorithm == lanes.ALGORITHM
        and hashed.sizes[path] < SMALL_BYTES
    }
    if not differing:
        return measured
    again = tree.measure(differing, engine._replace(lanes=False))
    return Measurements(hashed.amended(again.hashed, list(again.errors)), {**errors, **again.errors})
