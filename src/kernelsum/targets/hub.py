"""Kernel repositories: build variants, with sources and documents around them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import paths, shell
from kernelsum.core.findings import Finding, uncovered
from kernelsum.core.shell import Remedy
from kernelsum.formats import Candidate, kernel_builder
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import DamageByPackage, PathStatus
from kernelsum.trees.base import FOLDERS, Node, Tree

# Where kernel-builder, and nix on its behalf, put the variants.
BUILD_FOLDERS = ("build", "result")

# The names under which the loader looks for a variant. It takes more than JSON of the usual shape.
_VARIANT_NAME = re.compile(r"sdk(?:-.+)?|torch\d*-(?!ext$).+|(?:mlx|tvm)-.+", re.S)


class Repositories(NamedTuple):
    tops: set[str]
    # Every folder that the loader could take for a variant, and broken links that may have been one.
    variants: set[str]


def is_variant_name(folder: str) -> bool:
    return _VARIANT_NAME.fullmatch(paths.base_name(folder)) is not None


def repository_of(variant: str) -> str | None:
    """The repository, if the folder lies where variants are built."""
    above, _, build = paths.parent(variant).rpartition("/")
    return above if build in BUILD_FOLDERS else None


def find_repositories(
    nodes: Mapping[str, Node], packages: Sequence[PlacedManifest], known_tops: Iterable[str]
) -> Repositories:
    """`nodes` are the paths that are no regular files and lie outside every package and site-packages."""
    kernels = (placed.root for placed in packages if placed.manifest.format == "kernel-builder")
    tops = {top for root in kernels if (top := repository_of(root)) is not None}.union(known_tops)
    built = (*FOLDERS, Node.BROKEN_LINK)
    return Repositories(
        tops, {path for path, node in nodes.items() if node in built and repository_of(path) in tops}
    )


def metadata_of(variant: str) -> str:
    return paths.join(variant, kernel_builder.FILE_NAME)


# The Hugging Face cache: `TYPE--ORG--NAME/snapshots/COMMIT/...`.


_REPOSITORY = r"(?P<type>kernel|model|dataset|space)s--(?P<name>[^/]+)"
_SNAPSHOTS = re.compile(
    rf"(?P<cache>.*)/{_REPOSITORY}/snapshots(?:/(?P<commit>[^/]+)(?:/(?P<path>.*))?)?", re.S
)
_HEX = r"[0-9a-f]{1,64}"
_BLOBS = rf"blobs/(?:{_HEX}/)*{_HEX}(?:\.[0-9a-f]+)?(?:\.incomplete|\.lock|\.refs)?"
# As seen from the cache. The loader reads none of it as code, but for the blobs that snapshots link to.
_BOOKKEEPING = re.compile(
    rf"{_REPOSITORY}/(?:{_BLOBS}|refs/.+|\.no_exist/.+|trees/{_HEX}\.json)"
    rf"|{_BLOBS}|blobs/\.[\w.-]+|\.locks/.+|\.verified-kernels/.+|CACHEDIR\.TAG|version\w*\.txt",
    re.S,
)
# What `kernels describe-api` fetches beside the metadata.
_SYMBOLS = "symbols.json"
_SAFE_NAME = re.compile(r"\w[\w./-]*", re.A)


class HubCaches:
    """The repositories of Hub caches that lie in a tree, or around it."""

    def __init__(self, tree: Tree, folders: Iterable[str]) -> None:
        self._root = tree.real("").rstrip("/")
        inside = {f: found for f in ("", *folders) if "--" in self._real(f) and (found := self._match(f))}
        # A snapshot that the user names is a folder like any other, so then there are none.
        self.repositories = {paths.parent(f) for f, found in inside.items() if not found["commit"]}
        self.kernel_snapshots = {
            folder
            for folder, found in inside.items()
            if found["type"] == "kernel" and found["commit"] and found["path"] is None
        }
        self._caches = {found["cache"] for found in inside.values()}

    def _real(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root

    def _match(self, path: str) -> re.Match[str] | None:
        return _SNAPSHOTS.fullmatch(self._real(path))

    def may_be_package(self, candidate: Candidate) -> bool:
        """A model's or a dataset's own manifests are its business, unless it holds a kernel."""
        found = self._match(candidate.root) if self.repositories else None
        if found is None or found["type"] == "kernel":
            return True
        folder = found["path"] or ""
        is_variant = not folder or repository_of(folder) == "" or is_variant_name(folder)
        return candidate.format == "kernel-builder" and is_variant

    def is_bookkeeping(self, path: str) -> bool:
        cache = paths.enclosing(real := self._real(path), self._caches) if self._caches else None
        return cache is not None and _BOOKKEEPING.fullmatch(real[len(cache) + 1 :]) is not None

    def zones(self, variants: Iterable[str]) -> dict[str, PathStatus]:
        """What the files are that lie in a cache and in no variant."""
        zones = {}
        for cache in map(paths.parent, self.repositories):
            # HF_HOME keeps the cache one level down.
            top = paths.parent(cache) if paths.base_name(cache) == "hub" else cache
            zones[top] = PathStatus("uncovered", "lies in a Hub cache, outside its repositories", top or ".")
        with_kernels = {paths.enclosing(variant, self.repositories) for variant in variants}
        for folder in self.repositories:
            why = "lies in a snapshot that holds no kernel"
            zones[folder] = PathStatus(
                "uncovered", why, folder or ".", None if folder in with_kernels else "other-repository"
            )
        return zones

    def unfetched(self, nodes: Mapping[str, Node], packages: Sequence[PlacedManifest]) -> dict[str, Finding]:
        """The variants of which no code was downloaded."""
        variants = {
            placed.root: {*placed.own_files(), paths.join(placed.root, _SYMBOLS)}
            for placed in (packages if self._caches else ())
            if placed.manifest.format == "kernel-builder" and placed.files and self._match(placed.root)
        }
        for path, node in nodes.items() if variants else ():
            root = paths.enclosing(path, variants) if node is not Node.FOLDER else None
            if root is not None and path not in variants[root]:
                del variants[root]
        why = "is a variant of which only the description was fetched, so there is nothing to check"
        return {root: uncovered(root, why, "unverified") for root in variants}


def may_be_linked(link: str) -> bool:
    """People move large repositories to another disk, and link them back."""
    name, above = paths.base_name(link), paths.base_name(paths.parent(link))
    return re.fullmatch(_REPOSITORY, name) is not None or above == "snapshots"


def download_steps(tree: Tree, damage: DamageByPackage) -> list[Remedy]:
    """The cache takes any blob that it has for whole, so only a forced download replaces one."""
    commands = []
    for label in damage:
        found = _SNAPSHOTS.fullmatch(tree.real(paths.parent(label)))
        name = found["name"].replace("--", "/") if found else ""
        if not (found and tree.locate("") and _SAFE_NAME.fullmatch(name) and found["commit"]):
            return []
        words = ["hf", "download", name, f"--repo-type={found['type']}", f"--revision={found['commit']}"]
        words += [f"--include={paths.join(found['path'] or '', '*')}", f"--cache-dir={found['cache']}"]
        commands.append(shell.command(*words, "--force-download"))
    advice = "Download the variant again by force, since the cache keeps a blob that is damaged or cut off."
    return [Remedy(advice, tuple(commands))]
