"""Which files of an environment a target answers for, and the order of the rules that judge them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property

from kernelsum.core import paths
from kernelsum.core.manifest import FileDigest
from kernelsum.targets.environments import exemptions, shadows, undigested
from kernelsum.targets.environments.site import LEFTOVER_MARK, Distribution, Installation, Site
from kernelsum.targets.target import OUTSIDE, UNLISTED, PathStatus, Scope
from kernelsum.trees.base import Inventory, Node

_IN_PREFIX = PathStatus(
    "uncovered", "lies in the environment, and no record owns it", only_lacks_a_digest=True
)
_LEFTOVER = PathStatus("unlisted", "was left behind by a pip that was interrupted", cause="leftover")
_FOREIGN_CODE = PathStatus(
    "uncovered-if-anchored", "would run as part of this distribution, and only another one's RECORD lists it"
)


def make_scope(extent: Extent, conda_links: exemptions.CondaLinks) -> Scope:
    """Return the scope of a target in an environment.

    The first rule that answers for a path decides, so the order is a matter of security.
    """
    site, rows = extent.site, extent.undigested_rows
    rules = (
        conda_links,
        # These two keep their paths from all the rules below, which therefore never exempt or read them.
        extent.compiled_files,
        extent.outside_paths,
        exemptions.RecordsAndSignatures(site, extent.distributions),
        exemptions.ProvenLaunchers(rows),
        exemptions.KnownContent(site),
        exemptions.Scaffolding(site, extent.distributions),
        undigested.UnprovenLaunchers(rows),
        undigested.ExplainedRows(rows),
        exemptions.LegacyFiles(site, extent.distributions),
        extent.remaining_paths,
    )
    return Scope(extent.inventory, rules)


class Extent(ABC):
    """The part of an environment that a target answers for."""

    # Whether every file of the prefix that no manifest lists is reported.
    covers_prefix = False

    def __init__(self, site: Site, distributions: Sequence[Distribution]) -> None:
        self.site = site
        self.distributions = distributions
        self.undigested_rows = undigested.UndigestedRows(site, distributions)

    @cached_property
    def _installer_rows(self) -> set[str]:
        """Return the rows of each RECORD that a wheel outranks. Such a row vouches for no file."""
        rows: set[str] = set()
        for distribution in self.distributions:
            if distribution.wheel_record and distribution.record:
                rows.update(entry.path for entry in distribution.record.files)
        return rows

    @abstractmethod
    def inventory(self, listed: Set[str]) -> Inventory:
        """List the files of the extent, and look for the listed paths."""

    @abstractmethod
    def _status_of_unlisted(self, path: str, node: Node) -> PathStatus:
        """Return what a path is, judged by its place, when no manifest of the target lists it."""

    def compiled_files(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        """Judge each .pyc by its place alone. Only the bytecode check can let one pass."""
        return self.remaining_paths({path: node for path, node in nodes.items() if path.endswith(".pyc")})

    def outside_paths(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        """Set aside the paths that are no concern of this target."""
        return {path: status for path, status in self.remaining_paths(nodes).items() if status == OUTSIDE}

    def remaining_paths(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        """Judge every path by its place. A row without a digest concerns the target wherever it lies."""
        rows = self.undigested_rows.owners
        return {
            path: UNLISTED if path in rows else self._status_of_unlisted(path, node)
            for path, node in nodes.items()
        }


class RestOfPrefix:
    """The files of a prefix outside its sites. One site's target answers for them too."""

    def __init__(
        self, installation: Installation, other_sites: Sequence[Site], is_elsewhere: Callable[[str], bool]
    ) -> None:
        self.other_sites = other_sites
        self._installation = installation
        self._is_elsewhere = is_elsewhere

    def belongs_to_another_target(self, real: str) -> bool:
        """Tell whether another site, or a target outside the installation, answers for a real path."""
        tree_path = self._installation.path_of(real)
        if tree_path is not None and self._is_elsewhere(tree_path):
            return True
        for site in self.other_sites:
            site_path = site.scheme.from_real(real) or ""
            if site_path in site.owned or paths.source_of_cache(site_path) in site.owned:
                return True
        return False


class EntireSite(Extent):
    """All of a site-packages, where a record must own each file, and perhaps the rest of the prefix."""

    def __init__(self, site: Site, distributions: Sequence[Distribution], rest: RestOfPrefix | None) -> None:
        super().__init__(site, distributions)
        self._rest = rest
        self.covers_prefix = rest is not None
        self._unopened = exemptions.unopened_folders(site)

    def inventory(self, listed: Set[str]) -> Inventory:
        if self._rest:
            inventory = self._list_prefix(self._rest, listed)
        else:
            caches = _cache_folders(path for path in listed if path.startswith("../"))
            # The target for the prefix leaves the files that this site's records list to this target.
            also = [*listed, *self._installer_rows]
            inventory = self.site.tree.list(["", *caches], deep=True, also=also, skip=set(self._unopened))
        return _collapse_leftovers(self._with_unopened(inventory), listed)

    def _with_unopened(self, inventory: Inventory) -> Inventory:
        """Add each folder that the listing skipped, as one path."""
        nodes = dict(inventory.nodes)
        for folder, node in self.site.tree.look(self._unopened).items():
            if node is Node.FOLDER:
                nodes[folder] = Node.UNOPENED
        return inventory._replace(nodes=nodes)

    def _list_prefix(self, rest: RestOfPrefix, listed: Set[str]) -> Inventory:
        scheme, tree = self.site.scheme, self.site.tree
        folders = [""]
        skip = set(self._unopened)
        # Each folder up to the prefix is listed without the one below it, so that a file has one name.
        for (below, _), (_, way_up) in zip(scheme.levels, scheme.levels[1:], strict=False):
            folders.append(way_up.rstrip("/"))
            skip.add(way_up + paths.base_name(below.rstrip("/")))
        # Each other site is a target of its own.
        for other_site in rest.other_sites:
            other_folder = scheme.from_real(other_site.scheme.site)
            if other_folder:
                skip.add(other_folder)
        inventory = tree.list(folders, deep=True, also=listed, skip=skip)
        return exemptions.excuse_closed_links(self.site, inventory)

    def _status_of_unlisted(self, path: str, node: Node) -> PathStatus:
        scheme = self.site.scheme
        if scheme.is_in_site(path):
            status = _status_in_site(node)
        elif self._answers_outside_site(path):
            status = _IN_PREFIX
        else:
            return OUTSIDE
        if node is Node.UNOPENED:
            return self._unopened.get(path, status)
        return status

    def _answers_outside_site(self, path: str) -> bool:
        if self._rest and not self._rest.belongs_to_another_target(self.site.scheme.real_of(path)):
            return True
        return path in self._installer_rows


class PartOfSite(Extent):
    """One folder or file of an installation."""

    def __init__(self, site: Site, distributions: Sequence[Distribution], part: str) -> None:
        super().__init__(site, distributions)
        self._part = part

    def inventory(self, listed: Set[str]) -> Inventory:
        folders = [self._part, *_cache_folders([self._part])]
        return _collapse_leftovers(self.site.tree.list(folders, deep=True, also=listed), listed)

    def _status_of_unlisted(self, path: str, node: Node) -> PathStatus:
        if not paths.is_under(path, self._part):
            return OUTSIDE
        if self.site.scheme.is_in_site(path):
            return _status_in_site(node)
        return _IN_PREFIX


class NamedDistributions(Extent):
    """The top-level folders of some distributions, and whatever could shadow their modules."""

    def __init__(self, site: Site, distributions: Sequence[Distribution]) -> None:
        super().__init__(site, distributions)
        self._entries: dict[str, FileDigest] = {}
        for distribution in distributions:
            if distribution.reference_manifest:
                self._entries.update({entry.path: entry for entry in distribution.reference_manifest.files})
        self._top_names = {path.partition("/")[0] for path in self._entries} - {paths.CACHE_FOLDER, ".."}
        self._modules = shadows.modules_of(self._entries)

    def inventory(self, listed: Set[str]) -> Inventory:
        tree = self.site.tree
        children = tree.children("")
        # A package of the same name would shadow a top-level module.
        other_names = self._modules.keys() - self._top_names
        packages = [name for name in other_names if children.get(name) is Node.FOLDER]
        nodes = dict(tree.list(["", *packages], deep=False).nodes)

        folders = [name for name in self._top_names if children.get(name) is Node.FOLDER]
        for name in self._top_names:
            if children.get(name) is Node.FOLDER_LINK and name not in self._entries:
                folders.append(name)
        folders += _cache_folders(path for path in listed if "/" not in path or path.startswith("../"))
        inventory = tree.list(folders, deep=True, also=[*listed, *self._installer_rows])
        nodes.update(inventory.nodes)
        return _collapse_leftovers(inventory._replace(nodes=nodes), listed)

    def _status_of_unlisted(self, path: str, node: Node) -> PathStatus:
        shadowed = shadows.shadowed_by(path, node, self._modules)
        if shadowed is not None:
            return PathStatus("unlisted", f"would be imported in place of {shadowed}")
        source = paths.source_of_cache(path)
        # Against a wheel, a file that only the installer's RECORD lists is unlisted wherever it lies.
        if path in self._installer_rows or source in self._entries:
            return UNLISTED
        if path.partition("/")[0] not in self._top_names or source in self.site.owned:
            return OUTSIDE
        if path not in self.site.owned:
            return _status_in_site(node)
        return _FOREIGN_CODE if self._would_run_as_named(path) else OUTSIDE

    def _would_run_as_named(self, path: str) -> bool:
        """Tell whether another distribution's file has a named one's module name, or lies in its package."""
        module = shadows.module_of(path)
        if module is None:
            return False
        name, _ = module
        if name in self._modules:
            return True
        # A package with an empty __init__.py may be a namespace that distributions share.
        init_file = self._entries.get(paths.join(paths.parent(path), "__init__.py"))
        return init_file is not None and bool(init_file.size)


def _status_in_site(node: Node) -> PathStatus:
    return _LEFTOVER if node is Node.UNOPENED else UNLISTED


def _cache_folders(files: Iterable[str]) -> list[str]:
    """Return the __pycache__ folder beside each Python source."""
    folders = {paths.join(paths.parent(path), paths.CACHE_FOLDER) for path in files if path.endswith(".py")}
    return list(folders)


def _collapse_leftovers(inventory: Inventory, listed: Set[str]) -> Inventory:
    """Make each folder that pip set aside one unlisted path, whatever it holds."""
    marked = [path for path in inventory.nodes if LEFTOVER_MARK in path and not path.startswith("../")]
    leftovers = {
        path
        for path in marked
        if inventory.nodes[path] is Node.FOLDER and paths.base_name(path).startswith(LEFTOVER_MARK)
    }
    if leftovers:
        # A folder that holds a listed file was shipped under that name.
        for path in listed:
            if LEFTOVER_MARK in path:
                leftovers.difference_update(paths.ancestors(path))
    if not leftovers:
        return inventory
    inside = {path for path in marked if paths.nearest_enclosing(paths.parent(path), leftovers) is not None}
    nodes = {path: node for path, node in inventory.nodes.items() if path not in inside}
    for folder in leftovers - inside:
        nodes[folder] = Node.UNOPENED
    return inventory._replace(nodes=nodes)
