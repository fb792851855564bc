"""What a run's locks say of an installed distribution, and which locked packages must be installed."""

import glob
import os
import shlex
from collections import defaultdict
from collections.abc import Sequence

from kernelsum.core.findings import Cause, Finding
from kernelsum.core.shell import Remedy
from kernelsum.formats.json_document import value_at
from kernelsum.formats.record import canonical_name
from kernelsum.locks.model import Lock, LockedPackage, SourceKind, local_path
from kernelsum.targets.environments import platforms
from kernelsum.targets.environments.site import Distribution, Site

_INSTALL_AGAIN = Remedy("Install the environment from the lock again, or update the lock.")
_PIN_OR_WAIVE = Remedy("Install it from a wheel that is in --wheels and has a --pin, or waive it.")
_PIN_OR_ALLOW = Remedy(
    "Install it from a wheel that is in --wheels and has a --pin, or hold it only to its own RECORD "
    "with --allow built-from-source."
)
_INSTALL_OR_ALLOW = Remedy("Install a built wheel with a --pin, or accept it with --allow editable.")
_SOURCES = {"sdist": "an sdist", "repository": "a repository", "folder": "a folder"}


class LockedPackages:
    """The entries of all of a run's locks, by name."""

    def __init__(self, locks: Sequence[Lock]) -> None:
        self._by_name: dict[str, list[LockedPackage]] = defaultdict(list)
        self._unnamed_folders: set[str] = set()
        algorithms: set[str] = set()
        for lock in locks:
            self._unnamed_folders.update(lock.unnamed_folders)
            for package in lock.packages:
                self._by_name[package.name].append(package)
                algorithms.update(algorithm for algorithm, _ in package.hashes)
        # The algorithms of all the hashes, in a fixed order.
        self.algorithms = tuple(sorted(algorithms))

    def entries_for(self, distribution: Distribution) -> list[LockedPackage]:
        """Return the entries that have a distribution's name and allow its version."""
        entries = self._by_name.get(canonical_name(distribution.name), [])
        return [entry for entry in entries if entry.allows_version(distribution.version or "")]

    def report_unlocked(self, distribution: Distribution) -> Finding | None:
        """Say why no locked wheel can vouch for a distribution, or return None if one can."""
        entries = self.entries_for(distribution)
        if not entries:
            return self._report_without_entry(distribution)
        sources = self._sources_without_wheel(entries)
        if distribution.is_editable:
            if "folder" in sources:
                return report_built(distribution, "folder")
            message = "is an editable install, and the lock says to install it from elsewhere"
            return _unlocked(distribution, message, _INSTALL_AGAIN)
        if any(entry.hashes for entry in entries):
            return None
        if sources:
            return report_built(distribution, sources[0])
        return _unlocked(distribution, "is locked without the hash of a wheel", _PIN_OR_WAIVE)

    def _sources_without_wheel(self, entries: Sequence[LockedPackage]) -> list[SourceKind]:
        """Return what the entries of one distribution are built from, or nothing if it has a locked wheel.

        An entry without a version allows any, so it counts only if no version has a wheel. Otherwise, to
        rename a dist-info folder would be enough to escape the comparison with the wheel.
        """
        if any(entry.wheels for entry in entries):
            return []
        if any(entry.wheels for entry in self._by_name[entries[0].name]):
            entries = [entry for entry in entries if entry.version]
        return [entry.source for entry in entries if entry.source]

    def _report_without_entry(self, distribution: Distribution) -> Finding:
        """Report a distribution that the locks do not name, or name only at other versions."""
        entries = self._by_name.get(canonical_name(distribution.name))
        if entries:
            locked_versions = " or ".join(sorted({str(entry.version) for entry in entries}))
            message = f"is version {distribution.version}, and the lock has {locked_versions}"
            return _unlocked(distribution, message, _INSTALL_AGAIN, "other-version")
        if self._came_from_an_unnamed_folder(distribution):
            return report_built(distribution, "folder")
        remedy = _remedy_for_own_project(distribution) if distribution.is_editable else _INSTALL_AGAIN
        return _unlocked(distribution, "is installed, and is not in the lock", remedy)

    def _came_from_an_unnamed_folder(self, distribution: Distribution) -> bool:
        """Tell whether a distribution says that it was built from a folder that a lock gives no name."""
        url = value_at(distribution.direct_url, "url")
        if not self._unnamed_folders or not isinstance(url, str) or not url.startswith("file:"):
            return False
        return os.path.normpath(local_path(url)) in self._unnamed_folders


def _remedy_for_own_project(distribution: Distribution) -> Remedy:
    """Return the remedy for an editable install that no lock has. Many locks leave out their own project."""
    waiver = shlex.quote(f"unlocked:{glob.escape(distribution.info_path)}")
    return Remedy(
        f"If it is your own project, accept it with --allow {waiver}. Otherwise, install the environment "
        "from the lock again."
    )


def report_built(distribution: Distribution, source: SourceKind) -> Finding:
    """Report a distribution of which the lock has only the source."""
    if distribution.is_editable:
        message = "is an editable install, so the lock has no wheel to check it against"
        return _unlocked(distribution, message, _INSTALL_OR_ALLOW, "editable")
    message = f"is built from {_SOURCES[source]}, so the lock has no wheel to check it against"
    return _unlocked(distribution, message, _PIN_OR_ALLOW, "built-from-source")


def _unlocked(
    distribution: Distribution, message: str, remedy: Remedy, cause: Cause | None = None
) -> Finding:
    labels = distribution.record_labels
    return Finding("unlocked", distribution.info_path, message, labels, cause=cause, remedy=remedy)


def report_not_installed(locks: Sequence[Lock], sites: Sequence[Site]) -> list[Finding]:
    """Report each package that no site has, and that a lock requires on the platform of every site."""
    # packaging's markers are slow to import, but whoever has read a lock has paid for that.
    from kernelsum.locks import markers

    site_values = [platforms.platform_of(site).marker_values() for site in sites]
    absent = {}
    for lock in locks:
        groups = {"dependency_groups": [lock.default_groups]}
        possible = [{**values, **groups} for values in site_values]
        for package in lock.packages:
            if not package.is_required or any(package.name in site.names for site in sites):
                continue
            if all(markers.surely_holds(package.marker, values) for values in possible):
                absent[package.name] = package
    remedy = Remedy("Install the environment from the lock again.")
    findings = []
    for name, package in absent.items():
        release = "-".join(filter(None, (name, package.version)))
        message = "is locked, and is not installed"
        findings.append(Finding("missing", f"{release}.dist-info", message, remedy=remedy))
    return findings
