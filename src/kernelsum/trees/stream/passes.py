"""The first pass over a tar, which hashes every member, and the later ones, which must find the same."""

import tarfile
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple, cast

from kernelsum.core.digests import Hashed, Hasher, hash_chunks
from kernelsum.errors import LimitError
from kernelsum.hashing.ahead import read_ahead
from kernelsum.hashing.engine import Engine
from kernelsum.trees.base import Node
from kernelsum.trees.members import place
from kernelsum.trees.source import changed
from kernelsum.trees.stream.compression import compression_of, inflate
from kernelsum.trees.stream.cursor import Cursor, blaming
from kernelsum.trees.stream.headers import extents, headers
from kernelsum.trees.stream.keeping import Keeper
from kernelsum.trees.stream.table import Entry, File, Part, Table

_BYTES_WORTH_A_THREAD = 256 << 10
_HOLE = bytes(1 << 16)
_BYTES_OF_AN_EXTENT = 128


class HardLink(NamedTuple):
    target: str


def hash_member(chunks: Iterable[bytes], algorithms: tuple[str, ...]) -> Hashed:
    """Every member of every stream is hashed here."""
    return hash_chunks(chunks, algorithms)


class Capture:
    """The first pass over the tars of one archive or image, which share its limits."""

    def __init__(self, keep: Callable[[str], bool], engine: Engine, most_bytes: int) -> None:
        self.table = Table()
        self._keeper, self._engine = Keeper(keep), engine
        self._most_bytes, self._bytes = most_bytes, 0

    def members(
        self, part: Part, *, stored: Sequence[Hasher] = (), inflated: Sequence[Hasher] = (), layer: int = 0
    ) -> Iterator[tuple[str, Entry | HardLink]]:
        """Each member, by the name that it has in the tar. The hashers are fed all of the part's bytes."""
        raw = Cursor(_tapped(part.raw(0), stored, self._engine.meter.advance))
        chunks: Iterable[bytes] = inflate(raw, form := compression_of(raw))
        if inflated:
            # Inflating is the longest stage, so a layer's second digest gets a thread of its own.
            chunks = _tapped(_ahead(chunks, part, self._engine) if form else chunks, inflated)
        with _overlapped(chunks, part, self._engine) as cursor:
            counted = 0
            # A layer's digest shows that it is whole, and some tools leave out its end marker.
            for header in headers(cursor, needs_end=not layer):
                # A size counts as soon as it is declared, so that a bomb is not inflated to find out.
                self._spend(cursor.position - counted + header.size)
                sparse = len(header.sparse or ()) * _BYTES_OF_AN_EXTENT
                self.table.count(len(header.name) + len(header.linkname) + sparse)
                entry = self._file(header, part, cursor, layer) if header.isreg() else _other(header, layer)
                counted = cursor.position
                yield header.name, entry

    def _spend(self, count: int) -> None:
        self._bytes += count
        if self._bytes > self._most_bytes:
            raise LimitError(f"more than {self._most_bytes >> 30} GiB of content, which is the limit")

    def _file(self, header: tarfile.TarInfo, part: Part, cursor: Cursor, layer: int) -> File:
        stretches = None if header.sparse is None else extents(header)
        file = File(
            Node.FILE, layer, part, cursor.position, header.size, stretches, bool(header.mode & 0o111)
        )
        chunks: Iterable[bytes] = _data(cursor, file)
        if not file.size or self._keeper.wants(place(header.name)[0].lstrip("/"), file.size):
            file.data = b"".join(chunks)
            chunks = (file.data,)
        file.sha256 = hash_member(chunks, ("sha256",)).digests["sha256"]
        return file


def _other(header: tarfile.TarInfo, layer: int) -> Entry | HardLink:
    if header.islnk():
        return HardLink(header.linkname)
    return Entry(
        header.linkname if header.issym() else Node.FOLDER if header.isdir() else Node.SPECIAL, layer
    )


class Wanted(NamedTuple):
    """What a later pass is to get of a file: digests besides sha256, and how many of its first bytes."""

    file: File
    algorithms: tuple[str, ...] = ()
    limit: int = 0


def revisit(part: Part, wanted: Iterable[Wanted], engine: Engine) -> Iterator[tuple[Hashed, bytes]]:
    """An answer for each of one part's files, which must be in its order. Stops after the last of them.

    Each is held to its digest from the first pass before any of it is given out, so it is what the
    container that was hashed then holds, whatever has happened to the file since.
    """
    with blaming(part.name), _reopened(part, engine) as cursor:
        for file, algorithms, limit in wanted:
            cursor.move_to(file.offset)
            head: list[bytes] = []
            chunks = _noting(_data(cursor, file), head, limit)
            hashed = hash_member(chunks, tuple(dict.fromkeys(("sha256", *algorithms))))
            if hashed.digests["sha256"] != file.sha256:
                raise changed(part.name)
            data = b"".join(head)
            head.clear()
            yield hashed, data


@contextmanager
def _reopened(part: Part, engine: Engine) -> Iterator[Cursor]:
    raw = Cursor(part.raw(0), part.raw if part.can_seek else None)
    if form := compression_of(raw):
        with _overlapped(inflate(raw, form), part, engine) as cursor:
            yield cursor
    else:
        yield raw


@contextmanager
def _overlapped(chunks: Iterable[bytes], part: Part, engine: Engine) -> Iterator[Cursor]:
    """Another thread reads and inflates, while this one parses and hashes."""
    # Only this thread may call the meter's callback.
    with closing(_tapped(_ahead(chunks, part, engine), (), lambda _: engine.meter.advance(0))) as watched:
        yield Cursor(watched)


def _ahead(chunks: Iterable[bytes], part: Part, engine: Engine) -> Iterable[bytes]:
    is_worth_it = engine.jobs > 1 and part.size >= _BYTES_WORTH_A_THREAD
    return cast(Iterable[bytes], read_ahead(chunks)) if is_worth_it else chunks


def _tapped(
    chunks: Iterable[bytes], hashers: Sequence[Hasher], count: Callable[[int], None] | None = None
) -> Generator[bytes, None, None]:
    for chunk in chunks:
        for hasher in hashers:
            hasher.update(chunk)
        if count:
            count(len(chunk))
        yield chunk


def _noting(chunks: Iterable[bytes], head: list[bytes], room: int) -> Iterator[bytes]:
    for chunk in chunks:
        if room > 0:
            head.append(chunk[:room])
            room -= len(chunk)
        yield chunk


def _data(cursor: Cursor, file: File) -> Iterator[bytes]:
    return cursor.take(file.size) if file.extents is None else _filled(cursor, file.extents, file.size)


def _filled(cursor: Cursor, stretches: Iterable[tuple[int, int]], size: int) -> Iterator[bytes]:
    end = 0
    for offset, length in (*stretches, (size, 0)):
        for at in range(end, offset, len(_HOLE)):
            yield _HOLE[: offset - at]
        yield from cursor.take(length)
        end = offset + length
