"""Look up a path that the user names, as a target or with `--manifest`, and read the manifest there."""

import os
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from kernelsum import formats, trees
from kernelsum.core import paths
from kernelsum.core.manifest import Manifest
from kernelsum.errors import TargetError, describe_error
from kernelsum.formats import checksums
from kernelsum.hashing.engine import Engine
from kernelsum.targets import archive, manifests
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.folder import FolderTree
from kernelsum.trust import subject
from kernelsum.trust.policy import Policy

# Returns the tree whose root is a location, on this machine or inside an image.
TreeOpener = Callable[[str], Tree]

# A location that ends with one of these does not say what its folder is called.
_NAMELESS_PARTS = ("", ".", "..")
# Enough of a file's start to show a baseline's first line, in any encoding.
_BASELINE_HEAD_BYTES = 128
_KERNELS_LOCK = "kernels.lock"


class NotAManifestError(TargetError):
    """A file that can be read, but is not a manifest."""


class NamedPath(NamedTuple):
    """A path that the user gave, as a name in the tree of a folder above it."""

    # The path as the user wrote it.
    location: str
    # The folder that holds the path. For a manifest that lies below its root, this is the root.
    folder: Tree
    name: str
    is_folder: bool

    @property
    def is_named_as_a_manifest(self) -> bool:
        return formats.is_manifest_name(self.name) or checksums.sidecar_subject(self.name) is not None

    @property
    def is_archive(self) -> bool:
        """Tell whether to open the path as an archive.

        A file that is named like a manifest never is, or the archive would be checked in its place.
        """
        if self.is_folder or self.is_named_as_a_manifest:
            return False
        return trees.is_archive(self.folder, self.name)


class LoadedManifest(NamedTuple):
    """A manifest with the tree that holds it. The caller closes the tree."""

    placed: PlacedManifest
    home: Tree


def look_up(open_tree: TreeOpener, location: str) -> NamedPath:
    """Find what a location names. Raise TargetError for anything but a folder or a regular file."""
    folder_location, native_name = os.path.split(location)
    folder = open_tree(folder_location or ".")
    name = paths.from_native(native_name)
    node = folder.node(name) if location else None
    if node in FOLDERS:
        _refuse_folder_named_as_manifest(location, name)
        return NamedPath(location, folder, name, is_folder=True)
    if node is Node.SPECIAL:
        raise TargetError(f"{location} is not a regular file; check the path")
    if node not in (Node.FILE, Node.FAULTY):
        raise TargetError(f"{location or 'an empty path'} does not exist; check the path")

    name_from_root = _name_from_root(_full_path(open_tree, folder_location, name))
    if name_from_root is None:
        return NamedPath(location, folder, name, is_folder=False)
    root = _open_ancestor(open_tree, folder_location, height=name_from_root.count("/"))
    return NamedPath(location, root, name_from_root, is_folder=False)


def _refuse_folder_named_as_manifest(location: str, name: str) -> None:
    """Raise TargetError for a folder where a manifest was meant, which would be checked in its place."""
    # People do call folders `checksums`.
    if name.lower().endswith("checksums"):
        return
    if formats.is_manifest_name(location.replace(os.sep, "/")):
        raise TargetError(f"{location} is named as a manifest, and is a folder; end it with / to mean that")


def _full_path(open_tree: TreeOpener, folder_location: str, name: str) -> str:
    """Return a file's path from the top of its file system.

    The folder names that the user wrote are kept, since a link must not lead the check elsewhere.
    """
    path = name
    while os.path.basename(folder_location) not in _NAMELESS_PARTS:
        folder_location, folder_name = os.path.split(folder_location)
        path = paths.join(paths.from_native(folder_name), path)
    start = open_tree(folder_location or ".").real("")
    return paths.join(start.strip("/"), path)


def _name_from_root(path: str) -> str | None:
    """Return a manifest's path as seen from its root, if its format keeps it below that root."""
    for candidate in formats.find([path]):
        definition = formats.READERS[candidate.format]
        if definition.top_paths and not definition.stands_for_folder:
            return paths.relative(path, candidate.root)
    return None


def _open_ancestor(open_tree: TreeOpener, folder_location: str, height: int) -> Tree:
    """Open the folder `height` levels above a folder, by the names that the user wrote while they last."""
    while height and os.path.basename(folder_location) not in _NAMELESS_PARTS:
        folder_location = os.path.dirname(folder_location)
        height -= 1
    tree = open_tree(folder_location or ".")
    if height:
        return tree.at("/".join([".."] * height))
    return tree


def load(open_tree: TreeOpener, location: str, engine: Engine) -> LoadedManifest:
    """Load a manifest file of any name, or the one manifest at the top of a folder or an archive."""
    named = look_up(open_tree, location)
    if named.is_folder:
        home = open_tree(location)
        at_top = manifests.find_at_top(home)
    elif named.is_archive:
        target = archive.open_archive_target(named.folder, named.name, location, engine)
        home = target.tree
        at_top = list(target.outermost)
    else:
        return LoadedManifest(read(named), named.folder)
    if len(at_top) != 1:
        home.close()
        raise TargetError(f"{location} has {len(at_top)} manifests at its top; name the one to use")
    return LoadedManifest(at_top[0], home)


def read(named: NamedPath) -> PlacedManifest:
    """Read a manifest file of any name, and place it in the tree of its root."""
    tree = named.folder
    contents = dict(manifests.read_contents(tree, [named.name]))
    data = contents[named.name]
    if isinstance(data, OSError):
        raise TargetError(f"cannot read {named.location}: {describe_error(data)}")
    if _is_sidecar(named, data):
        manifest = formats.parse(data, named.name, "checksums", checksums.parse_sidecar)
        assert manifest is not None
    else:
        manifest = _parse_any_format(named, data)
    placed = manifests.unplaced_manifest(tree, named.name, "", data, manifest)
    return manifests.place_under_root(placed, tree)


def _is_sidecar(named: NamedPath, data: bytes) -> bool:
    """Tell whether a file is a sidecar such as NAME.sha256.

    A list such as checksums.sha256 has a sidecar's name, but has many lines and no file NAME beside it.
    """
    subject_name = checksums.sidecar_subject(named.name)
    if subject_name is None:
        return False
    return data.count(b"\n") < 2 or named.folder.node(subject_name) is Node.FILE


def _parse_any_format(named: NamedPath, data: bytes) -> Manifest:
    """Parse a file in the format that its content shows. Raise NotAManifestError if it is something else."""
    manifest = formats.parse(data, named.name, formats.detect(data, named.name))
    if manifest is not None:
        is_sound = manifest.has_digests and not manifest.problem
        if is_sound or formats.is_manifest_name(named.name):
            return manifest
    # Only a file that is no sound manifest needs this import.
    from kernelsum.locks import is_lock

    location = named.location
    if named.name == _KERNELS_LOCK:
        raise NotAManifestError(
            f"{location} is a lock of the `kernels` loader, which names commits and lists no files; fetch "
            "those with `kernels download`, and name their snapshots in the Hugging Face cache instead"
        )
    if is_lock(formats.text_or_empty(data)):
        raise NotAManifestError(
            f"{location} is a lock or a requirements file, not a manifest",
            verify_advice="give it with --lock",
        )
    if manifest is None:
        raise NotAManifestError(f"{location} is not a manifest: it is JSON, but not kernel metadata")
    if not _is_meant_as_manifest(manifest, data):
        raise NotAManifestError(
            f"{location} is not a manifest or an archive",
            verify_advice="to check one file, give --pin, a key or --manifest",
        )
    return manifest


def _is_meant_as_manifest(manifest: Manifest, data: bytes) -> bool:
    """Tell a damaged manifest from an unrelated file, which is tried as a checksums list like any other."""
    if manifest.files or manifest.format != "checksums":
        return True
    is_binary = b"\0" in data
    return not is_binary and checksums.recognises(data.decode("latin-1"))


def is_baseline_file(location: str | None) -> bool:
    """Tell whether a location on this machine is a complete baseline, without loading the file."""
    if not location or not os.path.isfile(location):
        return False
    try:
        with open(location, "rb") as file:
            head = file.read(_BASELINE_HEAD_BYTES)
    except OSError:
        # Loading the file reports this.
        return False
    return checksums.is_baseline(formats.text_or_empty(head))


def parse_in_memory(data: bytes, label: str) -> PlacedManifest:
    """Parse a manifest that is in memory. The caller expects a manifest, so anything else is malformed."""
    manifests.check_size(label, len(data))
    manifest = formats.parse(data, label, formats.detect(data, ""))
    if manifest is None:
        manifest = formats.empty_manifest("kernel-builder").with_problem("is JSON, but not kernel metadata")
    return PlacedManifest(label, None, "", data, manifest, subjects=(subject.from_bytes(data, label),))


def load_reference_manifest(location: str, context: Context) -> tuple[PlacedManifest, LoadedManifest]:
    """Load the manifest of `--manifest`. Return it ready for another tree, and as it lies in its own."""
    loaded = load(FolderTree, location, context.engine)
    with closing(loaded.home):
        return authenticate_and_detach(loaded, location, context.policy), loaded


def authenticate_and_detach(loaded: LoadedManifest, label: str, policy: Policy) -> PlacedManifest:
    """Authenticate a manifest, and free it from its tree.

    Authentication cannot wait, because the archive that holds the manifest is about to be closed.
    """
    placed = loaded.placed
    if placed.failure:
        return placed.detach(label, trust=None)
    return placed.detach(label, policy.authenticate(placed.subjects, placed.manifest.provenance))
