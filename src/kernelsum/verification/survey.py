"""What is there, and what each path is that no digest speaks for. This is the last look at the tree."""

from collections.abc import Mapping, Set
from itertools import filterfalse
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.settings import Settings
from kernelsum.targets.target import EXEMPT, UNLISTED, PathStatus, Target
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.folder import real_name
from kernelsum.verification.catalog import Catalog

_CACHE = PathStatus("cache")


class Survey(NamedTuple):
    nodes: Mapping[str, Node]
    faults: tuple[Finding, ...]
    standing: Mapping[str, PathStatus]
    # Where each unlisted link to a folder leads, what lies there, and which links have an empty lock beside.
    links: Mapping[str, str]
    behind_links: Mapping[str, Node]
    link_locks: Mapping[str, str]
    # An archive has no caches: whatever it holds gets installed.
    has_caches: bool


def survey(target: Target, claimed: Catalog, settings: Settings) -> Survey:
    tree, listed = target.tree, claimed.listed
    nodes, faults = target.scope.inventory(listed.keys())
    bare = {path: nodes[path] for path in filterfalse(listed.get, nodes) if nodes[path] is not Node.FOLDER}
    given = target.scope.statuses({path: node for path, node in bare.items() if node is not Node.FAULTY})
    standing = {path: given.get(path, UNLISTED) for path, node in bare.items() if node is not Node.FAULTY}
    files = {path for path in standing if bare[path] is Node.FILE}
    own = {path for placed in target.outermost for path in placed.own_files()} | _given_files(tree, settings)
    standing |= dict.fromkeys(own & files, EXEMPT)
    links = {
        path: folder
        for path, node in bare.items()
        if node is Node.FOLDER_LINK and path not in listed and _is_undecided(standing[path])
        # A folder that ends in "." is the tree's root or lies above it, and so holds the link itself.
        if (folder := tree.resolve(path)) and not folder.endswith(".")
    }
    behind_links = tree.list(set(links.values()), deep=True).nodes if links else {}
    if tree.container:
        return Survey(nodes, faults, standing, links, behind_links, {}, has_caches=False)
    locks = tree.status(path for path in files if paths.locked_by(path) and _is_undecided(standing[path]))
    locked = {path: paths.locked_by(path) or "" for path, status in locks.items() if not status.size}
    standing |= {path: EXEMPT for path, name in locked.items() if name in listed or name in own}
    standing |= dict.fromkeys(files & {".git"}, EXEMPT)
    standing |= {path: cache for path in files if (cache := _as_cache(path, standing[path], listed.keys()))}
    link_locks = {path: name for path, name in locked.items() if name in links}
    return Survey(nodes, faults, standing, links, behind_links, link_locks, has_caches=True)


def _is_undecided(standing: PathStatus) -> bool:
    return standing == UNLISTED or (standing.kind == "uncovered" and not standing.allowed_reason)


def _as_cache(path: str, standing: PathStatus, listed: Set[str]) -> PathStatus | None:
    """Caches need no listing. Python's are checked against their sources, and other tools' cannot be."""
    if source := paths.source_of_cache(path):
        return _CACHE if standing == UNLISTED or source in listed or path in listed else None
    if _is_undecided(standing) and (tool := paths.tool_of_cache(path)):
        return PathStatus(
            "uncovered", f"is a cache of {tool}, which cannot be checked and is safe to delete", "."
        )
    return None


def _given_files(tree: Tree, settings: Settings) -> set[str]:
    """The manifest and the signature that the user gave, if they happen to lie in the tree."""
    locations = [settings.signature] if isinstance(settings.signature, str) else []
    if settings.manifest:
        locations += [settings.manifest + suffix for suffix in ("", *SIGNATURE_SUFFIXES)]
    return {paths.seen_from(tree.real(""), real_name(location)) for location in locations if not tree.store}
