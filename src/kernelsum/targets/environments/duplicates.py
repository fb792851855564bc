"""Report two versions of one distribution in a site, as an interrupted or forced install leaves them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import digests, shell
from kernelsum.core.digests import Hashed
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.formats.record import canonical_name
from kernelsum.hashing.engine import Engine
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.manifests import PlacedManifest


class _Version(NamedTuple):
    """One of several installed versions of a distribution."""

    distribution: Distribution
    record: PlacedManifest

    def rows_with_digests(self) -> list[FileDigest]:
        return [entry for entry in self.record.files if entry.algorithm in digests.STRONG]


def find_duplicate_versions(
    site: Site, distributions: Sequence[Distribution], engine: Engine
) -> tuple[list[Distribution], list[Finding]]:
    """Return the distributions, and a conflict for each version that lies beside the current one.

    The current version is the one that the files match best, or else the highest. The record of a version
    that the files show to be stale keeps only its rows for the files that it left behind.
    """
    by_info_path = {distribution.info_path: distribution for distribution in distributions}
    conflicts = []
    for versions in _group_duplicates(distributions):
        hashed = _hash_listed_files(site, versions, engine)
        mismatches = {version.record.label: _count_mismatches(version, hashed) for version in versions}
        versions.sort(key=_version_numbers, reverse=True)
        versions.sort(key=lambda version: mismatches[version.record.label])
        labels = tuple(version.record.label for version in versions)
        current = versions[0]
        current_paths = {entry.path for entry in current.rows_with_digests()}
        for stale, record in versions[1:]:
            left_behind = [
                row for row in record.files if row.path in hashed and row.path not in current_paths
            ]
            message = (
                f"is {stale.name} {stale.version}, which is installed beside {current.distribution.version}"
            )
            if mismatches[record.label] > mismatches[current.record.label]:
                message += f"; the files show that {stale.version} is the stale one"
                rows = left_behind + _present_rows_without_digests(site, record)
                by_info_path[stale.info_path] = stale._replace(record=record._replace(files=rows))
            remedy = _removal(site, stale, left_behind)
            conflicts.append(Finding("conflict", stale.info_path, message, labels, remedy=remedy))
    return list(by_info_path.values()), conflicts


def _group_duplicates(distributions: Sequence[Distribution]) -> list[list[_Version]]:
    """Return the versions of each name that is installed more than once."""
    by_name: dict[str, list[_Version]] = defaultdict(list)
    for distribution in distributions:
        record = distribution.record
        if record and record.manifest.has_digests and not distribution.is_conda:
            by_name[canonical_name(distribution.name)].append(_Version(distribution, record))
    return [versions for versions in by_name.values() if len(versions) > 1]


def _hash_listed_files(site: Site, versions: Sequence[_Version], engine: Engine) -> Mapping[str, Hashed]:
    rows = []
    for version in versions:
        rows += version.rows_with_digests()
    algorithms = tuple({str(entry.algorithm) for entry in rows})
    present = site.tree.status(entry.path for entry in rows)
    return site.tree.measure(dict.fromkeys(present, algorithms), engine).hashed


def _count_mismatches(version: _Version, hashed: Mapping[str, Hashed]) -> int:
    """Count the rows of a version whose files are absent or different."""
    count = 0
    for entry in version.rows_with_digests():
        if entry.path not in hashed or hashed[entry.path].digests[str(entry.algorithm)] != entry.digest:
            count += 1
    return count


def _version_numbers(version: _Version) -> list[tuple[int, str]]:
    """Return a key that sorts versions by their numbers, which may be too long for `int`."""
    numbers = re.findall(r"\d+", version.distribution.version or "")
    return [(len(number), number) for number in numbers]


def _present_rows_without_digests(site: Site, record: PlacedManifest) -> list[FileDigest]:
    rows = [entry for entry in record.files if entry.algorithm not in digests.STRONG]
    present = site.tree.look(entry.path for entry in rows)
    return [entry for entry in rows if entry.path in present]


def _removal(site: Site, stale: Distribution, left_behind: Sequence[FileDigest]) -> Remedy:
    """Return the remedy that deletes a stale dist-info, and its files that no other record lists."""
    listed_by_others: set[str] = set()
    for other in site.distributions():
        if other.record and other.info_path != stale.info_path:
            listed_by_others.update(entry.path for entry in other.record.files)
    to_remove = [stale.info_path]
    for entry in left_behind:
        if entry.path not in listed_by_others and not entry.path.startswith(f"{stale.info_path}/"):
            to_remove.append(entry.path)
    locations = filter(None, map(site.tree.locate, to_remove))
    commands = tuple(shell.removal(location, is_folder=True) for location in locations)
    # The target chose the version, and backticks in a remedy mark a command.
    advice = f"Remove what is left of version {stale.version}.".replace("`", "'")
    return Remedy(advice, commands)
