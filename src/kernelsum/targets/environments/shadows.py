"""Find the files that Python would import in place of a distribution's own modules.

A module is named by its path without a suffix, such as `relu/cli`. Of the files in one folder that provide a
module, Python imports the one with the lowest rank.
"""

import re
from collections.abc import Iterable, Mapping

from kernelsum.core import paths
from kernelsum.trees.base import Node

# The suffixes are in the import system's order, for any Python. The number of a suffix's group is its rank.
_MODULE_FILE = re.compile(
    r"""
    ( (?:.*/)? [^./]+ )
    (?: ( \. (?!abi3\.so$) [^./]+ \.(?:so|pyd) )  # an extension that is tagged for one Python
      | ( \.abi3\.so )
      | ( \.(?:so|pyd) )
      | ( \.pyw? )
      | ( \.pyc )
    )
    """,
    re.VERBOSE | re.DOTALL,
)
_TAGGED_EXTENSION_RANK = 2
# A package beats every single file, so the rank of its __init__ file is lowered by this much.
_PACKAGE_ADVANTAGE = 100
# A linked folder may hold a package, now or later.
_LINKED_FOLDER_RANK = 0
# A folder without an __init__ file loses to everything.
_NAMESPACE_RANK = 100

# For each module, the rank of the file or folder that provides it, and that file or folder.
Modules = Mapping[str, tuple[int, str]]


def module_of(path: str) -> tuple[str, int] | None:
    """Return the module that a file provides and the file's rank, or None if it provides none."""
    match = _MODULE_FILE.fullmatch(path)
    if match is None or match.lastindex is None:
        return None
    name, rank = match[1], match.lastindex
    if paths.base_name(name) == "__init__":
        return paths.parent(name), rank - _PACKAGE_ADVANTAGE
    return name, rank


def modules_of(files: Iterable[str]) -> Modules:
    """Return the modules and namespaces that some files provide in site-packages."""
    providers: dict[str, tuple[int, str]] = {}
    for path in files:
        module = module_of(path)
        if module is None or path.startswith("../"):
            continue
        name, rank = module
        if name not in providers or (rank, path) < providers[name]:
            providers[name] = (rank, path)
    for name in list(providers):
        for folder in paths.ancestors(name):
            providers.setdefault(folder, (_NAMESPACE_RANK, f"{folder}/"))
    providers.pop("", None)
    return providers


def shadowed_by(path: str, node: Node, modules: Modules) -> str | None:
    """Return the file or folder of `modules` that another path of the same site shadows, if there is one."""
    module = None
    if node is Node.FILE:
        module = module_of(path)
    elif node is Node.FOLDER_LINK:
        module = (path, _LINKED_FOLDER_RANK)
    if module is None:
        return None
    name, rank = module
    if name not in modules:
        return None
    provider_rank, provider = modules[name]
    # Distributions that share a namespace often ship an __init__.py for it, which hides nothing.
    if provider_rank == _NAMESPACE_RANK and rank <= _LINKED_FOLDER_RANK:
        return None
    # Which of two tagged extensions wins depends on the Python.
    both_are_tagged = rank == provider_rank and rank % _PACKAGE_ADVANTAGE == _TAGGED_EXTENSION_RANK
    return provider if rank < provider_rank or both_are_tagged else None


def is_namespace(name: str, modules: Modules) -> bool:
    """Tell whether a module is a folder without an __init__ file."""
    rank, _ = modules[name]
    return rank == _NAMESPACE_RANK


def suits_python(path: str, version: str | None) -> bool:
    """Tell whether a version of Python, such as 3.12, would import a file. An extension may be tagged."""
    module = module_of(path)
    if module is None:
        return False
    _, rank = module
    if version is None or rank % _PACKAGE_ADVANTAGE != _TAGGED_EXTENSION_RANK:
        return True
    tag = paths.base_name(path).partition(".")[2]
    return version.replace(".", "") in tag
