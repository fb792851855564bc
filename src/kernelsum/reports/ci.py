"""Where findings are, for the formats that point at a file."""

import os
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from kernelsum import __version__
from kernelsum.core.findings import FindingKind, fails
from kernelsum.core.report import Report, ReportedFinding
from kernelsum.reports import wording
from kernelsum.reports.json import json_text
from kernelsum.reports.wording import count, printable, unwaived


class Locations:
    """Relative to the working folder if they are under it. An archive or image stands for its members."""

    def __init__(self, report: Report) -> None:
        self._here = os.path.join(os.getcwd(), "")
        self._roots = {item.target: (os.path.abspath(item.root), item.archive) for item in report.targets}

    def of(self, item: ReportedFinding) -> str:
        root, is_archive = self._roots.get(item.target, (self._here, True))
        # An unsafe path is a manifest's claim, and could point anywhere.
        is_whole = is_archive or item.kind == "unsafe-path"
        location = root if is_whole else os.path.normpath(os.path.join(root, item.path))
        if location + os.sep == self._here:
            return "."
        return location.removeprefix(self._here).replace(os.sep, "/") or "."


# GitHub Actions annotations.


# A step shows this many errors and as many warnings, and drops the rest without a word.
_MOST_OF_A_LEVEL = 10


def render_github(report: Report) -> str:
    locations, findings = Locations(report), unwaived(report.findings)
    lines = [
        printable(f"kernelsum: {manifest.target}: {manifest.path}: {wording.authentication([manifest])}")
        for manifest in report.manifests
    ]
    lines += _annotations("error", [item for item in findings if fails(item, report.strict)], locations)
    lines += _annotations("warning", [item for item in findings if not fails(item, report.strict)], locations)
    lines.append(f"kernelsum: {wording.outcome(report)}: {wording.tally(report)}")
    return "".join(f"{line}\n" for line in lines)


def _annotations(level: str, findings: Sequence[ReportedFinding], locations: Locations) -> Iterator[str]:
    for number, item in enumerate(findings[:_MOST_OF_A_LEVEL], 1):
        place = _data(locations.of(item)).replace(":", "%3A").replace(",", "%2C")
        message = _data(wording.with_remedy(item))
        if number == _MOST_OF_A_LEVEL < len(findings):
            rest = count(len(findings) - number, f"more {level}")
            message += f"%0AGitHub has no room for {rest}. {wording.JSON_HAS_ALL}"
        yield f"::{level} file={place},title=kernelsum {item.kind}::{message}"


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("::", ":\\x3a")


# SARIF 2.1.0, with the kind of a finding as its rule.


# GitHub rejects the whole of a run that has more.
_MOST_RESULTS = 25_000
# With the backslashes before it, which would otherwise undo its escape.
_BRACKET = re.compile(r"(?<!\\)(\\*)([\[\]])")
_RULES: dict[FindingKind, str] = {
    "malformed": "A manifest cannot be parsed, or lists nothing",
    "untrusted": "A manifest or archive fails the pin, signature or commit that was asked for",
    "unlocked": "An installed distribution matches no wheel in the lock",
    "unsafe-path": "An entry or member is absolute, leaves the tree or is a link",
    "conflict": "A path has two digests, or is in an archive twice",
    "missing": "A listed file is absent",
    "unreadable": "A file cannot be read, or disagrees with its archive's directory",
    "modified": "A file's digest or size differs from its manifest",
    "bytecode": "A bytecode cache is not its source's compilation",
    "unverified": "There is nothing usable to check a file against",
    "unlisted": "No manifest vouches for a file",
    "nonstandard": "A manifest is untidy but unambiguous",
    "dirty": "The build had uncommitted changes",
    "uncovered": "A file lies outside every package",
    "unused": "A waiver or pin matched nothing",
}


def render_sarif(report: Report) -> str:
    locations = Locations(report)
    # Code scanning ignores `suppressions`, so a waived finding would become an open alert.
    findings = unwaived(report.findings)
    shown = findings[:_MOST_RESULTS]
    waived, excess = len(report.findings) - len(findings), len(findings) - len(shown)
    rules = [{"id": kind, "shortDescription": {"text": text}} for kind, text in _RULES.items()]
    run = {
        "tool": {"driver": {"name": "kernelsum", "version": __version__, "rules": rules}},
        "invocations": [
            {"executionSuccessful": True, "toolExecutionNotifications": _notices(waived, excess)}
        ],
        "results": [_result(item, locations.of(item), report.strict) for item in shown],
        "properties": {
            "ok": report.ok,
            "leftOut": {"waived": waived, "overLimit": excess},
            "manifests": [vars(manifest) for manifest in report.manifests],
        },
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json_text({"$schema": schema, "version": "2.1.0", "runs": [run]})


def _notices(waived: int, excess: int) -> list[dict[str, object]]:
    omissions = [
        (waived, "note", count(waived, "waived finding")),
        (excess, "warning", f"{count(excess, 'finding')} past GitHub's limit of {_MOST_RESULTS:,}"),
    ]
    return [
        {"level": level, "message": {"text": f"This report leaves out {what}. {wording.JSON_HAS_ALL}"}}
        for number, level, what in omissions
        if number
    ]


def _result(item: ReportedFinding, location: str, strict: bool) -> dict[str, object]:
    return {
        "ruleId": item.kind,
        "level": "error" if fails(item, strict) else "warning",
        "message": {"text": _literal(wording.with_remedy(item))},
        "locations": [
            {"physicalLocation": {"artifactLocation": {"uri": _uri(location)}, "region": {"startLine": 1}}}
        ],
        "properties": {"target": item.target, "path": item.path, "cause": item.cause},
    }


def _literal(text: str) -> str:
    """Viewers read braces in a message as a placeholder, and brackets as a link."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    return _BRACKET.sub(r"\1\1\\\2", text) if "[" in text or "]" in text else text


def _uri(location: str) -> str:
    try:
        quoted = quote(os.fsencode(location))
    except UnicodeEncodeError:
        # A manifest can name a file that no disk could hold.
        quoted = quote(printable(location))
    return f"file:///{quoted.lstrip('/')}" if os.path.isabs(location) else quoted
