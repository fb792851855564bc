"""Read and decompress a stream of bytes in bounded memory.

Each compression library is imported when it is first needed.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, cast

from kernelsum.core import limits
from kernelsum.errors import LimitError, TargetError, describe_error
from kernelsum.trees import magic

CUT_SHORT = "is cut short; download it again"

# liblzma's limit covers its own tables as well as the window.
_LZMA_MEMORY = limits.WINDOW_BYTES + (1 << 20)
# The first input is small: a decompressor copies whatever follows its frame, and some image layers have
# one frame for each file.
_FIRST_INPUT_BYTES = 16 << 10
_INPUT_BYTES = 512 << 10
_OUTPUT_BYTES = 1 << 20
_FRAME_MAGIC_BYTES = 16


class DamagedStream(Exception):
    """A fault in a stream. Its message completes a sentence that starts with the stream's name."""


class Decompressor(Protocol):
    """The interface that the decompressors of isal, bz2, lzma and zstd share."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class Cursor:
    """A position in bytes that arrive in chunks. It moves forwards, except to undo its last read.

    `seek` returns the chunks from an offset. Give it where seeking is cheaper than reading.
    """

    def __init__(self, chunks: Iterable[bytes], seek: Callable[[int], Iterable[bytes]] | None = None) -> None:
        # Empty chunks are dropped, so that an empty result always means the end.
        self._chunks = filter(None, chunks)
        self._seek = seek
        self._chunk = b""
        self._offset_in_chunk = 0
        self.position = 0

    def read_some(self, limit: int) -> bytes:
        """Read up to `limit` bytes from one chunk. Return no bytes only at the end of the stream."""
        if self._offset_in_chunk == len(self._chunk):
            self._chunk = next(self._chunks, b"")
            self._offset_in_chunk = 0
        piece = self._chunk[self._offset_in_chunk : self._offset_in_chunk + limit]
        self._offset_in_chunk += len(piece)
        self.position += len(piece)
        return piece

    def read(self, count: int) -> bytes:
        """Read `count` bytes, or fewer if the stream ends first."""
        pieces = []
        while count > 0:
            piece = self.read_some(count)
            if not piece:
                break
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)

    def unread(self, data: bytes) -> None:
        """Put back the bytes that were read last."""
        self.position -= len(data)
        if len(data) <= self._offset_in_chunk:
            self._offset_in_chunk -= len(data)
        else:
            self._chunk = data + self._chunk[self._offset_in_chunk :]
            self._offset_in_chunk = 0

    def peek(self, count: int) -> bytes:
        """Return the next `count` bytes without moving."""
        data = self.read(count)
        self.unread(data)
        return data

    def iter_exactly(self, count: int) -> Iterator[bytes]:
        """Yield exactly `count` bytes in pieces. Raise DamagedStream if the stream ends first."""
        while count > 0:
            piece = self.read_some(count)
            if not piece:
                raise DamagedStream(CUT_SHORT)
            count -= len(piece)
            yield piece

    def iter_rest(self) -> Iterator[bytes]:
        """Yield all the remaining bytes in pieces."""
        while True:
            piece = self.read_some(1 << 30)
            if not piece:
                return
            yield piece

    def move_to(self, position: int) -> None:
        """Move forwards to a position, by seeking if that is possible and the position is not buffered."""
        buffered = len(self._chunk) - self._offset_in_chunk
        if self._seek and position - self.position > buffered:
            self._chunks = filter(None, self._seek(position))
            self._chunk = b""
            self._offset_in_chunk = 0
            self.position = position
        for _ in self.iter_exactly(position - self.position):
            pass


@contextmanager
def errors_named(name: str) -> Iterator[None]:
    """Turn an error in a stream into a public error whose message names the stream."""
    try:
        yield
    except DamagedStream as damage:
        raise TargetError(f"{name} {damage}") from None
    except LimitError as error:
        raise LimitError(f"{name} has {error}") from None
    except OSError as error:
        raise TargetError(f"cannot read {name}: {describe_error(error)}") from None


def detect_compression(stored: Cursor) -> magic.FileType | None:
    """Return the compression that a stream's first bytes declare, or None if it is not compressed."""
    head = stored.peek(magic.HEAD_BYTES)
    form = magic.file_type_of(head)
    if form in (None, "zip"):
        return None
    # A stored deflate block may hold a tar's magic in the right place by chance, but not its checksum.
    if magic.has_tar_checksum(head):
        raise DamagedStream(f"reads both as a plain tar and as {form}, and tools differ on which it is")
    return form


def inflate(stored: Cursor, form: magic.FileType | None) -> Iterator[bytes]:
    """Decompress every frame up to the end of the input. Only zeros may follow the last frame."""
    if form is None:
        yield from stored.iter_rest()
        return
    while True:
        yield from inflate_frame(stored, form)
        end_of_frame = stored.position
        if not skip_zeros(stored):
            return
        is_another_frame = magic.file_type_of(stored.peek(_FRAME_MAGIC_BYTES)) == form
        # Some tools read a frame that follows zeros and others do not. Only xz defines such padding.
        is_ambiguous = stored.position != end_of_frame and form != "xz"
        if is_ambiguous or not is_another_frame:
            raise DamagedStream(f"has other data after the end of its {form} stream")


def inflated_head(data: bytes) -> bytes:
    """Return the first decompressed bytes of a file that starts with `data`, or no bytes if it is damaged."""
    stored = Cursor([data])
    try:
        form = detect_compression(stored)
        return Cursor(inflate(stored, form)).read(magic.HEAD_BYTES)
    except DamagedStream, LimitError:
        return b""


def new_decompressor(form: str) -> tuple[Decompressor, type[Exception]]:
    """Return a decompressor for one frame, and the class of error that it raises for damaged data.

    The form is deflate, gzip, bzip2, lzma, xz or zstd.
    """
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
        return lzma.LZMADecompressor(container, _LZMA_MEMORY), lzma.LZMAError
    from compression import zstd

    window_log = limits.WINDOW_BYTES.bit_length() - 1
    options = {zstd.DecompressionParameter.window_log_max.value: window_log}
    return zstd.ZstdDecompressor(options=options), zstd.ZstdError


def inflate_frame(stored: Cursor, form: magic.FileType) -> Iterator[bytes]:
    """Decompress one frame, and leave the cursor just after it."""
    decompressor, error_class = new_decompressor(form)
    data = stored.read(_FIRST_INPUT_BYTES)
    while True:
        try:
            chunk = decompressor.decompress(data, _OUTPUT_BYTES)
        except error_class as error:
            if "memory" in str(error).lower():
                limit = limits.WINDOW_BYTES >> 20
                raise LimitError(f"a {form} window of more than {limit} MiB, which is the limit") from None
            raise DamagedStream(f"has damaged {form} data ({error}); download it again") from None
        yield chunk
        if decompressor.eof:
            stored.unread(decompressor.unused_data)
            return
        data = b""
        if decompressor.needs_input:
            data = stored.read_some(_INPUT_BYTES)
            if not data and not chunk:
                raise DamagedStream(CUT_SHORT)


def skip_zeros(cursor: Cursor) -> bool:
    """Move past any zero bytes, and tell whether more data follows."""
    while True:
        piece = cursor.read_some(_FIRST_INPUT_BYTES)
        if not piece:
            return False
        after_zeros = piece.lstrip(b"\0")
        if after_zeros:
            cursor.unread(after_zeros)
            return True
