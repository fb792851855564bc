"""A position in bytes that arrive in chunks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from kernelsum.errors import LimitError, TargetError, reason

CUT_SHORT = "is cut short; download it again"


class Damage(Exception):
    """What is wrong with a stream, as the rest of a sentence that starts with its name."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put a stream's name to whatever goes wrong in it."""
    try:
        yield
    except Damage as damage:
        raise TargetError(f"{name} {damage}") from None
    except LimitError as error:
        raise LimitError(f"{name} has {error}") from None
    except OSError as error:
        raise TargetError(f"cannot read {name}: {reason(error)}") from None


class Cursor:
    """It only moves forwards. `seek` gives the chunks from an offset, where that is cheaper than reading."""

    def __init__(self, chunks: Iterable[bytes], seek: Callable[[int], Iterable[bytes]] | None = None) -> None:
        self._chunks, self._seek = filter(None, chunks), seek
        self._chunk, self._at = b"", 0
        self.position = 0

    def some(self, most: int) -> bytes:
        """What is at hand, which is nothing only at the end."""
        if self._at == len(self._chunk):
            self._chunk, self._at = next(self._chunks, b""), 0
        piece = self._chunk[self._at : self._at + most]
        self._at += len(piece)
        self.position += len(piece)
        return piece

    def read(self, count: int) -> bytes:
        """Fewer bytes only at the end."""
        pieces = []
        while count > 0 and (piece := self.some(count)):
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)

    def unread(self, data: bytes) -> None:
        """Give back the last bytes that were read."""
        self.position -= len(data)
        if len(data) <= self._at:
            self._at -= len(data)
        else:
            self._chunk, self._at = data + self._chunk[self._at :], 0

    def peek(self, count: int) -> bytes:
        self.unread(data := self.read(count))
        return data

    def take(self, count: int) -> Iterator[bytes]:
        """Exactly so many bytes."""
        while count > 0:
            if not (piece := self.some(count)):
                raise Damage(CUT_SHORT)
            count -= len(piece)
            yield piece

    def move_to(self, position: int) -> None:
        if self._seek and position - self.position > len(self._chunk) - self._at:
            self._chunks = filter(None, self._seek(position))
            self._chunk, self._at, self.position = b"", 0, position
        for _ in self.take(position - self.position):
            pass

    def rest(self) -> Iterator[bytes]:
        while piece := self.some(1 << 30):
            yield piece
