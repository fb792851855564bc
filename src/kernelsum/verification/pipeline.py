"""Run the stages of a verification on each target. A stage returns a value, and changes no argument."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from kernelsum import bytecode
from kernelsum.bytecode import BytecodeRequest, BytecodeResult
from kernelsum.core import paths
from kernelsum.core.findings import Finding
from kernelsum.errors import KernelsumError, LimitError, TargetError, UsageError
from kernelsum.hashing.engine import Engine, Measurements
from kernelsum.settings import Settings
from kernelsum.system import threads
from kernelsum.system.threads import CallbackFailure, ProgressMeter
from kernelsum.targets import archive, classify
from kernelsum.targets.target import Context, Runtime, Target
from kernelsum.trees.base import Tree
from kernelsum.trees.folder import FolderTree
from kernelsum.trust.policy import Policy
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog, build_catalog
from kernelsum.verification.judge import Judgement, judge, to_findings
from kernelsum.verification.measure import confirm_mismatches, measure
from kernelsum.verification.results import InputResult, Run, TargetResult, gather, summarise_target
from kernelsum.verification.survey import find_loader_refusals, survey
from kernelsum.verification.waivers import Waivers


def run(
    settings: Settings, *, is_command: bool = False, adapt: Callable[[Target], Target] | None = None
) -> Run:
    """Verify every input that the settings name. Raise KernelsumError if none of them could be opened.

    `is_command` says that this process is the command, and not a program that uses the library.
    `adapt` may change each target of an input before the target is checked.
    """
    waivers = _make_waivers(settings)
    context = make_context(settings, is_command=is_command)
    if settings.save_baseline:
        from kernelsum.verification import saving

        saving.require_savable(settings)
    inputs = _InputChecker(context, waivers, adapt).check_all()
    outcome = gather(inputs, context, waivers)
    if settings.save_baseline and outcome.report.ok:
        return outcome.with_baseline(saving.save(inputs, settings.save_baseline))
    return outcome


def check(target: Target, context: Context, waivers: Waivers) -> TargetResult:
    """Verify one target."""
    tree, settings = target.tree, context.settings
    _log("checking %r", target.label)

    # Learn what the manifests claim, what is present, and which digests it has.
    claimed = build_catalog(target, context.policy)
    with tree.hashing_ahead(claimed.listed, context.engine):
        present = survey(target, claimed, settings)
        plan = waivers.extend_plan(claimed.listed, present.nodes)
        measured = measure(target, claimed, plan, present.nodes, context.engine)
    measured, suspects = confirm_mismatches(tree, claimed.manifests, measured, context.engine)

    # Find the differences, and their causes.
    judged = judge(claimed, present, measured, suspects, settings.is_anchored)
    findings = _explained_findings(target, claimed, judged, measured, context)
    findings += find_loader_refusals(tree, claimed, present)

    # Check the bytecode caches of the sources that have not failed.
    errors = waivers.unwaived_errors(findings, measured.sha256s)
    compiled = _check_bytecode(target, claimed, judged.caches, errors, context)
    findings += to_findings([*compiled.findings, *compiled.uncovered], tree, settings.is_anchored)

    # Apply the waivers, and keep what the report needs.
    findings = [prepare_for_report(tree, finding) for finding in findings]
    waived = waivers.apply(findings, measured.sha256s)
    _log("%r has %d listed files and %d findings", target.label, len(claimed.listed), len(waived.findings))
    return summarise_target(target, claimed, judged, measured, compiled, waived, settings)


def find_targets(settings: Settings) -> Iterator[Target]:
    """Yield the targets that `run` would check, without checking them."""
    context = make_context(settings)
    labels: set[str] = set()
    for named in classify.named_inputs(context):
        yield from classify.each_target_and_wheel(named.open(), context, labels)


def make_context(settings: Settings, *, is_command: bool = False) -> Context:
    """Make the trust policy and the hashing engine that the stages of a run share."""
    policy = Policy(settings)
    engine = Engine(settings.jobs or threads.default_jobs(), ProgressMeter(settings.progress))
    return Context(settings, policy, engine, is_command)


def prepare_for_report(tree: Tree, finding: Finding) -> Finding:
    """Add what the tree knows of a file's history to a finding, and hide a digest from outside the tree."""
    # A planted link must not get the digest of a private file into a CI log.
    if finding.actual is not None and tree.resolve(finding.path) is None:
        finding = finding._replace(actual=None)
    if finding.severity != "error" or finding.path == ".":
        return finding
    history = tree.history(finding.path)
    if not history:
        return finding
    return finding._replace(message=f"{finding.message}; it was {history}")


class _InputChecker:
    """The check of a run's inputs, one after another. It gives each of their targets a label of its own."""

    def __init__(self, context: Context, waivers: Waivers, adapt: Callable[[Target], Target] | None) -> None:
        self._context = context
        self._waivers = waivers
        self._adapt = adapt
        self._used_labels: set[str] = set()

    def check_all(self) -> list[InputResult]:
        """Check every named input. If none of them could be opened, raise the first failure."""
        try:
            inputs = [self._check_input(named) for named in classify.named_inputs(self._context)]
            self._context.engine.meter.finish()
        except CallbackFailure as stopped:
            raise stopped.reason from None
        failures = [result.failure for result in inputs if result.failure]
        if len(failures) == len(inputs):
            raise failures[0]
        return inputs

    def _check_input(self, named: classify.NamedInput) -> InputResult:
        """Check the targets of one input. A failure to open the input is returned, and so stops no other."""
        results: list[TargetResult] = []
        recorder = None
        try:
            targets = named.open()
            if self._adapt:
                targets = [self._adapt(target) for target in targets]
            if self._context.settings.save_baseline:
                from kernelsum.verification.recording import Recorder

                recorder = Recorder(targets, self._context)
                targets = [recorder.prepare(target) for target in targets]
            # The results are kept one by one, so that a later failure does not lose them.
            for result in self._check_targets(targets):
                results.append(result)
        except UsageError as error:
            raise error.for_verify() from None
        except (TargetError, LimitError) as error:
            failure = error.for_verify()
            results.append(self._report_unopened(named, failure))
            return InputResult(results, failure)
        if recorder:
            return InputResult(results, recording=recorder.finish(results))
        return InputResult(results)

    def _check_targets(self, targets: Sequence[Target]) -> Iterator[TargetResult]:
        """Yield the result of each target, followed by the results of the wheels that the target holds."""
        holder: TargetResult | None = None
        for target in classify.each_target_and_wheel(targets, self._context, self._used_labels):
            if holder:
                target = holder.pass_trust_to(target)
            result = check(target, self._context, self._waivers)
            if not target.found_at:
                holder = result
            yield result

    def _report_unopened(self, named: classify.NamedInput, failure: KernelsumError) -> TargetResult:
        """Return a result that only says why an input could not be opened."""
        label = classify.claim_label(named.label, self._used_labels)
        unopened = archive.unopened_target(label, FolderTree(named.label or "."), failure)
        # No waiver may turn an input that was not opened into a pass.
        return check(unopened, self._context, Waivers(()))


def _make_waivers(settings: Settings) -> Waivers:
    """Return the waivers that `--allow` and `--ignore-missing` ask for."""
    rules = list(settings.allow)
    if settings.ignore_missing:
        rules.append("missing")
    return Waivers(rules, is_anchored=settings.is_anchored)


def _explained_findings(
    target: Target, claimed: Catalog, judged: Judgement, measured: Measurements, context: Context
) -> list[Finding]:
    """Return the findings on a target's manifests, files and gaps, each with its cause if one is known."""
    findings = [*claimed.findings, *judged.findings]
    findings += to_findings([*target.notes, *judged.gaps], target.tree, context.settings.is_anchored)
    if not findings:
        return findings
    # An intact target has nothing to explain, and is spared this import.
    from kernelsum.verification.causes import explain

    return explain(findings, target, claimed, judged.doubtful, measured.hashed, context)


def _check_bytecode(
    target: Target, claimed: Catalog, caches: Sequence[str], errors: Iterable[Finding], context: Context
) -> BytecodeResult:
    """Check the target's caches. Skip the cache of a source that has an error, which is reported already."""
    failed = {finding.path for finding in errors}
    cache_paths = [path for path in caches if paths.source_of_cache(path) not in failed]
    sources = (path for path in claimed.listed if path.endswith(".py") and path not in failed)
    request = _bytecode_request(target, context.settings)
    result = bytecode.check(target.tree, cache_paths, sources, request, context.engine)
    if not result.source_of:
        return result
    return _assign_to_manifests(result, claimed)


def _bytecode_request(target: Target, settings: Settings) -> BytecodeRequest:
    """Describe the options and the target's Python to the bytecode check."""
    runtime = target.runtime or Runtime(prefix=target.tree.real(""), version=None)
    return BytecodeRequest(
        python=settings.python,
        recorded_version=runtime.version,
        # The store of a process or an unpacked image is its root folder. Below an archive, nothing exists.
        off_limits=(target.tree.store + runtime.prefix,),
        is_skipped=settings.bytecode == "skip",
        wants_digests=bool(settings.save_baseline),
        named=settings.checked_host_paths,
    )


def _assign_to_manifests(result: BytecodeResult, claimed: Catalog) -> BytecodeResult:
    """Give each finding on a cache to the manifests that list the cache's source."""
    claims = compare.claims_on(claimed.manifests, set(result.source_of.values()))
    owners = {}
    for cache, source in result.source_of.items():
        owners[cache] = tuple(claim.manifest for claim in claims.get(source, ()))
    return result._replace(
        findings=[finding._replace(manifests=owners[finding.path]) for finding in result.findings],
        uncovered=[finding._replace(manifests=owners[finding.path]) for finding in result.uncovered],
    )


def _log(message: str, *values: object) -> None:
    """Send a message to the `kernelsum` logger."""
    # Nobody can be listening before logging has been imported, and importing it would slow the command.
    logging = sys.modules.get("logging")
    if logging:
        logging.getLogger("kernelsum").info(message, *values)
