"""A tar archive, plain or compressed, read in one pass."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence, Set
from functools import partial
from typing import cast

from kernelsum.core import limits, paths
from kernelsum.core.digests import HASHERS, Hasher, compute, hash_chunks
from kernelsum.errors import TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.trees import archive
from kernelsum.trees.archive import Source, SteadySource, changed_error
from kernelsum.trees.base import Container, Inventory, Node, Tree
from kernelsum.trees.compression import blaming
from kernelsum.trees.rooted import Trail, follow
from kernelsum.trees.tar_index import Capture, CapturedTree, Entry, File, HardLink, Part, Table
from kernelsum.trees.zip import ZipTree


def open_tar(source: Source, keep: Callable[[str], bool], engine: Engine) -> Tree:
    unpacking, sha256 = Unpacking(keep, engine), HASHERS["sha256"]()
    engine.meter.start("reading", source.size)
    unpacking.add(Part(source.location, source.chunks, source.size), [sha256])
    return unpacking.tree(source, _Witnessed(source, sha256.digest()))


class _Witnessed:
    """The bytes that the first pass read. Reading them again must give the same."""

    def __init__(self, source: Source, sha256: bytes) -> None:
        self._source, self._digests = source, {"sha256": sha256}

    def digest(self, algorithm: str) -> bytes:
        if algorithm not in self._digests:
            digests = hash_chunks(self._source.chunks(), ("sha256", algorithm)).digests
            self._check(digests["sha256"])
            self._digests.update(digests)
        return self._digests[algorithm]

    def whole(self) -> bytes:
        data = self._source.whole()
        self._check(compute("sha256", data))
        return data

    def _check(self, sha256: bytes) -> None:
        if sha256 != self._digests["sha256"]:
            raise changed_error(self._source.location)


class Unpacking:
    """What unpacking tars into one empty folder would leave there, and what would go wrong."""

    def __init__(self, keep: Callable[[str], bool], engine: Engine) -> None:
        self._capture, self._engine = Capture(keep, engine, limits.ARCHIVE_BYTES), engine
        self._table, self._faults = self._capture.table, archive.Faults()
        self._links: dict[str, str] = {}

    def add(self, part: Part, hashers: Sequence[Hasher] = ()) -> None:
        with blaming(part.name):
            for name, entry in self._capture.members(part, stored=hashers):
                path, is_safe = archive.member_path(name)
                if is_safe:
                    self._place(path, self._linked(path, entry) if isinstance(entry, HardLink) else entry)
                else:
                    self._faults.outside(path)

    def _linked(self, path: str, link: HardLink) -> Entry:
        target, is_safe = archive.member_path(link.target)
        trail = follow(self._table, target, last=False)
        if not is_safe or trail.escapes:
            self._faults.link_out(path or ".", link.target)
            return Entry(Node.FAULTY, 0)
        original = self._table.get(trail.real) if trail.kind else None
        if original is None or original.kind in (Node.FOLDER, Node.FAULTY):
            return Entry(Node.BROKEN_LINK, 0)
        return dataclasses.replace(original)

    def _place(self, path: str, entry: Entry) -> None:
        if (obstacle := self._table.make_folders(paths.parent(path), 0)) is not None:
            if isinstance(self._table.kind(obstacle), str):
                self._faults.through_link(path)
            else:
                self._faults.under_file(path, obstacle)
        elif path in self._table.folders:
            if entry.kind is not Node.FOLDER:
                self._faults.twice(path)
        else:
            if self._table.get(path):
                self._faults.twice(path)
            self._table.put(path, entry)
        if isinstance(entry.kind, str) and path:
            self._links[path] = entry.kind

    def tree(self, source: Source, container: Container) -> Tree:
        # Only now is it known where each link leads, since it may lead through later ones.
        for path, text in self._links.items():
            if follow(self._table, f"{paths.parent(path)}/{text}").escapes or paths.is_absolute(text):
                self._faults.link_out(path, text)
        return TarTree(self._table, source, container, self._faults, self._engine)


class TarTree(CapturedTree):
    def __init__(
        self, table: Table, source: Source, container: Container, faults: archive.Faults, engine: Engine
    ) -> None:
        super().__init__(table, source.location, source.store, [source], engine)
        self.container, self._faults = container, faults

    def at(self, folder: str, *, reach: str = "") -> Tree:
        # A view would leave the archive's faults behind.
        return Tree.at(self, folder, reach=reach)

    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        """All of an archive gets unpacked, so nothing is skipped and every fault is given."""
        nodes = super().list(folders, deep=deep, also=also).nodes
        return Inventory({**nodes, **self._faults.nodes}, self._faults.findings())

    def resolve(self, path: str) -> str | None:
        return None if self._follow(path).escapes else super().resolve(path)

    def _follow(self, path: str, *, last: bool = True) -> Trail:
        # Unlike an image, an archive is not the root of the machine that it is unpacked on.
        trail = follow(self._table, path, last=last)
        return trail._replace(kind=None, escapes=True) if trail.escapes or path.startswith("/") else trail

    def _probe(self, path: str) -> Node | None:
        return self._faults.nodes.get(path) or super()._probe(path)

    def _file(self, path: str) -> File:
        if path in self._faults.nodes:
            raise OSError("it is not a regular file")
        return super()._file(path)


# A `.conda` package: a zip of two tars, which unpack into one folder.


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
