"""Trees of files: they list and read, and know nothing of manifests.

The readers and their decompressors take a while to import, and a folder needs none of them.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from kernelsum.errors import TargetError, reason
from kernelsum.hashing.engine import Engine
from kernelsum.trees import magic
from kernelsum.trees.base import Node, Tree

if TYPE_CHECKING:
    from kernelsum.trees.archive import Source

# Which files of a stream are likely to be read, so that their bytes are kept from the first pass.
Keep = Callable[[str], bool]

# bzip2 gives nothing until it has a whole block, of up to 900 kB.
_BYTES_TO_INFLATE_A_HEADER = 1 << 20


def is_archive(folder: Tree, name: str) -> bool:
    """Whether a file is named like an archive, or starts like one. Raises TargetError."""
    return is_named_as_an_archive(name) or starts_like_an_archive(folder, name)


def is_named_as_an_archive(name: str) -> bool:
    return name.lower().endswith(magic.ZIP_SUFFIXES + magic.TAR_SUFFIXES)


def starts_like_an_archive(folder: Tree, name: str) -> bool:
    """Raises TargetError."""
    try:
        head = folder.head(name, magic.HEAD_BYTES)
        if magic.is_tar(head) or magic.form(head) == "zip":
            return True
        if magic.form(head) is None:
            return False
        from kernelsum.trees.compression import inflated_head

        return magic.is_tar(inflated_head(folder.head(name, _BYTES_TO_INFLATE_A_HEADER)))
    except OSError as error:
        raise TargetError(f"cannot read {name}: {reason(error)}") from None


def open_archive(folder: Tree, name: str, location: str, keep: Keep, engine: Engine) -> Tree:
    """The archive that is the file `name` of a folder. Raises TargetError or LimitError."""
    from kernelsum.trees.archive import open_source

    with ExitStack() as on_failure:
        source = open_source(folder, name, location)
        on_failure.callback(source.close)
        tree = _open(source, name.lower(), keep, engine)
        on_failure.pop_all()
    return tree


def _open(source: "Source", name: str, keep: Keep, engine: Engine) -> Tree:
    is_named_zip = name.endswith(magic.ZIP_SUFFIXES)
    if not is_named_zip and magic.form(source.head(magic.HEAD_BYTES)) != "zip":
        from kernelsum.trees.tar import open_tar

        return open_tar(source, keep, engine)
    if not name.endswith(".conda"):
        from kernelsum.trees.zip import ZipTree

        tree = ZipTree(source, name)
        if is_named_zip or not tree.wraps_conda():
            return tree
    from kernelsum.trees.tar import open_conda

    return open_conda(source, keep, engine)


def open_images(location: str, keep: Keep, engine: Engine) -> Iterator[Tree]:
    """The root folder of each image in a file or folder, each read when it is asked for.

    The caller closes each one. Raises TargetError or LimitError.
    """
    from kernelsum.trees.image import open_roots

    return open_roots(location, keep, engine)


def holds_image(tree: Tree) -> bool:
    """Whether a folder or tar is an OCI layout, or what `docker save` writes."""
    if Node.FILE not in tree.look(["oci-layout", "manifest.json"]).values():
        return False
    from kernelsum.trees.image_layout import is_layout

    return is_layout(tree)
