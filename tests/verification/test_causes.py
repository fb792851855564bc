import pytest

import kernelsum
from tests.builders import (
    LIBRARY,
    PAYLOAD,
    archive,
    checksums_text,
    compiled,
    distribution,
    in_hex,
    install,
    kernel_variant,
    listed_folder,
    only,
    put,
)


def pointer(data):
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{in_hex(data)}\nsize {len(data)}\n"


@pytest.mark.parametrize(
    ("name", "content", "cause", "says"),
    [
        ("relu.so", pointer(LIBRARY), "lfs-pointer", "`git lfs pull`"),
        ("relu.so", pointer(b"other"), "lfs-pointer", "pulling will not help"),
        ("relu.so", "\n<HTML><body>Sign in", "html-page", "Download the raw file"),
        ("relu.so", LIBRARY[:9], "truncated", "9 of 205 bytes"),
        ("relu.so", b"", "truncated", "is empty"),
        ("relu.so", PAYLOAD["__init__.py"], "swapped", "__init__.py"),
        ("relu.so", LIBRARY[::-1], None, "digest"),
        ("relu.so", LIBRARY + bytes(1 << 17), None, "205 are listed"),
        ("__init__.py", b"SCALE = 2\r\n", "line-endings", "to CRLF"),
        ("run.bat", b"a\nb\n", "line-endings", "to LF"),
        ("page.html", "<html>, but longer", None, "bytes"),
    ],
    ids=range(11),
)
def test_why_a_file_differs(tmp_path, name, content, cause, says):
    put(tmp_path, distribution({**PAYLOAD, "run.bat": b"a\r\nb\r\n", "page.html": b"<html>", "empty": b""}))
    item = only(kernelsum.verify(put(tmp_path, {name: content})), "modified")
    assert item.cause == cause and says in f"{item.message} {item.remedy}"
    assert "create" not in item.remedy


def test_a_rename_prefers_the_same_base_name(tmp_path):
    (kernel_variant(tmp_path) / "relu.so").unlink()
    item = only(kernelsum.verify(put(tmp_path, {"a.so": LIBRARY, "lib/relu.so": LIBRARY})), "missing")
    assert item.cause == "renamed" and "lib/relu.so" in item.message


def test_a_cache_under_a_prefix_is_to_be_deleted_where_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.pycache_prefix", str(tmp_path / "prefix"))
    cache = compiled(kernel_variant(tmp_path / "v") / "__init__.py", "import os")
    assert kernelsum.verify(tmp_path / "v").repairs[0].commands == (f"rm -f {cache}",)


def test_empty_files_are_not_renames(tmp_path):
    (listed_folder(tmp_path, {"a": b""}) / "a").rename(tmp_path / "b")
    assert only(kernelsum.verify(tmp_path), "missing").cause is None


def test_an_unlisted_file_is_read_only_when_one_is_missing(tmp_path):
    report = kernelsum.verify(put(listed_folder(tmp_path, {"a": b"1"}), {"big": bytes(1000)}))
    assert report.bytes_hashed == 1


STALE = {"k/a.so": b"new", "k/checksums.txt": checksums_text({"a.so": b"old"}).encode()}


def test_a_stale_nested_manifest_is_the_publishers_to_mend(tmp_path):
    install(tmp_path / "env", STALE)
    for report in (
        kernelsum.verify(archive(tmp_path, distribution(STALE))),
        kernelsum.verify(env=tmp_path / "env"),
    ):
        finding = only(report, "modified")
        assert finding.cause == "stale-manifest" and "k/checksums.txt" in finding.message
        assert ["create --update" in repair.advice for repair in report.repairs] == [True]
        assert report.repairs[0].commands == ()


@pytest.mark.parametrize("content", [b"old", b"bad"])
def test_a_file_that_its_outer_manifest_rejects_is_not_stale(tmp_path, content):
    put(put(tmp_path, distribution(STALE)), {"k/a.so": content})
    assert not kernelsum.verify(tmp_path, allow="stale-manifest").ok


def test_a_file_of_a_companion_wheel_was_shipped(tmp_path):
    install(tmp_path, {"k/checksums.txt": checksums_text({"sm90": b"1", "sm100": b"2"}).encode()})
    (install(tmp_path, {"k/sm90": b"1"}, "relu_sm90") / "k/sm90").unlink()
    findings = {
        finding.path: finding for finding in kernelsum.verify_installed("relu", env=tmp_path).findings
    }
    assert findings["k/sm100"].cause == "never-shipped"
    assert (findings["k/sm90"].cause, findings["k/sm90"].remedy) == (None, "Reinstall relu_sm90 1.0.")


def test_a_baseline_owns_no_file(tmp_path):
    site = put(install(tmp_path / "env"), {"relu/relu.so": LIBRARY[::-1]})
    files = [path for path in site.parents[2].rglob("*") if path.is_file()]
    listing = {path.relative_to(tmp_path / "env").as_posix(): path.read_bytes() for path in files}
    put(tmp_path, {"env.sums": checksums_text(listing)})
    finding = only(kernelsum.verify(tmp_path / "env", manifest=tmp_path / "env.sums"), "modified")
    assert (finding.cause, finding.message) == (None, "does not have the listed sha256 digest")


@pytest.mark.parametrize(
    ("first", "second", "are_alternatives"),
    [
        (
            ["tests/conftest.py", "tests/__init__.py", "a.py"],
            ["tests/conftest.py", "tests/__init__.py", "b.py"],
            False,
        ),
        (["ns/__init__.py", "ns/a/x.py", "ns/a/y.py"], ["ns/__init__.py", "ns/b/x.py", "ns/b/y.py"], False),
        (["cv2/cv2.so", "cv2/x.py", "a.libs/qt.so"], ["cv2/cv2.so", "cv2/x.py", "b.libs/z.so"], True),
    ],
)
def test_only_builds_of_one_project_are_told_to_keep_one(tmp_path, first, second, are_alternatives):
    install(tmp_path, {**dict.fromkeys(first, b"#"), first[0]: b"#a"}, "a")
    install(tmp_path, {**dict.fromkeys(second, b"#"), second[0]: b"#b"}, "b")
    finding = only(kernelsum.verify(env=tmp_path), "modified")
    assert finding.cause == "overwritten" and "b 1.0" in finding.message
    assert ("Uninstall" in finding.remedy) == are_alternatives
