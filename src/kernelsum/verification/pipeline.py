"""The stages of a verification, in order. Each returns a value, and changes none that it was given."""

import sys
from collections.abc import Iterator

from kernelsum.core.findings import Finding, amended
from kernelsum.errors import KernelsumError, LimitError, TargetError
from kernelsum.hashing import threads
from kernelsum.hashing.engine import Engine
from kernelsum.hashing.progress import Meter, Stopped
from kernelsum.settings.options import Settings
from kernelsum.targets import classify, wheelhouse
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import Tree
from kernelsum.trees.folder import FolderTree
from kernelsum.trust.policy import Policy
from kernelsum.verification import caches, gaps, outcomes
from kernelsum.verification.catalog import catalog
from kernelsum.verification.causes import explain
from kernelsum.verification.gather import Run, gather
from kernelsum.verification.judge import judge
from kernelsum.verification.outcomes import Outcome
from kernelsum.verification.plan import confirmed, measure
from kernelsum.verification.survey import survey
from kernelsum.verification.waivers import Waivers


def check(target: Target, context: Context, waivers: Waivers) -> Outcome:
    """Verify one target."""
    tree, settings = target.tree, context.settings
    _log("checking %r", target.label)
    claimed = catalog(target, context.policy)
    present = survey(target, claimed, settings)
    measured = measure(target, claimed.listed, claimed.contents, present.nodes, context.engine)
    measured, suspects = confirmed(tree, claimed.manifests, measured, context.engine)
    judged = judge(claimed, present, measured, suspects, settings.is_anchored)
    found = [*claimed.findings, *judged.findings]
    found += gaps.weigh([*target.notes, *judged.gaps], tree, settings.is_anchored)
    found = explain(found, target, claimed, judged.doubtful, measured.hashed, context)
    compiled = caches.check(target, claimed, judged.caches, waivers.standing(found), context)
    found += gaps.weigh([*compiled.findings, *compiled.gaps], tree, settings.is_anchored)
    settled = waivers.settle(target.label, [located(tree, item) for item in found])
    _log("%r has %d listed files and %d findings", target.label, len(claimed.listed), len(settled.findings))
    return outcomes.of_target(target, claimed, judged, measured, compiled, settled, settings)


def run(settings: Settings) -> Run:
    """Verify all that was named. Raises KernelsumError unless some of it could be opened."""
    waivers = Waivers(settings.allow + ("missing",) * settings.ignore_missing)
    context = context_of(settings)
    try:
        groups = list(_selected(context, waivers))
        context.engine.meter.finish()
    except Stopped as stopped:
        raise stopped.reason from None
    failures = [failure for _, failure in groups if failure]
    if len(failures) == len(groups):
        raise failures[0]
    return gather([group for group, _ in groups], failures, context, waivers)


def targets(settings: Settings) -> Iterator[Target]:
    """What `run` would check, without checking it."""
    context, labels = context_of(settings), set[str]()
    for selection in classify.selections(context):
        yield from classify.each(selection.open(), context, labels)


def context_of(settings: Settings) -> Context:
    return Context(
        settings, Policy(settings), Engine(settings.jobs or threads.default_jobs(), Meter(settings.progress))
    )


def _selected(context: Context, waivers: Waivers) -> Iterator[tuple[list[Outcome], KernelsumError | None]]:
    """The outcomes for each thing that was named. One that cannot be opened stops no other."""
    labels: set[str] = set()
    for selection in classify.selections(context):
        group: list[Outcome] = []
        folder = None
        try:
            for target in classify.each(selection.open(), context, labels):
                group.append(check(folder.passed_on(target) if folder else target, context, waivers))
                folder = folder if target.found_at else group[-1]
        except (TargetError, LimitError) as failure:
            label = classify.unique(selection.label, labels)
            unopened = wheelhouse.unopened(label, FolderTree(selection.label or "."), failure)
            yield [*group, check(unopened, context, Waivers(()))], failure
        else:
            yield group, None


def _log(message: str, *values: object) -> None:
    # Nobody can be listening before logging has been imported, and importing it would slow the command.
    if logging := sys.modules.get("logging"):
        logging.getLogger("kernelsum").info(message, *values)


def located(tree: Tree, item: Finding) -> Finding:
    """With what the tree knows of the file, and without what must not be shown."""
    # A planted link must not get the digest of a private file into a CI log.
    if item.actual is not None and tree.resolve(item.path) is None:
        item = amended(item, actual=None)
    history = tree.history(item.path) if item.severity == "error" and item.path != "." else None
    return amended(item, message=f"{item.message}; it was {history}") if history else item
