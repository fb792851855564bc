"""Where an environment keeps its packages, and how far their rows may reach."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from kernelsum.core import paths
from kernelsum.errors import TargetError
from kernelsum.targets.environment import markers
from kernelsum.trees.base import FOLDERS, Tree

# The last form is a user's site on Windows, such as Python313t or Python313-arm64.
_BELOW_PREFIX = re.compile(
    r"/((?:lib\w*/(?:python|pypy)[^/]*|Lib|Python3\d+t?(?:-\w+)?)/(?:site|dist)-packages)$"
)
# pip --target writes rows for the home scheme, then moves everything into the one folder.
_HOME_SCHEME = "../../"
_CONFIGURATION_BYTES = 1 << 16


class Scheme:
    """`tree` has its root at site-packages, or at the prefix of an environment that has none."""

    def __init__(self, folder: Tree, *, has_site: bool = True) -> None:
        self.has_site = has_site
        self.site = folder.real("")
        below = _BELOW_PREFIX.search(self.site) if has_site else None
        self.prefix = (self.site[: below.start()] or "/") if below else self.site
        folders = [below[1], *paths.ancestors(below[1])] if below else [""]
        # Each folder from site-packages up to the prefix, as seen from the prefix and from site-packages.
        self.steps = [(paths.join(folder, ""), "../" * up) for up, folder in enumerate(folders)]
        self.to_prefix = self.steps[-1][1].rstrip("/")
        self.tree = folder.at("", reach=self.to_prefix)

    @cached_property
    def configuration(self) -> Mapping[str, str]:
        """pyvenv.cfg, where uv and virtualenv leave their names among the keys."""
        try:
            data = self.tree.head(paths.join(self.to_prefix, markers.VENV_FILE), _CONFIGURATION_BYTES)
        except OSError:
            return {}
        return dict(
            re.findall(r"^[ \t]*([\w-]+)[ \t]*=[ \t]*(\S*)", data.decode("utf-8-sig", "replace"), re.M)
        )

    @cached_property
    def scripts(self) -> str:
        """The folder for launchers."""
        on_windows = [paths.join(self.to_prefix, "Scripts"), *(["../Scripts"] if self.to_prefix else [])]
        return next(iter(self.tree.look(on_windows)), paths.join(self.to_prefix, "bin"))

    def from_prefix(self, path: str) -> str | None:
        """The one name, seen from site-packages, of a path that is relative to the prefix."""
        if not paths.escapes(path):
            for folder, up in self.steps:
                if path.startswith(folder):
                    return up + path[len(folder) :]
        return None

    def from_real(self, real: str) -> str | None:
        prefix = posixpath.join(self.prefix, "")
        return self.from_prefix(real[len(prefix) :]) if real.startswith(prefix) else None

    def real_of(self, path: str) -> str:
        """Without following links."""
        return posixpath.normpath(posixpath.join(self.site, path))

    def in_prefix(self, path: str) -> str:
        """A path as seen from the prefix."""
        return self.real_of(path)[len(posixpath.join(self.prefix, "")) :]

    def from_site(self, path: str) -> str | None:
        """Where a RECORD row lies, or None if that is outside the prefix."""
        if not paths.escapes(path):
            return path
        if "\0" in path:
            return None
        moved = path.removeprefix(_HOME_SCHEME)
        if not paths.escapes(moved) and self._was_moved(path, moved):
            return moved
        return self.from_real(path if paths.is_absolute(path) else self.real_of(path))

    def _was_moved(self, row: str, moved: str) -> bool:
        """A --target folder may be named like a prefix's site-packages, as in an AWS Lambda layer."""
        if not self.to_prefix:
            return True
        return self.tree.look([moved, row]).keys() == {moved} and not markers.is_prefix(
            self.tree, self.to_prefix
        )


def is_where_python_looks(real: str) -> bool:
    """Whether a folder is named as the site-packages of some prefix."""
    return _BELOW_PREFIX.search(real) is not None


def of_environment(folder: Tree) -> list[Scheme]:
    """One for each real site-packages of a prefix, or one for the folder itself."""
    if folder.node("") not in FOLDERS:
        raise TargetError(
            f"the environment {folder.location} is not a folder; give its prefix or its site-packages"
        )
    is_prefix = markers.is_prefix(folder)
    if not is_prefix and markers.is_site(folder):
        return [Scheme(folder)]
    libraries = [n for n, node in folder.children("").items() if node in FOLDERS and n[:3] in ("lib", "Lib")]
    inner = [path for path, node in folder.list(libraries, deep=False).nodes.items() if node in FOLDERS]
    found = folder.look(paths.join(above, name) for above in inner for name in markers.SITE_NAMES)
    root = posixpath.join(folder.real(""), "")
    sites = sorted(
        (folder.real(site) != root + site, site) for site, node in found.items() if node in FOLDERS
    )
    return distinct(folder.at(site) for _, site in sites) or [Scheme(folder, has_site=not is_prefix)]


def distinct(sites: Iterable[Tree]) -> list[Scheme]:
    schemes: dict[str, Scheme] = {}
    for scheme in map(Scheme, sites):
        schemes.setdefault(scheme.site, scheme)
    return list(schemes.values())
