"""The distributions of one site-packages, read without `importlib.metadata`, which hides deleted files."""

import json
import os
from dataclasses import dataclass
from functools import cached_property

from kernelsum.core import limits, paths
from kernelsum.formats import conda, record
from kernelsum.formats.decoding import decode_text
from kernelsum.formats.json_document import value_at
from kernelsum.formats.record import canonical_name
from kernelsum.targets import discovery
from kernelsum.targets.layout import Layout
from kernelsum.targets.source import Source, read_source
from kernelsum.targets.target import folder_tree
from kernelsum.trees.base import Node

_INFO_SUFFIXES = (record.FOLDER_SUFFIX, ".egg-info", ".egg-link")


@dataclass(frozen=True)
class Distribution:
    """`info` is its dist-info or egg-info. `source` is None when nothing records its files."""

    info: str
    source: Source | None
    editable: bool = False


class Site:
    """Reads each record once, and only when it is needed."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.tree = folder_tree(layout.site, layout.prefix)
        self.tree.location = layout.label
        self._read: dict[str, Distribution] = {}
        self._infos = sorted(n for n in discovery.children(self.tree, "") if n.endswith(_INFO_SUFFIXES))

    def all(self) -> list[Distribution]:
        found = [self._distribution(info) for info in self._infos if info not in self._conda_infos]
        return found + self._conda_packages

    def named(self, name: str) -> list[Distribution]:
        wanted = canonical_name(name)
        infos = [info for info in self._infos if canonical_name(record.name_and_version(info)[0]) == wanted]
        return [self._conda_infos.get(info) or self._distribution(info) for info in infos] or [
            package
            for package in self._conda_packages
            if package.source and canonical_name(package.source.listing.name or "") == wanted
        ]

    def names(self) -> list[str]:
        return [canonical_name(record.name_and_version(info)[0]) for info in self._infos]

    def _distribution(self, info: str) -> Distribution:
        if info not in self._read:
            source = None
            path = paths.join(info, record.FILE_NAME)
            if info.endswith(record.FOLDER_SUFFIX) and self.tree.probe(path):
                source = read_source(self.tree, path, "record", "")
            if source:
                source.place_with(self.layout.from_site)
            self._read[info] = Distribution(info, source, self._is_editable(info))
        return self._read[info]

    def _is_editable(self, info: str) -> bool:
        path = paths.join(info, "direct_url.json")
        try:
            origin = json.loads(decode_text(self.tree.read(path, limits.SIGNATURE_BYTES)))
        except (OSError, ValueError, RecursionError):
            return False
        return bool(value_at(origin, "dir_info", "editable"))

    @cached_property
    def _conda_packages(self) -> list[Distribution]:
        folder = paths.join(self.layout.to_prefix, conda.FOLDER)
        if self.tree.probe(folder) not in discovery.FOLDERS:
            return []
        packages = []
        for path in sorted(discovery.children(self.tree, folder)):
            source = path.endswith(".json") and read_source(self.tree, path, "conda", self.layout.to_prefix)
            if source and (source.listing.entries or source.listing.problems or source.failure):
                source.place_with(self.layout.from_prefix)
                packages.append(Distribution(path, source))
        return packages

    @cached_property
    def _conda_infos(self) -> dict[str, Distribution]:
        """conda rewrites binaries after RECORD is made, so its own record stands for what it installed."""
        infos = set(self._infos)
        return {
            top: package
            for package in self._conda_packages
            for claim in (package.source.claims if package.source else ())
            if (top := claim.path.partition("/")[0]) in infos
        }

    def leads_to(self, path: str) -> str | None:
        """Where a link leads inside the prefix. None if it is no link, or leads elsewhere."""
        return self.tree.resolve(path) if os.path.islink(self.tree.locate(path)) else None

    def is_empty(self, path: str) -> bool:
        return self.tree.nodes.get(path) is Node.FILE and not self.tree.size(path)
