"""What a pass remembers of each member, by folder."""

import tarfile
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, cast

from kernelsum.core import limits, paths
from kernelsum.core.digests import Hashed, Hasher, hash_chunks
from kernelsum.errors import LimitError, UsageError
from kernelsum.hashing.engine import Digests, Engine, Measurements, Plan
from kernelsum.system.threads import read_ahead
from kernelsum.trees.archive import Source, changed_error, member_path
from kernelsum.trees.base import FileStatus, Node
from kernelsum.trees.compression import Cursor, blaming, compression_of, inflate
from kernelsum.trees.rooted import NodeOrLink, RootedTree
from kernelsum.trees.tar_headers import extents, headers


@dataclass(frozen=True, eq=False)
class Part:
    """One tar: a whole archive, half of a conda package, or a layer."""

    name: str
    # Its bytes as they are stored, from an offset. Only a part that can seek is asked for any but 0.
    raw: Callable[[int], Iterable[bytes]]
    size: int
    can_seek: bool = True


@dataclass(slots=True, eq=False)
class Entry:
    """Anything but a regular file. An image can have a million of these and of files, hence the slots."""

    kind: NodeOrLink
    # The layer that wrote it, counted from 1.
    layer: int


@dataclass(slots=True, eq=False)
class File(Entry):
    part: Part
    # Where its data starts in the inflated tar.
    offset: int
    size: int
    # Only a sparse file has them.
    extents: tuple[tuple[int, int], ...] | None
    is_executable: bool
    sha256: bytes = b""
    data: bytes | None = None


class Table:
    """Its paths are real: they start at the root, and have no link on the way."""

    def __init__(self) -> None:
        self.folders: dict[str, dict[str, Entry]] = {"": {}}
        self._entries = self._name_bytes = 0

    def get(self, real: str) -> Entry | None:
        folder, _, name = real.rpartition("/")
        return self.folders[folder].get(name) if folder in self.folders else None

    def kind(self, real: str) -> NodeOrLink | None:
        entry = self.get(real)
        return entry.kind if entry else None

    def kinds(self, folder: str) -> Iterator[tuple[str, NodeOrLink]]:
        return ((name, entry.kind) for name, entry in self.folders[folder].items())

    def count(self, name_bytes: int) -> None:
        """Every member counts, and so does each folder that a member's name implies."""
        self._entries += 1
        self._name_bytes += name_bytes
        limits.check_entries(self._entries)
        if self._name_bytes > limits.ALL_NAMES_BYTES:
            raise LimitError(f"more than {limits.ALL_NAMES_BYTES >> 20} MiB of names, which is the limit")

    def make_folders(self, real: str, layer: int) -> str | None:
        """Make a folder and those above it. Returns the path of whatever else is in the way."""
        absent = []
        while real not in self.folders:
            absent.append(real)
            real = paths.parent(real)
        if absent and self.get(absent[-1]):
            return absent[-1]
        for folder in reversed(absent):
            self.count(len(folder))
            self.put(folder, Entry(Node.FOLDER, layer))
        return None

    def put(self, real: str, entry: Entry) -> None:
        """Its folder must exist. A folder over a folder keeps what that holds."""
        folder, _, name = real.rpartition("/")
        self.folders[folder][name] = entry
        if entry.kind is Node.FOLDER:
            self.folders.setdefault(real, {})

    def remove(self, real: str) -> Iterator[tuple[str, Iterable[str]]]:
        """Take out a path and all under it. Gives each folder that loses names, with those names."""
        folder, _, name = real.rpartition("/")
        del self.folders[folder][name]
        yield folder, (name,)
        pending = [real] if real in self.folders else []
        while pending:
            held = self.folders.pop(folder := pending.pop())
            pending += [f"{folder}/{name}" for name, entry in held.items() if entry.kind is Node.FOLDER]
            yield folder, held


# Which members' bytes are kept from the first pass. Any other costs a further pass to read.


# Each kind has a budget of its own, so that an early flood of one leaves room for the others.
_NAMED_BYTES = 48 << 20
_SMALL_FILES_BYTES = 8 << 20
_PYTHON_BYTES = 24 << 20
_LARGEST_SMALL_FILE = 16 << 10
_LARGEST_PYTHON_FILE = 256 << 10
_SMALL_FILES_FOLDERS = ("bin", "Scripts", ".dist-info", ".egg-info", "site-packages", "dist-packages")
_BYTES_OF_AN_OBJECT = 48


class Keeper:
    def __init__(self, keep: Callable[[str], bool]) -> None:
        self._keep = keep
        self._room = {"named": _NAMED_BYTES, "small": _SMALL_FILES_BYTES, "python": _PYTHON_BYTES}

    def wants(self, path: str, size: int) -> bool:
        if self._keep(path):
            return self._fits("named", size)
        is_small = size <= _LARGEST_SMALL_FILE and path.rpartition("/")[0].endswith(_SMALL_FILES_FOLDERS)
        if is_small and self._fits("small", size):
            return True
        return size <= _LARGEST_PYTHON_FILE and path.endswith((".py", ".pyc")) and self._fits("python", size)

    def _fits(self, budget: str, size: int) -> bool:
        left = self._room[budget] - size - _BYTES_OF_AN_OBJECT
        if left >= 0:
            self._room[budget] = left
        return left >= 0


# The first pass over a tar, which hashes every member, and the later ones, which must find the same.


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
        if not file.size or self._keeper.wants(member_path(header.name)[0].lstrip("/"), file.size):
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
                raise changed_error(part.name)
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


# A tree that answers from what the first pass remembers, and passes again only for the rest.


class CapturedTree(RootedTree):
    """`read` and `measure` raise TargetError if a further pass finds other bytes than the first."""

    def __init__(
        self, table: Table, location: str, store: str, sources: list[Source], engine: Engine
    ) -> None:
        super().__init__(table, location, store)
        self._table, self._sources, self._engine = table, sources, engine

    def _file(self, path: str) -> File:
        return cast(File, self._table.get(self._regular(path)))

    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        found = {}
        for path in paths:
            with suppress(OSError):
                file = self._file(path)
                found[path] = FileStatus(file.size, file.is_executable)
        return found

    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        self._check_open()
        unkept = {}
        for path in paths:
            try:
                file = self._file(path)
            except OSError as error:
                yield path, error.with_traceback(None)
                continue
            if file.data is None:
                unkept[path] = file
            else:
                yield path, file.data[:limit]
        for path, _, data in self._again(unkept, {}, limit, self._engine):
            yield path, data

    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        self._check_open()
        known, errors, unkept = Digests(), {}, {}
        for path, algorithms in plan.items():
            try:
                file = self._file(path)
            except OSError as error:
                errors[path] = error.with_traceback(None)
                continue
            if algorithms == ("sha256",):
                known.add(path, Hashed(file.size, {"sha256": file.sha256}))
            elif not algorithms:
                known.add(path, Hashed(file.size, {}))
            elif file.data is not None:
                known.add(path, hash_member((file.data,), algorithms))
            else:
                unkept[path] = file
        if unkept:
            engine.meter.start("hashing", sum(file.size for file in unkept.values()))
        for path, hashed, _ in self._again(unkept, plan, 0, engine):
            known.add(path, Hashed(hashed.size, {name: hashed.digests[name] for name in plan[path]}))
            engine.meter.advance(hashed.size)
        return Measurements(known, errors)

    def _again(
        self, files: Mapping[str, File], plan: Plan, limit: int, engine: Engine
    ) -> Iterator[tuple[str, Hashed, bytes]]:
        """One pass over each part that holds any of the files. Links to one file share its reading."""
        by_part: dict[Part, list[str]] = defaultdict(list)
        for path in sorted(files, key=lambda path: files[path].layer):
            by_part[files[path].part].append(path)
        for part, names in by_part.items():
            for source in self._sources:
                source.check_unchanged()
            # A hard link may be of a later layer than its data.
            names.sort(key=lambda path: files[path].offset)
            groups = [tuple(same) for _, same in groupby(names, lambda path: files[path].offset)]
            wanted = (
                Wanted(files[same[0]], tuple(name for path in same for name in plan.get(path, ())), limit)
                for same in groups
            )
            for same, (hashed, data) in zip(groups, revisit(part, wanted, engine), strict=True):
                for path in same:
                    yield path, hashed, data

    def _check_open(self) -> None:
        if any(source.is_closed for source in self._sources):
            raise UsageError(f"{self._label} has been closed; open it again")

    def close(self) -> None:
        if not self._is_view:
            for source in self._sources:
                source.close()
