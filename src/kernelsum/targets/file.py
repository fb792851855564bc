"""Turn one named file into targets: an archive, a manifest, or a download that is checked alone."""

from contextlib import closing

from kernelsum import formats, trees
from kernelsum.core import paths
from kernelsum.core.digests import Hashed
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import LimitError, TargetError, UsageError, describe_error
from kernelsum.formats import checksums
from kernelsum.formats.definition import ManifestFormat
from kernelsum.hashing.engine import Engine
from kernelsum.targets import archive, folder, manifests, named
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.named import NamedPath, NotAManifestError
from kernelsum.targets.target import Context, Target, listed_paths_scope
from kernelsum.trees.base import Tree
from kernelsum.trust import subject


class _SingleFile:
    """A file that is checked alone. It is hashed once for each algorithm that a pin or signature needs."""

    def __init__(self, file: NamedPath, engine: Engine) -> None:
        self._file = file
        self._engine = engine
        self._hashed: dict[str, Hashed] = {}

    def measure(self, algorithm: str) -> Hashed:
        """Return the file's size and digest. Raise TargetError if it cannot be read."""
        if algorithm not in self._hashed:
            name = self._file.name
            measurements = self._file.folder.measure({name: (algorithm,)}, self._engine)
            if name in measurements.errors:
                raise TargetError(
                    f"cannot read {self._file.location}: {describe_error(measurements.errors[name])}"
                )
            self._hashed[algorithm] = measurements.hashed[name]
        return self._hashed[algorithm]

    def digest(self, algorithm: str) -> bytes:
        return self.measure(algorithm).digests[algorithm]

    def read_all(self) -> bytes:
        """Return the file's bytes. One more byte is asked for, so that a file that has grown cannot match."""
        return self._file.folder.head(self._file.name, self.measure("sha256").size + 1)


def targets(file: NamedPath, context: Context) -> list[Target]:
    """Return the targets that a named file stands for."""
    # With a pin or a key to check its bytes against, any file can be a target.
    may_stand_alone = context.settings.is_anchored and not file.is_named_as_a_manifest
    if file.is_archive:
        may_stand_alone = may_stand_alone and not archive.is_wheel(file.name)
        return [_archive_target(file, context, may_stand_alone)]
    if may_stand_alone:
        return _targets_of_any_file(file, context)
    try:
        return _manifest_targets(file, named.read(file), context)
    except NotAManifestError, LimitError:
        owners = _owning_distributions(file, context)
        if not owners:
            trees.refuse_unsupported_image(file.folder, file.name, file.location)
            raise
        return owners


def _targets_of_any_file(file: NamedPath, context: Context) -> list[Target]:
    """Return the targets for a file in an anchored run, which need not be a manifest."""
    try:
        placed = named.read(file)
        if placed.manifest.has_digests or placed.manifest.lacks_digest:
            return _manifest_targets(file, placed, context)
    except NotAManifestError, LimitError:
        # The file is something else, such as a large binary.
        pass
    if context.settings.wheels:
        owners = _owning_distributions(file, context)
        if owners:
            return owners
    return [_single_file_target(file, context)]


def _owning_distributions(file: NamedPath, context: Context) -> list[Target]:
    """Return the installed distributions that a file is part of."""
    # The rules for installations take a while to import, and most targets need none of them.
    from kernelsum.targets.environments import part

    return part.installed_part_targets(file.location, file.folder, file.name, context)


def _archive_target(file: NamedPath, context: Context, may_stand_alone: bool) -> Target:
    """Return the target for an archive. One that holds no manifest can only be checked as a single file."""
    try:
        target = archive.open_archive_target(file.folder, file.name, file.location, context.engine)
    except TargetError:
        # What is only named like an archive is a file like any other. A damaged archive never passes.
        if may_stand_alone and not trees.starts_like_an_archive(file.folder, file.name):
            return _single_file_target(file, context)
        raise
    if target.outermost:
        return target
    with closing(target.tree):
        if may_stand_alone:
            return _single_file_target(file, context)
        if trees.holds_image(target.tree):
            raise TargetError(f"{file.location} is a container image", verify_advice="give it with --image")
    raise TargetError(
        f"{file.location} holds no manifest", verify_advice="give --pin, a key or --manifest to check it"
    )


def _manifest_targets(file: NamedPath, placed: PlacedManifest, context: Context) -> list[Target]:
    """Return the targets for a named manifest, which stands for the folder that it describes."""
    if placed.manifest.baseline:
        raise UsageError(
            f"{file.location} is a baseline",
            verify_advice="give it with --manifest, and its environment with --env",
        )
    if placed.manifest.is_sidecar:
        return [listed_files_target(file, placed, context)]
    tree = file.folder
    definition = formats.READERS[placed.manifest.format]
    if definition.may_be_installed:
        from kernelsum.targets.environments import part

        installed = part.installed_record_targets(tree, placed, context)
        if installed:
            return installed
    if definition.stands_for_folder and _is_manifest_folder(tree, definition):
        return folder.targets(tree.at(".."), context)
    outermost = [placed]
    if placed.manifest.format == "checksums" and checksums.root_of(file.name) is not None:
        outermost += _other_lists_beside(file)
    return [folder.manifests_target(file.location, tree, outermost, context)]


def _is_manifest_folder(tree: Tree, definition: ManifestFormat) -> bool:
    """Tell whether a tree's root is the subfolder in which a format keeps its manifest, such as `info`."""
    if definition.top_paths is None:
        return False
    folder_name = paths.base_name(tree.real(""))
    return bool(definition.top_paths([folder_name]))


def _other_lists_beside(file: NamedPath) -> list[PlacedManifest]:
    """Return the other checksums lists in a list's folder. Together they must cover that folder."""
    other_lists = [
        candidate
        for candidate in manifests.find_candidates(file.folder.children(""))
        if candidate.format == "checksums" and candidate.path != file.name
    ]
    return manifests.find_outermost(file.folder, other_lists)


def listed_files_target(file: NamedPath, placed: PlacedManifest, context: Context) -> Target:
    """Return a target of only the files that a manifest lists, in the folder of `file`.

    Each listed wheel that is present is opened and checked too.
    """
    listed_wheels = [entry.path for entry in placed.files if archive.is_wheel(entry.path)]
    present_wheels = sorted(file.folder.status(listed_wheels))
    target = Target(file.location, file.folder, [placed], listed_paths_scope(file.folder))
    return archive.attach_wheels(target, lambda: present_wheels, context)


def _single_file_target(file: NamedPath, context: Context) -> Target:
    """Return a target in which a file stands as its own manifest.

    The one entry is made from the file itself and always matches, so all rests on its pin or signature.
    """
    tree, name = file.folder, file.name
    single_file = _SingleFile(file, context.engine)
    hashed = single_file.measure("sha256")
    # The file may be large, so its subject hashes it in place of holding its bytes.
    file_subject = subject.from_bytes(b"", name, tree)._replace(
        digest=single_file.digest, read_all=single_file.read_all
    )
    entries = [FileDigest(name, "sha256", hashed.digests["sha256"])]
    manifest = formats.empty_manifest("checksums")._replace(files=entries)
    placed = PlacedManifest(name, None, "", b"", manifest, subjects=(file_subject,), files=entries)
    return Target(file.location, tree, [placed], listed_paths_scope(tree), hashed={name: hashed})
