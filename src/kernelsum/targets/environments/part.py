"""A record, folder or file that lies inside an installation, as the target.

Many targets come here only to learn that they are not installed. The rules for installations are slow to
import, so they are imported once a target is known to need them.
"""

import posixpath
from collections.abc import Sequence

from kernelsum.core import paths
from kernelsum.errors import TargetError
from kernelsum.formats import conda, record
from kernelsum.targets.environments import layout
from kernelsum.targets.environments.site import Distribution, Installation, Site
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import Tree


def installed_record_targets(root: Tree, placed: PlacedManifest, context: Context) -> list[Target]:
    """Make the target for the distribution of an installed record. Return none for any other manifest."""
    if placed.manifest.format == "conda":
        if paths.base_name(root.real("")) != conda.META_FOLDER:
            raise TargetError(
                f"{placed.label} is a conda record outside its environment",
                verify_advice="give --env and --dist",
            )
        root = root.at("..")
    elif not _is_installed_record(root, placed):
        return []

    from kernelsum.targets.environments import distributions

    name = placed.manifest.provenance.name or ""
    return distributions.named_targets(Installation(root).sites, [name], root.location, context)


def _is_installed_record(root: Tree, placed: PlacedManifest) -> bool:
    if record.root_of(placed.label) is None:
        return False
    if paths.base_name(root.real("")) in layout.SITE_NAMES:
        return True
    # The record's own rows decide, since anyone can add a file that makes a folder look installed.
    installer = f"{paths.parent(placed.label)}/{layout.INSTALLER}"
    return any(entry.path == installer for entry in placed.files)


def installed_part_targets(label: str, folder: Tree, name: str, context: Context) -> list[Target]:
    """Make the target for a folder inside an installation, or for the file `name` in that folder.

    Return none if no record owns any of it.
    """
    if not name and _is_installation(folder):
        return []
    real_folder = folder.real("")
    real = posixpath.join(real_folder, name) if name else real_folder
    depth = paths.depth(real_folder.partition("/")[2])
    # A file may lie directly in a site, but a folder is no part of itself.
    lowest = 0 if name else 1
    # Search from the top down, since a site inside another is a vendored one.
    for height in reversed(range(lowest, depth + 1)):
        above = folder.at("/".join([".."] * height))
        if not _is_installation(above):
            continue
        for site in Installation(above).sites:
            part = site.scheme.from_real(real)
            if not part or paths.is_under(site.scheme.site, real):
                continue
            owners = [owner for owner in site.distributions() if _cut_to_part(owner.record, part)]
            if owners:
                return [_part_target(site, owners, part, context)._replace(label=label)]
    return []


def _is_installation(folder: Tree) -> bool:
    return layout.is_prefix(folder) or layout.is_site(folder)


def _part_target(site: Site, owners: Sequence[Distribution], part: str, context: Context) -> Target:
    """Make the target that checks one file or folder against the rows that its owners have for it."""
    from kernelsum.targets.environments import build, scope

    selection = build.choose_manifests(site, owners, context)
    cut_owners = [_owner_of_part(owner, part) for owner in selection.distributions]
    info_paths = {owner.info_path for owner in cut_owners}
    notes = [
        note
        for note in selection.notes
        if note.path in info_paths or paths.nearest_enclosing(note.path, {part})
    ]
    return build.site_target(build.Selection(cut_owners, notes), scope.PartOfSite(site, cut_owners, part))


def _owner_of_part(owner: Distribution, part: str) -> Distribution:
    """Return a copy of a distribution whose manifests list only one file or folder."""
    return owner._replace(
        record=_cut_to_part(owner.record, part), wheel_record=_cut_to_part(owner.wheel_record, part)
    )


def _cut_to_part(placed: PlacedManifest | None, part: str) -> PlacedManifest | None:
    """Return a manifest with only its rows for one file or folder, or None if none of those has a digest."""
    if placed is None:
        return None
    rows = [entry for entry in placed.files if entry.path == part or paths.is_under(entry.path, part)]
    if not any(entry.digest for entry in rows):
        return None
    return placed.with_entries(rows, ())
