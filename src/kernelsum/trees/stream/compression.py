"""Inflate a stream in bounded pieces, whatever its first bytes say that it is."""

from collections.abc import Iterator

from kernelsum.core import limits
from kernelsum.errors import LimitError
from kernelsum.trees import decompressors, magic
from kernelsum.trees.stream.cursor import CUT_SHORT, Cursor, Damage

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
        raise Damage(f"reads both as a plain tar and as {form}, and tools differ on which it is")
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
            raise Damage(f"has other data after the end of its {form} stream")


def _frame(raw: Cursor, form: magic.Form) -> Iterator[bytes]:
    decompressor, damage = decompressors.new(form)
    data = raw.read(_FIRST_INPUT)
    while True:
        try:
            chunk = decompressor.decompress(data, _OUTPUT)
        except damage as error:
            if "memory" in str(error).lower():
                most = limits.WINDOW_BYTES >> 20
                raise LimitError(f"a {form} window of more than {most} MiB, which is the limit") from None
            raise Damage(f"has damaged {form} data ({error}); download it again") from None
        yield chunk
        if decompressor.eof:
            raw.unread(decompressor.unused_data)
            return
        data = raw.some(_INPUT) if decompressor.needs_input else b""
        if not (data or chunk) and decompressor.needs_input:
            raise Damage(CUT_SHORT)


def inflated_head(data: bytes) -> bytes:
    """The first bytes that the start of a compressed file gives, or none if it is damaged."""
    raw = Cursor([data])
    try:
        return Cursor(inflate(raw, compression_of(raw))).read(magic.HEAD_BYTES)
    except (Damage, LimitError):
        return b""
