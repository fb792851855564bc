"""What shows that a folder is a site-packages, or the prefix of an environment."""

import os
import posixpath
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property

from kernelsum.core import paths
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats import conda, record
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.folder import FolderTree

SITE_NAMES = ("site-packages", "dist-packages")
INFO_SUFFIXES = (record.FOLDER_SUFFIX, ".egg-info", ".egg-link")
VENV_FILE = "pyvenv.cfg"
INSTALLER = "INSTALLER"


def is_prefix(tree: Tree, folder: str = "") -> bool:
    venv, records = paths.join(folder, VENV_FILE), paths.join(folder, conda.META_FOLDER)
    found = tree.look([venv, records])
    return found.get(venv) is Node.FILE or found.get(records) in FOLDERS


def is_site(tree: Tree) -> bool:
    if paths.base_name(tree.real("")) in SITE_NAMES:
        return True
    infos = [name for name in tree.children("") if name.endswith(record.FOLDER_SUFFIX)]
    return bool(tree.look(paths.join(info, INSTALLER) for info in infos))


def find_installations(tree: Tree, nodes: Mapping[str, Node]) -> tuple[dict[str, str], dict[str, str]]:
    """The sites and the prefixes among what was listed, each with a file that marks it."""
    sites, prefixes = {}, {}
    for path in sorted(
        [path for path in nodes if path.endswith((*INFO_SUFFIXES, VENV_FILE, conda.META_FOLDER))]
    ):
        folder = paths.parent(path)
        if not path.endswith(INFO_SUFFIXES):
            if paths.base_name(path) in (VENV_FILE, conda.META_FOLDER) and is_prefix(tree, folder):
                prefixes[folder] = path
        elif folder not in sites and (
            paths.base_name(folder or tree.real("")) in SITE_NAMES or tree.node(paths.join(path, INSTALLER))
        ):
            sites[folder] = paths.join(
                path, "METADATA" if path.endswith(record.FOLDER_SUFFIX) else "PKG-INFO"
            )
    return sites, prefixes


# Where an environment keeps its packages, and how far their rows may reach.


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
            data = self.tree.head(paths.join(self.to_prefix, VENV_FILE), _CONFIGURATION_BYTES)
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
        return self.tree.look([moved, row]).keys() == {moved} and not is_prefix(self.tree, self.to_prefix)


def is_where_python_looks(real: str) -> bool:
    """Whether a folder is named as the site-packages of some prefix."""
    return _BELOW_PREFIX.search(real) is not None


def schemes_of(folder: Tree) -> list[Scheme]:
    """One for each real site-packages of a prefix, or one for the folder itself."""
    if folder.node("") not in FOLDERS:
        raise TargetError(
            f"the environment {folder.location} is not a folder; give its prefix or its site-packages"
        )
    has_prefix = is_prefix(folder)
    if not has_prefix and is_site(folder):
        return [Scheme(folder)]
    libraries = [n for n, node in folder.children("").items() if node in FOLDERS and n[:3] in ("lib", "Lib")]
    inner = [path for path, node in folder.list(libraries, deep=False).nodes.items() if node in FOLDERS]
    found = folder.look(paths.join(above, name) for above in inner for name in SITE_NAMES)
    root = posixpath.join(folder.real(""), "")
    sites = sorted(
        (folder.real(site) != root + site, site) for site, node in found.items() if node in FOLDERS
    )
    return distinct_schemes(folder.at(site) for _, site in sites) or [Scheme(folder, has_site=not has_prefix)]


def distinct_schemes(sites: Iterable[Tree]) -> list[Scheme]:
    schemes: dict[str, Scheme] = {}
    for scheme in map(Scheme, sites):
        schemes.setdefault(scheme.site, scheme)
    return list(schemes.values())


# The environment that a command means when it names a distribution and no `--env`.


_ASK = "import sysconfig; print(sysconfig.get_path('purelib'))"
_SECONDS_TO_ANSWER = 30


def activated_environment(python: str | None, virtual_env: str | None) -> str | None:
    """None stands for the running Python, whose whole import path is then known."""
    folder = _of_interpreter(python) if python else virtual_env
    return folder if folder and os.path.realpath(folder) != os.path.realpath(sys.prefix) else None


def _of_interpreter(python: str) -> str:
    import subprocess

    scripts = os.path.dirname(os.path.abspath(shutil.which(python) or python))
    for folder in (scripts, os.path.dirname(scripts)):
        if is_prefix(FolderTree(folder)):
            return folder
    try:
        # -S keeps it from running the .pth files of what is about to be checked.
        answer = subprocess.run(
            [python, "-I", "-S", "-B", "-c", _ASK],
            capture_output=True,
            check=True,
            timeout=_SECONDS_TO_ANSWER,
        )
    except (OSError, subprocess.SubprocessError):
        raise UsageError(f"--python {python} did not say where its packages are; give --env") from None
    return os.fsdecode(answer.stdout).strip()
