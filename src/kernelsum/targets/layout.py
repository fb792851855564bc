"""Where an environment keeps its packages, and how far their rows may reach."""

import glob
import os
import posixpath
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelsum.core import paths
from kernelsum.errors import TargetError
from kernelsum.formats import conda, record

_SITE_NAMES = ("site-packages", "dist-packages")
_SITE_GLOBS = ("lib*/*/site-packages", "lib*/*/dist-packages", "[Ll]ib/site-packages")
_BELOW_PREFIX = re.compile(r"(?:/lib\w*/(?:python|pypy)[^/]*|/Lib|(?<=/Python3\d\d))/(?:site|dist)-packages$")
# pip --target writes rows for the home scheme, then moves everything into the one folder.
_HOME_SCHEME = "../../"


@dataclass(frozen=True)
class Layout:
    """`site` and `prefix` are real paths. `label` is site-packages as the user would write it."""

    label: str
    site: str
    prefix: str
    # A conda environment need not have Python.
    has_site: bool = True

    @cached_property
    def to_prefix(self) -> str:
        """The prefix as seen from site-packages."""
        return "/".join([".."] * (len(self._steps) - 1))

    @cached_property
    def _steps(self) -> list[tuple[str, str]]:
        """Each folder from site-packages up to the prefix, as seen from the prefix and from site-packages."""
        below = "" if self.is_flat else _posix(os.path.relpath(self.site, self.prefix))
        folders = [below, *paths.ancestors(below)]
        return [(paths.join(folder, ""), "../" * up) for up, folder in enumerate(folders)]

    @cached_property
    def makers(self) -> frozenset[str]:
        """The keys of pyvenv.cfg, among which uv and virtualenv leave their names."""
        location = os.path.join(self.prefix, "pyvenv.cfg")
        if not (os.path.isfile(location) and os.access(location, os.R_OK)):
            return frozenset()
        with open(location, encoding="utf-8", errors="replace") as file:
            return frozenset(re.findall(r"^\s*([\w-]+)\s*=", file.read(1 << 16), re.M))

    @property
    def is_flat(self) -> bool:
        return self.site == self.prefix

    def from_prefix(self, path: str) -> str | None:
        """The one name, seen from site-packages, of a path that is relative to the prefix."""
        if not paths.escapes(path):
            for folder, up in self._steps:
                if path.startswith(folder):
                    return up + path[len(folder) :]
        return None

    def from_site(self, path: str) -> str | None:
        """Where a RECORD row lies, or None if that is outside the prefix."""
        if not paths.escapes(path):
            return path
        if "\0" in path:
            return None
        moved = path.removeprefix(_HOME_SCHEME)
        if not paths.escapes(moved) and self._was_moved(path, moved):
            return moved
        place = posixpath.normpath(path if paths.is_absolute(path) else f"{_posix(self.site)}/{path}")
        prefix = _posix(os.path.join(self.prefix, ""))
        return self.from_prefix(place[len(prefix) :]) if place.startswith(prefix) else None

    def _was_moved(self, row: str, moved: str) -> bool:
        """A --target folder may be named like a prefix's site-packages, as in an AWS Lambda layer."""
        here, there = (os.path.lexists(os.path.join(self.site, path)) for path in (moved, row))
        return self.is_flat or (here and not there and not is_prefix(self.prefix))


def _posix(location: str) -> str:
    return location.replace(os.sep, "/")


def is_prefix(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "pyvenv.cfg")) or os.path.isdir(
        os.path.join(folder, conda.FOLDER)
    )


def is_site(folder: str, names: Sequence[str] | None = None) -> bool:
    """`names` saves listing the folder again."""
    if os.path.basename(os.path.realpath(folder)) in _SITE_NAMES:
        return True
    infos = [
        name
        for name in (os.listdir(folder) if names is None else names)
        if name.endswith(record.FOLDER_SUFFIX)
    ]
    return any(os.path.lexists(os.path.join(folder, info, "INSTALLER")) for info in infos)


def of_site(folder: str) -> Layout:
    site = os.path.realpath(folder)
    below = _BELOW_PREFIX.search(_posix(site))
    return Layout(folder, site, (site[: below.start()] or os.sep) if below else site)


def of_environment(folder: str) -> list[Layout]:
    """One layout for each real site-packages of a prefix, or for the folder itself."""
    if not os.path.isdir(folder):
        raise TargetError(f"the environment {folder} is not a folder; give its prefix or its site-packages")
    if not is_prefix(folder) and is_site(folder):
        return [of_site(folder)]
    sites = [
        os.path.join(folder, site) for pattern in _SITE_GLOBS for site in glob.glob(pattern, root_dir=folder)
    ]
    if layouts := _distinct(sorted(sites, key=lambda site: (os.path.islink(os.path.dirname(site)), site))):
        return layouts
    real = os.path.realpath(folder)
    return [Layout(folder, real, real, has_site=not is_prefix(folder))]


def of_running_python() -> list[Layout]:
    """In import order. The working folder counts only if something was installed into it."""
    return _distinct(
        [
            folder
            for folder in sys.path
            if os.path.isdir(folder) and os.access(folder, os.R_OK) and is_site(folder)
        ]
    )


def _distinct(sites: list[str]) -> list[Layout]:
    layouts: dict[str, Layout] = {}
    for layout in map(of_site, filter(os.path.isdir, sites)):
        layouts.setdefault(layout.site, layout)
    return list(layouts.values())
