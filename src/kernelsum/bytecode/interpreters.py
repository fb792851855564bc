"""Find the Pythons that the user's machine offers, by name alone. The target has no say in which."""

import os
import re
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelsum.bytecode.caches import OLD_PYTESTS

_TAG = re.compile(r"(cpython-|pypy)(\d)(\d{1,3})")
_RELEASE = re.compile(r"\d\.\d{1,3}(\.\d{1,3}[\w.]{0,20})?", re.A)


def release(recorded: str | None) -> str | None:
    """A recorded version as a child would spell it, or None if it is no version."""
    spelt = (recorded or "").strip().removesuffix("+").removesuffix(".final.0")
    return spelt if _RELEASE.fullmatch(spelt) else None


def is_release(version: str, recorded: str) -> bool:
    """A record of "3.11" fits every 3.11."""
    return f"{version}.".startswith(f"{recorded}.")


def minor(tag: str) -> str | None:
    """The version in a tag, such as 3.11."""
    return f"{parts[2]}.{parts[3]}" if (parts := _TAG.fullmatch(tag)) else None


def command(tag: str) -> str | None:
    """What the interpreter that writes a tag is usually called."""
    return (version := minor(tag)) and ("pypy" if tag.startswith("pypy") else "python") + version


def offered(tag: str, recorded: str | None, off_limits: Iterable[str]) -> list[str]:
    """The real paths of those that look as if they have the tag, with the likeliest first."""
    if not (name := command(tag)):
        return []
    forbidden = Forbidden(off_limits)
    found: dict[str, None] = {}
    for folder in _folders():
        for place in _executables(folder, name):
            if not os.path.isfile(place) or forbidden.is_crossed_by(place):
                continue
            # The real path leaves behind any venv that links to it, and with that its pyvenv.cfg.
            real = Path(os.path.realpath(place))
            library = os.path.join(real.parent.parent, "lib", name)
            if _stands_alone(Path(place), real) and not forbidden.is_crossed_by(library):
                found[str(real)] = None
    return sorted(found, key=lambda place: not (recorded and recorded in place))


def _folders() -> Iterator[str]:
    home, variable = os.path.expanduser("~"), os.environ.get
    data = variable("APPDATA" if os.name == "nt" else "XDG_DATA_HOME") or f"{home}/.local/share"
    pyenv = variable("PYENV_ROOT") or f"{home}/.pyenv"
    folders = variable("PATH", "").split(os.pathsep)
    for installs in (variable("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python", f"{pyenv}/versions"):
        with suppress(OSError):
            names = sorted(os.listdir(installs))
            folders += [os.path.join(installs, name, "" if os.name == "nt" else "bin") for name in names]
    # A relative entry means the working folder, which may be anyone's.
    return filter(os.path.isabs, folders)


def _executables(folder: str, name: str) -> list[str]:
    if os.name == "nt":  # pragma: no cover
        has_version = os.path.isfile(os.path.join(folder, f"{name.replace('.', '')}.dll"))
        return [os.path.join(folder, "python.exe")] if has_version else []
    return [os.path.join(folder, name), os.path.join(folder, f"{name}t")]


def _stands_alone(place: Path, real: Path) -> bool:
    """A shim lets the working folder choose what runs, and a pyvenv.cfg chooses the standard library."""
    is_shim = "shims" in (place.parent.name, real.parent.name)
    return not is_shim and not any(os.path.lexists(up / "pyvenv.cfg") for up in real.parents[:2])


class Forbidden:
    """Folders known by identity, so that no other spelling of them gets past."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._identities = {identity for folder in folders if (identity := _identity(folder))}

    def is_crossed_by(self, path: str) -> bool:
        """Whether an absolute path lies in one of them, or follows a link that does."""
        # From the root down, so that no link of the target's is ever followed.
        for step in reversed((Path(path), *Path(path).parents)):
            # A step that leads nowhere has no identity, so a loop of links is never followed.
            if not (identity := _identity(step)):
                continue
            if identity in self._identities:
                return True
            with suppress(OSError):
                if self.is_crossed_by(os.path.join(step.parent, os.readlink(step))):
                    return True
        return False


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


# The pytest that kernelsum's own Python has, which is the only one that a child may import.


class OwnPytest(NamedTuple):
    version: str = ""
    # Where a child finds it and what it needs.
    folders: tuple[str, ...] = ()


def find_own_pytest(off_limits: Iterable[str]) -> OwnPytest:
    from importlib.metadata import distributions

    # What kernelsum runs from is trusted already, even if it is the target.
    sites = (*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[2]))
    own = {os.path.realpath(folder) for folder in sites}
    # A child has a standard library of its own.
    unwanted = {os.path.realpath(os.curdir), os.path.realpath(os.path.dirname(os.__file__))}
    forbidden = Forbidden(off_limits)
    folders = []
    for entry in sys.path:
        real = os.path.realpath(entry)
        if real in own or (
            os.path.isabs(entry) and real not in unwanted and not forbidden.is_crossed_by(entry)
        ):
            folders.append(real)
    versions = (found.version for found in distributions(name="pytest", path=folders))
    version = next(versions, "")
    return OwnPytest("" if version.startswith(OLD_PYTESTS) else version, tuple(folders))
