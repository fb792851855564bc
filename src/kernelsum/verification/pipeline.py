"""Choose the bytecode caches that need a verdict, and give each to the package that owns its source."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from kernelsum import bytecode
from kernelsum.bytecode import BytecodeResult
from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.errors import KernelsumError, LimitError, TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.settings import Settings
from kernelsum.system import threads
from kernelsum.system.threads import Meter, Stopped
from kernelsum.targets import archive, classify
from kernelsum.targets.target import Context, Target
from kernelsum.trees.base import Tree
from kernelsum.trees.folder import FolderTree
from kernelsum.trust.policy import Policy
from kernelsum.verification import compare, results
from kernelsum.verification.catalog import Catalog, catalog
from kernelsum.verification.causes import explain
from kernelsum.verification.judge import judge, to_findings
from kernelsum.verification.measure import confirm_mismatches, measure
from kernelsum.verification.results import Run, TargetResult, gather
from kernelsum.verification.survey import survey
from kernelsum.verification.waivers import Waivers


def check_bytecode(
    target: Target, claimed: Catalog, caches: Sequence[str], failing: Iterable[Finding], context: Context
) -> BytecodeResult:
    tree, settings, runtime = target.tree, context.settings, target.runtime
    # A source that already fails makes its cache beside the point.
    failed = {item.path for item in failing}
    wanted = [path for path in caches if paths.source_of_cache(path) not in failed]
    sources = (path for path in claimed.listed if path.endswith(".py") and path not in failed)
    home = runtime.prefix if runtime else tree.real("")
    request = bytecode.BytecodeRequest(
        settings.python,
        runtime and runtime.version,
        () if tree.store else (home,),
        settings.bytecode == "skip",
    )
    result = bytecode.check(tree, wanted, sources, request, context.engine)
    if not result.source_of:
        return result
    claims = compare.claims_on(claimed.manifests, set(result.source_of.values()))
    owners = {
        path: tuple(c.manifest for c in claims.get(source, ())) for path, source in result.source_of.items()
    }
    return result._replace(
        findings=[item._replace(manifests=owners[item.path]) for item in result.findings],
        gaps=[gap._replace(manifests=owners[gap.path]) for gap in result.gaps],
    )


# The stages of a verification, in order. Each returns a value, and changes none that it was given.


def check(target: Target, context: Context, waivers: Waivers) -> TargetResult:
    """Verify one target."""
    tree, settings = target.tree, context.settings
    _log("checking %r", target.label)
    claimed = catalog(target, context.policy)
    present = survey(target, claimed, settings)
    measured = measure(target, claimed.listed, claimed.contents, present.nodes, context.engine)
    measured, suspects = confirm_mismatches(tree, claimed.manifests, measured, context.engine)
    judged = judge(claimed, present, measured, suspects, settings.is_anchored)
    found = [*claimed.findings, *judged.findings]
    found += to_findings([*target.notes, *judged.gaps], tree, settings.is_anchored)
    found = explain(found, target, claimed, judged.doubtful, measured.hashed, context)
    compiled = check_bytecode(target, claimed, judged.caches, waivers.unwaived_errors(found), context)
    found += to_findings([*compiled.findings, *compiled.gaps], tree, settings.is_anchored)
    settled = waivers.apply([located(tree, item) for item in found])
    _log("%r has %d listed files and %d findings", target.label, len(claimed.listed), len(settled.findings))
    return results.target_result(target, claimed, judged, measured, compiled, settled, settings)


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
    for selection in classify.named_inputs(context):
        yield from classify.with_wheels(selection.open(), context, labels)


def context_of(settings: Settings) -> Context:
    return Context(
        settings, Policy(settings), Engine(settings.jobs or threads.default_jobs(), Meter(settings.progress))
    )


def _selected(
    context: Context, waivers: Waivers
) -> Iterator[tuple[list[TargetResult], KernelsumError | None]]:
    """The outcomes for each thing that was named. One that cannot be opened stops no other."""
    labels: set[str] = set()
    for selection in classify.named_inputs(context):
        group: list[TargetResult] = []
        folder = None
        try:
            for target in classify.with_wheels(selection.open(), context, labels):
                group.append(check(folder.passed_on(target) if folder else target, context, waivers))
                folder = folder if target.found_at else group[-1]
        except (TargetError, LimitError) as failure:
            label = classify.unique_label(selection.label, labels)
            unopened = archive.unopened_target(label, FolderTree(selection.label or "."), failure)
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
        item = item._replace(actual=None)
    history = tree.history(item.path) if item.severity == "error" and item.path != "." else None
    return item._replace(message=f"{item.message}; it was {history}") if history else item
