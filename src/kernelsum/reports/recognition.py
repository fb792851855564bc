"""Tell whether a file is, as a whole, a report that some version of kernelsum wrote.

Only the outline of each format is looked at, since the wording changes between versions. A file that merely
quotes a report, or that someone has added to, is no report.
"""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

from kernelsum import formats
from kernelsum.formats.json_document import text_at, value_at

_JSON_KEYS = {"schema_version", "ok", "files_verified", "manifests", "findings"}
_SUMMARY = re.compile(r"(?:OK|FAILED): .*\d files? verified, .* hashed.*")
_MARKDOWN_TITLE = re.compile(r"## kernelsum: (?:OK|FAILED)")
_MARKDOWN_LAST_LINE = ("|", "GitHub has no room")
_GITHUB_PREFIX = "kernelsum: "
_GITHUB_LINE = (_GITHUB_PREFIX, "::error ", "::warning ")
# What the text report says first under a target's name: a package's row, or the heading of some findings.
_TEXT_SECTION_START = re.compile(r" +(?:(?:intact|waived|FAILED)  |(?:error|warning|waived): \d)")
# The text report's lines at the margin that name no target.
_TEXT_AT_MARGIN = re.compile(r"To repair$|(?:intact|waived|FAILED)  |Loaded from the system")
# Its remarks at the margin, which may be wrapped.
_TEXT_REMARK = re.compile(r"^(?:Authenticated by |\.\.\. and \d).*(?:\n\S.*)*", re.M)


def is_report(data: bytes) -> bool:
    """Tell whether some bytes are one report, in any format, and nothing else."""
    text = formats.text_or_empty(data).strip("\r\n")
    if text.startswith("{") and _is_json_report(text):
        return True
    if text.startswith("<") and _is_junit_report(text):
        return True
    lines = [line for line in _TEXT_REMARK.sub("", text).splitlines() if line.strip()]
    if not lines:
        return False
    return _is_markdown_report(lines) or _is_github_report(lines) or _is_text_report(lines)


def _is_json_report(text: str) -> bool:
    try:
        document = json.loads(text)
    except ValueError, RecursionError:
        return False
    return document.keys() >= _JSON_KEYS or _is_sarif_report(document)


def _is_sarif_report(document: Any) -> bool:
    """Tell whether a document is a SARIF log of one run of kernelsum, and not a merged log of many tools."""
    runs = value_at(document, "runs")
    if not isinstance(runs, list) or len(runs) != 1:
        return False
    return text_at(runs[0], "tool", "driver", "name") == "kernelsum"


def _is_junit_report(text: str) -> bool:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError, ValueError:
        return False
    return root.tag == "testsuites" and root.get("name") == "kernelsum"


def _is_markdown_report(lines: Sequence[str]) -> bool:
    """Tell whether lines run from the report's title to its table of packages, with no other title."""
    if not _MARKDOWN_TITLE.fullmatch(lines[0]) or not lines[-1].startswith(_MARKDOWN_LAST_LINE):
        return False
    headings = [line for line in lines[1:] if line.startswith("#")]
    return all(line.startswith("### ") for line in headings) and headings[-1:] == ["### Packages"]


def _is_github_report(lines: Sequence[str]) -> bool:
    if not all(line.startswith(_GITHUB_LINE) for line in lines):
        return False
    return _ends_with_only_summary([line.removeprefix(_GITHUB_PREFIX) for line in lines])


def _is_text_report(lines: Sequence[str]) -> bool:
    """Tell whether lines are sections of the text report, followed by its summary."""
    if not _ends_with_only_summary(lines):
        return False
    if lines[0].startswith(" ") and not _TEXT_SECTION_START.match(lines[0]):
        return False
    for line, next_line in pairwise(lines):
        is_at_margin = not line.startswith(" ")
        if is_at_margin and not _TEXT_AT_MARGIN.match(line) and not _TEXT_SECTION_START.match(next_line):
            return False
    return True


def _ends_with_only_summary(lines: Sequence[str]) -> bool:
    """Tell whether the last line is a summary and no other is, as it would be in a log of several runs."""
    return list(filter(_SUMMARY.fullmatch, lines)) == [lines[-1]]
