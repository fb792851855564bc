"""Compare what manifests claim of one file with what was found. No I/O."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from kernelsum.core.digests import STRONG, Hashed
from kernelsum.core.findings import Finding, unreadable
from kernelsum.core.manifest import Claim, FileDigest
from kernelsum.hashing.engine import Digests
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Node


def suspects(manifests: Sequence[PlacedManifest], hashed: Digests) -> set[str]:
    """The listed paths that are not plainly intact."""
    strong: dict[str | None, Mapping[str, bytes]] = {
        name: column for name, column in hashed.by_algorithm.items() if name in STRONG
    }
    sizes = hashed.sizes
    return {
        path
        for placed in manifests
        for path, algorithm, digest, size, _ in placed.files
        if digest is None
        or algorithm not in strong
        or strong[algorithm].get(path) != digest
        or (size is not None and size != sizes[path])
    }


def claims_on(
    manifests: Iterable[PlacedManifest], paths: Container[str] | None = None
) -> dict[str, list[Claim]]:
    claims = defaultdict(list)
    for placed in manifests:
        for entry in placed.files:
            if paths is None or entry.path in paths:
                claims[entry.path].append(Claim(placed.label, entry))
    return dict(claims)


def agrees(entry: FileDigest, found: Hashed) -> bool:
    same_digest = entry.digest is None or found.digests.get(entry.algorithm or "") == entry.digest
    return same_digest and entry.size in (None, found.size)


def proves(entry: FileDigest, found: Hashed) -> bool:
    return entry.algorithm in STRONG and agrees(entry, found)


def judge_file(
    path: str, claims: Sequence[Claim], node: Node | None, found: Hashed | OSError | None
) -> list[Finding]:
    """What is wrong with a listed path, in order of precedence. Nothing means that it is verified."""
    manifests = _manifests(claims)
    conflicts = _conflicts(path, claims)
    if node is Node.FAULTY:
        return conflicts
    if node in (None, Node.BROKEN_LINK) or isinstance(found, FileNotFoundError):
        return [*conflicts, _missing(path, claims, node)]
    if node is not Node.FILE:
        return [*conflicts, Finding("unreadable", path, node.not_a_file(), manifests)]
    if isinstance(found, OSError):
        return [*conflicts, unreadable(path, found, manifests)]
    assert found is not None
    differing = [claim for claim in claims if not agrees(claim.entry, found)]
    if conflicts and len(differing) < len(claims):
        # The file is one of the two that the manifest names, which the conflict already says.
        differing = [claim for claim in differing if claim.manifest not in conflicts[0].manifests]
    if differing:
        return [*conflicts, _modified(path, differing, found)]
    if conflicts or any(proves(claim.entry, found) for claim in claims):
        return conflicts
    return [Finding("unverified", path, _why_unusable(claims), manifests)]


def judge_read(path: str, claims: Sequence[Claim], found: Hashed | OSError | None) -> list[Finding]:
    """The same for bytes that a loader asked for."""
    if not claims:
        return [Finding("unlisted", path, "is not listed, so no manifest vouches for it")]
    return judge_file(path, claims, Node.FILE, found)


def omitted(path: str, manifest: str) -> Finding:
    return Finding(
        "unlisted", path, "is listed by another manifest, but this one must list it too", (manifest,)
    )


def _manifests(claims: Iterable[Claim]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(claim.manifest for claim in claims))


def _conflicts(path: str, claims: Sequence[Claim]) -> list[Finding]:
    seen: dict[tuple[str, str | None], bytes] = {}
    for manifest, entry in claims:
        if entry.digest and seen.setdefault((manifest, entry.algorithm), entry.digest) != entry.digest:
            message = f"is listed twice with different {entry.algorithm} digests"
            return [Finding("conflict", path, message, (manifest,))]
    return []


def _missing(path: str, claims: Sequence[Claim], node: Node | None) -> Finding:
    entry = next((claim.entry for claim in claims if claim.entry.digest), claims[0].entry)
    broken = node is Node.BROKEN_LINK
    return Finding(
        "missing",
        path,
        "is a link that leads nowhere" if broken else "is listed but absent",
        _manifests(claims),
        expected=entry.spell(entry.digest),
        cause="broken-link" if broken else None,
    )


def _modified(path: str, differing: Sequence[Claim], found: Hashed) -> Finding:
    entry = min((claim.entry for claim in differing), key=lambda entry: entry.algorithm not in STRONG)
    actual = found.digests.get(entry.algorithm or "")
    message = f"does not have the listed {entry.algorithm} digest"
    if entry.size not in (None, found.size):
        message = f"has {found.size:,} bytes, and {entry.size:,} are listed"
    return Finding(
        "modified",
        path,
        message,
        _manifests(differing),
        expected=entry.spell(entry.digest),
        actual=entry.spell(actual),
    )


def _why_unusable(claims: Sequence[Claim]) -> str:
    for _, entry in claims:
        if entry.digest:
            return f"is listed only with {entry.algorithm}, which can be forged"
        if entry.algorithm:
            return f"is listed only with the unknown algorithm {entry.algorithm!r}"
    return "is listed without a digest"
