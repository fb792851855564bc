"""Keep what the report needs of each checked target, and join the targets into one report."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from kernelsum import __version__
from kernelsum.bytecode import BytecodeResult
from kernelsum.bytecode.request import ComparedCache
from kernelsum.core import paths
from kernelsum.core.digests import STRONG
from kernelsum.core.findings import Finding, fails
from kernelsum.core.manifest import Baseline
from kernelsum.core.report import (
    ManifestSummary,
    MappedFile,
    PackageSummary,
    Report,
    ReportedFinding,
    TargetSummary,
    package_verdicts,
    to_reported,
)
from kernelsum.core.shell import Remedy
from kernelsum.errors import KernelsumError
from kernelsum.hashing.engine import Digests, Measurements
from kernelsum.settings import Settings
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Context, Target
from kernelsum.trust.policy import NOT_REQUIRED, Trust
from kernelsum.verification import compare, remedies
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.judge import Judgement
from kernelsum.verification.waivers import WaiverResult, Waivers

_NOTHING_VERIFIED = Finding(
    "unverified",
    ".",
    "no file was verified, so there is nothing to pass",
    remedy=Remedy("Check the path and the waivers."),
)


class ListedFiles(NamedTuple):
    """A target's listed files. `store` and `root` tell whether another target has the same ones."""

    store: str
    root: str
    listed: Set[str]
    # The listed paths that were not verified.
    unproven: Set[str]
    hashed: Digests

    @property
    def verified_count(self) -> int:
        return len(self.listed) - len(self.unproven)

    def lists(self, real_path: str) -> bool:
        """Tell whether a file on this machine is one of the listed files."""
        return not self.store and paths.path_from(self.root, real_path) in self.listed

    def path_in_store(self, path: str) -> str:
        """Return a name for a listed file that is the same in every target of its store."""
        joined = posixpath.join(self.root, path)
        return posixpath.normpath(joined) if ".." in path else joined


class TargetResult(NamedTuple):
    """What is kept of a target once it has been checked and closed."""

    summary: TargetSummary
    manifests: Sequence[ManifestSummary]
    prescription: remedies.Prescription
    files: ListedFiles
    # By the label of each outermost manifest.
    files_verified: Mapping[str, int]
    may_be_empty: bool
    bytecode_checked: int
    bytecode_skipped: int
    waivers_used: frozenset[str]
    pins_used: frozenset[bytes]
    # For each listed wheel, the trust that it has from the manifest that lists it.
    wheel_trust: Mapping[str, Trust]
    # Filled only if a baseline is to be saved.
    compared_caches: Mapping[str, ComparedCache]
    mapped_files: Sequence[MappedFile]

    @property
    def findings(self) -> Sequence[ReportedFinding]:
        return self.prescription.findings

    def without_installers(self, warning: Remedy) -> TargetResult:
        """Return this result with a warning in the place of each remedy that runs an installer."""
        return self._replace(prescription=self.prescription.without_installers(warning))

    def pass_trust_to(self, wheel: Target) -> Target:
        """Return a wheel that was found in this target, with any trust that it has from being listed."""
        trust = self.wheel_trust.get(wheel.found_at or "")
        if trust is None:
            return wheel
        return wheel._replace(outermost=[placed._replace(trust=trust) for placed in wheel.outermost])


class Recording(NamedTuple):
    """A baseline that has not been written yet."""

    baseline: Baseline
    # The files for which no record has a sha256 digest, apart from the installers' own notes.
    unrecorded: Sequence[str]
    # How many caches the run did not prove, and the baseline therefore does not list.
    caches_left_out: int


class SavedBaseline(NamedTuple):
    """A baseline that was written."""

    location: str
    data: bytes
    pin: str
    files: int
    links: int
    unrecorded: Sequence[str]
    caches_left_out: int
    # Whether the file had these very bytes already.
    was_up_to_date: bool
    # The signatures beside it that were made for its earlier bytes.
    stale_signatures: Sequence[str]


class InputResult(NamedTuple):
    """The results for the targets of one input that the user named."""

    targets: Sequence[TargetResult]
    # Why the input, or a part of it, could not be opened.
    failure: KernelsumError | None = None
    recording: Recording | None = None


class Run(NamedTuple):
    """The outcome of a whole verification."""

    report: Report
    # Why some of the inputs could not be opened.
    failures: Sequence[KernelsumError]
    files: Sequence[ListedFiles]
    baseline: SavedBaseline | None = None

    def with_baseline(self, baseline: SavedBaseline) -> Run:
        """Return this outcome with the baseline that was saved from it."""
        return Run(self.report, self.failures, self.files, baseline)


def summarise_target(
    target: Target,
    claimed: Catalog,
    judged: Judgement,
    measured: Measurements,
    compiled: BytecodeResult,
    waived: WaiverResult,
    settings: Settings,
) -> TargetResult:
    """Add the remedies to a target's findings, and keep what the report needs from its stages."""
    tree = target.tree
    prescription = remedies.prescribe(waived.findings, target, claimed, settings)
    # A file whose error was waived is still not verified.
    unproven = set(judged.unproven)
    for finding in prescription.findings:
        if finding.severity != "warning" and finding.path in claimed.listed:
            unproven.add(finding.path)
    files = ListedFiles(tree.store, tree.real(""), claimed.listed.keys(), unproven, measured.hashed)
    wheels = set(target.wheels()) & files.listed
    # A verified wheel is not authenticated again, but a pin for it did match something.
    wheel_digests = [measured.hashed[path].digests.get("sha256", b"") for path in wheels - unproven]
    root = tree.location
    if tree.store and settings.image:
        root = settings.image
    return TargetResult(
        summary=TargetSummary(target.label, root, archive=bool(tree.store)),
        manifests=[_summarise_manifest(placed, target, claimed) for placed in claimed.manifests],
        prescription=prescription,
        files=files,
        files_verified=_verified_by_package(claimed, files),
        may_be_empty=target.may_be_empty,
        bytecode_checked=compiled.checked,
        bytecode_skipped=compiled.skipped,
        waivers_used=waived.rules_used,
        pins_used=claimed.pins_used.union(wheel_digests),
        wheel_trust=_wheel_trust(claimed, wheels, unproven),
        compared_caches=compiled.compared,
        mapped_files=target.mapped_files,
    )


def _summarise_manifest(placed: PlacedManifest, target: Target, claimed: Catalog) -> ManifestSummary:
    provenance = placed.manifest.provenance
    signer = claimed.signers.get(placed.label)
    return ManifestSummary(
        target=target.label,
        path=placed.label,
        format=placed.manifest.format,
        entries=len(placed.manifest.files),
        authenticated=signer is not None,
        authenticated_by=signer,
        listed_by=placed.listed_by,
        name=provenance.name,
        version=provenance.version,
        backend=provenance.backend,
        commit=provenance.commit,
        dirty=provenance.is_dirty,
    )


def _verified_by_package(claimed: Catalog, files: ListedFiles) -> dict[str, int]:
    """Count the verified files of each package, by the label of its outermost manifest."""
    packages = set(claimed.package_of.values())
    if len(packages) == 1:
        return {packages.pop(): files.verified_count}
    listed_by_package: dict[str, set[str]] = defaultdict(set)
    for placed in claimed.manifests:
        package = claimed.package_of[placed.label]
        listed_by_package[package].update([entry.path for entry in placed.files])
    return {package: len(listed.difference(files.unproven)) for package, listed in listed_by_package.items()}


def _wheel_trust(claimed: Catalog, wheels: Set[str], unproven: Set[str]) -> dict[str, Trust]:
    """Return the trust that each wheel has from its list. A wheel left out must be authenticated itself."""
    if not wheels:
        return {}
    advisory = {placed.label for placed in claimed.manifests if placed.is_advisory}
    trust = {}
    for path, claims in compare.claims_on(claimed.manifests, wheels).items():
        signed = [claim for claim in claims if claim.manifest in claimed.signers]
        signed_and_strong = [claim for claim in signed if claim.entry.algorithm in STRONG]
        if signed_and_strong and path not in unproven:
            trust[path] = Trust(signer=claimed.signers[signed_and_strong[0].manifest])
        elif signed_and_strong:
            # The wheel does not match its signed list, and the list's target reports that.
            trust[path] = NOT_REQUIRED
        elif not signed and not any(claim.manifest in advisory for claim in claims):
            # Either no trust was asked for, or the list was refused and its target fails already.
            trust[path] = NOT_REQUIRED
    return trust


def gather(inputs: Sequence[InputResult], context: Context, waivers: Waivers) -> Run:
    """Join the results of all inputs into one report."""
    strict = context.settings.strict
    results: list[TargetResult] = []
    findings: list[ReportedFinding] = []
    for input_results in _with_safe_remedies(inputs):
        results += input_results
        findings += _input_findings(input_results)
    manifests: list[ManifestSummary] = []
    steps: list[Remedy] = []
    mapped_files: list[MappedFile] = []
    for result in results:
        manifests += result.manifests
        steps += result.prescription.steps
        mapped_files += result.mapped_files
    for finding in _unused_options(results, findings, context, waivers):
        findings.append(to_reported(finding))
        if finding.remedy and fails(finding, strict):
            steps.append(finding.remedy)
    files = [result.files for result in results]
    files_verified, bytes_hashed = _totals(files)
    report = Report(
        schema_version=1,
        kernelsum_version=__version__,
        ok=not any(fails(finding, strict) for finding in findings),
        strict=strict,
        files_verified=files_verified,
        bytes_hashed=bytes_hashed,
        bytecode_checked=sum(result.bytecode_checked for result in results),
        bytecode_skipped=sum(result.bytecode_skipped for result in results),
        targets=tuple(result.summary for result in results),
        manifests=tuple(manifests),
        findings=tuple(findings),
        repairs=remedies.merge_steps(steps),
        mapped_files=tuple(mapped_files),
    )
    report = replace(report, packages=_summarise_packages(report, results))
    failures = [input_result.failure for input_result in inputs if input_result.failure]
    return Run(report, failures, files)


def _with_safe_remedies(inputs: Sequence[InputResult]) -> Iterator[Sequence[TargetResult]]:
    """Yield the results of each input. Start-up code in any target holds back the installers of them all."""
    prescriptions = []
    for input_result in inputs:
        prescriptions += [result.prescription for result in input_result.targets]
    warning = remedies.warning_against_installers(prescriptions)
    for input_result in inputs:
        if warning:
            yield [result.without_installers(warning) for result in input_result.targets]
        else:
            yield input_result.targets


def _input_findings(results: Sequence[TargetResult]) -> list[ReportedFinding]:
    """Return the findings of one input. Add an error if the input would pass with no file verified."""
    findings: list[ReportedFinding] = []
    for result in results:
        findings += result.findings
    has_something_to_pass = any(result.may_be_empty or result.files.verified_count > 0 for result in results)
    if has_something_to_pass or any(finding.severity == "error" for finding in findings):
        return findings
    return [to_reported(_NOTHING_VERIFIED, results[0].summary.target), *findings]


def _unused_options(
    results: Sequence[TargetResult], reported: Sequence[ReportedFinding], context: Context, waivers: Waivers
) -> Sequence[Finding]:
    """Report the waivers and pins that matched nothing. These findings belong to no target."""
    waivers_used: set[str] = set()
    pins_used: set[bytes] = set()
    for result in results:
        waivers_used.update(result.waivers_used)
        pins_used.update(result.pins_used)
    findings = waivers.unused(waivers_used)
    for pin in context.policy.pins:
        if pin not in pins_used:
            message = f"the pin {pin.hex()} matched nothing"
            findings.append(Finding("unused", ".", message, remedy=remedies.for_unused_pin(reported)))
    return waivers.apply(findings).findings


def _summarise_packages(report: Report, results: Sequence[TargetResult]) -> tuple[PackageSummary, ...]:
    """Return each package's verdict, with the number of its files that were verified."""
    counts_by_target = {result.summary.target: result.files_verified for result in results}
    packages = []
    for verdict in package_verdicts(report):
        files_verified = counts_by_target[verdict.target].get(verdict.manifest, 0)
        packages.append(PackageSummary(verdict.target, verdict.manifest, verdict.status, files_verified))
    return tuple(packages)


def _totals(targets: Sequence[ListedFiles]) -> tuple[int, int]:
    """Count the files verified and the bytes hashed. A file that several targets list counts once."""
    targets_by_store: dict[str, list[ListedFiles]] = defaultdict(list)
    for files in targets:
        if files.listed:
            targets_by_store[files.store].append(files)
    files_verified = 0
    bytes_hashed = 0
    for store_targets in targets_by_store.values():
        count, size = _store_totals(store_targets)
        files_verified += count
        bytes_hashed += size
    return files_verified, bytes_hashed


def _store_totals(targets: Sequence[ListedFiles]) -> tuple[int, int]:
    """Count the files verified and the bytes hashed in targets that share a store, and so may overlap."""
    if len(targets) == 1:
        files = targets[0]
        return files.verified_count, sum(files.hashed.digested_sizes().values())
    verified: set[str] = set()
    sizes = {}
    for files in targets:
        verified.update(map(files.path_in_store, files.listed - files.unproven))
        for path, size in files.hashed.digested_sizes().items():
            sizes[files.path_in_store(path)] = size
    return len(verified), sum(sizes.values())
