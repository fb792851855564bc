"""JUnit XML: a suite for each target and a case for each package."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kernelsum.core.findings import fails
from kernelsum.core.report import Report
from kernelsum.reports import packages, wording
from kernelsum.reports.escape import printable
from kernelsum.reports.lines import count, plain
from kernelsum.reports.text import Layout


def render(report: Report) -> str:
    root = Element("testsuites", name="kernelsum")
    suites: dict[str, Element] = {}
    for (label, path), part in packages.split(report):
        if label not in suites:
            suites[label] = SubElement(root, "testsuite", name=printable(label))
        case = SubElement(suites[label], "testcase", classname=printable(label), name=printable(path))
        failing = [item for item in part.findings if fails(item, report.strict)]
        if failing:
            message = (
                f"{count(len(failing), 'finding')}, first {failing[0].kind} {wording.sentence(failing[0])}"
            )
            detail = SubElement(case, "failure", type=failing[0].kind, message=printable(message))
        else:
            detail = SubElement(case, "system-out")
        detail.text = plain(Layout(verbose=True).body(part))
    for element in (root, *suites.values()):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.set("failures", str(len(element.findall(".//failure"))))
        element.set("errors", "0")
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'
