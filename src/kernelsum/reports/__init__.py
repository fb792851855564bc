"""Turn results into output. Nothing here reads files or decides a verdict."""

from importlib import import_module
from typing import Literal, get_args

from kernelsum.records import Report

ReportFormat = Literal["text", "json", "junit", "sarif", "github"]
FORMATS: tuple[ReportFormat, ...] = get_args(ReportFormat)


def render(name: ReportFormat, report: Report) -> str:
    """Each format is the module of its name, loaded only when it is asked for."""
    return str(import_module(f"kernelsum.reports.{name}").render(report))
