"""List a prefix as a baseline describes it, and report how the listing differs from a baseline.

This deals with all that a digest cannot show: names, links, execute bits and empty folders. Every path here
is relative to the prefix.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import Baseline
from kernelsum.core.shell import Remedy
from kernelsum.errors import TargetError
from kernelsum.targets.environments import layout
from kernelsum.trees.base import FOLDERS, Inventory, Node, Tree

RESTORE = Remedy(
    "Replace the environment with a fresh copy of the one that the baseline describes. "
    "If the change is meant, check the environment against its lock again and save a new baseline."
)


class PrefixListing(NamedTuple):
    """What lies under a prefix."""

    nodes: Mapping[str, Node]
    # The text of each symbolic link.
    links: Mapping[str, str]
    # Whether each regular file is executable. A file is left out if its tree records no permissions.
    is_executable: Mapping[str, bool]
    faults: Sequence[Finding]

    def empty_folders(self) -> set[str]:
        """Return the folders that hold nothing but bytecode. Python imports one as a namespace package."""
        lasting = [path for path in self.nodes if not self.is_cache_folder(path)]
        folders = {path for path in lasting if self.nodes[path] is Node.FOLDER}
        return folders.difference(map(paths.parent, lasting), self.links)

    def is_cache_folder(self, path: str) -> bool:
        return paths.is_cache_folder(path) and self.nodes[path] is Node.FOLDER and path not in self.links

    def is_cache(self, path: str) -> bool:
        return self.nodes[path] is Node.FILE and paths.match_cache(path) is not None

    def added_to(self, baseline: Baseline) -> set[str]:
        """Return the paths, apart from links, at which a baseline has neither a file nor a link."""
        return self.nodes.keys() - baseline.digests.keys() - self.links.keys() - baseline.links.keys()

    def without(self, left_out: Set[str]) -> PrefixListing:
        """Return the listing as if some paths, none of them a link, did not exist."""
        nodes = {path: node for path, node in self.nodes.items() if path not in left_out}
        is_executable = {path: value for path, value in self.is_executable.items() if path not in left_out}
        return PrefixListing(nodes, self.links, is_executable, self.faults)


def prefix_around(folder: Tree) -> Tree:
    """Return the folder that a baseline's paths are relative to. A site-packages stands for its prefix."""
    if folder.node("") not in FOLDERS:
        raise TargetError(f"the environment {folder.location} is not a folder; give its prefix")
    scheme = layout.Scheme(folder)
    if not scheme.to_prefix:
        return folder
    return folder.at(scheme.prefix)


def describe(prefix: Tree, inventory: Inventory) -> PrefixListing:
    """Add the links and the execute bits to an inventory of a prefix."""
    files = [path for path, node in inventory.nodes.items() if node is Node.FILE]
    is_executable = {
        path: status.is_executable
        for path, status in prefix.status(files).items()
        if status.is_executable is not None
    }
    return PrefixListing(inventory.nodes, prefix.links(inventory.nodes), is_executable, inventory.faults)


def real_faults(listing: PrefixListing, hashed_paths: Set[str]) -> list[Finding]:
    """Return the listing's faults. A link that is held only to its text need not lead anywhere."""
    unfollowed = listing.links.keys() - hashed_paths
    return [fault for fault in listing.faults if fault.kind != "unreadable" or fault.path not in unfollowed]


def differences(listing: PrefixListing, baseline: Baseline) -> list[Finding]:
    """Report every difference but those in a listed file's content or presence, and those in caches."""
    findings = real_faults(listing, baseline.digests.keys())
    findings += _link_differences(listing, baseline)
    findings += _mode_differences(listing, baseline)
    findings += _additions(listing, baseline)
    return findings


def _link_differences(listing: PrefixListing, baseline: Baseline) -> Iterator[Finding]:
    """Report the links that were added, changed, replaced or removed."""
    for path, actual in listing.links.items():
        expected = baseline.links.get(path)
        if expected is None and path in baseline.digests:
            yield _modified(path, f"is a link to {actual}, and the baseline has a regular file")
        elif expected is None:
            yield _unlisted(path, f"is a link to {actual} that the baseline does not have")
        elif expected != actual:
            yield _modified(path, f"is a link to {actual}, and in the baseline it leads to {expected}")
    for path, expected in baseline.links.items():
        if path in listing.links:
            continue
        if path in listing.nodes:
            yield _modified(
                path, f"is {listing.nodes[path].value}, and the baseline has a link to {expected}"
            )
        elif path not in baseline.digests:
            yield Finding("missing", path, f"is absent, and the baseline has a link to {expected}")


def _mode_differences(listing: PrefixListing, baseline: Baseline) -> Iterator[Finding]:
    """Report the listed files that have gained or lost their owner's execute bit."""
    for path, is_executable in listing.is_executable.items():
        if is_executable == (path in baseline.executables) or path not in baseline.digests:
            continue
        if is_executable:
            yield _modified(path, "is executable, and in the baseline it is not")
        # Python never makes a cache executable, so one that it has rewritten loses the bit.
        elif not listing.is_cache(path):
            message = "is not executable, and in the baseline it is"
            yield Finding("modified", path, message, cause="not-executable")


def _additions(listing: PrefixListing, baseline: Baseline) -> Iterator[Finding]:
    """Report the files and the empty folders that the baseline does not have."""
    for path in listing.added_to(baseline):
        node = listing.nodes[path]
        if node is Node.FILE and not listing.is_cache(path):
            yield _added_file(path)
        elif node is Node.SPECIAL and path not in baseline.special_files:
            yield _unlisted(path, f"is {node.value} that the baseline does not have")

    empty_folders = listing.empty_folders() - baseline.empty_folders
    if empty_folders:
        # Where a folder has lost its content, that content is reported.
        known = {*baseline.digests, *baseline.links, *baseline.empty_folders, *baseline.special_files}
        for path in empty_folders - known - paths.folders_above(known):
            yield _unlisted(path, "is an empty folder that the baseline does not have")


def _added_file(path: str) -> Finding:
    """Report a file that the baseline does not have. A tool's cache holds code, so it fails like any file."""
    tool = paths.tool_of_cache(path)
    if tool is None:
        return _unlisted(path, "is not in the baseline")
    advice = f"Delete the caches of {tool}, which is safe."
    if tool == "numba":
        advice += " Set NUMBA_CACHE_DIR to a folder outside the environment, so that they do not come back."
    message = f"is a cache of {tool} that the baseline does not have"
    return Finding("unlisted", path, message, remedy=Remedy(advice))


def _modified(path: str, message: str) -> Finding:
    return Finding("modified", path, message)


def _unlisted(path: str, message: str) -> Finding:
    return Finding("unlisted", path, message, remedy=RESTORE)
