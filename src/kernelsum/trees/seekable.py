"""Trees that can open any file at any time, as a folder and a zip can and a stream cannot."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator

from kernelsum.hashing.engine import Chunks, Engine, Measurements, Plan, hash_files
from kernelsum.trees.base import Tree


class SeekableTree(Tree):
    # Whether `size` costs no system call.
    knows_sizes = False
    # What makes a path into a place that another process can open, if anything does.
    lead: str | None = None

    @abstractmethod
    def whole(self, path: str) -> bytes | None:
        """A small regular file's bytes, or None to leave it to `chunks`. Raises OSError."""

    @abstractmethod
    def chunks(self, path: str) -> Chunks:
        """A regular file's bytes, in bounded pieces. The call and the iteration both raise OSError."""

    @abstractmethod
    def size(self, path: str) -> int:
        """A file's size, or 0 if it cannot be had."""

    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        for path in paths:
            pieces, room = [], limit
            try:
                for chunk in self.chunks(path):
                    pieces.append(chunk[:room] if len(chunk) > room else chunk)
                    room -= len(chunk)
                    if room < 0:
                        break
            except OSError as error:
                yield path, error.with_traceback(None)
            else:
                yield path, b"".join(pieces)

    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        return hash_files(self, plan, engine)
