"""Wheels that lie in a folder, each of which is opened as a target of its own."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

from kernelsum.core import paths
from kernelsum.core.findings import finding
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.errors import LimitError, TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.targets import archive, discovery
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import BOOKKEEPING, EXEMPT, Context, Standing, Target, only_listed
from kernelsum.trees.base import Node, Tree


def find(tree: Tree, nodes: Mapping[str, Node], variants: Set[str] = frozenset()) -> list[str]:
    """A wheel inside a variant or under a RECORD is that package's content."""
    wheels = [p for p in nodes if p[-1] in "lL" and archive.is_wheel(p) and nodes[p] is Node.FILE]
    if not wheels:
        return []
    above = {folder for path in wheels for folder in paths.ancestors(path)}
    around = [c for c in discovery.candidates(nodes) if c.root in above and c.format != "checksums"]
    releases = {placed.root for placed in discovery.outermost(tree, around) if placed.manifest.has_digests}
    closed = releases | variants
    return sorted(path for path in wheels if paths.enclosing(path, closed) is None)


def under_lists(tree: Tree, outermost: Sequence[PlacedManifest]) -> list[str]:
    if any(placed.manifest.rules.describes_a_release and placed.files for placed in outermost):
        return []
    return find(tree, tree.list([""], deep=True, skip=BOOKKEEPING).nodes)


def zones(wheels: Set[str], packages: Sequence[PlacedManifest]) -> dict[str, Standing]:
    """With no list, what lies beside the wheels cannot be checked."""
    folders = set(map(paths.parent, wheels)) if packages else {""}
    return dict.fromkeys(folders, Standing("gap", "lies among wheels, and no manifest lists it"))


def companions(tree: Tree, nodes: Mapping[str, Node], wheels: Sequence[str]) -> dict[str, Standing]:
    """What build and signing tools leave beside wheels needs no listing. The signed file itself does."""
    folders = set(map(paths.parent, wheels))
    beside = [path for path, node in nodes.items() if node is Node.FILE and paths.parent(path) in folders]
    signed = {p.removesuffix(end): None for p in beside for end in SIGNATURE_SUFFIXES if p.endswith(end)}
    present = [path for path, node in tree.look(signed).items() if node is Node.FILE]
    exempt = {path + end for path in present for end in SIGNATURE_SUFFIXES}
    return {path: EXEMPT for path in beside if path in exempt or paths.base_name(path) == ".gitignore"}


def attached(target: Target, wheels: Callable[[], Sequence[str]], context: Context) -> Target:
    outermost = _under_lock(target.outermost, wheels()) if context.policy.locks else target.outermost
    return target._replace(outermost=outermost, wheels=wheels)


def _under_lock(outermost: Sequence[PlacedManifest], wheels: Sequence[str]) -> list[PlacedManifest]:
    """A lock knows no list of wheels. Such a list may go without trust, as each wheel must earn its own."""
    opened = set(wheels)
    return [
        placed._replace(is_advisory=True)
        if placed.files and all(entry.path in opened for entry in placed.files)
        else placed
        for placed in outermost
    ]


def opened(folder: Target, engine: Engine) -> Iterator[Target]:
    """One at a time. One that does not open is a finding, and stops no other."""
    for path in folder.wheels():
        label = os.path.join(folder.tree.location, paths.to_native(path))
        try:
            wheel = archive.target(folder.tree, path, label, engine)
        except (TargetError, LimitError) as error:
            wheel = unopened(label, folder.tree.at(path), error)
        yield wheel._replace(found_at=path)


def unopened(label: str, tree: Tree, error: Exception) -> Target:
    return Target(label, tree, (), only_listed(tree), [finding("unreadable", ".", str(error))])
