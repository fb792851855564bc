"""Rows of an installer's record that have no digest."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cache
from typing import NamedTuple

from kernelsum.core import limits, paths
from kernelsum.targets.environments import exemptions, shadows
from kernelsum.targets.environments.site import LEFTOVER_MARK, Distribution, Site
from kernelsum.targets.target import BOOKKEEPING, EXEMPT, OUTSIDE, PROVEN, UNLISTED, PathStatus, Scope
from kernelsum.trees.base import Inventory, Node

_IN_DIST_INFO = PathStatus("uncovered-if-anchored", "is listed without a digest")
_LAUNCHER = PathStatus("uncovered", "is a launcher that has no digest")
# PDM leaves this in a dist-info whose files it links, by hard links too.
_LINKED_BY_PDM = "REFER_TO"


def _owners_of_undigested(chosen: Sequence[Distribution]) -> dict[str, Distribution]:
    return {
        e.path: each
        for each in chosen
        if each.reference_manifest
        for e in each.reference_manifest.files
        if not e.algorithm
    }


def _undigested_statuses(site: Site, rows: Mapping[str, Distribution]) -> dict[str, PathStatus]:
    """A row that is left out here is `unverified`."""
    linked = site.tree.look({f"{each.info}/{_LINKED_BY_PDM}" for each in rows.values()})
    found = {}
    for path, each in rows.items():
        assert each.reference_manifest
        if why := each.reference_manifest.manifest.excused.get(site.scheme.in_prefix(path)):
            found[path] = PathStatus("uncovered", why)
        elif f"{each.info}/{_LINKED_BY_PDM}" in linked or (not each.is_conda and site.tree.link_text(path)):
            why = "is linked from an installer's cache without a digest, so only --wheels can check it"
            found[path] = PathStatus("uncovered", why, each.info)
        elif paths.is_under(path, each.info):
            found[path] = _IN_DIST_INFO
    return found | _launchers(
        site, {p: each for p, each in rows.items() if paths.parent(p) == site.scheme.scripts}
    )


def _launchers(site: Site, rows: Mapping[str, Distribution]) -> dict[str, PathStatus]:
    if not rows:
        return {}
    from kernelsum.targets.environments import launchers

    files = site.tree.read(
        {f"{each.info}/{launchers.ENTRY_POINTS}" for each in rows.values()}, limits.SIGNATURE_BYTES
    )
    declared = {
        paths.parent(path): launchers.declared(data) for path, data in files if isinstance(data, bytes)
    }
    calls = {
        path: entry_point
        for path, each in rows.items()
        if (entry_point := launchers.entry_point_of(paths.base_name(path), declared.get(each.info, {})))
    }
    return {
        path: PROVEN if isinstance(data, bytes) and launchers.only_calls(data, calls[path]) else _LAUNCHER
        for path, data in site.tree.read(calls, launchers.LONGEST)
    }


# Which files of an environment a target answers for, and what those without a digest are.


# Where a conda installation keeps its downloads and its other environments.
_CONDA_STORES = ("pkgs", "envs")
_IN_PREFIX = PathStatus("uncovered", "lies in the environment, and no record owns it")
_STORE = PathStatus("uncovered", "holds conda's downloads or other environments, which were not checked")
_LEFTOVER = PathStatus("unlisted", "was left behind by a pip that was interrupted", cause="leftover")
_FOREIGN = PathStatus(
    "uncovered-if-anchored", "would run as part of this distribution, and only another one's RECORD lists it"
)


class Prefix(NamedTuple):
    """For the one site that answers for the rest of the prefix too."""

    other_sites: Sequence[Site] = ()
    # Whether another target answers for a real path.
    is_elsewhere: Callable[[str], bool] = lambda _: False


def of_site(site: Site, chosen: Sequence[Distribution], prefix: Prefix | None) -> Scope:
    """All of site-packages must be owned by some distribution."""
    scheme = site.scheme
    folders, skip = [""], set(BOOKKEEPING)
    stores = {paths.join(scheme.to_prefix, name) for name in _CONDA_STORES if site.conda_records}
    if prefix:
        # Each folder up to the prefix is listed without the one below it, so that a path has one name.
        for (inner, _), (_, up) in zip(scheme.steps, scheme.steps[1:], strict=False):
            folders.append(up.rstrip("/"))
            skip.add(up + paths.base_name(inner.rstrip("/")))
        skip.update(filter(None, (scheme.from_real(other.scheme.site) for other in prefix.other_sites)))
        skip.update(stores, (paths.join(scheme.to_prefix, name) for name in BOOKKEEPING))

    def inventory(listed: Set[str]) -> Inventory:
        above = [] if prefix else _cache_folders(path for path in listed if path.startswith("../"))
        found = site.tree.list(folders + above, deep=True, also=listed, skip=skip)
        unopened = dict.fromkeys(site.tree.look(stores), Node.UNOPENED) if prefix else {}
        return _with_leftovers_whole(found._replace(nodes={**found.nodes, **unopened}), listed)

    def unlisted(path: str, node: Node) -> PathStatus:
        if scheme.has_site and not path.startswith("../"):
            return _in_site(node)
        real = scheme.real_of(path)
        if (
            prefix is None
            or prefix.is_elsewhere(real)
            or any(_owns(other, real) for other in prefix.other_sites)
        ):
            return OUTSIDE
        return _STORE if path in stores else _IN_PREFIX

    return _scope(site, chosen, inventory, unlisted)


def of_part(site: Site, chosen: Sequence[Distribution], part: str) -> Scope:
    """One folder or file of an installation."""

    def inventory(listed: Set[str]) -> Inventory:
        caches = _cache_folders([part])
        return _with_leftovers_whole(site.tree.list([part, *caches], deep=True, also=listed), listed)

    def unlisted(path: str, node: Node) -> PathStatus:
        if not paths.is_under(path, part):
            return OUTSIDE
        return _in_site(node) if site.scheme.has_site and not path.startswith("../") else _IN_PREFIX

    return _scope(site, chosen, inventory, unlisted)


def of_distributions(site: Site, chosen: Sequence[Distribution]) -> Scope:
    """Only their own top-level folders are looked through, and whatever could shadow their modules."""
    own = {
        entry.path: entry
        for each in chosen
        if each.reference_manifest
        for entry in each.reference_manifest.files
    }
    tops = {path.partition("/")[0] for path in own} - {paths.CACHE_FOLDER, ".."}
    modules = shadows.modules(path for path in own if not path.startswith("../"))
    # Rows that only the installer's RECORD has are strays wherever they lie.
    added = {entry.path for each in chosen if each.original and each.record for entry in each.record.files}

    def inventory(listed: Set[str]) -> Inventory:
        children = site.tree.children("")
        folders = [name for name in tops if children.get(name) is Node.FOLDER]
        caches = _cache_folders(path for path in listed if "/" not in path or path.startswith("../"))
        # A package of the same name would shadow a top-level module.
        packages = [name for name in modules.keys() - tops if children.get(name) is Node.FOLDER]
        shallow = site.tree.list(["", *packages], deep=False).nodes
        linked = [name for name in tops if children.get(name) is Node.FOLDER_LINK and name not in own]
        deep = site.tree.list(folders + linked + caches, deep=True, also=[*listed, *added])
        return _with_leftovers_whole(deep._replace(nodes={**shallow, **deep.nodes}), listed)

    def unlisted(path: str, node: Node) -> PathStatus:
        for _, shadowed in shadows.beside(modules, {path: node}):
            return PathStatus("unlisted", f"would be imported in place of {shadowed}")
        if path in added or (source := paths.source_of_cache(path)) in own:
            return UNLISTED
        if path.partition("/")[0] not in tops or source in site.owned:
            return OUTSIDE
        if path not in site.owned:
            return _in_site(node)
        package = own.get(paths.join(paths.parent(path), "__init__.py"))
        module = shadows.module_of(path)
        return _FOREIGN if module and (module[0] in modules or (package and package.size)) else OUTSIDE

    return _scope(site, chosen, inventory, unlisted)


def _scope(
    site: Site,
    chosen: Sequence[Distribution],
    inventory: Callable[[Set[str]], Inventory],
    unlisted: Callable[[str, Node], PathStatus],
) -> Scope:
    @cache
    def own_files() -> set[str]:
        records = [*site.conda_records, *(each.record for each in chosen if each.record)]
        return {path for placed in records for path in placed.own_files()}

    def standings(nodes: Mapping[str, Node]) -> Mapping[str, PathStatus]:
        bare = _owners_of_undigested(chosen)
        found = {path: UNLISTED if path in bare else unlisted(path, node) for path, node in nodes.items()}
        ours = {
            p: nodes[p] for p, standing in found.items() if standing != OUTSIDE and not p.endswith(".pyc")
        }
        found |= _undigested_statuses(site, {path: bare[path] for path in ours if path in bare})
        known = exemptions.standings(site, ours)
        found |= {path: standing for path, standing in known.items() if found[path].kind != "proven"}
        return found | {path: EXEMPT for path in own_files().intersection(ours) if ours[path] is Node.FILE}

    return Scope(inventory, (standings,))


def _owns(site: Site, real: str) -> bool:
    path = site.scheme.from_real(real) or ""
    return path in site.owned or paths.source_of_cache(path) in site.owned


def _in_site(node: Node) -> PathStatus:
    return _LEFTOVER if node is Node.UNOPENED else UNLISTED


def _cache_folders(files: Iterable[str]) -> list[str]:
    return list(
        {paths.join(paths.parent(path), paths.CACHE_FOLDER) for path in files if path.endswith(".py")}
    )


def _with_leftovers_whole(found: Inventory, listed: Set[str]) -> Inventory:
    """A folder that pip set aside is one stray, whatever it holds."""
    marked = [path for path in found.nodes if LEFTOVER_MARK in path and not path.startswith("../")]
    folders = {p for p in marked if found.nodes[p] is Node.FOLDER and paths.base_name(p)[0] == LEFTOVER_MARK}
    if folders:
        folders -= {above for path in listed if LEFTOVER_MARK in path for above in paths.ancestors(path)}
    if not folders:
        return found
    inside = {path for path in marked if paths.enclosing(paths.parent(path), folders) is not None}
    nodes = {path: node for path, node in found.nodes.items() if path not in inside}
    return found._replace(nodes=nodes | dict.fromkeys(folders - inside, Node.UNOPENED))
