"""Decide which digests to compute, and have the tree compute them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse

from kernelsum.core.digests import hash_chunks
from kernelsum.hashing.engine import Engine, Measurements, Plan
from kernelsum.hashing.small import LANE_ALGORITHM, SMALL_BYTES, can_use_lanes
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node, Tree
from kernelsum.verification import compare


def plan_digests(manifests: Iterable[PlacedManifest]) -> Plan:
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
        others = [path for path, node in nodes.items() if node is not regular]
        for path in (*others, *filterfalse(nodes.__contains__, wanted)):
            files.pop(path, None)
    known = {path: hash_chunks((data,), files.pop(path)) for path, data in contents.items() if path in files}
    known |= {path: found for path, found in target.hashed.items() if files.pop(path, None)}
    hashed, errors = target.tree.measure(files, engine)
    return Measurements(hashed.amended(known) if known else hashed, errors)


def confirm_mismatches(
    tree: Tree, manifests: Sequence[PlacedManifest], measured: Measurements, engine: Engine
) -> tuple[Measurements, set[str]]:
    """The measurements, and the listed paths that are not plainly intact.

    No difference is reported on the word of a lane: each file that may have had one goes to hashlib again.
    """
    hashed, errors = measured
    suspects = compare.suspects(manifests, hashed)
    if not (suspects and can_use_lanes(len(hashed))):
        return measured, suspects
    found = hashed.by_algorithm.get(LANE_ALGORITHM, {})
    small = {path for path in suspects if path in found and hashed.sizes[path] < SMALL_BYTES}
    differing = {
        path: tuple(hashed[path].digests)
        for path, claims in compare.claims_on(manifests if small else (), small).items()
        if any(entry.algorithm == LANE_ALGORITHM and entry.digest != found[path] for _, entry in claims)
    }
    if not differing:
        return measured, suspects
    again = tree.measure(differing, engine._replace(lanes=False))
    hashed = hashed.amended(again.hashed, list(again.errors))
    return Measurements(hashed, {**errors, **again.errors}), compare.suspects(manifests, hashed)
