"""What a manifest says, whatever its format."""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import repeat
from types import MappingProxyType
from typing import Literal, NamedTuple

from kernelsum.core.digests import SPELLERS, Spelling

# The JSON report's schema lists these names.
Format = Literal["kernel-builder", "record", "checksums", "conda", "conda-package"]

SIGNATURE_SUFFIXES = (
    # openssl and cosign write these.
    ".sig",
    ".sigstore",
    ".sigstore.json",
    # PEP 740 and GitHub write these.
    ".attestation",
    ".publish.attestation",
    ".slsa.attestation",
    ".provenance",
    ".jsonl",
    ".intoto.jsonl",
    # kernelsum recognises these, but does not check them.
    ".asc",
    ".gpg",
    ".minisig",
    ".pem",
)


class FileDigest(NamedTuple):
    """What a manifest says of one file. It is a tuple because a manifest can hold a million entries."""

    path: str
    # None if the manifest lists the file without a digest.
    algorithm: str | None
    # None also if the algorithm is unknown.
    digest: bytes | None
    size: int | None = None
    spelling: Spelling = "hex"

    def spell(self, digest: bytes | None) -> str | None:
        """Write a digest in the encoding that the manifest uses for this entry."""
        if digest is None:
            return None
        return SPELLERS[self.spelling](digest)

    def with_path(self, path: str) -> FileDigest:
        """Return the same entry under another path."""
        return FileDigest(path, *self[1:])


class FormatRules(NamedTuple):
    """All that the stages of verification know of a format."""

    # Whether a manifest of this format inside another package is followed. If not, it is ordinary content.
    may_nest: bool
    # When the manifest must itself list every file under its root, because a loader or an installer reads
    # no other manifest.
    exhaustive: Literal["always", "in-archive", "never"]
    has_sizes: bool = False
    signature_suffixes: tuple[str, ...] = SIGNATURE_SUFFIXES

    @property
    def describes_a_release(self) -> bool:
        """Tell whether the format describes a whole package. A loose list may leave files to other lists."""
        return self.exhaustive != "never"


class Provenance(NamedTuple):
    """What a manifest says of its own package."""

    name: str | None = None
    version: str | None = None
    backend: str | None = None
    commit: str | None = None
    # Whether the kernel's source, or kernel-builder's own, had uncommitted changes.
    dirty: bool = False
    builder_dirty: bool = False

    @property
    def is_dirty(self) -> bool:
        return self.dirty or self.builder_dirty


class BaselineDistribution(NamedTuple):
    """The share of a baseline that belongs to one distribution."""

    name: str
    version: str
    # The paths of its site-packages and of its record.
    site: str
    record: str
    # Its files and links.
    paths: Set[str]


class Baseline(NamedTuple):
    """All that a complete baseline says of an environment. Paths are relative to the prefix."""

    # The version of the file's format.
    version: str
    # The version of Python that the environment records.
    python: str | None
    # The sha256 of each file, and of the file behind some links.
    digests: Mapping[str, bytes]
    # The text of each symbolic link.
    links: Mapping[str, str]
    executables: Set[str]
    empty_folders: Set[str]
    # FIFOs, sockets and devices.
    special_files: Set[str]
    # The listed caches that are not their source's compilation.
    waived_caches: Set[str]
    distributions: Sequence[BaselineDistribution]

    def unowned_paths(self) -> set[str]:
        """Return the files and links that belong to no distribution."""
        listed = {*self.digests, *self.links}
        return listed.difference(*(distribution.paths for distribution in self.distributions))

    def without_distributions(self) -> Baseline:
        """Return the baseline with all of its files and links belonging to no distribution."""
        return self._replace(distributions=())


class Manifest(NamedTuple):
    """What the bytes of a manifest say. Paths are relative to the manifest's root."""

    format: Format
    rules: FormatRules
    files: Sequence[FileDigest] = ()
    provenance: Provenance = Provenance()
    # Why the manifest is malformed. This completes a sentence that starts with the manifest's name.
    problem: str | None = None
    # What is nonstandard in the manifest, but tolerated. This completes the same sentence.
    oddity: str | None = None
    # True for kernel metadata that has no `digest` key, as older builds do not.
    lacks_digest: bool = False
    # Paths that are absolute or climb out of the root. Only an installation may follow some of them.
    escaping: frozenset[str] = frozenset()
    # Unquoted names that start or end with a space, which may be a slip of the editor.
    padded: frozenset[str] = frozenset()
    # Paths that the manifest declares to be symbolic links.
    links: frozenset[str] = frozenset()
    # Paths that the format allows to have no digest, each with the reason.
    excused: Mapping[str, str] = MappingProxyType({})
    # True for a file such as NAME.sha256, which speaks only for the files that it lists.
    is_sidecar: bool = False
    # True for a list inside a PGP clear-text signature.
    is_clear_signed: bool = False
    # Set for a checksums list that is a complete baseline.
    baseline: Baseline | None = None

    @property
    def has_digests(self) -> bool:
        return any(entry.algorithm for entry in self.files)

    def with_problem(self, problem: str) -> Manifest:
        """Return the manifest marked as malformed for this reason alone."""
        return self._replace(problem=problem)

    def with_added_oddity(self, oddity: str) -> Manifest:
        """Return the manifest with one more remark on what is nonstandard in it."""
        if self.oddity:
            oddity = f"{self.oddity}; {oddity}"
        return self._replace(oddity=oddity)


class Claim(NamedTuple):
    """An entry, together with the label of the manifest that lists it."""

    manifest: str
    entry: FileDigest


def make_entries(
    rows: Iterable[tuple[str, str | None, bytes | None, int | None, Spelling]],
) -> list[FileDigest]:
    """Make many entries at once. This skips the named tuple's constructor, which is slow in bulk."""
    return list(map(tuple.__new__, repeat(FileDigest), rows))
