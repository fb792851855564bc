"""Say why a file is missing or modified.

A cause never changes a finding's kind or severity, and no cause is sought in an intact tree.
"""

from collections.abc import Mapping, Sequence

from kernelsum.core.digests import Hashed
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import Claim
from kernelsum.targets.target import Context, Target
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.causes import content, nested, overlaps
from kernelsum.verification.causes.explanation import Explanation, Mismatches
from kernelsum.verification.causes.renames import find_renames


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
    why_missing = nested.explain_unshipped(missing, target, claimed)
    shipped = {path: path_claims for path, path_claims in missing.items() if path not in why_missing}
    renames = find_renames(shipped, unlisted, target.tree, context)
    for new_path, rename in renames.items():
        message = f"is absent, and its bytes are at {new_path}"
        why_missing[rename.listed_path] = Explanation("renamed", message, rename.remedy)

    mismatches = _find_mismatches(unexplained, claims, hashed)
    why_modified = _explain_modified(mismatches, target, claimed, claims, hashed, context)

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
    mismatches: Mismatches,
    target: Target,
    claimed: Catalog,
    claims: Mapping[str, Sequence[Claim]],
    hashed: Mapping[str, Hashed],
    context: Context,
) -> dict[str, Explanation]:
    """Explain the modified files. The first cause that fits a file wins, as in docs/reference/findings.md."""
    if not mismatches:
        return {}
    is_anchored = context.settings.is_anchored
    in_order_of_precedence = (
        nested.explain_stale_manifests(mismatches, claims, claimed, hashed),
        overlaps.explain_overlaps(mismatches, target, claimed, hashed, is_anchored),
        content.explain_swaps(mismatches, claimed, hashed),
        content.explain_by_content(mismatches, target, hashed),
        content.explain_truncations(mismatches, hashed),
    )
    winners: dict[str, Explanation] = {}
    for explanations in in_order_of_precedence:
        for path, explanation in explanations.items():
            winners.setdefault(path, explanation)
    return winners


def _find_mismatches(
    findings: Sequence[Finding], claims: Mapping[str, Sequence[Claim]], hashed: Mapping[str, Hashed]
) -> Mismatches:
    mismatches = {}
    for finding in findings:
        if finding.kind != "modified" or finding.path not in hashed:
            continue
        actual = hashed[finding.path]
        entries = [claim.entry for claim in claims[finding.path] if not compare.agrees(claim.entry, actual)]
        if entries:
            mismatches[finding.path] = entries
    return mismatches
