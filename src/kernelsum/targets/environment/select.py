"""Choose what to verify of an installation: all of it, or some distributions."""

from collections.abc import Callable, Sequence
from functools import partial

from kernelsum.errors import TargetError, UsageError
from kernelsum.targets import named
from kernelsum.targets.environment import assemble, baseline, distributions, markers, scope
from kernelsum.targets.environment.scheme import Scheme
from kernelsum.targets.environment.site import Installation, Site
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import Context, Runtime, Target, only_listed
from kernelsum.trees.base import Tree


def of_environment(folder: Tree, context: Context) -> list[Target]:
    """`--env`, with or without `--dist`."""
    installation, settings = Installation(folder), context.settings
    if settings.dist:
        return distributions.targets(installation.sites, settings.dist, folder.location, context)
    if settings.manifest:
        given = named.kept_elsewhere(settings.manifest, context)[0]
        if found := against_baseline(folder, given, context):
            return found
        raise UsageError(
            f"{settings.manifest} is no baseline of {folder.location}; for a wheel, give --dist once"
        )
    if not any(site.is_debians or site.all() for site in installation.sites):
        raise TargetError(f"{folder.location} holds no manifest: no distribution is installed there")
    return of_installation(installation, context)


def against_baseline(folder: Tree, given: PlacedManifest, context: Context) -> list[Target]:
    """Nothing if the manifest is no baseline, or the folder no installation."""
    installation = Installation(folder)
    if installation.exists and baseline.describes(given, installation.sites):
        return of_installation(installation, context, given=given)
    return []


def of_installation(
    installation: Installation,
    context: Context,
    is_elsewhere: Callable[[str], bool] = lambda _: False,
    given: PlacedManifest | None = None,
    whole_prefix: bool = False,
) -> list[Target]:
    sites, top = installation.sites, installation.top
    real = top.real("")
    # Deleting pyvenv.cfg must not take the rest of the prefix out of an anchored run.
    has_prefix = all(real != site.scheme.site or not site.scheme.has_site for site in sites)
    keeper = None
    if has_prefix and (whole_prefix or context.settings.is_anchored or markers.is_prefix(top)):
        keeper = next((site for site in sites if site.scheme.prefix == real), None) or Site(
            Scheme(top, has_site=False)
        )
    prefix = scope.Prefix(
        [site for site in sites if site is not keeper],
        lambda real: (path := installation.path_of(real)) is not None and is_elsewhere(path),
    )
    chosen = dict.fromkeys(filter(None, [*sites, keeper]))
    found = [_of_site(site, context, prefix if site is keeper else None, given) for site in chosen]
    return _with_absent(found, sites, context)


def _of_site(
    site: Site, context: Context, prefix: scope.Prefix | None, given: PlacedManifest | None
) -> Target:
    if site.is_debians:
        runtime = Runtime(site.scheme.prefix, None)
        return Target(
            site.tree.location, site.tree, (), only_listed(site.tree), [assemble.DEBIAN], runtime=runtime
        )
    held = assemble.to_wheels(site, site.all(), context)
    held = assemble.to_baseline(site, held, given) if given else held
    return assemble.target(site, held, partial(scope.of_site, site, prefix=prefix))


def _with_absent(found: list[Target], sites: Sequence[Site], context: Context) -> list[Target]:
    if not context.policy.locks or all(site.is_debians for site in sites):
        return found
    from kernelsum.targets.environment import wheels

    absent = wheels.absent(context, lambda name: any(name in site.names() for site in sites))
    return [found[0]._replace(notes=[*found[0].notes, *absent]), *found[1:]]
