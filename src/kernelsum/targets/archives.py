"""Wheels and zips as targets."""

import os

from kernelsum import formats
from kernelsum.errors import TargetError, reason
from kernelsum.formats.record import canonical_name
from kernelsum.targets import discovery
from kernelsum.targets.source import Source, read_source
from kernelsum.targets.target import Target
from kernelsum.trees.base import Tree

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")


def is_archive(location: str) -> bool:
    """Raises TargetError for anything but a readable regular file."""
    if not os.path.isfile(location):
        what = "is not a regular file" if os.path.exists(location) else "does not exist"
        raise TargetError(f"{location} {what}; check the path")
    try:
        with open(location, "rb") as file:
            return location.lower().endswith((".whl", ".zip")) or file.read(4) in _ZIP_MAGIC
    except OSError as error:
        raise TargetError(f"cannot read {location}: {reason(error)}") from None


def open_tree(location: str) -> Tree:
    # zipfile and the inflaters take a while to import, and folders need neither.
    from kernelsum.trees.zip.directory import ArchiveTree

    return ArchiveTree(location)


def open_archive(location: str) -> Target:
    tree = open_tree(location)
    try:
        wheel = _wheel_record(tree)
        if wheel is None and location.lower().endswith(".whl"):
            raise TargetError(
                f"{location} holds no manifest: a wheel needs *.dist-info/RECORD; build it again"
            )
        return Target(location, tree, [wheel] if wheel else discovery.outermost(tree, list(tree.nodes)))
    except BaseException:
        tree.close()
        raise


def _wheel_record(tree: Tree) -> Source | None:
    """A wheel has one RECORD. Any other is content, and cannot vouch for files added with it."""
    records = sorted(path for path, name, root in formats.find(tree.nodes) if name == "record" and not root)
    own = canonical_name(os.path.basename(tree.location).partition("-")[0])
    records.sort(key=lambda path: canonical_name(path.partition("-")[0]) != own)
    return read_source(tree, records[0], "record", "") if records else None
