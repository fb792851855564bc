"""The one verdict of each package, which every report and the plugin use."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernelsum.core.findings import Finding, fails
from kernelsum.core.report import ManifestSummary, Report, Status

# What stands for the manifest of a target that has none.
NO_MANIFEST = "."

_WORST_FIRST: tuple[Status, ...] = ("failed", "waived", "intact")


class PackageVerdict(NamedTuple):
    """A package is an outermost manifest with all that it vouches for."""

    target: str
    manifest: str
    status: Status
    # The outermost comes first.
    manifests: Sequence[ManifestSummary]
    findings: Sequence[Finding]
    # What belongs to no package counts against every package of its target, so that no selection
    # of them can pass while it stands. They all share this one sequence.
    shared: Sequence[Finding]


def verdicts(report: Report) -> list[PackageVerdict]:
    """In the order of the report's targets and manifests."""
    outermost: dict[tuple[str, str], str] = {}
    packages: dict[str, dict[str, list[ManifestSummary]]] = {item.target: {} for item in report.targets}
    for manifest in report.manifests:
        label = manifest.target
        owner = outermost.get((label, manifest.listed_by or ""), manifest.path)
        outermost[label, manifest.path] = owner
        packages[label].setdefault(owner, []).append(manifest)
    own: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    unowned: dict[str, list[Finding]] = defaultdict(list)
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


def _status(findings: Iterable[Finding], strict: bool) -> Status:
    status: Status = "intact"
    for item in findings:
        if fails(item, strict):
            return "failed"
        if item.severity == "waived":
            status = "waived"
    return status
