"""The distributions that are installed in an environment, and their records.

They are read without `importlib.metadata`, which hides the files that have been deleted.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from kernelsum import formats
from kernelsum.core import limits, paths
from kernelsum.formats import Candidate, conda, record
from kernelsum.formats.json_document import load_json, value_at
from kernelsum.formats.record import canonical_name
from kernelsum.targets import manifests
from kernelsum.targets.environments import layout
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Tree
from kernelsum.trust.policy import NOT_REQUIRED

# pip renames what it is about to remove so that the name starts with this.
LEFTOVER_MARK = "~"

DEBIAN_SITE = "/usr/lib/python3/dist-packages"


class Distribution(NamedTuple):
    """One installed distribution or conda package."""

    # The path of its dist-info, egg-info or conda record.
    info_path: str
    name: str
    version: str | None
    # The installer's record, or None when nothing records its files.
    record: PlacedManifest | None
    # The content of its direct_url.json.
    direct_url: Any = None
    # The RECORD of its original wheel, if that was found.
    wheel_record: PlacedManifest | None = None

    @property
    def reference_manifest(self) -> PlacedManifest | None:
        """Return the manifest that the files are checked against. The wheel's outranks the installer's."""
        return self.wheel_record or self.record

    @property
    def record_labels(self) -> tuple[str, ...]:
        """Return the `manifests` field for a finding about this distribution."""
        return (self.record.label,) if self.record else ()

    @property
    def is_editable(self) -> bool:
        # `setup.py develop` leaves an egg-link.
        return self.info_path.endswith(".egg-link") or bool(value_at(self.direct_url, "dir_info", "editable"))

    @property
    def is_legacy(self) -> bool:
        """Tell whether `setup.py` installed the distribution, which leaves no RECORD."""
        return self.info_path.endswith((".egg-info", ".egg-link"))

    @property
    def is_conda(self) -> bool:
        return not self.info_path.endswith(layout.INFO_SUFFIXES)

    @property
    def requirement(self) -> str | None:
        """Return `name==version`, or None if an installer could misread it. The target chose both parts."""
        text = f"{canonical_name(self.name)}=={self.version}"
        if self.version and re.fullmatch(r"\w[\w-]*==\d[\w.+!]*", text, re.A):
            return text
        return None

    def has_name(self, name: str) -> bool:
        return canonical_name(name) == canonical_name(self.name)

    def has_version(self, version: str) -> bool:
        from kernelsum import locks

        return locks.same_version(version, self.version or "")

    def checked_against(self, wheel_record: PlacedManifest) -> Distribution:
        """Return a copy whose files are checked against a wheel's RECORD, and not the installer's."""
        return self._replace(wheel_record=wheel_record)

    def without_authentication(self) -> Distribution:
        """Return a copy whose record needs no pin, lock or signature.

        The caller must see to it that another manifest vouches for the record, or that an error is reported.
        """
        if self.record is None:
            return self
        return self._replace(record=self.record._replace(trust=NOT_REQUIRED))


class Site:
    """One site-packages, with the conda packages of its prefix. A record is read once, when it is needed."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self.tree = scheme.tree
        self.is_managed_by_debian = scheme.site == DEBIAN_SITE
        self._loaded: dict[str, Distribution] = {}
        # The name and the version that each dist-info or egg-info has in its own name.
        self._releases: dict[str, tuple[str, str | None]] = {}
        if scheme.has_site:
            for info_path in manifests.ending_with(self.tree.children(""), layout.INFO_SUFFIXES):
                if not info_path.startswith(LEFTOVER_MARK):
                    self._releases[info_path] = record.name_and_version(info_path)

    def distributions(self) -> list[Distribution]:
        """Return all that is installed. A distribution that conda installed appears as its conda package."""
        not_from_conda = [path for path in self._releases if path not in self._conda_owners]
        return self._load(not_from_conda) + self._conda_packages

    def named(self, name: str) -> list[Distribution]:
        """Return each installed version of a distribution, or else the conda packages of that name."""
        wanted = canonical_name(name)
        not_from_conda, from_conda = [], []
        for info_path, (installed_name, _) in self._releases.items():
            if canonical_name(installed_name) != wanted:
                continue
            if info_path in self._conda_owners:
                from_conda.append(self._conda_owners[info_path])
            else:
                not_from_conda.append(info_path)
        if not_from_conda or from_conda:
            return self._load(not_from_conda) + from_conda
        return [package for package in self._conda_packages if package.has_name(name)]

    def records(self) -> list[PlacedManifest]:
        """Return the record of each distribution that has one."""
        return [distribution.record for distribution in self.distributions() if distribution.record]

    @cached_property
    def names(self) -> Set[str]:
        """Return the canonical names of the Python distributions."""
        return {canonical_name(name) for name, _ in self._releases.values()}

    @cached_property
    def owned(self) -> Mapping[str, bytes | None]:
        """Map every path that a record lists to its digest."""
        digest_by_path = {}
        for placed in self.records():
            for entry in placed.files:
                digest_by_path[entry.path] = entry.digest
        return digest_by_path

    @cached_property
    def python_version(self) -> str | None:
        """Return the version of Python that pyvenv.cfg names, or else the one that conda installed."""
        configuration = self.scheme.configuration
        versions = [configuration.get("version_info"), configuration.get("version")]
        versions += [package.version for package in self._conda_packages if package.name == "python"]
        return next(filter(None, versions), None)

    @cached_property
    def conda_records(self) -> list[PlacedManifest]:
        """Read every record in the prefix's conda-meta, those of metapackages included."""
        prefix = self.scheme.to_prefix
        children = self.tree.children(paths.join(prefix, conda.META_FOLDER))
        candidates = [Candidate(path, "conda", prefix) for path in manifests.ending_with(children, ".json")]
        return [
            manifests.place_entries(placed, self.tree, self.scheme.from_prefix)
            for placed in manifests.read_candidates(self.tree, candidates)
        ]

    @cached_property
    def was_packed(self) -> bool:
        """Tell whether conda-pack has moved the environment."""
        if not self.conda_records:
            return False
        if conda.PACKED_RECORD_MARK in self.conda_records[0].data:
            return True
        return self.tree.node(paths.join(self.scheme.to_prefix, conda.UNPACK_SCRIPT)) is not None

    @cached_property
    def _conda_packages(self) -> list[Distribution]:
        """Return the conda packages, less the metapackages, which install no files to check."""
        packages = []
        for placed in self.conda_records:
            if placed.manifest.files or placed.manifest.problem or placed.failure:
                provenance = placed.manifest.provenance
                packages.append(Distribution(placed.label, provenance.name or "", provenance.version, placed))
        return packages

    @cached_property
    def _conda_owners(self) -> dict[str, Distribution]:
        """Map each dist-info that conda installed to its conda package.

        conda rewrites binaries after RECORD is made, so only its own record describes what it installed.
        """
        owners = {}
        for package in self._conda_packages:
            assert package.record
            for entry in package.record.files:
                top = entry.path.partition("/")[0]
                if top in self._releases:
                    owners[top] = package
        return owners

    def _load(self, info_paths: Sequence[str]) -> list[Distribution]:
        """Return the distribution of each dist-info or egg-info, reading those that are not yet known."""
        unread = [path for path in info_paths if path not in self._loaded]
        records = self._read_records(unread)
        direct_urls = self._read_direct_urls(unread)
        for path in unread:
            name, version = self._releases[path]
            self._loaded[path] = Distribution(path, name, version, records.get(path), direct_urls.get(path))
        return [self._loaded[path] for path in info_paths]

    def _read_records(self, info_paths: Sequence[str]) -> dict[str, PlacedManifest]:
        wanted = [f"{path}/{record.FILE_NAME}" for path in info_paths if path.endswith(record.FOLDER_SUFFIX)]
        candidates = [Candidate(path, "record", "") for path in self.tree.look(wanted)]
        records = {}
        for placed in manifests.read_candidates(self.tree, candidates):
            info_path = paths.parent(placed.label)
            records[info_path] = manifests.place_entries(placed, self.tree, self.scheme.from_record_row)
        return records

    def _read_direct_urls(self, info_paths: Sequence[str]) -> dict[str, Any]:
        wanted = [f"{path}/direct_url.json" for path in info_paths]
        documents = {}
        for path, data in self.tree.read(wanted, limits.SIGNATURE_BYTES):
            if isinstance(data, bytes):
                with suppress(ValueError):
                    documents[paths.parent(path)] = load_json(formats.text_or_empty(data))
        return documents


class Installation:
    """The sites at or under one folder of a tree. Its methods take paths of that tree."""

    def __init__(self, tree: Tree, folder: str = "") -> None:
        self.top = tree.at(folder)
        self.sites = [Site(scheme) for scheme in layout.schemes_of(self.top)]
        self._real_root = posixpath.join(tree.real(""), "")

    @property
    def exists(self) -> bool:
        """Tell whether the folder shows signs of an installation. Any folder can be taken for a site."""
        return layout.is_prefix(self.top) or any(layout.is_site(site.tree) for site in self.sites)

    def path_of(self, real: str) -> str | None:
        """Convert a real path to a path of the tree, or return None if it lies outside the tree."""
        if not real.startswith(self._real_root):
            return None
        return real[len(self._real_root) :]

    def is_in_a_site(self, path: str) -> bool:
        """Tell whether a path lies in one of the site-packages."""
        return any(site.scheme.is_in_site(site_path) for site, site_path in self._site_paths(path))

    def has_digest_for(self, path: str) -> bool:
        """Tell whether a record has a digest for a path."""
        return any(site.owned.get(site_path) for site, site_path in self._site_paths(path))

    def answers_for(self, candidate: Candidate) -> bool:
        """Tell whether the installation's own check deals with a file that is named like a manifest."""
        if self.has_digest_for(candidate.path):
            return True
        for site, site_path in self._site_paths(candidate.path):
            if not site.scheme.is_in_site(site_path):
                continue
            is_installed_record = record.root_of(site_path) == ""
            is_leftover = f"/{LEFTOVER_MARK}" in f"/{site_path}"
            if site.is_managed_by_debian or is_installed_record or is_leftover:
                return True
        return False

    def _site_paths(self, path: str) -> list[tuple[Site, str]]:
        """Return each site whose prefix holds a path, with the path as that site names it."""
        pairs = []
        for site in self.sites:
            site_path = site.scheme.from_real(self._real_root + path)
            if site_path:
                pairs.append((site, site_path))
        return pairs
