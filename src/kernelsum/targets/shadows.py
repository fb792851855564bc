"""Files that Python would import in place of a distribution's own modules."""

import re
from collections.abc import Iterable, Iterator, Set

from kernelsum.core import paths

# The import system's order within one folder. A package beats all of them.
_SUFFIXES = (r"\.(?!abi3)[^./]+\.(?:so|pyd)", r"\.abi3\.so", r"\.(?:so|pyd)", r"\.pyw?", r"\.pyc")
_MODULE = re.compile(rf"((?:.*/)?[^./]+)(?:{'|'.join(f'({suffix})' for suffix in _SUFFIXES)})", re.S)
_NAMESPACE_RANK = 100


def module_of(path: str) -> tuple[str, int] | None:
    """The module that a file provides, as a path, and its rank: the lowest is imported."""
    match = _MODULE.fullmatch(path)
    if match is None or match.lastindex is None:
        return None
    if paths.base_name(match[1]) == "__init__":
        return paths.parent(match[1]), match.lastindex - _NAMESPACE_RANK
    return match[1], match.lastindex


def find(own: Set[str], present: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each file that shadows a module of `own`, with what it shadows."""
    best: dict[str, tuple[int, str]] = {}
    for path in own:
        if module := module_of(path):
            best[module[0]] = min(best.get(module[0], (_NAMESPACE_RANK, "")), (module[1], path))
    for name in list(best):
        for folder in paths.ancestors(name):
            best.setdefault(folder, (_NAMESPACE_RANK, f"{folder}/"))
    for path in present:
        if path not in own and (module := module_of(path)) and module[0] in best:
            rank, shadowed = best[module[0]]
            # Distributions that share a namespace often ship an __init__.py for it, which hides nothing.
            if module[1] < rank and not (rank == _NAMESPACE_RANK and module[1] < 0):
                yield path, shadowed
