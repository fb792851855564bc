"""A folder as targets: one package if a manifest has its root there, and otherwise all that it holds."""

from collections.abc import Sequence
from functools import cache, partial

from kernelsum.errors import TargetError
from kernelsum.targets import discovery, packages, wheelhouse
from kernelsum.targets.environment import markers
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import (
    Context,
    Target,
    whole,
)
from kernelsum.trees.base import Tree


def targets(tree: Tree, context: Context) -> list[Target]:
    for fault in tree.list([""], deep=False).faults:
        if fault.path == ".":
            raise TargetError(f"{tree.location} {fault.message}")
    at_top = [] if markers.is_site(tree) else discovery.at_top(tree)
    if any(placed.manifest.has_digests for placed in at_top):
        return [of_manifests(tree.location, tree, at_top, context)]
    from kernelsum.targets import combined

    return combined.targets(tree, context)


def of_manifests(label: str, tree: Tree, outermost: Sequence[PlacedManifest], context: Context) -> Target:
    """A folder whose root has these manifests. Nothing below the root is listed before it is needed."""
    wheels = cache(partial(wheelhouse.under_lists, tree, outermost))
    scope = whole(tree)._replace(standings=lambda nodes: wheelhouse.companions(tree, nodes, wheels()))
    return wheelhouse.attached(packages.target(label, tree, outermost, scope), wheels, context)
