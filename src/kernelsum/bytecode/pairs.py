"""Read caches with their sources in as few passes over the tree as memory allows."""

import struct
from collections.abc import Generator, Iterator, Mapping, Sequence

from kernelsum.bytecode.caches import OLD_PYTESTS, Cache, CacheOutcome, Pair, Verdict
from kernelsum.core import paths
from kernelsum.errors import reason
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.folder import FolderTree

_FILE_BYTES = 32 << 20
_WAITING_BYTES = 36 << 20
_TOO_LARGE = f"larger than {_FILE_BYTES >> 20} MiB, which is the limit"
_HEADER = struct.Struct("<H2xIII")
# Python 3.7 gave the header its flags field.
_FIRST_MAGIC_WITH_FLAGS = 3392


def read(tree: Tree, caches: Sequence[Cache]) -> Generator[Pair | Verdict, None, None]:
    """For each cache, its verdict if that takes no interpreter, and otherwise what one needs."""
    sizes = _source_sizes(tree, {cache.source for cache in caches})
    pending = []
    for cache in caches:
        if source := next((path for path in (cache.source, f"{cache.source}w") if path in sizes), None):
            pending.append(cache._replace(source=source))
        else:
            yield Verdict(cache, CacheOutcome.HARMLESS)
    while pending:
        reading = _Pass(tree, pending, sizes)
        yield from reading.run()
        pending = reading.put_off


def _source_sizes(tree: Tree, sources: set[str]) -> dict[str, int | None]:
    """For the sources that Python would find, `.pyw` included. None where the size cannot be had."""
    sizes: dict[str, int | None] = {path: status.size for path, status in tree.status(sources).items()}
    if others := [path + end for path in sources - sizes.keys() for end in ("", "w")]:
        nodes = tree.look(others)
        present = [path for path in others if nodes.get(path) in (Node.FILE, Node.FAULTY)]
        sizes |= dict.fromkeys(present)
        sizes |= {path: status.size for path, status in tree.status(present).items()}
    return sizes


class _Pass:
    """One read of the tree. A file waits for its partner if there is room, and the first always has room."""

    def __init__(self, tree: Tree, caches: Sequence[Cache], sizes: Mapping[str, int | None]) -> None:
        self.put_off: list[Cache] = []
        self._tree, self._sizes = tree, sizes
        self._caches = {cache.path: cache for cache in caches}
        # For each source, the caches that are neither handed on nor put off.
        self._open: dict[str, dict[str, Cache]] = {}
        for cache in sorted(caches):
            self._open.setdefault(cache.source, {})[cache.path] = cache
        self._waiting: dict[str, bytes | OSError] = {}
        self._waiting_bytes = 0

    def run(self) -> Iterator[Pair | Verdict]:
        wanted = []
        for source, caches in self._open.items():
            wanted += [source, *(path for path, cache in caches.items() if not cache.is_outside)]
        for path, data in self._tree.read(wanted, _FILE_BYTES + 1):
            if cache := self._caches.get(path):
                yield from self._take_cache(cache, data)
            else:
                yield from self._take_source(path, data)
        for caches in self._open.values():
            for cache in caches.values():
                yield Verdict(cache, CacheOutcome.UNFINISHED, "it or its source vanished")

    def _take_cache(self, cache: Cache, data: bytes | OSError) -> Iterator[Pair | Verdict]:
        others = self._open[cache.source]
        if cache.path not in others:
            return
        if cache.source in self._waiting:
            yield self._paired(cache, data, self._waiting[cache.source])
        elif verdict := self._alone(cache, data):
            yield verdict
        elif self._hold(cache.path, data):
            return
        else:
            self.put_off.append(cache)
        del others[cache.path]
        if not others and cache.source in self._waiting:
            self._release(cache.source)

    def _take_source(self, path: str, source: bytes | OSError) -> Iterator[Pair | Verdict]:
        caches = self._open[path]
        for cache in [each for each in caches.values() if each.is_outside or each.path in self._waiting]:
            del caches[cache.path]
            yield self._paired(
                cache, _outside(cache) if cache.is_outside else self._release(cache.path), source
            )
        if caches and not self._hold(path, source):
            self.put_off += caches.values()
            caches.clear()

    def _hold(self, path: str, data: bytes | OSError) -> bool:
        if self._waiting and self._waiting_bytes + _length(data) > _WAITING_BYTES:
            return False
        self._waiting[path] = data
        self._waiting_bytes += _length(data)
        return True

    def _release(self, path: str) -> bytes | OSError:
        self._waiting_bytes -= _length(data := self._waiting.pop(path))
        return data

    def _alone(self, cache: Cache, data: bytes | OSError) -> Verdict | None:
        """The verdict, if the source's bytes cannot change it."""
        if isinstance(data, OSError):
            return Verdict(cache, CacheOutcome.UNREADABLE, reason(data))
        if len(data) < _HEADER.size or _is_stale(cache, data, self._sizes[cache.source]):
            return Verdict(cache, CacheOutcome.HARMLESS)
        return (
            Verdict(cache, CacheOutcome.UNFINISHED, f"it is {_TOO_LARGE}")
            if len(data) > _FILE_BYTES
            else None
        )

    def _paired(self, cache: Cache, data: bytes | OSError, source: bytes | OSError) -> Pair | Verdict:
        if verdict := self._alone(cache, data):
            return verdict
        assert not isinstance(data, OSError)
        if isinstance(source, OSError):
            return Verdict(cache, CacheOutcome.UNFINISHED, f"its source cannot be read: {reason(source)}")
        if len(source) > _FILE_BYTES:
            return Verdict(cache, CacheOutcome.UNFINISHED, f"its source is {_TOO_LARGE}")
        return Pair(cache, data, source, self._tree.locate(cache.source) or "<source>")


def _is_stale(cache: Cache, data: bytes, source_size: int | None) -> bool:
    """Whether the header names a source of another size. Its time never decides: anyone can set that."""
    magic, flags, _, size = _HEADER.unpack_from(data)
    if source_size is None or magic < _FIRST_MAGIC_WITH_FLAGS or cache.pytest.startswith(OLD_PYTESTS):
        return False
    return bool(flags == 0 and size != source_size & 0xFFFFFFFF)


def _outside(cache: Cache) -> bytes | OSError:
    folder = FolderTree(paths.to_native(paths.parent(cache.path)))
    ((_, data),) = folder.read([paths.base_name(cache.path)], _FILE_BYTES + 1)
    return data


def _length(data: bytes | OSError) -> int:
    return 0 if isinstance(data, OSError) else len(data)
