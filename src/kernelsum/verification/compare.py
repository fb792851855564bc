"""Compare what manifests claim of a file with what was measured. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from kernelsum.core.digests import STRONG, Hashed
from kernelsum.core.findings import Finding, unreadable
from kernelsum.core.manifest import Claim, FileDigest
from kernelsum.hashing.engine import Digests
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Node


def find_suspects(manifests: Sequence[PlacedManifest], hashed: Digests) -> set[str]:
    """Return the listed paths that are not plainly intact, and so need `judge_file`.

    A path is plainly intact if every entry for it has a strong digest that matches, and no wrong size.
    """
    strong: dict[str | None, Mapping[str, bytes]] = {
        algorithm: by_path for algorithm, by_path in hashed.by_algorithm.items() if algorithm in STRONG
    }
    sizes = hashed.sizes
    suspects = set()
    for placed in manifests:
        # This runs for every entry, and unpacking is quicker than reading four attributes.
        for path, algorithm, digest, size, _ in placed.files:
            if (
                digest is None
                or algorithm not in strong
                or strong[algorithm].get(path) != digest
                or (size is not None and size != sizes[path])
            ):
                suspects.add(path)
    return suspects


def claims_on(
    manifests: Iterable[PlacedManifest], paths: Container[str] | None = None
) -> dict[str, list[Claim]]:
    """Return the manifests' claims by path, for the given paths or else for all."""
    claims = defaultdict(list)
    for placed in manifests:
        for entry in placed.files:
            if paths is None or entry.path in paths:
                claims[entry.path].append(Claim(placed.label, entry))
    return dict(claims)


def agrees(entry: FileDigest, actual: Hashed) -> bool:
    """Tell whether a file has the digest and the size of an entry, as far as the entry gives them."""
    digest_agrees = entry.digest is None or actual.digests.get(entry.algorithm or "") == entry.digest
    return digest_agrees and entry.size in (None, actual.size)


def proves(entry: FileDigest, actual: Hashed) -> bool:
    """Tell whether an entry agrees with a file, with an algorithm that cannot be forged."""
    return entry.algorithm in STRONG and agrees(entry, actual)


def judge_file(
    path: str, claims: Sequence[Claim], node: Node | None, actual: Hashed | OSError | None
) -> list[Finding]:
    """Return what is wrong with a listed path, in order of precedence. No findings means it is verified."""
    conflicts = _conflicts(path, claims)
    if node is Node.FAULTY:
        # The tree has reported the fault already.
        return conflicts
    if node in (None, Node.BROKEN_LINK) or isinstance(actual, FileNotFoundError):
        return [*conflicts, _missing(path, claims, node)]
    if node is not Node.FILE:
        return [*conflicts, Finding("unreadable", path, node.not_a_file(), _labels(claims))]
    if isinstance(actual, OSError):
        return [*conflicts, unreadable(path, actual, _labels(claims))]
    assert actual is not None
    differing = [claim for claim in claims if not agrees(claim.entry, actual)]
    if conflicts and len(differing) < len(claims):
        # The file is one of the two that the manifest names, which the conflict already says.
        differing = [claim for claim in differing if claim.manifest not in conflicts[0].manifests]
    if differing:
        return [*conflicts, _modified(path, differing, actual)]
    if conflicts or any(proves(claim.entry, actual) for claim in claims):
        return conflicts
    return [Finding("unverified", path, _why_unverified(claims), _labels(claims))]


def judge_read(path: str, claims: Sequence[Claim], actual: Hashed | OSError | None) -> list[Finding]:
    """Return what is wrong with the bytes that a loader asked for."""
    if not claims:
        return [Finding("unlisted", path, "is not listed, so no manifest vouches for it")]
    return judge_file(path, claims, Node.FILE, actual)


def report_omission(path: str, manifest: str) -> Finding:
    """Report a path that another manifest lists, but the exhaustive `manifest` does not."""
    message = "is listed by another manifest, but this one must list it too"
    return Finding("unlisted", path, message, (manifest,))


def _labels(claims: Iterable[Claim]) -> tuple[str, ...]:
    """Return the labels of the manifests that make the claims, without repeats."""
    return tuple(dict.fromkeys(claim.manifest for claim in claims))


def _conflicts(path: str, claims: Sequence[Claim]) -> list[Finding]:
    """Report the first manifest that gives a path two different digests of one algorithm."""
    first_digests: dict[tuple[str, str | None], bytes] = {}
    for manifest, entry in claims:
        if not entry.digest:
            continue
        first_digest = first_digests.setdefault((manifest, entry.algorithm), entry.digest)
        if first_digest != entry.digest:
            message = f"is listed twice with different {entry.algorithm} digests"
            return [Finding("conflict", path, message, (manifest,))]
    return []


def _missing(path: str, claims: Sequence[Claim], node: Node | None) -> Finding:
    """Report a missing file. Quote the first entry that has a digest, if there is one."""
    entry = next((claim.entry for claim in claims if claim.entry.digest), claims[0].entry)
    expected = entry.spell(entry.digest)
    if node is Node.BROKEN_LINK:
        message = "is a link that leads nowhere"
        return Finding("missing", path, message, _labels(claims), expected=expected, cause="broken-link")
    return Finding("missing", path, "is listed but absent", _labels(claims), expected=expected)


def _modified(path: str, differing: Sequence[Claim], actual: Hashed) -> Finding:
    """Report a modified file. Quote the first entry with a strong digest, if there is one."""
    entries = [claim.entry for claim in differing]
    entry = next((entry for entry in entries if entry.algorithm in STRONG), entries[0])
    if entry.size in (None, actual.size):
        message = f"does not have the listed {entry.algorithm} digest"
    else:
        message = f"has {actual.size:,} bytes, and {entry.size:,} are listed"
    return Finding(
        "modified",
        path,
        message,
        _labels(differing),
        expected=entry.spell(entry.digest),
        actual=entry.spell(actual.digests.get(entry.algorithm or "")),
    )


def _why_unverified(claims: Sequence[Claim]) -> str:
    """Say why none of the claims on a file can prove its content."""
    for claim in claims:
        entry = claim.entry
        if entry.digest:
            return f"is listed only with {entry.algorithm}, which can be forged"
        if entry.algorithm:
            return f"is listed only with the unknown algorithm {entry.algorithm!r}"
    return "is listed without a digest"
