"""Build the targets for a folder that has no manifest at its root.

Such a folder may hold packages, kernel repositories, Hub caches, wheels and installations. Each part keeps
its own rules, and every file belongs to some target.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import partial

from kernelsum.core import paths
from kernelsum.formats import Candidate
from kernelsum.targets import archive, discovery, exemptions, hub, manifests
from kernelsum.targets.environments import part
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import (
    EXEMPT,
    OUTSIDE,
    UNLISTED,
    Context,
    PathStatus,
    Scope,
    StatusByFolder,
    Target,
)
from kernelsum.trees.base import Inventory, Node, Tree

_AMONG_WHEELS = PathStatus("uncovered", "lies among wheels, and no manifest lists it")


def targets(tree: Tree, context: Context) -> list[Target]:
    """Return a target for the folder's packages, followed by the targets for its installations.

    A folder that lies inside an installation is checked against the installer's records instead.
    """
    # Someone who pins the manifests of an installed folder means those, not the installer's records.
    prefers_own_manifests = context.settings.is_anchored and not context.settings.wheels
    if not prefers_own_manifests:
        installed = part.installed_part_targets(tree.location, tree, "", context)
        if installed:
            return installed
    parts = _CombinedFolder(tree, context.settings.is_anchored).targets(context)
    if any(target.outermost or target.notes or target.wheels() for target in parts):
        return parts
    installed = part.installed_part_targets(tree.location, tree, "", context)
    if installed:
        return installed
    if tree.list([""], deep=True, skip=exemptions.SKIPPED_FOLDERS).faults:
        # The manifest may lie in a folder that cannot be read, so let the report name that folder.
        return parts
    # Only a run that ends here needs this module's patterns.
    from kernelsum.targets import no_manifest

    raise no_manifest.explain(tree, parts)


class _CombinedFolder:
    """A folder's parts, and the division of its files among them."""

    def __init__(self, tree: Tree, is_anchored: bool) -> None:
        self._tree = tree
        self._contents = contents = discovery.find_contents(tree, is_anchored=is_anchored)
        repositories = _find_repositories(contents)
        self._unfetched = contents.hub_caches.unfetched_variants(contents.inventory.nodes, contents.packages)
        self._outermost = [placed for placed in contents.packages if placed.root not in self._unfetched]
        self._outermost += _missing_metadata(tree, contents.inventory.nodes, repositories.variants)

        folder_statuses = _folder_statuses(contents, repositories, self._unfetched)
        self._wheels = _find_wheels(tree, contents, repositories.variants, StatusByFolder(folder_statuses))
        # A loose wheel lies in no package, so only its own target answers for it.
        self._loose_wheels = {path for path in self._wheels if not contents.is_in_package(path)}
        for folder in _folders_of_wheels(self._loose_wheels, contents.packages):
            folder_statuses.setdefault(folder, _AMONG_WHEELS)
        self._status_by_folder = StatusByFolder(folder_statuses)

    def targets(self, context: Context) -> list[Target]:
        """Return one target for all that is not installed, followed by the targets for each installation."""
        parts = [self._packages_target(context)]
        for folder, installation in self._contents.installations.items():
            from kernelsum.targets.environments import select

            parts += select.installation_targets(
                installation, context, partial(self._is_in_other_part, folder)
            )
        return parts

    def _packages_target(self, context: Context) -> Target:
        """Return the target for the packages, and for the files that belong to no other part."""
        tree = self._tree
        scope = Scope(
            self._inventory,
            rules=(
                self._leave_out_loose_wheels,
                exemptions.FilesBesideWheels(tree, self._wheel_paths, context),
                exemptions.HubBookkeeping(
                    tree, self._contents.hub_caches, self._status_by_folder, context.settings.is_anchored
                ),
                self._status_by_folder,
            ),
        )
        target = archive.packages_target(tree.location, tree, self._outermost, scope)
        target = archive.attach_wheels(target, self._wheel_paths, context)
        return target._replace(
            notes=list(self._unfetched.values()), only_holds_targets=self._has_nothing_to_report(scope)
        )

    def _inventory(self, listed: Set[str]) -> Inventory:
        """List the tree, and drop the faults that another target will report."""
        entered = self._contents.entered
        nodes, faults = self._tree.list(entered, deep=True, also=listed, skip=exemptions.SKIPPED_FOLDERS)
        faults_in_scope = tuple(
            fault
            for fault in faults
            if fault.path in listed or self._status_by_folder.status_of(fault.path) != OUTSIDE
        )
        return Inventory(nodes, faults_in_scope)

    def _leave_out_loose_wheels(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        """Mark each loose wheel as `outside`, since it becomes a target of its own."""
        return {path: OUTSIDE for path in self._loose_wheels if path in nodes}

    def _wheel_paths(self) -> Sequence[str]:
        return self._wheels

    def _has_nothing_to_report(self, scope: Scope) -> bool:
        """Tell whether there is no package, and every file is exempt or belongs to another target."""
        if self._outermost or self._unfetched or self._tree.has_disputes:
            return False
        files = {
            path: node for path, node in self._contents.inventory.nodes.items() if node is not Node.FOLDER
        }
        return set(scope.statuses(files).values()) <= {OUTSIDE, EXEMPT}

    def _is_in_other_part(self, installation_folder: str, path: str) -> bool:
        """Tell whether something other than the installation in the given folder answers for a path."""
        if path in self._loose_wheels:
            return True
        return self._status_by_folder.deciding_folder(path) != installation_folder


def _find_repositories(contents: discovery.FolderContents) -> hub.KernelRepositories:
    """Find the kernel repositories, and their variants that lie in no package or installation."""
    unowned = {
        path: node
        for path, node in contents.inventory.nodes.items()
        if node is not Node.FILE and contents.is_unowned(path)
    }
    return hub.find_repositories(unowned, contents.packages, contents.hub_caches.kernel_snapshots)


def _missing_metadata(tree: Tree, nodes: Mapping[str, Node], variants: Set[str]) -> list[PlacedManifest]:
    """Return a failed manifest for each variant with no metadata.

    A pin then still fails for the variant, even if `missing` is waived.
    """
    candidates = []
    for variant in variants:
        metadata = hub.metadata_of(variant)
        if nodes[variant] is Node.FOLDER and metadata not in nodes:
            candidates.append(Candidate(metadata, "kernel-builder", variant))
    return manifests.read_candidates(tree, candidates)


def _folder_statuses(
    contents: discovery.FolderContents, repositories: hub.KernelRepositories, unfetched: Iterable[str]
) -> dict[str, PathStatus]:
    """Return the status of the unlisted files in each part, by the part's folder.

    Where two kinds of part share a folder, the first one here decides.
    """
    statuses = dict.fromkeys(unfetched, OUTSIDE)
    strict_folders = contents.covered_roots | repositories.variants | _variants_by_name(contents)
    for folder in strict_folders:
        statuses.setdefault(folder, UNLISTED)

    package_roots = {placed.root for placed in contents.packages}
    installations = dict.fromkeys(contents.installations, OUTSIDE)
    around_variants = {
        root: PathStatus("uncovered", "lies outside every variant", group=root or ".")
        for root in repositories.roots
    }
    hub_caches = contents.hub_caches.folder_statuses(package_roots | repositories.variants)
    other_packages = dict.fromkeys(package_roots, UNLISTED)
    for parts in (installations, around_variants, hub_caches, other_packages):
        for folder, status in parts.items():
            # Nothing that lies inside a package or variant can loosen its check.
            if paths.nearest_enclosing(folder, strict_folders) is None:
                statuses.setdefault(folder, status)
    return statuses


def _variants_by_name(contents: discovery.FolderContents) -> set[str]:
    """Return the unowned folders that the loader would take for variants, whatever their metadata says."""
    variants = set()
    for candidate in manifests.find_candidates(contents.inventory.nodes):
        root = candidate.root
        if candidate.format == "kernel-builder" and hub.is_variant_name(root) and contents.is_unowned(root):
            variants.add(root)
    return variants


def _find_wheels(
    tree: Tree, contents: discovery.FolderContents, variants: Set[str], status_by_folder: StatusByFolder
) -> list[str]:
    """Return the wheels to open: not those of an installation, or of a Hub repository without a kernel."""
    return [
        path
        for path in archive.find_wheels(tree, contents.inventory.nodes, variants)
        if not contents.is_installed(path) and not status_by_folder.status_of(path).allowed_reason
    ]


def _folders_of_wheels(loose_wheels: Set[str], packages: Sequence[PlacedManifest]) -> set[str]:
    """Return the folders whose other files count as lying among wheels.

    In a tree that holds wheels and no package, that is the whole tree.
    """
    if loose_wheels and not packages:
        return {""}
    return set(map(paths.parent, loose_wheels))
