"""A record, folder or file that lies in an installation, as the target."""

import posixpath
from collections.abc import Sequence
from functools import partial

from kernelsum.core import paths
from kernelsum.errors import TargetError
from kernelsum.formats import conda, record
from kernelsum.targets.environment import markers
from kernelsum.targets.environment.site import Distribution, Installation, Site
from kernelsum.targets.placement import PlacedManifest
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import Tree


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
    from kernelsum.targets.environment import distributions

    name = placed.manifest.provenance.name or ""
    return distributions.targets(Installation(root).sites, [name], root.location, context)


def targets(label: str, folder: Tree, name: str, context: Context) -> list[Target]:
    """A folder, or the file `name` in it, against the records that own it. Nothing if there are none."""
    if not name and (markers.is_prefix(folder) or markers.is_site(folder)):
        return []
    top = folder.real("")
    real = posixpath.join(top, name) if name else top
    # From the top down, since a site inside another is a vendored one.
    for height in range(paths.depth(top.partition("/")[2]), -1 if name else 0, -1):
        above = folder.at("/".join([".."] * height))
        for site in Installation(above).sites if markers.is_prefix(above) or markers.is_site(above) else ():
            part = site.scheme.from_real(real)
            if part and not paths.is_under(site.scheme.site, real):
                owners = [each for each in site.all() if _cut(each.record, part)]
                if owners:
                    return [_target(site, owners, part, context)._replace(label=label)]
    return []


def _target(site: Site, owners: Sequence[Distribution], part: str, context: Context) -> Target:
    from kernelsum.targets.environment import assemble, scope

    distributions, notes, _ = assemble.to_wheels(site, owners, context)
    infos = {each.info for each in distributions}
    held = assemble.Held(
        [
            each._replace(record=_cut(each.record, part), original=_cut(each.original, part))
            for each in distributions
        ],
        [note for note in notes if note.path in infos or paths.enclosing(note.path, {part})],
    )
    return assemble.target(site, held, partial(scope.of_part, site, part=part))


def _cut(placed: PlacedManifest | None, part: str) -> PlacedManifest | None:
    """With only the rows for that part. None if none of them has a digest."""
    files = [e for e in placed.files if e.path == part or paths.is_under(e.path, part)] if placed else []
    return (
        placed._replace(files=files, unsafe=()) if placed and any(entry.digest for entry in files) else None
    )
