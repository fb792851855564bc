"""Describe bytecode caches, and find them in `__pycache__` or under a prefix that mirrors the disk."""

import os
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import product
from typing import NamedTuple

from kernelsum.bytecode.request import ComparedCache
from kernelsum.core import paths
from kernelsum.trees.base import Tree

# These versions of pytest wrote a header of their own, which cannot be read as Python's.
OLD_PYTESTS = ("3.", "4.", "5.", "6.0.", "6.1.")
_MINOR_VERSIONS = range(8, 20)
_LEVEL_SUFFIXES = ("", ".opt-1", ".opt-2")


class Cache(NamedTuple):
    """A bytecode cache, and what its name says of it."""

    # A path in the tree, or an absolute path on this machine if `is_outside`.
    path: str
    source: str
    # The interpreter's cache tag, such as "cpython-311".
    tag: str
    # The optimisation level.
    level: int
    # The version of pytest that wrote the cache, or "".
    pytest: str
    is_outside: bool = False

    def outside_at(self, location: str) -> Cache:
        """Return this cache as it lies under a cache prefix, outside the tree."""
        return self._replace(path=location, is_outside=True)


class CacheOutcome(Enum):
    """What the check made of one cache. A child answers with these values."""

    SAME = "same"
    # No Python would load the cache.
    HARMLESS = "harmless"
    DIFFERS = "differs"
    # The body is not code at all, which no difference between releases explains.
    REJECTED = "rejected"
    # The cache differs, but only releases other than the recorded one were asked.
    DOUBTFUL = "doubtful"
    NO_PYTHON = "no-python"
    NO_PYTEST = "no-pytest"
    # The comparison was not finished, so the cache is known neither to be harmless nor to be forged.
    UNFINISHED = "unfinished"
    UNREADABLE = "unreadable"


class Verdict(NamedTuple):
    """A cache with its outcome."""

    cache: Cache
    outcome: CacheOutcome
    # The release that judged the cache, the interpreter that did not start, or else what went wrong.
    detail: str = ""
    compared: ComparedCache | None = None


class Pair(NamedTuple):
    """A cache with its bytes and its source's bytes. A child needs both, as it cannot open an image."""

    cache: Cache
    data: bytes
    source: bytes
    # Compiling under the name that the source had when it was cached often yields the very same bytes.
    file_name: str


def find_caches(
    tree: Tree, cache_paths: Iterable[str], sources: Iterable[str], prefixes: Sequence[str]
) -> list[Cache]:
    """Return the caches at `cache_paths` in the tree, and then the caches of `sources` under the prefixes."""
    caches = []
    for path in cache_paths:
        cache = _parse_name(path)
        assert cache
        caches.append(cache)
    if prefixes:
        caches += _find_under_prefixes(tree, sources, prefixes)
    return caches


def _parse_name(path: str) -> Cache | None:
    """Return the cache that a path names, or None if the path is not named like a cache."""
    parts = paths.match_cache(path)
    if not parts:
        return None
    source = f"{parts['folder']}{parts['name']}.py"
    level = int(parts["level"] or 0)
    pytest = (parts["pytest"] or "").removeprefix("-pytest-")
    return Cache(path, source, parts["tag"], level, pytest)


def _find_under_prefixes(tree: Tree, sources: Iterable[str], prefixes: Sequence[str]) -> Iterator[Cache]:
    sources_by_folder: dict[str, list[str]] = {}
    for source in sources:
        sources_by_folder.setdefault(paths.parent(source), []).append(source)
    seen = set()
    for folder, folder_sources in sources_by_folder.items():
        # Where the disk ignores case, so does Python when it opens a cache.
        wanted = {source.casefold() for source in folder_sources}
        for mirror in _mirrors(tree, folder, prefixes):
            for name in _names_in_mirror(mirror, folder_sources):
                cache = _parse_name(paths.join(folder, f"{paths.CACHE_FOLDER}/{name}"))
                location = f"{paths.from_native(mirror)}/{name}".replace(os.sep, "/")
                if cache and cache.source.casefold() in wanted and location not in seen:
                    seen.add(location)
                    yield cache.outside_at(location)


def _mirrors(tree: Tree, folder: str, prefixes: Sequence[str]) -> Iterable[str]:
    """Return the existing folders under the prefixes in which Python would cache a folder's sources."""
    tails = []
    for location in _import_locations(tree, folder):
        _, without_drive = os.path.splitdrive(os.path.abspath(location))
        tails.append(without_drive.lstrip(os.sep))
    mirrors = [os.path.join(prefix, tail) for prefix, tail in product(prefixes, dict.fromkeys(tails))]
    # Where several mirrors are one real folder, the first is written last, and so it is kept.
    by_real_path = {os.path.realpath(mirror): mirror for mirror in reversed(mirrors) if os.path.isdir(mirror)}
    return by_real_path.values()


def _import_locations(tree: Tree, folder: str) -> list[str]:
    """Return the paths by which a folder of the tree may have been imported.

    Python files a cache under the path that it imported, and resolves no link in that path.
    """
    routes = [folder]
    if folder.startswith("lib/") and tree.link_text("lib64") == "lib":
        # Fedora's Python reaches a venv's packages through this link.
        routes.append(f"lib64/{paths.relative(folder, 'lib')}")
    locations = [paths.to_native(tree.real(folder))]
    for root in (paths.to_native(tree.real("")), tree.location):
        locations += [os.path.join(root, paths.to_native(route)) for route in routes]
    return locations


def _names_in_mirror(mirror: str, sources: Iterable[str]) -> list[str]:
    try:
        return [paths.from_native(name) for name in sorted(os.listdir(mirror))]
    except OSError:
        # Python needs no listing to open a cache, so try the names that it would open.
        stems = [paths.base_name(source).removesuffix(".py") for source in sources]
        combinations = product(stems, _MINOR_VERSIONS, _LEVEL_SUFFIXES)
        names = [f"{stem}.cpython-3{minor}{level}.pyc" for stem, minor, level in combinations]
        return [name for name in names if os.path.lexists(os.path.join(mirror, paths.to_native(name)))]
