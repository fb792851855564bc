"""Authenticate the outermost manifests, and pass their trust on to the manifests that they list."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsum import formats
from kernelsum.core import digests, paths
from kernelsum.core.findings import Finding, recognise_lookalike
from kernelsum.core.manifest import Claim, FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.formats import Candidate
from kernelsum.hashing.engine import Plan
from kernelsum.targets.manifests import (
    PlacedManifest,
    check_budget,
    from_bytes,
    place_under_root,
    read_contents,
    size_of,
)
from kernelsum.targets.target import Target
from kernelsum.trees.base import Tree
from kernelsum.trust.policy import Policy, Trust
from kernelsum.verification import measure


def authenticated(placed: PlacedManifest, policy: Policy) -> PlacedManifest:
    if placed.trust or not policy.asks_anything:
        return placed
    if placed.failure:
        # Its own finding could be waived, and this one cannot.
        return placed._replace(trust=Trust(refusal="cannot be read, so it cannot be authenticated"))
    return placed._replace(trust=policy.authenticate(placed.subjects, placed.manifest.provenance))


def proves(entry: FileDigest, data: bytes) -> bool:
    return entry.algorithm in digests.STRONG and digests.compute(entry.algorithm, data) == entry.digest


def _find_signers(manifests: Sequence[PlacedManifest]) -> dict[str, str]:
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


def _refusals(tree: Tree, outermost: Sequence[PlacedManifest], signers: Mapping[str, str]) -> list[Finding]:
    return [
        Finding(
            "untrusted", "." if tree.container and placed.path else placed.label, refusal, (placed.label,)
        )
        for placed in outermost
        if placed.trust and (refusal := placed.trust.refusal)
        if placed.label not in signers and not placed.is_advisory
    ]


def _pins_used(manifests: Sequence[PlacedManifest], policy: Policy) -> frozenset[bytes]:
    """A pin for a nested manifest did match something."""
    nested = policy.matched_pins(
        subject for placed in manifests if placed.listed_by for subject in placed.subjects
    )
    return nested.union(*(placed.trust.pins for placed in manifests if placed.trust))


# All that is claimed of a target, and on whose word. Only manifests are read.


class Catalog(NamedTuple):
    # Each comes after the one that lists it.
    manifests: Sequence[PlacedManifest]
    # For each manifest's label, that of the outermost one above it.
    package_of: Mapping[str, str]
    # For each authenticated manifest's label, who vouches for it.
    signers: Mapping[str, str]
    pins_used: frozenset[bytes]
    listed: Plan
    # The bytes of manifests, so that what is compared is what was parsed and nothing is read twice.
    contents: Mapping[str, bytes]
    # For a listed path, the exhaustive manifest that omits it.
    must_also_list: Mapping[str, str]
    findings: Sequence[Finding]

    def never_shipped(self, claims: Mapping[str, Sequence[Claim]]) -> list[str]:
        """Those of the paths that a nested manifest lists, and the release's own manifest does not."""
        releases = {placed.label for placed in self.manifests if placed.manifest.rules.describes_a_release}
        nested = {label for label, outer in self.package_of.items() if outer != label and outer in releases}
        return [path for path, own in claims.items() if all(claim.manifest in nested for claim in own)]


def catalog(target: Target, policy: Policy) -> Catalog:
    outermost = [authenticated(placed, policy) for placed in target.outermost]
    manifests, contents, remarks = _inwards(target, outermost)
    signers = _find_signers(manifests)
    package_of: dict[str, str] = {}
    for placed in manifests:
        package_of[placed.label] = package_of[placed.listed_by] if placed.listed_by else placed.label
    listed = measure.plan_digests(manifests)
    findings = [
        *(item for placed in manifests for item in _inspect(placed)),
        *remarks,
        *_refusals(target.tree, outermost, signers),
    ]
    pins = _pins_used(manifests, policy)
    omitted = _omitted(target.tree, manifests, listed)
    return Catalog(manifests, package_of, signers, pins, listed, contents, omitted, findings)


def _inwards(
    target: Target, outermost: list[PlacedManifest]
) -> tuple[list[PlacedManifest], dict[str, bytes], list[Finding]]:
    """Follow the manifests that a manifest lists with a strong digest that matches, a level at a time."""
    tree, manifests, remarks = target.tree, list(outermost), []
    contents = {placed.path: placed.data for placed in outermost if placed.path and not placed.failure}
    seen, held = {placed.path for placed in outermost}, size_of(outermost)
    level = outermost if target.scope.follows_nested else []
    while named := _named_manifests(level, seen):
        level = []
        for path, data in read_contents(tree, named):
            # One that is absent or differs is a listed file like any other, so the comparison reports it.
            vouchers = [v for v in named[path] if isinstance(data, bytes) and proves(v[1], data)]
            if not vouchers or isinstance(data, OSError):
                continue
            seen.add(path)
            outer, _, (_, name, root) = vouchers[0]
            if (manifest := formats.parse(data, path, name)) is None:
                continue
            if not manifest.files:
                why = manifest.problem or "has no digest"
                message = f"is named like a manifest, but was checked as an ordinary file: it {why}"
                remarks.append(Finding("nonstandard", path, message, (outer,)))
                continue
            check_budget(tree, held := held + len(data))
            contents[path] = data
            nested = from_bytes(tree, path, root, data, manifest)._replace(listed_by=outer)
            level.append(place_under_root(nested, tree))
        level.sort(key=lambda placed: placed.label)
        manifests += level
    return manifests, contents, remarks


def _named_manifests(
    level: Iterable[PlacedManifest], seen: set[str | None]
) -> dict[str, list[tuple[str, FileDigest, Candidate]]]:
    named: dict[str, list[tuple[str, FileDigest, Candidate]]] = {}
    for outer in level:
        found = {
            c.path: c for c in formats.find_nested([entry[0] for entry in outer.files]) if c.path not in seen
        }
        for entry in outer.files if found else ():
            if entry.path in found and entry.algorithm in digests.STRONG:
                named.setdefault(entry.path, []).append((outer.label, entry, found[entry.path]))
    return named


def _inspect(placed: PlacedManifest) -> list[Finding]:
    """What is wrong with a manifest itself."""
    manifest, label, own = placed.manifest, placed.label, (placed.label,)
    if failure := placed.failure:
        return [Finding(failure.kind, label, failure.message, own, cause=failure.cause)]
    message = "is absolute or leaves the package, so it was not opened"
    found = [Finding("unsafe-path", path, message, own) for path in placed.unsafe]
    if manifest.problem:
        cause, fault, advice = recognise_lookalike(placed.data) or (None, manifest.problem, None)
        found.append(
            Finding("malformed", label, fault, own, cause=cause, remedy=Remedy(advice) if advice else None)
        )
    elif manifest.lacks_digest:
        remedy = Remedy("Build it again with a current kernel-builder.")
        found.append(
            Finding("unverified", label, "has no digest, so nothing can be checked", own, remedy=remedy)
        )
    if manifest.oddity and manifest.files:
        found.append(Finding("nonstandard", label, manifest.oddity, own))
    if manifest.provenance.is_dirty:
        what = "the kernel" if manifest.provenance.dirty else "kernel-builder"
        found.append(Finding("dirty", label, f"was built with uncommitted changes to {what}", own))
    return found


def _omitted(tree: Tree, manifests: Sequence[PlacedManifest], listed: Plan) -> dict[str, str]:
    """Loaders and installers read only an exhaustive manifest, so another cannot vouch in its place."""
    roots = {placed.label: placed.root for placed in manifests}
    exhaustive = [placed for placed in manifests if _is_exhaustive(tree, placed, roots)]
    if len(manifests) < 2 or not exhaustive:
        return {}
    ordered = sorted(listed) if any(placed.root for placed in exhaustive) else []
    omitted: dict[str, str] = {}
    for placed in exhaustive:
        under = set(paths.under(ordered, placed.root) if placed.root else listed)
        omitted |= dict.fromkeys(
            under.difference([e[0] for e in placed.files], placed.own_files()), placed.label
        )
    if tree.container or not omitted:
        return omitted
    # What needs no listing in a folder may be listed by one manifest alone.
    empty = {e.path for placed in manifests for e in placed.files if e.digest in digests.EMPTY}
    return {
        path: label
        for path, label in omitted.items()
        if not (paths.match_cache(path) or (path in empty and paths.locked_by(path) in listed))
    }


def _is_exhaustive(tree: Tree, placed: PlacedManifest, roots: Mapping[str, str]) -> bool:
    if placed.manifest.rules.exhaustive == "in-archive":
        return tree.container is not None and bool(placed.files)
    # Kernel metadata at the top of a wheel cannot list the dist-info that is made after it.
    tops_a_wheel = tree.container is not None and roots.get(placed.listed_by or "") == placed.root
    return placed.manifest.rules.exhaustive == "always" and bool(placed.files) and not tops_a_wheel
