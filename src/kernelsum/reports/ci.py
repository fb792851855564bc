"""The two formats that point a CI system at files: GitHub Actions annotations, and SARIF 2.1.0."""

import os
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from kernelsum import __version__
from kernelsum.core.findings import FindingKind, fails
from kernelsum.core.report import Report, ReportedFinding
from kernelsum.reports import wording
from kernelsum.reports.json import json_text
from kernelsum.reports.wording import count, printable

# A step shows this many errors and as many warnings, and silently drops the rest.
_MAX_ANNOTATIONS_PER_LEVEL = 10
# GitHub rejects the whole of a SARIF run that has more.
_MAX_SARIF_RESULTS = 25_000
_SARIF_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
# A bracket with the backslashes before it, which would otherwise undo its escape.
_BRACKET = re.compile(r"(?<!\\)(\\*)([\[\]])")
# Each kind of finding is one SARIF rule.
_RULE_DESCRIPTIONS: dict[FindingKind, str] = {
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


class _Locator:
    """The places on disk that the findings of one report point at."""

    def __init__(self, report: Report) -> None:
        # It ends with a separator.
        self._working_folder = os.path.join(os.getcwd(), "")
        self._roots = {
            target.target: (os.path.abspath(target.root), target.archive) for target in report.targets
        }

    def locate(self, finding: ReportedFinding) -> str:
        """Return a finding's file, relative to the working folder if the file is under it."""
        location = self._absolute_location(finding)
        if location + os.sep == self._working_folder:
            return "."
        return location.removeprefix(self._working_folder).replace(os.sep, "/") or "."

    def _absolute_location(self, finding: ReportedFinding) -> str:
        if finding.target not in self._roots:
            return self._working_folder
        root, is_archive = self._roots[finding.target]
        # An archive or image stands for its members. An unsafe path could point anywhere.
        if is_archive or finding.kind == "unsafe-path":
            return root
        return os.path.normpath(os.path.join(root, finding.path))


def render_github(report: Report) -> str:
    """Return the lines for a GitHub Actions log: the manifests, the annotations and a summary."""
    lines = []
    for manifest in report.manifests:
        authentication = wording.describe_authentication([manifest])
        lines.append(printable(f"kernelsum: {manifest.target}: {manifest.path}: {authentication}"))
    locator = _Locator(report)
    findings = wording.errors_then_warnings(report.findings)
    failing = [finding for finding in findings if fails(finding, report.strict)]
    passing = [finding for finding in findings if not fails(finding, report.strict)]
    lines += _annotations("error", failing, locator)
    lines += _annotations("warning", passing, locator)
    lines.append(f"kernelsum: {wording.verdict_word(report)}: {wording.totals(report)}")
    return "".join(f"{line}\n" for line in lines)


def _annotations(level: str, findings: Sequence[ReportedFinding], locator: _Locator) -> Iterator[str]:
    """Yield as many annotations as GitHub shows. The last one says how many were left out."""
    shown = findings[:_MAX_ANNOTATIONS_PER_LEVEL]
    left_out = len(findings) - len(shown)
    for number, finding in enumerate(shown, 1):
        file = _escape_annotation_property(locator.locate(finding))
        message = _escape_annotation_text(wording.describe_with_remedy(finding))
        if left_out and number == len(shown):
            rest = count(left_out, f"more {level}")
            message += f"%0AGitHub has no room for {rest}. {wording.SEE_JSON_REPORT}"
        yield f"::{level} file={file},title=kernelsum {finding.kind}::{message}"


def _escape_annotation_text(text: str) -> str:
    return printable(text).replace("%", "%25").replace("::", ":\\x3a")


def _escape_annotation_property(text: str) -> str:
    return _escape_annotation_text(text).replace(":", "%3A").replace(",", "%2C")


def render_sarif(report: Report) -> str:
    """Return a SARIF log with one run."""
    locator = _Locator(report)
    # Code scanning ignores `suppressions`, so a waived finding would become an open alert.
    findings = wording.errors_then_warnings(report.findings)
    shown = findings[:_MAX_SARIF_RESULTS]
    waived = len(report.findings) - len(findings)
    over_limit = len(findings) - len(shown)
    rules = [{"id": kind, "shortDescription": {"text": text}} for kind, text in _RULE_DESCRIPTIONS.items()]
    notifications = _omission_notifications(waived, over_limit)
    run = {
        "tool": {"driver": {"name": "kernelsum", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_sarif_result(finding, locator.locate(finding), report.strict) for finding in shown],
        "properties": {
            "ok": report.ok,
            "leftOut": {"waived": waived, "overLimit": over_limit},
            "manifests": [vars(manifest) for manifest in report.manifests],
        },
    }
    return json_text({"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]})


def _omission_notifications(waived: int, over_limit: int) -> list[dict[str, object]]:
    """Say how many findings the SARIF log leaves out, and why."""
    omissions = []
    if waived:
        omissions.append(("note", count(waived, "waived finding")))
    if over_limit:
        excess = count(over_limit, "finding")
        omissions.append(("warning", f"{excess} past GitHub's limit of {_MAX_SARIF_RESULTS:,}"))
    return [
        {"level": level, "message": {"text": f"This report leaves out {omitted}. {wording.SEE_JSON_REPORT}"}}
        for level, omitted in omissions
    ]


def _sarif_result(finding: ReportedFinding, location: str, strict: bool) -> dict[str, object]:
    physical_location = {"artifactLocation": {"uri": _to_uri(location)}, "region": {"startLine": 1}}
    return {
        "ruleId": finding.kind,
        "level": "error" if fails(finding, strict) else "warning",
        "message": {"text": _escape_sarif_message(wording.describe_with_remedy(finding))},
        "locations": [{"physicalLocation": physical_location}],
        "properties": {"target": finding.target, "path": finding.path, "cause": finding.cause},
    }


def _escape_sarif_message(text: str) -> str:
    """Escape braces and brackets. Viewers would read them as a placeholder and as a link."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    if "[" in text or "]" in text:
        text = _BRACKET.sub(r"\1\1\\\2", text)
    return text


def _to_uri(location: str) -> str:
    try:
        quoted = quote(os.fsencode(location))
    except UnicodeEncodeError:
        # A manifest can name a file that no disk could hold.
        quoted = quote(printable(location))
    if os.path.isabs(location):
        return f"file:///{quoted.lstrip('/')}"
    return quoted
