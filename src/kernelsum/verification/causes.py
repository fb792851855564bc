"""Distributions that own the same paths with different bytes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import digests, paths, shell
from kernelsum.core.digests import Hashed
from kernelsum.core.findings import LOOKALIKE_HEAD_BYTES, Cause, Finding, recognise_lookalike
from kernelsum.core.manifest import Claim, FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.targets.target import Context, Target
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog

_KEEP_ONE = "Uninstall all of these distributions, then install only one of them"


def _explain_overlaps(
    modified: Collection[str],
    target: Target,
    claimed: Catalog,
    hashed: Mapping[str, Hashed],
    is_anchored: bool,
) -> dict[str, tuple[Cause, str, Remedy]]:
    """The cause, message and remedy for each modified file that holds another distribution's bytes."""
    # A cause can be waived, so in an anchored run no record that was not authenticated may supply one.
    owners = [
        p for p in claimed.manifests if not p.listed_by and (p.label in claimed.signers or not is_anchored)
    ]
    names = {placed.manifest.provenance[:2] for placed in owners}
    owners += [
        p for p in (() if is_anchored else target.neighbours()) if p.manifest.provenance[:2] not in names
    ]
    titles = {placed.label: " ".join(filter(None, placed.manifest.provenance[:2])) for placed in owners}
    # For each path, the distributions whose bytes it holds and those whose bytes it does not.
    outcomes: dict[str, tuple[set[str], set[str]]] = {}
    beats: dict[str, set[str]] = defaultdict(set)
    for path, claims in compare.claims_on(owners, hashed).items():
        if len(claims) > 1:
            winners = {claim.manifest for claim in claims if compare.proves(claim.entry, hashed[path])}
            losers = {claim.manifest for claim in claims if claim.entry.digest} - winners
            outcomes[path] = winners, losers
            for winner in winners:
                beats[winner] |= losers
    found: dict[str, tuple[Cause, str, Remedy]] = {}
    for path in modified:
        winners, losers = outcomes.get(path, (set(), set()))
        if not (winners and losers):
            continue
        message = f"holds the bytes of {titles[min(winners)]}"
        if mixed := [loser for loser in losers if beats[loser] & winners]:
            message += f", while other files that both own hold those of {titles[min(mixed)]}"
            found[path] = "mixed", message, Remedy(f"{_KEEP_ONE}.")
        else:
            remedy = Remedy(
                f"{_KEEP_ONE}. If the one that won is the one you want, waive the cause overwritten."
            )
            found[path] = "overwritten", f"{message}, which owns this path too", remedy
    return found


# Say why a file differs. Nothing here changes a finding's kind or severity, or runs for an intact tree.


# git converts only what it takes for text, but a transfer in text mode converts anything.
_LARGEST_TEXT = 16 << 20
_LARGEST_BINARY = 64 << 10


class Explanation(NamedTuple):
    cause: Cause
    message: str
    # Only where fetching the file again would not help.
    remedy: Remedy | None = None


_NEVER_SHIPPED = Explanation(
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
    """The first cause that applies to each. `claims` are those on every path that is not plainly intact."""
    open_ = [item for item in findings if item.cause is None and item.path in claims]
    missing = {item.path: claims[item.path] for item in open_ if item.kind == "missing"}
    differing = {
        item.path: entries
        for item in open_
        if item.kind == "modified" and item.path in hashed
        if (entries := [c.entry for c in claims[item.path] if not compare.agrees(c.entry, hashed[item.path])])
    }
    strays = [item.path for item in findings if item.kind == "unlisted"]
    absent = dict.fromkeys(claimed.never_shipped(missing), _NEVER_SHIPPED)
    moves = _renames(
        {path: own for path, own in missing.items() if path not in absent}, strays, target, context
    )
    absent |= {
        path: Explanation("renamed", f"is absent, and its bytes are at {name}", remedy)
        for name, (path, remedy) in moves.items()
    }
    changed = {path: cut for path, entries in differing.items() if (cut := _truncated(hashed[path], entries))}
    changed |= _by_content(differing, hashed, target)
    changed |= _swapped(differing, hashed, claimed)
    if differing and target.runtime:
        found = _explain_overlaps(differing.keys(), target, claimed, hashed, context.settings.is_anchored)
        changed |= {path: Explanation(*explanation) for path, explanation in found.items()}
    by_kind = {"missing": absent, "modified": changed}
    findings = [
        item._replace(remedy=moves[item.path][1]) if item.kind == "unlisted" and item.path in moves else item
        for item in findings
    ]
    return [
        item._replace(**explanation._asdict())
        if item.cause is None and (explanation := by_kind.get(item.kind, {}).get(item.path))
        else item
        for item in findings
    ]


def _renames(
    missing: Mapping[str, Sequence[Claim]], strays: Sequence[str], target: Target, context: Context
) -> dict[str, tuple[str, Remedy]]:
    """For each stray that has the bytes of a missing file: that file, and the remedy."""
    entries = [
        e for claims in missing.values() for _, e in claims if e.digest and e.digest not in digests.EMPTY
    ]
    if not entries:
        return {}
    tree, sizes = target.tree, {entry.size for entry in entries}
    fitting = [path for path, status in tree.status(strays).items() if None in sizes or status.size in sizes]
    measured = tree.measure(
        dict.fromkeys(fitting, tuple({str(e.algorithm) for e in entries})), context.engine
    )
    # For each digest, the unlisted files that have it, by base name.
    holders: dict[bytes | None, dict[str, str]] = defaultdict(dict)
    for path, found in sorted(measured.hashed.items(), reverse=True):
        for digest in found.digests.values():
            holders[digest][paths.base_name(path)] = path
    moves = {}
    for entry in {entry.path: entry for entry in entries}.values():
        if names := holders[entry.digest]:
            name = names.pop(paths.base_name(entry.path), None) or names.popitem()[1]
            old, new = tree.locate(name), tree.locate(entry.path)
            needs_folder = tree.node(paths.parent(entry.path)) is None
            commands = shell.move(old, new, needs_folder=needs_folder) if old and new else ()
            moves[name] = entry.path, Remedy("Move the renamed file back.", commands)
    return moves


def _swapped(
    differing: Mapping[str, Sequence[FileDigest]], hashed: Mapping[str, Hashed], claimed: Catalog
) -> dict[str, Explanation]:
    held = {digest for path in differing if hashed[path].size for digest in hashed[path].digests.values()}
    listed_for: dict[bytes | None, list[str]] = defaultdict(list)
    for placed in claimed.manifests if held else ():
        for entry in placed.files:
            if entry.digest in held:
                listed_for[entry.digest].append(entry.path)
    return {
        path: Explanation("swapped", f"holds the bytes listed for {others[0]}")
        for path in differing
        for digest in hashed[path].digests.values()
        if (others := listed_for.get(digest)) and path not in others
    }


def _by_content(
    differing: Mapping[str, Sequence[FileDigest]], hashed: Mapping[str, Hashed], target: Target
) -> dict[str, Explanation]:
    explained, convertible = {}, []
    for path, head in target.tree.read(differing, LOOKALIKE_HEAD_BYTES):
        if isinstance(head, bytes):
            sha256 = next((entry.digest for entry in differing[path] if entry.algorithm == "sha256"), None)
            lookalike = recognise_lookalike(head, sha256)
            if lookalike and not (lookalike.cause == "html-page" and path.endswith((".html", ".htm"))):
                # An installer puts the right file back whatever took its place.
                explained[path] = Explanation(
                    *lookalike[:2], None if target.runtime else Remedy(lookalike.remedy)
                )
            elif hashed[path].size <= (_LARGEST_BINARY if b"\0" in head else _LARGEST_TEXT):
                convertible.append(path)
    for path, data in target.tree.read(convertible, _LARGEST_TEXT):
        if isinstance(data, bytes) and (became := _line_endings(data, differing[path])):
            remedy = Remedy(
                "Check it out again with git's core.autocrlf off, or mark it -text in .gitattributes."
            )
            message = f"had its line endings converted to {became}"
            explained[path] = Explanation("line-endings", message, None if target.runtime else remedy)
    return explained


def _line_endings(data: bytes, entries: Sequence[FileDigest]) -> str | None:
    unix = data.replace(b"\r\n", b"\n")
    for original, became in ((unix, "CRLF"), (unix.replace(b"\n", b"\r\n"), "LF")):
        for entry in entries if original != data else ():
            if entry.digest and digests.compute(str(entry.algorithm), original) == entry.digest:
                return became
    return None


def _truncated(found: Hashed, entries: Sequence[FileDigest]) -> Explanation | None:
    for entry in entries:
        # When the digest matches, the file is whole and the listed size is what is wrong.
        if found.digests.get(entry.algorithm or "") != entry.digest and found.size < (entry.size or 1):
            extent = f"has {found.size:,} of {entry.size:,} bytes" if found.size else "is empty"
            return Explanation("truncated", f"{extent}, as after a cut-off download or a full disk")
    return None
