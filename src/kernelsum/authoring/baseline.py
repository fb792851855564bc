"""Write the baseline of an environment for `create --output`."""

from collections.abc import Iterator
from typing import NamedTuple

from kernelsum.authoring.convert import require_parsed
from kernelsum.authoring.drafts import new_draft
from kernelsum.authoring.writing import Written, prepare_manifests, save_manifests
from kernelsum.core import paths
from kernelsum.core.manifest import Format
from kernelsum.errors import TargetError, UsageError
from kernelsum.settings import Settings
from kernelsum.system.threads import Progress
from kernelsum.targets.environments import select
from kernelsum.targets.environments.site import Installation
from kernelsum.targets.target import UNLISTED, Context, Target
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.folder import FolderTree, real_file_path
from kernelsum.verification import pipeline
from kernelsum.verification.catalog import build_catalog
from kernelsum.verification.survey import survey


class _BaselineFiles(NamedTuple):
    """What the baseline of an environment lists. The paths are relative to the prefix."""

    prefix: Tree
    # The records of the installed distributions, which vouch for most files.
    records: set[str]
    # The files for which no record has a digest.
    unrecorded: set[str]


def create_baseline(
    folder: str, output: str, format_name: Format | None, algorithm: str | None, progress: Progress | None
) -> Written:
    """Write the baseline of an environment to the output file."""
    if format_name not in (None, "checksums"):
        raise UsageError("a baseline is a checksums file; leave out --as")
    context = pipeline.make_context(Settings(progress=progress))
    tree = FolderTree(folder)
    baseline = _find_baseline_files(tree, context)
    draft = new_draft(tree, "checksums", output)
    path = paths.path_from(baseline.prefix.real(""), real_file_path(output))
    signatures = {path + suffix for suffix in draft.placed.manifest.rules.signature_suffixes}
    unrecorded = baseline.unrecorded - {path, *signatures}
    draft = draft.with_files(baseline.records | unrecorded)
    (prepared,) = prepare_manifests(baseline.prefix, [draft], algorithm, None, context.engine)
    save_manifests([prepared])
    return prepared.written._replace(unrecorded=sorted(unrecorded))


def _find_baseline_files(tree: Tree, context: Context) -> _BaselineFiles:
    """Find an environment's records, and the files for which those records have no digest."""
    installation = Installation(tree)
    scheme = installation.sites[0].scheme
    prefix_tree = scheme.tree.at(scheme.to_prefix)

    records = set()
    for site in installation.sites:
        for placed in (*site.conda_records, *site.records()):
            require_parsed(placed, placed.label)
            records.add(paths.path_from(scheme.prefix, site.scheme.real_of(placed.label)))
    if not records:
        raise TargetError(f"{tree.location} holds no manifest: no distribution is installed there")

    unrecorded = set()
    # A baseline is for anchored runs, which look through the whole prefix.
    for target in select.installation_targets(installation, context, whole_prefix=True):
        for path in _find_unrecorded_files(target, context):
            unrecorded.add(paths.path_from(scheme.prefix, f"{target.tree.real('')}/{path}"))
    return _BaselineFiles(prefix_tree, records, unrecorded)


def _find_unrecorded_files(target: Target, context: Context) -> Iterator[str]:
    """Yield the files of a target that an anchored run would refuse only because they have no digest."""
    claimed = build_catalog(target, context.policy)
    surveyed = survey(target, claimed, context.settings)
    for path, status in surveyed.statuses.items():
        is_uncovered = status.kind in ("uncovered", "uncovered-if-anchored")
        is_listed_without_digest = status == UNLISTED and path in claimed.listed
        if not (is_uncovered or is_listed_without_digest):
            continue
        # Caches are rewritten in ordinary use, so a baseline does not list them.
        if surveyed.nodes[path] is Node.FILE and paths.CACHE_FOLDER not in path.split("/"):
            yield path
