"""Where a target's caches are: in `__pycache__`, or in a prefix that mirrors the disk."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import Finding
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
    if not (name := paths.match_cache(path)):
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
                cache = _named(paths.join(folder, f"{paths.CACHE_FOLDER}/{name}"))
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


# What the bytecode check is asked, and what it answers.


class BytecodeRequest(NamedTuple):
    # The --python option.
    python: str | None
    # What the environment says of its Python: "3.11.7", "3.11.7.final.0" or only "3.11".
    recorded_version: str | None
    # The target's real paths on this machine. Nothing in them is run.
    off_limits: tuple[str, ...]
    is_skipped: bool


class BytecodeResult(NamedTuple):
    findings: Sequence[Finding]
    gaps: Sequence[Finding]
    checked: int
    skipped: int
    # For each path in the findings and gaps, its source's path in the tree.
    source_of: Mapping[str, str]


# What became of one cache.


class CacheOutcome(Enum):
    """A child answers with these values."""

    SAME = "same"
    # No Python would load it.
    HARMLESS = "harmless"
    DIFFERS = "differs"
    # Its body is no code at all, which no difference between releases explains.
    REJECTED = "rejected"
    # It differs, but only releases other than the recorded one were asked.
    DOUBTFUL = "doubtful"
    NO_PYTHON = "no-python"
    NO_PYTEST = "no-pytest"
    # The comparison was not finished: neither harmless nor tampering.
    UNFINISHED = "unfinished"
    UNREADABLE = "unreadable"


class Verdict(NamedTuple):
    cache: Cache
    outcome: CacheOutcome
    # The release that judged it, or why it is unfinished or unreadable.
    detail: str = ""


class Pair(NamedTuple):
    """All that a child needs, since it cannot open a file in an image."""

    cache: Cache
    data: bytes
    source: bytes
    # Compiling under the name that the cache was given often yields the very same bytes.
    file_name: str
