"""How environments are laid out: what marks a prefix or a site-packages, and how their paths relate.

Every check of a folder imports this module, so it imports little itself.
"""

import os
import posixpath
import re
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
LONGEST_CONFIGURATION = 1 << 16

_PREFIX_MARKERS = (VENV_FILE, conda.META_FOLDER)
# The part of a site's path below its prefix. The last form is a user's site on Windows, such as Python313t.
_SITE_BELOW_PREFIX = re.compile(
    r"/((?:lib\w*/(?:python|pypy)[^/]*|Lib|Python3\d+t?(?:-\w+)?)/(?:site|dist)-packages)$"
)
# pip --target writes rows for the home scheme, then moves everything into the one folder.
_HOME_SCHEME = "../../"
# Debian installs into /usr/local, but puts a distribution's headers with Python's own, in /usr/include.
_DEBIAN_LOCAL_SITE = r"(?P<base>.*)/local/lib/(?P<python>python[\d.]+)/dist-packages"
_PRINT_SITE = "import sysconfig; print(sysconfig.get_path('purelib'))"
_SECONDS_TO_ANSWER = 30


class Scheme:
    """The places of one site-packages: its prefix, its scripts, and the paths between them.

    `tree` has its root at site-packages, or at the prefix of an environment that has none. A path is
    relative to that root unless it is called real, so a file elsewhere in the prefix starts with `../`.
    """

    def __init__(self, folder: Tree, *, has_site: bool = True) -> None:
        self.has_site = has_site
        # The real paths of the site and the prefix. They are equal for a folder filled with --target.
        self.site = self.prefix = folder.real("")
        folders = [""]
        below_prefix = _SITE_BELOW_PREFIX.search(self.site) if has_site else None
        if below_prefix:
            self.prefix = self.site[: below_prefix.start()] or "/"
            folders = [below_prefix[1], *paths.ancestors(below_prefix[1])]
        # Each folder from the site up to the prefix, as seen from the prefix and as seen from the site.
        self.levels = [(paths.join(name, ""), "../" * height) for height, name in enumerate(folders)]
        self.to_prefix = "/".join([".."] * (len(folders) - 1))
        self.tree = folder.at("", reach=self.to_prefix)
        self.venv_file = paths.join(self.to_prefix, VENV_FILE)
        # The site's own path says where the launchers are, so no folder that is added can change that.
        self.is_windows = folders[0].startswith(("Lib/", "Python"))
        if folders[0].startswith("Lib/"):
            self.scripts = "../../Scripts"
        elif self.is_windows:
            self.scripts = "../Scripts"
        else:
            self.scripts = paths.join(self.to_prefix, "bin")

    @property
    def is_debian_local(self) -> bool:
        """Tell whether this is the site that pip fills for Debian's own Python, in /usr/local."""
        return re.fullmatch(_DEBIAN_LOCAL_SITE, self.site) is not None

    @cached_property
    def configuration_text(self) -> str | None:
        """Read pyvenv.cfg, or return None if that fails. A text over the longest allowed may be cut short."""
        # A character takes at most four bytes.
        limit = 4 * (LONGEST_CONFIGURATION + 2)
        try:
            return self.tree.head(self.venv_file, limit).decode("utf-8-sig", "surrogateescape")
        except OSError:
            return None

    @cached_property
    def configuration(self) -> Mapping[str, str]:
        """Return the settings of pyvenv.cfg. uv and virtualenv leave their names among its keys."""
        return dict(parse_configuration(self.configuration_text or ""))

    def is_in_site(self, path: str) -> bool:
        """Tell whether a path lies in site-packages, and not elsewhere in the prefix."""
        return self.has_site and not path.startswith("../")

    def from_prefix(self, path: str) -> str | None:
        """Convert a path that is relative to the prefix, or return None if it leaves the prefix.

        The result climbs no higher than it must, so that each file has one name.
        """
        if paths.escapes(path):
            return None
        for folder, way_up in self.levels:
            if path.startswith(folder):
                return way_up + path[len(folder) :]
        return None

    def from_real(self, real: str) -> str | None:
        """Convert a real path, or return None if it lies outside the prefix."""
        prefix = posixpath.join(self.prefix, "")
        if not real.startswith(prefix):
            return None
        return self.from_prefix(real[len(prefix) :])

    def from_record_row(self, row: str) -> str | None:
        """Return the path of the file that a RECORD row names, or None if no installer puts a file there."""
        if not paths.escapes(row):
            return row
        if "\0" in row:
            return None
        moved = row.removeprefix(_HOME_SCHEME)
        if not paths.escapes(moved) and self._was_moved(row, moved):
            return moved
        real = row if paths.is_absolute(row) else self.real_of(row)
        return self.from_real(real) or self._from_debian_headers(real)

    def real_of(self, path: str) -> str:
        """Make a path absolute, without following links."""
        return posixpath.normpath(posixpath.join(self.site, path))

    def relative_to_prefix(self, path: str) -> str:
        """Return a path as it is seen from the prefix."""
        return self.real_of(path).removeprefix(posixpath.join(self.prefix, ""))

    def _from_debian_headers(self, real: str) -> str | None:
        """Convert a real path in the folder where Debian's pip puts headers. Return None for any other."""
        debian = re.fullmatch(_DEBIAN_LOCAL_SITE, self.site)
        if debian is None:
            return None
        real = posixpath.normpath(real)
        if not paths.is_under(real, f"{debian['base']}/include/{debian['python']}"):
            return None
        return paths.path_from(self.site, real)

    def _was_moved(self, row: str, moved: str) -> bool:
        """Tell whether pip --target moved the file of a row into the site."""
        if not self.to_prefix:
            return True
        # A --target folder may be named like a prefix's site-packages, as in an AWS Lambda layer.
        present = self.tree.look([moved, row])
        return present.keys() == {moved} and not is_prefix(self.tree, self.to_prefix)


def parse_configuration(text: str) -> list[tuple[str, str]]:
    """Return the key and the value on each line of a pyvenv.cfg, as Python reads them."""
    settings = []
    for line in text.split("\n"):
        key, separator, value = line.partition("=")
        if separator:
            settings.append((key.strip().lower(), value.strip()))
    return settings


def is_prefix(tree: Tree, folder: str = "") -> bool:
    """Tell whether a folder is the root of a virtual or conda environment."""
    venv_file = paths.join(folder, VENV_FILE)
    conda_meta = paths.join(folder, conda.META_FOLDER)
    present = tree.look([venv_file, conda_meta])
    return present.get(venv_file) is Node.FILE or present.get(conda_meta) in FOLDERS


def is_site(tree: Tree) -> bool:
    """Tell whether a folder is named like a site-packages, or an installer has put a distribution in it."""
    if paths.base_name(tree.real("")) in SITE_NAMES:
        return True
    dist_infos = [name for name in tree.children("") if name.endswith(record.FOLDER_SUFFIX)]
    return bool(tree.look(paths.join(dist_info, INSTALLER) for dist_info in dist_infos))


def is_where_python_looks(real: str) -> bool:
    """Tell whether a folder is named as the site-packages of some prefix."""
    return _SITE_BELOW_PREFIX.search(real) is not None


def find_installations(tree: Tree, nodes: Mapping[str, Node]) -> tuple[dict[str, str], dict[str, str]]:
    """Find the sites and the prefixes in a listing. Map each of them to a file that marks it."""
    sites: dict[str, str] = {}
    prefixes: dict[str, str] = {}
    endings = (*INFO_SUFFIXES, *_PREFIX_MARKERS)
    markers = [path for path in nodes if path.endswith(endings)]
    for path in sorted(markers):
        folder = paths.parent(path)
        if not path.endswith(INFO_SUFFIXES):
            if paths.base_name(path) in _PREFIX_MARKERS and is_prefix(tree, folder):
                prefixes[folder] = path
        elif folder not in sites and _is_installed(tree, path):
            metadata = "METADATA" if path.endswith(record.FOLDER_SUFFIX) else "PKG-INFO"
            sites[folder] = paths.join(path, metadata)
    return sites, prefixes


def _is_installed(tree: Tree, info_path: str) -> bool:
    """Tell whether a dist-info or egg-info lies in a site-packages, or names its installer."""
    folder = paths.parent(info_path) or tree.real("")
    return paths.base_name(folder) in SITE_NAMES or bool(tree.node(paths.join(info_path, INSTALLER)))


def schemes_of(folder: Tree) -> list[Scheme]:
    """Return a scheme for each site-packages of a prefix, or else one for the folder itself."""
    if folder.node("") not in FOLDERS:
        raise TargetError(
            f"the environment {folder.location} is not a folder; give its prefix or its site-packages"
        )
    folder_is_prefix = is_prefix(folder)
    if not folder_is_prefix and is_site(folder):
        return [Scheme(folder)]
    schemes = distinct_schemes(folder.at(site) for site in _sites_below(folder))
    return schemes or [Scheme(folder, has_site=not folder_is_prefix)]


def _sites_below(prefix: Tree) -> list[str]:
    """Find the site-packages of a prefix. Those behind a link, such as lib64, come last."""
    children = prefix.children("")
    libraries = [name for name, node in children.items() if node in FOLDERS and name[:3] in ("lib", "Lib")]
    candidates: list[str] = []
    for folder, node in prefix.list(libraries, deep=False).nodes.items():
        if node in FOLDERS:
            candidates += [paths.join(folder, name) for name in SITE_NAMES]
    sites = [path for path, node in prefix.look(candidates).items() if node in FOLDERS]
    root = posixpath.join(prefix.real(""), "")
    return sorted(sites, key=lambda site: (prefix.real(site) != root + site, site))


def distinct_schemes(sites: Iterable[Tree]) -> list[Scheme]:
    """Return one scheme for each real folder. Of several names for a folder, the first is kept."""
    schemes: dict[str, Scheme] = {}
    for scheme in map(Scheme, sites):
        schemes.setdefault(scheme.site, scheme)
    return list(schemes.values())


def activated_environment(python: str | None, virtual_env: str | None) -> str | None:
    """Return the environment that a command means when it names a distribution and no `--env`.

    None stands for the running Python, whose whole import path is then known.
    """
    folder = _environment_of_interpreter(python) if python else virtual_env
    if not folder or os.path.realpath(folder) == os.path.realpath(sys.prefix):
        return None
    return folder


def _environment_of_interpreter(python: str) -> str:
    """Return the prefix around an interpreter, or else ask the interpreter for its site-packages."""
    import shutil
    import subprocess

    executable = os.path.abspath(shutil.which(python) or python)
    scripts = os.path.dirname(executable)
    for folder in (scripts, os.path.dirname(scripts)):
        if is_prefix(FolderTree(folder)):
            return folder
    # -S keeps the interpreter from running the .pth files of what is about to be checked.
    command = [python, "-I", "-S", "-B", "-c", _PRINT_SITE]
    try:
        answer = subprocess.run(command, capture_output=True, check=True, timeout=_SECONDS_TO_ANSWER)
    except OSError, subprocess.SubprocessError:
        raise UsageError(f"--python {python} did not say where its packages are; give --env") from None
    return os.fsdecode(answer.stdout).strip()
