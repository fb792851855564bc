"""A `.conda` package: a zip of two tars, which unpack into one folder."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

from kernelsum.errors import TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.trees.base import Tree
from kernelsum.trees.source import Source, SteadySource
from kernelsum.trees.stream.cursor import blaming
from kernelsum.trees.stream.table import Part
from kernelsum.trees.tar import Unpacking
from kernelsum.trees.zip.tree import ZipTree


def open_conda(source: Source, keep: Callable[[str], bool], engine: Engine) -> Tree:
    # A zip is read out of order, so this is what ties the package's digest to the members that were hashed.
    outer = ZipTree(SteadySource(source), ".conda")
    nodes, faults = outer.list([""], deep=True)
    refusal = f"{outer.location} does not open as a conda package"
    if faults:
        subject = "it" if faults[0].path == "." else faults[0].path
        raise TargetError(f"{refusal}: {subject} {faults[0].message}")
    if not outer.wraps_conda():
        raise TargetError(
            f"{refusal}: it must hold pkg-NAME.tar.zst, info-NAME.tar.zst, metadata.json and nothing else"
        )
    unpacking = Unpacking(keep, engine)
    engine.meter.start("reading", sum(map(outer.size, nodes)))
    for name in sorted(nodes):
        raw = partial(_chunks, outer, name)
        part = Part(f"{name} in {outer.location}", raw, outer.size(name), can_seek=False)
        if name == "metadata.json":
            # It is never unpacked, but its headers could hide another member from a streaming installer.
            with blaming(part.name):
                engine.meter.advance(sum(map(len, raw(0))))
        else:
            unpacking.add(part)
    return unpacking.tree(outer.source, outer.source)


def _chunks(outer: ZipTree, name: str, _offset: int) -> Iterable[bytes]:
    return cast(Iterable[bytes], outer.chunks(name))
