"""JSON that a person can read, and that is safe to print in a CI log."""

import json
import re

from kernelsum.core.report import Report
from kernelsum.reports.wording import with_unicode


def json_text(document: object) -> str:
    """Objects in lists take a line each: json's indenting encoder is many times slower than its plain one."""
    text = _indented(document, "")
    return (re.sub(r"#(?=#\w*\[)", r"\\u0023", text) if "##" in text else text) + "\n"


def _indented(value: object, margin: str) -> str:
    inner = margin + "  "
    if isinstance(value, dict) and value:
        items = (f"{inner}{json.dumps(key)}: {_indented(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(items) + f"\n{margin}}}"
    if isinstance(value, list | tuple) and value:
        items = (inner + (_indented(item, inner) if len(value) == 1 else _line(item)) for item in value)
        return "[\n" + ",\n".join(items) + f"\n{margin}]"
    return _line(value)


def _line(value: object) -> str:
    text = json.dumps(value)
    return json.dumps(with_unicode(value)) if "\\ud" in text else text


# The JSON report. Its schema is generated from `kernelsum.Report`.


def render(report: Report) -> str:
    fields = vars(report).items()
    return json_text(
        {name: list(map(vars, value)) if isinstance(value, tuple) else value for name, value in fields}
    )
