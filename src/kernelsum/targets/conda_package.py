"""Look up what `info/paths.json` does not say of a conda package that is not installed.

That manifest lists neither the rest of `info/` nor the text of a link. `targets.exemptions` decides what may
pass because of that.
"""

import posixpath
from collections.abc import Iterator

from kernelsum.core import digests, limits, paths
from kernelsum.formats import conda
from kernelsum.formats.json_document import load_json, value_at
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Tree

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


def info_folder(package: PlacedManifest) -> str:
    """Return the path of the folder in which a package keeps its own description."""
    return paths.join(package.root, conda.INFO_FOLDER)


def holds_instructions(tree: Tree, path: str) -> bool:
    """Tell whether installers act on a file of `info/`. An index that cannot be read is taken to count."""
    # Some disks open a file by its name in any letter case.
    name = paths.base_name(path).lower()
    if name != _INDEX:
        return name in _INSTRUCTIONS
    try:
        document = load_json(tree.head(path, limits.SIGNATURE_BYTES))
    except OSError, ValueError:
        return True
    return any(value_at(document, key) for key in _INDEX_INSTRUCTIONS)


def find_links_within_prefix(tree: Tree, package: PlacedManifest) -> Iterator[str]:
    """Yield the listed links that stay in the prefix, and are not meant to lead to a file of this package."""
    manifest = package.manifest
    file_digests = {entry.digest for entry in manifest.files if entry.path not in manifest.links}
    file_digests -= digests.EMPTY_DIGESTS
    for entry in manifest.files:
        if entry.path not in manifest.links or entry.path in manifest.escaping:
            continue
        if entry.digest in file_digests:
            continue
        path = paths.join(package.root, entry.path)
        link_text = tree.link_text(path)
        if not link_text:
            continue
        destination = posixpath.normpath(posixpath.join(paths.parent(entry.path), link_text))
        if not paths.escapes(destination):
            yield path
