"""The reasons for which a path of a conda package that is not installed may pass without a digest.

They are rules like those of `exemptions`. `info/paths.json` lists neither the rest of `info/` nor the text
of a link, so each rule says how far that can be trusted.
"""

import posixpath
from collections.abc import Iterable, Mapping

from kernelsum.core import digests, limits, paths
from kernelsum.core.shell import Remedy
from kernelsum.formats import conda
from kernelsum.formats.json_document import load_json, value_at
from kernelsum.targets.exemptions import SKIPPED_FOLDERS
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import EXEMPT, PathStatus
from kernelsum.trees.base import Node, Tree

# What installers read in a conda package's info/, besides paths.json and index.json. The last four are the
# older form of paths.json.
_INSTRUCTIONS = (
    "link.json",
    "package_metadata.json",
    "repodata_record.json",
    "files",
    "has_prefix",
    "no_link",
    "no_softlink",
)
_INDEX = "index.json"
# The keys of index.json that say where the files go, or which other packages come with them.
_INDEX_INSTRUCTIONS = ("noarch", "python_site_packages_path", "depends", "constrains")
_UNCOVERED_INSTRUCTIONS = PathStatus(
    "uncovered",
    "tells installers what to do, and info/paths.json does not cover it",
    remedy=Remedy("Pin or sign the package's whole archive, and verify that."),
)


class CondaInfoFolders:
    """Exempts `info/`, where a conda package keeps its own description."""

    def __init__(self, conda_packages: Iterable[PlacedManifest]) -> None:
        self._folders = {paths.join(placed.root, conda.INFO_FOLDER) for placed in conda_packages}

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: EXEMPT for path in nodes if paths.nearest_enclosing(path, self._folders) is not None}


class CondaInstructions:
    """Takes back the exemption of those files in a conda package's `info/` that installers act on.

    A pin or signature for `info/paths.json` does not cover them, as one for the whole archive does.
    """

    def __init__(self, tree: Tree, manifests: Iterable[PlacedManifest]) -> None:
        self._tree = tree
        self._folders = set()
        for placed in manifests:
            trust = placed.trust
            if (
                placed.manifest.format == "conda-package"
                and trust
                and trust.signer
                and not trust.covers_archive
            ):
                self._folders.add(paths.join(placed.root, conda.INFO_FOLDER))

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        if not self._folders:
            return {}
        in_info = [path for path in nodes if paths.parent(path) in self._folders]
        return {path: _UNCOVERED_INSTRUCTIONS for path in in_info if self._holds_instructions(path)}

    def _holds_instructions(self, path: str) -> bool:
        # Some disks open a file by its name in any letter case.
        name = paths.base_name(path).lower()
        if name != _INDEX:
            return name in _INSTRUCTIONS
        try:
            document = load_json(self._tree.head(path, limits.SIGNATURE_BYTES))
        except (OSError, ValueError):
            return True
        return any(value_at(document, key) for key in _INDEX_INSTRUCTIONS)


class CondaLinksToOtherPackages:
    """Exempts the listed links of a conda package that lead to no bytes until the package is installed."""

    def __init__(self, tree: Tree, conda_packages: Iterable[PlacedManifest]) -> None:
        self.paths: set[str] = set()
        for placed in conda_packages:
            self.paths.update(_links_to_other_packages(tree, placed))

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: EXEMPT for path in self.paths if path in nodes}


def _links_to_other_packages(tree: Tree, placed: PlacedManifest) -> list[str]:
    """Return the links that stay in the prefix, and are not meant to lead to a file of this package."""
    manifest = placed.manifest
    file_digests = {entry.digest for entry in manifest.files if entry.path not in manifest.links}
    file_digests -= digests.EMPTY_DIGESTS
    links = []
    for entry in manifest.files:
        if entry.path not in manifest.links or entry.path in manifest.escaping:
            continue
        if entry.digest in file_digests:
            continue
        path = paths.join(placed.root, entry.path)
        link_text = tree.link_text(path)
        if not link_text:
            continue
        destination = posixpath.normpath(posixpath.join(paths.parent(entry.path), link_text))
        # A link that does lead to a file is hashed like any other file.
        node = tree.node(path)
        if paths.escapes(destination) or node is Node.FILE:
            continue
        if node is not Node.FOLDER_LINK or _is_checked_folder(tree.resolve(path), placed.root):
            links.append(path)
    return links


def _is_checked_folder(folder: str | None, package_root: str) -> bool:
    """Tell whether a folder lies in a conda package, and its files need digests."""
    if folder is None or paths.escapes(folder):
        return False
    if folder == ".":
        folder = ""
    if paths.nearest_enclosing(folder, {package_root}) is None:
        return False
    unchecked = {paths.join(package_root, conda.INFO_FOLDER), *SKIPPED_FOLDERS}
    # A link to the folder around a skipped one would lead there too.
    unchecked.update(filter(None, map(paths.parent, SKIPPED_FOLDERS)))
    return paths.nearest_enclosing(folder, unchecked) is None
