"""Find the files of distributions that `setup.py install` left, with an egg-info folder and no RECORD.

Nothing can check those files, and the distribution has one finding that says so. An egg-info is anyone's to
write, so it never accounts for a file that would run by itself or as part of a recorded distribution.
"""

import posixpath
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.targets.environments import shadows
from kernelsum.targets.environments.site import Distribution, Site

_FILE_LIST = "installed-files.txt"
_TOP_LEVEL = "top_level.txt"
# Python imports these at every start.
_START_UP_MODULES = ("sitecustomize", "usercustomize")


class LegacyInstalls:
    """The egg-info distributions of a site, and the files that they name as theirs."""

    def __init__(self, site: Site, distributions: Sequence[Distribution]) -> None:
        self._site = site
        self._distributions = distributions
        self._info_paths = {
            distribution.info_path
            for distribution in distributions
            if distribution.is_legacy and distribution.reference_manifest is None
        }
        self._files: set[str] = set()
        self._top_names: set[str] = set()
        self._read_lists()

    def accounts_for(self, path: str) -> bool:
        """Tell whether a regular file belongs to one of these distributions, and to nothing else."""
        return self._is_named(path) and not self._could_affect_others(path)

    def _read_lists(self) -> None:
        """Read each distribution's list of files, or else the names of its top-level modules."""
        file_lists = self._read_lines(self._info_paths, _FILE_LIST)
        scheme = self._site.scheme
        for info_path, names in file_lists.items():
            for name in names:
                path = scheme.from_record_row(posixpath.normpath(posixpath.join(info_path, name)))
                if path:
                    self._files.add(path)
        for names in self._read_lines(self._info_paths - file_lists.keys(), _TOP_LEVEL).values():
            self._top_names.update(name for name in names if name.isidentifier())

    def _read_lines(self, info_paths: Iterable[str], file_name: str) -> dict[str, list[str]]:
        wanted = [f"{info_path}/{file_name}" for info_path in info_paths]
        lines = {}
        for path, data in self._site.tree.read(wanted, limits.SIGNATURE_BYTES):
            if isinstance(data, bytes):
                text = formats.text_or_empty(data).replace("\\", "/")
                lines[paths.parent(path)] = [line.strip() for line in text.splitlines()]
        return lines

    def _is_named(self, path: str) -> bool:
        top, separator, _ = path.partition("/")
        if path in self._files or top in self._info_paths:
            return True
        if separator:
            return top in self._top_names
        module = shadows.module_of(path)
        return module is not None and module[0] in self._top_names

    def _could_affect_others(self, path: str) -> bool:
        """Tell whether a file would run at start-up, lies in a recorded package, or takes a recorded name."""
        if path in self._recorded_files:
            return True
        scheme = self._site.scheme
        # A launcher imports from its own folder first, even before the standard library.
        if paths.parent(path) == scheme.scripts:
            path = paths.base_name(path)
            script_module = shadows.module_of(path)
            if script_module is None:
                return False
            if script_module[0] in sys.stdlib_module_names:
                return True
        elif not scheme.is_in_site(path):
            return scheme.relative_to_prefix(path).startswith(("bin/", "lib", "Lib"))
        if "/" not in path and path.lower().endswith(".pth"):
            return True
        if any(folder in self._recorded_folders for folder in paths.ancestors(path)):
            return True
        module = shadows.module_of(path)
        if module is None:
            return False
        name, _ = module
        return name in _START_UP_MODULES or name in self._recorded_modules

    @cached_property
    def _recorded_files(self) -> set[str]:
        files = set(self._site.owned)
        for distribution in self._distributions:
            if distribution.wheel_record:
                files.update(entry.path for entry in distribution.wheel_record.files)
        return files

    @cached_property
    def _recorded_folders(self) -> set[str]:
        """Return the folders below the top that hold a recorded file. A bare namespace holds none."""
        return set(map(paths.parent, self._recorded_files)) - {""}

    @cached_property
    def _recorded_modules(self) -> shadows.Modules:
        return shadows.modules_of(self._recorded_files)
