"""Apply an image's layers in order, as umoci unpacks them."""

import dataclasses
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from kernelsum.core import limits, paths
from kernelsum.core.digests import HASHERS
from kernelsum.errors import TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.trees.archive import FileSource, Source
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.compression import DamagedStream, blaming
from kernelsum.trees.image_layout import Blobs, FolderBlobs, Image, Layer, TarBlobs, find_images, is_layout
from kernelsum.trees.rooted import UnpackedTree, follow
from kernelsum.trees.tar_index import Capture, CapturedTree, Entry, HardLink, Part

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


class Stack:
    """The root folder that the layers so far make."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self.table = capture, capture.table
        # For each folder, the names that were taken out of it and the layer that last did so.
        self.removed: dict[str, dict[str, int]] = defaultdict(dict)
        self._number = 0
        # The folders that this layer has written in or under, and those that now hold nothing older.
        self._touched: set[str] = set()
        self._swept: set[str] = set()

    def apply(self, layer: Layer, part: Part) -> None:
        self._number += 1
        self._touched, self._swept = {""}, set()
        with blaming(part.name):
            # A plain layer's two digests are one, and it need not be hashed twice.
            digest = None if layer.digest == layer.diff_id else layer.digest
            stored = {digest: HASHERS[digest[:6]]()} if digest else {}
            inflated = {layer.diff_id: HASHERS[layer.diff_id[:6]]()}
            for name, entry in self._capture.members(
                part, stored=[*stored.values()], inflated=[*inflated.values()], layer=self._number
            ):
                self._add(name, entry)
            for digest, hasher in (*stored.items(), *inflated.items()):
                if hasher.digest().hex() != digest[7:]:
                    raise DamagedStream(f"does not match its digest {digest}; pull or save the image again")

    def _add(self, name: str, entry: Entry | HardLink) -> None:
        folder, base = self._place(name)
        if base.startswith(_WHITEOUT):
            self._white_out(folder, base)
            return
        if not base:
            if isinstance(entry, HardLink) or entry.kind is not Node.FOLDER:
                raise DamagedStream("cannot be applied: it replaces the root folder")
            return
        if (obstacle := self.table.make_folders(folder, self._number)) is not None:
            raise DamagedStream(f"cannot be applied: it writes {name}, but /{obstacle} is not a folder")
        path = paths.join(folder, base)
        stays = path in self.table.folders and isinstance(entry, Entry) and entry.kind is Node.FOLDER
        if self.table.get(path) and not stays:
            self._remove(path)
        self.table.put(path, self._linked(name, entry) if isinstance(entry, HardLink) else entry)
        while folder not in self._touched:
            self._touched.add(folder)
            folder = paths.parent(folder)

    def _place(self, name: str) -> tuple[str, str]:
        """A member's real folder and its own name. Nothing leads above the root, and links are followed."""
        if not paths.is_normal(name):
            name = posixpath.normpath(f"/{name}").lstrip("/")
        folder, _, base = name.rpartition("/")
        if folder in self.table.folders:
            return folder, base
        trail = follow(self.table, folder)
        if trail.loops:
            raise DamagedStream(f"cannot be applied: {name} lies behind a loop of links")
        return trail.real, base

    def _linked(self, name: str, link: HardLink) -> Entry:
        original = self.table.get(paths.join(*self._place(link.target)))
        if original is None or original.kind is Node.FOLDER:
            raise DamagedStream(
                f"cannot be applied: {name} is a hard link to {link.target}, which is not a file"
            )
        return dataclasses.replace(original, layer=self._number)

    def _white_out(self, folder: str, base: str) -> None:
        """Only what lower layers wrote goes, wherever the whiteout stands in its own layer."""
        name = base.removeprefix(_WHITEOUT)
        if name in ("", ".", ".."):
            raise DamagedStream(f"cannot be applied: its whiteout {base} names no file")
        pending = self._sweep(folder) if base == _OPAQUE else [paths.join(folder, name)]
        while pending:
            if entry := self.table.get(path := pending.pop()):
                if entry.layer == self._number or (entry.kind is Node.FOLDER and path in self._touched):
                    pending += self._sweep(path)
                else:
                    self._remove(path)

    def _sweep(self, folder: str) -> list[str]:
        if folder in self._swept:
            return []
        self._swept.add(folder)
        return [paths.join(folder, name) for name in self.table.folders.get(folder, ())]

    def _remove(self, path: str) -> None:
        for folder, names in self.table.remove(path):
            self.removed[folder].update(dict.fromkeys(names, self._number))


# The root folder that an image's layers make.


class ImageTree(CapturedTree):
    def __init__(
        self,
        stack: Stack,
        steps: Sequence[str],
        location: str,
        store: str,
        sources: list[Source],
        engine: Engine,
    ) -> None:
        super().__init__(stack.table, location, store, sources, engine)
        self._removed, self._steps = stack.removed, steps

    def history(self, path: str) -> str | None:
        trail = self._follow(path)
        # A link that was made later than its target is what put those bytes at this path.
        entries = filter(None, map(self._table.get, (trail.real, *trail.links)))
        written = max((entry.layer for entry in entries), default=0)
        removed = 0 if trail.kind else self._remover(trail.real)
        if removed and removed >= written:
            return f"removed by {self._layer(removed)}"
        if written and (trail.kind or self.link_text(path) is not None):
            return f"last written by {self._layer(written)}"
        return None

    def _remover(self, real: str) -> int:
        """The layer that removed a path, or else the nearest thing above it that is no longer a folder."""
        while real not in self._table.folders:
            if layer := self._removed.get(paths.parent(real), {}).get(paths.base_name(real)):
                return layer
            real = paths.parent(real)
        return 0

    def _layer(self, number: int) -> str:
        step = self._steps[number - 1]
        return f"layer {number} ({step})" if step else f"layer {number}"


# From a path to the root folder of each image that it holds.


_LAYOUT_FOLDERS = r"blobs|ingest|lost\+found|[0-9a-f]{64}"


def open_roots(location: str, keep: Callable[[str], bool], engine: Engine) -> Iterator[Tree]:
    blobs: Blobs
    if not os.path.isdir(location):
        with closing(FileSource(location, location)) as source:
            blobs = TarBlobs(source)
            if not (blobs.has("index.json") or blobs.has("manifest.json")):
                raise TargetError(
                    f"{location} is not an image, since it has neither index.json nor manifest.json;"
                    " if it is a root folder's tar, unpack it and give the folder"
                )
            with blaming(location):
                found = find_images(blobs)
    elif is_layout(root := UnpackedTree(location)) or root.node("oci-layout"):
        _check_is_only_a_layout(root)
        with blaming(location):
            found = find_images(blobs := FolderBlobs(location))
    else:
        yield root
        return
    for number, (image, label) in enumerate(zip(found, _labels(location, found), strict=True), 1):
        yield _read(image, blobs, label, f"{os.path.realpath(location)}#{number}", keep, engine)


def _check_is_only_a_layout(folder: Tree) -> None:
    """Or an index that was put into a root folder would have another image checked in its place."""
    for name, node in sorted(folder.children("").items()):
        if node in FOLDERS and not re.fullmatch(_LAYOUT_FOLDERS, name):
            raise TargetError(
                f"{folder.location} holds both an image's index and the folder {name}, so it could be a saved"
                " image or an unpacked one; move one of them away"
            )


def _labels(location: str, found: Sequence[Image]) -> list[str]:
    if len(found) == 1:
        return [location]
    names = [" ".join(filter(None, (image.tag, image.platform))) for image in found]
    counts = Counter(names)
    unique = (
        name if name and counts[name] == 1 else f"{name} #{n}".lstrip() for n, name in enumerate(names, 1)
    )
    return [f"{location} ({name})" for name in unique]


def _read(
    image: Image, blobs: Blobs, label: str, store: str, keep: Callable[[str], bool], engine: Engine
) -> Tree:
    sources: list[Source] = []
    stack = Stack(Capture(keep, engine, limits.IMAGE_BYTES))
    try:
        parts = [
            blobs.part(item.file, f"layer {n} of {label}", sources) for n, item in enumerate(image.layers, 1)
        ]
        engine.meter.start("reading", sum(part.size for part in parts))
        for layer, part in zip(image.layers, parts, strict=True):
            stack.apply(layer, part)
    except BaseException:
        for source in sources:
            source.close()
        raise
    return ImageTree(stack, [layer.step for layer in image.layers], label, store, sources, engine)
