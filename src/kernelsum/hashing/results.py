"""The sizes and digests of many files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core.digests import Hashed


class Digests(Mapping[str, Hashed]):
    """Held in columns: a `Hashed` for each file would take more time and memory than hashing a small one.

    Only whoever makes it may add to it.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.by_algorithm: dict[str, dict[str, bytes]] = {}
        # The files that were only read.
        self._undigested: set[str] = set()

    def add(self, path: str, found: Hashed) -> None:
        self.sizes[path] = found.size
        for name, digest in found.digests.items():
            self.by_algorithm.setdefault(name, {})[path] = digest
        if not found.digests:
            self._undigested.add(path)

    def add_all(
        self, paths: Sequence[str], sizes: Sequence[int], digests: Mapping[str, Sequence[bytes]]
    ) -> None:
        self.sizes.update(zip(paths, sizes, strict=True))
        for name, column in digests.items():
            self.by_algorithm.setdefault(name, {}).update(zip(paths, column, strict=True))
        if not digests:
            self._undigested.update(paths)

    def amended(self, found: Mapping[str, Hashed], without: Sequence[str] = ()) -> "Digests":
        """A copy with some files added or measured again, and others left out."""
        copy = Digests()
        copy.sizes, copy._undigested = self.sizes.copy(), self._undigested.difference(found, without)
        copy.by_algorithm = {name: column.copy() for name, column in self.by_algorithm.items()}
        for path in (*found, *without):
            copy.sizes.pop(path, None)
            for column in copy.by_algorithm.values():
                column.pop(path, None)
        for path, hashed in found.items():
            copy.add(path, hashed)
        return copy

    def digested_sizes(self) -> Mapping[str, int]:
        if not self._undigested:
            return self.sizes
        return {path: size for path, size in self.sizes.items() if path not in self._undigested}

    def __getitem__(self, path: str) -> Hashed:
        digests = {name: column[path] for name, column in self.by_algorithm.items() if path in column}
        return Hashed(self.sizes[path], digests)

    def __contains__(self, path: object) -> bool:
        return path in self.sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)


class Measurements(NamedTuple):
    hashed: Digests
    errors: Mapping[str, OSError]
