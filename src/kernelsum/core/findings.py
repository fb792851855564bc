"""What a check reports: findings, and the gaps that become findings."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from kernelsum.errors import reason

Severity = Literal["error", "warning", "waived"]
# In order of precedence: a path gets the first error that applies.
ErrorKind = Literal[
    "malformed",
    "untrusted",
    "unlocked",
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
FindingKind = Literal[ErrorKind, WarningKind]
Cause = Literal[
    "broken-link",
    "never-shipped",
    "renamed",
    "other-version",
    "overwritten",
    "mixed",
    "swapped",
    "lfs-pointer",
    "html-page",
    "line-endings",
    "truncated",
    "not-executable",
    "leftover",
]

KINDS: tuple[FindingKind, ...] = get_args(FindingKind)
CAUSES: tuple[Cause, ...] = get_args(Cause)
_WARNINGS = frozenset(get_args(WarningKind))


@dataclass(frozen=True)
class Finding:
    """One difference between a target and its manifests."""

    target: str
    path: str
    kind: FindingKind
    severity: Severity
    manifests: tuple[str, ...]
    expected: str | None
    actual: str | None
    cause: Cause | None
    message: str
    remedy: str | None = None


def finding(
    kind: FindingKind,
    path: str,
    message: str,
    manifests: tuple[str, ...] = (),
    *,
    expected: str | None = None,
    actual: str | None = None,
    cause: Cause | None = None,
    remedy: str | None = None,
) -> Finding:
    """A finding as a check reports it, before it has a target and before waivers."""
    severity: Severity = "warning" if kind in _WARNINGS else "error"
    return Finding("", path, kind, severity, manifests, expected, actual, cause, message, remedy)


def amended(item: Finding, **changes: object) -> Finding:
    """As `dataclasses.replace`, at a fifth of its cost, since a run may have a million findings."""
    copy = object.__new__(Finding)
    vars(copy).update(vars(item), **changes)
    return copy


def unreadable(path: str, error: OSError, manifests: tuple[str, ...] = ()) -> Finding:
    return finding("unreadable", path, f"cannot be read: {reason(error)}", manifests)


def fails(item: Finding, strict: bool) -> bool:
    return item.severity == "error" or (strict and item.severity == "warning")


GapKind = Literal["unlisted", "unverified"]
# What only its finder can know of a gap, and the table of exceptions asks about.
AllowedReason = Literal["link-to-verified", "conda-link", "other-repository"]


class Gap(NamedTuple):
    """Something that could not be checked. A plain run warns of it, and an anchored run fails on it."""

    path: str
    # What completes a sentence that starts with the path.
    why: str
    # The error that it is in an anchored run.
    kind: GapKind = "unlisted"
    manifests: tuple[str, ...] = ()
    # Gaps with the same group and reason are one warning, on the folder that the group names.
    group: str | None = None
    remedy: str | None = None
    circumstance: AllowedReason | None = None


# Recognise what a failed download or checkout leaves in a file's place.


LOOKALIKE_HEAD_BYTES = 1024

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\s.*?oid sha256:([0-9a-f]{64})", re.S)
_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype\s+html|html|head|body)\b", re.I)


class Lookalike(NamedTuple):
    cause: Cause
    # What completes a sentence that starts with the file's name.
    fault: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.fault}; {self.remedy[0].lower()}{self.remedy[1:-1]}"


def recognise_lookalike(data: bytes, sha256: bytes | None = None) -> Lookalike | None:
    """`sha256` is the digest that the file should have had."""
    head = data[:LOOKALIKE_HEAD_BYTES]
    if pointer := _POINTER.match(head):
        if sha256 is None or pointer[1].decode() == sha256.hex():
            return Lookalike(
                "lfs-pointer", "is a Git LFS pointer", "Fetch the real files with `git lfs pull`."
            )
        remedy = "Check out the right revision, since pulling will not help."
        return Lookalike("lfs-pointer", "is a Git LFS pointer to other bytes than those listed", remedy)
    if _PAGE.match(head):
        fault = "is an HTML page, such as an error or login page"
        return Lookalike("html-page", fault, "Download the raw file again.")
    return None
