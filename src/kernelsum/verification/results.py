"""What is kept of a target once it has been checked and closed."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from kernelsum.bytecode import BytecodeResult
from kernelsum.core import paths
from kernelsum.core.digests import STRONG
from kernelsum.core.findings import Finding, fails
from kernelsum.core.report import (
    ManifestSummary,
    PackageSummary,
    Report,
    ReportedFinding,
    TargetSummary,
    package_verdicts,
    reported,
)
from kernelsum.core.shell import Remedy
from kernelsum.errors import KernelsumError
from kernelsum.hashing.engine import Digests, Measurements
from kernelsum.settings import Settings
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Target
from kernelsum.trust.policy import Trust
from kernelsum.verification import compare, remedies
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.judge import Judgement
from kernelsum.verification.waivers import WaiverResult, Waivers


class ListedFiles(NamedTuple):
    """A target's listed files. `store` and `root` tell whether another target has the same ones."""

    store: str
    root: str
    listed: Set[str]
    unproven: Set[str]
    hashed: Digests

    def lists(self, real: str) -> bool:
        """Whether a file on this machine is among them."""
        return not self.store and paths.seen_from(self.root, real) in self.listed

    def real(self, path: str) -> str:
        return (
            posixpath.normpath(posixpath.join(self.root, path))
            if ".." in path
            else posixpath.join(self.root, path)
        )


class TargetResult(NamedTuple):
    summary: TargetSummary
    manifests: Sequence[ManifestSummary]
    findings: Sequence[ReportedFinding]
    repairs: Sequence[Remedy]
    files: ListedFiles
    # By the label of each outermost manifest.
    files_verified: Mapping[str, int]
    may_be_empty: bool
    bytecode: tuple[int, int]
    rules_used: frozenset[str]
    pins_used: frozenset[bytes]
    # For each listed wheel, the trust that it has from its list.
    wheel_trust: Mapping[str, Trust]

    def passed_on(self, wheel: Target) -> Target:
        trust = self.wheel_trust.get(wheel.found_at or "")
        return (
            wheel._replace(outermost=[p._replace(trust=trust) for p in wheel.outermost]) if trust else wheel
        )


def target_result(
    target: Target,
    claimed: Catalog,
    judged: Judgement,
    measured: Measurements,
    compiled: BytecodeResult,
    settled: WaiverResult,
    settings: Settings,
) -> TargetResult:
    tree = target.tree
    findings, repairs = remedies.prescribe(settled.findings, target, claimed, settings.strict)
    failed = (item.path for item in findings if item.severity != "warning" and item.path in claimed.listed)
    files = ListedFiles(
        tree.store, tree.real(""), claimed.listed.keys(), {*judged.unproven, *failed}, measured.hashed
    )
    wheels = set(target.wheels()) & files.listed
    digests = [measured.hashed[path].digests.get("sha256", b"") for path in wheels - files.unproven]
    in_image = settings.image if tree.store else None
    return TargetResult(
        TargetSummary(target.label, in_image or tree.location, bool(tree.store)),
        [_summary(target.label, placed, claimed.signers.get(placed.label)) for placed in claimed.manifests],
        findings,
        repairs,
        files,
        _verified_by_package(claimed, files),
        target.may_be_empty,
        (compiled.checked, compiled.skipped),
        settled.rules_used,
        claimed.pins_used.union(digests),
        _wheel_trust(claimed, wheels, files.unproven),
    )


def _verified_by_package(claimed: Catalog, files: ListedFiles) -> dict[str, int]:
    packages = set(claimed.package_of.values())
    if len(packages) == 1:
        return {packages.pop(): len(files.listed) - len(files.unproven)}
    listed: dict[str, set[str]] = defaultdict(set)
    for placed in claimed.manifests:
        listed[claimed.package_of[placed.label]].update([entry[0] for entry in placed.files])
    return {label: len(own.difference(files.unproven)) for label, own in listed.items()}


def _wheel_trust(claimed: Catalog, wheels: Set[str], unproven: Set[str]) -> dict[str, Trust]:
    """A listed wheel needs no trust of its own: it has its list's, or the list's target already fails."""
    advisory = {placed.label for placed in claimed.manifests if placed.is_advisory}
    found = {}
    for path, claims in compare.claims_on(claimed.manifests if wheels else (), wheels).items():
        signers = [
            claimed.signers[c.manifest]
            for c in claims
            if c.manifest in claimed.signers and c.entry.algorithm in STRONG
        ]
        if signers:
            found[path] = Trust(None if path in unproven else signers[0])
        elif not any(c.manifest in advisory or c.manifest in claimed.signers for c in claims):
            found[path] = Trust()
    return found


def _summary(label: str, placed: PlacedManifest, signer: str | None) -> ManifestSummary:
    manifest = placed.manifest
    name, version, backend, commit, *_ = manifest.provenance
    return ManifestSummary(
        target=label,
        path=placed.label,
        format=manifest.format,
        entries=len(manifest.files),
        authenticated=signer is not None,
        authenticated_by=signer,
        listed_by=placed.listed_by,
        name=name,
        version=version,
        backend=backend,
        commit=commit,
        dirty=manifest.provenance.is_dirty,
    )


# The one report, from the outcomes of all targets.


_NOTHING_VERIFIED = Finding(
    "unverified",
    ".",
    "no file was verified, so there is nothing to pass",
    remedy=Remedy("Check the path and the waivers."),
)


class Run(NamedTuple):
    report: Report
    # Why some of what was named could not be opened.
    failures: Sequence[KernelsumError]
    files: Sequence[ListedFiles]


def gather(
    groups: Sequence[Sequence[TargetResult]],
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
        Finding("unused", ".", f"the pin {pin.hex()} matched nothing", remedy=Remedy("Remove the pin."))
        for pin in context.policy.pins
        if pin not in pins_used
    ]
    # These belong to the run, not to any one target.
    of_the_run = waivers.apply(unused).findings
    findings += map(reported, of_the_run)
    steps = [step for outcome in outcomes for step in outcome.repairs]
    steps += [f.remedy for f in of_the_run if f.remedy and fails(f, strict)]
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
        for target, manifest, status, *_ in package_verdicts(report)
    )
    return Run(replace(report, packages=packages), failures, files)


def _findings(group: Sequence[TargetResult]) -> list[ReportedFinding]:
    found = [item for outcome in group for item in outcome.findings]
    has_passed_something = any(o.may_be_empty or len(o.files.listed) > len(o.files.unproven) for o in group)
    if has_passed_something or any(item.severity == "error" for item in found):
        return found
    return [reported(_NOTHING_VERIFIED, group[0].summary.target), *found]


def _totals(targets: Sequence[ListedFiles]) -> tuple[int, int]:
    """The files verified and the bytes hashed. Targets that overlap count a file once."""
    by_store: dict[str, list[ListedFiles]] = defaultdict(list)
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
