"""Turn results into output. Nothing here reads files or decides a verdict."""

from importlib import import_module

from kernelsum.core.report import Report
from kernelsum.settings import ReportFormat


def render(name: ReportFormat, report: Report) -> str:
    """Each format is the module of its name, loaded only when it is asked for."""
    module, function = ("ci", f"render_{name}") if name in ("sarif", "github") else (name, "render")
    return str(getattr(import_module(f"kernelsum.reports.{module}"), function)(report))
