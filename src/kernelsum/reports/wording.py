"""What the report formats share: escaping, styled lines, the order of findings, and common phrases.

Names come from the checked files, so they pass through `printable` before a terminal or a CI log sees them.
A `Line` knows nothing of the terminal, so the command, the library and the plugin share one layout.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from kernelsum.core.findings import KINDS, FindingKind, Severity
from kernelsum.core.report import ManifestSummary, PackageStatus, Report, ReportedFinding

# A piece of text with its rich style, or "" for none.
Span = tuple[str, str]
Line = list[Span]
# The severity, kind, cause and manifests that the findings of a group share.
_GroupKey = tuple[Severity, FindingKind, str, tuple[str, ...]]

DEFAULT_WIDTH = 100
# Both of these have the worst first.
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
STATUS_WORDS: dict[PackageStatus, str] = {"failed": "FAILED", "waived": "waived", "intact": "intact"}
SEE_JSON_REPORT = "The JSON report has everything."

# CI runners act on `::` at the start of a line, and on `##[` or `##vso[` anywhere in one.
_CI_COMMAND_START = r"(?<!\S):(?=:)|#(?=#\w*\[)"
_SURROGATE = r"[\ud800-\udfff]"
_MAX_AUTHENTICATORS_NAMED = 2
_SHORT_COMMIT_LENGTH = 7


def printable(text: str) -> str:
    """Escape control characters, bytes that are not UTF-8, and the commands of CI runners."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else _escape(character) for character in text)
    if "::" in text or "##" in text:
        text = re.sub(_CI_COMMAND_START, lambda match: f"\\x{ord(match[0]):02x}", text)
    return text


def escape_surrogates(value: object) -> object:
    """Escape the lone surrogates in every string of a JSON value. Strict JSON readers reject them."""
    if isinstance(value, str):
        if value.isascii():
            return value
        return re.sub(_SURROGATE, lambda match: _escape(match[0]), value)
    if isinstance(value, dict):
        return {key: escape_surrogates(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [escape_surrogates(element) for element in value]
    return value


def _escape(character: str) -> str:
    # Python decodes a byte of a file name that is not UTF-8 to one of these surrogates.
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def plain_text(lines: Iterable[Line]) -> str:
    """Join styled lines into text without styles."""
    texts = []
    for line in lines:
        texts.append("".join([text for text, _ in line]).rstrip() + "\n")
    return "".join(texts)


def indented(text: str, indent: int, style: str = "") -> Line:
    """Make one escaped line that is never wrapped."""
    return [(" " * indent, ""), (printable(text), style)]


def wrapped(text: str, indent: int, width: int, style: str = "") -> list[Line]:
    """Escape text and break it between words. A long name or a `command` stays whole, to be copied."""
    text = printable(text)
    pieces = [text]
    if indent + len(text) > width:
        import textwrap

        # `printable` has left no NUL, so one can stand for a space that must not break.
        protected = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", "\0"), text)
        room = max(width - indent, 1)
        pieces = textwrap.wrap(protected, room, break_long_words=False, break_on_hyphens=False)
    return [[(" " * indent, ""), (piece.replace("\0", " "), style)] for piece in pieces]


def omission_line(number: int, noun: str, indent: int) -> Line:
    """Make the line that says how much of a list was left out."""
    return indented(f"... and {count(number, f'more {noun}')} (--verbose lists all)", indent, "dim")


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 file" or "1,200 files"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def format_size(size: float) -> str:
    """Write a number of bytes in decimal units."""
    if size < 1000:
        return count(int(size), "byte")
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        # Anything larger would be rounded to 1000.0.
        if size < 999.95:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:.1f} TB"


def errors_then_warnings(findings: Sequence[ReportedFinding]) -> list[ReportedFinding]:
    """Return the findings that are not waived. Errors come first, so that a limit drops warnings first."""
    errors = [finding for finding in findings if finding.severity == "error"]
    warnings = [finding for finding in findings if finding.severity == "warning"]
    return errors + warnings


def group_by_target(findings: Iterable[ReportedFinding]) -> dict[str, list[ReportedFinding]]:
    """Group findings by their target's label. Findings on the run as a whole have the label ""."""
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.target].append(finding)
    return dict(groups)


def group_alike(findings: Iterable[ReportedFinding]) -> list[list[ReportedFinding]]:
    """Group findings by severity, kind and cause, the worst first.

    Errors in listed files are also kept apart by their manifests, so that a group can say what lists them.
    """
    groups: dict[_GroupKey, list[ReportedFinding]] = defaultdict(list)
    for finding in findings:
        manifests: tuple[str, ...] = ()
        if finding.severity == "error" and finding.kind in ("missing", "modified"):
            manifests = finding.manifests
        groups[finding.severity, finding.kind, finding.cause or "", manifests].append(finding)
    return [groups[key] for key in sorted(groups, key=_group_order)]


def _group_order(key: _GroupKey) -> tuple[int, int, str, tuple[str, ...]]:
    severity, kind, cause, manifests = key
    return SEVERITIES.index(severity), KINDS.index(kind), cause, manifests


def distinct_remedies(findings: Iterable[ReportedFinding]) -> list[str]:
    """Return each remedy once, in order. A waived finding needs none."""
    remedies = [finding.remedy for finding in findings if finding.remedy and finding.severity != "waived"]
    return list(dict.fromkeys(remedies))


def verdict_word(report: Report) -> str:
    return "OK" if report.ok else "FAILED"


def package_title(manifest: ManifestSummary) -> str:
    """Return what a person calls the package that a manifest describes."""
    name = " ".join(filter(None, (manifest.name, manifest.version)))
    if manifest.format != "kernel-builder":
        return name or manifest.path
    # The variants of a kernel share its name, so the path comes first.
    details = [detail for detail in (name, manifest.backend) if detail]
    if manifest.commit:
        details.append(f"commit {manifest.commit[:_SHORT_COMMIT_LENGTH]}")
    if manifest.dirty:
        details.append("dirty")
    if not details:
        return manifest.path
    return f"{manifest.path} ({', '.join(details)})"


def describe_authentication(manifests: Sequence[ManifestSummary]) -> str:
    """Say in one phrase whether any number of manifests are authenticated, and by what."""
    authenticators = Counter(manifest.authenticated_by for manifest in manifests if manifest.authenticated)
    if not authenticators:
        return "not authenticated"
    ways = [f"by {name}" for name, _ in authenticators.most_common(_MAX_AUTHENTICATORS_NAMED) if name]
    if len(authenticators) > _MAX_AUTHENTICATORS_NAMED:
        ways.append(f"in {count(len(authenticators) - len(ways), 'other way')}")
    phrase = f"authenticated {' or '.join(ways)}".rstrip()
    authenticated = authenticators.total()
    if authenticated == len(manifests):
        return phrase
    return f"{len(manifests) - authenticated:,} not authenticated, {authenticated:,} {phrase}"


def group_heading(group: Sequence[ReportedFinding]) -> str:
    """Write the heading for findings of one severity, kind and cause."""
    first = group[0]
    heading = f"{first.severity}: {len(group):,} {first.kind}"
    if first.cause:
        heading += f" ({first.cause})"
    return heading


def describe_finding(finding: ReportedFinding) -> str:
    """Write a finding as one sentence, without a full stop."""
    text = finding.message
    # The message of a finding on the whole target has its own subject.
    if finding.path != ".":
        text = f"{finding.path} {text}"
    if finding.expected and finding.actual:
        text += f" (expected {finding.expected}, actual {finding.actual})"
    return text


def describe_with_remedy(finding: ReportedFinding) -> str:
    """Write a finding as a sentence, followed by its remedy if it has one."""
    if finding.remedy:
        return f"{describe_finding(finding)}. {finding.remedy}"
    return describe_finding(finding)


def severity_counts(findings: Sequence[ReportedFinding]) -> list[str]:
    """Return phrases such as "2 errors" and "1 waived", the worst first."""
    numbers = Counter([finding.severity for finding in findings])
    phrases = []
    if numbers["error"]:
        phrases.append(count(numbers["error"], "error"))
    if numbers["warning"]:
        phrases.append(count(numbers["warning"], "warning"))
    if numbers["waived"]:
        phrases.append(f"{numbers['waived']:,} waived")
    return phrases


def totals(report: Report) -> str:
    """Sum up a run's findings and its work, for the summary line."""
    work = [f"{count(report.files_verified, 'file')} verified", f"{format_size(report.bytes_hashed)} hashed"]
    if report.bytecode_checked:
        work.append(f"{count(report.bytecode_checked, 'bytecode file')} checked")
    if report.bytecode_skipped:
        work.append(f"{count(report.bytecode_skipped, 'bytecode file')} skipped")
    if report.mapped_files:
        installed = [file for file in report.mapped_files if file.status == "installed"]
        work.append(f"{count(len(report.mapped_files), 'mapped file')} ({len(installed):,} installed)")
    counts = severity_counts(report.findings)
    if not report.ok and all(finding.severity != "error" for finding in report.findings):
        counts[0] += " under --strict"
    if not counts:
        return ", ".join(work)
    return f"{', '.join(counts)}; {', '.join(work)}"
