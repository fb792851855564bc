"""JUnit XML: a suite for each target and a case for each package."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kernelsum.core.findings import fails
from kernelsum.core.report import PackageVerdict, Report, ReportedFinding, package_verdicts
from kernelsum.reports import wording
from kernelsum.reports.text import TextReport
from kernelsum.reports.wording import count, named, plain, printable


class _Reference(NamedTuple):
    """Stands for shared findings that an earlier case spells out."""

    text: str
    # Of the first of them that fails, if any does.
    kind: str | None


def render(report: Report) -> str:
    root = Element("testsuites", name="kernelsum")
    for label, cases in groupby(_spelt_once(report), lambda case: case[0].target):
        suite = SubElement(root, "testsuite", name=printable(label))
        suite.extend([_case(report, verdict, references) for verdict, references in cases])
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.set("failures", str(len(element.findall(".//failure"))))
        element.set("errors", "0")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'


def _spelt_once(report: Report) -> Iterator[tuple[PackageVerdict, list[_Reference]]]:
    """A shared finding stays with its first package only, or the size would be packages times findings."""
    spelt: dict[str, _Reference] = {}
    for label, packages in groupby(package_verdicts(report), lambda verdict: verdict.target):
        first, *others = packages
        # Findings on the whole run, whose label is "", are shared by every target.
        fresh = [item for item in first.shared if item.target not in spelt]
        yield first._replace(shared=fresh), [spelt[""]] if "" in spelt else []
        for scope, findings in wording.by_target(fresh).items():
            spelt[scope] = _reference(findings, first, report.strict)
        references = [spelt[scope] for scope in (label, "") if scope in spelt]
        yield from ((verdict._replace(shared=()), references) for verdict in others)


def _reference(findings: Sequence[ReportedFinding], holder: PackageVerdict, strict: bool) -> _Reference:
    return _Reference(
        f"shares {count(len(findings), 'finding')} with the case {holder.manifest} of {holder.target}",
        next((item.kind for item in findings if fails(item, strict)), None),
    )


def _case(report: Report, verdict: PackageVerdict, references: Sequence[_Reference]) -> Element:
    case = Element("testcase", classname=printable(verdict.target), name=printable(verdict.manifest))
    if verdict.status == "failed":
        kind, message = _failure(verdict, references, report.strict)
        detail = SubElement(case, "failure", type=kind, message=printable(message))
    else:
        detail = SubElement(case, "system-out")
    notes = [named(f"This package {reference.text}.", 2) for reference in references]
    detail.text = plain(TextReport(verbose=True).package(report, verdict)) + plain(notes)
    return case


def _failure(verdict: PackageVerdict, references: Sequence[_Reference], strict: bool) -> tuple[str, str]:
    """Its type and message."""
    failing = [item for item in (*verdict.findings, *verdict.shared) if fails(item, strict)]
    if not failing:
        return next((reference.kind, reference.text) for reference in references if reference.kind)
    rest = f" (and {count(len(failing) - 1, 'more finding')})" if len(failing) > 1 else ""
    return failing[0].kind, f"{failing[0].kind}: {wording.sentence(failing[0])}{rest}"
