"""Follow a target's manifests inwards, and authenticate them."""

from dataclasses import dataclass, field

from kernelsum import formats
from kernelsum.core import digests, limits, lookalikes
from kernelsum.core.findings import Finding, finding
from kernelsum.core.manifest import FileDigest, Format
from kernelsum.targets.source import Source, parse_source
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node
from kernelsum.trust.policy import Policy


@dataclass
class Loaded:
    """`sources` has every manifest that vouches for something, each after the one that lists it."""

    sources: list[Source]
    findings: list[Finding] = field(default_factory=list)
    # The manifests' bytes, so that what is compared is what was parsed and nothing is read twice.
    contents: dict[str, bytes] = field(default_factory=dict)


def load(target: Target, policy: Policy | None = None) -> Loaded:
    loaded = Loaded(list(target.sources))
    known: dict[str, Source | None] = {s.name: s for s in target.sources if s.home is target.tree}
    loaded.contents = {path: s.data for path, s in known.items() if s and not s.failure}
    listed_equals: list[tuple[Source, Source]] = []
    for source in target.sources:
        target.place(source)
    for source in loaded.sources:
        loaded.findings += _inspect(source)
        for path, name, root in _vouched_manifests(target, source, loaded) if target.follows_nested else ():
            if path not in known:
                known[path] = _nest(target, source, path, name, root, loaded)
            elif (equal := known[path]) and equal in target.sources:
                listed_equals.append((source, equal))
    if policy:
        loaded.findings += policy.apply(target, loaded.sources, listed_equals)
    return loaded


def _vouched_manifests(target: Target, source: Source, loaded: Loaded) -> list[tuple[str, Format, str]]:
    """The manifests that a source lists with a strong digest that matches."""
    # A RECORD inside a package is a vendored one, whose rows describe some other place.
    named = {
        found[0]: found for found in formats.find([c.path for c in source.claims]) if found[1] != "record"
    }
    if not named:
        return []
    return [named[c.path] for c in source.claims if c.path in named and _matches(target, c, loaded.contents)]


def _matches(target: Target, claim: FileDigest, contents: dict[str, bytes]) -> bool:
    if claim.algorithm not in digests.STRONG or target.tree.nodes.get(claim.path, Node.FILE) is not Node.FILE:
        return False
    if claim.path not in contents:
        try:
            contents[claim.path] = target.tree.read(claim.path, limits.MANIFEST_BYTES)
        except OSError:
            # It is a listed file like any other, so the comparison reports it.
            return False
    return digests.compute(claim.algorithm, contents[claim.path]) == claim.digest


def _nest(target: Target, outer: Source, path: str, name: Format, root: str, loaded: Loaded) -> Source | None:
    source = parse_source(target.tree, path, name, root, loaded.contents[path])
    if source is None:
        return None
    if not source.listing.entries:
        why = source.listing.describe_problems() or "has no digest"
        message = f"is named like a manifest, but was checked as an ordinary file: {why}"
        loaded.findings.append(finding("nonstandard", path, message, (outer.path,)))
        return None
    source.listed_by = outer
    source.place_under_root()
    loaded.sources.append(source)
    return source


def _inspect(source: Source) -> list[Finding]:
    """What is wrong with a manifest itself."""
    if source.failure:
        return [source.failure]
    listing, own = source.listing, (source.path,)
    found = [
        finding("unsafe-path", path, "is absolute or leaves the package, so it was not opened", own)
        for path in source.unsafe
    ]
    if listing.problems:
        cause, message = lookalikes.recognise(source.data) or (None, listing.describe_problems())
        found.append(finding("malformed", source.path, message, own, cause=cause))
    elif listing.lacks_digest:
        message = "has no digest, so nothing can be checked; build it again with a current kernel-builder"
        found.append(finding("unverified", source.path, message, own))
    if listing.oddities and listing.entries:
        found.append(finding("nonstandard", source.path, f"has {listing.describe_oddities()}", own))
    if listing.is_dirty:
        what = "the kernel" if listing.dirty else "kernel-builder"
        found.append(finding("dirty", source.path, f"was built with uncommitted changes to {what}", own))
    return found
