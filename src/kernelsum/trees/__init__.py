"""Recognise and open trees of files: folders, archives and images. Trees know nothing of manifests.

The readers of archives and images are imported only when one is opened. They and their decompressors are
slow to import, and a plain folder needs none of them.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from kernelsum.errors import TargetError, describe_error
from kernelsum.hashing.engine import Engine
from kernelsum.system.waiting import NO_OVERLAP, Overlap
from kernelsum.trees import magic
from kernelsum.trees.base import Node, Tree

if TYPE_CHECKING:
    from kernelsum.trees.archive import Source
    from kernelsum.trees.tar_passes import Preview

# Tells whether a path in a tar is likely to be read later, so that the first pass should keep its bytes.
ShouldKeep = Callable[[str], bool]

# bzip2 gives no output until it has read a complete block, which may be 900 kB long.
_BYTES_TO_INFLATE_A_HEADER = 1 << 20


def is_archive(folder: Tree, name: str) -> bool:
    """Tell whether a file is named like an archive, or starts like one. Raises TargetError."""
    return is_named_as_an_archive(name) or starts_like_an_archive(folder, name)


def is_named_as_an_archive(name: str) -> bool:
    return name.lower().endswith(magic.ZIP_SUFFIXES + magic.TAR_SUFFIXES)


def starts_like_an_archive(folder: Tree, name: str) -> bool:
    """Tell whether a file starts like a zip, a tar or a compressed tar. Raises TargetError."""
    try:
        head = folder.head(name, magic.HEAD_BYTES)
        file_type = magic.file_type_of(head)
        if magic.is_tar(head) or file_type == "zip":
            return True
        if file_type is None:
            return False
        from kernelsum.trees.compression import inflated_head

        compressed = folder.head(name, _BYTES_TO_INFLATE_A_HEADER)
        return magic.is_tar(inflated_head(compressed))
    except OSError as error:
        raise TargetError(f"cannot read {name}: {describe_error(error)}") from None


def open_archive(
    folder: Tree, name: str, location: str, keep: ShouldKeep, engine: Engine, preview: Preview | None = None
) -> Tree:
    """Open the archive `name` in a folder. Messages call it `location`. Raises TargetError or LimitError."""
    from kernelsum.trees.archive import open_source

    if folder.store:
        _refuse_if_unreliable(folder, name, location)
    with ExitStack() as on_failure:
        source = open_source(folder, name, location)
        on_failure.callback(source.close)
        tree = _open_by_type(source, name.lower(), keep, engine, preview)
        on_failure.pop_all()
    return tree


def _refuse_if_unreliable(folder: Tree, name: str, location: str) -> None:
    """Refuse an archive in an image if a container may find another file under its name."""
    from kernelsum.trees.image_root import ImageRoot

    if isinstance(folder, ImageRoot):
        fault = folder.find_fault_of_root() or folder.find_fault(name)
        if fault:
            raise TargetError(f"{location} {fault.message}")


def _open_by_type(
    source: Source, name: str, keep: ShouldKeep, engine: Engine, preview: Preview | None
) -> Tree:
    """Open a tar, zip or conda package. A zip's suffix decides the type; without one, the content does."""
    has_zip_suffix = name.endswith(magic.ZIP_SUFFIXES)
    is_zip = has_zip_suffix or magic.file_type_of(source.head(magic.HEAD_BYTES)) == "zip"
    if not is_zip:
        from kernelsum.trees.tar import open_tar

        return open_tar(source, keep, engine, preview)

    if not name.endswith(".conda"):
        from kernelsum.trees.zip import ZipTree

        tree = ZipTree(source, name)
        if has_zip_suffix or not tree.is_conda_package():
            return tree

    from kernelsum.trees.tar import open_conda

    return open_conda(source, keep, engine, preview)


def open_images(
    location: str, keep: ShouldKeep, engine: Engine, overlap: Overlap = NO_OVERLAP
) -> Iterator[Tree]:
    """Yield the root folder of each image in a file or folder, reading an image only when it is asked for.

    The caller closes each tree. Raises TargetError or LimitError.
    """
    from kernelsum.trees.image import open_image_roots

    return open_image_roots(location, keep, engine, overlap)


def refuse_unsupported_image(folder: Tree, name: str, location: str) -> None:
    """Raise TargetError if a file is an image of a kind that cannot be opened, such as SIF."""
    with suppress(OSError):
        unsupported = magic.describe_unsupported_image(folder.head(name, magic.HEAD_BYTES))
        if unsupported:
            raise TargetError(f"{location} {unsupported}", verify_advice=magic.UNSUPPORTED_IMAGE_ADVICE)


def holds_image(tree: Tree) -> bool:
    """Tell whether a folder or tar is an OCI layout, or the output of `docker save`."""
    markers = tree.look(["oci-layout", "manifest.json"])
    if Node.FILE not in markers.values():
        return False
    from kernelsum.trees.image_layout import is_layout

    return is_layout(tree)
