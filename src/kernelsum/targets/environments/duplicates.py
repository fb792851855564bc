"""Report two versions of one distribution in a site, as an interrupted or forced install leaves them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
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
    groups = _group_duplicates(distributions)
    if not groups:
        return list(distributions), []
    hashed = _hash_listed_files(site, chain.from_iterable(groups), engine)
    by_info_path = {distribution.info_path: distribution for distribution in distributions}
    conflicts = []
    for versions in groups:
        mismatches = {version.record.label: _count_mismatches(version, hashed) for version in versions}
        versions.sort(key=_version_numbers, reverse=True)
        versions.sort(key=lambda version: mismatches[version.record.label])
        current = versions[0]
        current_paths = {entry.path for entry in current.rows_with_digests()}
        for version in versions[1:]:
            stale, record = version
            message = (
                f"is {stale.name} {stale.version}, which is installed beside {current.distribution.version}"
            )
            if mismatches[record.label] > mismatches[current.record.label]:
                message += f"; the files show that {stale.version} is the stale one"
                rows = [row for row in version.rows_with_digests() if row.path in hashed]
                left_behind = [row for row in rows if row.path not in current_paths]
                left_behind += _present_rows_without_digests(site, record)
                by_info_path[stale.info_path] = stale._replace(record=record._replace(files=left_behind))
            labels = (current.record.label, record.label)
            remedy = _removal(site, stale)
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


def _hash_listed_files(site: Site, versions: Iterable[_Version], engine: Engine) -> Mapping[str, Hashed]:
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


def _removal(site: Site, stale: Distribution) -> Remedy:
    """Return the remedy that deletes a stale dist-info. Its record may list anyone's files, so those stay."""
    advice = "Delete the stale dist-info. Then verify again, to see which files that version left behind."
    location = site.tree.locate(stale.info_path)
    if not location:
        return Remedy(advice)
    return Remedy(advice, (shell.removal(location, is_folder=True),))
