"""Choose what to verify of an installation: all of it, some distributions, or one part."""

from collections.abc import Callable, Sequence
from functools import partial

from kernelsum.core import paths
from kernelsum.errors import TargetError, UsageError
from kernelsum.formats import conda, record
from kernelsum.targets import named
from kernelsum.targets.environment import assemble, baseline, distributions, markers, scope
from kernelsum.targets.environment.scheme import Scheme
from kernelsum.targets.environment.site import Distribution, Installation, Site
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import Context, Runtime, Target, only_listed
from kernelsum.trees.base import Tree

# The kernel's own folders in an unpacked root.
_NO_FILES = frozenset(("proc", "sys", "dev"))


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


def in_image(image: Tree, context: Context) -> list[Target]:
    """Every installation, or the named distributions of them."""
    nodes = image.list([""], deep=True, skip=_NO_FILES).nodes
    sites, prefixes = markers.find(image, nodes)
    found: dict[str, Installation] = {}
    for folder, marker in sorted({**sites, **prefixes}.items()):
        # conda's downloads hold site-packages whose records were never meant to match.
        is_download = f"{folder.partition('/pkgs/')[0]}/{conda.FOLDER}" in nodes and "/pkgs/" in folder
        around = (found[above] for above in (folder, *paths.ancestors(folder)) if above in found)
        if not is_download and not any(each.holds(marker) or each.lists(marker) for each in around):
            found[folder] = Installation(image, folder)
    settings = context.settings
    if settings.dist:
        every = [site for installation in found.values() for site in installation.sites]
        every.sort(key=lambda site: site.is_debians)
        return distributions.targets(every, settings.dist, image.location, context)
    if settings.manifest:
        raise UsageError("with --image, --manifest needs a target, --env or --dist to describe")
    if not found:
        raise TargetError(f"{image.location} holds no site-packages; name what to verify inside it")
    return [target for installation in found.values() for target in of_installation(installation, context)]


def of_record(root: Tree, placed: PlacedManifest, context: Context) -> list[Target]:
    """The distribution that an installed RECORD or conda record belongs to. Nothing for another manifest."""
    if placed.manifest.format == "conda":
        if paths.base_name(root.real("")) != conda.FOLDER:
            raise TargetError(
                f"{placed.label} is a conda record outside its environment; give --env and --dist"
            )
        root = root.at("..")
    # Its own rows decide, since anyone can add a file that makes a folder look installed.
    elif record.root_of(placed.label) is None or not (
        paths.base_name(root.real("")) in markers.SITE_NAMES
        or any(entry.path == f"{paths.parent(placed.label)}/{markers.INSTALLER}" for entry in placed.files)
    ):
        return []
    name = placed.manifest.provenance.name or ""
    return distributions.targets(Installation(root).sites, [name], root.location, context)


def part_of_installation(label: str, folder: Tree, name: str, context: Context) -> list[Target]:
    """A folder, or the file `name` in it, against the records that own it. Nothing if there are none."""
    if not name and (markers.is_prefix(folder) or markers.is_site(folder)):
        return []
    real = f"{folder.real('').rstrip('/')}/{name}" if name else folder.real("")
    # From the top down, since a site inside another is a vendored one.
    for height in range(paths.depth(folder.real("").strip("/")), -1 if name else 0, -1):
        above = folder.at("/".join([".."] * height))
        if not (markers.is_prefix(above) or markers.is_site(above)):
            continue
        for site in Installation(above).sites:
            part = site.scheme.from_real(real)
            owners = [each for each in site.all() if _part(each, part).record] if part else []
            if part and owners and not paths.is_under(site.scheme.site, real):
                held = assemble.to_wheels(site, owners, context)
                notes = [
                    note
                    for note in held.notes
                    if note.path.endswith(markers.INFO_SUFFIXES) or _is_in(note.path, part)
                ]
                held = assemble.Held([_part(each, part) for each in held.distributions], notes)
                return [
                    assemble.target(site, held, partial(scope.of_part, site, part=part))._replace(label=label)
                ]
    return []


def _is_in(path: str, part: str) -> bool:
    return path == part or paths.is_under(path, part)


def _part(each: Distribution, part: str | None) -> Distribution:
    """With only the rows for that part, and no manifest if none of them has a digest."""

    def cut(placed: PlacedManifest | None) -> PlacedManifest | None:
        files = [entry for entry in placed.files if part and _is_in(entry.path, part)] if placed else []
        return placed._replace(files=files, unsafe=()) if placed and any(e.digest for e in files) else None

    return each._replace(record=cut(each.record), original=cut(each.original))
