"""The one report, from the outcomes of all targets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kernelsum.core.findings import Finding, fails, finding
from kernelsum.core.report import PackageSummary, Repair, Report
from kernelsum.core.verdicts import verdicts
from kernelsum.errors import KernelsumError
from kernelsum.targets.target import Context
from kernelsum.verification import remedies
from kernelsum.verification.outcomes import Files, Outcome
from kernelsum.verification.waivers import Waivers

_NOTHING_VERIFIED = finding(
    "unverified",
    ".",
    "no file was verified, so there is nothing to pass",
    remedy="Check the path and the waivers.",
)


class Run(NamedTuple):
    report: Report
    # Why some of what was named could not be opened.
    failures: Sequence[KernelsumError]
    files: Sequence[Files]


def gather(
    groups: Sequence[Sequence[Outcome]],
    failures: Sequence[KernelsumError],
    context: Context,
    waivers: Waivers,
) -> Run:
    """A group is the targets that one named thing gave."""
    outcomes = [outcome for group in groups for outcome in group]
    strict = context.settings.strict
    findings = [item for group in groups for item in _findings(group)]
    pins_used = {pin for outcome in outcomes for pin in outcome.pins_used}
    unused = waivers.unused(rule for outcome in outcomes for rule in outcome.rules_used)
    unused += [
        finding("unused", ".", f"the pin {pin.hex()} matched nothing", remedy="Remove the pin.")
        for pin in context.policy.pins
        if pin not in pins_used
    ]
    # These belong to the run, not to any one target.
    findings += waivers.settle("", unused).findings
    steps = [step for outcome in outcomes for step in outcome.repairs]
    steps += [Repair(f.remedy, ()) for f in findings if f.kind == "unused" and f.remedy and fails(f, strict)]
    files = [outcome.files for outcome in outcomes]
    verified, size = _totals(files)
    report = Report(
        schema_version=1,
        ok=not any(fails(item, strict) for item in findings),
        strict=strict,
        files_verified=verified,
        bytes_hashed=size,
        bytecode_checked=sum(outcome.bytecode[0] for outcome in outcomes),
        bytecode_skipped=sum(outcome.bytecode[1] for outcome in outcomes),
        targets=tuple(outcome.summary for outcome in outcomes),
        manifests=tuple(manifest for outcome in outcomes for manifest in outcome.manifests),
        findings=tuple(findings),
        repairs=remedies.merged(steps),
    )
    counts = {outcome.summary.target: outcome.files_verified for outcome in outcomes}
    packages = tuple(
        PackageSummary(target, manifest, status, counts[target].get(manifest, 0))
        for target, manifest, status, *_ in verdicts(report)
    )
    return Run(replace(report, packages=packages), failures, files)


def _findings(group: Sequence[Outcome]) -> list[Finding]:
    found = [item for outcome in group for item in outcome.findings]
    has_passed_something = any(o.may_be_empty or len(o.files.listed) > len(o.files.unproven) for o in group)
    if has_passed_something or any(item.severity == "error" for item in found):
        return found
    return [replace(_NOTHING_VERIFIED, target=group[0].summary.target), *found]


def _totals(targets: Sequence[Files]) -> tuple[int, int]:
    """The files verified and the bytes hashed. Targets that overlap count a file once."""
    by_store: dict[str, list[Files]] = defaultdict(list)
    for files in targets:
        by_store[files.store] += [files] if files.listed else []
    verified = size = 0
    for sharing in by_store.values():
        if len(sharing) == 1:
            verified += len(sharing[0].listed) - len(sharing[0].unproven)
            size += sum(sharing[0].hashed.digested_sizes().values())
        else:
            verified += len({files.real(path) for files in sharing for path in files.listed - files.unproven})
            sizes = {
                f.real(path): count for f in sharing for path, count in f.hashed.digested_sizes().items()
            }
            size += sum(sizes.values())
    return verified, size
