"""The JUnit XML report: a suite for each target and a case for each package."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kernelsum.core.findings import fails
from kernelsum.core.report import PackageVerdict, Report, ReportedFinding, package_verdicts
from kernelsum.reports import wording
from kernelsum.reports.text import TextReport
from kernelsum.reports.wording import count, indented, plain_text, printable

# The target label of a finding on the run as a whole, which every package shares.
_WHOLE_RUN = ""


class _Reference(NamedTuple):
    """A pointer to shared findings that an earlier case gives in full."""

    text: str
    # The kind of the first of these findings that fails, if any does.
    failing_kind: str | None


class _Case(NamedTuple):
    """A package, with only those shared findings that no earlier case gives, and references to the rest."""

    verdict: PackageVerdict
    references: Sequence[_Reference]


def render(report: Report) -> str:
    """Return a report as JUnit XML."""
    root = Element("testsuites", name="kernelsum")
    text_report = TextReport(report, verbose=True)
    for label, cases in groupby(_plan_cases(report), lambda case: case.verdict.target):
        suite = SubElement(root, "testsuite", name=printable(label))
        suite.extend([_case_element(case, text_report, report.strict) for case in cases])
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.set("failures", str(len(element.findall(".//failure"))))
        element.set("errors", "0")
    indent(root)
    body = tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


def _plan_cases(report: Report) -> Iterator[_Case]:
    """Yield a case for each package, and give each shared finding to its first package only.

    Otherwise the report would grow with the number of packages times the number of findings.
    """
    reference_by_label: dict[str, _Reference] = {}
    for label, verdicts in groupby(package_verdicts(report), lambda verdict: verdict.target):
        first, *others = verdicts
        new_findings = [finding for finding in first.shared if finding.target not in reference_by_label]
        earlier_references = []
        if _WHOLE_RUN in reference_by_label:
            earlier_references.append(reference_by_label[_WHOLE_RUN])
        yield _Case(first._replace(shared=new_findings), earlier_references)

        for shared_label, findings in wording.group_by_target(new_findings).items():
            reference_by_label[shared_label] = _refer_to(first, findings, report.strict)
        references = [reference_by_label[key] for key in (label, _WHOLE_RUN) if key in reference_by_label]
        for verdict in others:
            yield _Case(verdict._replace(shared=()), references)


def _refer_to(package: PackageVerdict, findings: Sequence[ReportedFinding], strict: bool) -> _Reference:
    """Make a reference to the shared findings that are given in the case of `package`."""
    text = f"shares {count(len(findings), 'finding')} with the case {package.manifest} of {package.target}"
    failing_kind = next((finding.kind for finding in findings if fails(finding, strict)), None)
    return _Reference(text, failing_kind)


def _case_element(case: _Case, text_report: TextReport, strict: bool) -> Element:
    verdict = case.verdict
    element = Element("testcase", classname=printable(verdict.target), name=printable(verdict.manifest))
    if verdict.status == "failed":
        kind, message = _describe_failure(case, strict)
        detail = SubElement(element, "failure", type=kind, message=printable(message))
    else:
        detail = SubElement(element, "system-out")
    notes = [indented(f"This package {reference.text}.", 2) for reference in case.references]
    detail.text = plain_text(text_report.package(verdict)) + plain_text(notes)
    return element


def _describe_failure(case: _Case, strict: bool) -> tuple[str, str]:
    """Return the type and the message of a failed case."""
    findings = (*case.verdict.findings, *case.verdict.shared)
    failing = [finding for finding in findings if fails(finding, strict)]
    if not failing:
        # What fails this package is given in an earlier case.
        return next(
            (reference.failing_kind, reference.text)
            for reference in case.references
            if reference.failing_kind
        )
    first = failing[0]
    message = f"{first.kind}: {wording.describe_finding(first)}"
    if len(failing) > 1:
        message += f" (and {count(len(failing) - 1, 'more finding')})"
    return first.kind, message
