"""Build targets for packages: in an archive, unpacked in a folder, or as the wheels that a folder holds."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from functools import partial

from kernelsum import formats, trees
from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.core.shell import Remedy
from kernelsum.errors import LimitError, TargetError
from kernelsum.formats import record
from kernelsum.hashing.engine import Engine
from kernelsum.targets import exemptions, manifests
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import (
    Context,
    Damage,
    EntireTree,
    PathStatus,
    Scope,
    Target,
    listed_paths_scope,
)
from kernelsum.trees.base import Inventory, Node, Tree
from kernelsum.trust import subject

# How the paths end that classification reads, besides manifests.
_KEPT_ENDINGS = (
    "/pyvenv.cfg",
    "/direct_url.json",
    "/entry_points.txt",
    "/INSTALLER",
    "/WHEEL",
    ".pth",
    *SIGNATURE_SUFFIXES,
)
# A project, a version and three tags. A shorter name, such as old.whl, claims nothing.
_FEWEST_PARTS_OF_A_WHEEL_NAME = 5
_FINDER_FOLDER = "__MACOSX"
_FINDER_RECORD = PathStatus("uncovered", "is a record that the Finder of macOS adds", group=_FINDER_FOLDER)


def open_archive_target(folder: Tree, name: str, label: str, engine: Engine) -> Target:
    """Open the archive that is the file `name` in a folder, and return its target.

    The target may have no manifest, unless the archive is a wheel. The caller closes the target's tree.
    """
    tree = trees.open_archive(folder, name, label, is_worth_keeping, engine)
    try:
        nodes = tree.list([""], deep=True).nodes
        outermost = _read_wheel_record(tree, name, nodes)
        if not outermost:
            if is_wheel(name):
                raise TargetError(
                    f"{label} holds no manifest: a wheel needs *.dist-info/RECORD; build it again"
                )
            outermost = manifests.find_outermost(tree, manifests.find_candidates(nodes))
    except BaseException:
        tree.close()
        raise
    assert tree.container
    archive_subject = subject.from_container(tree.container, name, folder)
    outermost = [_with_archive_subject(placed, archive_subject, name) for placed in outermost]
    target = packages_target(label, tree, outermost, archive_scope(tree, name))
    notes = find_merge_conflicts(nodes)
    if is_wheel(name):
        notes += _check_wheel_name(paths.base_name(name), outermost[0])
    return target._replace(notes=notes)


def is_wheel(name: str) -> bool:
    """Tell whether a file is named as a wheel."""
    return name[-4:].lower() == ".whl"


def is_worth_keeping(path: str) -> bool:
    """Tell whether classification may read a member, so that a stream should keep the member's bytes."""
    if f"/{path}".endswith(_KEPT_ENDINGS):
        return True
    return any(reader.root_of(path) is not None for reader in formats.READERS.values())


def archive_scope(tree: Tree, name: str) -> Scope:
    """Return the scope of the archive with the file name `name`. Every member is in it."""
    if is_wheel(name):
        # An installer would put the Finder's records into site-packages, so here they are `unlisted`.
        return Scope(EntireTree(tree))
    return Scope(EntireTree(tree), rules=(_finder_records,))


def _finder_records(nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
    """Mark as `uncovered` the members that the Finder of macOS adds when it makes a zip."""
    return {path: _FINDER_RECORD for path in nodes if path.startswith(f"{_FINDER_FOLDER}/")}


def _read_wheel_record(tree: Tree, name: str, nodes: Mapping[str, Node]) -> list[PlacedManifest]:
    """Read the one RECORD at the top of an archive, preferring the one that matches the archive's name.

    Any other RECORD is only content, so that it cannot vouch for files that were added with it.
    """
    records = sorted(
        candidate
        for candidate in manifests.find_candidates(nodes)
        if candidate.format == "record" and candidate.root == ""
    )
    project = project_name(paths.base_name(name))
    matching = [candidate for candidate in records if project_name(candidate.path) == project]
    preferred = matching or records
    unplaced = manifests.read_candidates(tree, preferred[:1])
    outermost = [manifests.place_under_root(placed, tree) for placed in unplaced]
    if is_wheel(name):
        return outermost
    # In another kind of archive, a RECORD that lists no digest must not hide the other manifests.
    return [placed for placed in outermost if placed.manifest.has_digests]


def project_name(name: str) -> str:
    """Return the project that the name of a wheel or of a dist-info folder starts with."""
    return record.canonical_name(name.partition("-")[0])


def _check_wheel_name(file_name: str, wheel_record: PlacedManifest) -> list[Finding]:
    """Report a wheel whose file name gives another project or version than its dist-info folder does."""
    # A download may keep the escape of a plus sign.
    parts = file_name.replace("%2B", "+").replace("%2b", "+").split("-")
    if len(parts) < _FEWEST_PARTS_OF_A_WHEEL_NAME:
        return []
    named_project, named_version = parts[:2]
    project, version = record.name_and_version(paths.parent(wheel_record.label))
    is_same_project = record.canonical_name(named_project) == record.canonical_name(project)
    if is_same_project and (version is None or _is_same_version(named_version, version)):
        return []
    content = f"{project} {version or ''}".rstrip()
    message = f"is named for {named_project} {named_version}, but holds {content}; check where it came from"
    return [Finding("nonstandard", ".", message, (wheel_record.label,))]


def _is_same_version(named_version: str, version: str) -> bool:
    """Tell whether the version in a wheel's name is that of its content, however each is spelt."""
    # Older tools wrote every character but letters, digits and dots as an underscore.
    if re.sub(r"[+!]", "_", named_version) == re.sub(r"[+!]", "_", version):
        return True
    from packaging.version import InvalidVersion, Version

    try:
        named, actual = Version(named_version), Version(version)
    except InvalidVersion:
        return False
    # GPU projects add a local label, such as +cu128, to the file name alone.
    return actual in (named, Version(named.public))


def _with_archive_subject(
    placed: PlacedManifest, archive_subject: subject.Subject, name: str
) -> PlacedManifest:
    """Let a pin or signature for the archive `name` authenticate a manifest inside that archive."""
    if trees.is_named_as_an_archive(name):
        # The first subject is the manifest's own bytes. A manifest that could not be read has none.
        manifest_subjects = placed.subjects[:1]
        return placed._replace(subjects=(*manifest_subjects, archive_subject))
    # A file that is not named as an archive was pinned for its own bytes, not for what could lie inside.
    return placed._replace(subjects=(archive_subject,))


def find_merge_conflicts(members: Collection[str]) -> list[Finding]:
    """Report the members that collide when an installer merges `.data/purelib` and `.data/platlib`.

    Installers move the files of both folders to the wheel's root.
    """
    moved_paths = []
    for member in members:
        if ".data/" not in member:
            continue
        data_path = record.split_data_path(member)
        if data_path:
            scheme, path = data_path
            if scheme in ("purelib", "platlib"):
                moved_paths.append(path)
    if not moved_paths:
        return []
    taken = set(members)
    conflicts = []
    for path in moved_paths:
        if path in taken:
            message = "is in the archive twice, and installers differ on which one they keep"
            conflicts.append(Finding("conflict", path, message))
        taken.add(path)
    return conflicts


def packages_target(label: str, tree: Tree, packages: Sequence[PlacedManifest], scope: Scope) -> Target:
    """Return the target for packages that are not installed, with conda's exemptions where they apply."""
    repair_steps = partial(_hub_repair_steps, tree)
    conda_packages = [placed for placed in packages if placed.manifest.format == "conda-package"]
    if not conda_packages:
        return Target(label, tree, packages, scope, repair_steps=repair_steps)
    links = exemptions.CondaLinksToOtherPackages(tree, conda_packages)
    conda_scope = Scope(
        _WithoutFaults(scope.inventory, links.paths),
        rules=(links, exemptions.CondaInfoFolders(conda_packages), *scope.rules),
    )
    outermost = [_without_entries(placed, links.paths) for placed in packages]
    are_all_conda = len(conda_packages) == len(packages)
    are_metapackages = are_all_conda and not any(placed.files for placed in outermost)
    return Target(
        label, tree, outermost, conda_scope, repair_steps=repair_steps, may_be_empty=are_metapackages
    )


class _WithoutFaults:
    """An inventory that drops the faults which another inventory finds at the exempt paths."""

    def __init__(self, inventory: Callable[[Set[str]], Inventory], exempt_paths: Set[str]) -> None:
        self._inventory = inventory
        self._exempt_paths = exempt_paths

    def __call__(self, listed: Set[str]) -> Inventory:
        nodes, faults = self._inventory(listed)
        return Inventory(nodes, tuple(fault for fault in faults if fault.path not in self._exempt_paths))


def _without_entries(placed: PlacedManifest, exempt_paths: Set[str]) -> PlacedManifest:
    """Return a manifest that no longer lists the exempt paths, so that they are not hashed."""
    return placed._replace(files=[entry for entry in placed.files if entry.path not in exempt_paths])


def _hub_repair_steps(tree: Tree, damage: Damage) -> Sequence[Remedy]:
    """Return how to repair packages that lie in a Hub cache. Only a run that finds damage imports `hub`."""
    from kernelsum.targets import hub

    return hub.download_steps(tree, damage)


def find_wheels(tree: Tree, nodes: Mapping[str, Node], variants: Set[str] = frozenset()) -> list[str]:
    """Return the wheels among the nodes that become targets of their own.

    A wheel inside a kernel variant or under a RECORD is only a file of that package.
    """
    wheels = [path for path in nodes if is_wheel(path) and nodes[path] is Node.FILE]
    if not wheels:
        return []
    folders_above = paths.folders_above(wheels)
    candidates = [
        candidate
        for candidate in manifests.find_candidates(nodes)
        if candidate.root in folders_above and candidate.format != "checksums"
    ]
    releases = manifests.find_outermost(tree, candidates)
    package_roots = {placed.root for placed in releases if placed.manifest.has_digests}
    package_roots.update(variants)
    return sorted(path for path in wheels if paths.nearest_enclosing(path, package_roots) is None)


def attach_wheels(target: Target, wheels: Callable[[], Sequence[str]], context: Context) -> Target:
    """Return a target whose wheels, which `wheels` finds, are opened and checked after it."""
    if not context.policy.locks:
        return target._replace(wheels=wheels)
    locked_paths = set(wheels())
    if locked_paths:
        for placed in target.outermost:
            present = target.tree.status(entry.path for entry in placed.files)
            locked_paths.update(exemptions.find_locked_sdists(target.tree, present, context))
    outermost = [_advisory_if_all_locked(placed, locked_paths) for placed in target.outermost]
    return target._replace(outermost=outermost, wheels=wheels)


def _advisory_if_all_locked(placed: PlacedManifest, locked_paths: Set[str]) -> PlacedManifest:
    """Excuse a manifest from authentication if it lists only wheels that will be opened, and locked sdists.

    A lock has no hash for a checksums file. That is safe here, since each file is checked against the lock.
    """
    if placed.files and all(entry.path in locked_paths for entry in placed.files):
        return placed._replace(is_advisory=True)
    return placed


def open_wheels(target: Target, engine: Engine) -> Iterator[Target]:
    """Open a target's wheels one at a time. A wheel that does not open gets a finding, and stops no other."""
    for path in target.wheels():
        label = os.path.join(target.tree.location, paths.to_native(path))
        try:
            wheel = open_archive_target(target.tree, path, label, engine)
        except (TargetError, LimitError) as error:
            wheel = unopened_target(label, target.tree.at(path), error)
        yield wheel._replace(found_at=path)


def unopened_target(label: str, tree: Tree, error: Exception) -> Target:
    """Return a target that only reports why an input could not be opened."""
    finding = Finding("unreadable", ".", str(error))
    return Target(label, tree, (), listed_paths_scope(tree), notes=[finding])
