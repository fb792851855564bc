"""Authenticate the outermost manifests, and pass their trust on to the manifests that they list."""

from collections.abc import Mapping, Sequence

from kernelsum.core import digests
from kernelsum.core.findings import Finding, finding
from kernelsum.core.manifest import FileDigest
from kernelsum.targets.placement import PlacedManifest
from kernelsum.trees.base import Tree
from kernelsum.trust.policy import Policy, Trust


def authenticated(placed: PlacedManifest, policy: Policy) -> PlacedManifest:
    if placed.trust or not policy.asks_anything:
        return placed
    if placed.failure:
        # Its own finding could be waived, and this one cannot.
        return placed._replace(trust=Trust(refusal="cannot be read, so it cannot be authenticated"))
    return placed._replace(trust=policy.authenticate(placed.subjects, placed.manifest.provenance))


def proves(entry: FileDigest, data: bytes) -> bool:
    return entry.algorithm in digests.STRONG and digests.compute(entry.algorithm, data) == entry.digest


def signers(manifests: Sequence[PlacedManifest]) -> dict[str, str]:
    found = {
        placed.label: placed.trust.signer for placed in manifests if placed.trust and placed.trust.signer
    }
    waiting = {p.path: p for p in manifests if p.path and not p.failure and p.label not in found}
    endorsed = [placed for placed in manifests if placed.label in found]
    for outer in endorsed:
        for entry in outer.files if waiting else ():
            if entry.path in waiting and proves(entry, waiting[entry.path].data):
                endorsed.append(inner := waiting.pop(entry.path))
                found[inner.label] = found[outer.label]
    return found


def refusals(tree: Tree, outermost: Sequence[PlacedManifest], signers: Mapping[str, str]) -> list[Finding]:
    return [
        finding(
            "untrusted", "." if tree.container and placed.path else placed.label, refusal, (placed.label,)
        )
        for placed in outermost
        if placed.trust and (refusal := placed.trust.refusal)
        if placed.label not in signers and not placed.is_advisory
    ]


def pins_used(manifests: Sequence[PlacedManifest], policy: Policy) -> frozenset[bytes]:
    """A pin for a nested manifest did match something."""
    nested = policy.matched_pins(
        subject for placed in manifests if placed.listed_by for subject in placed.subjects
    )
    return nested.union(*(placed.trust.pins for placed in manifests if placed.trust))
