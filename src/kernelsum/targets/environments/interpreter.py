"""Follow what chooses an environment's Python: pyvenv.cfg, `bin/python`, and the shebangs of scripts.

What lies outside the environment is not proved, be it the interpreter or the system's packages. But none of
these files may lead to something unchecked inside it, and a script may name only the environment's Python.
"""

import posixpath
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from kernelsum.core import paths
from kernelsum.targets.environments import layout
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import Distribution
from kernelsum.targets.target import PathStatus
from kernelsum.trees.base import FOLDERS, Node

if TYPE_CHECKING:
    from kernelsum.targets.environments.shebangs import Shebang

NAME = re.compile(r"(?:python|pypy|\U0001d70bthon)[\d.]*[tw]?(?:\.exe)?")

# Python finds its standard library through `home`, and tools that make environments act on the others.
_PATH_KEYS = ("home", "base-prefix", "base-exec-prefix", "base-executable", "extends-environment")
# Python's two readers of pyvenv.cfg disagree on which of these end a line.
_CONTROL_CHARACTER = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f]")
# Where a path in these folders leads depends on the process that follows it.
_FOLDERS_OF_A_PROCESS = ("/proc/", "/dev/fd/")
_LARGEST_INTERPRETER = 64 << 20

_UNREADABLE = PathStatus("uncovered-if-anchored", "chooses the environment's Python, and cannot be read")
_AMBIGUOUS = PathStatus("uncovered", "is too long or has control characters, so Python may read it otherwise")
_NO_HOME = PathStatus("uncovered", "does not set home, which venv, virtualenv and uv all do")
_NO_VENV = PathStatus(
    "uncovered-if-anchored",
    "leads to a Python that will not use this environment, since pyvenv.cfg is absent",
)
_DEPENDS_ON_PROCESS = PathStatus("uncovered", "leads to a place that depends on the process that follows it")
_NO_ORIGINAL = PathStatus(
    "uncovered-if-anchored", "is no link, and pyvenv.cfg names no Python that it could be compared with"
)
_NO_COPY = PathStatus("uncovered", "is neither a link to nor a copy of the Python that pyvenv.cfg names")


class Interpreter:
    """The files of a prefix that choose its Python. A method returns None where it finds no fault."""

    def __init__(self, scheme: Scheme, distributions: Sequence[Distribution]) -> None:
        self._scheme = scheme
        self._tree = scheme.tree
        self._distributions = distributions

    def fault_of_configuration(self) -> PathStatus | None:
        """Say why pyvenv.cfg could make Python load something that was not checked."""
        text = self._scheme.configuration_text
        if text is None:
            return _UNREADABLE
        if len(text) > layout.LONGEST_CONFIGURATION or _CONTROL_CHARACTER.search(text):
            return _AMBIGUOUS
        # One of Python's readers takes a key's first value and the other its last, so every line counts.
        for key, value in layout.parse_configuration(text):
            if key in _PATH_KEYS and not self._is_checked_place(value):
                message = f"sets {key} to {value!r}, which can make Python load files that were not checked"
                return PathStatus("uncovered", message)
        if "home" not in self._scheme.configuration:
            return _NO_HOME
        return None

    def fault_of_program(self, path: str) -> PathStatus | None:
        """Say why a file that is named like `bin/python` could run something that was not checked."""
        scheme = self._scheme
        # On Windows this is a small program of the tool that made the environment, and nothing records it.
        if scheme.is_windows:
            return None
        link_text = self._tree.link_text(path)
        if link_text is None:
            return self._fault_of_copy(path)
        if _is_in_a_process(posixpath.join(scheme.real_of(scheme.scripts), link_text)):
            return _DEPENDS_ON_PROCESS
        destination = scheme.from_real(self._tree.real(path))
        if destination is None:
            return None if self._is_found_by_python() else _NO_VENV
        if destination in self._verified:
            return None
        # Another name of the interpreter is judged by itself, if it is there.
        if paths.parent(destination) == scheme.scripts and NAME.fullmatch(paths.base_name(destination)):
            return None
        name = scheme.relative_to_prefix(destination)
        return PathStatus(
            "uncovered", f"leads to {name} in the environment, which no record has a digest for"
        )

    def _is_found_by_python(self) -> bool:
        """Tell whether a Python outside the prefix would use the site. Debian's needs no pyvenv.cfg."""
        scheme = self._scheme
        return scheme.is_debian_local or self._tree.node(scheme.venv_file) is Node.FILE

    @cached_property
    def _verified(self) -> set[str]:
        """Return the paths that are checked against a digest. Beside a wheel, a record's rows are not."""
        verified: set[str] = set()
        for distribution in self._distributions:
            if distribution.reference_manifest:
                verified.update(entry.path for entry in distribution.reference_manifest.files if entry.digest)
        return verified

    def _is_checked_place(self, value: str) -> bool:
        """Tell whether a path in pyvenv.cfg leads to a verified Python, or else may leave the prefix."""
        scheme = self._scheme
        place = _fixed_path(scheme, value)
        if place is None:
            return False
        real = _real_path(scheme, place)
        # Python searches the folders above the path as it is written, and then follows links.
        for candidate in (posixpath.normpath(place), real):
            if candidate == scheme.prefix or scheme.from_real(candidate) is not None:
                choices = [real, f"{real}/python", f"{real}/bin/python"]
                return any(scheme.from_real(choice) in self._verified for choice in choices)
        # A verified Python, such as conda's, would give up its verified standard library for that one.
        return scheme.from_real(self._tree.real(f"{scheme.scripts}/python")) not in self._verified

    def _fault_of_copy(self, path: str) -> PathStatus | None:
        if not self._originals:
            return _NO_ORIGINAL
        try:
            content = self._tree.head(path, _LARGEST_INTERPRETER + 1)
        except OSError:
            return _UNREADABLE
        return None if content in self._originals else _NO_COPY

    @cached_property
    def _originals(self) -> set[bytes]:
        """Read the interpreters in the folder that `home` names, one of which `venv --copies` copies."""
        home = _fixed_path(self._scheme, self._scheme.configuration.get("home", ""))
        if home is None:
            return set()
        folder = self._tree.at(home)
        by_real_path = {folder.real(name): name for name in folder.children("") if NAME.fullmatch(name)}
        contents = folder.read(folder.status(by_real_path.values()), _LARGEST_INTERPRETER)
        return {content for _, content in contents if isinstance(content, bytes)}


class ShebangJudge:
    """The judge of which Python the scripts of one site may name."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._tree = scheme.tree
        # For each name beside `python` that has been read, whether it has the same bytes.
        self._copies: dict[str, bool] = {}

    def is_only_a_path(self, shebang: Shebang) -> bool:
        """Tell whether a shebang does no more than name an interpreter.

        pip writes any path as it is, even one that the shell would act on. Such text passes only where it
        spells a real place, since it could otherwise be a command that merely ends like a path.
        """
        if shebang.is_literal:
            return True
        folder = paths.parent(shebang.interpreter)
        if not folder.startswith("/"):
            return False
        if folder == self._scheme.real_of(self._scheme.scripts):
            return True
        if _real_path(self._scheme, folder) == folder and self._node_at(shebang.interpreter) is Node.FILE:
            return True
        # A `#!` line with a blank in it runs nothing, unless the part before the blank is a program.
        program = shebang.program_before_blank
        if program is None or not paths.is_normal(folder[1:]):
            return False
        return self._node_at(program) in (None, *FOLDERS)

    def doubt_about(self, script: str, shebang: Shebang) -> str | None:
        """Say why a script with the right content could still run something else, or return None."""
        if self._tree.link_text(script) is not None:
            return "is a link, so Python would import modules from the folder that it leads to"
        if self._has_own_python:
            if not self._names_own_python(shebang):
                return f"is run by {shebang.interpreter}, which is not this environment's own Python"
        elif not shebang.is_literal and self._node_at(shebang.interpreter) is not Node.FILE:
            return f"is run by {shebang.interpreter}, which has a blank in it and is not there"
        return None

    @cached_property
    def _has_own_python(self) -> bool:
        """Tell whether this is a virtual or conda environment. Any Python may use another kind of site."""
        return layout.is_prefix(self._tree, self._scheme.to_prefix)

    def _names_own_python(self, shebang: Shebang) -> bool:
        scheme = self._scheme
        if shebang.is_beside_script:
            is_in_place = self._tree.real(scheme.scripts) == scheme.real_of(scheme.scripts)
            return is_in_place and self._is_same_python(shebang.interpreter)
        path = _fixed_path(scheme, shebang.interpreter)
        if path is None:
            return False
        folder, name = posixpath.split(path)
        if scheme.is_windows:
            own_folders = (scheme.prefix.lower(), scheme.real_of(scheme.scripts).lower())
            return _real_path(scheme, folder).lower() in own_folders
        # Python looks for pyvenv.cfg above the path as it is written, so a link to `bin` alone will not do.
        prefix, folder_name = posixpath.split(folder)
        spellings = {prefix, posixpath.normpath(prefix)}
        if folder_name != "bin" or any(_real_path(scheme, place) != scheme.prefix for place in spellings):
            return False
        return self._is_same_python(name)

    def _is_same_python(self, name: str) -> bool:
        """Tell whether a name beside `python` is that program, a copy of it, or nothing that could run."""
        named, usual = f"{self._scheme.scripts}/{name}", f"{self._scheme.scripts}/python"
        if self._tree.real(named) == self._tree.real(usual) or self._tree.node(named) is None:
            return True
        if name not in self._copies:
            contents = [content for _, content in self._tree.read([named, usual], _LARGEST_INTERPRETER)]
            self._copies[name] = contents[0] == contents[1]
        return self._copies[name]

    def _node_at(self, absolute: str) -> Node | None:
        return self._tree.at("/").node(absolute.lstrip("/"))


def _real_path(scheme: Scheme, absolute: str) -> str:
    """Follow the links in an absolute path. A Windows path leads nowhere on another system."""
    if scheme.prefix.startswith("/") and not absolute.startswith("/"):
        return absolute
    return scheme.tree.at(absolute).real("")


def _fixed_path(scheme: Scheme, text: str) -> str | None:
    """Return a path with forward slashes, or None if where it leads depends on who follows it."""
    if "\0" in text:
        return None
    if scheme.is_windows:
        path = text.replace("\\", "/")
        return path if paths.is_absolute(path) else None
    if not text.startswith("/") or _is_in_a_process(text):
        return None
    return text


def _is_in_a_process(absolute: str) -> bool:
    # `normpath` keeps two leading slashes.
    normal = "/" + posixpath.normpath(absolute).lstrip("/")
    return normal.startswith(_FOLDERS_OF_A_PROCESS)
