"""The values that flow through kernelsum, as plain frozen types.

The public pydantic models in `model` inherit their fields from these. They are kept apart because
importing pydantic takes longer than verifying a typical kernel, so the command never does.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Literal, NamedTuple, get_args

from kernelsum.digests import SPELL, Spelling
from kernelsum.errors import reason

Format = Literal["kernel-builder", "record", "checksums", "conda"]
Severity = Literal["error", "warning", "waived"]
# In order of precedence: a path gets the first error that applies.
ErrorKind = Literal[
    "malformed",
    "untrusted",
    "unsafe-path",
    "conflict",
    "missing",
    "unreadable",
    "modified",
    "bytecode",
    "unverified",
    "unlisted",
]
WarningKind = Literal["nonstandard", "dirty", "uncovered", "unused"]
Kind = Literal[ErrorKind, WarningKind]
Cause = Literal[
    "broken-link",
    "renamed",
    "overwritten",
    "swapped",
    "lfs-pointer",
    "html-page",
    "line-endings",
    "truncated",
]

KINDS: tuple[Kind, ...] = get_args(Kind)
_WARNINGS = frozenset(get_args(WarningKind))


class Entry(NamedTuple):
    """What a manifest says of one file. A tuple, because a manifest can hold a million."""

    path: str
    algorithm: str | None
    digest: bytes | None
    size: int | None = None
    spelling: Spelling = "hex"

    def spell(self, digest: bytes | None) -> str | None:
        """A digest, written the way this entry writes its own."""
        return None if digest is None else SPELL[self.spelling](digest)


def make_entries(rows: Iterable[tuple[str, str | None, bytes | None, int | None, Spelling]]) -> list[Entry]:
    """Skips the named tuple's constructor, which costs more than parsing the row did."""
    return list(map(tuple.__new__, repeat(Entry), rows))


@dataclass(frozen=True)
class Finding:
    """One difference between a target and its manifests."""

    target: str
    path: str
    kind: Kind
    severity: Severity
    manifests: tuple[str, ...]
    expected: str | None
    actual: str | None
    cause: Cause | None
    message: str


def finding(
    kind: Kind,
    path: str,
    message: str,
    manifests: tuple[str, ...] = (),
    *,
    expected: str | None = None,
    actual: str | None = None,
    cause: Cause | None = None,
) -> Finding:
    """A finding as a check reports it, before it has a target and before waivers."""
    severity: Severity = "warning" if kind in _WARNINGS else "error"
    return Finding("", path, kind, severity, manifests, expected, actual, cause, message)


def unreadable(path: str, error: OSError, manifests: tuple[str, ...] = ()) -> Finding:
    return finding("unreadable", path, f"cannot be read: {reason(error)}", manifests)


@dataclass(frozen=True)
class ManifestSummary:
    """A manifest that took part. `listed_by` is the manifest that vouches for a nested one."""

    target: str
    path: str
    format: Format
    entries: int
    authenticated: bool
    authenticated_by: str | None
    listed_by: str | None
    name: str | None
    version: str | None
    backend: str | None
    commit: str | None
    dirty: bool


@dataclass(frozen=True)
class TargetSummary:
    """A target, and the folder or archive that its paths are relative to."""

    target: str
    root: str
    archive: bool


@dataclass(frozen=True)
class Report:
    """The outcome of a verification."""

    schema_version: Literal[1]
    ok: bool
    strict: bool
    files_verified: int
    bytes_hashed: int
    bytecode_checked: int
    bytecode_skipped: int
    targets: tuple[TargetSummary, ...]
    manifests: tuple[ManifestSummary, ...]
    findings: tuple[Finding, ...]


def fails(item: Finding, strict: bool) -> bool:
    return item.severity == "error" or (strict and item.severity == "warning")


@dataclass(frozen=True)
class Move:
    """A file's path in the old release and in the new one."""

    old: str
    new: str


@dataclass(frozen=True)
class Diff:
    """How two releases' manifests differ. `incomparable` paths share no strong algorithm."""

    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    moved: tuple[Move, ...]
    rebuilt: tuple[Move, ...]
    incomparable: tuple[str, ...]
    unchanged: int

    @property
    def differs(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.moved or self.rebuilt)

    @property
    def identical(self) -> bool:
        return not self.differs and not self.incomparable
