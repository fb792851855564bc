"""A target made of packages, in which every file must be vouched for."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial

from kernelsum import formats, trees
from kernelsum.core import digests, paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.core.shell import Remedy
from kernelsum.errors import LimitError, TargetError
from kernelsum.formats import record
from kernelsum.formats.conda import INFO_FOLDER
from kernelsum.hashing.engine import Engine
from kernelsum.targets import manifests
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import (
    BOOKKEEPING,
    EXEMPT,
    Context,
    DamageByPackage,
    PathStatus,
    Scope,
    Target,
    entire_tree,
    only_listed,
)
from kernelsum.trees.base import Inventory, Node, Tree
from kernelsum.trust import subject


def packages_target(label: str, tree: Tree, packages: Sequence[PlacedManifest], scope: Scope) -> Target:
    """conda's packages keep their description in `info/`, and may link to files of other packages."""
    conda = [placed for placed in packages if placed.manifest.format == "conda-package"]
    whole = Target(label, tree, packages, scope, repair_steps=partial(_repairs, tree))
    if not conda:
        return whole
    infos = {paths.join(placed.root, INFO_FOLDER) for placed in conda}
    links = {link for placed in conda for link in _links_without_bytes(tree, placed)}

    def inventory(listed: Set[str]) -> Inventory:
        nodes, faults = scope.inventory(listed)
        return Inventory(nodes, tuple(fault for fault in faults if fault.path not in links))

    def standings(nodes: Mapping[str, Node]) -> Mapping[str, PathStatus]:
        exempt = [path for path in nodes if path in links or paths.enclosing(path, infos) is not None]
        return {**scope.statuses(nodes), **dict.fromkeys(exempt, EXEMPT)}

    kept = [placed._replace(files=[e for e in placed.files if e.path not in links]) for placed in packages]
    is_empty = len(conda) == len(kept) and not any(placed.files for placed in kept)
    return whole._replace(outermost=kept, scope=Scope(inventory, (standings,)), may_be_empty=is_empty)


def _repairs(tree: Tree, damage: DamageByPackage) -> Sequence[Remedy]:
    from kernelsum.targets import hub

    return hub.download_steps(tree, damage)


def _links_without_bytes(tree: Tree, placed: PlacedManifest) -> list[str]:
    """Links that stay in the prefix and are not meant to lead to a file of this package."""
    manifest = placed.manifest
    own = {entry.digest for entry in manifest.files if entry.path not in manifest.links} - digests.EMPTY
    return [
        path
        for entry in manifest.files
        if entry.path in manifest.links and entry.path not in manifest.escaping and entry.digest not in own
        if (text := tree.link_text(path := paths.join(placed.root, entry.path)))
        if not paths.escapes(posixpath.normpath(posixpath.join(paths.parent(entry.path), text)))
        if tree.node(path) is not Node.FILE
    ]


# Wheels, zips, tars and conda packages as targets.


_DESCRIPTIONS = ("/pyvenv.cfg", "/direct_url.json", "/entry_points.txt", "/INSTALLER", "/WHEEL", ".pth")
_FINDER = PathStatus("uncovered", "is a record that the Finder of macOS adds", "__MACOSX")


def is_wheel(name: str) -> bool:
    return name[-4:].lower() == ".whl"


def is_worth_keeping(path: str) -> bool:
    """Whether a stream's member is one that classification reads."""
    named = f"/{path}".endswith(_DESCRIPTIONS + SIGNATURE_SUFFIXES)
    return named or any(reader.root_of(path) is not None for reader in formats.READERS.values())


def archive_target(folder: Tree, name: str, label: str, engine: Engine) -> Target:
    """The archive that is the file `name` of a folder. It may hold no manifest, unless it is a wheel."""
    tree = trees.open_archive(folder, name, label, is_worth_keeping, engine)
    try:
        nodes = tree.list([""], deep=True).nodes
        found = _wheel_record(tree, name, nodes)
        if is_wheel(name) and not found:
            raise TargetError(f"{label} holds no manifest: a wheel needs *.dist-info/RECORD; build it again")
        found = found or manifests.find_outermost(tree, manifests.find_candidates(nodes))
    except BaseException:
        tree.close()
        raise
    assert tree.container
    itself = subject.of_container(tree.container, name, folder)
    # A file that is not named as an archive was pinned for its own bytes, not for what could lie inside.
    inner = 1 if trees.is_named_as_an_archive(name) else 0
    found = [placed._replace(subjects=(*placed.subjects[:inner], itself)) for placed in found]
    return packages_target(label, tree, found, archive_scope(tree, name))._replace(
        notes=merge_conflicts(nodes)
    )


def archive_scope(tree: Tree, name: str) -> Scope:
    def standings(nodes: Mapping[str, Node]) -> Mapping[str, PathStatus]:
        return {path: _FINDER for path in nodes if path.startswith(f"{_FINDER.group}/")}

    # An installer would put the Finder's records into site-packages.
    return entire_tree(tree) if is_wheel(name) else entire_tree(tree)._replace(rules=(standings,))


def _wheel_record(tree: Tree, name: str, nodes: Mapping[str, Node]) -> list[PlacedManifest]:
    """A wheel has one RECORD. Any other is content, and cannot vouch for files added with it."""
    records = sorted(found for found in manifests.find_candidates(nodes) if found[1:] == ("record", ""))
    own = record.canonical_name(paths.base_name(name).partition("-")[0])
    records.sort(key=lambda found: record.canonical_name(found.path.partition("-")[0]) != own)
    read = [
        manifests.place_under_root(placed, tree) for placed in manifests.read_candidates(tree, records[:1])
    ]
    return [placed for placed in read if is_wheel(name) or placed.manifest.has_digests]


def merge_conflicts(names: Iterable[str]) -> Sequence[Finding]:
    """Installers merge `.data/purelib` and `.data/platlib` into the wheel's root."""
    names = list(names)
    schemes = filter(None, map(record.data_path, [name for name in names if ".data/" in name]))
    merged = [name for scheme, name in schemes if scheme in ("purelib", "platlib")]
    taken = set(names) if merged else set()
    found = []
    for name in merged:
        if name in taken:
            message = "is in the archive twice, and installers differ on which one they keep"
            found.append(Finding("conflict", name, message))
        taken.add(name)
    return found


# Wheels that lie in a folder, each of which is opened as a target of its own.


def find_wheels(tree: Tree, nodes: Mapping[str, Node], variants: Set[str] = frozenset()) -> list[str]:
    """A wheel inside a variant or under a RECORD is that package's content."""
    wheels = [p for p in nodes if p[-1] in "lL" and is_wheel(p) and nodes[p] is Node.FILE]
    if not wheels:
        return []
    above = {folder for path in wheels for folder in paths.ancestors(path)}
    around = [c for c in manifests.find_candidates(nodes) if c.root in above and c.format != "checksums"]
    releases = {
        placed.root for placed in manifests.find_outermost(tree, around) if placed.manifest.has_digests
    }
    closed = releases | variants
    return sorted(path for path in wheels if paths.enclosing(path, closed) is None)


def wheels_under_lists(tree: Tree, outermost: Sequence[PlacedManifest]) -> list[str]:
    if any(placed.manifest.rules.describes_a_release and placed.files for placed in outermost):
        return []
    return find_wheels(tree, tree.list([""], deep=True, skip=BOOKKEEPING).nodes)


def statuses_beside_wheels(wheels: Set[str], packages: Sequence[PlacedManifest]) -> dict[str, PathStatus]:
    """With no list, what lies beside the wheels cannot be checked."""
    folders = set(map(paths.parent, wheels)) if packages else {""}
    return dict.fromkeys(folders, PathStatus("uncovered", "lies among wheels, and no manifest lists it"))


def files_beside_wheels(
    tree: Tree, nodes: Mapping[str, Node], wheels: Sequence[str]
) -> dict[str, PathStatus]:
    """What build and signing tools leave beside wheels needs no listing. The signed file itself does."""
    folders = set(map(paths.parent, wheels))
    beside = [path for path, node in nodes.items() if node is Node.FILE and paths.parent(path) in folders]
    signed = {p.removesuffix(end): None for p in beside for end in SIGNATURE_SUFFIXES if p.endswith(end)}
    present = [path for path, node in tree.look(signed).items() if node is Node.FILE]
    exempt = {path + end for path in present for end in SIGNATURE_SUFFIXES}
    return {path: EXEMPT for path in beside if path in exempt or paths.base_name(path) == ".gitignore"}


def attach_wheels(target: Target, wheels: Callable[[], Sequence[str]], context: Context) -> Target:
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


def open_wheels(folder: Target, engine: Engine) -> Iterator[Target]:
    """One at a time. One that does not open is a finding, and stops no other."""
    for path in folder.wheels():
        label = os.path.join(folder.tree.location, paths.to_native(path))
        try:
            wheel = archive_target(folder.tree, path, label, engine)
        except (TargetError, LimitError) as error:
            wheel = unopened_target(label, folder.tree.at(path), error)
        yield wheel._replace(found_at=path)


def unopened_target(label: str, tree: Tree, error: Exception) -> Target:
    return Target(label, tree, (), only_listed(tree), [Finding("unreadable", ".", str(error))])
