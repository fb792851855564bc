"""Open a container image as its root folder, which is what umoci makes of its layers."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from kernelsum.core import limits, paths
from kernelsum.core.digests import HASHERS, Hasher
from kernelsum.errors import TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.system.waiting import Overlap
from kernelsum.trees import magic
from kernelsum.trees.archive import FileSource, Source
from kernelsum.trees.base import FOLDERS, ImageConfiguration, Node, Tree
from kernelsum.trees.compression import DamagedStream, errors_named
from kernelsum.trees.image_blobs import Blobs, FolderBlobs, NamedLayer, TarBlobs
from kernelsum.trees.image_layers import FlatStack, Members, OverlayStack
from kernelsum.trees.image_layout import Image, Layer, find_images, is_layout
from kernelsum.trees.image_root import ImageRoot, UnpackedImage
from kernelsum.trees.rooted import follow_links
from kernelsum.trees.tar_index import NO_LAYER, Entry, TarIndex, TarStream
from kernelsum.trees.tar_passes import FirstPass, IndexedTree

# The only folders that may lie at the top of a saved image.
_LAYOUT_FOLDERS = r"blobs|ingest|lost\+found|[0-9a-f]{64}"


def open_image_roots(
    location: str, keep: Callable[[str], bool], engine: Engine, overlap: Overlap
) -> Iterator[Tree]:
    """Yield the root folder of each image in a saved tar, a layout folder or an unpacked folder."""
    blobs: Blobs
    if os.path.isdir(location):
        folder = UnpackedImage(location, overlap)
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
        unsupported = magic.describe_unsupported_image(source.head(magic.HEAD_BYTES))
        if unsupported:
            raise TargetError(f"{location} {unsupported}; {magic.UNSUPPORTED_IMAGE_ADVICE}")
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
    first_pass = FirstPass(keep, engine, limits.IMAGE_BYTES)
    flat = FlatStack(first_pass.index)
    overlay = OverlayStack()
    named_layers = [
        NamedLayer(layer.file, f"layer {number} of {label}") for number, layer in enumerate(image.layers, 1)
    ]
    try:
        streams = blobs.open_layers(named_layers, sources)
        engine.meter.start("reading", sum(stream.size for stream in set(streams)))
        layers_members = _read_layers(first_pass, image.layers, streams)
        for named_layer, members in zip(named_layers, layers_members, strict=True):
            with errors_named(named_layer.label):
                flat.apply(members)
                overlay.apply(members)
    except BaseException:
        for source in sources:
            source.close()
        raise
    return ImageTree(flat, overlay.index, image, label, store, sources, engine)


def _read_layers(
    first_pass: FirstPass, layers: Sequence[Layer], streams: Sequence[TarStream]
) -> Iterator[Members]:
    """Yield the members of each layer, from the lowest up.

    Each stream is read once, in the order in which they are stored. The members of a layer that is stored
    too early wait for their turn.
    """
    numbers_by_stream: dict[TarStream, list[int]] = defaultdict(list)
    for number, stream in enumerate(streams, 1):
        numbers_by_stream[stream].append(number)
    waiting: dict[int, Members] = {}
    next_number = 1
    for stream in sorted(numbers_by_stream, key=lambda stream: stream.position):
        numbers = numbers_by_stream[stream]
        with errors_named(stream.name):
            members = _read_stream(first_pass, stream, [layers[number - 1] for number in numbers], numbers[0])
            waiting[numbers[0]] = members
            for number in numbers[1:]:
                waiting[number] = _repeat_members(members, number, first_pass.index)
        while next_number in waiting:
            yield waiting.pop(next_number)
            next_number += 1


def _read_stream(first_pass: FirstPass, stream: TarStream, layers: Sequence[Layer], number: int) -> Members:
    """Read a stream as the layer of this number, and check the digests of all the layers that it is."""
    stored_hashers = {}
    inflated_hashers = {}
    for layer in layers:
        # The two digests of an uncompressed layer are the same, so it is hashed only once.
        if layer.digest and layer.digest != layer.diff_id:
            stored_hashers[layer.digest] = _hasher_for(layer.digest)
        inflated_hashers[layer.diff_id] = _hasher_for(layer.diff_id)
    members = list(
        first_pass.read_members(
            stream,
            stored_hashers=list(stored_hashers.values()),
            inflated_hashers=list(inflated_hashers.values()),
            layer=number,
        )
    )
    for digest, hasher in (*stored_hashers.items(), *inflated_hashers.items()):
        _check_digest(hasher, digest)
    return members


def _repeat_members(members: Members, number: int, index: TarIndex) -> Members:
    """Return a copy of a layer's members for another layer that is the same file, within the limits."""
    copies = []
    for name, member in members:
        index.count_entry(len(name))
        if isinstance(member, Entry):
            member = dataclasses.replace(member, layer=number)
        copies.append((name, member))
    return copies


def _hasher_for(digest: str) -> Hasher:
    """Return a new hasher for a digest of the form `algorithm:hex`."""
    algorithm, _, _ = digest.partition(":")
    return HASHERS[algorithm]()


def _check_digest(hasher: Hasher, digest: str) -> None:
    _, _, expected = digest.partition(":")
    if hasher.digest().hex() != expected:
        raise DamagedStream(f"does not match its digest {digest}; pull or save the image again")


class ImageTree(ImageRoot, IndexedTree):
    """The root folder of an image, which knows the layer that wrote or removed each path."""

    def __init__(
        self,
        stack: FlatStack,
        overlay: TarIndex,
        image: Image,
        location: str,
        store: str,
        sources: list[Source],
        engine: Engine,
    ) -> None:
        super().__init__(stack.index, location, store, sources, engine)
        self._removals = stack.removals
        self._image = image
        self.image_configuration = ImageConfiguration(
            image.platform, image.variables, image.working_folder, image.user
        )
        self.has_disputes = not overlay.has_same_content(stack.index)
        # Nearly every image is the same in overlay storage, and then needs no second index.
        self._overlay = overlay if self.has_disputes else stack.index

    def _mount_behind_link(self, path: str) -> str | None:
        if self._file_behind_no_link(path):
            return None
        return super()._mount_behind_link(path)

    def _is_disputed(self, path: str, may_dangle: bool) -> bool:
        from_root = self._absolute(path)[1:]
        if self._ends_differ(from_root, follows_last=False):
            return True
        if may_dangle and follow_links(self._overlay, from_root).kind is None:
            return False
        return self._ends_differ(from_root, follows_last=True)

    def _ends_differ(self, path: str, *, follows_last: bool) -> bool:
        """Tell whether a path from the root leads to different things in the two indexes."""
        flat = follow_links(self._index, path, last=follows_last)
        overlay = follow_links(self._overlay, path, last=follows_last)
        if flat.kind != overlay.kind:
            return True
        if flat.kind is Node.FOLDER:
            return flat.real != overlay.real
        flat_entry = self._index.get(flat.real)
        overlay_entry = self._overlay.get(overlay.real)
        if flat.kind and flat_entry and overlay_entry:
            return not flat_entry.has_same_content(overlay_entry)
        return False

    def only_in_overlay(self, folder: str) -> Iterator[str]:
        real = self._follow(folder).real
        flat_names = self._index.folders.get(real, {})
        pending = []
        for name in self._overlay.folders.get(real, ()):
            subfolder = paths.join(real, name)
            is_new_folder = subfolder in self._overlay.folders and subfolder not in self._index.folders
            if is_new_folder or name not in flat_names:
                pending.append(name)
        while pending:
            path = pending.pop()
            entries = self._overlay.folders.get(paths.join(real, path))
            if entries is None:
                yield paths.join(folder, path)
            else:
                pending += [paths.join(path, name) for name in entries]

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
