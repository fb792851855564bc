"""Build the targets for `--manifest`: a folder, archive or file against a manifest that is kept elsewhere."""

from kernelsum import trees
from kernelsum.core import paths
from kernelsum.errors import UsageError
from kernelsum.formats import conda, record
from kernelsum.targets import archive, exemptions, file, folder, manifests, named
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.named import LoadedManifest, NamedPath, TreeOpener
from kernelsum.targets.target import Context, Target, listed_paths_scope
from kernelsum.trees.base import Tree


def targets(open_tree: TreeOpener, path: NamedPath, manifest_location: str, context: Context) -> list[Target]:
    """Return the targets that check a path against the manifest at `manifest_location`."""
    # `given` is ready to be placed in the target. `loaded` is the same manifest, in the tree it came from.
    given, loaded = named.load_reference_manifest(manifest_location, context)
    if path.is_folder:
        return _folder_targets(open_tree(path.location), given, loaded, context)
    listed_name = _find_listed_name(path, loaded)
    if listed_name:
        return [_file_target(path, listed_name, given, context)]
    if path.is_archive:
        return [_archive_target(path, given, loaded, context)]
    raise UsageError(f"{manifest_location} does not list {path.name}, and that is no folder or archive")


def _folder_targets(
    tree: Tree, given: PlacedManifest, loaded: LoadedManifest, context: Context
) -> list[Target]:
    """Check a folder as an installation against its baseline, or else as one package."""
    if given.manifest.baseline or _lists_installer_records(given):
        from kernelsum.targets.environments import select

        installed = select.baseline_targets(tree, given, context)
        if installed:
            return installed
    placed = manifests.place_under_root(given, tree)
    if given.manifest.is_sidecar:
        return [Target(tree.location, tree, [placed], listed_paths_scope(tree))]
    target = folder.manifests_target(tree.location, tree, [placed], context)
    scope = target.scope.with_first_rule(exemptions.CopiesOfManifest(tree, loaded.placed))
    return [target._replace(scope=scope)]


def _lists_installer_records(given: PlacedManifest) -> bool:
    """Tell whether a manifest lists a RECORD or a conda record, as the baseline of an installation does."""
    return any(
        record.root_of(entry.path) is not None or conda.installed_root_of(entry.path) == ""
        for entry in given.manifest.files
    )


def _file_target(path: NamedPath, listed_name: str, given: PlacedManifest, context: Context) -> Target:
    """Check one file against its own entry, and ignore the manifest's other entries."""
    places = {listed_name: path.name}
    placed = manifests.place_entries(given, path.folder, places.get)
    # The other entries got no place, which is no fault of theirs.
    return file.listed_files_target(path, placed._replace(unsafe=()), context)


def _archive_target(
    path: NamedPath, given: PlacedManifest, loaded: LoadedManifest, context: Context
) -> Target:
    """Check the members of an archive."""
    tree = trees.open_archive(path.folder, path.name, path.location, archive.is_worth_keeping, context.engine)
    scope = archive.archive_scope(tree, path.name)
    scope = scope.with_first_rule(exemptions.CopiesOfManifest(tree, loaded.placed))
    conflicts = archive.find_merge_conflicts(tree.list([""], deep=True).nodes)
    placed = manifests.place_under_root(given, tree)
    return Target(path.location, tree, [placed], scope, notes=conflicts)


def _find_listed_name(path: NamedPath, loaded: LoadedManifest) -> str | None:
    """Return the name under which the manifest lists a file, if it does.

    Try the file's path as seen from the manifest, then its bare name, then the only entry with that name.
    """
    listed_names = {entry.path for entry in loaded.placed.manifest.files}
    if path.folder.store == loaded.home.store:
        real_path = f"{path.folder.real('')}/{path.name}"
        relative_path = paths.path_from(loaded.home.real(""), real_path)
        if relative_path in listed_names:
            return relative_path
    if path.name in listed_names:
        return path.name
    namesakes = [name for name in listed_names if paths.base_name(name) == path.name]
    if len(namesakes) == 1:
        return namesakes[0]
    return None
