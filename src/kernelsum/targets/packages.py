"""A target made of packages, in which every file must be vouched for."""

import posixpath
from collections.abc import Mapping, Sequence, Set
from functools import partial

from kernelsum.core import digests, paths
from kernelsum.core.report import Repair
from kernelsum.formats import conda_package
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import EXEMPT, Damage, Scope, Standing, Target
from kernelsum.trees.base import Inventory, Node, Tree


def target(label: str, tree: Tree, packages: Sequence[PlacedManifest], scope: Scope) -> Target:
    """conda's packages keep their description in `info/`, and may link to files of other packages."""
    conda = [placed for placed in packages if placed.manifest.format == "conda-package"]
    whole = Target(label, tree, packages, scope, mend=partial(_repairs, tree))
    if not conda:
        return whole
    infos = {paths.join(placed.root, conda_package.FOLDER) for placed in conda}
    links = {link for placed in conda for link in _links_without_bytes(tree, placed)}

    def inventory(listed: Set[str]) -> Inventory:
        nodes, faults = scope.inventory(listed)
        return Inventory(nodes, tuple(fault for fault in faults if fault.path not in links))

    def standings(nodes: Mapping[str, Node]) -> Mapping[str, Standing]:
        exempt = [path for path in nodes if path in links or paths.enclosing(path, infos) is not None]
        return {**scope.standings(nodes), **dict.fromkeys(exempt, EXEMPT)}

    kept = [placed._replace(files=[e for e in placed.files if e.path not in links]) for placed in packages]
    is_empty = len(conda) == len(kept) and not any(placed.files for placed in kept)
    return whole._replace(outermost=kept, scope=Scope(inventory, standings), may_be_empty=is_empty)


def _repairs(tree: Tree, damage: Damage) -> Sequence[Repair]:
    from kernelsum.targets import hub

    return hub.repairs(tree, damage)


def _links_without_bytes(tree: Tree, placed: PlacedManifest) -> list[str]:
    """Links that stay in the prefix and are not meant to lead to a file of this package."""
    manifest = placed.manifest
    own = {entry.digest for entry in manifest.files if entry.path not in manifest.links} - digests.EMPTY
    return [
        path
        for entry in manifest.files
        if entry.path in manifest.links and entry.path not in manifest.escaping and entry.digest not in own
        if (text := tree.link_text(path := paths.join(placed.root, entry.path)))
        if not paths.escapes(posixpath.normpath(posixpath.join(paths.parent(entry.path), text)))
        if tree.node(path) is not Node.FILE
    ]
