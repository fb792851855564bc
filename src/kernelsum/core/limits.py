"""Bounds on untrusted input, each checked before the memory is spent."""

from kernelsum.errors import LimitError

MANIFEST_BYTES = 128 << 20
ALL_MANIFESTS_BYTES = 256 << 20
ENTRIES = 1_000_000
ARCHIVE_BYTES = 64 << 30
PATH_CHARACTERS = 4096
SIGNATURE_BYTES = 4 << 20
ZIP_DIRECTORY_BYTES = 512 << 20
# The history that an xz, LZMA or zstd stream may ask its decompressor to hold.
WINDOW_BYTES = 128 << 20
# One tar member's headers, with its long names, attributes and sparse map.
TAR_HEADER_BYTES = 1 << 20
# The names and sparse maps of all members together.
ALL_NAMES_BYTES = 256 << 20
TAR_PADDING_BYTES = 64 << 20
# An archive inside an image has no file of its own to seek in, so it is held in memory.
INNER_ARCHIVE_BYTES = 512 << 20
IMAGE_BYTES = 256 << 30
IMAGE_DOCUMENT_BYTES = 4 << 20
IMAGE_DOCUMENTS = 1024
IMAGE_LAYERS = 512


def check_entries(count: int) -> None:
    """Raise LimitError if there are more entries than kernelsum will handle."""
    if count > ENTRIES:
        raise LimitError(f"more than {ENTRIES:,} entries, which is the limit; split the package")
