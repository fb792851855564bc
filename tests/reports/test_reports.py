import json
import os
import pickle
from xml.etree import ElementTree

import jsonschema
import pydantic
import pytest

import kernelsum
from tests.builders import (
    FIXTURES,
    PAYLOAD,
    PIN,
    PROJECT,
    archive,
    checksums_text,
    distribution,
    kernel_variant,
    listed_folder,
    put,
)

FORMATS = ["text", "json", "junit", "sarif", "github", "markdown"]
SCHEMA = json.loads((PROJECT / "docs/report.schema.json").read_text())
HOSTILE = [
    "::error::a",
    "b\n::add-mask::c",
    "##[error]d",
    "\x1b]0;e\x07",
    "[red]f[/]",
    "g\u202e",
    "<h>&\ufffe",
    os.fsdecode(b"i\xff"),
]


def test_the_published_schema_is_the_models():
    # pydantic's releases differ on whether these models' docstrings become descriptions.
    def bare(schema):
        return json.loads(json.dumps(schema), object_hook=lambda part: {**part, "description": None})

    assert bare(kernelsum.Report.model_json_schema()) == bare(SCHEMA)


def test_json_is_the_model(cli):
    targets = [FIXTURES / "damaged", FIXTURES / "wheel"]
    out = cli("verify", *targets, "--format", "json").out
    jsonschema.validate(json.loads(out), SCHEMA)
    report = kernelsum.verify(targets)
    assert kernelsum.Report.model_validate_json(out) == report == pickle.loads(pickle.dumps(report))
    assert json.loads(out) == json.loads(report.model_dump_json())


def test_models_are_frozen_and_validated():
    report = kernelsum.verify(FIXTURES / "damaged")
    manifest = kernelsum.load_manifest(FIXTURES / "cubins/checksums.txt")
    for model, field in [
        (report, "ok"),
        (report.findings[0], "path"),
        (manifest, "format"),
        (manifest.files[0], "path"),
    ]:
        with pytest.raises((pydantic.ValidationError, AttributeError), match=r"frozen|cannot assign"):
            setattr(model, field, None)
    with pytest.raises(pydantic.ValidationError):
        kernelsum.FileDigest("a", "sha256", b"short")
    assert kernelsum.FileDigest("a", None, None).hex is None


def test_a_failing_report_is_false_and_raises():
    kernelsum.verify(FIXTURES / "cubins").raise_for_findings()
    report = kernelsum.verify(FIXTURES / "damaged", allow="unlisted")
    assert not report
    with pytest.raises(kernelsum.IntegrityError, match="git lfs pull") as raised:
        report.raise_for_findings()
    assert [item.kind for item in raised.value.findings] == ["modified", "missing"]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("colour", [False, True])
def test_names_stay_text(tmp_path, cli, monkeypatch, name, colour):
    root = put(
        kernel_variant(tmp_path / "::warning::t", {"relu.so": b"1"}, name="x ::error::y\x1b[2J"),
        dict.fromkeys(HOSTILE, "1"),
    )
    monkeypatch.chdir(tmp_path)
    if colour:
        monkeypatch.setenv("FORCE_COLOR", "1")
    status, out, _ = cli("verify", root.name, "--format", name)
    assert status == 1 and not any(mark in out for mark in ("\x1b]", "\x1b[2J", "\u202e", "##[", "\\udc"))
    commands = [line for line in out.splitlines() if line.lstrip().startswith("::")]
    assert len(commands) == (len(HOSTILE) if name == "github" else 0)
    assert all(line.startswith("::error file=") and line.count("::") == 2 for line in commands)
    if name == "text":
        assert "[red]f[/]" in out and "i\\xff" in out
    elif name == "junit":
        assert "<h>&" in ElementTree.fromstring(out).find(".//failure").text
    elif name == "json":
        assert {item["path"] for item in json.loads(out)["findings"]} == {*HOSTILE[:-1], "i\\xff"}


def test_the_library_keeps_a_name_that_is_not_utf8(tmp_path):
    report = kernelsum.verify(put(listed_folder(tmp_path), {HOSTILE[-1]: "1"}))
    assert (tmp_path / report.findings[0].path).exists()
    assert json.loads(report.model_dump_json())["findings"][0]["path"] == "i\\xff"


def test_many_findings_take_a_few_lines_and_long_names_stay_whole(tmp_path, cli, monkeypatch):
    absent = {f"{'long_' * 60}{number}.so": b"" for number in range(320)}
    put(tmp_path, {**PAYLOAD, "checksums.txt": checksums_text(PAYLOAD | absent)})
    monkeypatch.setenv("COLUMNS", "80")
    out = cli("verify", tmp_path).out
    assert len(out.splitlines()) < 16 and "320 missing" in out and f"{'long_' * 60}0.so\n" in out
    assert out.splitlines()[-1].startswith("FAILED: 320 errors; 3 files verified, 228 bytes hashed, 0.")
    assert all(name in cli("verify", tmp_path, "--verbose").out for name in list(absent)[-2:])


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_says_who_authenticated_and_exits_alike(tmp_path, cli, name):
    status, out, _ = cli("verify", listed_folder(tmp_path), "--pin", PIN, "--format", name)
    assert status == 0 and f"pin {PIN}" in out.replace("`", "")
    status, out, _ = cli("verify", tmp_path, "--allow", "missing", "--strict", "--format", name)
    assert status == 1 and ("not authenticated" in out or '"authenticated": false' in out)


def test_junit_has_a_case_for_each_package(tmp_path, cli):
    kernel_variant(tmp_path / "a")
    put(kernel_variant(tmp_path / "b"), {"new": "1"})

    def failing():
        cases = ElementTree.fromstring(cli("verify", tmp_path, "--format", "junit").out).iter("testcase")
        return {case.get("name"): case.find("failure") is not None for case in cases}

    assert failing() == {"a/metadata.json": False, "b/metadata.json": True}
    put(tmp_path, {"stray": "1"})
    assert failing() == {"a/metadata.json": True, "b/metadata.json": True}


def test_annotations_point_at_files_from_the_working_folder(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(listed_folder(tmp_path / "t"), {"a b,1%": "1", "waived": "1"})
    wheel = archive(tmp_path, {**distribution(), "new": b""})
    words = ["verify", "t/checksums.txt", wheel, "--allow", "unlisted:waived", "--format"]
    places = [
        line.split(",title")[0] for line in cli(*words, "github").out.splitlines() if line.startswith("::")
    ]
    assert places == ["::error file=t/a b%2C1%25", f"::error file={wheel.name}"]
    results = json.loads(cli(*words, "sarif").out)["runs"][0]["results"]
    uris = [result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for result in results]
    assert uris == ["t/a%20b%2C1%25", wheel.name]
    assert [result["level"] for result in results] == ["error", "error"]
