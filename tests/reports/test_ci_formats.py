import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from kernelsum.core.findings import KINDS
from kernelsum.core.report import PackageSummary, Repair, TargetSummary
from kernelsum.reports import render
from tests.reports.made import found, manifest, report


def sarif(made):
    return json.loads(render("sarif", made))["runs"][0]


def annotations(made):
    return [line for line in render("github", made).splitlines() if line.startswith("::")]


def test_junit_spells_a_shared_finding_once():
    manifests = [manifest(f"m{number}", target) for target in "ab" for number in range(3)]
    findings = [
        found("unlisted", "stray", target="a"),
        found("unused", ".", target="", message="the pin matched nothing"),
    ]
    root = ElementTree.fromstring(render("junit", report(manifests, findings)))
    assert [(suite.get("tests"), suite.get("failures")) for suite in root] == [("3", "3"), ("3", "0")]
    details = [case[0] for case in root.iter("testcase")]
    assert [("stray" in each.text, "the pin" in each.text) for each in details] == [
        (True, True),
        *[(False, False)] * 5,
    ]
    assert all("with the case m0 of a" in each.text for each in details[1:])
    assert details[1].attrib == {"type": "unlisted", "message": "shares 1 finding with the case m0 of a"}


def test_junit_of_a_finding_whose_manifest_is_not_in_the_report():
    root = ElementTree.fromstring(render("junit", report([], [found("unreadable", "a.whl", "RECORD")])))
    assert root.find(".//testcase").get("name") == "." and "no manifest" in root.find(".//failure").text


def test_sarif_keeps_errors_within_the_limit_and_says_what_it_left_out():
    findings = [found("missing", "w", severity="waived"), *[found("uncovered", "u")] * 25_001]
    run = sarif(report([], [*findings, found("missing", "e")]))
    assert len(run["results"]) == 25_000 and run["results"][0]["level"] == "error"
    assert run["properties"]["leftOut"] == {"waived": 1, "overLimit": 2}
    waived, excess = run["invocations"][0]["toolExecutionNotifications"]
    assert "1 waived finding" in waived["message"]["text"] and "2 findings" in excess["message"]["text"]


def test_sarif_messages_are_literal_and_every_kind_has_a_rule():
    run = sarif(report([], [found("unlocked", "{0}\\[a](b)", remedy="Run `uv lock`.")]))
    assert run["results"][0]["message"]["text"] == r"{{0}}\\\[a\](b) is wrong. Run `uv lock`."
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == list(KINDS)


def test_sarif_locates_a_name_that_no_disk_could_hold():
    assert "t/%5Cud800" in render("sarif", report([], [found("missing", "\ud800")]))


def test_annotations_stop_at_ten_of_each_level():
    findings = [*[found("uncovered", "u")] * 11, *[found("missing", "e")] * 25]
    lines = annotations(report([], [found("missing", "w", severity="waived"), *findings]))
    assert [line.split(",")[0] for line in lines] == ["::error file=t/e"] * 10 + ["::warning file=t/u"] * 10
    assert "15 more errors" in lines[9] and "1 more warning." in lines[19]
    assert not any("more" in line for line in annotations(report([], findings[:10])))
    strict = annotations(report([], findings, strict=True))
    assert len(strict) == 10 and "t/e" in strict[0] and "26 more errors" in strict[9]


@pytest.mark.parametrize(
    ("root", "archive", "path", "place"),
    [
        ("image.tar", True, "usr/lib/k.so", "image.tar"),
        ("image.tar", True, "/usr/lib/k.so", "image.tar"),
        ("site", False, "HERE/cache/k.pyc", "cache/k.pyc"),
        ("site", False, "/elsewhere/k.pyc", "/elsewhere/k.pyc"),
        ("HERE/env/site", False, "../bin/tool", "env/bin/tool"),
        ("HERE", False, ".", "."),
    ],
)
def test_where_a_finding_points(tmp_path, monkeypatch, root, archive, path, place):
    monkeypatch.chdir(tmp_path)
    root, path = (each.replace("HERE", str(tmp_path)) for each in (root, path))
    made = report([], [found("modified", path)], targets=[TargetSummary("t", root, archive)])
    assert annotations(made)[0].startswith(f"::error file={place},")
    uri = sarif(made)["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert uri == (f"file://{place}" if place.startswith("/") else place)


def test_json_has_packages_repairs_and_remedies():
    made = report([], [found("missing", "a", remedy="Fetch it.")], repairs=(Repair("Fetch.", ("git pull",)),))
    document = json.loads(render("json", replace(made, packages=(PackageSummary("t", ".", "failed", 0),))))
    assert document["packages"] == [{"target": "t", "manifest": ".", "status": "failed", "files_verified": 0}]
    assert document["repairs"] == [{"advice": "Fetch.", "commands": ["git pull"]}]
    assert document["findings"][0]["remedy"] == "Fetch it."
