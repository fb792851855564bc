"""What Python would import in place of a distribution's own modules."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import machinery

from kernelsum.core import paths
from kernelsum.trees.base import Node

# The import system's order within one folder, for any Python. A package beats all of them.
_SUFFIXES = (r"\.(?!abi3\.so$)[^./]+\.(?:so|pyd)", r"\.abi3\.so", r"\.(?:so|pyd)", r"\.pyw?", r"\.pyc")
_MODULE = re.compile(rf"((?:.*/)?[^./]+)(?:{'|'.join(f'({suffix})' for suffix in _SUFFIXES)})", re.S)
_TAGGED_EXTENSION_RANK = 2
_NAMESPACE_RANK = 100

# For each module, as a path: the rank of what provides it, and that file or folder.
Modules = Mapping[str, tuple[int, str]]


def module_of(path: str) -> tuple[str, int] | None:
    """The module that a file provides, as a path, and its rank: the lowest is imported."""
    match = _MODULE.fullmatch(path)
    if match is None or match.lastindex is None:
        return None
    if paths.base_name(match[1]) == "__init__":
        return paths.parent(match[1]), match.lastindex - _NAMESPACE_RANK
    return match[1], match.lastindex


def modules(own: Iterable[str]) -> Modules:
    best: dict[str, tuple[int, str]] = {}
    for path in own:
        if module := module_of(path):
            best[module[0]] = min(best.get(module[0], (_NAMESPACE_RANK, "")), (module[1], path))
    for name in list(best):
        for folder in paths.ancestors(name):
            best.setdefault(folder, (_NAMESPACE_RANK, f"{folder}/"))
    best.pop("", None)
    return best


def beside(own: Modules, others: Mapping[str, Node]) -> Iterator[tuple[str, str]]:
    """Each of the other paths that shadows a module, with what it shadows."""
    for path, node in others.items():
        # A linked folder may hold a package, now or later.
        module = (path, 0) if node is Node.FOLDER_LINK else module_of(path) if node is Node.FILE else None
        if module and module[0] in own:
            rank, shadowed = own[module[0]]
            # Distributions that share a namespace often ship an __init__.py for it, which hides nothing.
            is_shared = rank == _NAMESPACE_RANK and module[1] <= 0
            # Which of two tagged extensions wins depends on the Python.
            is_rival = module[1] == rank and rank % _NAMESPACE_RANK == _TAGGED_EXTENSION_RANK
            if (module[1] < rank and not is_shared) or is_rival:
                yield path, shadowed


def on_the_path(own: Modules, earlier: Sequence[str], later: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The same for the other entries of the running Python's path. Nothing is imported."""
    namespaces = {name for name, (rank, _) in own.items() if rank == _NAMESPACE_RANK}
    for name, (_, shadowed) in own.items():
        is_searched = namespaces.issuperset(filter(None, paths.ancestors(name)))
        # A backport is meant to lose to the standard library.
        if is_searched and name.partition("/")[0] not in sys.stdlib_module_names:
            # A namespace loses to a module of its name wherever that is.
            for entry in [*earlier, *later] if name in namespaces else earlier:
                if origin := _origin(os.path.join(entry, paths.parent(name)), paths.base_name(name)):
                    yield origin, shadowed


def _origin(place: str, name: str) -> str | None:
    import zipimport

    try:
        if os.path.isdir(place):
            finder = machinery.FileFinder(place, (machinery.SourceFileLoader, machinery.all_suffixes()))
            spec = finder.find_spec(name)
        else:
            spec = zipimport.zipimporter(place).find_spec(name)
    except (ImportError, OSError, SyntaxError, ValueError):
        return None
    return spec.origin if spec else None
