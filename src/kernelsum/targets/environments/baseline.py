"""Make the targets that hold an environment to a complete baseline, and to nothing else.

No record is read, and no exemption applies. A baseline's paths are relative to the prefix. As for any
environment, there is a target for each site, whose paths are relative to that site.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property, partial
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import Baseline, BaselineDistribution, Provenance
from kernelsum.core.shell import Remedy
from kernelsum.errors import ManifestError, UsageError
from kernelsum.formats import baseline as baseline_format
from kernelsum.targets.environments import layout, prefix
from kernelsum.targets.environments.baseline_parts import NamedParts
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import Site
from kernelsum.targets.exemptions import CopiesOfManifest
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Damage, Runtime, Scope, Target
from kernelsum.trees.base import Inventory, Node, Tree


def targets(folder: Tree, given: PlacedManifest, context: Context) -> list[Target]:
    """Return the targets that check an environment, or its named distributions, against a baseline."""
    settings = context.settings
    baseline = given.manifest.baseline
    assert baseline is not None
    if baseline.version != baseline_format.VERSION:
        raise ManifestError(f"{given.label} {given.manifest.problem}")
    if settings.lock or settings.wheels:
        raise UsageError(
            f"{given.label} is a complete baseline, to which alone the files are held; "
            "leave out --lock and --wheels"
        )
    is_refused = bool(given.trust and given.trust.refusal)
    parts = None
    if is_refused or given.manifest.problem:
        # What such a baseline says of distributions counts for nothing, so it is one package, which fails.
        baseline = baseline.without_distributions()
    elif settings.dist:
        parts = NamedParts(baseline, settings.dist, given.label)
    return _Comparison(prefix.prefix_around(folder), given, baseline, parts).targets()


class _Outcome(NamedTuple):
    """The result of listing the prefix."""

    # The files that are left to be hashed or, if they are caches, compiled.
    nodes: Mapping[str, Node]
    findings: Sequence[Finding]


class _Comparison:
    """An environment and its baseline. The prefix is listed once, when the first target needs it."""

    def __init__(
        self, tree: Tree, given: PlacedManifest, baseline: Baseline, parts: NamedParts | None
    ) -> None:
        self._tree = tree
        self._given = given
        self._baseline = baseline
        self._parts = parts
        self._distributions = parts.distributions if parts else baseline.distributions
        self._listed = self._wanted({*baseline.digests, *baseline.links})
        # With --dist, these include any file of another distribution that lies in a named one's part.
        self._unowned = set(self._listed).difference(*(owner.paths for owner in self._distributions))
        self._schemes = _schemes_inside(tree, self._distributions)

    def targets(self) -> list[Target]:
        return [self._target(scheme) for scheme in self._schemes.values()]

    def _wanted(self, prefix_paths: Iterable[str]) -> Iterable[str]:
        """Leave out the paths that `--dist` does not ask for."""
        parts = self._parts
        if parts is None:
            return prefix_paths
        return [path for path in prefix_paths if path in parts]

    def _target(self, scheme: Scheme) -> Target:
        """Make a site's target, with a manifest for each distribution and one for the files of none."""
        unowned = {path for path in self._unowned if self._scheme_of(path) is scheme}
        outermost = [self._manifest(scheme, self._given.label, unowned, Provenance())]
        for distribution in self._distributions:
            if self._scheme_of(distribution.site + "/") is scheme:
                provenance = Provenance(distribution.name, distribution.version or None)
                label = _from_prefix(scheme, distribution.record)
                outermost.append(self._manifest(scheme, label, distribution.paths, provenance))
        return Target(
            scheme.tree.location,
            scheme.tree,
            outermost,
            Scope(partial(self._inventory, scheme), follows_nested=False),
            repair_steps=_repair_steps,
            runtime=Runtime(scheme.prefix, self._baseline.python),
            neighbours=Site(scheme).records,
        )

    def _manifest(
        self, scheme: Scheme, label: str, owned: Set[str], provenance: Provenance
    ) -> PlacedManifest:
        """Return one share of the baseline as a manifest, so that the report has a verdict for that share."""
        digests = self._baseline.digests
        files = baseline_format.entries(
            (_from_prefix(scheme, path), digests[path]) for path in sorted(owned) if path in digests
        )
        manifest = self._given.manifest._replace(files=files, provenance=provenance)
        return self._given._replace(label=label, manifest=manifest, files=files)

    def _scheme_of(self, path: str) -> Scheme:
        """Return the site that a path lies in. The first site answers for the rest of the prefix."""
        for site, scheme in self._schemes.items():
            if paths.is_under(path, site):
                return scheme
        return next(iter(self._schemes.values()))

    def _inventory(self, scheme: Scheme, listed: Set[str]) -> Inventory:
        """Return a site's share of the listing. The differences that it showed are its faults."""
        nodes = {}
        for path, node in self._outcome.nodes.items():
            site_path = _from_prefix(scheme, path)
            is_added_cache = path not in self._baseline.digests
            if site_path in listed or (is_added_cache and self._scheme_of(path) is scheme):
                nodes[site_path] = node
        faults = []
        for finding in self._outcome.findings:
            if self._scheme_of(finding.path) is scheme:
                labels = self._labels_for(finding.path, scheme)
                faults.append(finding._replace(path=_from_prefix(scheme, finding.path), manifests=labels))
        return Inventory(nodes, tuple(faults))

    @cached_property
    def _outcome(self) -> _Outcome:
        """List the prefix or the named parts, and compare all but the files' content with the baseline."""
        baseline = self._baseline
        listed = [*self._listed, *self._wanted(baseline.empty_folders)]
        if self._parts:
            inventory = self._parts.inventory(self._tree, listed)
        else:
            inventory = self._tree.list([""], deep=True, also=listed)
        listing = prefix.describe(self._tree, inventory)

        # A baseline cannot list itself or its signatures.
        added = listing.added_to(baseline)
        copies = CopiesOfManifest(self._tree, self._given)({path: listing.nodes[path] for path in added})
        listing = listing.without(copies.keys())

        findings = prefix.differences(listing, baseline)
        wanted_paths = set(self._wanted({finding.path for finding in findings}))
        to_check = [path for path in listing.nodes if path in baseline.digests or listing.is_cache(path)]
        return _Outcome(
            {path: listing.nodes[path] for path in self._wanted(to_check)},
            [finding for finding in findings if finding.path in wanted_paths],
        )

    def _labels_for(self, path: str, scheme: Scheme) -> tuple[str, ...]:
        """Return the shares that own a path, or else those that have files in its top-level folder."""
        if path in self._unowned:
            return (self._given.label,)
        owners = [distribution for distribution in self._distributions if path in distribution.paths]
        if not owners:
            folder = paths.nearest_enclosing(path, self._owners_by_top_folder)
            owners = self._owners_by_top_folder.get(folder or "", [])
        return tuple(_from_prefix(scheme, distribution.record) for distribution in owners)

    @cached_property
    def _owners_by_top_folder(self) -> dict[str, list[BaselineDistribution]]:
        """Map each folder at the top of a site to the distributions that have files in it."""
        owners: dict[str, list[BaselineDistribution]] = {}
        for distribution in self._distributions:
            for folder in paths.folders_above(distribution.paths):
                if folder and paths.parent(folder) == distribution.site:
                    owners.setdefault(folder, []).append(distribution)
        return owners


def _schemes_inside(tree: Tree, distributions: Sequence[BaselineDistribution]) -> dict[str, Scheme]:
    """Return the sites of the distributions by their paths, or else the prefix itself.

    A site that is absent or lies behind a link is left out, since `..` would not lead from it to the prefix.
    """
    sites = sorted({distribution.site for distribution in distributions})
    nodes = tree.look(filter(None, sites))
    schemes = {}
    for site in sites:
        if site and nodes.get(site) is not Node.FOLDER:
            continue
        scheme = layout.Scheme(tree.at(site))
        if scheme.prefix == tree.real("") and scheme.levels[0][0] == paths.join(site, ""):
            schemes[site] = scheme
    return schemes or {"": Scheme(tree, has_site=False)}


def _from_prefix(scheme: Scheme, path: str) -> str:
    """Return a path as a site's target names it. A name that looks like a Windows drive is just a name."""
    for folder, way_up in scheme.levels:
        if path.startswith(folder):
            return way_up + path[len(folder) :]
    return path


def _repair_steps(damage: Damage) -> list[Remedy]:
    return [prefix.RESTORE.for_packages(damage.by_package)]
