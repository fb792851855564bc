"""Manifests that the user names: as the target, or with `--manifest`."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from kernelsum import formats, trees
from kernelsum.core import paths
from kernelsum.core.manifest import Manifest
from kernelsum.errors import TargetError, reason
from kernelsum.formats import checksums, record
from kernelsum.hashing.engine import Engine
from kernelsum.targets import archive, manifests
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.folder import FolderTree
from kernelsum.trust import subject
from kernelsum.trust.policy import Policy

# Gives the tree whose root is a location: on this machine, or inside an image.
Opener = Callable[[str], Tree]


class NotAManifestError(TargetError):
    """The file can be read, and is something else."""


class Named(NamedTuple):
    """A path that the user gave, as a name in the tree of the folder above it."""

    location: str
    folder: Tree
    name: str
    is_folder: bool

    @property
    def has_a_manifests_name(self) -> bool:
        return any(formats.find([self.name])) or checksums.sidecar_subject(self.name) is not None

    @property
    def is_archive(self) -> bool:
        """What is named as a manifest is never opened as an archive, which would be checked in its place."""
        return not (self.is_folder or self.has_a_manifests_name) and trees.is_archive(self.folder, self.name)


class Loaded(NamedTuple):
    """A manifest with the tree that holds it, which the caller closes."""

    placed: PlacedManifest
    home: Tree


def look_up(at: Opener, location: str) -> Named:
    """Raises TargetError for anything but a folder or a regular file."""
    above, name = os.path.split(location)
    folder, name = at(above or "."), paths.from_native(name)
    node = folder.node(name) if location else None
    if node in FOLDERS:
        # People do call folders `checksums`.
        if any(formats.find([location.replace(os.sep, "/")])) and not name.lower().endswith("checksums"):
            raise TargetError(
                f"{location} is named as a manifest, and is a folder; end it with / to mean that"
            )
        return Named(location, folder, name, True)
    if node not in (Node.FILE, Node.FAULTY):
        what = "is not a regular file" if node is Node.SPECIAL else "does not exist"
        raise TargetError(f"{location or 'an empty path'} {what}; check the path")
    top, info = os.path.split(above)
    # A name that was written outranks the real one, since a link must not lead the check elsewhere.
    is_written = info not in ("", ".", "..")
    info = paths.from_native(info) if is_written else paths.base_name(folder.real(""))
    if name == record.FILE_NAME and info.endswith(record.FOLDER_SUFFIX):
        return Named(
            location, at(top or ".") if is_written else folder.at(".."), paths.join(info, name), False
        )
    return Named(location, folder, name, False)


def load(at: Opener, location: str, engine: Engine) -> Loaded:
    """A manifest of any name, or the one manifest of a folder or archive."""
    named = look_up(at, location)
    if named.is_folder:
        home = at(location)
        found = manifests.find_at_top(home)
    elif named.is_archive:
        _, home, outermost, *_ = archive.archive_target(named.folder, named.name, location, engine)
        found = list(outermost)
    else:
        return Loaded(read(named), named.folder)
    if len(found) != 1:
        home.close()
        raise TargetError(f"{location} has {len(found)} manifests at its top; name the one to use")
    return Loaded(found[0], home)


def read(named: Named) -> PlacedManifest:
    """A manifest file of any name, placed in the tree of its own root."""
    tree, name = named.folder, named.name
    ((_, data),) = manifests.read_contents(tree, [name])
    if isinstance(data, OSError):
        raise TargetError(f"cannot read {named.location}: {reason(data)}")
    if checksums.sidecar_subject(name) and _is_sidecar(tree, name, data):
        manifest = formats.parse(data, name, "checksums", checksums.parse_sidecar)
        assert manifest
    else:
        manifest = parse(data, name, named.location)
    return manifests.place_under_root(manifests.from_bytes(tree, name, "", data, manifest), tree)


def of_bytes(data: bytes, label: str) -> PlacedManifest:
    """A manifest that is in memory. What is none at all is malformed, as it is where one was expected."""
    manifests.check_size(label, len(data))
    manifest = formats.parse(data, label, formats.detect(data, ""))
    manifest = manifest or formats.blank("kernel-builder")._replace(
        problem="is JSON, but not kernel metadata"
    )
    return PlacedManifest(label, None, "", data, manifest, (subject.of_bytes(data, label),))


def parse(data: bytes, name: str, location: str) -> Manifest:
    """In the format that its content shows. Raises NotAManifestError."""
    manifest = formats.parse(data, name, formats.detect(data, name))
    if manifest and ((manifest.has_digests and not manifest.problem) or any(formats.find([name]))):
        return manifest
    from kernelsum.locks import is_lock

    if is_lock(formats.text_of(data)):
        raise NotAManifestError(
            f"{location} is a lock or a requirements file, not a manifest; give it with --lock"
        )
    if manifest is None:
        raise NotAManifestError(f"{location} is not a manifest: it is JSON, but not kernel metadata")
    # Any file at all is tried as a checksums list, so that alone says nothing.
    is_damaged_list = b"\0" not in data and checksums.recognises(data.decode("latin-1"))
    if manifest.files or manifest.format != "checksums" or is_damaged_list:
        return manifest
    raise NotAManifestError(
        f"{location} is not a manifest or an archive; to check one file, give --pin, a key or --manifest"
    )


def _is_sidecar(tree: Tree, name: str, data: bytes) -> bool:
    """A list such as checksums.sha256 has a sidecar's name, but many lines and no file to stand beside."""
    return data.count(b"\n") < 2 or tree.node(checksums.sidecar_subject(name) or "") is Node.FILE


def kept_elsewhere(location: str, context: Context) -> tuple[PlacedManifest, Loaded]:
    """`--manifest`, ready to be placed in a tree that does not hold it, and as it lies in its own."""
    loaded = load(FolderTree, location, context.engine)
    with closing(loaded.home):
        return detached(loaded, location, context.policy), loaded


def detached(loaded: Loaded, label: str, policy: Policy) -> PlacedManifest:
    """It is authenticated now, since the archive that holds it is about to be closed."""
    placed = loaded.placed
    trust = None if placed.failure else policy.authenticate(placed.subjects, placed.manifest.provenance)
    return placed._replace(label=label, path=None, root="", files=(), unsafe=(), subjects=(), trust=trust)
