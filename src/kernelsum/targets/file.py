"""One file as the target: an archive, a manifest, or a download that is checked alone."""

from contextlib import closing
from functools import cache

from kernelsum import formats, trees
from kernelsum.core import paths
from kernelsum.core.digests import Hashed
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import LimitError, TargetError, reason
from kernelsum.formats import checksums
from kernelsum.targets import archive, folder, manifests, named
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.named import Named, NotAManifestError
from kernelsum.targets.target import Context, Target, only_listed
from kernelsum.trust import subject


def targets(file: Named, context: Context) -> list[Target]:
    # With something to hold its bytes to, any file will do.
    may_be_alone = context.settings.is_anchored and not file.has_a_manifests_name
    if file.is_archive:
        return [_of_archive(file, context, may_be_alone and not archive.is_wheel(file.name))]
    try:
        placed = named.read(file)
        manifest = placed.manifest
        if not may_be_alone or manifest.has_digests or manifest.lacks_digest:
            return _of_manifest(file, placed, context)
    except (NotAManifestError, LimitError):
        if not may_be_alone and (owners := _owners(file, context)):
            return owners
        if not may_be_alone:
            raise
    return (_owners(file, context) if context.settings.wheels else []) or [_alone(file, context)]


def _owners(file: Named, context: Context) -> list[Target]:
    from kernelsum.targets.environments import select

    return select.of_part(file.location, file.folder, file.name, context)


def _of_archive(file: Named, context: Context, may_be_alone: bool) -> Target:
    try:
        target = archive.archive_target(file.folder, file.name, file.location, context.engine)
    except TargetError:
        # What is only named like an archive is a file like any other. A damaged archive never passes.
        if may_be_alone and not trees.starts_like_an_archive(file.folder, file.name):
            return _alone(file, context)
        raise
    if target.outermost:
        return target
    with closing(target.tree):
        if may_be_alone:
            return _alone(file, context)
        if trees.holds_image(target.tree):
            raise TargetError(f"{file.location} is a container image; give it with --image")
    raise TargetError(f"{file.location} holds no manifest; give --pin, a key or --manifest to check it")


def _of_manifest(file: Named, placed: PlacedManifest, context: Context) -> list[Target]:
    """A manifest stands for its root."""
    tree = file.folder
    if placed.manifest.is_sidecar:
        return [listed_only(file, placed, context)]
    if placed.manifest.format in ("record", "conda"):
        from kernelsum.targets.environments import select

        if installed := select.of_record(tree, placed, context):
            return installed
    if placed.manifest.format == "conda-package" and paths.base_name(tree.real("")) == "info":
        return folder.targets(tree.at(".."), context)
    equals = []
    if placed.manifest.format == "checksums" and checksums.root_of(file.name) is not None:
        beside = manifests.find_candidates(tree.children(""))
        equals = manifests.find_outermost(
            tree, [c for c in beside if c.format == "checksums" and c.path != file.name]
        )
    return [folder.of_manifests(file.location, tree, [placed, *equals], context)]


def listed_only(file: Named, placed: PlacedManifest, context: Context) -> Target:
    """Only what a manifest lists is checked, in the folder of `file`. A wheel among it is opened too."""
    wheels = sorted(file.folder.status(entry.path for entry in placed.files if archive.is_wheel(entry.path)))
    target = Target(file.location, file.folder, [placed], only_listed(file.folder))
    return archive.attach_wheels(target, lambda: wheels, context)


def _alone(file: Named, context: Context) -> Target:
    """The file stands as its own manifest, so all rests on its pin or signature."""
    tree, name = file.folder, file.name

    @cache
    def measure(algorithm: str) -> Hashed:
        measured = tree.measure({name: (algorithm,)}, context.engine)
        if name in measured.errors:
            raise TargetError(f"cannot read {file.location}: {reason(measured.errors[name])}")
        return measured.hashed[name]

    found = measure("sha256")
    itself = subject.of_bytes(b"", name, tree)._replace(
        digest=lambda algorithm: measure(algorithm).digests[algorithm],
        whole=lambda: tree.head(name, found.size + 1),
    )
    entries = [FileDigest(name, "sha256", found.digests["sha256"])]
    manifest = formats.blank("checksums")._replace(files=entries)
    placed = PlacedManifest(name, None, "", b"", manifest, (itself,), entries)
    return Target(file.location, tree, [placed], only_listed(tree), hashed={name: found})
