"""Find the Pythons and the pytest that a child may run. The target has no say in which they are."""

import os
import re
import site
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelsum import formats
from kernelsum.bytecode.caches import OLD_PYTESTS
from kernelsum.bytecode.request import BytecodeRequest
from kernelsum.formats import record
from kernelsum.trees import is_named_as_an_archive

_TAG = re.compile(r"(?:cpython-|pypy)(?P<major>\d)(?P<minor>\d{1,3})")
_OLDEST_CHILD = (3, 9)
_VERSION = re.compile(r"\d\.\d{1,3}(\.\d{1,3}[\w.]{0,20})?", re.A)


class OwnPytest(NamedTuple):
    """The pytest of kernelsum's own Python, which is the only one that a child may import."""

    # Empty if there is no pytest whose caches can be checked.
    version: str = ""
    # Where a child finds pytest and its dependencies.
    folders: tuple[str, ...] = ()


class _ForbiddenFolders:
    """Folders from which nothing may run. They are known by inode, so no other spelling gets past."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._identities = {_file_identity(folder) for folder in folders} - {None}

    def is_crossed_by(self, path: str) -> bool:
        """Tell whether an absolute path lies in a forbidden folder, or follows a link that does."""
        # Go from the root down, so that no link of the target's is ever followed.
        for step in reversed((Path(path), *Path(path).parents)):
            identity = _file_identity(step)
            # A step that leads nowhere has no identity, so a loop of links is never followed.
            if identity is None:
                continue
            if identity in self._identities:
                return True
            try:
                link_text = os.readlink(step)
            except OSError:
                continue
            if self.is_crossed_by(os.path.join(step.parent, link_text)):
                return True
        return False


def forbidden_paths(request: BytecodeRequest) -> list[str]:
    """Return the paths from which nothing may run: the target's, and those of all that the run names.

    Later targets have not been opened yet, so a manifest stands for every folder that it may describe.
    """
    forbidden = list(request.off_limits)
    for location in request.named:
        path = Path(os.path.abspath(location))
        forbidden.append(location)
        if path.name.endswith(record.FOLDER_SUFFIX):
            forbidden.append(str(path.parent))
        if os.path.isdir(location) or is_named_as_an_archive(path.name):
            continue
        forbidden.append(os.path.dirname(location) or os.curdir)
        for definition in formats.READERS.values():
            root = definition.root_of(path.as_posix())
            if root:
                forbidden.append(root)
    return forbidden


def find_pythons(tag: str, recorded_version: str | None, off_limits: Iterable[str]) -> list[str]:
    """Return the real paths of this machine's interpreters whose names fit a tag, the likeliest first."""
    name = command_name(tag)
    if name is None:
        return []
    forbidden = _ForbiddenFolders(off_limits)
    pythons: list[str] = []
    for folder in _search_folders():
        for executable in _executables(folder, name):
            is_program = os.path.isfile(executable) and os.access(executable, os.X_OK)
            if not is_program or forbidden.is_crossed_by(executable):
                continue
            # The real path leaves behind any venv that links to the interpreter, and so its pyvenv.cfg.
            real_path = Path(os.path.realpath(executable))
            library = os.path.join(real_path.parent.parent, "lib", name)
            if _is_self_contained(Path(executable), real_path) and not forbidden.is_crossed_by(library):
                pythons.append(str(real_path))
    pythons = list(dict.fromkeys(pythons))
    if recorded_version:
        # uv and pyenv put the version in the path.
        pythons.sort(key=lambda python: recorded_version not in python)
    return pythons


def _search_folders() -> list[str]:
    """Return the folders on PATH, and then those of the Pythons that uv and pyenv have installed."""
    home = os.path.expanduser("~")
    data_variable = "APPDATA" if os.name == "nt" else "XDG_DATA_HOME"
    data_folder = os.environ.get(data_variable) or f"{home}/.local/share"
    uv_pythons = os.environ.get("UV_PYTHON_INSTALL_DIR") or f"{data_folder}/uv/python"
    pyenv_root = os.environ.get("PYENV_ROOT") or f"{home}/.pyenv"
    programs = "" if os.name == "nt" else "bin"
    folders = os.environ.get("PATH", "").split(os.pathsep)
    for parent in (uv_pythons, f"{pyenv_root}/versions"):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            folders += [os.path.join(parent, name, programs) for name in sorted(os.listdir(parent))]
    # A relative entry means the working folder, which may be anyone's.
    return [folder for folder in folders if os.path.isabs(folder)]


def _executables(folder: str, name: str) -> list[str]:
    """Return the paths at which a folder may have the named interpreter, or its free-threaded build."""
    if os.name == "nt":  # pragma: no cover
        has_version = os.path.isfile(os.path.join(folder, f"{name.replace('.', '')}.dll"))
        return [os.path.join(folder, "python.exe")] if has_version else []
    return [os.path.join(folder, name), os.path.join(folder, f"{name}t")]


def _is_self_contained(executable: Path, real_path: Path) -> bool:
    """Tell whether an interpreter is neither a shim nor part of a venv.

    A shim lets the working folder choose what runs, and a pyvenv.cfg chooses the standard library.
    """
    if "shims" in (executable.parent.name, real_path.parent.name):
        return False
    return not any(os.path.lexists(folder / "pyvenv.cfg") for folder in real_path.parents[:2])


def find_own_pytest(off_limits: Iterable[str]) -> OwnPytest:
    """Find pytest in the entries of sys.path that a child may import from."""
    from importlib.metadata import distributions

    folders = _trusted_import_folders(off_limits)
    versions = (distribution.version for distribution in distributions(name="pytest", path=folders))
    version = next(versions, "")
    if version.startswith(OLD_PYTESTS):
        version = ""
    return OwnPytest(version, tuple(folders))


def _trusted_import_folders(off_limits: Iterable[str]) -> list[str]:
    """Return the real paths of the entries of sys.path that the target cannot have supplied."""
    # What kernelsum runs from is trusted already, even if it is the target.
    sites = (*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[2]))
    trusted = {os.path.realpath(folder) for folder in sites}
    # The working folder may be anyone's, and a child has a standard library of its own.
    unwanted = {os.path.realpath(os.curdir), os.path.realpath(os.path.dirname(os.__file__))}
    forbidden = _ForbiddenFolders(off_limits)
    folders = []
    for entry in sys.path:
        real_path = os.path.realpath(entry)
        is_candidate = os.path.isabs(entry) and real_path not in unwanted
        if real_path in trusted or (is_candidate and not forbidden.is_crossed_by(entry)):
            folders.append(real_path)
    return folders


def _file_identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino


def normalise_version(recorded_version: str | None) -> str | None:
    """Return a recorded version as a child would spell it, or None if the text is not a version."""
    version = (recorded_version or "").strip().removesuffix("+").removesuffix(".final.0")
    return version if _VERSION.fullmatch(version) else None


def version_fits(version: str, wanted: str) -> bool:
    """Tell whether a version is `wanted` or a release of it, as 3.11.7 is of 3.11."""
    return f"{version}.".startswith(f"{wanted}.")


def version_of_tag(tag: str) -> str | None:
    """Return the version in a cache tag, such as 3.11, or None for an unknown kind of tag."""
    parts = _TAG.fullmatch(tag)
    if parts is None:
        return None
    return f"{parts['major']}.{parts['minor']}"


def is_too_old(tag: str) -> bool:
    """Tell whether the Python that writes a tag cannot run the child's script."""
    parts = _TAG.fullmatch(tag)
    return parts is not None and (int(parts["major"]), int(parts["minor"])) < _OLDEST_CHILD


def command_name(tag: str) -> str | None:
    """Return the usual name of the interpreter that writes a tag, such as python3.11."""
    version = version_of_tag(tag)
    if version is None:
        return None
    implementation = "pypy" if tag.startswith("pypy") else "python"
    return implementation + version
