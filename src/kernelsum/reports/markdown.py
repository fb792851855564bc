"""The Markdown report for a GitHub job summary, and the escaping that keeps names as text in it.

Backslashes are not enough: GitHub finds mentions, issue numbers, addresses and emoji after it has
removed them. It leaves only code alone, so whatever is not a plain word is written as code.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernelsum.core.report import PackageVerdict, Repair, Report, ReportedFinding, package_verdicts
from kernelsum.reports import wording
from kernelsum.reports.wording import count, printable

# GitHub drops a summary of over 1 MiB. Each section has a share of that, so none can crowd out another.
_MAX_FINDING_BYTES = 500_000
_MAX_REPAIR_BYTES = 100_000
_MAX_PACKAGE_BYTES = 400_000
_MAX_FINDINGS_PER_GROUP = 20

_PACKAGES_HEADING = (
    "### Packages\n\n| Status | Target | Package | Files listed | Trust |\n|---|---|---|--:|---|\n"
)
# A word or number, then the punctuation of a sentence. "1." and "1)" are left out: they could start a list.
_PLAIN_WORD = re.compile(
    r"\(?(?:[A-Za-z]+(?:['-][A-Za-z]+)*\d{0,3}[),.:;]*|\d+(?:[,.]\d+)*[,;]?)",
    re.ASCII,
)
_COMMAND_IN_BACKTICKS = re.compile(r"(?<![^ (])`([^`]+)`(?=[),.:;]*(?: |$))")


class _Block(NamedTuple):
    """Markdown that is kept or left out whole, and how many findings, steps or packages it stands for."""

    text: str
    stands_for: int = 1


def render(report: Report) -> str:
    """Return a report as Markdown that fits in a GitHub job summary."""
    sections = [f"## kernelsum: {wording.verdict_word(report)}\n\n{wording.totals(report)}.\n"]
    if report.findings:
        groups = map(_group_block, _groups_worst_first(report.findings))
        sections.append(_section("### Findings\n", groups, _MAX_FINDING_BYTES, "finding"))
    if report.repairs:
        steps = map(_repair_block, report.repairs)
        sections.append(_section("### To repair\n\n", steps, _MAX_REPAIR_BYTES, "step"))
    statuses = list(wording.STATUS_WORDS)
    packages = sorted(package_verdicts(report), key=lambda package: statuses.index(package.status))
    sections.append(_section(_PACKAGES_HEADING, map(_package_row, packages), _MAX_PACKAGE_BYTES, "package"))
    return "\n".join(sections)


def _section(heading: str, blocks: Iterable[_Block], max_bytes: int, noun: str) -> str:
    """Join the blocks that fit in `max_bytes`, and say how much was left out."""
    texts = [heading]
    room = max_bytes
    left_out = 0
    for block in blocks:
        size = len(block.text.encode())
        if size <= room:
            texts.append(block.text)
            room -= size
        else:
            left_out += block.stands_for
    if left_out:
        rest = count(left_out, f"more {noun}")
        texts.append(f"\nGitHub has no room for {rest}. {wording.SEE_JSON_REPORT}\n")
    return "".join(texts)


def _groups_worst_first(findings: Sequence[ReportedFinding]) -> list[list[ReportedFinding]]:
    """Group each target's findings, and put the errors of all targets before any warning."""
    groups = []
    for target_findings in wording.group_by_target(findings).values():
        groups += wording.group_alike(target_findings)
    return sorted(groups, key=lambda group: wording.SEVERITIES.index(group[0].severity))


def _group_block(group: Sequence[ReportedFinding]) -> _Block:
    first = group[0]
    heading = f"**{wording.group_heading(group)}**"
    if first.target:
        heading += f" in {code_span(first.target)}"
    shown = group[:_MAX_FINDINGS_PER_GROUP]
    lines = ["", heading, ""]
    lines += [f"- {_describe_finding(finding)}" for finding in shown]
    if len(shown) < len(group):
        lines.append(f"- ... and {len(group) - len(shown):,} more. {wording.SEE_JSON_REPORT}")
    # The remedies of errors are gathered under "To repair".
    if first.severity == "warning":
        lines += [f"\n{_escape_advice(remedy)}" for remedy in wording.distinct_remedies(shown)]
    return _Block("\n".join(lines) + "\n", stands_for=len(group))


def _describe_finding(finding: ReportedFinding) -> str:
    text = _escape_prose(finding.message)
    if finding.path != ".":
        text = f"{code_span(finding.path)} {text}"
    if finding.expected and finding.actual:
        text += f" (expected {code_span(finding.expected)}, actual {code_span(finding.actual)})"
    return text


def _repair_block(step: Repair) -> _Block:
    lines = [f"- {_escape_advice(step.advice)}"]
    if step.commands:
        lines += _shell_code_block(step.commands)
    return _Block("\n  ".join(lines) + "\n")


def _package_row(package: PackageVerdict) -> _Block:
    status = wording.STATUS_WORDS[package.status]
    if package.status == "failed":
        status = f"**{status}**"
    title = "no manifest"
    entries = 0
    if package.manifests:
        outermost = package.manifests[0]
        title = code_span(wording.package_title(outermost))
        entries = outermost.entries
    trust = _escape_prose(wording.describe_authentication(package.manifests[:1]))
    cells = (status, code_span(package.target), title, f"{entries:,}", trust)
    # A table is split into cells before its code is found, so a bar needs its escape even in code.
    row = " | ".join(cell.replace("|", "\\|") for cell in cells)
    return _Block(f"| {row} |\n")


def code_span(text: str) -> str:
    """Write any text as inline code."""
    text = printable(text) or " "
    fence = _fence_for(text, shortest=1)
    # A reader strips one space from each end, unless there is nothing else.
    if text.strip(" ") and text != text.strip("` "):
        text = f" {text} "
    return f"{fence}{text}{fence}"


def _shell_code_block(commands: Iterable[str]) -> list[str]:
    lines = [printable(command) for command in commands]
    fence = _fence_for(" ".join(lines), shortest=3)
    return [f"{fence}sh", *lines, fence]


def _fence_for(text: str, shortest: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest_run + 1)


def _escape_prose(text: str) -> str:
    """Escape a message, which may have names anywhere in it."""
    return _escape_words(text).strip(" ")


def _escape_advice(text: str) -> str:
    """Escape prose whose commands are in backticks, and keep each command as one piece of code."""
    # Splitting puts the commands at the odd positions.
    pieces = _COMMAND_IN_BACKTICKS.split(text)
    pieces[0::2] = map(_escape_words, pieces[0::2])
    pieces[1::2] = map(code_span, pieces[1::2])
    return "".join(pieces).strip(" ")


def _escape_words(text: str) -> str:
    return " ".join(map(_escape_word, printable(text).split(" ")))


def _escape_word(word: str) -> str:
    """Write a word as code unless it is plain. The punctuation around it stays outside the code."""
    without_closing = word.rstrip("),.:;")
    name = without_closing.lstrip("(")
    if not name or _PLAIN_WORD.fullmatch(word):
        return word
    opening = without_closing.removesuffix(name)
    closing = word.removeprefix(without_closing)
    return opening + code_span(name) + closing
