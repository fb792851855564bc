"""Decompressors whose output and window are bounded. Each library is imported when it is first needed."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, cast

from kernelsum.core import limits
from kernelsum.errors import LimitError, TargetError, reason
from kernelsum.trees import magic

# liblzma's limit covers its own tables as well as the window.
LZMA_MEMORY = limits.WINDOW_BYTES + (1 << 20)


class Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def new_decompressor(form: str) -> tuple[Decompressor, type[Exception]]:
    """One for a single frame of deflate, gzip, bzip2, lzma, xz or zstd, and the error that it raises."""
    if form in ("deflate", "gzip"):
        from isal import igzip_lib

        flag = igzip_lib.DECOMP_GZIP if form == "gzip" else igzip_lib.DECOMP_DEFLATE
        # isal's stubs declare its error class as an instance.
        return igzip_lib.IgzipDecompressor(flag=flag), cast(type[Exception], igzip_lib.IsalError)
    if form == "bzip2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if form in ("lzma", "xz"):
        import lzma

        container = lzma.FORMAT_XZ if form == "xz" else lzma.FORMAT_ALONE
        return lzma.LZMADecompressor(container, LZMA_MEMORY), lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    window = {zstd.DecompressionParameter.window_log_max.value: limits.WINDOW_BYTES.bit_length() - 1}
    return zstd.ZstdDecompressor(options=window), zstd.ZstdError


# A position in bytes that arrive in chunks.


CUT_SHORT = "is cut short; download it again"


class DamagedStream(Exception):
    """What is wrong with a stream, as the rest of a sentence that starts with its name."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put a stream's name to whatever goes wrong in it."""
    try:
        yield
    except DamagedStream as damage:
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
                raise DamagedStream(CUT_SHORT)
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


# Inflate a stream in bounded pieces, whatever its first bytes say that it is.


# A decompressor copies whatever follows its frame, and some layers have a frame for each file.
_FIRST_INPUT = 16 << 10
_INPUT = 512 << 10
_OUTPUT = 1 << 20


def compression_of(raw: Cursor) -> magic.Form | None:
    head = raw.peek(magic.HEAD_BYTES)
    form = magic.form(head)
    if form in (None, "zip"):
        return None
    # A stored deflate block can put any bytes at the place of a tar's magic, but not by chance its checksum.
    if magic.has_tar_checksum(head):
        raise DamagedStream(f"reads both as a plain tar and as {form}, and tools differ on which it is")
    return form


def inflate(raw: Cursor, form: magic.Form | None) -> Iterator[bytes]:
    """Every frame, to the end of the input. Only zeros may pad them."""
    if form is None:
        yield from raw.rest()
        return
    while True:
        yield from _frame(raw, form)
        end = raw.position
        while (piece := raw.some(_FIRST_INPUT)) and not (piece := piece.lstrip(b"\0")):
            pass
        if not piece:
            return
        raw.unread(piece)
        # A frame that follows zeros is read by some tools and not by others, except in xz.
        if magic.form(raw.peek(16)) != form or (raw.position != end and form != "xz"):
            raise DamagedStream(f"has other data after the end of its {form} stream")


def _frame(raw: Cursor, form: magic.Form) -> Iterator[bytes]:
    decompressor, damage = new_decompressor(form)
    data = raw.read(_FIRST_INPUT)
    while True:
        try:
            chunk = decompressor.decompress(data, _OUTPUT)
        except damage as error:
            if "memory" in str(error).lower():
                most = limits.WINDOW_BYTES >> 20
                raise LimitError(f"a {form} window of more than {most} MiB, which is the limit") from None
            raise DamagedStream(f"has damaged {form} data ({error}); download it again") from None
        yield chunk
        if decompressor.eof:
            raw.unread(decompressor.unused_data)
            return
        data = raw.some(_INPUT) if decompressor.needs_input else b""
        if not (data or chunk) and decompressor.needs_input:
            raise DamagedStream(CUT_SHORT)


def inflated_head(data: bytes) -> bytes:
    """The first bytes that the start of a compressed file gives, or none if it is damaged."""
    raw = Cursor([data])
    try:
        return Cursor(inflate(raw, compression_of(raw))).read(magic.HEAD_BYTES)
    except (DamagedStream, LimitError):
        return b""
