"""Split a report by package, for the outputs that give each package a verdict of its own."""

from collections.abc import Iterator
from dataclasses import replace

from kernelsum.core.findings import Finding, fails
from kernelsum.core.report import ManifestSummary, Report

Key = tuple[str, str]


def split(report: Report) -> Iterator[tuple[Key, Report]]:
    """Each outermost manifest's target and path, with a report of it and of all it vouches for.

    A finding that belongs to no package counts against every package of its target, so that no
    selection of them can pass while it stands. A target with no manifest is one package named ".".
    """
    outermost: dict[Key, Key] = {}
    manifests: dict[Key, list[ManifestSummary]] = {}
    for manifest in report.manifests:
        own = (manifest.target, manifest.path)
        outermost[own] = outermost[manifest.target, manifest.listed_by] if manifest.listed_by else own
        manifests.setdefault(outermost[own], []).append(manifest)
    for label in {target.target for target in report.targets} - {label for label, _ in manifests}:
        manifests[label, "."] = []
    findings: dict[Key, list[Finding]] = {key: [] for key in manifests}
    for item in report.findings:
        owners = {outermost[item.target, path] for path in item.manifests}
        for key in owners or [key for key in manifests if item.target in ("", key[0])]:
            findings[key].append(item)
    for key, own_findings in findings.items():
        part = replace(
            report,
            ok=not any(fails(item, report.strict) for item in own_findings),
            targets=tuple(target for target in report.targets if target.target == key[0]),
            manifests=tuple(manifests[key]),
            findings=tuple(own_findings),
        )
        yield key, part
