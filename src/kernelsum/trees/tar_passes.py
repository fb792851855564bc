"""Read a tar in passes, since a compressed stream cannot be read out of order.

The first pass hashes every member and fills an index, from which a tree answers most questions. A later pass
fetches the rest, and each file must then have the digest that it had in the first.
"""

import stat
import tarfile
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from typing import cast

from kernelsum.core.digests import HASHERS, Hashed, Hasher, hash_chunks
from kernelsum.errors import LimitError, UsageError
from kernelsum.hashing.engine import Digests, Engine, Measurements
from kernelsum.hashing.schedule import Plan
from kernelsum.system.threads import Chunks, read_ahead
from kernelsum.trees.archive import Source, changed_error, member_path
from kernelsum.trees.base import FileStatus, Node
from kernelsum.trees.compression import Cursor, detect_compression, errors_named, inflate
from kernelsum.trees.rooted import RootedTree
from kernelsum.trees.tar_headers import Extents, read_headers, sparse_extents
from kernelsum.trees.tar_index import NO_LAYER, Entry, FileEntry, HardLink, KeepBudget, TarIndex, TarStream

# Is shown the path, the size and the bytes of each file of a tar in the first pass, and may read any of them.
Preview = Callable[[str, int, Iterable[bytes]], None]

_BYTES_WORTH_A_THREAD = 256 << 10
# The memory that one extent of a sparse file takes. It counts against the limit on names.
_BYTES_PER_EXTENT = 128
_ZEROS = bytes(1 << 16)


class FirstPass:
    """The first pass over the tars of one archive or image, which share an index and its limits."""

    def __init__(
        self,
        keep: Callable[[str], bool],
        engine: Engine,
        max_content_bytes: int,
        preview: Preview | None = None,
    ) -> None:
        self._preview = preview
        self.index = TarIndex()
        self._keep_budget = KeepBudget(keep)
        self._engine = engine
        self._max_content_bytes = max_content_bytes
        self._content_bytes = 0

    def read_members(
        self,
        stream: TarStream,
        *,
        stored_hashers: Sequence[Hasher] = (),
        inflated_hashers: Sequence[Hasher] = (),
        layer: int = NO_LAYER,
    ) -> Generator[tuple[str, Entry | HardLink]]:
        """Yield each member with its name in the tar. The caller decides where it goes in the index.

        The hashers are fed all of the stream's bytes, before and after decompression respectively.
        """
        stored = Cursor(_observe(stream.chunks_from(0), stored_hashers, self._engine.meter.advance))
        form = detect_compression(stored)
        chunks: Iterable[bytes] = inflate(stored, form)
        if inflated_hashers:
            if form:
                # Inflating is the longest stage, so hashing its output is left to another thread.
                chunks = _read_ahead_if_large(chunks, stream, self._engine)
            chunks = _observe(chunks, inflated_hashers)
        with _background_cursor(chunks, stream, self._engine) as cursor:
            counted_up_to = 0
            for header in read_headers(cursor, is_layer=layer != NO_LAYER):
                self._count_member(header, cursor.position - counted_up_to)
                member = self._read_member(header, stream, cursor, layer)
                counted_up_to = cursor.position
                yield header.name, member

    def _count_member(self, header: tarfile.TarInfo, header_bytes: int) -> None:
        """Count a member against the limits by its declared size, so that a bomb is never inflated."""
        self._content_bytes += header_bytes + header.size
        if self._content_bytes > self._max_content_bytes:
            raise LimitError(f"more than {self._max_content_bytes >> 30} GiB of content, which is the limit")
        extent_bytes = len(header.sparse or ()) * _BYTES_PER_EXTENT
        self.index.count_entry(len(header.name) + len(header.linkname) + extent_bytes)

    def _read_member(
        self, header: tarfile.TarInfo, stream: TarStream, cursor: Cursor, layer: int
    ) -> Entry | HardLink:
        """Describe a member. Hash a regular file, and keep its bytes if the budget admits it."""
        if not header.isreg():
            return _member_without_data(header, layer)
        extents = None if header.sparse is None else sparse_extents(header)
        is_executable = bool(header.mode & stat.S_IXUSR)
        file = FileEntry(Node.FILE, layer, stream, cursor.position, header.size, extents, is_executable)
        chunks: Iterable[bytes] = _file_chunks(cursor, file)
        path, _ = member_path(header.name)
        if not file.size or self._keep_budget.admit(path.lstrip("/"), file.size):
            file.data = b"".join(chunks)
            chunks = (file.data,)
        hasher = HASHERS["sha256"]()
        if self._preview:
            chunks = iter(chunks)
            self._preview(path, file.size, _observe(chunks, [hasher]))
        for chunk in chunks:
            hasher.update(chunk)
        file.sha256 = hasher.digest()
        return file


class IndexedTree(RootedTree):
    """A tree that answers from the index of a first pass, and makes another pass only for the rest.

    `read` and `measure` raise TargetError if a later pass finds other bytes than the first.
    """

    def __init__(
        self, index: TarIndex, location: str, store: str, sources: list[Source], engine: Engine
    ) -> None:
        super().__init__(index, location, store)
        self._index = index
        self._sources = sources
        self._engine = engine

    def status(self, paths: Iterable[str]) -> Mapping[str, FileStatus]:
        statuses = {}
        for path in paths:
            with suppress(OSError):
                file = self._file_entry(path)
                statuses[path] = FileStatus(file.size, file.is_executable)
        return statuses

    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        errors, kept, to_reread = self._sort_by_source(paths)
        yield from errors.items()
        for path, data in kept.items():
            yield path, data[:limit]
        for path, _, head in self._reread(to_reread, {}, limit, self._engine):
            yield path, head

    def stream(self, paths: Iterable[str]) -> Iterator[tuple[str, Chunks]]:
        errors, kept, to_reread = self._sort_by_source(paths)
        for path, error in errors.items():
            yield path, _failing_chunks(error)
        for path, data in kept.items():
            yield path, (data,)
        # A pass goes by each file once, so every further link to a file takes another pass.
        while to_reread:
            for aliases, cursor in self._revisit(dict(to_reread), self._engine):
                yield aliases[0], _stream_file(cursor, to_reread.pop(aliases[0]))

    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        self._check_open()
        measured = Digests()
        errors = {}
        to_reread = {}
        for path, algorithms in plan.items():
            try:
                file = self._file_entry(path)
            except OSError as error:
                errors[path] = error.with_traceback(None)
                continue
            if algorithms == ("sha256",):
                measured.add(path, Hashed(file.size, {"sha256": file.sha256}))
            elif not algorithms:
                measured.add(path, Hashed(file.size, {}))
            elif file.data is not None:
                measured.add(path, hash_chunks((file.data,), algorithms))
            else:
                to_reread[path] = file
        if to_reread:
            engine.meter.start("hashing", sum(file.size for file in to_reread.values()))
        for path, hashed, _ in self._reread(to_reread, plan, 0, engine):
            planned_digests = {algorithm: hashed.digests[algorithm] for algorithm in plan[path]}
            measured.add(path, Hashed(hashed.size, planned_digests))
            engine.meter.advance(hashed.size)
        return Measurements(measured, errors)

    def close(self) -> None:
        if not self._is_view:
            for source in self._sources:
                source.close()

    def _check_open(self) -> None:
        if any(source.is_closed for source in self._sources):
            raise UsageError(f"{self._label} has been closed; open it again")

    def _sort_by_source(
        self, paths: Iterable[str]
    ) -> tuple[dict[str, OSError], dict[str, bytes], dict[str, FileEntry]]:
        """Return the paths that lead to no file, the files that are in memory, and those that need a pass."""
        self._check_open()
        errors = {}
        kept = {}
        to_reread = {}
        for path in paths:
            try:
                file = self._file_entry(path)
            except OSError as error:
                errors[path] = error.with_traceback(None)
                continue
            if file.data is None:
                to_reread[path] = file
            else:
                kept[path] = file.data
        return errors, kept, to_reread

    def _file_entry(self, path: str) -> FileEntry:
        """Return the regular file that a path leads to. Raise OSError if there is none."""
        return self._file_behind_no_link(path) or cast(FileEntry, self._index.get(self._real_file_path(path)))

    def _file_behind_no_link(self, path: str) -> FileEntry | None:
        """Return the file at a relative path with no link on its way. Nearly every path is of that kind."""
        if path.startswith("/"):
            return None
        entry = self._index.get(self._root[1:] + path)
        return entry if isinstance(entry, FileEntry) else None

    def _reread(
        self, files: Mapping[str, FileEntry], plan: Plan, limit: int, engine: Engine
    ) -> Iterator[tuple[str, Hashed, bytes]]:
        """Yield each path with its digests and its first `limit` bytes, in one pass over each stream."""
        for aliases, cursor in self._revisit(files, engine):
            file = files[aliases[0]]
            with errors_named(file.stream.name):
                hashed, head = _reread_file(cursor, file, _algorithms_for(aliases, plan), limit)
            for path in aliases:
                yield path, hashed, head

    def _revisit(self, files: Mapping[str, FileEntry], engine: Engine) -> Iterator[tuple[list[str], Cursor]]:
        """Yield the paths to each file, with a cursor that has not yet passed the file's data."""
        paths_by_stream: dict[TarStream, list[str]] = defaultdict(list)
        for path in sorted(files, key=lambda path: (files[path].stream.position, files[path].layer)):
            paths_by_stream[files[path].stream].append(path)
        for stream, stream_paths in paths_by_stream.items():
            for source in self._sources:
                source.check_unchanged()
            # Order by offset alone, since a hard link may be in a later layer than its data.
            stream_paths.sort(key=lambda path: files[path].offset)
            with errors_named(stream.name), _reopen(stream, engine) as cursor:
                # Links to one file have the same offset, and share one reading of it.
                for _, group in groupby(stream_paths, lambda path: files[path].offset):
                    yield list(group), cursor


def _member_without_data(header: tarfile.TarInfo, layer: int) -> Entry | HardLink:
    if header.islnk():
        return HardLink(header.linkname)
    if header.issym():
        return Entry(header.linkname, layer)
    if header.isdir():
        return Entry(Node.FOLDER, layer)
    return Entry(Node.SPECIAL, layer)


def _algorithms_for(aliases: Iterable[str], plan: Plan) -> tuple[str, ...]:
    """Return sha256, and each other algorithm that the plan asks of any path to one file."""
    algorithms = ["sha256"]
    for path in aliases:
        algorithms += plan.get(path, ())
    return tuple(dict.fromkeys(algorithms))


def _reread_file(
    cursor: Cursor, file: FileEntry, algorithms: tuple[str, ...], limit: int
) -> tuple[Hashed, bytes]:
    """Hash a file again, and return its digests and its first `limit` bytes.

    No byte is returned until the whole file has matched its digest from the first pass. The result is
    therefore what the archive held when it was hashed, whatever has happened to the archive since.
    """
    cursor.move_to(file.offset)
    head: list[bytes] = []
    hashed = hash_chunks(_copy_head(_file_chunks(cursor, file), head, limit), algorithms)
    if hashed.digests["sha256"] != file.sha256:
        raise changed_error(file.stream.name)
    return hashed, b"".join(head)


def _failing_chunks(error: OSError) -> Iterator[bytes]:
    """Raise an error to whoever reads the first chunk."""
    yield from ()
    raise error


def _stream_file(cursor: Cursor, file: FileEntry) -> Iterator[bytes]:
    with errors_named(file.stream.name):
        cursor.move_to(file.offset)
        yield from _file_chunks(cursor, file)


@contextmanager
def _reopen(stream: TarStream, engine: Engine) -> Iterator[Cursor]:
    """Open a cursor at the start of a stream's decompressed bytes."""
    seek = stream.chunks_from if stream.can_seek else None
    stored = Cursor(stream.chunks_from(0), seek)
    form = detect_compression(stored)
    if not form:
        yield stored
    elif stream.can_seek:
        with _background_cursor(inflate(stored, form), stream, engine) as cursor:
            yield cursor
    else:
        # A thread that read ahead could still be at this stream when the shared file has moved to the next.
        yield Cursor(inflate(stored, form))


@contextmanager
def _background_cursor(chunks: Iterable[bytes], stream: TarStream, engine: Engine) -> Iterator[Cursor]:
    """Open a cursor on chunks that another thread reads and inflates, while this one parses and hashes."""
    chunks = _read_ahead_if_large(chunks, stream, engine)
    # Only this thread may call the meter's callback, so it reports what the other thread has counted.
    with closing(_observe(chunks, (), lambda _: engine.meter.advance(0))) as observed:
        yield Cursor(observed)


def _read_ahead_if_large(chunks: Iterable[bytes], stream: TarStream, engine: Engine) -> Iterable[bytes]:
    if engine.jobs > 1 and stream.size >= _BYTES_WORTH_A_THREAD:
        return cast(Iterable[bytes], read_ahead(chunks))
    return chunks


def _observe(
    chunks: Iterable[bytes], hashers: Sequence[Hasher], on_bytes: Callable[[int], None] | None = None
) -> Generator[bytes]:
    """Pass chunks through, feeding each to the hashers and its length to `on_bytes`."""
    for chunk in chunks:
        for hasher in hashers:
            hasher.update(chunk)
        if on_bytes:
            on_bytes(len(chunk))
        yield chunk


def _copy_head(chunks: Iterable[bytes], head: list[bytes], limit: int) -> Iterator[bytes]:
    """Pass chunks through, appending the first `limit` bytes to `head`."""
    remaining = limit
    for chunk in chunks:
        if remaining > 0:
            head.append(chunk[:remaining])
            remaining -= len(chunk)
        yield chunk


def _file_chunks(cursor: Cursor, file: FileEntry) -> Iterator[bytes]:
    """Yield a file's content from a cursor that is at its data."""
    if file.extents is None:
        return cursor.iter_exactly(file.size)
    return _sparse_chunks(cursor, file.extents, file.size)


def _sparse_chunks(cursor: Cursor, extents: Extents, size: int) -> Iterator[bytes]:
    """Yield a sparse file's content, with zeros in its holes."""
    previous_end = 0
    # An empty extent at the end of the file fills the last hole.
    for offset, length in (*extents, (size, 0)):
        for position in range(previous_end, offset, len(_ZEROS)):
            yield _ZEROS[: offset - position]
        yield from cursor.iter_exactly(length)
        previous_end = offset + length
