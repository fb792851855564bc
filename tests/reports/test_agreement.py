import re
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from kernelsum.core.report import TargetSummary, package_verdicts
from kernelsum.reports import render
from tests.reports.made import found, manifest, report, shown, text

ROW = re.compile(r"^  (FAILED|waived|intact)  (?:no manifest|record .* (\S+))$", re.MULTILINE)


@st.composite
def reports(draw):
    labels = [f"t{number}" for number in range(draw(st.integers(1, 4)))]
    manifests = []
    for label in labels:
        for number in range(draw(st.integers(0, 4))):
            outer = draw(st.sampled_from([None, None, *(f"m{earlier}" for earlier in range(number))]))
            manifests.append(manifest(f"m{number}", label, listed_by=outer))
    faults = st.tuples(
        st.sampled_from([("missing", "error"), ("dirty", "warning"), ("missing", "waived")]),
        st.sampled_from([*labels, ""]),
        st.lists(st.sampled_from(["m0", "m1", "m2", "m3", "absent"]), max_size=2, unique=True),
    )
    findings = [
        found(kind, "f", *owners, target=label, severity=severity)
        for (kind, severity), label, owners in draw(st.lists(faults, max_size=4))
    ]
    targets = [TargetSummary(label, label, False) for label in labels]
    return report(manifests, findings, strict=draw(st.booleans()), targets=targets)


def rows(out):
    _, *parts = re.split(r"^(t\d)$", out, flags=re.MULTILINE)
    return [
        (label, path or ".", status.lower())
        for label, part in zip(parts[::2], parts[1::2], strict=True)
        for status, path in ROW.findall(part)
    ]


@given(reports())
def test_every_format_gives_a_package_the_same_status(made):
    expected = [(each.target, each.manifest, each.status) for each in package_verdicts(made)]
    assert rows(text(made, 200, verbose=True)) == expected
    assert set(rows(text(made, 200))) <= set(expected)

    cases = list(ElementTree.fromstring(render("junit", made)).iter("testcase"))
    assert [row for case in cases for row in rows(case[0].text)] == expected
    assert [(case.get("classname"), case.get("name"), case[0].tag == "failure") for case in cases] == [
        (label, path, status == "failed") for label, path, status in expected
    ]

    cells = shown(render("markdown", made))[-5 * len(expected) :]
    table = zip(cells[1::5], cells[2::5], cells[::5], strict=True)
    assert {(label, name.replace("no manifest", "."), word.lower()) for label, name, word in table} == {
        *expected
    }
