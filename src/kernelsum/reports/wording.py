"""Phrases that several report formats share."""

from collections import Counter
from collections.abc import Sequence

from kernelsum.core.findings import Finding
from kernelsum.core.report import ManifestSummary, Report, Status
from kernelsum.reports.lines import count, size

STATUS: dict[Status, str] = {"failed": "FAILED", "waived": "waived", "intact": "intact"}
JSON_HAS_ALL = "The JSON report has everything."

_NAMED_VOUCHERS = 2
_SHORT_COMMIT = 7


def outcome(report: Report) -> str:
    return "OK" if report.ok else "FAILED"


def title(manifest: ManifestSummary) -> str:
    """What a person calls the package that a manifest describes."""
    name = " ".join(filter(None, (manifest.name, manifest.version)))
    if manifest.format != "kernel-builder":
        return name or manifest.path
    commit = manifest.commit and f"commit {manifest.commit[:_SHORT_COMMIT]}"
    details = ", ".join(filter(None, (name, manifest.backend, commit, "dirty" if manifest.dirty else None)))
    return f"{manifest.path} ({details})" if details else manifest.path


def authentication(manifests: Sequence[ManifestSummary]) -> str:
    """Whether they are authenticated and by what, in one phrase however many they are."""
    vouchers = Counter(manifest.authenticated_by for manifest in manifests if manifest.authenticated)
    if not vouchers:
        return "not authenticated"
    ways = [f"by {voucher}" for voucher, _ in vouchers.most_common(_NAMED_VOUCHERS)]
    if len(vouchers) > len(ways):
        ways.append(f"in {count(len(vouchers) - len(ways), 'other way')}")
    phrase = f"authenticated {' or '.join(ways)}"
    others = len(manifests) - vouchers.total()
    return f"{others:,} not authenticated, {vouchers.total():,} {phrase}" if others else phrase


def heading(group: Sequence[Finding]) -> str:
    """For findings of one severity, kind and cause."""
    first = group[0]
    return f"{first.severity}: {len(group):,} {first.kind}" + (f" ({first.cause})" if first.cause else "")


def sentence(item: Finding) -> str:
    """A finding in one line. The message of a finding on the whole target has its own subject."""
    digests = f" (expected {item.expected}, actual {item.actual})" if item.expected and item.actual else ""
    return f"{item.message}{digests}" if item.path == "." else f"{item.path} {item.message}{digests}"


def with_remedy(item: Finding) -> str:
    return f"{sentence(item)}. {item.remedy}" if item.remedy else sentence(item)


def severities(findings: Sequence[Finding]) -> list[str]:
    """Such as "2 errors" and "1 waived", the worst first."""
    numbers = Counter([item.severity for item in findings])
    return [
        f"{number:,} waived" if name == "waived" else count(number, name)
        for name in ("error", "warning", "waived")
        if (number := numbers[name])
    ]


def tally(report: Report) -> str:
    parts = severities(report.findings)
    if not report.ok and all(item.severity != "error" for item in report.findings):
        parts[0] += " under --strict"
    work = [f"{count(report.files_verified, 'file')} verified", f"{size(report.bytes_hashed)} hashed"]
    if report.bytecode_checked:
        work.append(f"{count(report.bytecode_checked, 'bytecode file')} checked")
    if report.bytecode_skipped:
        work.append(f"{count(report.bytecode_skipped, 'bytecode file')} skipped")
    return "; ".join(", ".join(group) for group in (parts, work) if group)
