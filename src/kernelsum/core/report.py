"""The results of a run as plain frozen types, and the verdict on each package.

The public pydantic models in `model` inherit their fields from these types. They are kept apart because
importing pydantic takes longer than verifying a typical kernel, and the command can do without it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernelsum.core.findings import Cause, Finding, FindingKind, Severity, fails
from kernelsum.core.manifest import Format
from kernelsum.core.shell import Remedy, sentence

PackageStatus = Literal["intact", "waived", "failed"]
MappedStatus = Literal["installed", "system", "replaced", "shadowing", "uncovered", "not-selected"]
# A target's label, and the path of a manifest in that target.
_ManifestKey = tuple[str, str]

# The name that a verdict gives to the manifest of a target that has none.
NO_MANIFEST = "."
# The target of a finding that concerns the run as a whole.
_WHOLE_RUN = ""
_WORST_FIRST: tuple[PackageStatus, ...] = ("failed", "waived", "intact")


@dataclass(frozen=True)
class ReportedFinding:
    """One difference between a target and its manifests."""

    target: str
    path: str
    kind: FindingKind
    severity: Severity
    manifests: tuple[str, ...]
    expected: str | None
    actual: str | None
    cause: Cause | None
    message: str
    remedy: str | None = None


@dataclass(frozen=True)
class ManifestSummary:
    """A manifest that took part. `listed_by` is the manifest that vouches for a nested one."""

    target: str
    path: str
    format: Format
    entries: int
    authenticated: bool
    authenticated_by: str | None
    listed_by: str | None
    name: str | None
    version: str | None
    backend: str | None
    commit: str | None
    dirty: bool

    @property
    def is_part_of_a_baseline(self) -> bool:
        """Tell whether this is a distribution's part of a baseline. No other checksums list has a name."""
        return self.format == "checksums" and self.name is not None


@dataclass(frozen=True)
class TargetSummary:
    """A target, and the folder or archive that its paths are relative to."""

    target: str
    root: str
    archive: bool


@dataclass(frozen=True)
class PackageSummary:
    """The verdict on an outermost manifest and all that it vouches for."""

    target: str
    manifest: str
    status: PackageStatus
    files_verified: int


@dataclass(frozen=True)
class Repair:
    """One step towards a pass: what to do, and the shell commands that do it, if there are any."""

    advice: str
    commands: tuple[str, ...]


@dataclass(frozen=True)
class MappedFile:
    """A file that a process has mapped as code, by the path from which the process loaded it."""

    path: str
    status: MappedStatus


@dataclass(frozen=True)
class Report:
    """The outcome of a verification."""

    schema_version: Literal[1]
    ok: bool
    strict: bool
    files_verified: int
    bytes_hashed: int
    bytecode_checked: int
    bytecode_skipped: int
    targets: tuple[TargetSummary, ...]
    manifests: tuple[ManifestSummary, ...]
    findings: tuple[ReportedFinding, ...]
    # Reports that were stored without these still open.
    packages: tuple[PackageSummary, ...] = ()
    repairs: tuple[Repair, ...] = ()
    kernelsum_version: str | None = None
    mapped_files: tuple[MappedFile, ...] = ()


class PackageVerdict(NamedTuple):
    """The status of a package: an outermost manifest with all that it vouches for."""

    target: str
    manifest: str
    status: PackageStatus
    # The outermost manifest comes first.
    manifests: Sequence[ManifestSummary]
    findings: Sequence[ReportedFinding]
    # The findings that belong to no package. They count against every package of their target, so that
    # no selection of packages can pass in spite of them. Those packages all share this one sequence.
    shared: Sequence[ReportedFinding]


def to_reported(finding: Finding, target: str = "", remedies: Sequence[Remedy] = ()) -> ReportedFinding:
    """Put a finding in its form for the report. `remedies`, if there are any, replace the finding's own."""
    if not remedies and finding.remedy:
        remedies = [finding.remedy]
    return ReportedFinding(
        target,
        finding.path,
        finding.kind,
        finding.severity,
        finding.manifests,
        finding.expected,
        finding.actual,
        finding.cause,
        finding.message,
        " ".join(map(sentence, remedies)) or None,
    )


def package_verdicts(report: Report) -> list[PackageVerdict]:
    """Give each package its verdict, in the order of the report's targets and manifests.

    Every report format and the pytest plugin use these verdicts, so they cannot disagree.
    """
    packages = _Packages(report)
    verdicts = []
    for target, manifests_by_package in packages.manifests.items():
        shared = (*packages.shared_findings[target], *packages.shared_findings[_WHOLE_RUN])
        shared_status = _status_of(shared, report.strict)
        if not manifests_by_package:
            manifests_by_package = {NO_MANIFEST: []}
        for outermost, manifests in manifests_by_package.items():
            findings = packages.findings[target, outermost]
            status = min(_status_of(findings, report.strict), shared_status, key=_WORST_FIRST.index)
            verdicts.append(PackageVerdict(target, outermost, status, manifests, findings, shared))
    return verdicts


class _Packages:
    """A report's manifests and findings, grouped by package. A package goes by its outermost manifest."""

    def __init__(self, report: Report) -> None:
        # By target, and then by package.
        self.manifests: dict[str, dict[str, list[ManifestSummary]]] = {
            summary.target: {} for summary in report.targets
        }
        self.findings: dict[_ManifestKey, list[ReportedFinding]] = defaultdict(list)
        # The findings that belong to no package, by target.
        self.shared_findings: dict[str, list[ReportedFinding]] = defaultdict(list)
        self._outermost: dict[_ManifestKey, str] = {}
        for manifest in report.manifests:
            self._add_manifest(manifest)
        for finding in report.findings:
            self._add_finding(finding)

    def _add_manifest(self, manifest: ManifestSummary) -> None:
        """Put a manifest in the package of the manifest that lists it, which a report gives earlier."""
        target = manifest.target
        outermost = self._outermost.get((target, manifest.listed_by or ""), manifest.path)
        self._outermost[target, manifest.path] = outermost
        self.manifests[target].setdefault(outermost, []).append(manifest)

    def _add_finding(self, finding: ReportedFinding) -> None:
        """Give a finding to every package whose manifests it names, or else to its whole target."""
        target = finding.target
        packages = set()
        for manifest in finding.manifests:
            outermost = self._outermost.get((target, manifest))
            if outermost is not None:
                packages.add(outermost)
        for outermost in packages:
            self.findings[target, outermost].append(finding)
        if packages:
            return
        # A waived note on the run as a whole says nothing of any package.
        if target == _WHOLE_RUN and finding.severity == "waived":
            return
        self.shared_findings[target].append(finding)


def _status_of(findings: Iterable[ReportedFinding], strict: bool) -> PackageStatus:
    """Return the status of a package that has these findings."""
    status: PackageStatus = "intact"
    for finding in findings:
        if fails(finding, strict):
            return "failed"
        if finding.severity == "waived":
            status = "waived"
    return status
