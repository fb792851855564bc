"""Read caches with their sources, in as few passes over the tree as memory allows."""

import struct
from collections.abc import Generator, Iterator, Mapping, Sequence

from kernelsum.bytecode.caches import OLD_PYTESTS, Cache, CacheOutcome, Pair, Verdict
from kernelsum.core import paths
from kernelsum.errors import describe_error
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.folder import FolderTree

_FILE_BYTES = 32 << 20
# How much may wait in memory for the other half of its pair.
_WAITING_BYTES = 36 << 20
_TOO_LARGE = f"larger than {_FILE_BYTES >> 20} MiB, which is the limit"
# The magic number, the flags, and the source's time and size.
_HEADER = struct.Struct("<H2xIII")
# Python 3.7 gave the header its flags field.
_FIRST_MAGIC_WITH_FLAGS = 3392


def read_pairs(tree: Tree, caches: Sequence[Cache], room: int = _WAITING_BYTES) -> Generator[Pair | Verdict]:
    """Yield for each cache a pair that an interpreter must judge, or its verdict if none is needed.

    `room` is the number of bytes that may wait in memory. With less room, the tree may be read more often.
    """
    source_sizes = _source_sizes(tree, {cache.source for cache in caches})
    pending = []
    for cache in caches:
        if cache.source in source_sizes:
            pending.append(cache)
        elif f"{cache.source}w" in source_sizes:
            pending.append(cache._replace(source=f"{cache.source}w"))
        else:
            # Python ignores a cache that has no source.
            yield Verdict(cache, CacheOutcome.HARMLESS)
    while pending:
        tree_pass = _Pass(tree, pending, source_sizes, room)
        yield from tree_pass.run()
        pending = tree_pass.postponed


def _source_sizes(tree: Tree, sources: set[str]) -> dict[str, int | None]:
    """Return the size of each source that Python would find, as `.py` or `.pyw`. None is an unknown size."""
    sizes: dict[str, int | None] = {path: status.size for path, status in tree.status(sources).items()}
    alternatives = []
    for path in sources - sizes.keys():
        alternatives += [path, f"{path}w"]
    if alternatives:
        nodes = tree.look(alternatives)
        present = [path for path in alternatives if nodes.get(path) in (Node.FILE, Node.FAULTY)]
        statuses = tree.status(present)
        for path in present:
            sizes[path] = statuses[path].size if path in statuses else None
    return sizes


class _Pass:
    """One read of the tree, which yields its files in an order of its own.

    A file waits in memory for its partner if there is room, and is otherwise postponed to the next pass.
    There is always room for one file, so every pass makes progress.
    """

    def __init__(
        self, tree: Tree, caches: Sequence[Cache], source_sizes: Mapping[str, int | None], room: int
    ) -> None:
        self.postponed: list[Cache] = []
        self._tree = tree
        self._source_sizes = source_sizes
        self._room = room
        self._caches = {cache.path: cache for cache in caches}
        # For each source, its caches that are neither yielded nor postponed, by path.
        self._unpaired: dict[str, dict[str, Cache]] = {}
        for cache in sorted(caches):
            self._unpaired.setdefault(cache.source, {})[cache.path] = cache
        self._waiting: dict[str, bytes | OSError] = {}
        self._waiting_bytes = 0

    def run(self) -> Iterator[Pair | Verdict]:
        """Yield a pair or a verdict for each cache that is not postponed."""
        wanted = []
        for source, caches in self._unpaired.items():
            wanted.append(source)
            wanted += [path for path, cache in caches.items() if not cache.is_outside]
        for path, data in self._tree.read(wanted, _FILE_BYTES + 1):
            if path in self._caches:
                yield from self._take_cache(self._caches[path], data)
            else:
                yield from self._take_source(path, data)
        for caches in self._unpaired.values():
            for cache in caches.values():
                yield Verdict(cache, CacheOutcome.UNFINISHED, "it or its source vanished")

    def _take_cache(self, cache: Cache, data: bytes | OSError) -> Iterator[Pair | Verdict]:
        unpaired = self._unpaired[cache.source]
        if cache.path not in unpaired:
            # The cache was postponed together with its source.
            return
        if cache.source in self._waiting:
            yield self._pair(cache, data, self._waiting[cache.source])
        else:
            verdict = self._verdict_without_source(cache, data)
            if verdict:
                yield verdict
            elif self._try_to_keep(cache.path, data):
                return
            else:
                self.postponed.append(cache)
        del unpaired[cache.path]
        if not unpaired and cache.source in self._waiting:
            self._release(cache.source)

    def _take_source(self, path: str, source: bytes | OSError) -> Iterator[Pair | Verdict]:
        unpaired = self._unpaired[path]
        for cache in list(unpaired.values()):
            if cache.is_outside:
                data = _read_outside(cache)
            elif cache.path in self._waiting:
                data = self._release(cache.path)
            else:
                continue
            del unpaired[cache.path]
            yield self._pair(cache, data, source)
        if unpaired and not self._try_to_keep(path, source):
            self.postponed += unpaired.values()
            unpaired.clear()

    def _try_to_keep(self, path: str, data: bytes | OSError) -> bool:
        """Keep a file until its partner comes, and tell whether there was room to do so."""
        if self._waiting and self._waiting_bytes + _length(data) > self._room:
            return False
        self._waiting[path] = data
        self._waiting_bytes += _length(data)
        return True

    def _release(self, path: str) -> bytes | OSError:
        data = self._waiting.pop(path)
        self._waiting_bytes -= _length(data)
        return data

    def _verdict_without_source(self, cache: Cache, data: bytes | OSError) -> Verdict | None:
        """Return a cache's verdict if the source's bytes cannot change it, and otherwise None."""
        if isinstance(data, OSError):
            return Verdict(cache, CacheOutcome.UNREADABLE, describe_error(data))
        if len(data) < _HEADER.size or _is_stale(cache, data, self._source_sizes[cache.source]):
            return Verdict(cache, CacheOutcome.HARMLESS)
        if len(data) > _FILE_BYTES:
            return Verdict(cache, CacheOutcome.UNFINISHED, f"it is {_TOO_LARGE}")
        return None

    def _pair(self, cache: Cache, data: bytes | OSError, source: bytes | OSError) -> Pair | Verdict:
        verdict = self._verdict_without_source(cache, data)
        if verdict:
            return verdict
        assert not isinstance(data, OSError)
        if isinstance(source, OSError):
            return Verdict(
                cache, CacheOutcome.UNFINISHED, f"its source cannot be read: {describe_error(source)}"
            )
        if len(source) > _FILE_BYTES:
            return Verdict(cache, CacheOutcome.UNFINISHED, f"its source is {_TOO_LARGE}")
        return Pair(cache, data, source, self._tree.locate(cache.source) or "<source>")


def _is_stale(cache: Cache, data: bytes, source_size: int | None) -> bool:
    """Tell whether the header names a source of another size. The time is ignored: anyone can set it."""
    magic, flags, _, recorded_size = _HEADER.unpack_from(data)
    if source_size is None or magic < _FIRST_MAGIC_WITH_FLAGS or cache.pytest.startswith(OLD_PYTESTS):
        return False
    # With any flag set, the header may hold a hash in place of the size.
    return bool(flags == 0 and recorded_size != source_size & 0xFFFFFFFF)


def _read_outside(cache: Cache) -> bytes | OSError:
    """Read a cache that lies under a cache prefix, with the same care as a file of the tree."""
    folder = FolderTree(paths.to_native(paths.parent(cache.path)))
    name = paths.base_name(cache.path)
    contents = dict(folder.read([name], _FILE_BYTES + 1))
    return contents[name]


def _length(data: bytes | OSError) -> int:
    return 0 if isinstance(data, OSError) else len(data)
