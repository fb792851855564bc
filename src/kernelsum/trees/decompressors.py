"""Decompressors whose output and window are bounded. Each library is imported when it is first needed."""

import sys
from typing import Protocol, cast

from kernelsum.core import limits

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


def new(form: str) -> tuple[Decompressor, type[Exception]]:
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
