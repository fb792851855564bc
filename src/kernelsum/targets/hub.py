"""Recognise kernel repositories, and the Hugging Face caches that hold them.

A kernel repository keeps its variants in `build/`, with sources and documents around that. A cache keeps
each revision of a repository in `TYPE--ORG--NAME/snapshots/COMMIT/`, as links to blobs.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import paths, shell
from kernelsum.core.findings import AllowedReason, Finding, uncovered
from kernelsum.core.shell import Remedy
from kernelsum.formats import Candidate, kernel_builder
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Damage, PathStatus
from kernelsum.trees.base import FOLDERS, Node, Tree

# Where kernel-builder, and nix on its behalf, put the variants.
BUILD_FOLDERS = ("build", "result")
# The name of a repository's folder in a cache.
REPOSITORY_PATTERN = r"(?P<type>kernel|model|dataset|space)s--(?P<name>[^/]+)"

# The real path of a repository's `snapshots` folder, or of anything in that folder.
_IN_SNAPSHOTS = re.compile(
    rf"(?P<cache>.*)/{REPOSITORY_PATTERN}/snapshots(?:/(?P<commit>[^/]+)(?:/(?P<path>.*))?)?", re.S
)
# The folder names under which the loader looks for a variant. The loader accepts metadata that is not
# of the usual shape, so the name alone has to decide.
_VARIANT_NAME = re.compile(r"sdk(?:-.+)?|torch\d*-(?!ext$).+|(?:mlx|tvm)-.+", re.S)
# A repository's name that is safe to put into a command.
_SAFE_NAME = re.compile(r"\w[\w./-]*", re.A)
# What `kernels describe-api` fetches beside the metadata.
_SYMBOLS_FILE = "symbols.json"


class KernelRepositories(NamedTuple):
    """The kernel repositories in a tree."""

    roots: set[str]
    # Every folder that the loader could take for a variant, and broken links that may have been one.
    variants: set[str]


def find_repositories(
    nodes: Mapping[str, Node], packages: Sequence[PlacedManifest], known_roots: Iterable[str]
) -> KernelRepositories:
    """Find the repositories around the kernel packages, and all variants of those and of `known_roots`.

    `nodes` holds the paths that are no regular files, and lie outside every package and installation.
    """
    roots = set(known_roots)
    for placed in packages:
        if placed.manifest.format == "kernel-builder":
            root = repository_of(placed.root)
            if root is not None:
                roots.add(root)
    variant_nodes = (*FOLDERS, Node.BROKEN_LINK)
    variants = {
        path for path, node in nodes.items() if node in variant_nodes and repository_of(path) in roots
    }
    return KernelRepositories(roots, variants)


def repository_of(variant: str) -> str | None:
    """Return the root of the repository, if the folder `variant` lies where variants are built."""
    build_folder = paths.parent(variant)
    if paths.base_name(build_folder) in BUILD_FOLDERS:
        return paths.parent(build_folder)
    return None


def is_variant_name(folder: str) -> bool:
    """Tell whether the loader would look for a variant in a folder of this name."""
    return _VARIANT_NAME.fullmatch(paths.base_name(folder)) is not None


def metadata_of(variant: str) -> str:
    """Return the path of a variant's manifest."""
    return paths.join(variant, kernel_builder.FILE_NAME)


def is_repository_or_snapshot(link: str) -> bool:
    """Tell whether a link is named as a cache's repository or snapshot.

    People move large repositories to another disk, and link them back.
    """
    if re.fullmatch(REPOSITORY_PATTERN, paths.base_name(link)):
        return True
    return paths.base_name(paths.parent(link)) == "snapshots"


class HubCaches:
    """The Hugging Face caches that lie in a tree, or around it."""

    def __init__(self, tree: Tree, folders: Iterable[str]) -> None:
        self._real_root = tree.real("").rstrip("/")
        self._real_caches: set[str] = set()
        # The repositories whose `snapshots` folder is in the tree. There are none if the user named one
        # snapshot, which is then a folder like any other.
        self._repositories: set[str] = set()
        self.kernel_snapshots: set[str] = set()
        for folder in ("", *folders):
            # This test is much faster than the pattern, and rules out nearly every folder.
            if "--" in self._real_path(folder):
                self._add_folder(folder)

    def _add_folder(self, folder: str) -> None:
        """Note the cache, repository or snapshot that a folder's path reveals."""
        match = self._match_snapshots(folder)
        if match is None:
            return
        self._real_caches.add(match["cache"])
        if not match["commit"]:
            self._repositories.add(paths.parent(folder))
        elif match["type"] == "kernel" and match["path"] is None:
            self.kernel_snapshots.add(folder)

    def _real_path(self, path: str) -> str:
        return f"{self._real_root}/{path}" if path else self._real_root

    def _match_snapshots(self, path: str) -> re.Match[str] | None:
        return _IN_SNAPSHOTS.fullmatch(self._real_path(path))

    @property
    def is_empty(self) -> bool:
        """Tell whether no cache was found."""
        return not self._real_caches

    def path_in_cache(self, path: str) -> str | None:
        """Return a path as seen from the cache that holds it, or None if it lies in no cache."""
        real_path = self._real_path(path)
        cache = paths.nearest_enclosing(real_path, self._real_caches)
        if cache is None:
            return None
        return real_path[len(cache) + 1 :]

    def may_be_package(self, candidate: Candidate) -> bool:
        """Tell whether a manifest should be checked.

        In the snapshot of a model, dataset or space, only a kernel's metadata is checked.
        """
        if not self._repositories:
            return True
        match = self._match_snapshots(candidate.root)
        if match is None or match["type"] == "kernel":
            return True
        folder = match["path"] or ""
        is_variant = not folder or repository_of(folder) == "" or is_variant_name(folder)
        return candidate.format == "kernel-builder" and is_variant

    def folder_statuses(self, package_roots: Iterable[str]) -> dict[str, PathStatus]:
        """Return the status of the files that lie in a cache and in no package, by folder."""
        statuses = {}
        for repository in self._repositories:
            top = paths.parent(repository)
            # HF_HOME keeps the cache one level down.
            if paths.base_name(top) == "hub":
                top = paths.parent(top)
            message = "lies in a Hub cache, outside its repositories"
            statuses[top] = PathStatus("uncovered", message, group=top or ".")
        with_kernels = {paths.nearest_enclosing(root, self._repositories) for root in package_roots}
        for repository in self._repositories:
            # An anchored run allows unchecked files only in a repository that holds no kernel at all.
            reason: AllowedReason | None = None if repository in with_kernels else "other-repository"
            message = "lies in a snapshot that holds no kernel"
            statuses[repository] = PathStatus("uncovered", message, repository or ".", allowed_reason=reason)
        return statuses

    def unfetched_variants(
        self, nodes: Mapping[str, Node], packages: Sequence[PlacedManifest]
    ) -> dict[str, Finding]:
        """Return a finding for each cached variant of which no code was downloaded, by the variant's root."""
        if self.is_empty:
            return {}
        # For each variant, the files that only describe it. A variant is dropped when another file shows.
        descriptions = {}
        for placed in packages:
            is_kernel = placed.manifest.format == "kernel-builder"
            if is_kernel and placed.files and self._match_snapshots(placed.root):
                descriptions[placed.root] = {
                    *placed.own_and_signature_paths(),
                    paths.join(placed.root, _SYMBOLS_FILE),
                }
        for path, node in nodes.items():
            if not descriptions:
                break
            if node is Node.FOLDER:
                continue
            root = paths.nearest_enclosing(path, descriptions)
            if root is not None and path not in descriptions[root]:
                del descriptions[root]
        message = "is a variant of which only the description was fetched, so there is nothing to check"
        return {root: uncovered(root, message, "unverified") for root in descriptions}


def download_steps(tree: Tree, damage: Damage) -> list[Remedy]:
    """Return how to download again each damaged package that lies in a cache.

    The cache takes any blob that it has for intact, so only a forced download replaces one.
    """
    advice = "Download the variant again by force, since the cache keeps a blob that is damaged or cut off."
    steps = []
    for label in damage.by_package:
        match = _IN_SNAPSHOTS.fullmatch(tree.real(paths.parent(label)))
        if match is None or not match["commit"]:
            continue
        repository = match["name"].replace("--", "/")
        if not tree.locate("") or not _SAFE_NAME.fullmatch(repository):
            continue
        files = paths.join(match["path"] or "", "*")
        command = shell.command(
            "hf",
            "download",
            repository,
            f"--repo-type={match['type']}",
            f"--revision={match['commit']}",
            f"--include={files}",
            f"--cache-dir={match['cache']}",
            "--force-download",
        )
        steps.append(Remedy(advice, (command,), packages=(label,)))
    return steps
