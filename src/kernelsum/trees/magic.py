"""What a file is, by its name and its first bytes."""

import re
from typing import Literal

Form = Literal["zip", "gzip", "bzip2", "xz", "zstd"]

HEAD_BYTES = 512
ZIP_SUFFIXES = (".whl", ".zip", ".conda")
TAR_SUFFIXES = (
    *(".tar", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar.zstd"),
    *(".tgz", ".tbz", ".tbz2", ".txz", ".tzst"),
)
# What starts a zip that was to be split, and then fitted in one piece.
SPANNING_MARKERS = (b"PK00", b"PK\x07\x08")

_MAGIC: dict[Form, tuple[bytes, ...]] = {
    "zip": (b"PK\x03\x04", b"PK\x05\x06", *(marker + b"PK\x03\x04" for marker in SPANNING_MARKERS)),
    "gzip": (b"\x1f\x8b\x08",),
    # A block, or the end of an empty stream.
    "bzip2": tuple(b"BZh%d%b" % (level, mark) for level in range(1, 10) for mark in (b"1AY&SY", b"\x17rE8P")),
    "xz": (b"\xfd7zXZ\0",),
    # A frame, or one of the sixteen kinds that are skipped.
    "zstd": (b"\x28\xb5\x2f\xfd", *(b"%c\x2a\x4d\x18" % first for first in range(0x50, 0x60))),
}
_USTAR = (b"ustar\0", b"ustar  \0")


def form(head: bytes) -> Form | None:
    return next((name for name, starts in _MAGIC.items() if head.startswith(starts)), None)


def is_tar(head: bytes) -> bool:
    """Whether it starts with a tar header, sound or not. The oldest kind has no magic, only a checksum."""
    return head.startswith(_USTAR, 257) or has_tar_checksum(head)


def has_tar_checksum(head: bytes) -> bool:
    checksum = len(head) >= HEAD_BYTES and b"\0" in head and re.match(rb" *([0-7]+)[ \0]", head[148:156])
    return int(checksum[1], 8) == sum(head[:148] + b" " * 8 + head[156:HEAD_BYTES]) if checksum else False
