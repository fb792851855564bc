"""Decide which digests to compute, and have the tree compute them."""

from collections.abc import Iterable, Mapping

from kernelsum.core.digests import hash_chunks
from kernelsum.hashing.engine import Engine, Measurements, Plan
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node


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
        files = {path: algorithms for path, algorithms in wanted.items() if nodes.get(path) is regular}
    known = {path: hash_chunks((data,), files.pop(path)) for path, data in contents.items() if path in files}
    known |= {path: found for path, found in target.hashed.items() if files.pop(path, None)}
    hashed, errors = target.tree.measure(files, engine)
    return Measurements({**hashed, **known} if known else hashed, errors)
