"""Choose the part of a complete baseline that `--dist` checks.

The baseline alone says what belongs to a distribution, since the installed records may have been edited.
Every path here is relative to the prefix.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from kernelsum.core import digests, paths
from kernelsum.core.manifest import Baseline, BaselineDistribution
from kernelsum.errors import TargetError
from kernelsum.formats import record
from kernelsum.targets.environments import layout, shadows
from kernelsum.targets.environments.distributions import suggest_name
from kernelsum.trees.base import Inventory, Node, Tree


class NamedParts:
    """The files of some distributions, their top-level folders, and whatever could shadow their modules."""

    def __init__(self, baseline: Baseline, names: Sequence[str], location: str) -> None:
        parts = [_Part(distribution, baseline) for distribution in baseline.distributions]
        chosen: dict[str, _Part] = {}
        for name in names:
            matching = [part for part in parts if record.canonical_name(name) in part.names]
            if not matching:
                raise TargetError(f"{name} is not in the baseline {location}; {_hint(name, parts)}")
            chosen.update({part.distribution.record: part for part in matching})
        self._parts = list(chosen.values())
        self.distributions = [part.distribution for part in self._parts]

    def __contains__(self, path: str) -> bool:
        return any(part.holds(path) for part in self._parts)

    def inventory(self, prefix: Tree, listed: Iterable[str]) -> Inventory:
        """List the parts, and the top level of their sites."""
        sites = {distribution.site for distribution in self.distributions}
        top_level = prefix.list(sites, deep=False)
        folders = {path for path, node in top_level.nodes.items() if node is Node.FOLDER and path in self}
        surroundings: set[str] = set()
        for part in self._parts:
            surroundings.update(part.folders)
        folders.update(filter(paths.is_cache_folder, surroundings))
        inside = prefix.list(folders - sites, deep=True, also=listed)

        nodes = dict(prefix.look(surroundings))
        nodes.update(top_level.nodes)
        nodes.update(inside.nodes)
        return Inventory(nodes, top_level.faults + inside.faults)


class _Part:
    """The paths that concern one distribution."""

    def __init__(self, distribution: BaselineDistribution, baseline: Baseline) -> None:
        self.distribution = distribution
        self._baseline = baseline
        site = distribution.site
        self._in_site = [
            paths.relative(path, site) for path in distribution.paths if paths.is_under(path, site)
        ]
        top_names = {path.partition("/")[0] for path in self._in_site}
        info_folders = {name for name in top_names if name.endswith(layout.INFO_SUFFIXES)}
        # A conda package also goes by the names of the Python distributions that it installs.
        self.names = {record.canonical_name(distribution.name), *map(_project_of, info_folders)}
        self._top_modules = set(map(_stem, top_names - info_folders - {paths.CACHE_FOLDER}))

    @cached_property
    def folders(self) -> set[str]:
        """Return the folders on the way to the files and to their caches. A link there would move them."""
        owned = self.distribution.paths
        with_sources = {paths.parent(path) for path in owned if path.endswith(".py")}
        cache_folders = {paths.join(folder, paths.CACHE_FOLDER) for folder in with_sources}
        return (paths.folders_above(owned) | cache_folders) - {""}

    def holds(self, path: str) -> bool:
        """Tell whether a change to a path would be a change to this distribution."""
        owned, site = self.distribution.paths, self.distribution.site
        if path in owned or path in self.folders or path == ".":
            return True
        source = paths.source_of_cache(path)
        if source:
            return self.holds(source)
        if not paths.is_under(path, site):
            return False
        top_name = paths.relative(path, site).partition("/")[0]
        if top_name.endswith(layout.INFO_SUFFIXES):
            return _project_of(top_name) in self.names
        if _stem(top_name) not in self._top_modules:
            return False
        if any(path in other.paths for other in self._baseline.distributions):
            return self._would_run_as_ours(path)
        return True

    def _would_run_as_ours(self, path: str) -> bool:
        """Tell whether another distribution's file provides one of our modules or lies in our package."""
        module = shadows.module_of(paths.relative(path, self.distribution.site))
        if module is None:
            return False
        name, _ = module
        if name in self._modules:
            return True
        # A package with an empty __init__.py may be a namespace that distributions share.
        init_file = paths.join(paths.parent(path), "__init__.py")
        is_empty = self._baseline.digests.get(init_file) in digests.EMPTY_DIGESTS
        return init_file in self.distribution.paths and not is_empty

    @cached_property
    def _modules(self) -> shadows.Modules:
        return shadows.modules_of(self._in_site)


def _stem(top_name: str) -> str:
    """Return the module that a top-level file or folder could provide."""
    return top_name.partition(".")[0]


def _project_of(info_folder: str) -> str:
    name, _ = record.name_and_version(info_folder)
    return record.canonical_name(name)


def _hint(name: str, parts: Sequence[_Part]) -> str:
    """Say what to try when a name is not in the baseline."""
    known_names: set[str] = set()
    for part in parts:
        known_names.update(part.names)
    return (
        suggest_name(name, known_names)
        or "check the name, or leave out --dist to check the whole environment"
    )
