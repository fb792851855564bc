"""The JSON report. Its schema is generated from `kernelsum.Report`."""

from kernelsum.core.report import Report
from kernelsum.reports.json_text import json_text


def render(report: Report) -> str:
    fields = vars(report).items()
    return json_text(
        {name: list(map(vars, value)) if isinstance(value, tuple) else value for name, value in fields}
    )
