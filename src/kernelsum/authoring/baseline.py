"""What a baseline lists: an environment's records, and the files for which they have no digest."""

from typing import NamedTuple

from kernelsum.authoring.convert import require_parsed
from kernelsum.core import paths, pycache
from kernelsum.errors import TargetError
from kernelsum.targets.environment import select
from kernelsum.targets.environment.site import Installation
from kernelsum.targets.target import STRAY, Context
from kernelsum.trees.base import Node, Tree
from kernelsum.verification.catalog import catalog
from kernelsum.verification.survey import survey


class Baseline(NamedTuple):
    """Its paths are relative to the prefix."""

    prefix: Tree
    records: set[str]
    others: set[str]


def of(folder: Tree, context: Context) -> Baseline:
    installation = Installation(folder)
    first = installation.sites[0].scheme
    found = Baseline(first.tree.at(first.to_prefix), set(), set())
    for site in installation.sites:
        for placed in (*site.conda_records, *site.records()):
            require_parsed(placed, placed.label)
            found.records.add(paths.seen_from(first.prefix, site.scheme.real_of(placed.label)))
    if not found.records:
        raise TargetError(f"{folder.location} holds no manifest: no distribution is installed there")
    # A baseline is for anchored runs, which look through the whole prefix.
    for target in select.of_installation(installation, context, whole_prefix=True):
        claimed = catalog(target, context.policy)
        present = survey(target, claimed, context.settings)
        found.others.update(
            paths.seen_from(first.prefix, f"{target.tree.real('')}/{path}")
            for path, standing in present.standing.items()
            if standing.kind in ("gap", "doubt") or (standing == STRAY and path in claimed.listed)
            if present.nodes[path] is Node.FILE and pycache.FOLDER not in path.split("/")
        )
    return found
