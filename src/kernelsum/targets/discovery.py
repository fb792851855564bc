"""Find the outermost manifests of a tree."""

from collections import defaultdict
from collections.abc import Iterable

from kernelsum import formats
from kernelsum.core import paths
from kernelsum.core.manifest import Format
from kernelsum.formats import kernel_builder, record
from kernelsum.targets.source import Source, read_source
from kernelsum.trees.base import Node, Tree

# Where kernel-builder, and nix on its behalf, put the variants.
BUILD_FOLDERS = ("build", "result")
FOLDERS = (Node.FOLDER, Node.FOLDER_LINK)


def children(tree: Tree, folder: str) -> list[str]:
    tree.scan(folder, deep=False)
    return tree.children(folder)


def at_top(tree: Tree, folder: str = "") -> list[Source]:
    """The manifests whose root is this folder, found without walking what lies below it."""
    names = children(tree, folder)
    records = [
        paths.join(name, record.FILE_NAME)
        for name in tree.subfolders(folder)
        if name.endswith(record.FOLDER_SUFFIX)
    ]
    return outermost(tree, names + [path for path in records if tree.probe(path)])


def search(tree: Tree, folder: str = "") -> list[Source]:
    """The outermost manifests anywhere below a folder."""
    for name in BUILD_FOLDERS:
        if tree.probe(link := paths.join(folder, name)) is Node.FOLDER_LINK:
            tree.enter(link)
    tree.scan(folder)
    below = [path for path in tree.nodes if paths.is_under(path, folder)]
    sources = outermost(tree, below)
    roots = {source.root for source in sources}
    for link in below:
        outside = tree.nodes[link] is Node.FOLDER_LINK and roots.isdisjoint(paths.ancestors(link))
        if outside and (variant := kernel_at(tree, link)) and tree.enter(link):
            sources.append(variant)
    return sorted(sources, key=lambda source: source.path)


def kernel_source(tree: Tree, folder: str) -> Source | None:
    """The folder's kernel metadata, with a failure if it is absent. None if it is other JSON."""
    return read_source(tree, paths.join(folder, kernel_builder.FILE_NAME), "kernel-builder", folder)


def kernel_at(tree: Tree, folder: str) -> Source | None:
    """The folder's kernel metadata, if it has any, however damaged."""
    source = kernel_source(tree, folder)
    return None if source is None or is_absent(source) else source


def is_absent(source: Source) -> bool:
    return source.failure is not None and source.failure.kind == "missing" and source.failure.cause is None


def outermost(tree: Tree, names: Iterable[str]) -> list[Source]:
    by_root: dict[str, dict[Format, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path, name, root in formats.find(names):
        if tree.nodes[path] not in FOLDERS:
            by_root[root][name].append(path)
    found: dict[str, list[Source]] = {}
    for root in sorted(by_root, key=len):
        if not any(found.get(folder) for folder in paths.ancestors(root)):
            found[root] = _outer(tree, root, by_root[root])
    return [source for root in sorted(found) for source in found[root]]


def _outer(tree: Tree, root: str, candidates: dict[Format, list[str]]) -> list[Source]:
    """Of the manifests that share a root, those of the outermost format."""
    unparsed: list[Source] = []
    for name in formats.SEARCHED:
        sources = [s for path in sorted(candidates[name]) if (s := read_source(tree, path, name, root))]
        if (
            name == "kernel-builder"
            and sources
            and sources[0].listing.problems
            and not sources[0].listing.entries
        ):
            # It may be an ordinary file of a package in another format, which then lists it.
            unparsed = sources
        elif sources:
            listed = (
                {paths.join(root, entry.path) for s in sources for entry in s.listing.entries}
                if unparsed
                else ()
            )
            return [source for source in unparsed if source.path not in listed] + sources
    return unparsed
