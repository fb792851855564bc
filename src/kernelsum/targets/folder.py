"""A folder as targets: one package if a manifest has its root there, and otherwise all that it holds."""

from collections.abc import Sequence
from functools import cache, partial

from kernelsum.errors import TargetError
from kernelsum.targets import archive, manifests
from kernelsum.targets.environments import layout
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Target, entire_tree
from kernelsum.trees.base import Tree


def targets(tree: Tree, context: Context) -> list[Target]:
    for fault in tree.list([""], deep=False).faults:
        if fault.path == ".":
            raise TargetError(f"{tree.location} {fault.message}")
    at_top = [] if layout.is_site(tree) else manifests.find_at_top(tree)
    if any(placed.manifest.has_digests for placed in at_top):
        return [of_manifests(tree.location, tree, at_top, context)]
    from kernelsum.targets import combined

    return combined.targets(tree, context)


def of_manifests(label: str, tree: Tree, outermost: Sequence[PlacedManifest], context: Context) -> Target:
    """A folder whose root has these manifests. Nothing below the root is listed before it is needed."""
    wheels = cache(partial(archive.wheels_under_lists, tree, outermost))
    scope = entire_tree(tree)._replace(
        rules=(lambda nodes: archive.files_beside_wheels(tree, nodes, wheels()),)
    )
    return archive.attach_wheels(archive.packages_target(label, tree, outermost, scope), wheels, context)
