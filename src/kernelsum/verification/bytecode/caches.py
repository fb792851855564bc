"""Where a target's caches are: in `__pycache__`, or in a prefix that mirrors the disk."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernelsum.core import paths, pycache
from kernelsum.trees.base import Tree

# These wrote a header of their own, which cannot be read as Python's.
OLD_PYTESTS = ("3.", "4.", "5.", "6.0.", "6.1.")


class Cache(NamedTuple):
    # In the tree, or absolute on this machine if `is_outside`.
    path: str
    source: str
    tag: str
    level: int
    # The version of pytest that wrote it, or "".
    pytest: str
    is_outside: bool = False


def in_tree(caches: Iterable[str]) -> Iterator[Cache]:
    for path in caches:
        cache = _named(path)
        assert cache
        yield cache


def _named(path: str) -> Cache | None:
    if not (name := pycache.match(path)):
        return None
    pytest = (name["pytest"] or "").removeprefix("-pytest-")
    return Cache(path, f"{name['folder']}{name['name']}.py", name["tag"], int(name["level"] or 0), pytest)


def under_prefixes(tree: Tree, sources: Iterable[str], prefixes: Sequence[str]) -> Iterator[Cache]:
    folders: dict[str, list[str]] = {}
    for source in sources:
        folders.setdefault(paths.parent(source), []).append(source)
    seen = set()
    for folder, held in folders.items():
        # Where the disk ignores case, so does Python when it opens a cache.
        wanted = {source.casefold() for source in held}
        for mirror in _mirrors(tree, folder, prefixes):
            for name in _names(mirror, held):
                cache = _named(paths.join(folder, f"{pycache.FOLDER}/{name}"))
                path = f"{paths.from_native(mirror)}/{name}".replace(os.sep, "/")
                if cache and cache.source.casefold() in wanted and path not in seen:
                    seen.add(path)
                    yield cache._replace(path=path, is_outside=True)


def _mirrors(tree: Tree, folder: str, prefixes: Sequence[str]) -> Iterable[str]:
    """Python files a cache under the path that it imported, and resolves no link in that."""
    folders = [folder]
    if folder.startswith("lib/") and tree.link_text("lib64") == "lib":
        # Fedora's Python reaches a venv's packages through this link.
        folders.append(f"lib64/{paths.relative(folder, 'lib')}")
    roots = (paths.to_native(tree.real("")), tree.location)
    spellings = [paths.to_native(tree.real(folder))]
    spellings += [os.path.join(root, paths.to_native(each)) for root in roots for each in folders]
    tails = dict.fromkeys(os.path.splitdrive(os.path.abspath(each))[1].lstrip(os.sep) for each in spellings)
    mirrors = [os.path.join(prefix, tail) for prefix in prefixes for tail in tails]
    return {os.path.realpath(each): each for each in reversed(mirrors) if os.path.isdir(each)}.values()


def _names(mirror: str, sources: Iterable[str]) -> list[str]:
    try:
        return [paths.from_native(name) for name in sorted(os.listdir(mirror))]
    except OSError:
        # Python needs no listing to open a cache, so try the names that it would.
        stems = [paths.base_name(source).removesuffix(".py") for source in sources]
        levels = ("", ".opt-1", ".opt-2")
        names = [f"{s}.cpython-3{minor}{o}.pyc" for s in stems for minor in range(8, 20) for o in levels]
        return [name for name in names if os.path.lexists(os.path.join(mirror, paths.to_native(name)))]
