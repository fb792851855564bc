"""Collect what a target's manifests claim, and who vouches for each manifest.

The outermost manifests are authenticated, and pass their trust on to the manifests that they list. This
stage reads no file but manifests.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsum import formats
from kernelsum.core import digests, paths
from kernelsum.core.findings import Finding, recognise_lookalike
from kernelsum.core.manifest import Claim, FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.formats import Candidate
from kernelsum.hashing.schedule import Plan
from kernelsum.targets.manifests import (
    PlacedManifest,
    check_total_size,
    place_under_root,
    read_contents,
    total_bytes,
    unplaced_manifest,
)
from kernelsum.targets.target import Target
from kernelsum.trees.base import Tree
from kernelsum.trust.policy import Policy, Trust
from kernelsum.trust.subject import Subject


class Catalog(NamedTuple):
    """All that is claimed of a target, and on whose word."""

    # A nested manifest comes after the one that lists it.
    manifests: Sequence[PlacedManifest]
    # For each manifest's label, the label of the outermost manifest above it.
    package_of: Mapping[str, str]
    # For each authenticated manifest's label, who vouches for it.
    signers: Mapping[str, str]
    pins_used: frozenset[bytes]
    # Every listed path, with the algorithms of its digests.
    listed: Plan
    # The bytes of the manifests by path, so that the bytes that are compared are those that were parsed.
    contents: Mapping[str, bytes]
    # For a listed path, the label of the exhaustive manifest that omits it.
    must_also_list: Mapping[str, str]
    findings: Sequence[Finding]

    def never_shipped(self, claims: Mapping[str, Sequence[Claim]]) -> list[str]:
        """Return the paths that only nested manifests claim, and the release's own manifest does not."""
        releases = {placed.label for placed in self.manifests if placed.manifest.rules.describes_a_release}
        nested = {label for label, outer in self.package_of.items() if outer != label and outer in releases}
        unshipped = []
        for path, path_claims in claims.items():
            if all(claim.manifest in nested for claim in path_claims):
                unshipped.append(path)
        return unshipped


class _Listing(NamedTuple):
    """An entry with a strong digest, for a file that is named like a manifest."""

    # The label of the manifest that has the entry.
    listed_by: str
    entry: FileDigest
    candidate: Candidate


def build_catalog(target: Target, policy: Policy) -> Catalog:
    """Authenticate a target's outermost manifests, follow their nested manifests, and list all claims."""
    outermost = [authenticate_manifest(placed, policy) for placed in target.outermost]
    nested = _NestedManifests(target.tree, outermost)
    if target.scope.follows_nested:
        nested.follow(outermost)
    manifests = [*outermost, *nested.manifests]
    signers = _find_signers(manifests)
    listed = _plan_digests(manifests)
    findings = []
    for placed in manifests:
        findings += _manifest_faults(placed)
    findings += nested.findings
    findings += _refusals(target.tree, outermost, signers)
    return Catalog(
        manifests=manifests,
        package_of=_find_packages(manifests),
        signers=signers,
        pins_used=_pins_used(manifests, policy),
        listed=listed,
        contents={placed.path: placed.data for placed in manifests if placed.path and not placed.failure},
        must_also_list=_find_omissions(target.tree, manifests, listed),
        findings=findings,
    )


def authenticate_manifest(placed: PlacedManifest, policy: Policy) -> PlacedManifest:
    """Return a manifest with the policy's decision, unless it has one already or the policy asks nothing."""
    if placed.trust or not policy.has_requirements:
        return placed
    if placed.failure:
        # The failure's own finding could be waived, and a refusal cannot.
        trust = Trust(refusal="cannot be read, so it cannot be authenticated")
    else:
        # conda's manifest leaves out the files that tell an installer what to do.
        is_conda = placed.manifest.format == "conda-package"
        trust = policy.authenticate(placed.subjects, placed.manifest.provenance, prefers_archive=is_conda)
    return placed._replace(trust=trust)


class _NestedManifests:
    """The manifests that another manifest lists with a strong digest that matches."""

    def __init__(self, tree: Tree, outermost: Sequence[PlacedManifest]) -> None:
        self.manifests: list[PlacedManifest] = []
        self.findings: list[Finding] = []
        self._tree = tree
        self._seen = {placed.path for placed in outermost}
        self._manifest_bytes = total_bytes(outermost)

    def follow(self, level: Sequence[PlacedManifest]) -> None:
        """Read the manifests below `level`. Go a level at a time, as each read of a stream costs a pass."""
        listings = self._find_listings(level)
        while listings:
            level = self._read_level(listings)
            self.manifests += level
            listings = self._find_listings(level)

    def _find_listings(self, level: Iterable[PlacedManifest]) -> dict[str, list[_Listing]]:
        listings: dict[str, list[_Listing]] = {}
        for outer in level:
            named_like_manifests = formats.find_nested([entry.path for entry in outer.files])
            candidates = {
                candidate.path: candidate
                for candidate in named_like_manifests
                if candidate.path not in self._seen
            }
            if not candidates:
                continue
            for entry in outer.files:
                if entry.path in candidates and entry.algorithm in digests.STRONG:
                    listing = _Listing(outer.label, entry, candidates[entry.path])
                    listings.setdefault(entry.path, []).append(listing)
        return listings

    def _read_level(self, listings: Mapping[str, Sequence[_Listing]]) -> list[PlacedManifest]:
        level = []
        for path, data in read_contents(self._tree, listings):
            # A manifest that is absent or differs is a listed file like any other, and is reported as one.
            if isinstance(data, OSError):
                continue
            matching = [listing for listing in listings[path] if _vouches_for(listing.entry, data)]
            if not matching:
                continue
            self._seen.add(path)
            placed = self._parse(matching[0], data)
            if placed:
                level.append(placed)
        return sorted(level, key=lambda placed: placed.label)

    def _parse(self, listing: _Listing, data: bytes) -> PlacedManifest | None:
        """Parse and place a nested manifest. Return None if the file is to be treated as an ordinary one."""
        candidate = listing.candidate
        manifest = formats.parse(data, candidate.path, candidate.format)
        if manifest is None:
            return None
        if not manifest.files:
            fault = manifest.problem or "has no digest"
            message = f"is named like a manifest, but was checked as an ordinary file: it {fault}"
            self.findings.append(Finding("nonstandard", candidate.path, message, (listing.listed_by,)))
            return None
        self._manifest_bytes += len(data)
        check_total_size(self._tree, self._manifest_bytes)
        placed = unplaced_manifest(self._tree, candidate.path, candidate.root, data, manifest)
        return place_under_root(placed._replace(listed_by=listing.listed_by), self._tree)


def _vouches_for(entry: FileDigest, data: bytes) -> bool:
    """Tell whether an entry has a strong digest that matches the bytes."""
    return entry.algorithm in digests.STRONG and digests.compute(entry.algorithm, data) == entry.digest


def _find_signers(manifests: Sequence[PlacedManifest]) -> dict[str, str]:
    """Return who vouches for each manifest: its own signer, or the signer of a manifest that lists it."""
    signers = {}
    for placed in manifests:
        if placed.trust and placed.trust.signer:
            signers[placed.label] = placed.trust.signer
    unsigned = {}
    for placed in manifests:
        if placed.path and not placed.failure and placed.label not in signers:
            unsigned[placed.path] = placed
    signed = [placed for placed in manifests if placed.label in signers]
    # The list grows while it is walked, so that trust reaches any depth.
    for outer in signed:
        if not unsigned:
            break
        for entry in outer.files:
            if entry.path in unsigned and _vouches_for(entry, unsigned[entry.path].data):
                inner = unsigned.pop(entry.path)
                signers[inner.label] = signers[outer.label]
                signed.append(inner)
    return signers


def _find_packages(manifests: Sequence[PlacedManifest]) -> dict[str, str]:
    package_of: dict[str, str] = {}
    for placed in manifests:
        if placed.listed_by:
            package_of[placed.label] = package_of[placed.listed_by]
        else:
            package_of[placed.label] = placed.label
    return package_of


def _plan_digests(manifests: Iterable[PlacedManifest]) -> Plan:
    """Return every listed path, with the algorithms of its digests."""
    plan: dict[str, tuple[str, ...]] = {}
    # Nearly every path has one algorithm, so all such paths share one tuple.
    shared_tuples: dict[str | None, tuple[str, ...]] = {None: ()}
    for placed in manifests:
        for entry in placed.files:
            algorithm = entry.algorithm if entry.digest else None
            single = shared_tuples.get(algorithm)
            if single is None:
                single = (str(algorithm),)
                shared_tuples[algorithm] = single
            planned = plan.setdefault(entry.path, single)
            if planned is not single and algorithm and algorithm not in planned:
                plan[entry.path] = planned + single
    return plan


def _pins_used(manifests: Sequence[PlacedManifest], policy: Policy) -> frozenset[bytes]:
    """Return the pins that matched a manifest. A pin for a nested manifest counts as used too."""
    pins: set[bytes] = set()
    nested_subjects: list[Subject] = []
    for placed in manifests:
        if placed.trust:
            pins.update(placed.trust.pins)
        if placed.listed_by:
            nested_subjects.extend(placed.subjects)
    pins.update(policy.matched_pins(nested_subjects))
    return frozenset(pins)


def _refusals(tree: Tree, outermost: Sequence[PlacedManifest], signers: Mapping[str, str]) -> list[Finding]:
    """Report each outermost manifest that the policy refused, unless a trusted manifest vouches for it."""
    findings = []
    for placed in outermost:
        if not placed.trust or not placed.trust.refusal:
            continue
        if placed.label in signers or placed.is_advisory:
            continue
        # A manifest inside an archive is refused together with the archive.
        path = "." if tree.container and placed.path else placed.label
        findings.append(Finding("untrusted", path, placed.trust.refusal, (placed.label,)))
    return findings


def _manifest_faults(placed: PlacedManifest) -> list[Finding]:
    """Report what is wrong with a manifest itself."""
    manifest, label = placed.manifest, placed.label
    labels = (label,)
    failure = placed.failure
    if failure:
        return [Finding(failure.kind, label, failure.message, labels, cause=failure.cause)]
    message = "is absolute or leaves the package, so it was not opened"
    findings = [Finding("unsafe-path", path, message, labels) for path in placed.unsafe]
    if manifest.problem:
        findings.append(_malformed(placed, manifest.problem))
    elif manifest.lacks_digest:
        message = "has no digest, so nothing can be checked"
        remedy = Remedy("Build it again with a current kernel-builder.")
        findings.append(Finding("unverified", label, message, labels, remedy=remedy))
    if manifest.oddity and manifest.files:
        findings.append(Finding("nonstandard", label, manifest.oddity, labels))
    if manifest.provenance.is_dirty:
        changed = "the kernel" if manifest.provenance.dirty else "kernel-builder"
        findings.append(Finding("dirty", label, f"was built with uncommitted changes to {changed}", labels))
    return findings


def _malformed(placed: PlacedManifest, problem: str) -> Finding:
    """Report a manifest that does not parse, and say so if it is a Git LFS pointer or a web page."""
    labels = (placed.label,)
    lookalike = recognise_lookalike(placed.data)
    if lookalike is None:
        return Finding("malformed", placed.label, problem, labels)
    remedy = Remedy(lookalike.remedy)
    return Finding("malformed", placed.label, lookalike.fault, labels, cause=lookalike.cause, remedy=remedy)


def _find_omissions(tree: Tree, manifests: Sequence[PlacedManifest], listed: Plan) -> dict[str, str]:
    """Map each listed path that an exhaustive manifest omits to that manifest's label.

    Loaders and installers read only the exhaustive manifest, so no other can vouch in its place.
    """
    roots = {placed.label: placed.root for placed in manifests}
    exhaustive = [placed for placed in manifests if _is_exhaustive(tree, placed, roots)]
    if len(manifests) < 2 or not exhaustive:
        return {}
    # Sorting is needed only to find the paths under a root other than the tree's.
    sorted_paths = sorted(listed) if any(placed.root for placed in exhaustive) else []
    omissions: dict[str, str] = {}
    for placed in exhaustive:
        in_scope = set(paths.select_under(sorted_paths, placed.root) if placed.root else listed)
        for path in in_scope.difference(
            [entry.path for entry in placed.files], placed.own_and_signature_paths()
        ):
            omissions[path] = placed.label
    if tree.container or not omissions:
        return omissions
    return _without_caches_and_locks(omissions, manifests, listed)


def _without_caches_and_locks(
    omissions: Mapping[str, str], manifests: Sequence[PlacedManifest], listed: Plan
) -> dict[str, str]:
    """Drop bytecode caches and the empty locks of listed files, which need no listing in a folder."""
    empty_files: set[str] = set()
    for placed in manifests:
        empty_files.update(entry.path for entry in placed.files if entry.digest in digests.EMPTY_DIGESTS)
    remaining = {}
    for path, label in omissions.items():
        is_empty_lock = path in empty_files and paths.file_of_lock(path) in listed
        if not is_empty_lock and not paths.match_cache(path):
            remaining[path] = label
    return remaining


def _is_exhaustive(tree: Tree, placed: PlacedManifest, roots: Mapping[str, str]) -> bool:
    """Tell whether a manifest must itself list every file under its root."""
    if not placed.files:
        return False
    is_archive = tree.container is not None
    if placed.manifest.rules.exhaustive == "in-archive":
        return is_archive
    # Kernel metadata at the top of a wheel cannot list the dist-info that is made after it.
    is_at_top_of_wheel = is_archive and roots.get(placed.listed_by or "") == placed.root
    return placed.manifest.rules.exhaustive == "always" and not is_at_top_of_wheel
