"""`--output` destroys nothing, and leaves no report that misleads."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import kernelsum
from kernelsum.reports.recognition import is_report
from kernelsum.settings import REPORT_FORMATS
from tests.builders import FIXTURES, PIN, PROJECT, in_hex, install, listed_folder, metadata_text, put
from tests.processes import library, needs_proc, serving

SUMMARY = "OK: 8 files verified, 3.8 kB hashed, 0.00 s\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t/__init__.py", None),
        ("t/checksums.txt", None),
        ("c.toml", None),
        ("any.json", metadata_text({"a": b""})),
        ("weights", b"\x80\x02"),
        ("release.key", "-----BEGIN X-----\nAAAA\n"),
        ("blank", "\n"),
        ("quoted.md", f"# Notes\nIt said:\n{SUMMARY}"),
        ("listed.md", f"To do\n  - ask about it\n\n{SUMMARY}"),
        ("indented", f"    my notes\n{SUMMARY}"),
        ("other.json", '{"schema_version": 1, "ok": true, "mine": 1}'),
        ("other.xml", '<testsuites name="pytest"><testsuites name="kernelsum"/></testsuites>'),
        (
            "merged.sarif",
            json.dumps({"runs": [{"tool": {"driver": {"name": n}}} for n in ("kernelsum", "x")]}),
        ),
    ],
)
def test_what_is_never_replaced_or_removed(tmp_path, cli, name, content):
    listed_folder(tmp_path / "t")
    put(tmp_path, {"c.toml": "[tool.kernelsum]", **({name: content} if content else {})})
    before = (tmp_path / name).read_bytes()
    for words in (["--config", tmp_path / "c.toml"], ["--pin", ""]):
        status, out, _ = cli("verify", tmp_path / "t", *words, "--output", tmp_path / name)
        assert (status, out, (tmp_path / name).read_bytes()) == (2, "", before)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The arguments of runs that between them give each part of a report."""
    root = tmp_path_factory.mktemp("runs")
    for number in range(30):
        install(root / "env", name=f"p{number}")
        put(listed_folder(root / f"many/{number}"), {f"../stray{number}": ""})
    put(install(root / "env"), {"relu/relu.so": "damaged", "stray.py": ""})
    many = sorted((root / "many").glob("*/checksums.txt"))
    return [
        [FIXTURES / "kernel"],
        [FIXTURES / "damaged", root / "absent"],
        [FIXTURES / "damaged", "--allow", "missing", "--allow", "modified", "--allow", "unlisted"],
        [*many, "--pin", PIN, "--pin", "0" * 64, "--allow", "dirty"],
        ["--env", root / "env"],
        ["--env", root / "env", "--allow", "modified", "--verbose"],
        [root / "many", root / "env", "--strict"],
        ["--env", root / "env", "--allow", "modified"],
    ]


@pytest.mark.parametrize("name", REPORT_FORMATS)
def test_a_report_is_known_only_when_it_is_whole_and_alone(tmp_path, cli, runs, name):
    for words in runs:
        printed = cli("verify", *words, "--format", name).out
        cli("verify", *words, "--format", name, "--output", tmp_path / "report")
        for text in (printed, (tmp_path / "report").read_text()):
            assert is_report(text.encode()), text
            # As a redirection in PowerShell saves it.
            assert is_report(text.replace("\n", "\r\n").encode("utf-16"))
            for added_to in (f"# Notes\nIt said:\n\n{text}", f"{text}\nMy notes\n", text + text):
                assert not is_report(added_to.encode()), added_to


def assert_replaces_its_own_reports(cli, location, *words):
    for name in REPORT_FORMATS:
        assert cli("verify", *words, "--format", name, "--output", location).status in (0, 1)
        assert is_report(location.read_bytes()), location.read_text()


def test_the_reports_of_a_baseline_are_known(tmp_path, cli):
    site, baseline = install(tmp_path / "env"), tmp_path / "env.sums"
    start = (cli, tmp_path / "report", "--env", tmp_path / "env")
    put(site, {"stray.py": ""})
    assert_replaces_its_own_reports(*start, "--save-baseline", baseline, "--allow", "unlisted:stray.py")
    node = (*start, "--manifest", baseline, "--pin", in_hex(baseline.read_bytes()))
    assert_replaces_its_own_reports(*node)
    put(site, {"relu/relu.so": "damaged", "new.py": ""})
    assert_replaces_its_own_reports(*node, "--allow", f"unlisted:new.py@{in_hex(b'')}")


def test_the_report_of_a_signed_folder_is_known(tmp_path, cli):
    root, key = listed_folder(tmp_path / "t"), Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    put(tmp_path, {"ci.pub": public, "list.sig": key.sign((root / "checksums.txt").read_bytes())})
    signer = ("--key", tmp_path / "ci.pub", "--signature", tmp_path / "list.sig")
    assert_replaces_its_own_reports(cli, tmp_path / "report", root, *signer)
    printed = cli("verify", root, *signer).out
    assert "Authenticated by" in printed and is_report(printed.encode())


@needs_proc
def test_the_report_of_a_process_is_known(tmp_path, cli):
    site = install(tmp_path / "env", {"libk.so": library()})
    put(tmp_path, {"hook.so": library(2)})
    with serving(site / "libk.so", tmp_path / "hook.so") as pid:
        assert_replaces_its_own_reports(cli, tmp_path / "report", "--pid", pid, "--strict")


def test_an_empty_file_and_a_stored_report_are_replaced(tmp_path, cli):
    stored = (PROJECT / "tests/data/stored/report.json").read_bytes()
    for content in (b"", stored):
        put(tmp_path, {"report": content})
        assert cli("verify", FIXTURES / "kernel", "--output", tmp_path / "report").status == 0
        assert "OK: " in (tmp_path / "report").read_text()


def test_an_empty_file_that_is_listed_is_not_replaced(tmp_path, cli):
    root = listed_folder(tmp_path, {"empty": b""})
    assert "a manifest lists" in cli("verify", root, "--output", root / "empty").err
    assert (root / "empty").read_bytes() == b""


def test_a_listed_report_is_not_taken_for_a_stale_one(tmp_path, cli):
    report = cli("verify", listed_folder(tmp_path / "a"), "--format", "json").out.encode()
    root = listed_folder(tmp_path / "b", {"report.json": report})
    assert cli("verify", root, "--output", root / "report.json").status == 2
    assert (root / "report.json").read_bytes() == report


@pytest.mark.parametrize("name", REPORT_FORMATS)
@pytest.mark.parametrize(
    "words", [["absent"], ["t", "--pin", ""], ["t", "--jobs", "many"], ["t", "--config", "absent"]]
)
def test_no_earlier_report_outlives_exit_2(tmp_path, cli, monkeypatch, name, words):
    monkeypatch.chdir(listed_folder(tmp_path / "t").parent)
    assert [cli("verify", "t", "--format", name, "--output=report").status for _ in range(2)] == [0, 0]
    try:
        status = cli("verify", *words, "--output", "report").status
    except SystemExit as ending:
        status = ending.code
    assert status == 2 and not (tmp_path / "report").exists()


def test_the_library_and_a_configured_output(tmp_path):
    table = '[tool.kernelsum]\ntargets = "t*"\noutput = "out/report.xml"'
    config = put(listed_folder(tmp_path / "t").parent, {"c.toml": table}) / "c.toml"
    assert kernelsum.verify(config=config).ok and "<testsuites" in (tmp_path / "out/report.xml").read_text()
    (tmp_path / "t").rename(tmp_path / "u")
    with pytest.raises(kernelsum.UsageError, match=r"t\* matches nothing"):
        kernelsum.verify(config=config)
    assert not (tmp_path / "out/report.xml").exists()
