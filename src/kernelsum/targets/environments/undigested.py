"""The rows of a record that have no digest, and the rules that say why such a row cannot be checked.

No rule here lets a file pass; those that do are in `exemptions`. A row that no rule explains is `unverified`.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from kernelsum.core import limits, paths
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.target import PathStatus
from kernelsum.trees.base import Node

if TYPE_CHECKING:
    from kernelsum.targets.environments.launchers import EntryPoint, EntryPoints

_IN_DIST_INFO = PathStatus("uncovered-if-anchored", "is listed without a digest")
_LAUNCHER = PathStatus("uncovered", "is a launcher that has no digest")
_LINKED = "is linked from an installer's cache without a digest, so only --wheels can check it"
# PDM leaves this file in a dist-info whose files it links, by hard links too.
_PDM_LINK_MARKER = "REFER_TO"


class UndigestedRows:
    """The rows without a digest in the manifests of some distributions."""

    def __init__(self, site: Site, distributions: Sequence[Distribution]) -> None:
        self.site = site
        self._distributions = distributions
        # The entry points that have been read, by dist-info.
        self._declared: dict[str, EntryPoints] = {}

    @cached_property
    def owners(self) -> Mapping[str, Distribution]:
        """Map the path of each row to the distribution that lists it."""
        owners = {}
        for distribution in self._distributions:
            if distribution.reference_manifest:
                for entry in distribution.reference_manifest.files:
                    if not entry.algorithm:
                        owners[entry.path] = distribution
        return owners

    def owners_among(self, nodes: Mapping[str, Node]) -> dict[str, Distribution]:
        """Return the owner of each of the paths that is a row without a digest."""
        owners = self.owners
        return {path: owners[path] for path in nodes if path in owners}

    def launchers_among(self, nodes: Mapping[str, Node]) -> dict[str, EntryPoint]:
        """Return the entry point of each such row that its distribution declares as a launcher."""
        scripts = {
            path: owner.info_path
            for path, owner in self.owners_among(nodes).items()
            if paths.parent(path) == self.site.scheme.scripts
        }
        if not scripts:
            return {}
        from kernelsum.targets.environments import launchers

        unread = set(scripts.values()) - self._declared.keys()
        wanted = [f"{info_path}/{launchers.ENTRY_POINTS}" for info_path in unread]
        for path, data in self.site.tree.read(wanted, limits.SIGNATURE_BYTES):
            declared = launchers.parse_entry_points(data) if isinstance(data, bytes) else {}
            self._declared[paths.parent(path)] = declared
        entry_points = {}
        for path, info_path in scripts.items():
            entry_point = launchers.entry_point_of(paths.base_name(path), self._declared.get(info_path, {}))
            if entry_point:
                entry_points[path] = entry_point
        return entry_points


class UnprovenLaunchers:
    """The rule that a declared launcher without a digest cannot be checked."""

    def __init__(self, rows: UndigestedRows) -> None:
        self._rows = rows

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return dict.fromkeys(self._rows.launchers_among(nodes), _LAUNCHER)


class ExplainedRows:
    """The rule that a row cannot be checked if its installer is known to leave it without a digest."""

    def __init__(self, rows: UndigestedRows) -> None:
        self._rows = rows

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        site = self._rows.site
        owners = self._rows.owners_among(nodes)
        markers = site.tree.look({f"{owner.info_path}/{_PDM_LINK_MARKER}" for owner in owners.values()})
        linked_by_pdm = {paths.parent(marker) for marker in markers}
        statuses = {}
        for path, owner in owners.items():
            assert owner.reference_manifest
            excuse = owner.reference_manifest.manifest.excused.get(site.scheme.relative_to_prefix(path))
            if excuse:
                statuses[path] = PathStatus("uncovered", excuse)
            elif owner.info_path in linked_by_pdm or (not owner.is_conda and site.tree.link_text(path)):
                statuses[path] = PathStatus("uncovered", _LINKED, group=owner.info_path)
            elif paths.is_under(path, owner.info_path):
                statuses[path] = _IN_DIST_INFO
        return statuses
