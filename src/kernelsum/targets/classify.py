"""Turn what the user named into targets."""

import os
from collections.abc import Iterator, Sequence

from kernelsum.errors import TargetError, UsageError, reason
from kernelsum.formats import record
from kernelsum.settings.options import Options, one, strings
from kernelsum.targets import archives, discovery, hub, layout, manifest_file
from kernelsum.targets.repository import Repository
from kernelsum.targets.target import Target, folder_tree


def resolve(locations: Sequence[str], options: Options) -> Iterator[Target]:
    """One target at a time, so that only one is open and in memory."""
    manifest = one(options.get("manifest"))
    env = one(options.get("env"))
    names = strings(options.get("dist"))
    if not (locations or names or env):
        raise UsageError("nothing to verify; name a folder, wheel or manifest, or give --dist or --env")
    # A mistyped last target should not cost the time of the others.
    for location in locations:
        if not os.path.exists(location):
            raise TargetError(f"{location or 'an empty path'} does not exist; check the path")
    for location in {os.path.abspath(location): location for location in locations}.values():
        yield from classify(location, manifest)
    if names or env:
        from kernelsum.targets import installed

        yield from installed.select(env, names, manifest)


def classify(location: str, manifest: str | None = None) -> list[Target]:
    try:
        targets = _against(location, manifest) if manifest else _alone(location)
    except OSError as error:
        raise TargetError(f"cannot read {error.filename or location}: {reason(error)}") from None
    if not any(target.is_checkable() for target in targets):
        for target in targets:
            target.close()
        raise TargetError(_no_manifest(location))
    return targets


def _alone(location: str) -> list[Target]:
    if os.path.isdir(location):
        inside = os.path.join(location, record.FILE_NAME)
        if not (os.path.abspath(location).endswith(record.FOLDER_SUFFIX) and os.path.isfile(inside)):
            return _folder(location)
        location = inside
    if archives.is_archive(location):
        return [archives.open_archive(location)]
    source = manifest_file.read_named(location)
    in_dist_info = record.root_of(source.name) is not None
    if source.listing.format == "conda" or (in_dist_info and layout.is_site(source.home.location)):
        from kernelsum.targets import installed

        return [installed.of_record(source)]
    return [manifest_file.own_folder(location, source)]


def _folder(location: str) -> list[Target]:
    tree = folder_tree(location)
    discovery.children(tree, "")
    if "." in tree.nodes:
        raise TargetError(f"{location} {tree.faults[-1].message}")
    is_site = layout.is_site(location, tree.subfolders(""))
    sources = [] if is_site else discovery.at_top(tree)
    # A manifest at the root comes first, or adding a pyvenv.cfg to a package would switch its check off.
    if sources:
        return [Target(location, tree, sources)]
    if is_site or layout.is_prefix(location):
        from kernelsum.targets import installed

        return installed.select(location, [], None)
    if cache := hub.classify(location, tree):
        return [cache]
    repository = Repository(location, tree)
    return [repository if repository.add_variants("") else Target(location, tree, discovery.search(tree))]


def _against(location: str, manifest: str) -> list[Target]:
    source = manifest_file.read_named(manifest)
    if os.path.isdir(location):
        return [manifest_file.KeptElsewhere(location, folder_tree(location), source, manifest)]
    if not archives.is_archive(location):
        raise UsageError(f"with --manifest the target is a folder, wheel or zip, and {location} is none")
    return [manifest_file.KeptElsewhere(location, archives.open_tree(location), source, manifest)]


def _no_manifest(location: str) -> str:
    has_wheels = os.path.isdir(location) and any(name.endswith(".whl") for name in os.listdir(location))
    remedy = (
        f"to check its wheels, name them: {os.path.join(location, '*.whl')}"
        if has_wheels
        else "give one with --manifest, or write one with `kernelsum create`"
    )
    return f"{location} holds no manifest (metadata.json, *.dist-info/RECORD or checksums.txt); {remedy}"
