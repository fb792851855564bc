"""Keep names from the checked files as text, wherever the output is read."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from kernelsum.core.findings import KINDS, FindingKind, Severity
from kernelsum.core.report import ManifestSummary, PackageStatus, Report, ReportedFinding

# CI runners act on `::` at the start of a line, and on `##[` or `##vso[` anywhere in one.
_COMMAND = r"(?<!\S):(?=:)|#(?=#\w*\[)"
_SURROGATE = r"[\ud800-\udfff]"


def printable(text: str) -> str:
    """With no control character, byte that is not UTF-8, or CI command."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else _escaped(character) for character in text)
    if "::" in text or "##" in text:
        text = re.sub(_COMMAND, lambda mark: f"\\x{ord(mark[0]):02x}", text)
    return text


def unicode(text: str) -> str:
    """With bytes that are not UTF-8 as `\\xNN`, since strict JSON readers reject lone surrogates."""
    return text if text.isascii() else re.sub(_SURROGATE, lambda found: _escaped(found[0]), text)


def _escaped(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def with_unicode(value: object) -> object:
    """A JSON value with `unicode` applied to every string in it."""
    if isinstance(value, str):
        return unicode(value)
    if isinstance(value, dict):
        return {key: with_unicode(item) for key, item in value.items()}
    return [with_unicode(item) for item in value] if isinstance(value, list | tuple) else value


# Styled lines of text, kept apart from the terminal so that every interface shares one layout.


# A piece of text with its rich style, or "" for none.
Span = tuple[str, str]
Line = list[Span]

WIDTH = 100


def plain(lines: Iterable[Line]) -> str:
    return "".join(["".join([text for text, _ in line]).rstrip() + "\n" for line in lines])


def wrapped(text: str, indent: int, width: int, style: str = "") -> list[Line]:
    """Break only between words: a long name or a `command` stays whole, to be searched for or copied."""
    text = printable(text)
    pieces = [text]
    if indent + len(text) > width:
        import textwrap

        # `printable` has left no NUL, so one can stand for a space that must not break.
        joined = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", "\0"), text)
        pieces = textwrap.wrap(joined, max(width - indent, 1), break_long_words=False, break_on_hyphens=False)
    return [[(" " * indent, ""), (piece.replace("\0", " "), style)] for piece in pieces]


def more(number: int, noun: str, indent: int) -> Line:
    return named(f"... and {count(number, f'more {noun}')} (--verbose lists all)", indent, "dim")


def named(name: str, indent: int, style: str = "") -> Line:
    return [(" " * indent, ""), (printable(name), style)]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    if number < 1000:
        return count(int(number), "byte")
    for unit in ("kB", "MB", "GB"):
        if (number := number / 1000) < 999.95:
            return f"{number:.1f} {unit}"
    return f"{number / 1000:.1f} TB"


# The order in which reports give findings: the worst first, and like with like.


SEVERITIES = get_args(Severity)


def unwaived(findings: Sequence[ReportedFinding]) -> list[ReportedFinding]:
    """Errors before warnings, so that a limit drops the warnings first."""
    return [item for severity in ("error", "warning") for item in findings if item.severity == severity]


def by_target(findings: Iterable[ReportedFinding]) -> dict[str, list[ReportedFinding]]:
    """Findings on the run as a whole have the label ""."""
    found = defaultdict(list)
    for item in findings:
        found[item.target].append(item)
    return dict(found)


def grouped(findings: Iterable[ReportedFinding]) -> list[list[ReportedFinding]]:
    """By severity, kind and cause. Errors in listed files are also kept apart by their manifests."""
    groups: dict[tuple[Severity, FindingKind, str, tuple[str, ...]], list[ReportedFinding]] = defaultdict(
        list
    )
    for item in findings:
        apart = item.severity == "error" and item.kind in ("missing", "modified")
        groups[item.severity, item.kind, item.cause or "", item.manifests if apart else ()].append(item)
    order = sorted(groups, key=lambda key: (SEVERITIES.index(key[0]), KINDS.index(key[1]), key[2:]))
    return [groups[key] for key in order]


def remedies(findings: Iterable[ReportedFinding]) -> list[str]:
    """Each one once. What is waived needs none."""
    return list(
        dict.fromkeys([item.remedy for item in findings if item.remedy and item.severity != "waived"])
    )


# Phrases that several report formats share.


STATUS: dict[PackageStatus, str] = {"failed": "FAILED", "waived": "waived", "intact": "intact"}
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


def heading(group: Sequence[ReportedFinding]) -> str:
    """For findings of one severity, kind and cause."""
    first = group[0]
    return f"{first.severity}: {len(group):,} {first.kind}" + (f" ({first.cause})" if first.cause else "")


def sentence(item: ReportedFinding) -> str:
    """A finding in one line. The message of a finding on the whole target has its own subject."""
    digests = f" (expected {item.expected}, actual {item.actual})" if item.expected and item.actual else ""
    return f"{item.message}{digests}" if item.path == "." else f"{item.path} {item.message}{digests}"


def with_remedy(item: ReportedFinding) -> str:
    return f"{sentence(item)}. {item.remedy}" if item.remedy else sentence(item)


def severities(findings: Sequence[ReportedFinding]) -> list[str]:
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
