"""`--dist`: single distributions of an environment."""

import os
import posixpath
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.core.shell import Remedy
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats import conda, record
from kernelsum.formats.record import canonical_name
from kernelsum.targets import named
from kernelsum.targets.environments import build, layout, scope, shadows
from kernelsum.targets.environments.build import Selection
from kernelsum.targets.environments.layout import Scheme
from kernelsum.targets.environments.site import Distribution, Installation, Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Runtime, Target, only_listed
from kernelsum.trees.base import FOLDERS, Node, Tree
from kernelsum.trees.folder import FolderTree


def of_distributions(
    sites: Sequence[Site], names: Sequence[str], where: str, context: Context
) -> list[Target]:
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
    return [_distributions_target(site, list(found.values()), context) for site, found in chosen.items()]


def of_running_python(context: Context) -> list[Target]:
    """The working folder counts as a site only if something was installed into it."""
    entries = [os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)]
    folders = [FolderTree(entry or ".") for entry in sys.path if isinstance(entry, str)]
    schemes = layout.distinct_schemes(
        tree for tree in folders if tree.node("") in FOLDERS and layout.is_site(tree)
    )
    found = of_distributions(list(map(Site, schemes)), context.settings.dist, sys.prefix, context)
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
                remedy = Remedy("Take its folder off Python's path, or run from another folder.")
                found.append(
                    Finding("unlisted", path.replace(os.sep, "/"), message, (placed.label,), remedy=remedy)
                )
    return found


def _distributions_target(site: Site, chosen: list[Distribution], context: Context) -> Target:
    manifest = context.settings.manifest
    held = _to_wheel(site, chosen, manifest, context) if manifest else build.to_wheels(site, chosen, context)
    target = build.site_target(site, held, partial(scope.of_distributions, site), is_named=True)
    return target._replace(notes=[*target.notes, build.DEBIAN]) if site.is_debians else target


def _to_wheel(site: Site, chosen: list[Distribution], location: str, context: Context) -> Selection:
    """`--manifest THE.whl`, which is `--wheels` with the choice already made."""
    from kernelsum import locks
    from kernelsum.targets.environments import originals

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
            remedy = Remedy("Install that wheel, or name the wheel of the installed version.")
            own = (each.record.label,) if each.record else ()
            found[each.info] = Finding(
                "modified", each.info, message, own, cause="other-version", remedy=remedy
            )
    return build.to_originals(site, chosen, found)


def _hint(name: str, sites: Sequence[Site]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(
        canonical_name(name), sorted({known for site in sites for known in site.names()}), 1
    )
    return (
        f"; did you mean {close[0]}?" if close else "; check the name, or choose the environment with --env"
    )


# Choose what to verify of an installation: all of it, or some distributions.


def of_environment(folder: Tree, context: Context) -> list[Target]:
    """`--env`, with or without `--dist`."""
    installation, settings = Installation(folder), context.settings
    if settings.dist:
        return of_distributions(installation.sites, settings.dist, folder.location, context)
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
    if installation.exists and build.is_baseline_of(given, installation.sites):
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
    if has_prefix and (whole_prefix or context.settings.is_anchored or layout.is_prefix(top)):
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
            site.tree.location, site.tree, (), only_listed(site.tree), [build.DEBIAN], runtime=runtime
        )
    held = build.to_wheels(site, site.all(), context)
    held = build.to_baseline(site, held, given) if given else held
    return build.site_target(site, held, partial(scope.of_site, site, prefix=prefix))


def _with_absent(found: list[Target], sites: Sequence[Site], context: Context) -> list[Target]:
    if not context.policy.locks or all(site.is_debians for site in sites):
        return found
    from kernelsum.targets.environments import wheels

    absent = wheels.absent(context, lambda name: any(name in site.names() for site in sites))
    return [found[0]._replace(notes=[*found[0].notes, *absent]), *found[1:]]


# A record, folder or file that lies in an installation, as the target.


def of_record(root: Tree, placed: PlacedManifest, context: Context) -> list[Target]:
    """The distribution that an installed RECORD or conda record belongs to. Nothing for another manifest."""
    if placed.manifest.format == "conda":
        if paths.base_name(root.real("")) != conda.META_FOLDER:
            raise TargetError(
                f"{placed.label} is a conda record outside its environment; give --env and --dist"
            )
        root = root.at("..")
    # Its own rows decide, since anyone can add a file that makes a folder look installed.
    elif record.root_of(placed.label) is None or not (
        paths.base_name(root.real("")) in layout.SITE_NAMES
        or any(entry.path == f"{paths.parent(placed.label)}/{layout.INSTALLER}" for entry in placed.files)
    ):
        return []

    name = placed.manifest.provenance.name or ""
    return of_distributions(Installation(root).sites, [name], root.location, context)


def of_part(label: str, folder: Tree, name: str, context: Context) -> list[Target]:
    """A folder, or the file `name` in it, against the records that own it. Nothing if there are none."""
    if not name and (layout.is_prefix(folder) or layout.is_site(folder)):
        return []
    top = folder.real("")
    real = posixpath.join(top, name) if name else top
    # From the top down, since a site inside another is a vendored one.
    for height in range(paths.depth(top.partition("/")[2]), -1 if name else 0, -1):
        above = folder.at("/".join([".."] * height))
        for site in Installation(above).sites if layout.is_prefix(above) or layout.is_site(above) else ():
            part = site.scheme.from_real(real)
            if part and not paths.is_under(site.scheme.site, real):
                owners = [each for each in site.all() if _cut(each.record, part)]
                if owners:
                    return [_part_target(site, owners, part, context)._replace(label=label)]
    return []


def _part_target(site: Site, owners: Sequence[Distribution], part: str, context: Context) -> Target:
    from kernelsum.targets.environments import build, scope

    distributions, notes, _ = build.to_wheels(site, owners, context)
    infos = {each.info for each in distributions}
    held = build.Selection(
        [
            each._replace(record=_cut(each.record, part), original=_cut(each.original, part))
            for each in distributions
        ],
        [note for note in notes if note.path in infos or paths.enclosing(note.path, {part})],
    )
    return build.site_target(site, held, partial(scope.of_part, site, part=part))


def _cut(placed: PlacedManifest | None, part: str) -> PlacedManifest | None:
    """With only the rows for that part. None if none of them has a digest."""
    files = [e for e in placed.files if e.path == part or paths.is_under(e.path, part)] if placed else []
    return (
        placed._replace(files=files, unsafe=()) if placed and any(entry.digest for entry in files) else None
    )


# `--image` with nothing named inside it.


# The kernel's own folders in an unpacked root.
_NO_FILES = frozenset(("proc", "sys", "dev"))


def of_image(image: Tree, context: Context) -> list[Target]:
    """Every installation, or the named distributions of them."""
    nodes = image.list([""], deep=True, skip=_NO_FILES).nodes
    sites, prefixes = layout.find_installations(image, nodes)
    # One with no distribution can still hold a .pth file.
    named = (
        path
        for path in nodes
        if path.endswith(layout.SITE_NAMES) and layout.is_where_python_looks(f"/{path}")
    )
    sites = {
        folder: min(inside)
        for folder in named
        if nodes[folder] is Node.FOLDER and (inside := image.children(folder))
    } | sites
    found: dict[str, Installation] = {}
    for folder, marker in sorted({**sites, **prefixes}.items()):
        # conda's downloads hold site-packages whose records were never meant to match.
        is_download = f"{folder.partition('/pkgs/')[0]}/{conda.META_FOLDER}" in nodes and "/pkgs/" in folder
        around = (found[above] for above in (folder, *paths.ancestors(folder)) if above in found)
        if not is_download and not any(each.holds(marker) or each.lists(marker) for each in around):
            found[folder] = Installation(image, folder)
    settings = context.settings
    if settings.dist:
        every = [site for installation in found.values() for site in installation.sites]
        every.sort(key=lambda site: site.is_debians)
        return of_distributions(every, settings.dist, image.location, context)
    if settings.manifest:
        raise UsageError("with --image, --manifest needs a target, --env or --dist to describe")
    if not found:
        raise TargetError(f"{image.location} holds no site-packages; name what to verify inside it")
    return [target for installation in found.values() for target in of_installation(installation, context)]
