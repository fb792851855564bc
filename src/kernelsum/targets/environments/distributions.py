"""Make the targets for `--dist`, which checks single distributions of an environment."""

import sys
from collections.abc import Sequence, Set

from kernelsum.errors import TargetError, UsageError
from kernelsum.formats.record import canonical_name
from kernelsum.targets.environments import build, scope
from kernelsum.targets.environments.site import Distribution, Site
from kernelsum.targets.target import Context, Target


def named_targets(
    sites: Sequence[Site], names: Sequence[str], location: str, context: Context
) -> list[Target]:
    """Make a target for each site that has a named distribution. A name is taken from the first such site."""
    by_site: dict[Site, dict[str, Distribution]] = {}
    for name in names:
        site = next((site for site in sites if site.named(name)), None)
        if site is None:
            raise TargetError(f"{name} is not installed in {location}; {_hint(name, sites)}")
        for distribution in site.named(name):
            by_site.setdefault(site, {})[distribution.info_path] = distribution
    if context.settings.manifest and len(names) != 1:
        raise UsageError(
            "--manifest checks one distribution against its wheel; give --dist once, or use --wheels"
        )
    return [_target(site, list(chosen.values()), context) for site, chosen in by_site.items()]


def _hint(name: str, sites: Sequence[Site]) -> str:
    """Say what to try when a name is not installed."""
    installed_names: set[str] = set()
    for site in sites:
        installed_names.update(site.names)
    return suggest_name(name, installed_names) or "check the name, or choose the environment with --env"


def suggest_name(name: str, known_names: Set[str]) -> str | None:
    """Return a question that offers the known name nearest to a mistyped one, if any is near."""
    from difflib import get_close_matches

    similar = get_close_matches(canonical_name(name), sorted(known_names), 1)
    if not similar:
        return None
    return f"did you mean {similar[0]}?"


def _target(site: Site, distributions: list[Distribution], context: Context) -> Target:
    if context.settings.manifest:
        from kernelsum.targets.environments import wheels

        matches = wheels.match_named_wheel(context.settings.manifest, distributions, context)
        selection = build.use_originals(site, distributions, matches)
    else:
        selection = build.choose_manifests(site, distributions, context)
    extent = scope.NamedDistributions(site, selection.distributions)
    target = build.site_target(selection, extent, is_named=True)
    if site.is_managed_by_debian:
        return target._replace(notes=[*target.notes, build.MANAGED_BY_DEBIAN])
    return target


def import_path() -> list[str]:
    """Return the entries of the running Python's path that the import system uses."""
    return [entry for entry in sys.path if isinstance(entry, str)]
