"""The ways into an environment. Each public function turns one kind of request into targets or sites."""

import sys
from collections.abc import Callable, Mapping, Sequence

from kernelsum.core import paths
from kernelsum.errors import TargetError, UsageError
from kernelsum.targets import named
from kernelsum.targets.environments import build, distributions, exemptions, layout, scope
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import Installation, Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Runtime, Target, listed_paths_scope
from kernelsum.trees.base import FOLDERS, Node, Tree


def environment_targets(folder: Tree, context: Context) -> list[Target]:
    """Make the targets for `--env`, with or without `--dist`."""
    settings = context.settings
    if settings.save_baseline:
        from kernelsum.targets.environments import prefix

        folder = prefix.prefix_around(folder)
    # With --dist, any manifest but a complete baseline is the distribution's wheel.
    if settings.dist and not named.is_baseline_file(settings.manifest):
        installation = Installation(folder)
        return distributions.named_targets(installation.sites, settings.dist, folder.location, context)
    if settings.manifest:
        given = named.load_reference_manifest(settings.manifest, context)[0]
        targets = baseline_targets(folder, given, context)
        if not targets:
            raise UsageError(
                f"{settings.manifest} is no baseline of {folder.location}; for a wheel, give --dist once"
            )
        return targets
    installation = Installation(folder)
    if not any(site.is_managed_by_debian or site.distributions() for site in installation.sites):
        raise TargetError(f"{folder.location} holds no manifest: no distribution is installed there")
    return installation_targets(installation, context)


def running_python_targets(context: Context) -> list[Target]:
    """Make the targets for `--dist` without `--env`, from the sites on the running Python's path."""
    if named.is_baseline_file(context.settings.manifest):
        return environment_targets(context.open_folder(sys.prefix), context)
    sites = _sites_of_running_python(context)
    return distributions.named_targets(sites, context.settings.dist, sys.prefix, context)


def _sites_of_running_python(context: Context) -> list[Site]:
    folders = [context.open_folder(entry or ".") for entry in distributions.import_path()]
    # The working folder counts as a site only if something was installed into it.
    site_folders = [folder for folder in folders if folder.node("") in FOLDERS and layout.is_site(folder)]
    return [Site(scheme) for scheme in layout.distinct_schemes(site_folders)]


def sites_of(image: Tree | None, context: Context) -> list[Site]:
    """Return the sites of `--env`, or else all those of an image, or else those of the running Python."""
    env = context.settings.env
    if env:
        return Installation(image.at(env) if image else context.open_folder(env)).sites
    if image is None:
        return _sites_of_running_python(context)
    nodes = image.list([""], deep=True, skip=exemptions.SKIPPED_IN_AN_IMAGE).nodes
    return _all_sites(_installations_in_image(image, nodes))


def _all_sites(installations: Sequence[Installation]) -> list[Site]:
    sites = []
    for installation in installations:
        sites += installation.sites
    return sites


def baseline_targets(folder: Tree, given: PlacedManifest, context: Context) -> list[Target]:
    """Make the targets that check an installation against a baseline.

    Return none if the manifest is no baseline, or the folder is no installation.
    """
    if given.manifest.baseline:
        from kernelsum.targets.environments import baseline

        return _for_saving(baseline.targets(folder, given, context), folder, context)
    installation = Installation(folder)
    if installation.exists and build.is_baseline_of(given, installation.sites):
        return installation_targets(installation, context, baseline=given)
    return []


def installation_targets(
    installation: Installation,
    context: Context,
    is_elsewhere: Callable[[str], bool] = lambda _: False,
    baseline: PlacedManifest | None = None,
) -> list[Target]:
    """Make a target for each site of an installation. One of them may answer for the rest of the prefix.

    `is_elsewhere` tells whether a target outside the installation answers for a path of the tree.
    """
    sites = list(installation.sites)
    # Deleting pyvenv.cfg must not take the rest of the prefix out of an anchored run or a baseline.
    needs_no_marker = context.settings.is_anchored or bool(context.settings.save_baseline)
    prefix_site = _site_for_prefix(installation, needs_no_marker=needs_no_marker)
    if prefix_site and prefix_site not in sites:
        sites.append(prefix_site)
    rest = scope.RestOfPrefix(installation, [site for site in sites if site is not prefix_site], is_elsewhere)
    targets = [_site_target(site, rest if site is prefix_site else None, baseline, context) for site in sites]

    if context.policy.locks and not all(site.is_managed_by_debian for site in installation.sites):
        from kernelsum.targets.environments import locked

        missing = locked.report_not_installed(context.policy.locks, installation.sites)
        targets[0] = targets[0]._replace(notes=[*targets[0].notes, *missing])
    return _for_saving(targets, installation.top, context)


def _for_saving(targets: list[Target], prefix_tree: Tree, context: Context) -> list[Target]:
    """Give the targets their prefix, if a baseline of it is to be saved."""
    if not context.settings.save_baseline:
        return targets
    return [target._replace(prefix_tree=prefix_tree) for target in targets]


def _site_for_prefix(installation: Installation, *, needs_no_marker: bool) -> Site | None:
    """Return the site whose target answers for the rest of the prefix, or None if that is not checked."""
    top = installation.top.real("")
    if any(site.scheme.has_site and site.scheme.site == top for site in installation.sites):
        # The user named a site-packages, and not the prefix around it.
        return None
    if not needs_no_marker and not layout.is_prefix(installation.top):
        return None
    for site in installation.sites:
        if site.scheme.prefix == top:
            return site
    # No site has this prefix, as when site-packages is a link to another place.
    return Site(Scheme(installation.top, has_site=False))


def _site_target(
    site: Site, rest: scope.RestOfPrefix | None, baseline: PlacedManifest | None, context: Context
) -> Target:
    if site.is_managed_by_debian:
        tree = site.tree
        runtime = Runtime(site.scheme.prefix, None)
        return Target(
            tree.location, tree, (), listed_paths_scope(tree), [build.MANAGED_BY_DEBIAN], runtime=runtime
        )
    selection = build.choose_manifests(site, site.distributions(), context)
    if baseline:
        selection = build.use_baseline(site, selection, baseline)
    return build.site_target(selection, scope.EntireSite(site, selection.distributions, rest))


def image_targets(image: Tree, context: Context) -> list[Target]:
    """Make the targets for `--image` with no path in it: every installation, or the named distributions."""
    from kernelsum.targets import runtimes

    nodes = image.list([""], deep=True, skip=exemptions.SKIPPED_IN_AN_IMAGE).nodes
    installations = _installations_in_image(image, nodes)
    sites = [site.scheme.site for site in _all_sites(installations) if site.scheme.has_site]
    unseen = runtimes.unseen_installations(image, nodes, sites)
    if unseen and not installations:
        return unseen
    return [*_found_targets(image, installations, context), *unseen]


def _found_targets(image: Tree, installations: Sequence[Installation], context: Context) -> list[Target]:
    """Make the targets for the installations that were found in an image."""
    settings = context.settings
    if installations and (settings.save_baseline or named.is_baseline_file(settings.manifest)):
        return environment_targets(_only_prefix(image, installations), context)
    if settings.dist:
        # Debian's copy of a distribution cannot be checked, so any other is preferred.
        sites = sorted(_all_sites(installations), key=lambda site: site.is_managed_by_debian)
        return distributions.named_targets(sites, settings.dist, image.location, context)
    if settings.manifest:
        raise UsageError("with --image, --manifest needs a target, --env or --dist to describe")
    if not installations:
        raise TargetError(f"{image.location} holds no site-packages; name what to verify inside it")
    targets = []
    for installation in installations:
        targets += installation_targets(installation, context)
    return targets


def _only_prefix(image: Tree, installations: Sequence[Installation]) -> Tree:
    """Return the prefix of an image's one environment. Raise UsageError if the image has several."""
    from kernelsum.targets.environments import prefix

    prefixes = sorted({prefix.prefix_around(installation.top).real("") for installation in installations})
    if len(prefixes) > 1:
        raise UsageError(
            f"a baseline describes one environment, and {image.location} holds {len(prefixes)}; "
            f"choose one with --env: {', '.join(prefixes)}"
        )
    return image.at(prefixes[0])


def _installations_in_image(image: Tree, nodes: Mapping[str, Node]) -> list[Installation]:
    """Find the installations of an image, less those that an installation further out answers for."""
    by_folder: dict[str, Installation] = {}
    for folder, marker in sorted(_installation_markers(image, nodes).items()):
        if exemptions.is_conda_download(folder, nodes):
            continue
        enclosing = [by_folder[above] for above in paths.ancestors(folder) if above in by_folder]
        if not any(outer.is_in_a_site(marker) or outer.has_digest_for(marker) for outer in enclosing):
            by_folder[folder] = Installation(image, folder)
    return list(by_folder.values())


def _installation_markers(image: Tree, nodes: Mapping[str, Node]) -> dict[str, str]:
    """Map each folder that looks like an installation to a file that marks it."""
    sites, markers = layout.find_installations(image, nodes)
    for folder, marker in sites.items():
        markers.setdefault(folder, marker)
    # A site-packages with no distribution can still hold a .pth file.
    named_like_sites = [path for path in nodes if path.endswith(layout.SITE_NAMES)]
    for folder in named_like_sites:
        if nodes[folder] is Node.FOLDER_LINK and image.real(folder).lstrip("/") in markers:
            continue
        if nodes[folder] in FOLDERS and layout.is_where_python_looks(f"/{folder}"):
            children = image.children(folder)
            if children:
                markers.setdefault(folder, min(children))
    return markers
