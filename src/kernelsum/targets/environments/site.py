"""The distributions of an environment, read without `importlib.metadata`, which hides deleted files."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.formats import Candidate, conda, record
from kernelsum.formats.json_document import value_at
from kernelsum.formats.record import canonical_name
from kernelsum.targets import manifests
from kernelsum.targets.environments import layout
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Tree

# pip renames what it is about to remove so that it starts with this.
LEFTOVER_MARK = "~"

_DEBIAN_SITE = "/usr/lib/python3/dist-packages"


class Distribution(NamedTuple):
    # Its dist-info, egg-info or conda record.
    info: str
    name: str
    version: str | None
    # The installer's record, or None when nothing records its files.
    record: PlacedManifest | None
    # Its direct_url.json.
    origin: Any = None
    # Its original wheel's RECORD, which then stands in the place of the installer's.
    original: PlacedManifest | None = None

    @property
    def reference_manifest(self) -> PlacedManifest | None:
        return self.original or self.record

    @property
    def is_editable(self) -> bool:
        return bool(value_at(self.origin, "dir_info", "editable"))

    @property
    def is_conda(self) -> bool:
        return not self.info.endswith(layout.INFO_SUFFIXES)

    @property
    def requirement(self) -> str | None:
        """None unless it is safe to give to an installer: whoever wrote the tree chose the name."""
        text = f"{canonical_name(self.name)}=={self.version}"
        return text if self.version and re.fullmatch(r"\w[\w-]*==\d[\w.+!]*", text, re.A) else None


class Site:
    """Reads each record once, and only when it is needed."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme, self.tree = scheme, scheme.tree
        self.is_debians = scheme.site == _DEBIAN_SITE
        names = manifests.ending_with(self.tree.children(""), layout.INFO_SUFFIXES) if scheme.has_site else []
        self._infos = {n: record.name_and_version(n) for n in names if not n.startswith(LEFTOVER_MARK)}
        self._read: dict[str, Distribution] = {}

    def all(self) -> list[Distribution]:
        return (
            self._load([info for info in self._infos if info not in self._conda_infos]) + self._conda_packages
        )

    def named(self, name: str) -> list[Distribution]:
        wanted = canonical_name(name)
        infos = [info for info, (own, _) in self._infos.items() if canonical_name(own) == wanted]
        of_conda = [self._conda_infos[info] for info in infos if info in self._conda_infos]
        return self._load([info for info in infos if info not in self._conda_infos]) + of_conda or [
            package for package in self._conda_packages if canonical_name(package.name) == wanted
        ]

    def names(self) -> Set[str]:
        return self._names

    @cached_property
    def _names(self) -> Set[str]:
        return {canonical_name(name) for name, _ in self._infos.values()}

    def records(self) -> list[PlacedManifest]:
        return [distribution.record for distribution in self.all() if distribution.record]

    @cached_property
    def owned(self) -> Mapping[str, bytes | None]:
        """Every path that a record lists, with its digest."""
        return {entry.path: entry.digest for placed in self.records() for entry in placed.files}

    @cached_property
    def python_version(self) -> str | None:
        of_conda = (package.version for package in self._conda_packages if package.name == "python")
        return next(
            filter(None, [*map(self.scheme.configuration.get, ("version_info", "version")), *of_conda]), None
        )

    def _load(self, infos: Sequence[str]) -> list[Distribution]:
        new = [info for info in infos if info not in self._read]
        present = self.tree.look(
            f"{info}/{record.FILE_NAME}" for info in new if info.endswith(record.FOLDER_SUFFIX)
        )
        records = {
            paths.parent(placed.label): manifests.place_entries(placed, self.tree, self.scheme.from_site)
            for placed in manifests.read_candidates(
                self.tree, [Candidate(path, "record", "") for path in present]
            )
        }
        origins = {}
        for path, data in self.tree.read([f"{info}/direct_url.json" for info in new], limits.SIGNATURE_BYTES):
            with suppress(ValueError, RecursionError):
                origins[paths.parent(path)] = isinstance(data, bytes) and json.loads(formats.text_of(data))
        for info in new:
            self._read[info] = Distribution(info, *self._infos[info], records.get(info), origins.get(info))
        return [self._read[info] for info in infos]

    @cached_property
    def conda_records(self) -> list[PlacedManifest]:
        root = self.scheme.to_prefix
        names = manifests.ending_with(self.tree.children(paths.join(root, conda.META_FOLDER)), ".json")
        read = manifests.read_candidates(self.tree, [Candidate(path, "conda", root) for path in names])
        return [manifests.place_entries(placed, self.tree, self.scheme.from_prefix) for placed in read]

    @cached_property
    def _conda_packages(self) -> list[Distribution]:
        """A metapackage installs no files, so there is nothing to check."""
        return [
            Distribution(
                placed.label,
                placed.manifest.provenance.name or "",
                placed.manifest.provenance.version,
                placed,
            )
            for placed in self.conda_records
            if placed.manifest.files or placed.manifest.problem or placed.failure
        ]

    @cached_property
    def _conda_infos(self) -> dict[str, Distribution]:
        """conda rewrites binaries after RECORD is made, so its own record stands for what it installed."""
        return {
            top: package
            for package in self._conda_packages
            for entry in (package.record.files if package.record else ())
            if (top := entry.path.partition("/")[0]) in self._infos
        }


class Installation:
    """The sites at or under a folder of a tree. The questions are in that tree's paths."""

    def __init__(self, tree: Tree, folder: str = "") -> None:
        self.top = tree.at(folder)
        self.sites = [Site(scheme) for scheme in layout.schemes_of(self.top)]
        self._root = posixpath.join(tree.real(""), "")

    @property
    def exists(self) -> bool:
        """Any folder can be taken for a site, but this one shows signs of it."""
        return layout.is_prefix(self.top) or any(layout.is_site(site.tree) for site in self.sites)

    def path_of(self, real: str) -> str | None:
        return real[len(self._root) :] if real.startswith(self._root) else None

    def _in_sites(self, path: str) -> list[tuple[Site, str]]:
        places = ((site, site.scheme.from_real(self._root + path)) for site in self.sites)
        return [(site, place) for site, place in places if place]

    def holds(self, path: str) -> bool:
        """Whether it lies in a site-packages."""
        return any(
            site.scheme.has_site and not place.startswith("../") for site, place in self._in_sites(path)
        )

    def lists(self, path: str) -> bool:
        """Whether a record has a digest for it."""
        return any(site.owned.get(place) for site, place in self._in_sites(path))

    def answers_for(self, candidate: Candidate) -> bool:
        """Whether the installation's own check deals with a file that is named like a manifest."""
        return self.lists(candidate.path) or any(
            site.is_debians or record.root_of(place) == "" or f"/{LEFTOVER_MARK}" in f"/{place}"
            for site, place in self._in_sites(candidate.path)
            if site.scheme.has_site and not place.startswith("../")
        )
