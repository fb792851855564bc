"""Keep names and messages as text in Markdown.

Backslashes are not enough: GitHub finds mentions, issue numbers, addresses and emoji after it has
removed them. It leaves only code alone, so whatever is not a plain word is written as code.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from kernelsum.core.report import PackageVerdict, Repair, Report, ReportedFinding, package_verdicts
from kernelsum.reports import wording
from kernelsum.reports.wording import count, printable

# A word or number, then the punctuation of a sentence. "1." and "1)" could start a list.
_PLAIN = re.compile(r"\(?(?:[A-Za-z]+(?:['-][A-Za-z]+)*\d{0,3}[),.:;]*|\d+(?:[,.]\d+)*[,;]?)", re.ASCII)
_COMMAND = re.compile(r"(?<![^ (])`([^`]+)`(?=[),.:;]*(?: |$))")


def code(text: str) -> str:
    text = printable(text)
    fence = _fence(text, 1)
    # A reader strips one space from each end, unless there is nothing else.
    pad = " " if text.strip(" ") and text != text.strip("` ") else ""
    return f"{fence}{pad}{text or ' '}{pad}{fence}"


def block(commands: Iterable[str]) -> list[str]:
    """Shell commands, to be copied."""
    lines = [printable(command) for command in commands]
    fence = _fence(" ".join(lines), 3)
    return [f"{fence}sh", *lines, fence]


def prose(text: str) -> str:
    """A message, which may have names anywhere in it."""
    return _words(text).strip(" ")


def advice(text: str) -> str:
    """Prose whose commands are in backticks."""
    pieces = enumerate(_COMMAND.split(text))
    return "".join(code(piece) if number % 2 else _words(piece) for number, piece in pieces).strip(" ")


def row(*cells: str) -> str:
    """A table splits its cells before it looks for code."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _words(text: str) -> str:
    return " ".join(map(_word, printable(text).split(" ")))


def _word(word: str) -> str:
    core = word.rstrip("),.:;")
    if not core.strip("(") or _PLAIN.fullmatch(word):
        return word
    name = core.lstrip("(")
    return core.removesuffix(name) + code(name) + word.removeprefix(core)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


# Markdown for a GitHub job summary.


# GitHub drops a summary of over 1 MiB. Each part has a share of that, so none can crowd out another.
_FINDING_BYTES = 500_000
_REPAIR_BYTES = 100_000
_PACKAGE_BYTES = 400_000
_MOST_OF_A_GROUP = 20

# Some Markdown, and how many findings, steps or packages it stands for.
_Piece = tuple[str, int]


def render(report: Report) -> str:
    parts = [f"## kernelsum: {wording.outcome(report)}\n\n{wording.tally(report)}.\n"]
    if report.findings:
        groups = [
            group
            for findings in wording.by_target(report.findings).values()
            for group in wording.grouped(findings)
        ]
        groups.sort(key=lambda group: wording.SEVERITIES.index(group[0].severity))
        parts.append(_part("### Findings\n", map(_group, groups), _FINDING_BYTES, "finding"))
    if report.repairs:
        parts.append(_part("### To repair\n\n", map(_step, report.repairs), _REPAIR_BYTES, "step"))
    packages = sorted(
        package_verdicts(report), key=lambda package: list(wording.STATUS).index(package.status)
    )
    head = "### Packages\n\n| Status | Target | Package | Files listed | Trust |\n|---|---|---|--:|---|\n"
    parts.append(_part(head, map(_package, packages), _PACKAGE_BYTES, "package"))
    return "\n".join(parts)


def _part(head: str, pieces: Iterable[_Piece], room: int, noun: str) -> str:
    kept, left_out = [head], 0
    for text, number in pieces:
        if (size := len(text.encode())) <= room:
            kept.append(text)
            room -= size
        else:
            left_out += number
    if left_out:
        kept.append(f"\nGitHub has no room for {count(left_out, f'more {noun}')}. {wording.JSON_HAS_ALL}\n")
    return "".join(kept)


def _group(group: Sequence[ReportedFinding]) -> _Piece:
    target, shown = group[0].target, group[:_MOST_OF_A_GROUP]
    lines = ["", f"**{wording.heading(group)}**" + (f" in {code(target)}" if target else ""), ""]
    lines += (f"- {' '.join(_finding(item))}" for item in shown)
    if len(shown) < len(group):
        lines.append(f"- ... and {len(group) - len(shown):,} more. {wording.JSON_HAS_ALL}")
    # The remedies of errors are gathered under "To repair".
    if group[0].severity == "warning":
        lines += (f"\n{advice(remedy)}" for remedy in wording.remedies(shown))
    return "\n".join(lines) + "\n", len(group)


def _finding(item: ReportedFinding) -> Iterator[str]:
    if item.path != ".":
        yield code(item.path)
    yield prose(item.message)
    if item.expected and item.actual:
        yield f"(expected {code(item.expected)}, actual {code(item.actual)})"


def _step(step: Repair) -> _Piece:
    commands = block(step.commands) if step.commands else []
    return "\n  ".join([f"- {advice(step.advice)}", *commands]) + "\n", 1


def _package(package: PackageVerdict) -> _Piece:
    status, outermost = wording.STATUS[package.status], package.manifests[:1]
    cells = (
        f"**{status}**" if package.status == "failed" else status,
        code(package.target),
        code(wording.title(outermost[0])) if outermost else "no manifest",
        f"{sum(manifest.entries for manifest in outermost):,}",
        prose(wording.authentication(outermost)),
    )
    return row(*cells) + "\n", 1
