"""`--manifest`: a folder, archive or file against a manifest that it does not hold."""

from collections.abc import Mapping

from kernelsum import formats, trees
from kernelsum.core import paths
from kernelsum.errors import UsageError
from kernelsum.formats import conda, record
from kernelsum.targets import archive, file, folder, manifests, named
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.named import Loaded, Named, Opener
from kernelsum.targets.target import EXEMPT, Context, PathStatus, Scope, Target, only_listed
from kernelsum.trees.base import Node, Tree


def targets(at: Opener, path: Named, location: str, context: Context) -> list[Target]:
    given, loaded = named.kept_elsewhere(location, context)
    if path.is_folder:
        return _of_folder(at(path.location), loaded, given, context)
    if listed := _name_in_list(path, loaded):
        placed = manifests.place_entries(
            given, path.folder, lambda name: path.name if name == listed else None
        )
        return [file.listed_only(path, placed._replace(unsafe=()), context)]
    if not path.is_archive:
        raise UsageError(f"{location} does not list {path.name}, and that is no folder or archive")
    tree = trees.open_archive(path.folder, path.name, path.location, archive.is_worth_keeping, context.engine)
    scope = _with_copies(tree, loaded.placed, archive.archive_scope(tree, path.name))
    conflicts = archive.merge_conflicts(tree.list([""], deep=True).nodes)
    return [Target(path.location, tree, [manifests.place_under_root(given, tree)], scope, conflicts)]


def _of_folder(tree: Tree, loaded: Loaded, given: PlacedManifest, context: Context) -> list[Target]:
    if any(
        record.root_of(entry.path) is not None or conda.root_of(entry.path) == ""
        for entry in given.manifest.files
    ):
        from kernelsum.targets.environments import select

        if installed := select.against_baseline(tree, given, context):
            return installed
    placed = manifests.place_under_root(given, tree)
    if given.manifest.is_sidecar:
        return [Target(tree.location, tree, [placed], only_listed(tree))]
    target = folder.of_manifests(tree.location, tree, [placed], context)
    return [target._replace(scope=_with_copies(tree, loaded.placed, target.scope))]


def _name_in_list(path: Named, loaded: Loaded) -> str | None:
    """By its place beside the manifest, else by its name, if only one entry has that."""
    names = {entry.path for entry in loaded.placed.manifest.files}
    if path.folder.store == loaded.home.store:
        place = paths.seen_from(loaded.home.real(""), f"{path.folder.real('')}/{path.name}")
        if place in names:
            return place
    alike = [name for name in names if paths.base_name(name) == path.name]
    return path.name if path.name in names else alike[0] if len(alike) == 1 else None


def _with_copies(tree: Tree, given: PlacedManifest, scope: Scope) -> Scope:
    """The tree's own copy of the manifest is exempt if it is a true copy: loaders act on what it says."""

    def standings(nodes: Mapping[str, Node]) -> Mapping[str, PathStatus]:
        names = {found.path for found in formats.find(nodes) if not found.root}
        names.update(path for path in nodes if paths.base_name(path) == paths.base_name(given.label))
        read = tree.read([path for path in names if nodes[path] is Node.FILE], len(given.data) + 1)
        copies = [given._replace(path=path) for path, data in read if data == given.data]
        own = [path for copy in copies for path in copy.own_files() if nodes.get(path) is Node.FILE]
        return {**scope.statuses(nodes), **dict.fromkeys(own, EXEMPT)}

    return scope._replace(rules=(standings,))
