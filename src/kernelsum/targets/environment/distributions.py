"""`--dist`: single distributions of an environment."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from kernelsum.core import paths
from kernelsum.core.findings import Finding, finding
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats.record import canonical_name
from kernelsum.targets import named
from kernelsum.targets.environment import assemble, markers, scheme, scope, shadows
from kernelsum.targets.environment.assemble import Held
from kernelsum.targets.environment.site import Distribution, Site
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import FOLDERS
from kernelsum.trees.folder import FolderTree


def targets(sites: Sequence[Site], names: Sequence[str], where: str, context: Context) -> list[Target]:
    """Each is taken from the first site that has it."""
    chosen: dict[Site, dict[str, Distribution]] = {}
    for name in names:
        site = next((site for site in sites if site.named(name)), None)
        if site is None:
            raise TargetError(f"{name} is not installed in {where}{_hint(name, sites)}")
        chosen.setdefault(site, {}).update((each.info, each) for each in site.named(name))
    if context.settings.manifest and len(names) != 1:
        raise UsageError(
            "--manifest checks one distribution against its wheel; give --dist once, or use --wheels"
        )
    return [_target(site, list(found.values()), context) for site, found in chosen.items()]


def of_running_python(context: Context) -> list[Target]:
    """The working folder counts as a site only if something was installed into it."""
    entries = [os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)]
    folders = [FolderTree(entry or ".") for entry in sys.path if isinstance(entry, str)]
    schemes = scheme.distinct(tree for tree in folders if tree.node("") in FOLDERS and markers.is_site(tree))
    found = targets(list(map(Site, schemes)), context.settings.dist, sys.prefix, context)
    return [target._replace(notes=[*target.notes, *_on_the_path(target, entries)]) for target in found]


def _on_the_path(target: Target, entries: list[str]) -> list[Finding]:
    at = entries.index(str(target.tree.locate("")))
    later = [entry for entry in entries[at:] if entry != entries[at]]
    found = []
    for placed in target.outermost:
        own = [entry.path for entry in placed.files]
        # A distribution's own scripts lie beside the running one, and so on its path.
        scripts = {target.tree.locate(path) for path in own if path.startswith("../")}
        modules = shadows.modules(path for path in own if not path.startswith("../"))
        for origin, shadowed in shadows.on_the_path(modules, entries[:at], later):
            if origin not in scripts:
                path, message = paths.from_native(origin), f"would be imported in place of {shadowed}"
                remedy = "Take its folder off Python's path, or run from another folder."
                found.append(
                    finding("unlisted", path.replace(os.sep, "/"), message, (placed.label,), remedy=remedy)
                )
    return found


def _target(site: Site, chosen: list[Distribution], context: Context) -> Target:
    manifest = context.settings.manifest
    held = (
        _to_wheel(site, chosen, manifest, context) if manifest else assemble.to_wheels(site, chosen, context)
    )
    target = assemble.target(site, held, partial(scope.of_distributions, site), is_named=True)
    return target._replace(notes=[*target.notes, assemble.DEBIAN]) if site.is_debians else target


def _to_wheel(site: Site, chosen: list[Distribution], location: str, context: Context) -> Held:
    """`--manifest THE.whl`, which is `--wheels` with the choice already made."""
    from kernelsum import locks
    from kernelsum.targets.environment import originals

    loaded = named.load(FolderTree, location, context.engine)
    with closing(loaded.home):
        manifest, installed = loaded.placed.manifest, chosen[0]
        name, version, *_ = manifest.provenance
        if manifest.format != "record":
            raise UsageError(f"with --dist, --manifest takes the original wheel, and {location} is none")
        if name and canonical_name(name) != canonical_name(installed.name):
            raise UsageError(
                f"{location} is a wheel of {name}, not of {installed.name}; name the right wheel"
            )
        original = originals.take(loaded, location, context.policy)
    found: dict[str, originals.Original | Finding] = {}
    for each in chosen:
        if not version or locks.same_version(version, each.version or ""):
            found[each.info] = original
        else:
            message = f"is version {each.version}, and {location} is {version}"
            remedy = "Install that wheel, or name the wheel of the installed version."
            own = (each.record.label,) if each.record else ()
            found[each.info] = finding(
                "modified", each.info, message, own, cause="other-version", remedy=remedy
            )
    return assemble.to_originals(site, chosen, found)


def _hint(name: str, sites: Sequence[Site]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(
        canonical_name(name), sorted({known for site in sites for known in site.names()}), 1
    )
    return (
        f"; did you mean {close[0]}?" if close else "; check the name, or choose the environment with --env"
    )
