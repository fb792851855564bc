import pytest

import kernelsum
from tests.builders import (
    LIBRARY,
    PAYLOAD,
    compiled,
    distribution,
    in_hex,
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
