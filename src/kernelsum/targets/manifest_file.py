"""Manifests that the user names: as the target, or with `--manifest`."""

import os
from collections.abc import Set

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.errors import TargetError, reason
from kernelsum.formats import checksums, record
from kernelsum.formats.listing import Listing
from kernelsum.targets import archives, discovery
from kernelsum.targets.source import Source
from kernelsum.targets.target import Target, folder_tree
from kernelsum.trees.base import Node, Tree


def read_named(location: str) -> Source:
    """A manifest of any name, in the tree of its own root, or that of a folder or archive."""
    if os.path.isdir(location):
        tree = folder_tree(location)
        return _only_manifest(Target(location, tree, discovery.at_top(tree)))
    if archives.is_archive(location):
        return _only_manifest(archives.open_archive(location))
    folder, name = os.path.split(os.path.abspath(location))
    if folder.endswith(record.FOLDER_SUFFIX) and name == record.FILE_NAME:
        folder, name = os.path.dirname(folder), paths.join(os.path.basename(folder), name)
    tree = folder_tree(folder if os.path.isabs(location) else os.path.relpath(folder))
    try:
        data = tree.read(name, limits.MANIFEST_BYTES)
    except OSError as error:
        raise TargetError(f"cannot read {location}: {reason(error)}") from None
    if checksums.sidecar_subject(name) and _is_sidecar(tree, name, data):
        listing = formats.parse(data, name, "checksums", checksums.parse_sidecar)
    else:
        listing = formats.parse(data, name, formats.detect(data, name))
    if listing is None:
        raise TargetError(f"{location} is not a manifest: it is JSON, but not kernel metadata with a digest")
    if not (
        listing.entries or listing.is_sidecar or any(formats.find([name])) or _is_damaged_list(listing, data)
    ):
        raise TargetError(
            f"{location} is not a manifest, wheel or zip; name its folder, or that folder's manifest"
        )
    return Source(name, "", tree, name, data, listing)


def _is_sidecar(tree: Tree, name: str, data: bytes) -> bool:
    """A list such as checksums.sha256 has a sidecar's name, but many lines and no file to stand beside."""
    return data.count(b"\n") < 2 or tree.probe(checksums.sidecar_subject(name) or "") is Node.FILE


def _is_damaged_list(listing: Listing, data: bytes) -> bool:
    """Any file at all is tried as a checksums list, so that alone says nothing."""
    return listing.format != "checksums" or (
        b"\0" not in data and checksums.recognises(data.decode("latin-1"))
    )


def _only_manifest(target: Target) -> Source:
    if len(target.sources) != 1:
        target.close()
        raise TargetError(
            f"{target.label} has {len(target.sources)} manifests at its top; name the one to use"
        )
    return target.sources[0]


def own_folder(location: str, source: Source) -> Target:
    """The target that a manifest stands for."""
    if source.listing.is_sidecar:
        return Alone(location, source.home, [source])
    equals = []
    if source.listing.format == "checksums" and checksums.root_of(source.name) is not None:
        names = [
            n for n in discovery.children(source.home, "") if n != source.name and checksums.root_of(n) == ""
        ]
        equals = discovery.outermost(source.home, names)
    return Target(location, source.home, [source, *equals])


class Alone(Target):
    """A manifest that claims only what it lists, as NAME.sha256 does."""

    follows_nested = False

    def survey(self, listed: Set[str]) -> None:
        pass

    def answers_for(self, path: str) -> bool:
        return False


class KeptElsewhere(Target):
    """A tree checked against a manifest that it does not hold."""

    def __init__(self, label: str, tree: Tree, source: Source, location: str) -> None:
        source.path, source.root = location, ""
        super().__init__(label, tree, [source])

    def survey(self, listed: Set[str]) -> None:
        if not self.sources[0].listing.is_sidecar:
            self.tree.scan()

    def exempt(self) -> set[str]:
        """The tree's own copy of the manifest, if it is a true copy: loaders act on what it says."""
        given = self.sources[0]
        names = [path for path, _, root in formats.find(self.tree.nodes) if not root]
        names += [path for path in self.tree.nodes if paths.base_name(path) == paths.base_name(given.name)]
        copies = [path for path in names if self._holds(path, given.data)]
        return {path + own.removeprefix(given.name) for path in copies for own in given.own_files()}

    def _holds(self, path: str, data: bytes) -> bool:
        try:
            return self.tree.nodes[path] is Node.FILE and self.tree.head(path, len(data)) == data
        except OSError:
            return False
