"""Say how to reinstall damaged distributions, with the installer that put them there.

A command is given only where it is known to change nothing but those distributions. Elsewhere the remedy is
in words. Each distribution gets its own commands, which are joined when they are printed.
"""

import os
import re
import shutil
import site as site_module
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from urllib.parse import urlsplit
from urllib.request import url2pathname

from kernelsum.core import paths, shell
from kernelsum.core.shell import Command, Remedy
from kernelsum.formats.json_document import text_at
from kernelsum.formats.record import canonical_name
from kernelsum.targets.environments import layout, startup
from kernelsum.targets.environments.conda_repairs import CondaRepairs
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.target import Damage
from kernelsum.trees.base import Node

_REINSTALL = "Reinstall what is damaged, with any index options that you first used."
_REINSTALL_SCRIPTS = (
    "Reinstall these scripts. If the environment was moved, that also writes their #! line anew."
)
_NEW_IMAGE = "Build the image again, without the step that changed these files."
_AS_AT_FIRST = Remedy("Reinstall what is damaged, with the installer and the Python that first put it here.")
_REACHES_TOO_FAR = Remedy(
    "Build the environment again, in a new folder. An installer deletes what a record lists, and a damaged "
    "distribution's record leads through a link, or to files that are not its own."
)
_ONE_VERSION_FIRST = Remedy("Verify again once only one version is installed, to learn what to reinstall.")
_NEW_FOLDER = Remedy(
    "Install the distributions again, into an empty folder. Here pip would replace whole folders, and "
    "delete the other files in them."
)

_PIP_INSTALL = ("install", "--force-reinstall", "--no-deps", "--no-cache-dir")
# Cleaning uv's cache misses what uv built from a folder, so the cache is not used either.
_UV_OPTIONS = ("--reinstall", "--no-deps", "--no-cache", "--link-mode=copy")
# The target wrote its URLs, so a command takes only one that cannot be read as an option.
_SAFE_URL = re.compile(r"(?:\w+\+)?(?:https?|ssh|file)://[^\s`]+")
_VERSIONED_PYTHON = re.compile(r"(?:python|pypy)\d\.\d+t?")
# The tag in the name of an extension module or a bytecode cache.
_CPYTHON_TAG = re.compile(r"\.cpython-3(\d+t?)[.-]")
_HEAD_BYTES = 64


def reinstall_steps(site: Site, distributions: Sequence[Distribution], damage: Damage) -> list[Remedy]:
    """Return the remedies for the damaged distributions. Each names the packages that it restores."""
    if site.tree.locate("") is None:
        return [Remedy(_NEW_IMAGE, packages=tuple(damage.by_package))]
    damaged = {}
    for distribution in distributions:
        manifest = distribution.reference_manifest
        if manifest and manifest.label in damage.by_package:
            damaged[manifest.label] = distribution

    repairs = _SiteRepairs(site, damaged.values(), damage)
    # Distributions that must be reinstalled together are given the very same remedy.
    remedies: dict[int, Remedy] = {}
    labels: dict[int, list[str]] = defaultdict(list)
    for label, distribution in damaged.items():
        remedy = repairs.reinstall(distribution)
        remedies[id(remedy)] = remedy
        labels[id(remedy)].append(label)
    return [remedy.for_packages(labels[key]) for key, remedy in remedies.items()]


class _SiteRepairs:
    """The remedies for the damaged distributions of one site. What they share is looked up once."""

    def __init__(self, site: Site, damaged: Iterable[Distribution], damage: Damage) -> None:
        self._site = site
        self._prefix = str(site.tree.locate(site.scheme.to_prefix))
        self._is_environment = layout.is_prefix(site.tree, site.scheme.to_prefix)
        self._installers = _read_installers(site, damaged)
        self._damage = damage
        self._advice = _REINSTALL_SCRIPTS if _only_scripts_are_damaged(site, damage) else _REINSTALL
        self._conda = CondaRepairs(site)
        self._target_folder = _TargetFolder(site, self._advice)
        python_distributions = [other for other in site.distributions() if not other.is_conda]
        self._version_counts = Counter(canonical_name(other.name) for other in python_distributions)

    def reinstall(self, distribution: Distribution) -> Remedy:
        """Return how to reinstall one distribution or conda package."""
        if _reaches_too_far(self._site, distribution):
            return _REACHES_TOO_FAR
        if distribution.is_conda:
            return self._conda.reinstall(distribution)
        # An installer would remove the files of whichever version it finds first.
        if self._version_counts[canonical_name(distribution.name)] > 1:
            return _ONE_VERSION_FIRST
        if distribution.requirement is None:
            return _AS_AT_FIRST
        installer = self._installers.get(distribution.info_path)
        if installer == "uv-pixi":
            return self._conda.reinstall_with_pixi(distribution)
        if installer == "uv":
            return self._with_uv(distribution)
        if not self._site.scheme.to_prefix:
            return self._target_folder.reinstall(distribution)
        # Poetry and PDM leave what pip would. Outside an environment, the installer may be the system's.
        if installer == "pip" or self._is_environment:
            return self._with_pip(distribution)
        return _AS_AT_FIRST

    def _with_pip(self, distribution: Distribution) -> Remedy:
        if self._pip_words is None:
            return _AS_AT_FIRST
        return Remedy(self._advice, (_install_command(self._pip_words, distribution),))

    def _with_uv(self, distribution: Distribution) -> Remedy:
        """Return the remedy for uv. It links files from its cache, so the damage is there too."""
        if not self._site.scheme.to_prefix:
            destination = [f"--target={self._prefix}"]
            if self._target_folder.python_version:
                destination.append(f"--python={self._target_folder.python_version}")
        elif self._python:
            destination = [f"--python={self._python}", *self._system_options]
        else:
            return _AS_AT_FIRST
        install = _install_command(("uv", "pip", "install", *destination, *_UV_OPTIONS), distribution)
        if self._site.tree.link_text(f"{distribution.info_path}/METADATA") is not None:
            # Other environments may hold symbolic links into the cache too, which cleaning would break.
            return Remedy(self._advice, (install,))
        clean = Command(("uv", "cache", "clean"), (canonical_name(distribution.name),))
        return Remedy(self._advice, (clean, install))

    @cached_property
    def _pip_words(self) -> tuple[str, ...] | None:
        """Return the start of a pip command that installs into this site, or None if none is known.

        -I keeps Python from importing from the working folder, PYTHONPATH and the user's own site.
        """
        is_pip_reported = startup.concerns_pip(self._damage.findings)
        if self._is_user_site:
            if is_pip_reported:
                return None
            # The only pip may be in the user's site, so -I cannot be given.
            return (self._versioned_python or "python", "-m", "pip", *_PIP_INSTALL, "--user")
        if self._python is None:
            return None
        has_pip = "pip" in self._site.names or not self._is_environment
        if has_pip and not is_pip_reported:
            return (self._python, "-I", "-m", "pip", *_PIP_INSTALL, *self._system_options)
        other_python = _find_python_outside(self._prefix)
        if other_python and self._is_environment:
            return (other_python, "-I", "-m", "pip", "--python", self._python, *_PIP_INSTALL)
        return None

    @cached_property
    def _is_user_site(self) -> bool:
        """Tell whether this is where `pip install --user` installs, for the user who runs kernelsum."""
        user_base = os.path.realpath(site_module.getuserbase())
        return self._prefix == user_base and not self._is_environment

    @cached_property
    def _versioned_python(self) -> str | None:
        """Return a name such as python3.12, if the folder above site-packages has one."""
        name = paths.base_name(paths.parent(self._site.scheme.site))
        return name if _VERSIONED_PYTHON.fullmatch(name) else None

    @cached_property
    def _python(self) -> str | None:
        """Return the interpreter that installs into this site, or None if there is none, as for --prefix."""
        scheme, tree = self._site.scheme, self._site.tree
        candidates = []
        if self._is_environment:
            candidates += [f"{scheme.scripts}/{name}" for name in ("python", "python3", "python.exe")]
        elif self._versioned_python and self._is_debians_local_site:
            candidates.append(f"{scheme.to_prefix}/../bin/{self._versioned_python}")
        elif self._versioned_python and not self._is_user_site:
            # A system's prefix may hold several versions of Python.
            candidates.append(f"{scheme.scripts}/{self._versioned_python}")
        candidates.append(paths.join(scheme.to_prefix, "python.exe"))
        present = tree.look(candidates)
        if present:
            return tree.locate(next(path for path in candidates if path in present))
        return tree.locate(candidates[0]) if self._is_environment else None

    @property
    def _is_debians_local_site(self) -> bool:
        """Tell whether this is the site under /usr/local that Debian's /usr/bin/python3 installs into."""
        scheme = self._site.scheme
        return paths.base_name(scheme.site) == "dist-packages" and paths.base_name(scheme.prefix) == "local"

    @cached_property
    def _system_options(self) -> tuple[str, ...]:
        """Return the option without which a system's Python refuses to install, as it did the first time."""
        if self._is_environment or self._python is None:
            return ()
        python_prefix = os.path.dirname(os.path.dirname(self._python))
        marker = os.path.join(python_prefix, "lib", self._versioned_python or "", "EXTERNALLY-MANAGED")
        return ("--break-system-packages",) if os.path.exists(marker) else ()


class _TargetFolder:
    """A folder that pip filled with --target. There pip replaces whole top-level folders."""

    def __init__(self, site: Site, advice: str) -> None:
        self._site = site
        self._advice = advice
        self._remedies: dict[str, Remedy] = {}

    def reinstall(self, distribution: Distribution) -> Remedy:
        """Return how to reinstall a distribution together with those that share a folder with it."""
        if distribution.info_path not in self._remedies:
            group = self._sharing_folders_with(distribution)
            remedy = self._reinstall_group(group)
            self._remedies.update((member.info_path, remedy) for member in group)
        return self._remedies[distribution.info_path]

    @cached_property
    def python_version(self) -> str | None:
        """Return the version of Python that the folder's compiled files are for, if they agree on one."""
        minor_versions = set(_CPYTHON_TAG.findall("\n".join(self._site.owned)))
        if len(minor_versions) != 1:
            return None
        return f"3.{minor_versions.pop()}"

    @cached_property
    def _owners(self) -> dict[str, list[Distribution]]:
        """Map each top-level name to the distributions that have files there."""
        owners = defaultdict(list)
        for distribution in self._site.distributions():
            for name in _top_names(distribution):
                owners[name].append(distribution)
        return owners

    def _sharing_folders_with(self, distribution: Distribution) -> list[Distribution]:
        """Return a distribution and all that share a top-level name with it, directly or through others."""
        group = {distribution.info_path: distribution}
        seen_names = set()
        waiting = list(_top_names(distribution))
        while waiting:
            name = waiting.pop()
            if name in seen_names:
                continue
            seen_names.add(name)
            for owner in self._owners[name]:
                if owner.info_path not in group:
                    group[owner.info_path] = owner
                    waiting += _top_names(owner)
        return list(group.values())

    def _reinstall_group(self, group: Sequence[Distribution]) -> Remedy:
        if not all(member.requirement for member in group) or self._holds_other_files(group):
            return _NEW_FOLDER
        python = f"python{self.python_version or 3}"
        target = f"--target={self._site.tree.locate('')}"
        words = (python, "-I", "-m", "pip", *_PIP_INSTALL, "--upgrade", target)
        if len(group) == 1:
            return Remedy(self._advice, (_install_command(words, group[0]),))
        # A second command would undo the first, so these arguments are not operands, which may be split.
        sources = [_local_wheel(member) or _source(member) for member in group]
        return Remedy(self._advice, (shell.command(*words, *sources),))

    def _holds_other_files(self, group: Sequence[Distribution]) -> bool:
        """Tell whether the group's top-level folders hold anything but its own files and bytecode caches."""
        names = set()
        for member in group:
            names.update(_top_names(member))
        if any(name.endswith(".py") for name in names):
            names.add(paths.CACHE_FOLDER)
        tree = self._site.tree
        folders = [name for name, node in tree.look(names).items() if node is Node.FOLDER]
        nodes, faults = tree.list(folders, deep=True)
        for path, node in nodes.items():
            if node is not Node.FOLDER and path not in self._site.owned and not paths.match_cache(path):
                return True
        return bool(faults)


def _listed_paths(distribution: Distribution) -> list[str]:
    """Return the paths in the installer's record, which are those that an installer would delete."""
    if distribution.record is None:
        return []
    return [entry.path for entry in distribution.record.files]


def _top_names(distribution: Distribution) -> set[str]:
    """Return the top-level files and folders of a distribution. The folder of caches is no one's."""
    names = {path.partition("/")[0] for path in _listed_paths(distribution)}
    return names - {paths.CACHE_FOLDER}


def _reaches_too_far(site: Site, distribution: Distribution) -> bool:
    """Tell whether deleting the files in a distribution's record could delete somebody else's."""
    if distribution.record and distribution.record.unsafe:
        return True
    listed_paths = _listed_paths(distribution)
    if not distribution.is_conda and any(map(startup.is_part_of_interpreter, listed_paths)):
        return True
    folders = set(map(paths.parent, listed_paths))
    return any(site.tree.real(folder) != site.scheme.real_of(folder) for folder in folders)


def _read_installers(site: Site, distributions: Iterable[Distribution]) -> dict[str, str]:
    """Map each dist-info to the name in its INSTALLER file."""
    wanted = [f"{distribution.info_path}/{layout.INSTALLER}" for distribution in distributions]
    return {
        paths.parent(path): data.decode("latin-1").strip()
        for path, data in site.tree.read(wanted, _HEAD_BYTES)
        if isinstance(data, bytes)
    }


def _only_scripts_are_damaged(site: Site, damage: Damage) -> bool:
    files: set[str] = set()
    for findings in damage.by_package.values():
        files.update(finding.path for finding in findings)
    if any(paths.parent(path) != site.scheme.scripts for path in files):
        return False
    return all(head == b"#!" for _, head in site.tree.read(files, 2))


def _find_python_outside(prefix: str) -> str | None:
    """Return the first Python on PATH outside a prefix. A bare `python3` may be the prefix's own."""
    name = "python" if os.name == "nt" else "python3"
    for folder in os.get_exec_path():
        is_inside = os.path.join(os.path.realpath(folder), "").startswith(os.path.join(prefix, ""))
        python = shutil.which(name, path=folder)
        if python and os.path.isabs(python) and not is_inside:
            return python
    return None


def _install_command(words: Sequence[str], distribution: Distribution) -> Command:
    """Complete a command of pip or uv, so that it takes a distribution from where it came.

    A name alone would fetch a stranger's package in place of one that came from a file or a URL.
    """
    wheel = _local_wheel(distribution)
    if wheel is None:
        return Command(tuple(words), (_source(distribution),))
    if distribution.wheel_record:
        return Command(tuple(words), (wheel,))
    options = ("--no-index", f"--find-links={os.path.dirname(wheel)}")
    return Command((*words, *options), (str(distribution.requirement),))


def _local_wheel(distribution: Distribution) -> str | None:
    """Return the wheel on this machine that a distribution was checked against or installed from."""
    wheel_record = distribution.wheel_record
    if wheel_record and wheel_record.label.endswith(".whl"):
        return os.path.abspath(wheel_record.label)
    url = _source_url(distribution)
    if url.startswith("file:///") and url.endswith(".whl"):
        return url2pathname(urlsplit(url).path)
    return None


def _source(distribution: Distribution) -> str:
    """Return the argument that names a distribution by its URL, or else by its name and version."""
    url = _source_url(distribution)
    if not _SAFE_URL.fullmatch(url):
        return str(distribution.requirement)
    if distribution.is_editable:
        return f"--editable={url}"
    # Older versions of pip take no name before the URL of a repository on this machine.
    if "+file://" in url:
        return url
    return f"{distribution.name} @ {url}"


def _source_url(distribution: Distribution) -> str:
    """Return the URL in a distribution's direct_url.json as pip spells it, or "" if there is none."""
    document = distribution.direct_url
    url = text_at(document, "url") or ""
    vcs = text_at(document, "vcs_info", "vcs")
    if vcs:
        commit = text_at(document, "vcs_info", "commit_id")
        url = f"{vcs}+{url}@{commit}"
    subdirectory = text_at(document, "subdirectory")
    if subdirectory:
        url += f"#subdirectory={subdirectory}"
    return url
