"""Say why a file differs. Nothing here changes a verdict, or runs for an intact tree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kernelsum.core import digests, lookalikes, paths
from kernelsum.core.digests import Hashed
from kernelsum.core.findings import Cause, Finding
from kernelsum.core.manifest import FileDigest
from kernelsum.hashing.engine import Engine
from kernelsum.targets.source import Source
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node
from kernelsum.verification import compare
from kernelsum.verification.compare import Claim

Explanation = tuple[Cause, str]

# git converts only what it takes for text, but a transfer in text mode converts anything.
_LARGEST_TEXT = 16 << 20
_LARGEST_BINARY = 64 << 10


@dataclass
class Explainer:
    target: Target
    sources: Sequence[Source]
    claims: Mapping[str, Sequence[Claim]]
    hashed: Mapping[str, Hashed]
    findings: Sequence[Finding]
    engine: Engine

    def explained(self) -> list[Finding]:
        return [self._explain(item) if item.path in self.claims else item for item in self.findings]

    def _explain(self, item: Finding) -> Finding:
        explanation = None
        if item.kind == "missing" and item.cause is None:
            explanation = self._renamed(item.path)
        elif item.kind == "modified":
            found = self.hashed[item.path]
            entries = [c.entry for c in self.claims[item.path] if not compare.agrees(c.entry, found)]
            explanation = (
                self._overwritten(item.path, found)
                or self._swapped(item.path, found)
                or self._by_content(item.path, found, entries)
                or _truncated(found, entries)
            )
        return replace(item, cause=explanation[0], message=explanation[1]) if explanation else item

    def _renamed(self, path: str) -> Explanation | None:
        for _, entry in self.claims[path]:
            if (
                entry.digest
                and entry.digest not in digests.EMPTY
                and (names := self._unlisted_bytes.get(entry.digest))
            ):
                name = names.get(paths.base_name(path)) or min(names.values())
                return "renamed", f"is absent, and its bytes are at {name}; move that file back"
        return None

    @cached_property
    def _unlisted_bytes(self) -> dict[bytes, dict[str, str]]:
        """For each digest, the unlisted files that have it, by base name."""
        missing = (item.path for item in self.findings if item.kind == "missing")
        entries = [entry for path in missing for _, entry in self.claims.get(path, ()) if entry.digest]
        algorithms = tuple({str(entry.algorithm) for entry in entries})
        sizes = {entry.size for entry in entries}
        tree = self.target.tree
        wanted = {
            item.path: algorithms
            for item in self.findings
            if item.kind == "unlisted"
            and tree.nodes.get(item.path) is Node.FILE
            and (None in sizes or tree.size(item.path) in sizes)
        }
        by_digest: dict[bytes, dict[str, str]] = {}
        for path, found in sorted(self.engine.hash_files(tree, wanted).files.items()):
            for digest in found.digests.values():
                by_digest.setdefault(digest, {}).setdefault(paths.base_name(path), path)
        return by_digest

    def _overwritten(self, path: str, found: Hashed) -> Explanation | None:
        for manifest, entry in self._neighbour_claims.get(path, ()):
            if compare.proves(entry, found):
                listing = next(s.listing for s in self.target.neighbours() if s.path == manifest)
                owner = " ".join(filter(None, (listing.name, listing.version)))
                remedy = "both own this path, so keep only one of them and reinstall it"
                return "overwritten", f"holds the bytes of {owner}; {remedy}"
        return None

    @cached_property
    def _neighbour_claims(self) -> dict[str, list[Claim]]:
        return compare.claims_on(self.target.neighbours(), set(self.claims))

    def _swapped(self, path: str, found: Hashed) -> Explanation | None:
        for digest in found.digests.values() if found.size else ():
            listed = self._listed_bytes.get(digest, [path])
            if path not in listed:
                return "swapped", f"holds the bytes listed for {listed[0]}; restore it from the release"
        return None

    @cached_property
    def _listed_bytes(self) -> dict[bytes | None, list[str]]:
        by_digest: dict[bytes | None, list[str]] = {}
        for source in self.sources:
            for entry in source.claims:
                by_digest.setdefault(entry.digest, []).append(entry.path)
        return by_digest

    def _by_content(self, path: str, found: Hashed, entries: Sequence[FileDigest]) -> Explanation | None:
        tree = self.target.tree
        try:
            data = tree.head(path, lookalikes.HEAD_BYTES)
            sha256 = next((entry.digest for entry in entries if entry.algorithm == "sha256"), None)
            lookalike = lookalikes.recognise(data, sha256)
            if lookalike and not (lookalike[0] == "html-page" and path.endswith((".html", ".htm"))):
                return lookalike
            is_text = b"\0" not in data[: lookalikes.HEAD_BYTES]
            if found.size > (_LARGEST_TEXT if is_text else _LARGEST_BINARY):
                return None
            return _line_endings(data if len(data) == found.size else tree.head(path, found.size), entries)
        except OSError:
            return None


def _line_endings(data: bytes, entries: Sequence[FileDigest]) -> Explanation | None:
    unix = data.replace(b"\r\n", b"\n")
    for original, became in ((unix, "CRLF"), (unix.replace(b"\n", b"\r\n"), "LF")):
        for entry in entries if original != data else ():
            if entry.digest and digests.compute(str(entry.algorithm), original) == entry.digest:
                remedy = "check it out again with core.autocrlf off, or mark it `-text` in .gitattributes"
                return "line-endings", f"had its line endings converted to {became}; {remedy}"
    return None


def _truncated(found: Hashed, entries: Sequence[FileDigest]) -> Explanation | None:
    for entry in entries:
        # When the digest matches, the file is whole and the listed size is what is wrong.
        if found.digests.get(entry.algorithm or "") != entry.digest and found.size < (entry.size or 1):
            extent = f"has {found.size:,} of {entry.size:,} bytes" if found.size else "is empty"
            return "truncated", f"{extent}, as after a cut-off download or a full disk; fetch it again"
    return None
