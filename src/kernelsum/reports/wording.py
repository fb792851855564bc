"""Phrases that several report formats share."""

import os

from kernelsum.core.findings import Finding
from kernelsum.core.report import ManifestSummary, Report
from kernelsum.reports.lines import count, size


def authentication(manifest: ManifestSummary) -> str:
    return f"authenticated by {manifest.authenticated_by}" if manifest.authenticated else "not authenticated"


def sentence(item: Finding) -> str:
    """A finding in one line."""
    digests = f" (expected {item.expected}, actual {item.actual})" if item.expected and item.actual else ""
    return f"{item.path}: {item.message}{digests}"


def tally(report: Report) -> str:
    severities = [item.severity for item in report.findings]
    parts = [count(severities.count(name), name) for name in ("error", "warning") if name in severities]
    if "waived" in severities:
        parts.append(f"{severities.count('waived'):,} waived")
    if not report.ok and "error" not in severities:
        parts[0] += " under --strict"
    work = [f"{count(report.files_verified, 'file')} verified", f"{size(report.bytes_hashed)} hashed"]
    if report.bytecode_checked:
        work.append(f"{count(report.bytecode_checked, 'bytecode file')} checked")
    if report.bytecode_skipped:
        work.append(f"{count(report.bytecode_skipped, 'bytecode file')} skipped")
    return "; ".join(", ".join(group) for group in (parts, work) if group)


class Locations:
    """Where findings are, as seen from the working folder. An archive stands for its members."""

    def __init__(self, report: Report) -> None:
        self._roots = {target.target: (_from_here(target.root), target.archive) for target in report.targets}

    def of(self, item: Finding) -> str:
        root, is_archive = self._roots.get(item.target, (".", True))
        if is_archive or item.kind == "unsafe-path":
            return root
        return os.path.normpath(os.path.join(root, item.path)).replace(os.sep, "/")


def _from_here(location: str) -> str:
    here = os.path.join(os.getcwd(), "")
    return (
        os.path.join(os.path.abspath(location), "").removeprefix(here).rstrip(os.sep).replace(os.sep, "/")
        or "."
    )
