"""Trees of files: they list and read, and know nothing of manifests."""

from collections.abc import Callable, Iterator

from kernelsum.errors import TargetError, reason
from kernelsum.hashing.engine import Engine
from kernelsum.trees.base import Tree

# Which files of a stream are likely to be read, so that their bytes are kept from the first pass.
Keep = Callable[[str], bool]

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")


def is_archive(folder: Tree, name: str) -> bool:
    """Whether a file is named like an archive, or starts like one. Raises TargetError."""
    try:
        return name.lower().endswith((".whl", ".zip")) or folder.head(name, 4) in _ZIP_MAGIC
    except OSError as error:
        raise TargetError(f"cannot read {name}: {reason(error)}") from None


def open_archive(folder: Tree, name: str, location: str, keep: Keep, engine: Engine) -> Tree:
    """The archive that is the file `name` of a folder. Raises TargetError or LimitError."""
    # zipfile and the inflaters take a while to import, and folders need neither.
    from kernelsum.trees.zip.directory import ZipTree

    return ZipTree(location)


def open_images(location: str, keep: Keep, engine: Engine) -> Iterator[Tree]:
    """The root folder of each image in a file or folder."""
    raise TargetError(f"{location} cannot be read as an image")
