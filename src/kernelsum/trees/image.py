"""Open a container image as its root folder, applying its layers in order as umoci does."""

import dataclasses
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing

from kernelsum.core import limits, paths
from kernelsum.core.digests import HASHERS, Hasher
from kernelsum.errors import TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.trees.archive import FileSource, Source
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.compression import DamagedStream, errors_named
from kernelsum.trees.image_blobs import Blobs, FolderBlobs, TarBlobs
from kernelsum.trees.image_layout import Image, Layer, find_images, is_layout
from kernelsum.trees.rooted import UnpackedTree, follow_links
from kernelsum.trees.tar_index import NO_LAYER, Entry, HardLink, TarStream
from kernelsum.trees.tar_passes import FirstPass, IndexedTree

# A member named `.wh.NAME` deletes NAME. An opaque whiteout deletes all that its folder held.
_WHITEOUT_PREFIX = ".wh."
_OPAQUE_WHITEOUT = ".wh..wh..opq"
# The only folders that may lie at the top of a saved image.
_LAYOUT_FOLDERS = r"blobs|ingest|lost\+found|[0-9a-f]{64}"


def open_image_roots(location: str, keep: Callable[[str], bool], engine: Engine) -> Iterator[Tree]:
    """Yield the root folder of each image in a saved tar, a layout folder or an unpacked folder."""
    blobs: Blobs
    if os.path.isdir(location):
        folder = UnpackedTree(location)
        if not is_layout(folder) and not folder.node("oci-layout"):
            yield folder
            return
        _check_is_only_a_layout(folder)
        with errors_named(location):
            blobs = FolderBlobs(location)
            images = find_images(blobs)
    else:
        blobs, images = _find_images_in_tar(location)
    labels = _label_images(location, images)
    for number, (image, label) in enumerate(zip(images, labels, strict=True), 1):
        store = f"{os.path.realpath(location)}#{number}"
        yield _read_image(image, blobs, label, store, keep, engine)


def _check_is_only_a_layout(folder: Tree) -> None:
    """Refuse a folder that is both a layout and a root. A planted index could redirect the check."""
    for name, node in sorted(folder.children("").items()):
        if node in FOLDERS and not re.fullmatch(_LAYOUT_FOLDERS, name):
            raise TargetError(
                f"{folder.location} holds both an image's index and the folder {name}, so it could be a saved"
                " image or an unpacked one; move one of them away"
            )


def _find_images_in_tar(location: str) -> tuple[TarBlobs, list[Image]]:
    with closing(FileSource(location, location)) as source:
        blobs = TarBlobs(source)
        if not blobs.has("index.json") and not blobs.has("manifest.json"):
            raise TargetError(
                f"{location} is not an image, since it has neither index.json nor manifest.json;"
                " if it is a root folder's tar, unpack it and give the folder"
            )
        with errors_named(location):
            return blobs, find_images(blobs)


def _label_images(location: str, images: Sequence[Image]) -> list[str]:
    """Give each image a distinct label, from its tag and platform and, if need be, its number."""
    if len(images) == 1:
        return [location]
    names = [" ".join(filter(None, (image.tag, image.platform))) for image in images]
    counts = Counter(names)
    labels = []
    for number, name in enumerate(names, 1):
        if not name or counts[name] > 1:
            name = f"{name} #{number}".lstrip()
        labels.append(f"{location} ({name})")
    return labels


def _read_image(
    image: Image, blobs: Blobs, label: str, store: str, keep: Callable[[str], bool], engine: Engine
) -> Tree:
    """Make the first pass over every layer of one image, and return its root folder."""
    sources: list[Source] = []
    stack = _LayerStack(FirstPass(keep, engine, limits.IMAGE_BYTES))
    try:
        streams = [
            blobs.open_layer(layer.file, f"layer {number} of {label}", sources)
            for number, layer in enumerate(image.layers, 1)
        ]
        engine.meter.start("reading", sum(stream.size for stream in streams))
        for layer, stream in zip(image.layers, streams, strict=True):
            stack.apply(layer, stream)
    except BaseException:
        for source in sources:
            source.close()
        raise
    return ImageTree(stack, image, label, store, sources, engine)


class _LayerStack:
    """The root folder that the layers applied so far have made."""

    def __init__(self, first_pass: FirstPass) -> None:
        self._first_pass = first_pass
        self.index = first_pass.index
        # For each folder, the names that were removed from it, and the layer that last removed each.
        self.removals: dict[str, dict[str, int]] = defaultdict(dict)
        self._current_layer = NO_LAYER
        # The folders that the current layer has written in or under.
        self._written_folders: set[str] = set()
        # The folders from which the current layer has already removed everything older.
        self._cleared_folders: set[str] = set()

    def apply(self, layer: Layer, stream: TarStream) -> None:
        """Apply the next layer, and check it against its digests."""
        self._current_layer += 1
        self._written_folders = {""}
        self._cleared_folders = set()
        with errors_named(stream.name):
            stored_hashers = {}
            # The two digests of an uncompressed layer are the same, so it is hashed only once.
            if layer.digest and layer.digest != layer.diff_id:
                stored_hashers[layer.digest] = _hasher_for(layer.digest)
            inflated_hasher = _hasher_for(layer.diff_id)
            members = self._first_pass.read_members(
                stream,
                stored_hashers=list(stored_hashers.values()),
                inflated_hashers=[inflated_hasher],
                layer=self._current_layer,
            )
            with closing(members):
                for name, member in members:
                    self._add(name, member)
            for digest, hasher in stored_hashers.items():
                _check_digest(hasher, digest)
            _check_digest(inflated_hasher, layer.diff_id)

    def _add(self, name: str, member: Entry | HardLink) -> None:
        """Apply one member, which replaces whatever is at its path."""
        folder, base_name = self._locate(name)
        if base_name.startswith(_WHITEOUT_PREFIX):
            self._apply_whiteout(folder, base_name)
            return
        is_folder = isinstance(member, Entry) and member.kind is Node.FOLDER
        if not base_name:
            if not is_folder:
                raise DamagedStream("cannot be applied: it replaces the root folder")
            return
        obstacle = self.index.make_folders(folder, self._current_layer)
        if obstacle is not None:
            raise DamagedStream(f"cannot be applied: it writes {name}, but /{obstacle} is not a folder")
        path = paths.join(folder, base_name)
        merges_with_folder = is_folder and path in self.index.folders
        if self.index.get(path) and not merges_with_folder:
            self._remove(path)
        if isinstance(member, HardLink):
            member = self._resolve_hard_link(name, member)
        self.index.put(path, member)
        while folder not in self._written_folders:
            self._written_folders.add(folder)
            folder = paths.parent(folder)

    def _locate(self, name: str) -> tuple[str, str]:
        """Return a member's real folder and its base name. No name or link can lead above the root."""
        if not paths.is_normal(name):
            name = posixpath.normpath(f"/{name}").lstrip("/")
        folder, _, base_name = name.rpartition("/")
        if folder in self.index.folders:
            return folder, base_name
        trail = follow_links(self.index, folder)
        if trail.loops:
            raise DamagedStream(f"cannot be applied: {name} lies behind a loop of links")
        return trail.real, base_name

    def _resolve_hard_link(self, name: str, link: HardLink) -> Entry:
        """Return a copy of the entry that a hard link names, as written by the current layer."""
        folder, base_name = self._locate(link.target)
        original = self.index.get(paths.join(folder, base_name))
        if original is None or original.kind is Node.FOLDER:
            raise DamagedStream(
                f"cannot be applied: {name} is a hard link to {link.target}, which is not a file"
            )
        return dataclasses.replace(original, layer=self._current_layer)

    def _apply_whiteout(self, folder: str, whiteout: str) -> None:
        """Remove what lower layers wrote. What the current layer writes stays, before or after this."""
        name = whiteout.removeprefix(_WHITEOUT_PREFIX)
        if name in ("", ".", ".."):
            raise DamagedStream(f"cannot be applied: its whiteout {whiteout} names no file")
        is_opaque = whiteout == _OPAQUE_WHITEOUT
        pending = self._start_clearing(folder) if is_opaque else [paths.join(folder, name)]
        while pending:
            path = pending.pop()
            entry = self.index.get(path)
            if entry is None:
                continue
            holds_new_entries = entry.kind is Node.FOLDER and path in self._written_folders
            if entry.layer == self._current_layer or holds_new_entries:
                pending += self._start_clearing(path)
            else:
                self._remove(path)

    def _start_clearing(self, folder: str) -> list[str]:
        """Mark a folder as cleared and return the paths in it. Return none if this layer did so before."""
        if folder in self._cleared_folders:
            return []
        self._cleared_folders.add(folder)
        return [paths.join(folder, name) for name in self.index.folders.get(folder, ())]

    def _remove(self, path: str) -> None:
        for folder, names in self.index.remove(path):
            self.removals[folder].update(dict.fromkeys(names, self._current_layer))


def _hasher_for(digest: str) -> Hasher:
    """Return a new hasher for a digest of the form `algorithm:hex`."""
    algorithm, _, _ = digest.partition(":")
    return HASHERS[algorithm]()


def _check_digest(hasher: Hasher, digest: str) -> None:
    _, _, expected = digest.partition(":")
    if hasher.digest().hex() != expected:
        raise DamagedStream(f"does not match its digest {digest}; pull or save the image again")


class ImageTree(IndexedTree):
    """The root folder of an image, which knows the layer that wrote or removed each path."""

    def __init__(
        self,
        stack: _LayerStack,
        image: Image,
        location: str,
        store: str,
        sources: list[Source],
        engine: Engine,
    ) -> None:
        super().__init__(stack.index, location, store, sources, engine)
        self._removals = stack.removals
        self._image = image

    def environment_variables(self) -> Mapping[str, str]:
        return self._image.variables

    def platform(self) -> str:
        return self._image.platform

    def working_folder(self) -> str:
        return self._image.working_folder

    def user(self) -> str:
        return self._image.user

    def history(self, path: str) -> str | None:
        trail = self._follow(path)
        # A link that was made later than its target is what put those bytes at this path.
        written_by = NO_LAYER
        for real_path in (trail.real, *trail.links):
            entry = self._index.get(real_path)
            if entry:
                written_by = max(written_by, entry.layer)
        if not trail.kind:
            removed_by = self._layer_that_removed(trail.real)
            if removed_by and removed_by >= written_by:
                return f"removed by {self._describe_layer(removed_by)}"
        if written_by and (trail.kind or self.link_text(path) is not None):
            return f"last written by {self._describe_layer(written_by)}"
        return None

    def _layer_that_removed(self, path: str) -> int | None:
        """Return the layer that removed a real path, or the nearest ancestor that is no longer a folder."""
        while path not in self._index.folders:
            parent = paths.parent(path)
            layer = self._removals.get(parent, {}).get(paths.base_name(path))
            if layer:
                return layer
            path = parent
        return None

    def _describe_layer(self, number: int) -> str:
        build_step = self._image.layers[number - 1].build_step
        if build_step:
            return f"layer {number} ({build_step})"
        return f"layer {number}"
