"""Which paths are Python's bytecode caches."""

import re

from kernelsum.core import paths

FOLDER = "__pycache__"

_CACHE = re.compile(
    r"(?P<folder>(?:.*/)?)__pycache__/(?P<name>[^/]+?)\.(?P<tag>(?!opt-)[a-z]+-?\d+)"
    r"(?:(?P<pytest>-pytest-[\w.+]+)|\.opt-(?P<level>\d{1,3}))?\.pyc",
    re.S | re.A,
)
_OF_A_TOOL = re.compile(
    r"(?:.*/)?__pycache__/[^/]+\.(?:nb[ic]|opt-(?P<hook>[A-Za-z]{1,40})\w*\.pyc)", re.S | re.A
)


def match(path: str) -> re.Match[str] | None:
    """Only `__pycache__/NAME.TAG[.opt-N].pyc` is a cache: Python imports any other .pyc as it stands."""
    return _CACHE.fullmatch(path) if path.endswith(".pyc") else None


def source_of(path: str) -> str | None:
    cache = match(path)
    return f"{cache['folder']}{cache['name']}.py" if cache else None


def tool_of(path: str) -> str | None:
    """The tool whose own cache this is: numba, or an import hook such as typeguard. Python never loads it."""
    found = _OF_A_TOOL.fullmatch(path) if FOLDER in path else None
    return found and (found["hook"] or "numba")


def is_folder(path: str) -> bool:
    return paths.base_name(path) == FOLDER
