"""From a path to the root folder of each image that it holds."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from kernelsum.core import limits
from kernelsum.errors import TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.trees.base import FOLDERS, Tree
from kernelsum.trees.image.blobs import Blobs, FolderBlobs, TarBlobs
from kernelsum.trees.image.index import Image, images, is_layout
from kernelsum.trees.image.layers import Stack
from kernelsum.trees.image.tree import ImageTree
from kernelsum.trees.image.unpacked import UnpackedTree
from kernelsum.trees.source import FileSource, Source
from kernelsum.trees.stream.cursor import blaming
from kernelsum.trees.stream.passes import Capture

_LAYOUT_FOLDERS = r"blobs|ingest|lost\+found|[0-9a-f]{64}"


def roots(location: str, keep: Callable[[str], bool], engine: Engine) -> Iterator[Tree]:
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
                found = images(blobs)
    elif is_layout(root := UnpackedTree(location)) or root.node("oci-layout"):
        _check_is_only_a_layout(root)
        with blaming(location):
            found = images(blobs := FolderBlobs(location))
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
