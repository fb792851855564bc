"""Find the files that no manifest vouches for."""

import re
from collections.abc import Iterable, Sequence, Set

from kernelsum.core import paths, pycache
from kernelsum.core.findings import Finding, finding
from kernelsum.targets.source import Source
from kernelsum.targets.target import Target
from kernelsum.trees.base import Node, Tree

_PYTHON = re.compile(r"\.(?:py[cwd]?|pth)$|\.(?:cpython|abi3|pypy)[^/]*\.so$|/__init__\.[^/]*$")


def is_exempt(tree: Tree, path: str, listed: Set[str], exempt: Set[str]) -> bool:
    """Whether a file needs no listing. Caches are not decided here: they have a check of their own."""
    if tree.nodes.get(path) is not Node.FILE:
        return False
    if path in exempt:
        return True
    if tree.is_archive:
        return False
    locked = path.removesuffix(".lock")
    is_lock = locked != path and (locked in listed or locked in exempt) and not tree.size(path)
    return is_lock or path == ".git"


def is_cache(tree: Tree, path: str) -> bool:
    """An archive has no caches: whatever it holds gets installed."""
    return not tree.is_archive and tree.nodes.get(path, Node.FILE) is Node.FILE and bool(pycache.match(path))


def strays(
    target: Target, sources: Sequence[Source], unlisted: Iterable[str], listed: Set[str], exempt: Set[str]
) -> list[Finding]:
    tree = target.tree
    around = _nearest_manifests(sources)
    found = target.intruders()
    for path in unlisted:
        node = tree.nodes[path]
        if (
            node in (Node.FOLDER, Node.FAULTY)
            or is_cache(tree, path)
            or is_exempt(tree, path, listed, exempt)
        ):
            continue
        if not target.answers_for(path):
            continue
        manifests = next((around[folder] for folder in paths.ancestors(path) if folder in around), ())
        if node is Node.FILE and (excuse := target.excuse(path)):
            found.append(finding("uncovered", path, excuse, manifests))
        else:
            what = "is present" if node is Node.FILE else f"is {node.value}"
            found.append(finding("unlisted", path, f"{what}, and no manifest vouches for it", manifests))
    for source in sources:
        if _must_list_everything(tree, source):
            found += _listed_only_by_others(tree, source, sources, listed)
    return found


def _nearest_manifests(sources: Sequence[Source]) -> dict[str, tuple[str, ...]]:
    """For each folder, the manifests that should list a file in it."""
    by_root: dict[str, list[Source]] = {}
    for source in sources:
        by_root.setdefault(source.root, []).append(source)
    around: dict[str, tuple[str, ...]] = {}
    for root, here in by_root.items():
        if len(here) > 1 and not all(source.listing.format == "checksums" for source in here):
            # Distributions share a root, and each answers for its own top-level folders.
            for source in here:
                for top in {paths.relative(claim.path, root).partition("/")[0] for claim in source.claims}:
                    around[paths.join(root, top)] = (*around.get(paths.join(root, top), ()), source.path)
        else:
            around[root] = tuple(source.path for source in here)
    return around


def _must_list_everything(tree: Tree, source: Source) -> bool:
    """Loaders and installers read only this manifest, so a nested one cannot vouch in its place."""
    if source.listing.format == "record":
        return tree.is_archive
    # Kernel metadata at the top of a wheel cannot list the dist-info that is made after it.
    tops_a_wheel = tree.is_archive and source.listed_by is not None and source.listed_by.root == source.root
    return source.listing.format == "kernel-builder" and bool(source.claims) and not tops_a_wheel


def _listed_only_by_others(
    tree: Tree, outer: Source, sources: Sequence[Source], listed: Set[str]
) -> list[Finding]:
    others = {
        claim.path
        for source in sources
        if source is not outer and _overlap(source.root, outer.root)
        for claim in source.claims
        if paths.is_under(claim.path, outer.root)
    }
    if not others:
        return []
    own_files = set(outer.own_files())
    message = "is listed by another manifest, but this one must list it too"
    return [
        finding("unlisted", path, message, (outer.path,))
        for path in others.difference(claim.path for claim in outer.claims)
        if path in tree.nodes and not is_cache(tree, path) and not is_exempt(tree, path, listed, own_files)
    ]


def _overlap(root: str, other: str) -> bool:
    # conda's root, the prefix, lies above the tree.
    above = root.endswith("..")
    return above or root == other or paths.is_under(root, other) or paths.is_under(other, root)


def excuse_folder_links(
    tree: Tree, found: Iterable[Finding], verified: Set[str], listed: Set[str]
) -> list[Finding]:
    """FlashInfer links its header folders at run time. Such a link adds no bytes and no module."""
    found = list(found)
    faulty = {item.path for item in found if item.severity == "error"}

    def is_harmless(link: str) -> bool:
        folder = tree.resolve(link) if tree.nodes.get(link) is Node.FOLDER_LINK else None
        # A folder that ends in "." is the tree's root or lies above it, and so holds the link itself.
        if folder is None or folder.endswith(".") or any(paths.is_under(path, folder) for path in faulty):
            return False
        tree.scan(folder)
        files = [
            path
            for path, node in tree.nodes.items()
            if node is not Node.FOLDER and paths.is_under(path, folder)
        ]
        return bool(files) and all(
            (path in verified or is_exempt(tree, path, listed, set())) and not _PYTHON.search(path)
            for path in files
        )

    message = "is a link to a verified folder that holds no Python"
    return [
        finding("uncovered", item.path, message, item.manifests)
        if item.kind == "unlisted" and is_harmless(item.path)
        else item
        for item in found
    ]
