"""Distributions that own the same paths with different bytes."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from kernelsum.core.digests import Hashed
from kernelsum.core.findings import Cause
from kernelsum.targets.target import Target
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog

_KEEP_ONE = "Uninstall all of these distributions, then install only one of them"


def explain(
    modified: Collection[str],
    target: Target,
    claimed: Catalog,
    hashed: Mapping[str, Hashed],
    is_anchored: bool,
) -> dict[str, tuple[Cause, str, str]]:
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
    found: dict[str, tuple[Cause, str, str]] = {}
    for path in modified:
        winners, losers = outcomes.get(path, (set(), set()))
        if not (winners and losers):
            continue
        message = f"holds the bytes of {titles[min(winners)]}"
        if mixed := [loser for loser in losers if beats[loser] & winners]:
            message += f", while other files that both own hold those of {titles[min(mixed)]}"
            found[path] = "mixed", message, f"{_KEEP_ONE}."
        else:
            remedy = f"{_KEEP_ONE}. If the one that won is the one you want, waive the cause overwritten."
            found[path] = "overwritten", f"{message}, which owns this path too", remedy
    return found
