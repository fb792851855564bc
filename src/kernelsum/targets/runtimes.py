"""Report the checked paths of an image at which a container may find other bytes than were checked.

Only what a target answers for counts. Nearly every image links /etc/mtab into /proc, and many write through
the link from /lib to /usr/lib.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Set

from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.targets.target import OUTSIDE, ListedPaths, PathStatus, Target, listed_paths_scope
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.image_root import ImageRoot, report_dispute

# The start of a path, up to the site-packages or the dist-info that it is or lies in.
_INSTALLED = re.compile(r"(?:[^/]+/)*?(?:site-packages|dist-packages|[^/]+\.dist-info)(?=/|\Z)")


def find_faults(
    target: Target, listed: Set[str], nodes: Mapping[str, Node], statuses: Mapping[str, PathStatus]
) -> list[Finding]:
    """Report the paths of a target that lead into a mounted folder, or on which runtimes differ."""
    tree = target.tree
    if not isinstance(tree, ImageRoot):
        return []
    root_fault = tree.find_fault_of_root()
    if root_fault:
        return [root_fault]

    checked = set(listed)
    checked.update(placed.path for placed in target.outermost if placed.path)
    # A link to a folder that was entered is listed as a folder, and has no status.
    checked.update(path for path, node in nodes.items() if node is Node.FOLDER and tree.link_text(path))
    checked.update(path for path, status in statuses.items() if status != OUTSIDE)
    if tree.has_disputes:
        checked.update(_unlisted_in_overlay(target, tree, nodes))
    faults = []
    for path in checked:
        # An unlisted link that leads nowhere loads nothing, like a venv's link to an absent Python.
        fault = tree.find_fault(path, may_dangle=path not in listed)
        if fault:
            faults.append(fault)
    return faults


def _unlisted_in_overlay(target: Target, tree: ImageRoot, nodes: Mapping[str, Node]) -> list[str]:
    """Return the files that only overlay storage has, and that the target would answer for."""
    if isinstance(target.scope.inventory, ListedPaths):
        return []
    files = dict.fromkeys(_only_in_overlay(tree, nodes), Node.FILE)
    return [path for path, status in target.scope.statuses(files).items() if status != OUTSIDE]


def _only_in_overlay(tree: ImageRoot, nodes: Mapping[str, Node]) -> Iterator[str]:
    """Yield the files and links that overlay storage adds to the folders of a listing."""
    yield from tree.only_in_overlay("")
    for path, node in nodes.items():
        if node is Node.FOLDER:
            yield from tree.only_in_overlay(path)


def unseen_installations(image: Tree, nodes: Mapping[str, Node], sites: Iterable[str]) -> list[Target]:
    """Return a target that reports the installations which a search of an image cannot find, if any.

    Such an installation is only in overlay storage, or lies behind a link into a mounted folder. `nodes`
    lists the whole image, and `sites` are the real paths of the sites that were found.
    """
    if not isinstance(image, ImageRoot):
        return []
    notes = {}
    for path, node in nodes.items():
        if node in (Node.FOLDER_LINK, Node.BROKEN_LINK) and _INSTALLED.fullmatch(path):
            fault = image.find_fault(path, may_dangle=True)
            if fault:
                notes[path] = fault
    if image.has_disputes:
        for path in _only_in_overlay(image, nodes):
            installed = _INSTALLED.match(path)
            if installed:
                notes[installed[0]] = report_dispute(installed[0])
    found_sites = {site.lstrip("/") for site in sites}
    unseen = [note for path, note in notes.items() if paths.nearest_enclosing(path, found_sites) is None]
    if not unseen:
        return []
    root = image.at("")
    return [Target(root.location, root, (), listed_paths_scope(root), unseen)]
