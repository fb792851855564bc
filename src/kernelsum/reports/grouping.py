"""The order in which reports give findings: the worst first, and like with like."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from kernelsum.core.findings import KINDS, Finding, Kind, Severity

SEVERITIES = get_args(Severity)


def unwaived(findings: Sequence[Finding]) -> list[Finding]:
    """Errors before warnings, so that a limit drops the warnings first."""
    return [item for severity in ("error", "warning") for item in findings if item.severity == severity]


def by_target(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Findings on the run as a whole have the label ""."""
    found = defaultdict(list)
    for item in findings:
        found[item.target].append(item)
    return dict(found)


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """By severity, kind and cause. Errors in listed files are also kept apart by their manifests."""
    groups: dict[tuple[Severity, Kind, str, tuple[str, ...]], list[Finding]] = defaultdict(list)
    for item in findings:
        apart = item.severity == "error" and item.kind in ("missing", "modified")
        groups[item.severity, item.kind, item.cause or "", item.manifests if apart else ()].append(item)
    order = sorted(groups, key=lambda key: (SEVERITIES.index(key[0]), KINDS.index(key[1]), key[2:]))
    return [groups[key] for key in order]


def remedies(findings: Iterable[Finding]) -> list[str]:
    """Each one once. What is waived needs none."""
    return list(
        dict.fromkeys([item.remedy for item in findings if item.remedy and item.severity != "waived"])
    )
