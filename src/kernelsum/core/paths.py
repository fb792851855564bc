"""Paths inside a tree: POSIX strings, with "" for the tree's root."""

import os
import posixpath
import re
import sys
from bisect import bisect_left
from collections.abc import Container, Iterator, Sequence

_REDUNDANT = re.compile(r"/\.{0,2}/")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# Paths are spelt in UTF-8 whatever the locale, so that a listed name means the same bytes everywhere.
NATIVE_IS_UTF8 = sys.getfilesystemencoding() == "utf-8"


def from_native(name: str) -> str:
    return name if NATIVE_IS_UTF8 else os.fsencode(name).decode("utf-8", "surrogateescape")


def to_native(path: str) -> str:
    return path if NATIVE_IS_UTF8 else os.fsdecode(path.encode("utf-8", "surrogateescape"))


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def ancestors(path: str) -> Iterator[str]:
    """The folders above a path, nearest first, ending with the root."""
    while path:
        path = parent(path)
        yield path


def is_under(path: str, folder: str) -> bool:
    return not folder or path.startswith(f"{folder}/")


def enclosing(path: str, folders: Container[str]) -> str | None:
    """The nearest of the folders that is the path or lies above it."""
    while path not in folders:
        if not path:
            return None
        path = path.rpartition("/")[0]
    return path


def under(ordered: Sequence[str], folder: str) -> Sequence[str]:
    """Those of some sorted paths that lie under a folder."""
    # "0" is the character after "/".
    return (
        ordered[bisect_left(ordered, f"{folder}/") : bisect_left(ordered, f"{folder}0")]
        if folder
        else ordered
    )


def depth(folder: str) -> int:
    return folder.count("/") + bool(folder)


def relative(path: str, folder: str) -> str:
    """A path that is under a folder, as seen from that folder."""
    return path[len(folder) + 1 :] if folder else path


def seen_from(folder: str, real: str) -> str:
    """One absolute POSIX path, relative to another."""
    return posixpath.relpath(f"/{real}", f"/{folder}")


def as_asked(name: str) -> str:
    """The path that a loader means by a name that is not listed as it stands."""
    return posixpath.normpath(name.replace("\\", "/"))


def is_normal(path: str) -> bool:
    """Whether it is relative and has no empty, `.` or `..` part."""
    return _REDUNDANT.search(f"/{path}/") is None


def is_absolute(path: str) -> bool:
    return _ABSOLUTE.match(path) is not None


def escapes(path: str) -> bool:
    """Whether a normalised path could name something outside the folder it is resolved against."""
    return path == ".." or path.startswith("../") or is_absolute(path) or "\0" in path


def locked_by(path: str) -> str | None:
    """X, for a lock file that is named X.lock."""
    return path[:-5] if path.endswith(".lock") else None


# Which paths are Python's bytecode caches.


CACHE_FOLDER = "__pycache__"

_CACHE = re.compile(
    r"(?P<folder>(?:.*/)?)__pycache__/(?P<name>[^/]+?)\.(?P<tag>(?!opt-)[a-z]+-?\d+)"
    r"(?:(?P<pytest>-pytest-[\w.+]+)|\.opt-(?P<level>\d{1,3}))?\.pyc",
    re.S | re.A,
)
_OF_A_TOOL = re.compile(
    r"(?:.*/)?__pycache__/[^/]+\.(?:nb[ic]|opt-(?P<hook>[A-Za-z]{1,40})\w*\.pyc)", re.S | re.A
)


def match_cache(path: str) -> re.Match[str] | None:
    """Only `__pycache__/NAME.TAG[.opt-N].pyc` is a cache: Python imports any other .pyc as it stands."""
    return _CACHE.fullmatch(path) if path.endswith(".pyc") else None


def source_of_cache(path: str) -> str | None:
    cache = match_cache(path)
    return f"{cache['folder']}{cache['name']}.py" if cache else None


def tool_of_cache(path: str) -> str | None:
    """The tool whose own cache this is: numba, or an import hook such as typeguard. Python never loads it."""
    found = _OF_A_TOOL.fullmatch(path) if CACHE_FOLDER in path else None
    return found and (found["hook"] or "numba")


def is_cache_folder(path: str) -> bool:
    return base_name(path) == CACHE_FOLDER
