"""Record what a run saw of an environment, for `--save-baseline`.

A file that the run hashed is listed with the run's own digest. All else is read before the run and again
after it, and must not have changed, so that nothing goes in that the run did not judge.
"""

import os
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import Finding, fails, unreadable
from kernelsum.core.manifest import SIGNATURE_SUFFIXES, Baseline, BaselineDistribution
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats import baseline as baseline_format
from kernelsum.formats import conda, record
from kernelsum.formats.baseline import ALGORITHM
from kernelsum.settings import Settings
from kernelsum.targets.environments import prefix
from kernelsum.targets.environments.prefix import PrefixListing
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import EXEMPT, Context, PathStatus, Target
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.folder import real_file_path
from kernelsum.verification.results import Recording, TargetResult
from kernelsum.verification.saving import would_destroy


class _Snapshot(NamedTuple):
    """A listing of the prefix, with the digests of the files that the run does not hash."""

    listing: PrefixListing
    digests: Mapping[str, bytes]
    faults: Sequence[Finding]

    def lasting_state(self) -> dict[str, object]:
        """Describe each path, except the caches, which any Python may write at any time."""
        listing = self.listing
        state: dict[str, object] = {}
        for path, node in listing.nodes.items():
            is_cache = listing.is_cache(path) and path not in listing.links
            if not is_cache and not listing.is_cache_folder(path):
                is_executable = listing.is_executable.get(path)
                state[path] = (node, listing.links.get(path), is_executable, self.digests.get(path))
        return state


class Recorder:
    """The observer of one environment's check. Make it before the check, and finish it afterwards."""

    def __init__(self, targets: Sequence[Target], context: Context) -> None:
        self._context = context
        self._targets = [target for target in targets if target.prefix_tree]
        tree = _only_prefix(targets)
        self._tree = tree
        self._own_files = _own_files(tree, context.settings)
        self._sites = _locate_sites(tree, self._targets)
        # The paths that the manifests list, and those of them that the run will hash with sha256.
        self._listed: set[str] = set()
        self._hashed_by_run: set[str] = set()
        for target in self._targets:
            for placed in target.outermost:
                self._note_entries(target, placed)
        if self._own_files & self._listed:
            raise would_destroy(str(context.settings.save_baseline), "is a file that a manifest lists")
        self._before = self._take_snapshot()

    def prepare(self, target: Target) -> Target:
        """Return a target that judges every cache, and overlooks the baseline that is to be replaced."""
        site = target.tree.real("")
        own_paths = {paths.path_from(site, f"{self._tree.real('')}/{path}") for path in self._own_files}
        scope = target.scope.with_first_rule(_ExemptFiles(own_paths)).with_first_rule(_all_caches)
        return target._replace(scope=scope)

    def finish(self, results: Sequence[TargetResult]) -> Recording | None:
        """Return the baseline, or None if the check has failed.

        Raise TargetError if a file cannot be read, or has changed meanwhile.
        """
        for result in results:
            if any(fails(finding, self._context.settings.strict) for finding in result.findings):
                return None
        listing = self._before.listing
        self._require_steady()
        file_digests = dict(self._before.digests)
        for result in results:
            file_digests.update(self._digests_from_run(result))
        for path in self._hashed_by_run - file_digests.keys():
            if listing.nodes.get(path) is Node.FILE and not listing.is_cache(path):
                raise self._cannot_save(f"{path} could not be read during the check")
        waived_caches = self._caches_waived_earlier(file_digests)
        for result in results:
            for path, (digest, is_waived) in self._judged_caches(result, file_digests).items():
                file_digests[path] = digest
                waived_caches.discard(path)
                if is_waived:
                    waived_caches.add(path)

        special_files = {path for path, node in listing.nodes.items() if node is Node.SPECIAL}
        runtime = self._targets[0].runtime
        baseline = Baseline(
            version=baseline_format.VERSION,
            python=runtime.version if runtime else None,
            digests=file_digests,
            links=listing.links,
            executables={path for path in file_digests if listing.is_executable.get(path)},
            empty_folders=self._empty_folders(),
            special_files=special_files - listing.links.keys(),
            waived_caches=waived_caches,
            distributions=self._distributions({*file_digests, *listing.links}),
        )
        unrecorded = sorted(path for path in self._before.digests if not _is_installers_note(path))
        caches_left_out = list(filter(listing.is_cache, listing.nodes.keys() - file_digests.keys()))
        return Recording(baseline, unrecorded, len(caches_left_out))

    def _in_prefix(self, site_real: str, site_path: str) -> str | None:
        """Return a target's path as the baseline names it, or None if it lies outside the prefix."""
        site = self._sites.get(site_real)
        if site is None or paths.is_absolute(site_path):
            return None
        if not site_path.startswith("../"):
            return paths.join(site, site_path)
        path = paths.path_from(self._tree.real(""), f"{site_real}/{site_path}")
        return None if paths.escapes(path) else path

    def _note_entries(self, target: Target, placed: PlacedManifest) -> None:
        """Remember which paths of the prefix a manifest lists, and which of those the run will hash."""
        site_real = target.tree.real("")
        for entry in placed.files:
            path = self._in_prefix(site_real, entry.path)
            if path:
                self._listed.add(path)
                if entry.algorithm == ALGORITHM:
                    self._hashed_by_run.add(path)

    def _take_snapshot(self) -> _Snapshot:
        """List the prefix, and hash the files that the run does not."""
        # A folder on disk remembers its listings, so each snapshot needs a tree of its own.
        tree = self._tree.at("")
        inventory = tree.list(["", *self._sites.values()], deep=True, also=self._listed)
        listing = prefix.describe(tree, inventory)
        listing = listing.without(self._own_files - listing.links.keys())
        plan = {path: (ALGORITHM,) for path in listing.nodes if self._needs_hashing(path, listing)}
        measured = tree.measure(plan, self._context.engine)
        faults = prefix.real_faults(listing, self._hashed_by_run)
        faults += [unreadable(path, error) for path, error in measured.errors.items()]
        return _Snapshot(listing, measured.hashed.by_algorithm.get(ALGORITHM, {}), faults)

    def _needs_hashing(self, path: str, listing: PrefixListing) -> bool:
        """Tell whether the baseline needs a digest for a path, and the run will not compute one."""
        if listing.nodes[path] is not Node.FILE or path in self._hashed_by_run or listing.is_cache(path):
            return False
        if path not in listing.links or path in self._listed:
            return True
        # Python imports what a link in a site leads to. Another link, such as bin/python, has only its text.
        return any(paths.is_under(path, site) for site in self._sites.values() if site)

    def _require_steady(self) -> None:
        """Refuse a prefix that cannot be read whole, or is no longer as it was before the check."""
        for fault in self._before.faults:
            if fault.kind == "unreadable":
                raise self._cannot_save(f"{fault.path} {fault.message}")
        before = self._before.lasting_state()
        after = self._take_snapshot().lasting_state()
        if before != after:
            changed = min(
                path for path in before.keys() | after.keys() if before.get(path) != after.get(path)
            )
            raise self._cannot_save(
                f"{changed} changed during the check; stop what writes there, and try again"
            )

    def _cannot_save(self, reason: str) -> TargetError:
        return TargetError(f"no baseline of {self._tree.location} was saved, because {reason}")

    def _digests_from_run(self, result: TargetResult) -> dict[str, bytes]:
        """Return the digests that the run computed. A cache counts only if it had its listed digest."""
        files, listing = result.files, self._before.listing
        run_digests = {}
        for site_path, digest in files.hashed.by_algorithm.get(ALGORITHM, {}).items():
            path = self._in_prefix(files.root, site_path)
            if path is None or listing.nodes.get(path) is not Node.FILE:
                continue
            is_proven = site_path in files.listed and site_path not in files.unproven
            if is_proven or not listing.is_cache(path):
                run_digests[path] = digest
        return run_digests

    def _judged_caches(
        self, result: TargetResult, file_digests: Mapping[str, bytes]
    ) -> dict[str, tuple[bytes, bool]]:
        """Map each cache that may be vouched for to its digest, and to whether it was waived.

        Such a cache was compared with the very source that the baseline lists.
        """
        waived = {finding.path for finding in result.findings if finding.kind == "bytecode"}
        caches = {}
        for site_path, compared in result.compared_caches.items():
            path = self._in_prefix(result.files.root, site_path)
            source = self._in_prefix(result.files.root, compared.source)
            if path is None or path not in self._before.listing.nodes:
                continue
            if source is None or file_digests.get(source) != compared.source_digest:
                continue
            if compared.is_same or site_path in waived:
                caches[path] = (compared.digest, not compared.is_same)
        return caches

    def _caches_waived_earlier(self, file_digests: Mapping[str, bytes]) -> set[str]:
        """Return the caches that are still as they were when the run's own baseline waived them."""
        for placed in self._targets[0].outermost:
            earlier = placed.manifest.baseline
            if earlier:
                return {path for path in earlier.waived_caches if path in file_digests}
        return set()

    def _empty_folders(self) -> set[str]:
        """Return the empty folders. The baseline's own folder is one, if it is yet to be made."""
        listing = self._before.listing
        own_folders = set(map(paths.parent, self._own_files)) - {""}
        return listing.empty_folders() | (own_folders - listing.nodes.keys())

    def _distributions(self, recorded: Set[str]) -> list[BaselineDistribution]:
        """Divide the recorded paths between the distributions, as the manifests of the run did."""
        companions = _companions(recorded)
        distributions = []
        for target in self._targets:
            site_real = target.tree.real("")
            for placed in target.outermost:
                provenance = placed.manifest.provenance
                label = self._in_prefix(site_real, placed.label)
                if not provenance.name or label is None or site_real not in self._sites:
                    continue
                entry_paths = [self._in_prefix(site_real, entry.path) for entry in placed.files]
                listed = {label, *filter(None, entry_paths)}
                owned = listed & recorded
                for path in (*listed, paths.parent(label)):
                    owned.update(companions.get(path, ()))
                site = self._sites[site_real]
                distributions.append(
                    BaselineDistribution(provenance.name, provenance.version or "", site, label, owned)
                )
        return distributions


def _all_caches(nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
    """Send every cache to the bytecode check, even if no record owns its source. A node would have to."""
    files = [path for path, node in nodes.items() if node is Node.FILE]
    return dict.fromkeys(filter(paths.match_cache, files), PathStatus("cache"))


class _ExemptFiles:
    """The rule that exempts the regular files at some paths."""

    def __init__(self, file_paths: Set[str]) -> None:
        self._paths = file_paths

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: EXEMPT for path in self._paths if nodes.get(path) is Node.FILE}


def _only_prefix(targets: Sequence[Target]) -> Tree:
    """Return the prefix that the targets share. Raise UsageError if they lie in several."""
    prefixes = {target.prefix_tree.real(""): target.prefix_tree for target in targets if target.prefix_tree}
    if len(prefixes) != 1:
        raise UsageError("a baseline describes one environment; choose it with --env")
    (tree,) = prefixes.values()
    return tree


def _own_files(tree: Tree, settings: Settings) -> set[str]:
    """Return the paths of the baseline and its signatures, if they lie in the prefix."""
    if tree.store:
        return set()
    path = paths.path_from(tree.real(""), real_file_path(str(settings.save_baseline)))
    if paths.escapes(path):
        return set()
    return {path, *(path + suffix for suffix in SIGNATURE_SUFFIXES)}


def _locate_sites(tree: Tree, targets: Sequence[Target]) -> dict[str, str]:
    """Map the real path of each target's root to its path in the prefix, which may lead through a link."""
    sites = {}
    for target in targets:
        site_real = target.tree.real("")
        path = paths.path_from(tree.real(""), site_real)
        if paths.escapes(path):
            # The site lies behind a link that leaves the prefix. Its location still has the link's name.
            relative = os.path.relpath(target.tree.location, tree.location)
            path = paths.from_native(relative).replace(os.sep, "/")
        sites[site_real] = "" if path == "." else path
    return sites


def _companions(recorded: Set[str]) -> dict[str, list[str]]:
    """Map each source to its caches, and each dist-info to its files. A record need not list these."""
    companions: dict[str, list[str]] = {}
    for path in recorded:
        folder = paths.parent(path)
        key = folder if folder.endswith(record.FOLDER_SUFFIX) else paths.source_of_cache(path)
        if key:
            companions.setdefault(key, []).append(path)
    return companions


def _is_installers_note(path: str) -> bool:
    """Tell whether a file is an installer's own account of a package, which is not worth showing."""
    folder = paths.parent(path)
    return folder.endswith(record.FOLDER_SUFFIX) or folder == conda.META_FOLDER
