"""What shows that a folder is a site-packages, or the prefix of an environment."""

from collections.abc import Mapping

from kernelsum.core import paths
from kernelsum.formats import conda, record
from kernelsum.trees.base import FOLDERS, Node, Tree

SITE_NAMES = ("site-packages", "dist-packages")
INFO_SUFFIXES = (record.FOLDER_SUFFIX, ".egg-info", ".egg-link")
VENV_FILE = "pyvenv.cfg"
INSTALLER = "INSTALLER"


def is_prefix(tree: Tree, folder: str = "") -> bool:
    venv, records = paths.join(folder, VENV_FILE), paths.join(folder, conda.FOLDER)
    found = tree.look([venv, records])
    return found.get(venv) is Node.FILE or found.get(records) in FOLDERS


def is_site(tree: Tree) -> bool:
    if paths.base_name(tree.real("")) in SITE_NAMES:
        return True
    infos = [name for name in tree.children("") if name.endswith(record.FOLDER_SUFFIX)]
    return bool(tree.look(paths.join(info, INSTALLER) for info in infos))


def find(tree: Tree, nodes: Mapping[str, Node]) -> tuple[dict[str, str], dict[str, str]]:
    """The sites and the prefixes among what was listed, each with a file that marks it."""
    sites, prefixes = {}, {}
    for path in sorted([path for path in nodes if path.endswith((*INFO_SUFFIXES, VENV_FILE, conda.FOLDER))]):
        folder = paths.parent(path)
        if not path.endswith(INFO_SUFFIXES):
            if paths.base_name(path) in (VENV_FILE, conda.FOLDER) and is_prefix(tree, folder):
                prefixes[folder] = path
        elif folder not in sites and (
            paths.base_name(folder or tree.real("")) in SITE_NAMES or tree.node(paths.join(path, INSTALLER))
        ):
            sites[folder] = paths.join(
                path, "METADATA" if path.endswith(record.FOLDER_SUFFIX) else "PKG-INFO"
            )
    return sites, prefixes
