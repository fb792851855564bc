"""What a check reports: findings, their kinds, and their causes."""

import re
from typing import Literal, NamedTuple, Protocol, get_args

from kernelsum.core.shell import Remedy
from kernelsum.errors import describe_error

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
    "stale-manifest",
    "stripped",
    "search-path",
    "built-from-source",
    "editable",
    "shadowed",
    "replaced",
]
# The error that an `uncovered` finding becomes in an anchored run.
AnchoredKind = Literal["unlisted", "unverified"]
# Reasons for which an unchecked path stays a warning in an anchored run.
AllowedReason = Literal["link-to-verified", "conda-link", "other-repository", "working-folder"]

KINDS: tuple[FindingKind, ...] = get_args(FindingKind)
CAUSES: tuple[Cause, ...] = get_args(Cause)
_WARNING_KINDS = frozenset(get_args(WarningKind))

# How much of a file's start `recognise_lookalike` needs.
LOOKALIKE_HEAD_BYTES = 1024
_LFS_POINTER = rb"(?s)version https://git-lfs\.github\.com/spec/v1\s.*?oid sha256:(?P<sha256>[0-9a-f]{64})"
_HTML_PAGE = rb"(?i)(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype\s+html|html|head|body)\b"


class Finding(NamedTuple):
    """One thing that a check found. `report.ReportedFinding` is its form in the report."""

    kind: FindingKind
    path: str
    # The rest of a sentence that starts with the path.
    message: str
    # The labels of the manifests that the finding concerns.
    manifests: tuple[str, ...] = ()
    expected: str | None = None
    actual: str | None = None
    cause: Cause | None = None
    remedy: Remedy | None = None
    # The next three describe a path that could not be checked. See `uncovered`.
    kind_if_anchored: AnchoredKind | None = None
    # Such paths with the same group and message make one warning, on the folder that the group names.
    group: str | None = None
    allowed_reason: AllowedReason | None = None
    is_waived: bool = False

    @property
    def severity(self) -> Severity:
        if self.is_waived:
            return "waived"
        if self.kind in _WARNING_KINDS:
            return "warning"
        return "error"


class Lookalike(NamedTuple):
    """A file that a failed download left in place of the real one: a Git LFS pointer or an HTML page."""

    cause: Cause
    # The rest of a sentence that starts with the file's name.
    fault: str
    # A whole sentence.
    remedy: str

    def __str__(self) -> str:
        """Join the fault and the remedy, as the rest of one sentence without its full stop."""
        advice = self.remedy[0].lower() + self.remedy[1:].removesuffix(".")
        return f"{self.fault}; {advice}"


class _HasSeverity(Protocol):
    """A finding in either of its forms."""

    @property
    def severity(self) -> Severity: ...


def fails(finding: _HasSeverity, strict: bool) -> bool:
    """Tell whether a finding fails the run."""
    return finding.severity == "error" or (strict and finding.severity == "warning")


def uncovered(
    path: str,
    message: str,
    kind_if_anchored: AnchoredKind = "unlisted",
    manifests: tuple[str, ...] = (),
    *,
    group: str | None = None,
    remedy: Remedy | None = None,
    allowed_reason: AllowedReason | None = None,
) -> Finding:
    """Report a path that could not be checked. A plain run warns of it, and an anchored run fails on it."""
    return Finding(
        "uncovered",
        path,
        message,
        manifests,
        remedy=remedy,
        kind_if_anchored=kind_if_anchored,
        group=group,
        allowed_reason=allowed_reason,
    )


def unreadable(path: str, error: OSError, manifests: tuple[str, ...] = ()) -> Finding:
    """Report a file that could not be read."""
    return Finding("unreadable", path, f"cannot be read: {describe_error(error)}", manifests)


def recognise_lookalike(data: bytes, sha256: bytes | None = None) -> Lookalike | None:
    """Recognise a Git LFS pointer or an HTML page from the start of a file.

    `sha256` is the digest that the file should have had. It shows whether a pointer leads to the right bytes.
    """
    head = data[:LOOKALIKE_HEAD_BYTES]
    pointer = re.match(_LFS_POINTER, head)
    if pointer:
        if sha256 is None or pointer["sha256"].decode() == sha256.hex():
            return Lookalike(
                cause="lfs-pointer",
                fault="is a Git LFS pointer",
                remedy="Fetch the real files with `git lfs pull`.",
            )
        return Lookalike(
            cause="lfs-pointer",
            fault="is a Git LFS pointer to other bytes than those listed",
            remedy="Check out the right revision, since pulling will not help.",
        )
    if re.match(_HTML_PAGE, head):
        return Lookalike(
            cause="html-page",
            fault="is an HTML page, such as an error or login page",
            remedy="Download the raw file again.",
        )
    return None
