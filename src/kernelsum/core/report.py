"""The results of a run, as plain frozen types.

The public pydantic models in `model` inherit their fields from these. They are kept apart because
importing pydantic takes longer than verifying a typical kernel, so the command never does.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernelsum.core.findings import Cause, Finding, FindingKind, Severity, fails
from kernelsum.core.manifest import Format
from kernelsum.core.shell import Remedy, sentence

PackageStatus = Literal["intact", "waived", "failed"]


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


def reported(finding: Finding, target: str = "", remedies: Sequence[Remedy] = ()) -> ReportedFinding:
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


@dataclass(frozen=True)
class Move:
    """A file's path in the old release and in the new one."""

    old: str
    new: str


@dataclass(frozen=True)
class Diff:
    """How two releases' manifests differ. `incomparable` paths share no strong algorithm."""

    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    moved: tuple[Move, ...]
    rebuilt: tuple[Move, ...]
    incomparable: tuple[str, ...]
    unchanged: int

    @property
    def differs(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.moved or self.rebuilt)

    @property
    def identical(self) -> bool:
        return not self.differs and not self.incomparable


# The one verdict of each package, which every report and the plugin use.


# What stands for the manifest of a target that has none.
NO_MANIFEST = "."

_WORST_FIRST: tuple[PackageStatus, ...] = ("failed", "waived", "intact")


class PackageVerdict(NamedTuple):
    """A package is an outermost manifest with all that it vouches for."""

    target: str
    manifest: str
    status: PackageStatus
    # The outermost comes first.
    manifests: Sequence[ManifestSummary]
    findings: Sequence[ReportedFinding]
    # What belongs to no package counts against every package of its target, so that no selection
    # of them can pass while it stands. They all share this one sequence.
    shared: Sequence[ReportedFinding]


def package_verdicts(report: Report) -> list[PackageVerdict]:
    """In the order of the report's targets and manifests."""
    outermost: dict[tuple[str, str], str] = {}
    packages: dict[str, dict[str, list[ManifestSummary]]] = {item.target: {} for item in report.targets}
    for manifest in report.manifests:
        label = manifest.target
        owner = outermost.get((label, manifest.listed_by or ""), manifest.path)
        outermost[label, manifest.path] = owner
        packages[label].setdefault(owner, []).append(manifest)
    own: dict[tuple[str, str], list[ReportedFinding]] = defaultdict(list)
    unowned: dict[str, list[ReportedFinding]] = defaultdict(list)
    for item in report.findings:
        owners = {outermost[key] for path in item.manifests if (key := (item.target, path)) in outermost}
        for owner in owners:
            own[item.target, owner].append(item)
        # A waived note on the run as a whole says nothing of any package.
        if not owners and (item.target or item.severity != "waived"):
            unowned[item.target].append(item)
    found = []
    for label, of_target in packages.items():
        shared = (*unowned[label], *unowned[""])
        at_best = _status(shared, report.strict)
        for owner, manifests in (of_target or {NO_MANIFEST: []}).items():
            findings = own[label, owner]
            status = min(_status(findings, report.strict), at_best, key=_WORST_FIRST.index)
            found.append(PackageVerdict(label, owner, status, manifests, findings, shared))
    return found


def _status(findings: Iterable[ReportedFinding], strict: bool) -> PackageStatus:
    status: PackageStatus = "intact"
    for item in findings:
        if fails(item, strict):
            return "failed"
        if item.severity == "waived":
            status = "waived"
    return status
