"""Rows of an installer's record that have no digest."""

from collections.abc import Mapping, Sequence

from kernelsum.core import limits, paths
from kernelsum.targets.environment.site import Distribution, Site
from kernelsum.targets.target import PROVEN, Standing

_IN_DIST_INFO = Standing("doubt", "is listed without a digest")
_LAUNCHER = Standing("gap", "is a launcher that has no digest")
# PDM leaves this in a dist-info whose files it links, by hard links too.
_LINKED_BY_PDM = "REFER_TO"


def owners(chosen: Sequence[Distribution]) -> dict[str, Distribution]:
    return {e.path: each for each in chosen if each.held_to for e in each.held_to.files if not e.algorithm}


def standings(site: Site, rows: Mapping[str, Distribution]) -> dict[str, Standing]:
    """A row that is left out here is `unverified`."""
    linked = site.tree.look({f"{each.info}/{_LINKED_BY_PDM}" for each in rows.values()})
    found = {}
    for path, each in rows.items():
        assert each.held_to
        if why := each.held_to.manifest.excused.get(site.scheme.in_prefix(path)):
            found[path] = Standing("gap", why)
        elif f"{each.info}/{_LINKED_BY_PDM}" in linked or (not each.is_conda and site.tree.link_text(path)):
            why = "is linked from an installer's cache without a digest, so only --wheels can check it"
            found[path] = Standing("gap", why, each.info)
        elif paths.is_under(path, each.info):
            found[path] = _IN_DIST_INFO
    return found | _launchers(
        site, {p: each for p, each in rows.items() if paths.parent(p) == site.scheme.scripts}
    )


def _launchers(site: Site, rows: Mapping[str, Distribution]) -> dict[str, Standing]:
    if not rows:
        return {}
    from kernelsum.targets.environment import launchers

    files = site.tree.read(
        {f"{each.info}/{launchers.ENTRY_POINTS}" for each in rows.values()}, limits.SIGNATURE_BYTES
    )
    declared = {
        paths.parent(path): launchers.declared(data) for path, data in files if isinstance(data, bytes)
    }
    calls = {
        path: entry_point
        for path, each in rows.items()
        if (entry_point := launchers.entry_point_of(paths.base_name(path), declared.get(each.info, {})))
    }
    return {
        path: PROVEN if isinstance(data, bytes) and launchers.only_calls(data, calls[path]) else _LAUNCHER
        for path, data in site.tree.read(calls, launchers.LONGEST)
    }
