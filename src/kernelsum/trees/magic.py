"""Recognise archives and compressed files by their suffixes and their first bytes."""

import re
from typing import Literal

FileType = Literal["zip", "gzip", "bzip2", "xz", "zstd"]

# One tar header, which is enough to recognise every type of file here.
HEAD_BYTES = 512
ZIP_SUFFIXES = (".whl", ".zip", ".conda")
TAR_SUFFIXES = (
    ".tar",
    ".tar.gz",
    ".tar.bz2",
    ".tar.xz",
    ".tar.zst",
    ".tar.zstd",
    ".tgz",
    ".tbz",
    ".tbz2",
    ".txz",
    ".tzst",
)
# One of these starts a zip that was meant to be split, and then fitted in one piece.
SPANNING_MARKERS = (b"PK00", b"PK\x07\x08")

# A zip starts with a member or, if it is empty, with its end record.
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_SPANNED_ZIP_STARTS = tuple(marker + b"PK\x03\x04" for marker in SPANNING_MARKERS)
# bzip2 starts with its level, and then a block or the end of an empty stream.
_BZIP2_BLOCKS = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_BZIP2_EMPTY_STREAMS = tuple(b"BZh%d\x17rE8P" % level for level in range(1, 10))
# zstd starts with a frame of data, or with one of sixteen kinds of frame that readers skip.
_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE_FRAMES = tuple(b"%c\x2a\x4d\x18" % first for first in range(0x50, 0x60))

_SIGNATURES: dict[FileType, tuple[bytes, ...]] = {
    "zip": _ZIP_STARTS + _SPANNED_ZIP_STARTS,
    "gzip": (b"\x1f\x8b\x08",),
    "bzip2": _BZIP2_BLOCKS + _BZIP2_EMPTY_STREAMS,
    "xz": (b"\xfd7zXZ\0",),
    "zstd": (_ZSTD_FRAME, *_ZSTD_SKIPPABLE_FRAMES),
}

# A SIF image starts with a line that makes it a script.
_SIF_SIGNATURE = b"SIF_MAGIC"
_SIF_SIGNATURE_OFFSET = 32
_SQUASHFS_SIGNATURE = b"hsqs"

_TAR_SIGNATURES = (b"ustar\0", b"ustar  \0")
_TAR_SIGNATURE_OFFSET = 257
_TAR_CHECKSUM_START = 148
_TAR_CHECKSUM_END = 156


def file_type_of(head: bytes) -> FileType | None:
    """Return the type of file whose signature `head` starts with, or None. See `is_tar` for a plain tar."""
    for file_type, signatures in _SIGNATURES.items():
        if head.startswith(signatures):
            return file_type
    return None


# How `verify` goes on from `describe_unsupported_image`.
UNSUPPORTED_IMAGE_ADVICE = (
    "then give FOLDER with --image, or check the file as a whole with --pin and no --image"
)


def describe_unsupported_image(head: bytes) -> str | None:
    """Say what to do with an image that is a whole file system, or return None for any other file."""
    if has_tar_checksum(head):
        return None
    if head.startswith(_SIF_SIGNATURE, _SIF_SIGNATURE_OFFSET):
        kind, command = "SIF", "apptainer build --sandbox FOLDER IMAGE"
    elif head.startswith(_SQUASHFS_SIGNATURE):
        kind, command = "squashfs", "unsquashfs -d FOLDER IMAGE"
    else:
        return None
    return f"is a {kind} image, which is not supported; unpack it with `{command}`"


def is_tar(head: bytes) -> bool:
    """Tell whether `head` starts with a tar header, even a damaged one.

    The oldest tar format has no signature, so only its checksum identifies it.
    """
    return head.startswith(_TAR_SIGNATURES, _TAR_SIGNATURE_OFFSET) or has_tar_checksum(head)


def has_tar_checksum(head: bytes) -> bool:
    """Tell whether `head` starts with a tar header whose checksum is right."""
    if len(head) < HEAD_BYTES or b"\0" not in head:
        return False
    field = head[_TAR_CHECKSUM_START:_TAR_CHECKSUM_END]
    octal = re.match(rb" *([0-7]+)[ \0]", field)
    if octal is None:
        return False
    # The checksum is the sum of the header's bytes, with spaces in the place of the checksum itself.
    header = head[:_TAR_CHECKSUM_START] + b" " * len(field) + head[_TAR_CHECKSUM_END:HEAD_BYTES]
    return int(octal[1], 8) == sum(header)
