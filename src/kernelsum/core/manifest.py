"""What a manifest says, whatever its format."""

from collections.abc import Iterable
from itertools import repeat
from typing import Literal, NamedTuple

from kernelsum.core.digests import SPELL, Spelling

Format = Literal["kernel-builder", "record", "checksums", "conda"]


class FileDigest(NamedTuple):
    """What a manifest says of one file. A tuple, because a manifest can hold a million."""

    path: str
    algorithm: str | None
    digest: bytes | None
    size: int | None = None
    spelling: Spelling = "hex"

    def spell(self, digest: bytes | None) -> str | None:
        """A digest, written the way this entry writes its own."""
        return None if digest is None else SPELL[self.spelling](digest)


def make_entries(
    rows: Iterable[tuple[str, str | None, bytes | None, int | None, Spelling]],
) -> list[FileDigest]:
    """Skips the named tuple's constructor, which costs more than parsing the row did."""
    return list(map(tuple.__new__, repeat(FileDigest), rows))
