"""Turn a folder into targets: one package if a manifest has its root there, and otherwise all it holds."""

from collections.abc import Sequence

from kernelsum.errors import TargetError
from kernelsum.targets import archive, exemptions, manifests
from kernelsum.targets.environments import layout
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, EntireTree, Scope, Target
from kernelsum.trees.base import Tree


def targets(tree: Tree, context: Context) -> list[Target]:
    """Return the targets for the folder at the root of a tree."""
    for fault in tree.list([""], deep=False).faults:
        if fault.path == ".":
            raise TargetError(f"{tree.location} {fault.message}")
    # The RECORDs at the top of site-packages belong to an installation, which has rules of its own.
    if not layout.is_site(tree):
        outermost = manifests.find_at_top(tree)
        if any(placed.manifest.has_digests for placed in outermost):
            return [manifests_target(tree.location, tree, outermost, context)]
    # This imports the rules for installations and Hub caches, which a single package does not need.
    from kernelsum.targets import combined

    return combined.targets(tree, context)


def manifests_target(label: str, tree: Tree, outermost: Sequence[PlacedManifest], context: Context) -> Target:
    """Return the target for a folder in which the given manifests must vouch for every file."""
    wheel_finder = _WheelFinder(tree, outermost)
    scope = Scope(
        EntireTree(tree, exemptions.SKIPPED_FOLDERS),
        rules=(exemptions.FilesBesideWheels(tree, wheel_finder.find, context),),
    )
    target = archive.packages_target(label, tree, outermost, scope)
    return archive.attach_wheels(target, wheel_finder.find, context)


class _WheelFinder:
    """A search for the wheels in a folder. It runs once, when first asked, since it walks the whole tree."""

    def __init__(self, tree: Tree, outermost: Sequence[PlacedManifest]) -> None:
        self._tree = tree
        self._outermost = outermost
        self._wheels: list[str] | None = None

    def find(self) -> list[str]:
        """Return the paths of the wheels that become targets of their own."""
        if self._wheels is None:
            self._wheels = self._search()
        return self._wheels

    def _search(self) -> list[str]:
        # A wheel inside a release, such as a kernel variant, is only a file of that release.
        if any(placed.manifest.rules.describes_a_release and placed.files for placed in self._outermost):
            return []
        inventory = self._tree.list([""], deep=True, skip=exemptions.SKIPPED_FOLDERS)
        return archive.find_wheels(self._tree, inventory.nodes)
