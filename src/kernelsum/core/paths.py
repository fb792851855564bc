"""Paths inside a tree: POSIX strings, with "" for the tree's root.

Paths are spelt in UTF-8 whatever the locale, so that a listed name means the same bytes everywhere.
"""

import os
import posixpath
import re
import sys
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Sequence

NATIVE_IS_UTF8 = sys.getfilesystemencoding() == "utf-8"
CACHE_FOLDER = "__pycache__"

# An empty, "." or ".." part, between two slashes.
_REDUNDANT_PART = re.compile(r"/\.{0,2}/")
# A leading slash, or a Windows drive.
_ABSOLUTE_START = re.compile(r"/|[A-Za-z]:/")
# FOLDER/__pycache__/NAME.TAG.pyc. After the tag may come pytest's version or an optimisation level.
_BYTECODE_CACHE = re.compile(
    r"(?P<folder>(?:.*/)?)__pycache__/(?P<name>[^/]+?)\.(?P<tag>(?!opt-)[a-z]+-?\d+)"
    r"(?:(?P<pytest>-pytest-[\w.+]+)|\.opt-(?P<level>\d{1,3}))?\.pyc",
    re.S | re.A,
)
# numba's .nbi and .nbc files, and a .pyc file that has an import hook's name for its optimisation level.
_TOOL_CACHE = r"(?sa)(?:.*/)?__pycache__/[^/]+\.(?:nb[ic]|opt-(?P<hook>[A-Za-z]{1,40})\w*\.pyc)"


def from_native(name: str) -> str:
    """Turn a name that the operating system gave into a path."""
    if NATIVE_IS_UTF8:
        return name
    return os.fsencode(name).decode("utf-8", "surrogateescape")


def to_native(path: str) -> str:
    """Turn a path into the name to give to the operating system."""
    if NATIVE_IS_UTF8:
        return path
    return os.fsdecode(path.encode("utf-8", "surrogateescape"))


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders above a path, nearest first, ending with the root."""
    while path:
        path = parent(path)
        yield path


def folders_above(file_paths: Iterable[str]) -> set[str]:
    """Return every folder that holds one of the paths, at any depth."""
    parents = set(map(parent, file_paths))
    folders = set(parents)
    for folder in parents:
        folders.update(ancestors(folder))
    return folders


def is_under(path: str, folder: str) -> bool:
    """Tell whether a path lies below a folder, at any depth. Every path lies below the root."""
    return not folder or path.startswith(f"{folder}/")


def nearest_enclosing(path: str, folders: Container[str]) -> str | None:
    """Return the nearest of the folders that is the path itself or lies above the path."""
    while path not in folders:
        if not path:
            return None
        path = path.rpartition("/")[0]
    return path


def select_under(sorted_paths: Sequence[str], folder: str) -> Sequence[str]:
    """Return the paths that lie below a folder, by binary search."""
    if not folder:
        return sorted_paths
    start = bisect_left(sorted_paths, f"{folder}/")
    # "0" is the character after "/".
    end = bisect_left(sorted_paths, f"{folder}0")
    return sorted_paths[start:end]


def depth(folder: str) -> int:
    """Count the parts of a folder's path. The root has none."""
    if not folder:
        return 0
    return folder.count("/") + 1


def relative(path: str, folder: str) -> str:
    """Remove a folder from the start of a path that lies below that folder."""
    return path[len(folder) + 1 :] if folder else path


def path_from(folder: str, real: str) -> str:
    """Return the way from a folder to a path, with `..` parts where needed. Both are absolute."""
    return posixpath.relpath(f"/{real}", f"/{folder}")


def normalise_name(name: str) -> str:
    """Return the path that a library caller means by a name such as `./a.so` or `lib\\a.so`."""
    return posixpath.normpath(name.replace("\\", "/"))


def is_normal(path: str) -> bool:
    """Tell whether a path is relative and has no empty, `.` or `..` part."""
    return _REDUNDANT_PART.search(f"/{path}/") is None


def is_absolute(path: str) -> bool:
    """Tell whether a path is absolute on POSIX or on Windows."""
    return _ABSOLUTE_START.match(path) is not None


def escapes(path: str) -> bool:
    """Tell whether a normalised path could name something outside the folder that it is resolved against."""
    return path == ".." or path.startswith("../") or is_absolute(path) or "\0" in path


def file_of_lock(path: str) -> str | None:
    """Return X for a lock file that is named X.lock, and None for any other path."""
    if path.endswith(".lock"):
        return path.removesuffix(".lock")
    return None


def is_cache_folder(path: str) -> bool:
    return base_name(path) == CACHE_FOLDER


def match_cache(path: str) -> re.Match[str] | None:
    """Split the path of a bytecode cache into the groups `folder`, `name`, `tag`, `pytest` and `level`.

    Only `__pycache__/NAME.TAG[.opt-N].pyc` is a cache. Python imports any other .pyc file without a source.
    """
    if not path.endswith(".pyc"):
        return None
    return _BYTECODE_CACHE.fullmatch(path)


def source_of_cache(path: str) -> str | None:
    """Return the path of a bytecode cache's source file, or None if the path is no cache."""
    cache = match_cache(path)
    if cache is None:
        return None
    return f"{cache['folder']}{cache['name']}.py"


def tool_of_cache(path: str) -> str | None:
    """Name the tool that keeps a cache at this path: numba, or an import hook such as typeguard.

    Python itself never loads such a cache.
    """
    if CACHE_FOLDER not in path:
        return None
    cache = re.fullmatch(_TOOL_CACHE, path)
    if cache is None:
        return None
    return cache["hook"] or "numba"
