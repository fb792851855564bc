"""What a manifest says, whatever its format."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from types import MappingProxyType
from typing import Literal, NamedTuple

from kernelsum.core.digests import SPELL, Spelling

Format = Literal["kernel-builder", "record", "checksums", "conda", "conda-package"]

# What openssl, cosign, PEP 740 and GitHub write, then what kernelsum only recognises.
SIGNATURE_SUFFIXES = (
    *(".sig", ".sigstore", ".sigstore.json"),
    *(".attestation", ".publish.attestation", ".slsa.attestation", ".provenance", ".jsonl", ".intoto.jsonl"),
    *(".asc", ".gpg", ".minisig", ".pem"),
)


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


class FormatRules(NamedTuple):
    """All that the stages know of a format."""

    # A file of this format inside another package is followed. If not, it is ordinary content.
    may_nest: bool
    # Where it must list every file under its root itself, since it is all that a loader or installer reads.
    exhaustive: Literal["always", "in-archive", "never"]
    has_sizes: bool = False
    signature_suffixes: tuple[str, ...] = SIGNATURE_SUFFIXES

    @property
    def describes_a_release(self) -> bool:
        """If not, it is a loose list, which may leave files to other lists."""
        return self.exhaustive != "never"


class Provenance(NamedTuple):
    """What a manifest says of its own package."""

    name: str | None = None
    version: str | None = None
    backend: str | None = None
    commit: str | None = None
    dirty: bool = False
    builder_dirty: bool = False

    @property
    def is_dirty(self) -> bool:
        return self.dirty or self.builder_dirty


class Manifest(NamedTuple):
    """What the bytes of a manifest say. Paths are relative to its root."""

    format: Format
    rules: FormatRules
    files: Sequence[FileDigest] = ()
    provenance: Provenance = Provenance()
    # Why it is malformed, and what is untidy in it. Each completes a sentence that starts with its name.
    problem: str | None = None
    oddity: str | None = None
    lacks_digest: bool = False
    # Paths that are absolute or climb out of the root. Only an installation may follow some.
    escaping: frozenset[str] = frozenset()
    # Unquoted names that start or end with a space, which may be stray.
    padded: frozenset[str] = frozenset()
    links: frozenset[str] = frozenset()
    # Rows that the format lets go without a digest, with what they are.
    excused: Mapping[str, str] = MappingProxyType({})
    is_sidecar: bool = False
    is_clear_signed: bool = False

    @property
    def has_digests(self) -> bool:
        return any(entry.algorithm for entry in self.files)


class Claim(NamedTuple):
    """One manifest's word on one file."""

    manifest: str
    entry: FileDigest
