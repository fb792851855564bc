"""Compute the digests of a target's listed files."""

from collections.abc import Mapping, Sequence, Set
from itertools import filterfalse

from kernelsum.core.digests import Hashed, hash_chunks
from kernelsum.hashing.engine import Digests, Engine, Measurements
from kernelsum.hashing.schedule import Plan
from kernelsum.hashing.small import LANE_ALGORITHM, SMALL_BYTES, can_use_lanes
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node, Tree
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog


def measure(
    target: Target, claimed: Catalog, wanted: Plan, nodes: Mapping[str, Node], engine: Engine
) -> Measurements:
    """Hash each wanted regular file. A file that an earlier stage has read is not read again."""
    plan = _files_to_read(target.tree, wanted, nodes)
    known: dict[str, Hashed] = {}
    for path, data in claimed.contents.items():
        if path in plan:
            known[path] = hash_chunks((data,), plan.pop(path))
    for path, result in target.hashed.items():
        if path in plan and result.digests.keys() >= set(plan[path]):
            del plan[path]
            known[path] = result
    hashed, errors = target.tree.measure(plan, engine)
    if known:
        hashed = hashed.amended(known)
    return Measurements(hashed, errors)


def _files_to_read(tree: Tree, listed: Plan, nodes: Mapping[str, Node]) -> dict[str, tuple[str, ...]]:
    """Return the regular files that must be read, with the algorithms that each needs."""
    regular = Node.FILE
    if tree.container:
        # Every member is read, listed or not: only then is its local header compared with the directory.
        return {path: listed.get(path, ()) for path, node in nodes.items() if node is regular}
    # Nearly every listed path is a regular file, so it is quickest to copy them all and drop the rest.
    plan = dict(listed)
    irregular = [path for path, node in nodes.items() if node is not regular]
    absent = filterfalse(nodes.__contains__, listed)
    for path in (*irregular, *absent):
        plan.pop(path, None)
    return plan


def confirm_mismatches(
    tree: Tree, manifests: Sequence[PlacedManifest], measured: Measurements, engine: Engine
) -> tuple[Measurements, set[str]]:
    """Hash each mismatch again with hashlib, in case the SIMD hasher is wrong.

    Return the confirmed measurements, and the listed paths that are not plainly intact.
    """
    suspects = compare.find_suspects(manifests, measured.hashed)
    if not suspects or not can_use_lanes(len(measured.hashed)):
        return measured, suspects
    plan = _lane_mismatches(manifests, measured.hashed, suspects)
    if not plan:
        return measured, suspects
    again = tree.measure(plan, engine._replace(lanes=False))
    hashed = measured.hashed.amended(again.hashed, list(again.errors))
    errors = {**measured.errors, **again.errors}
    return Measurements(hashed, errors), compare.find_suspects(manifests, hashed)


def _lane_mismatches(manifests: Sequence[PlacedManifest], hashed: Digests, suspects: Set[str]) -> Plan:
    """Return the files whose mismatching digest may have come from the SIMD hasher."""
    actual = hashed.by_algorithm.get(LANE_ALGORITHM, {})
    small_files = {path for path in suspects if path in actual and hashed.sizes[path] < SMALL_BYTES}
    if not small_files:
        return {}
    plan = {}
    for path, claims in compare.claims_on(manifests, small_files).items():
        expected = [claim.entry.digest for claim in claims if claim.entry.algorithm == LANE_ALGORITHM]
        if any(digest != actual[path] for digest in expected):
            plan[path] = tuple(hashed[path].digests)
    return plan
