"""The JSON report, and JSON text that a person can read and that is safe to print in a CI log."""

import json
import re

from kernelsum.core.report import Report
from kernelsum.reports.wording import escape_surrogates

# CI runners act on `##[` or `##vso[` anywhere in a line.
_CI_COMMAND_START = r"#(?=#\w*\[)"


def render(report: Report) -> str:
    """Return the JSON report. Its schema is generated from `kernelsum.Report`."""
    document = {}
    for name, value in vars(report).items():
        if isinstance(value, tuple):
            document[name] = list(map(vars, value))
        else:
            document[name] = value
    return json_text(document)


def json_text(document: object) -> str:
    """Return a document as indented JSON, in which each element of a list takes one line.

    `json.dumps(indent=2)` would take about twice as long.
    """
    text = _dump_indented(document, "")
    if "##" in text:
        text = re.sub(_CI_COMMAND_START, r"\\u0023", text)
    return text + "\n"


def _dump_indented(value: object, margin: str) -> str:
    inner_margin = margin + "  "
    if isinstance(value, dict) and value:
        lines = [
            f"{inner_margin}{json.dumps(key)}: {_dump_indented(member, inner_margin)}"
            for key, member in value.items()
        ]
        return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
    if isinstance(value, list | tuple) and value:
        if len(value) == 1:
            # A lone element, such as the one run of a SARIF report, may hold the whole document.
            body = inner_margin + _dump_indented(value[0], inner_margin)
        else:
            body = ",\n".join([inner_margin + _dump_line(element) for element in value])
        return f"[\n{body}\n{margin}]"
    return _dump_line(value)


def _dump_line(value: object) -> str:
    text = json.dumps(value)
    # Surrogates are rare, so the value is searched for them only if its text may hold one.
    if "\\ud" in text:
        return json.dumps(escape_surrogates(value))
    return text
