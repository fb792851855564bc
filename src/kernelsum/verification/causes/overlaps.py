"""Explain the files of an installation that several distributions own."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from kernelsum.core import paths
from kernelsum.core.digests import Hashed
from kernelsum.core.findings import Cause
from kernelsum.core.shell import Remedy
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Target
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.causes.explanation import Explanation, release_name

_KEEP_ONE = "Uninstall all of these distributions, then install only one of them."
_KEEP_THE_WINNER = "If the one that won is the one you want, waive the cause overwritten."
_KEEP_BOTH = (
    "These distributions are different projects that ship a file at the same path, so reinstalling will not "
    "help. Tell their publishers, and waive the cause {cause} for that path if nothing needs the lost file."
)


def explain_overlaps(
    modified: Collection[str],
    target: Target,
    claimed: Catalog,
    hashed: Mapping[str, Hashed],
    is_anchored: bool,
) -> dict[str, Explanation]:
    """Explain the files of an installation that hold the bytes of another distribution with the same path."""
    if not target.runtime:
        return {}
    overlaps = _Overlaps(_possible_owners(target, claimed, is_anchored), hashed)
    explanations = {}
    for path in modified:
        explanation = overlaps.explain(path)
        if explanation:
            explanations[path] = explanation
    return explanations


def _possible_owners(target: Target, claimed: Catalog, is_anchored: bool) -> list[PlacedManifest]:
    """Return the distributions whose records may explain an overlap. A baseline is no distribution."""
    records = [placed for placed in claimed.manifests if _is_record(placed)]
    if is_anchored:
        # A cause can be waived, so only an authenticated record may supply one.
        return [placed for placed in records if placed.label in claimed.signers]
    releases = set(map(release_name, records))
    neighbours = [placed for placed in target.neighbours() if release_name(placed) not in releases]
    return records + neighbours


def _is_record(placed: PlacedManifest) -> bool:
    return placed.manifest.rules.describes_a_release and not placed.listed_by


class _Overlaps:
    """The paths that several distributions own. A distribution wins a path if the file has its bytes."""

    def __init__(self, owners: Sequence[PlacedManifest], hashed: Mapping[str, Hashed]) -> None:
        self._owners = {placed.label: placed for placed in owners}
        # Whether a winner and a loser are builds of one project. They may share thousands of paths.
        self._are_alternatives: dict[tuple[str, str], bool] = {}
        self._winners: dict[str, set[str]] = {}
        self._losers: dict[str, set[str]] = {}
        # For each distribution, the distributions that lost some path to it.
        self._beaten_by: dict[str, set[str]] = defaultdict(set)
        for path, claims in compare.claims_on(owners, hashed).items():
            if len(claims) < 2:
                continue
            winners = {claim.manifest for claim in claims if compare.proves(claim.entry, hashed[path])}
            losers = {claim.manifest for claim in claims if claim.entry.digest} - winners
            self._winners[path] = winners
            self._losers[path] = losers
            for winner in winners:
                self._beaten_by[winner].update(losers)

    def explain(self, path: str) -> Explanation | None:
        """Return `mixed` if a loser of this path beat its winner elsewhere, and otherwise `overwritten`."""
        winners, losers = self._winners.get(path), self._losers.get(path)
        if not winners or not losers:
            return None
        winner = min(winners)
        message = f"holds the bytes of {release_name(self._owners[winner])}"
        winners_elsewhere = [loser for loser in losers if self._beaten_by[loser] & winners]
        if winners_elsewhere:
            other = release_name(self._owners[min(winners_elsewhere)])
            message += f", while other files that both own hold those of {other}"
            cause: Cause = "mixed"
            advice = _KEEP_ONE
        else:
            message += ", which owns this path too"
            cause = "overwritten"
            advice = f"{_KEEP_ONE} {_KEEP_THE_WINNER}"
        if not any(self._is_alternative(winner, loser) for loser in losers):
            advice = _KEEP_BOTH.format(cause=cause)
        return Explanation(cause, message, Remedy(advice))

    def _is_alternative(self, winner: str, loser: str) -> bool:
        if (winner, loser) not in self._are_alternatives:
            verdict = _are_builds_of_one_project(self._owners[winner], self._owners[loser])
            self._are_alternatives[winner, loser] = verdict
        return self._are_alternatives[winner, loser]


def _are_builds_of_one_project(first: PlacedManifest, second: PlacedManifest) -> bool:
    """Tell whether one distribution can stand in for the other, as a GPU build can for a CPU build.

    The smaller one then has no top-level package of its own, and shares at least half of its files.
    Unrelated projects share only a stray file, such as tests/conftest.py or a namespace's __init__.py.
    """
    smaller, larger = sorted([_package_files(first), _package_files(second)], key=len)
    has_own_package = bool(_top_level_names(smaller) - _top_level_names(larger))
    return not has_own_package and 2 * len(smaller & larger) >= len(smaller)


def _package_files(record: PlacedManifest) -> set[str]:
    """Return the paths in a record that are neither caches nor named after the distribution.

    A top-level folder with a dot in its name is one such as NAME.dist-info or NAME.libs.
    """
    files = set()
    for entry in record.files:
        top_folder, separator, _ = entry.path.partition("/")
        is_named_after_distribution = bool(separator) and "." in top_folder.strip(".")
        if not is_named_after_distribution and not paths.match_cache(entry.path):
            files.add(entry.path)
    return files


def _top_level_names(files: set[str]) -> set[str]:
    return {path.partition("/")[0] for path in files} - {".."}
