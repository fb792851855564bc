"""Bounds on untrusted input, each checked before the memory is spent."""

from kernelsum.errors import LimitError

MANIFEST_BYTES = 128 << 20
ALL_MANIFESTS_BYTES = 256 << 20
ENTRIES = 1_000_000
ARCHIVE_BYTES = 64 << 30
PATH_CHARACTERS = 4096
SIGNATURE_BYTES = 4 << 20


def check_entries(count: int) -> None:
    if count > ENTRIES:
        raise LimitError(f"more than {ENTRIES:,} entries, which is the limit; split the package")
