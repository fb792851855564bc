"""The exemptions for the files that a process has mapped as code.

No manifest covers the system, the driver or the interpreter, so their libraries pass in silence. A library
that stands in for an installed one is reported before these rules are asked.
"""

import posixpath
import re
from collections.abc import Sequence
from functools import cached_property

from kernelsum.core import paths
from kernelsum.targets.environments import layout
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import DEBIAN_SITE
from kernelsum.trees.base import Tree

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*[a-z]?")
# Where systems, GPU drivers and container runtimes keep their programs and libraries.
_SYSTEM_FOLDER = re.compile(
    r"""
      (?:/usr)? / (?: lib[^/]* | s?bin ) /
    | /usr/local / (?: lib(?:64)? | nvidia | cuda(?:-[^/]+)? ) /
    | /opt / (?: rocm(?:-[^/]+)? | amdgpu ) /
    | /run / (?: nvidia | opengl-driver ) /
    | /nix/store/
    | /\.singularity\.d/libs/
    """,
    re.VERBOSE,
)
_LOADER_CONFIGURATION = "etc/ld.so.conf"
_CONFIGURATION_BYTES = 1 << 16
_LINKER_FOLDERS = frozenset({"stubs", "sysroot"})


def is_python(executable: str) -> bool:
    """Tell whether a program is named like a Python interpreter."""
    return _PYTHON.fullmatch(paths.base_name(executable)) is not None


def is_system_folder(folder: str) -> bool:
    """Tell whether a folder is one of the usual places of a system's libraries, or lies below one."""
    return _SYSTEM_FOLDER.match(f"{folder}/") is not None


def is_only_for_linking(installed_path: str) -> bool:
    """Tell whether an installed library is only there to link against. The system's copy is meant to win."""
    return not _LINKER_FOLDERS.isdisjoint(installed_path.split("/"))


class SystemFiles:
    """The paths at which a process finds the files of the system, the driver and the interpreter."""

    def __init__(self, root: Tree, executable: str, schemes: Sequence[Scheme]) -> None:
        self._root = root
        self._executable = executable
        self._schemes = schemes

    def __contains__(self, path: str) -> bool:
        """Tell whether a path is the system's, the driver's or the interpreter's."""
        if paths.is_under(path, DEBIAN_SITE):
            return True
        # What pip installs is never the system's, even below /usr/lib.
        if not set(layout.SITE_NAMES).isdisjoint(path.split("/")):
            return False
        if is_system_folder(paths.parent(path)) or path.startswith(self._interpreter_folders):
            return True
        if path == self._executable and is_python(path):
            return True
        return paths.parent(path) in self._loader_folders

    @cached_property
    def _interpreter_folders(self) -> tuple[str, ...]:
        """Return the folders of the interpreter's own libraries and extension modules."""
        executable = self._executable
        if not is_python(executable):
            return ()
        programs = [paths.parent(executable)]
        for scheme in self._schemes:
            # A virtual environment may have a copy of the interpreter, which uses the original's libraries.
            if paths.is_under(executable, scheme.prefix):
                programs.append(scheme.configuration.get("home", ""))
        folders = []
        for folder in filter(None, programs):
            prefix = self._root.at(folder).real("..")
            folders += [posixpath.join(prefix, "lib/"), posixpath.join(prefix, "lib64/")]
        return tuple(folders)

    @cached_property
    def _loader_folders(self) -> set[str]:
        """Return the folders in which the system has told its loader to look for libraries."""
        files = [_LOADER_CONFIGURATION, *self._root.children(f"{_LOADER_CONFIGURATION}.d")]
        folders = set()
        for _, data in self._root.read(self._root.status(files), _CONFIGURATION_BYTES):
            if isinstance(data, bytes):
                for folder in re.findall(r"^\s*/([^\s#]+)", data.decode("utf-8", "replace"), re.MULTILINE):
                    folders.add(self._root.real(folder))
        return folders
