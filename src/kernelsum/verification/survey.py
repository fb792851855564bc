"""List a target's tree, and give a status to each path for which no manifest has a digest."""

import codecs
from collections.abc import Iterator, Mapping, Set
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.formats import kernel_builder
from kernelsum.settings import Settings
from kernelsum.targets import exemptions
from kernelsum.targets.manifests import PlacedManifest, path_by_name
from kernelsum.targets.target import EXEMPT, UNLISTED, PathStatus, Rule, Target, apply_rules
from kernelsum.trees.base import Node, Tree
from kernelsum.verification.catalog import Catalog

_BYTECODE_CACHE = PathStatus("cache")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Survey(NamedTuple):
    """What is in a target's tree."""

    nodes: Mapping[str, Node]
    # What went wrong while the tree was listed, and the paths of an image that cannot be relied on.
    faults: tuple[Finding, ...]
    # The status of each path that has no digest, other than folders and faulty paths.
    statuses: Mapping[str, PathStatus]
    folder_links: exemptions.FolderLinks
    # An archive has no caches, since all that it holds gets installed.
    has_caches: bool


def survey(target: Target, catalog: Catalog, settings: Settings) -> Survey:
    """List the target, and apply the rules to the paths that have no digest.

    The rules that all targets share come before the target's own. Some of the shared rules apply only to
    paths that the target would report, so the target's answers are worked out first.
    """
    tree = target.tree
    listed = catalog.listed.keys()
    nodes, faults = target.scope.inventory(listed)
    undigested = _without_digest(nodes, catalog)
    scope_statuses = target.scope.statuses(undigested)

    manifest_files = exemptions.ManifestsAndSignatures(target, settings)
    shared_rules: list[Rule]
    if tree.container:
        # All that an archive holds gets installed, so nothing in it counts as a lock or a cache.
        empty_locks = {}
        shared_rules = [manifest_files]
    else:
        empty_locks = exemptions.find_empty_locks(tree, undigested, scope_statuses)
        shared_rules = [
            _CachesOfListedSources(listed),
            manifest_files,
            exemptions.EmptyLocks(empty_locks, listed, manifest_files.paths),
            _UnlistedCaches(scope_statuses),
        ]
        if not target.runtime:
            shared_rules.append(exemptions.git_pointer_file)
    if settings.is_anchored:
        shared_rules.append(partial(exemptions.conda_instructions, tree, catalog.manifests))
    decided = apply_rules(shared_rules, undigested)
    statuses = {path: decided.get(path, scope_status) for path, scope_status in scope_statuses.items()}

    if settings.image:
        from kernelsum.targets import runtimes

        faults = (*faults, *runtimes.find_faults(target, listed, nodes, statuses))

    folder_links = _find_folder_links(tree, undigested, statuses, listed, empty_locks, decided)
    return Survey(nodes, faults, statuses, folder_links, has_caches=not tree.container)


def find_loader_refusals(tree: Tree, catalog: Catalog, surveyed: Survey) -> list[Finding]:
    """Report what passes here in a variant, but makes the `kernels` loader refuse that variant."""
    formats_by_label = {placed.label: placed.manifest.format for placed in catalog.manifests}
    findings = []
    for placed in catalog.manifests:
        manifest = placed.manifest
        if manifest.format != "kernel-builder" or manifest.provenance.backend == "webgpu":
            continue
        # Metadata inside a wheel or another variant is not what the loader is pointed at.
        is_variant = not placed.listed_by or formats_by_label[catalog.package_of[placed.label]] == "checksums"
        if not (is_variant and placed.path and placed.files):
            continue
        for path, reason in _loader_refusals(tree, placed, catalog, surveyed):
            message = f"makes the kernels loader refuse the variant, because {reason}"
            findings.append(Finding("nonstandard", path, message, (placed.label,)))
    return findings


def _loader_refusals(
    tree: Tree, placed: PlacedManifest, catalog: Catalog, surveyed: Survey
) -> Iterator[tuple[str, str]]:
    """Yield each path on which the loader's view of a variant differs from the metadata, with the reason."""
    if placed.data.startswith(_BYTE_ORDER_MARKS):
        yield placed.label, "it starts with a byte order mark; save it as plain UTF-8"
    # The loader enters no link to a folder, and this listing does not either.
    walked = tree.list([placed.root], deep=True, skip=exemptions.SKIPPED_FOLDERS).nodes
    listed = {entry.path for entry in placed.files}
    for path in listed:
        # Nearly no path holds either word, and looking for them is much faster than the full test.
        may_be_skipped = "pyc" in path or kernel_builder.FILE_NAME in path
        if may_be_skipped and kernel_builder.loader_skips(paths.relative(path, placed.root)):
            yield path, "the digest lists it and the loader does not hash it; leave it out of the build"

    signatures = placed.own_and_signature_paths()
    for path in walked.keys() - listed:
        if not paths.is_under(path, placed.root):
            continue
        if walked[path] is Node.FOLDER_LINK and surveyed.nodes.get(path) is Node.FOLDER:
            yield path, "it is a link to a folder of listed files; replace it with a copy"
        is_listed_elsewhere = path in catalog.listed and path not in catalog.must_also_list
        passes = is_listed_elsewhere or surveyed.statuses.get(path) == EXEMPT
        if not passes or kernel_builder.loader_skips(paths.relative(path, placed.root)):
            continue
        if path in signatures:
            name = paths.base_name(path_by_name(tree, placed.root)) + path.removeprefix(signatures[0])
            yield path, f"the digest cannot list it; keep it beside the variant's folder, as {name}"
        else:
            yield path, "the digest does not list it; keep it out of the variant"

    if not placed.root and not tree.container:
        for path, node in tree.look(exemptions.SKIPPED_FOLDERS).items():
            if node is Node.FOLDER and tree.children(path):
                yield path, "the digest does not list its files; publish the variant without it"


def _without_digest(nodes: Mapping[str, Node], catalog: Catalog) -> dict[str, Node]:
    """Return the nodes that need a status. A folder needs none, and a faulty path has its finding."""
    undigested: dict[str, Node] = {}
    # `listed` maps a path to its algorithms, which are empty if the path is listed without a digest.
    for path in filterfalse(catalog.listed.get, nodes):
        node = nodes[path]
        if node is not Node.FOLDER and node is not Node.FAULTY:
            undigested[path] = node
    return undigested


class _CachesOfListedSources:
    """Sends a bytecode cache to the bytecode check, if a manifest lists the cache or its source."""

    def __init__(self, listed: Set[str]) -> None:
        self._listed = listed

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        answers = {}
        for path in _files_in_cache_folders(nodes):
            source = paths.source_of_cache(path)
            if source and (source in self._listed or path in self._listed):
                answers[path] = _BYTECODE_CACHE
        return answers


class _UnlistedCaches:
    """Recognises the caches among the files that the target would report.

    Python's caches go to the bytecode check. The caches of other tools cannot be checked.
    """

    def __init__(self, scope_statuses: Mapping[str, PathStatus]) -> None:
        self._scope_statuses = scope_statuses

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        answers = {}
        for path in _files_in_cache_folders(nodes):
            scope_status = self._scope_statuses[path]
            if not scope_status.fails_if_anchored:
                continue
            if paths.source_of_cache(path):
                if scope_status == UNLISTED:
                    answers[path] = _BYTECODE_CACHE
                continue
            tool = paths.tool_of_cache(path)
            if tool:
                message = f"is a cache of {tool}, which cannot be checked and is safe to delete"
                answers[path] = PathStatus("uncovered", message, group=".")
        return answers


def _files_in_cache_folders(nodes: Mapping[str, Node]) -> list[str]:
    """Return the regular files that may be caches. This is much faster than matching every path."""
    return [path for path, node in nodes.items() if paths.CACHE_FOLDER in path and node is Node.FILE]


def _find_folder_links(
    tree: Tree,
    nodes: Mapping[str, Node],
    statuses: Mapping[str, PathStatus],
    listed: Set[str],
    empty_locks: Mapping[str, str],
    shared_statuses: Mapping[str, PathStatus],
) -> exemptions.FolderLinks:
    """Find the unlisted links to folders of the tree, and list what lies behind the links."""
    destinations = {}
    for path, node in nodes.items():
        if node is not Node.FOLDER_LINK or path in listed or not statuses[path].fails_if_anchored:
            continue
        folder = tree.resolve(path)
        # A folder that ends in "." is the tree's root or lies above it, and so holds the link itself.
        if folder and not folder.endswith("."):
            destinations[path] = folder
    if not destinations:
        return exemptions.FolderLinks({}, {}, {}, frozenset())
    contents = tree.list(set(destinations.values()), deep=True).nodes
    locks = {lock: locked for lock, locked in empty_locks.items() if locked in destinations}
    harmless_files = {path for path, status in shared_statuses.items() if status == EXEMPT}
    return exemptions.FolderLinks(destinations, contents, locks, harmless_files)
