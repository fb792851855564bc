"""`--output` destroys nothing, and leaves no report that misleads."""

import pytest

import kernelsum
from kernelsum.settings import REPORT_FORMATS
from tests.builders import PIN, checksums_text, listed_folder, metadata_text, put


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("t/__init__.py", None, "a manifest lists"),
        ("t/checksums.txt", None, "a manifest"),
        ("c.toml", None, "an input"),
        ("list", checksums_text({"a": b""}), "a manifest"),
        ("any.json", metadata_text({"a": b""}), "a manifest"),
        ("weights", b"\x80\x02", "binary"),
        ("t/checksums.txt.sig", "MAYCAQECAQE=", "a signature"),
        ("pinned.txt", f"relu==1.0 --hash=sha256:{PIN}\n", "a lock"),
    ],
)
def test_what_is_never_replaced(tmp_path, cli, name, content, says):
    put(
        listed_folder(tmp_path / "t").parent,
        {"c.toml": "[tool.kernelsum]", **({name: content} if content else {})},
    )
    before = (tmp_path / name).read_bytes()
    status, out, err = cli(
        "verify", tmp_path / "t", "--config", tmp_path / "c.toml", "--output", tmp_path / name
    )
    assert (status, out, (tmp_path / name).read_bytes()) == (2, "", before) and says in err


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
