"""Say why a file is missing or modified.

A cause never changes a finding's kind or severity, and no cause is sought in an intact tree.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import digests, paths, shell
from kernelsum.core.digests import Hashed
from kernelsum.core.findings import LOOKALIKE_HEAD_BYTES, Cause, Finding, recognise_lookalike
from kernelsum.core.manifest import Claim, FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import Tree
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog

# git converts line endings only in what it takes for text, but a transfer in text mode converts anything.
_LARGEST_TEXT = 16 << 20
_LARGEST_BINARY = 64 << 10
_CHECK_OUT_AGAIN = "Check it out again with git's core.autocrlf off, or mark it -text in .gitattributes."
_KEEP_ONE = "Uninstall all of these distributions, then install only one of them"

# For each modified file, the entries that it does not agree with.
_Mismatches = Mapping[str, Sequence[FileDigest]]


class _Explanation(NamedTuple):
    """The cause of a finding, with the message and the remedy that replace the finding's own."""

    cause: Cause
    message: str
    # Given only where fetching the file again would not help.
    remedy: Remedy | None = None

    def apply_to(self, finding: Finding) -> Finding:
        return finding._replace(cause=self.cause, message=self.message, remedy=self.remedy)


class _Rename(NamedTuple):
    """The listed path that an unlisted file was moved from, and how to move the file back."""

    listed_path: str
    remedy: Remedy


_NEVER_SHIPPED = _Explanation(
    "never-shipped",
    "is listed by a nested manifest, and the release itself never had it",
    Remedy("Reinstalling will not help. Tell the publisher, or waive it with --allow never-shipped."),
)


def explain(
    findings: Sequence[Finding],
    target: Target,
    claimed: Catalog,
    claims: Mapping[str, Sequence[Claim]],
    hashed: Mapping[str, Hashed],
    context: Context,
) -> list[Finding]:
    """Return the findings, each with the first cause that applies to it.

    `claims` holds the claims on every listed path that is not plainly intact.
    """
    unexplained = [finding for finding in findings if finding.cause is None and finding.path in claims]
    missing = {finding.path: claims[finding.path] for finding in unexplained if finding.kind == "missing"}
    unlisted = [finding.path for finding in findings if finding.kind == "unlisted"]

    # A missing file was never shipped, or else it may have been renamed.
    why_missing = dict.fromkeys(claimed.never_shipped(missing), _NEVER_SHIPPED)
    shipped = {path: path_claims for path, path_claims in missing.items() if path not in why_missing}
    renames = _find_renames(shipped, unlisted, target.tree, context)
    for new_path, rename in renames.items():
        message = f"is absent, and its bytes are at {new_path}"
        why_missing[rename.listed_path] = _Explanation("renamed", message, rename.remedy)

    mismatches = _find_mismatches(unexplained, claims, hashed)
    why_modified = _explain_modified(mismatches, target, claimed, hashed, context.settings.is_anchored)

    explained = []
    for finding in findings:
        if finding.kind == "unlisted" and finding.path in renames:
            finding = finding._replace(remedy=renames[finding.path].remedy)
        elif finding.kind == "missing" and finding.cause is None and finding.path in why_missing:
            finding = why_missing[finding.path].apply_to(finding)
        elif finding.kind == "modified" and finding.cause is None and finding.path in why_modified:
            finding = why_modified[finding.path].apply_to(finding)
        explained.append(finding)
    return explained


def _explain_modified(
    mismatches: _Mismatches, target: Target, claimed: Catalog, hashed: Mapping[str, Hashed], is_anchored: bool
) -> dict[str, _Explanation]:
    """Explain the modified files. The first cause that fits a file wins, as in docs/findings.md."""
    if not mismatches:
        return {}
    in_order_of_precedence = (
        _explain_overlaps(mismatches, target, claimed, hashed, is_anchored),  # overwritten, mixed
        _explain_swaps(mismatches, claimed, hashed),  # swapped
        _explain_by_content(mismatches, target, hashed),  # lfs-pointer, html-page, line-endings
        _explain_truncations(mismatches, hashed),  # truncated
    )
    winners: dict[str, _Explanation] = {}
    for explanations in in_order_of_precedence:
        for path, explanation in explanations.items():
            winners.setdefault(path, explanation)
    return winners


def _find_mismatches(
    findings: Sequence[Finding], claims: Mapping[str, Sequence[Claim]], hashed: Mapping[str, Hashed]
) -> _Mismatches:
    mismatches = {}
    for finding in findings:
        if finding.kind != "modified" or finding.path not in hashed:
            continue
        actual = hashed[finding.path]
        entries = [claim.entry for claim in claims[finding.path] if not compare.agrees(claim.entry, actual)]
        if entries:
            mismatches[finding.path] = entries
    return mismatches


def _find_renames(
    missing: Mapping[str, Sequence[Claim]], unlisted: Sequence[str], tree: Tree, context: Context
) -> dict[str, _Rename]:
    """Find the unlisted files that have the bytes of a missing file. An empty file could be any other."""
    entries = []
    for claims in missing.values():
        for claim in claims:
            if claim.entry.digest and claim.entry.digest not in digests.EMPTY_DIGESTS:
                entries.append(claim.entry)
    if not entries:
        return {}
    unlisted_by_digest = _hash_unlisted(unlisted, entries, tree, context)
    entry_by_path = {entry.path: entry for entry in entries}
    renames = {}
    for listed_path, entry in entry_by_path.items():
        copies = unlisted_by_digest.get(entry.digest)
        if not copies:
            continue
        # Prefer a copy that has kept its base name, and otherwise take the first by path.
        new_path = copies.pop(paths.base_name(listed_path), None)
        if new_path is None:
            _, new_path = copies.popitem()
        renames[new_path] = _Rename(listed_path, _move_back(tree, new_path, listed_path))
    return renames


def _hash_unlisted(
    unlisted: Sequence[str], entries: Sequence[FileDigest], tree: Tree, context: Context
) -> dict[bytes | None, dict[str, str]]:
    """Hash the unlisted files whose size could fit an entry. Return their paths by digest and base name."""
    sizes = {entry.size for entry in entries}
    fitting = [
        path for path, status in tree.status(unlisted).items() if None in sizes or status.size in sizes
    ]
    algorithms = tuple({str(entry.algorithm) for entry in entries})
    measured = tree.measure(dict.fromkeys(fitting, algorithms), context.engine)
    by_digest: dict[bytes | None, dict[str, str]] = defaultdict(dict)
    for path, actual in sorted(measured.hashed.items(), reverse=True):
        for digest in actual.digests.values():
            by_digest[digest][paths.base_name(path)] = path
    return by_digest


def _move_back(tree: Tree, new_path: str, listed_path: str) -> Remedy:
    advice = "Move the renamed file back."
    source, destination = tree.locate(new_path), tree.locate(listed_path)
    if not source or not destination:
        return Remedy(advice)
    needs_folder = tree.node(paths.parent(listed_path)) is None
    return Remedy(advice, shell.move(source, destination, needs_folder=needs_folder))


def _explain_overlaps(
    modified: Collection[str],
    target: Target,
    claimed: Catalog,
    hashed: Mapping[str, Hashed],
    is_anchored: bool,
) -> dict[str, _Explanation]:
    """Explain the files of an installation that hold the bytes of another distribution with the same path."""
    if not target.runtime:
        return {}
    overlaps = _Overlaps(_possible_owners(target, claimed, is_anchored), hashed)
    explanations = {}
    for path in modified:
        explanation = overlaps.explain(path)
        if explanation:
            explanations[path] = explanation
    return explanations


def _possible_owners(target: Target, claimed: Catalog, is_anchored: bool) -> list[PlacedManifest]:
    """Return the distributions whose records may explain an overlap."""
    outermost = [placed for placed in claimed.manifests if not placed.listed_by]
    if is_anchored:
        # A cause can be waived, so only an authenticated record may supply one.
        return [placed for placed in outermost if placed.label in claimed.signers]
    releases = {_name_and_version(placed) for placed in outermost}
    neighbours = [placed for placed in target.neighbours() if _name_and_version(placed) not in releases]
    return outermost + neighbours


def _name_and_version(placed: PlacedManifest) -> tuple[str | None, str | None]:
    provenance = placed.manifest.provenance
    return provenance.name, provenance.version


class _Overlaps:
    """The paths that several distributions own. A distribution wins a path if the file has its bytes."""

    def __init__(self, owners: Sequence[PlacedManifest], hashed: Mapping[str, Hashed]) -> None:
        self._titles = {placed.label: " ".join(filter(None, _name_and_version(placed))) for placed in owners}
        self._winners: dict[str, set[str]] = {}
        self._losers: dict[str, set[str]] = {}
        # For each distribution, the distributions that lost some path to it.
        self._beaten_by: dict[str, set[str]] = defaultdict(set)
        for path, claims in compare.claims_on(owners, hashed).items():
            if len(claims) < 2:
                continue
            winners = {claim.manifest for claim in claims if compare.proves(claim.entry, hashed[path])}
            losers = {claim.manifest for claim in claims if claim.entry.digest} - winners
            self._winners[path] = winners
            self._losers[path] = losers
            for winner in winners:
                self._beaten_by[winner].update(losers)

    def explain(self, path: str) -> _Explanation | None:
        """Return `mixed` if a loser of this path beat its winner elsewhere, and otherwise `overwritten`."""
        winners, losers = self._winners.get(path), self._losers.get(path)
        if not winners or not losers:
            return None
        message = f"holds the bytes of {self._titles[min(winners)]}"
        winners_elsewhere = [loser for loser in losers if self._beaten_by[loser] & winners]
        if winners_elsewhere:
            other = self._titles[min(winners_elsewhere)]
            message += f", while other files that both own hold those of {other}"
            return _Explanation("mixed", message, Remedy(f"{_KEEP_ONE}."))
        remedy = Remedy(f"{_KEEP_ONE}. If the one that won is the one you want, waive the cause overwritten.")
        return _Explanation("overwritten", f"{message}, which owns this path too", remedy)


def _explain_swaps(
    modified: Collection[str], claimed: Catalog, hashed: Mapping[str, Hashed]
) -> dict[str, _Explanation]:
    """Explain the files that are not empty and hold the bytes that are listed for another path."""
    actual_digests: set[bytes] = set()
    for path in modified:
        if hashed[path].size:
            actual_digests.update(hashed[path].digests.values())
    if not actual_digests:
        return {}
    paths_by_digest: dict[bytes | None, list[str]] = defaultdict(list)
    for placed in claimed.manifests:
        for entry in placed.files:
            if entry.digest in actual_digests:
                paths_by_digest[entry.digest].append(entry.path)
    explanations = {}
    for path in modified:
        for digest in hashed[path].digests.values():
            listed_paths = paths_by_digest.get(digest)
            if listed_paths and path not in listed_paths:
                explanations[path] = _Explanation("swapped", f"holds the bytes listed for {listed_paths[0]}")
    return explanations


def _explain_by_content(
    mismatches: _Mismatches, target: Target, hashed: Mapping[str, Hashed]
) -> dict[str, _Explanation]:
    """Read the modified files, and explain Git LFS pointers, web pages and converted line endings."""
    explanations = {}
    maybe_converted = []
    for path, head in target.tree.read(mismatches, LOOKALIKE_HEAD_BYTES):
        if isinstance(head, OSError):
            continue
        explanation = _explain_lookalike(path, head, mismatches[path], target)
        size_limit = _LARGEST_BINARY if b"\0" in head else _LARGEST_TEXT
        if explanation:
            explanations[path] = explanation
        elif hashed[path].size <= size_limit:
            maybe_converted.append(path)
    for path, data in target.tree.read(maybe_converted, _LARGEST_TEXT):
        if isinstance(data, OSError):
            continue
        ending = _converted_line_ending(data, mismatches[path])
        if ending:
            message = f"had its line endings converted to {ending}"
            remedy = _unless_installed(_CHECK_OUT_AGAIN, target)
            explanations[path] = _Explanation("line-endings", message, remedy)
    return explanations


def _explain_lookalike(
    path: str, head: bytes, entries: Sequence[FileDigest], target: Target
) -> _Explanation | None:
    sha256 = next((entry.digest for entry in entries if entry.algorithm == "sha256"), None)
    lookalike = recognise_lookalike(head, sha256)
    if lookalike is None:
        return None
    if lookalike.cause == "html-page" and path.endswith((".html", ".htm")):
        return None
    return _Explanation(lookalike.cause, lookalike.fault, _unless_installed(lookalike.remedy, target))


def _unless_installed(advice: str, target: Target) -> Remedy | None:
    """Return the advice as a remedy, except in an installation, where reinstalling puts any file back."""
    return None if target.runtime else Remedy(advice)


def _converted_line_ending(data: bytes, entries: Sequence[FileDigest]) -> str | None:
    """Return "CRLF" or "LF" if a listed file was converted to that line ending, and otherwise None."""
    with_lf = data.replace(b"\r\n", b"\n")
    if with_lf != data and _is_listed(with_lf, entries):
        return "CRLF"
    with_crlf = with_lf.replace(b"\n", b"\r\n")
    if with_crlf != data and _is_listed(with_crlf, entries):
        return "LF"
    return None


def _is_listed(data: bytes, entries: Sequence[FileDigest]) -> bool:
    with_digests = [entry for entry in entries if entry.digest]
    return any(digests.compute(str(entry.algorithm), data) == entry.digest for entry in with_digests)


def _explain_truncations(mismatches: _Mismatches, hashed: Mapping[str, Hashed]) -> dict[str, _Explanation]:
    """Explain the files that are shorter than listed, or empty where no size is listed."""
    explanations = {}
    for path, entries in mismatches.items():
        actual = hashed[path]
        for entry in entries:
            # When the digest matches, the file is complete and the listed size is what is wrong.
            if actual.digests.get(entry.algorithm or "") == entry.digest:
                continue
            if actual.size == 0:
                extent = "is empty"
            elif entry.size and actual.size < entry.size:
                extent = f"has {actual.size:,} of {entry.size:,} bytes"
            else:
                continue
            message = f"{extent}, as after a cut-off download or a full disk"
            explanations[path] = _Explanation("truncated", message)
            break
    return explanations
