"""Turn results into text, JSON, JUnit, SARIF, annotations or Markdown. Nothing here decides a verdict."""

from importlib import import_module

from kernelsum.core.report import Report
from kernelsum.settings import ReportFormat

# The module and the function that render each format.
_RENDERERS: dict[ReportFormat, tuple[str, str]] = {
    "text": ("kernelsum.reports.text", "render"),
    "json": ("kernelsum.reports.json", "render"),
    "junit": ("kernelsum.reports.junit", "render"),
    "sarif": ("kernelsum.reports.ci", "render_sarif"),
    "github": ("kernelsum.reports.ci", "render_github"),
    "markdown": ("kernelsum.reports.markdown", "render"),
}


def render(name: ReportFormat, report: Report) -> str:
    """Return a report in the named format. Only that format's module is imported, to keep the start quick."""
    module_name, function_name = _RENDERERS[name]
    renderer = getattr(import_module(module_name), function_name)
    return str(renderer(report))
