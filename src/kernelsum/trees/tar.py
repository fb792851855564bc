"""Open a tar archive or a `.conda` package as the folder that unpacking it would make."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence, Set
from functools import partial
from typing import TYPE_CHECKING, cast

from kernelsum.core import limits, paths
from kernelsum.core.digests import HASHERS, Hasher, compute, hash_chunks
from kernelsum.errors import TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.trees import archive
from kernelsum.trees.archive import ConsistentSource, Source, changed_error
from kernelsum.trees.base import Container, Inventory, Node, Tree
from kernelsum.trees.compression import errors_named
from kernelsum.trees.rooted import ResolvedPath, follow_links
from kernelsum.trees.tar_index import NO_LAYER, Entry, FileEntry, HardLink, TarIndex, TarStream
from kernelsum.trees.tar_passes import FirstPass, IndexedTree, Preview

if TYPE_CHECKING:
    from kernelsum.trees.zip import ZipTree


def open_tar(source: Source, keep: Callable[[str], bool], engine: Engine, preview: Preview | None) -> Tree:
    """Read a plain or compressed tar, hashing the archive and its members in the same pass."""
    unpacker = _Unpacker(keep, engine, preview)
    sha256 = HASHERS["sha256"]()
    engine.meter.start("reading", source.size)
    unpacker.add(TarStream(source.location, source.chunks, source.size), [sha256])
    return unpacker.finish(source, _HashedContainer(source, sha256.digest()))


def open_conda(source: Source, keep: Callable[[str], bool], engine: Engine, preview: Preview | None) -> Tree:
    """Read a `.conda` package, which is a zip of two tars that unpack into one folder."""
    # The zip reader is slow to import, and a plain tar does not need it.
    from kernelsum.trees.zip import ZipTree

    # A zip is read out of order, so only a steady source ties the package's digest to the hashed members.
    package = ZipTree(ConsistentSource(source), ".conda")
    names = _conda_member_names(package)
    unpacker = _Unpacker(keep, engine, preview)
    engine.meter.start("reading", sum(map(package.size, names)))
    for name in names:
        chunks_from = partial(_zip_member_chunks, package, name)
        stream = TarStream(f"{name} in {package.location}", chunks_from, package.size(name), can_seek=False)
        if name == "metadata.json":
            # This member is never unpacked, but its headers could hide another from a streaming installer.
            with errors_named(stream.name):
                engine.meter.advance(sum(map(len, chunks_from(0))))
        else:
            unpacker.add(stream)
    return unpacker.finish(package.source, package.source)


def _conda_member_names(package: ZipTree) -> list[str]:
    """Return the sorted names in a zip. Raise TargetError unless it is a sound conda package."""
    inventory = package.list([""], deep=True)
    refusal = f"{package.location} does not open as a conda package"
    if inventory.faults:
        fault = inventory.faults[0]
        culprit = "it" if fault.path == "." else fault.path
        raise TargetError(f"{refusal}: {culprit} {fault.message}")
    if not package.is_conda_package():
        raise TargetError(
            f"{refusal}: it must hold pkg-NAME.tar.zst, info-NAME.tar.zst, metadata.json and nothing else"
        )
    return sorted(inventory.nodes)


def _zip_member_chunks(package: ZipTree, name: str, _offset: int) -> Iterable[bytes]:
    return cast(Iterable[bytes], package.chunks(name))


class _HashedContainer:
    """The bytes of an archive that the first pass hashed. Any later read must find the same bytes."""

    def __init__(self, source: Source, sha256: bytes) -> None:
        self._source = source
        self._digests = {"sha256": sha256}

    def digest(self, algorithm: str) -> bytes:
        if algorithm not in self._digests:
            digests = hash_chunks(self._source.chunks(), ("sha256", algorithm)).digests
            self._check_same_bytes(digests["sha256"])
            self._digests.update(digests)
        return self._digests[algorithm]

    def read_all(self) -> bytes:
        data = self._source.read_all()
        self._check_same_bytes(compute("sha256", data))
        return data

    def _check_same_bytes(self, sha256: bytes) -> None:
        if sha256 != self._digests["sha256"]:
            raise changed_error(self._source.location)


class _Unpacker:
    """A record of what unpacking tars into one empty folder would leave there, and what would go wrong."""

    def __init__(self, keep: Callable[[str], bool], engine: Engine, preview: Preview | None) -> None:
        self._first_pass = FirstPass(keep, engine, limits.ARCHIVE_BYTES, preview)
        self._index = self._first_pass.index
        self._engine = engine
        self._faults = archive.MemberFaults()
        self._link_texts: dict[str, str] = {}

    def add(self, stream: TarStream, stored_hashers: Sequence[Hasher] = ()) -> None:
        """Read one tar, and put its members into the index."""
        with errors_named(stream.name):
            for name, member in self._first_pass.read_members(stream, stored_hashers=stored_hashers):
                path, is_safe = archive.member_path(name)
                if not is_safe:
                    self._faults.refuse_outside(path)
                elif isinstance(member, HardLink):
                    self._place(path, self._resolve_hard_link(path, member))
                else:
                    self._place(path, member)

    def finish(self, source: Source, container: Container) -> Tree:
        """Check the symbolic links, and return the tree. A link may lead through later members."""
        for path, text in self._link_texts.items():
            trail = follow_links(self._index, f"{paths.parent(path)}/{text}")
            if trail.escapes or paths.is_absolute(text):
                self._faults.refuse_escaping_link(path, text)
        return TarTree(self._index, source, container, self._faults, self._engine)

    def _resolve_hard_link(self, path: str, link: HardLink) -> Entry:
        """Return a copy of the entry that a hard link names, or an entry that marks the link as bad."""
        target, is_safe = archive.member_path(link.target)
        trail = follow_links(self._index, target, last=False)
        if not is_safe or trail.escapes:
            self._faults.refuse_escaping_link(path or ".", link.target)
            return Entry(Node.FAULTY, NO_LAYER)
        original = self._index.get(trail.real) if trail.kind else None
        if original is None or original.kind in (Node.FOLDER, Node.FAULTY):
            return Entry(Node.BROKEN_LINK, NO_LAYER)
        return dataclasses.replace(original)

    def _place(self, path: str, entry: Entry) -> None:
        """Put an entry at its path, and record a fault if something else is there or in the way."""
        folder, _, name = path.rpartition("/")
        obstacle = self._index.make_folders(folder, NO_LAYER)
        if obstacle is not None:
            is_link = isinstance(self._index.kind(obstacle), str)
            if is_link:
                self._faults.refuse_under_link(path)
            else:
                self._faults.refuse_under_file(path, obstacle)
        elif path in self._index.folders:
            if entry.kind is not Node.FOLDER:
                self._faults.note_duplicate(path)
        else:
            if self._index.get(path):
                self._faults.note_duplicate(path)
            self._index.put(folder, name, entry)
        if isinstance(entry.kind, str) and path:
            self._link_texts[path] = entry.kind


class TarTree(IndexedTree):
    """The files of a tar archive or a conda package, together with the faults of its members."""

    def __init__(
        self,
        index: TarIndex,
        source: Source,
        container: Container,
        faults: archive.MemberFaults,
        engine: Engine,
    ) -> None:
        super().__init__(index, source.location, source.store, [source], engine)
        self.container = container
        self._faults = faults

    def at(self, folder: str, *, reach: str = "") -> Tree:
        """Refuse to make a view of one folder, since a view would leave the archive's faults behind."""
        return Tree.at(self, folder, reach=reach)

    def list(
        self, folders: Iterable[str], *, deep: bool, also: Iterable[str] = (), skip: Set[str] = frozenset()
    ) -> Inventory:
        """List the folders with every fault, and skip nothing. All of an archive gets unpacked."""
        nodes = dict(super().list(folders, deep=deep, also=also).nodes)
        # A faulty member stays faulty, whatever the index has at its path.
        nodes.update(self._faults.nodes)
        return Inventory(nodes, self._faults.findings())

    def resolve(self, path: str) -> str | None:
        if self._follow(path).escapes:
            return None
        return super().resolve(path)

    def _follow(self, path: str, *, last: bool = True) -> ResolvedPath:
        """Follow a path's links. One that leaves the archive finds nothing, since this is no image's root."""
        trail = follow_links(self._index, path, last=last)
        if trail.escapes or path.startswith("/"):
            return ResolvedPath(trail.real, kind=None, links=trail.links, escapes=True, loops=trail.loops)
        return trail

    def _probe(self, path: str) -> Node | None:
        return self._faults.nodes.get(path) or super()._probe(path)

    def _file_entry(self, path: str) -> FileEntry:
        if path in self._faults.nodes:
            raise OSError("it is not a regular file")
        return super()._file_entry(path)
