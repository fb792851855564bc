"""Judge the files that a process has mapped as code, by comparing them with the installed files.

The installed files themselves are verified like any others. So a mapped file is proven if it is an installed
file, or has the same bytes as one.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from kernelsum.core import digests, paths
from kernelsum.core.findings import Finding, uncovered
from kernelsum.core.report import MappedFile, MappedStatus
from kernelsum.core.shell import Remedy
from kernelsum.hashing.small import read_chunks
from kernelsum.system.processes import CodeFile, Process
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.process_exemptions import SystemFiles, is_only_for_linking
from kernelsum.targets.target import Target
from kernelsum.trees.base import Tree

_LIBRARY = re.compile(r"(?P<stem>[^.-]+).*?\.so(?:\.\d\w*)*", re.DOTALL)
# Python loads these by their paths, and unrelated packages give them the same names, such as _core.abi3.so.
_EXTENSION_MODULE = re.compile(r"[^.]+\.(?:abi3|cpython-[^.]+|pypy[^.]+)\.so")
# pip moves what it is about to delete into such a folder, or gives the folder of a package such a name.
_PIP_STASH = re.compile(r"/(?:pip-uninstall-[^/]+|~[^/]+)/")

_RESTART = Remedy("Restart the process, so that it loads what is installed now.")
_LOAD_INSTALLED_COPY = Remedy(
    "Take the other copy's folder off LD_LIBRARY_PATH and LD_PRELOAD, or find what else loads that copy. "
    "Then restart the process."
)
_FIND_LOADER = Remedy(
    "Find out what loads it, such as LD_PRELOAD or a compiler's cache, and waive it if you trust it."
)


class CheckedSites(NamedTuple):
    """What is checked of a process's environments."""

    targets: Sequence[Target]
    # The real paths of all their sites.
    sites: Set[str]
    # Whether only some distributions were asked for. What is mapped from the others is then left alone.
    is_selection: bool


class _InstalledFile(NamedTuple):
    """A file that a manifest of a target's site lists."""

    # The position of the target among the process's targets.
    target_number: int
    path: str
    # The labels of the target's manifests that list the file. With --dist, other distributions' have none.
    manifests: tuple[str, ...]


class _Verdict(NamedTuple):
    """What a mapped file is, and the finding for the target at `target_number`, if there is one."""

    status: MappedStatus
    finding: Finding | None = None
    target_number: int = 0


def add_mapped_files(checked: CheckedSites, process: Process, root: Tree) -> list[Target]:
    """Return a process's targets with the findings on its mapped files. The first target lists the files."""
    judge = _Judge(checked, process, root)
    notes: dict[int, list[Finding]] = defaultdict(list)
    mapped_files = []
    for file in process.code_files:
        verdict = judge.verdict_on(file)
        mapped_files.append(MappedFile(file.path, verdict.status))
        if verdict.finding:
            notes[verdict.target_number].append(verdict.finding)
    noted = [target.with_notes(notes[number]) for number, target in enumerate(checked.targets)]
    noted[0] = noted[0]._replace(mapped_files=mapped_files)
    return noted


class _Judge:
    """The installed files of a process's targets, and the rules that judge a mapped file against them."""

    def __init__(self, checked: CheckedSites, process: Process, root: Tree) -> None:
        self._targets = checked.targets
        self._is_selection = checked.is_selection
        self._process = process
        self._schemes = [Scheme(target.tree) for target in checked.targets]
        self._system_files = SystemFiles(root, process.executable, self._schemes)
        self._unchecked_sites = checked.sites - {scheme.site for scheme in self._schemes}
        # The libraries, and any other file that is named like a mapped one, by name.
        self._by_name: dict[str, list[_InstalledFile]] = defaultdict(list)
        mapped_names = {paths.base_name(file.path) for file in process.code_files}
        for number, target in enumerate(checked.targets):
            for path, labels in _possible_code(target, mapped_names, checked.is_selection).items():
                self._by_name[paths.base_name(path)].append(_InstalledFile(number, path, tuple(labels)))
        self._names_by_stem: dict[str, list[str]] = defaultdict(list)
        for name in self._by_name:
            library = _LIBRARY.fullmatch(name)
            if library and not _EXTENSION_MODULE.fullmatch(name):
                self._names_by_stem[library["stem"]].append(name)

    def verdict_on(self, file: CodeFile) -> _Verdict:
        """Judge one mapped file. The first rule that fits decides."""
        same_name = self._by_name.get(paths.base_name(file.path), [])
        for installed in same_name:
            if self._was_loaded_as(file, installed):
                return self._judge_installed(file, installed)
        for installed in same_name:
            if self._is_hard_link(file, installed):
                return self._proven(installed)

        is_system = file.path in self._system_files
        namesakes = self._namesakes(file, is_system)
        for installed in namesakes:
            if self._has_same_bytes(file, installed):
                return self._proven(installed)
        was_installed = not file.is_in_place and self._was_in_a_site(file.path)
        for installed in namesakes:
            if installed.manifests:
                if was_installed or self._was_linked_from_cache(file, installed):
                    return _replaced(file, installed)
                return _shadowed(file, installed)
        is_in_unchecked_site = paths.nearest_enclosing(file.path, self._unchecked_sites) is not None
        if self._is_selection and (is_in_unchecked_site or (was_installed and namesakes)):
            return _Verdict("not-selected")
        if is_system:
            return _Verdict("system")
        return self._judge_unknown(file)

    def _was_loaded_as(self, file: CodeFile, installed: _InstalledFile) -> bool:
        """Tell whether a file was loaded from an installed path, which may be a link into a cache."""
        scheme = self._schemes[installed.target_number]
        return file.path == scheme.real_of(installed.path) or file.path == self._real(installed)

    def _is_hard_link(self, file: CodeFile, installed: _InstalledFile) -> bool:
        """Tell whether a mapped file is an installed file under another path.

        Only `stat` can say so. In a list of mappings, the snapshots of a btrfs volume all look the same.
        """
        try:
            return os.path.samefile(file.disk_path, self._disk_path(installed))
        except OSError, ValueError:
            return False

    def _was_linked_from_cache(self, file: CodeFile, installed: _InstalledFile) -> bool:
        """Tell whether an installed path is a link into a cache, where a mapped file lies too."""
        if self._targets[installed.target_number].tree.link_text(installed.path) is None:
            return False
        # The cache has one folder for each unpacked wheel.
        wheels = [path.removesuffix(f"/{installed.path}") for path in (file.path, self._real(installed))]
        return paths.parent(wheels[0]) == paths.parent(wheels[1])

    def _judge_installed(self, file: CodeFile, installed: _InstalledFile) -> _Verdict:
        """Judge a file that was loaded from an installed path."""
        if installed.manifests and not file.is_in_place and not self._has_same_bytes(file, installed):
            return _replaced(file, installed)
        # The library of a later environment can have won over that of an earlier one.
        if installed.target_number > 0:
            namesakes = self._namesakes(file, is_system=False)
            rivals = [other for other in namesakes if other.target_number < installed.target_number]
            is_a_copy = any(self._has_same_bytes(file, rival) for rival in rivals)
            if rivals and rivals[0].manifests and not is_a_copy:
                return _shadowed(file, rivals[0])
        return self._proven(installed)

    def _proven(self, installed: _InstalledFile) -> _Verdict:
        """Return the verdict on a mapped file that is an installed one, whether or not that is checked."""
        return _Verdict("installed" if installed.manifests else "not-selected")

    def _judge_unknown(self, file: CodeFile) -> _Verdict:
        """Judge a file that matches no installed file, and is not the system's."""
        message = "is loaded as code, and no manifest vouches for it"
        if file.is_in_place:
            return _Verdict("uncovered", uncovered(file.path, message, remedy=_FIND_LOADER))
        for number, scheme in enumerate(self._schemes):
            if paths.is_under(file.path, scheme.site) and not self._is_selection:
                # An upgrade also removes libraries whose names hold a version or a hash.
                return _replaced(file, _InstalledFile(number, paths.relative(file.path, scheme.site), ()))
        message = "is loaded as code and is not on disk, so no manifest vouches for it"
        return _Verdict("uncovered", uncovered(file.path, message, remedy=_FIND_LOADER))

    def _was_in_a_site(self, path: str) -> bool:
        """Tell whether a path lies in a target's site, or where pip puts what it takes out of one."""
        is_in_a_site = any(paths.is_under(path, scheme.site) for scheme in self._schemes)
        return is_in_a_site or "/pip-uninstall-" in path

    def _namesakes(self, file: CodeFile, is_system: bool) -> list[_InstalledFile]:
        """Return the installed libraries that a mapped file can have been loaded in place of."""
        name = paths.base_name(file.path)
        same_name = self._by_name.get(name, [])
        if _EXTENSION_MODULE.fullmatch(name):
            return [installed for installed in same_name if _is_same_module(file.path, installed.path)]
        namesakes = list(same_name) if _LIBRARY.fullmatch(name) else []

        # Reading a soname is slow. The system names its libraries after their sonames, so few need that.
        stems = [stem for stem in self._names_by_stem if name.startswith(stem)]
        soname = _soname(file.disk_path) if stems or not is_system else None
        library = _LIBRARY.fullmatch(soname or "")
        if library:
            for other_name in self._names_by_stem.get(library["stem"], []):
                for installed in self._by_name[other_name]:
                    if other_name == soname or _soname(self._disk_path(installed)) == soname:
                        namesakes.append(installed)
        return [installed for installed in namesakes if not is_only_for_linking(installed.path)]

    def _real(self, installed: _InstalledFile) -> str:
        return self._targets[installed.target_number].tree.real(installed.path)

    def _disk_path(self, installed: _InstalledFile) -> str:
        return self._process.disk_path(self._real(installed))

    def _has_same_bytes(self, file: CodeFile, installed: _InstalledFile) -> bool:
        """Tell whether a mapped file and an installed file can both be read, and are equal."""
        disk_paths = (file.disk_path, self._disk_path(installed))
        try:
            if len({os.stat(disk_path).st_size for disk_path in disk_paths}) > 1:
                return False
            first, second = (digests.hash_chunks(read_chunks(path), ("sha256",)) for path in disk_paths)
        except OSError, ValueError:
            return False
        return first == second


def _possible_code(target: Target, mapped_names: Set[str], with_neighbours: bool) -> dict[str, list[str]]:
    """Map each library of a site, and each file with one of some names, to the target's manifests for it."""
    checked = {placed.label: placed for placed in target.outermost}
    neighbours = target.neighbours() if with_neighbours else ()
    unchecked = [placed for placed in neighbours if placed.label not in checked]
    endings = tuple(name for name in mapped_names if ".so" not in name)
    labels_by_path: dict[str, list[str]] = {}
    for placed in (*checked.values(), *unchecked):
        for path in [row.path for row in placed.files if ".so" in row.path or row.path.endswith(endings)]:
            labels = labels_by_path.setdefault(path, [])
            if placed.label in checked:
                labels.append(placed.label)
    return labels_by_path


def _is_same_module(mapped_path: str, installed_path: str) -> bool:
    """Tell whether an extension module elsewhere has the full name of an installed one."""
    if mapped_path.endswith(f"/{installed_path}"):
        return True
    stash = _PIP_STASH.search(mapped_path)
    return stash is not None and f"/{installed_path}".endswith(mapped_path[stash.end() - 1 :])


def _soname(disk_path: str) -> str | None:
    """Return the name by which the loader knows a library, or None if it has none or cannot be read."""
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    if not os.path.isfile(disk_path):
        return None
    try:
        with open(disk_path, "rb") as file:
            for segment in ELFFile(file).iter_segments():
                if isinstance(segment, DynamicSegment):
                    for tag in segment.iter_tags("DT_SONAME"):
                        return str(vars(tag)["soname"])
    except Exception:
        # pyelftools raises errors of many types for a damaged file.
        return None
    return None


def _replaced(file: CodeFile, installed: _InstalledFile) -> _Verdict:
    """Report an installed file that has changed since the process loaded it."""
    message = "was replaced or deleted since the process loaded it"
    if os.path.exists(file.disk_path):
        message += ", and the process still runs the old bytes"
    else:
        message += "; only root could tell whether the loaded bytes are the same"
    finding = Finding(
        "modified", installed.path, message, installed.manifests, cause="replaced", remedy=_RESTART
    )
    return _Verdict("replaced", finding, installed.target_number)


def _shadowed(file: CodeFile, installed: _InstalledFile) -> _Verdict:
    """Report an installed library in whose place the process has loaded another file."""
    message = f"is shadowed in the process by {file.path}"
    if os.access(file.disk_path, os.R_OK):
        message += ", which has other bytes"
    else:
        message += ", which cannot be read"
    finding = Finding(
        "modified",
        installed.path,
        message,
        installed.manifests,
        cause="shadowed",
        remedy=_LOAD_INSTALLED_COPY,
    )
    return _Verdict("shadowing", finding, installed.target_number)
