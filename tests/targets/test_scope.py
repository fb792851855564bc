"""Kinds of folder combine, and an anchored run leaves nothing unchecked."""

import json
import os
import subprocess
import sys

import pytest

import kernelsum
from kernelsum.core import limits
from tests.builders import (
    INFO,
    PAYLOAD,
    PIN,
    VARIANT,
    archive,
    checksums_text,
    distribution,
    errors,
    found,
    in_hex,
    install,
    kernel_variant,
    listed_folder,
    metadata_text,
    only,
    put,
    under,
)
from tests.targets.test_folders import cached

VARIANT_PIN = in_hex(VARIANT["metadata.json"])


def test_one_folder_holds_every_kind(tmp_path):
    roots = [
        kernel_variant(tmp_path / "relu/build/cuda"),
        listed_folder(tmp_path / "cubins"),
        install(tmp_path / "env") / "relu",
        cached(tmp_path / "hub", "kernels--a--b", under("build/cuda", VARIANT)) / "build/cuda",
    ]
    archive(put(tmp_path / "dist", {".gitignore": "*"}), distribution())
    assert [package.status for package in kernelsum.verify(tmp_path, strict=True).packages] == ["intact"] * 5
    for root in roots:
        (root / "relu.so").unlink()
    assert [error.split()[0] for error in errors(tmp_path)] == ["missing"] * 4


def test_a_venv_made_in_a_repository_checks_both(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    put(kernel_variant(tmp_path / "build/cuda"), {"../../README.md": "1"})
    assert kernelsum.verify(tmp_path).ok
    # A pin cannot tell this empty environment from a planted one.
    assert "unlisted bin/activate" in found(kernelsum.verify(tmp_path, pin=VARIANT_PIN))
    assert errors(put(tmp_path, {"build/cuda/relu.so": "1"})) == ["modified build/cuda/relu.so"]


@pytest.mark.parametrize(
    ("name", "content", "passes"),
    [
        *((name, "1", True) for name in ("README", "docs/LICENSE.txt", "NOTICE.rst", "a.md", ".gitignore")),
        *((name, "", True) for name in (".keep", "py.typed", "a/notes.txt", "x.pth")),
        *(
            (name, "", False)
            for name in ("a.py", "a/__init__.py", "a.PYC", "a.abi3.so", "libcuda.so.1", "a.cuh")
        ),
        *((name, "", False) for name in ("bin/python._pth", "pybuilddir.txt", "python312.zip", "nvcc.exe")),
        *(
            (name, "1", False)
            for name in ("README.py", "LICENSE.so", "a.md/b.py", "README/__init__.py", "a.mdx")
        ),
    ],
)
def test_only_the_exceptions_stay_warnings_in_an_anchored_run(tmp_path, name, content, passes):
    put(kernel_variant(tmp_path / "build/cuda").parents[1], {name: content})
    assert kernelsum.verify(tmp_path).ok
    assert errors(tmp_path, pin=VARIANT_PIN) == ([] if passes else [f"unlisted {name}"])


def test_an_empty_program_hides_another(tmp_path):
    kernel_variant(tmp_path / "build/cuda")
    (put(tmp_path, {"bin/nvcc": ""}) / "bin/nvcc").chmod(0o755)
    assert errors(tmp_path, pin=VARIANT_PIN) == ["unlisted bin/nvcc"]


@pytest.mark.parametrize("repository", ["kernels--a--b", "models--a--c"])
@pytest.mark.parametrize("name", ["main", "pr/1", "README"])
@pytest.mark.parametrize("text", ["../../.git/x", "/tmp", "", "c0ffee/..", "a" * 200 + "/..", "a" * 40])
def test_a_hub_ref_must_hold_a_commit_id(tmp_path, repository, name, text):
    cached(tmp_path, "kernels--a--b", under("build/cuda", VARIANT))
    cached(tmp_path, "models--a--c", {"config.json": b"{}"})
    ref = f"{repository}/refs/{name}"
    report = kernelsum.verify(put(tmp_path, {ref: text}))
    is_commit = text == "a" * 40
    assert report.ok and (f"uncovered {ref}" in found(report, "warning")) != is_commit
    assert errors(tmp_path, pin=VARIANT_PIN) == ([] if is_commit else [f"unlisted {ref}"])


@pytest.mark.parametrize(
    ("link", "passes"),
    [
        ("kernels--a--b/refs/pr", False),
        ("kernels--a--b/blobs/abc", False),
        ("models--a--c/refs", False),
        ("models--a--c/snapshots/c0ffee/build", False),
        ("models--a--c/blobs", True),
    ],
)
def test_a_link_to_a_folder_in_a_hub_cache(tmp_path, link, passes):
    cached(tmp_path, "kernels--a--b", under("build/cuda", VARIANT))
    put(tmp_path, {"models--a--c/snapshots/c0ffee/config.json": "{}", ".git/x/torch-cpu/__init__.py": "1"})
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(tmp_path / ".git/x")
    assert errors(tmp_path, pin=VARIANT_PIN) == ([] if passes else [f"unlisted {link}"])


def test_a_folder_of_bookkeeping_is_no_verified_folder(tmp_path):
    snapshot = cached(tmp_path, "kernels--a--b", under("build/cuda", VARIANT))
    put(tmp_path, {".locks/x/libcuda.so.1": "code"})
    (snapshot / "build/cuda/lib").symlink_to(tmp_path / ".locks/x")
    assert errors(tmp_path, pin=VARIANT_PIN) == ["unlisted kernels--a--b/snapshots/c0ffee/build/cuda/lib"]


def test_a_link_named_as_a_document_is_no_document(tmp_path):
    kernel_variant(tmp_path / "t/build/cuda")
    (tmp_path / "t/README").symlink_to(put(tmp_path / "out", {"__init__.py": "1"}))
    assert errors(tmp_path / "t", pin=VARIANT_PIN) == ["unlisted README"]


def test_an_anchored_hub_cache(tmp_path):
    cached(tmp_path, "kernels--a--b", under("build/cuda", VARIANT))
    cached(tmp_path, "models--a--c", {"model.py": b"1", "checksums.txt": checksums_text({"x": b""}).encode()})
    put(tmp_path, {".verified-kernels/x": "1", "kernels--a--b/refs/main": "c0ffee", "CACHEDIR.TAG": "1"})
    report = kernelsum.verify(tmp_path, pin=VARIANT_PIN)
    assert (found(report), found(report, "warning")) == ([], ["uncovered models--a--c"])
    code = ["blobs/x.py", "kernels--a--b/blobs/x.py", "kernels--a--b/snapshots/old/__init__.py"]
    assert errors(put(tmp_path, dict.fromkeys(code, "1")), pin=VARIANT_PIN) == [
        f"unlisted {name}" for name in code
    ]


def test_a_hub_variant_of_which_only_the_description_was_fetched(tmp_path):
    files = {"metadata.json": VARIANT["metadata.json"], "symbols.json": b"{}"}
    snapshot = cached(tmp_path, "kernels--a--b", under("build/cuda", VARIANT) | under("build/rocm", files))
    assert found(kernelsum.verify(snapshot), "warning") == ["uncovered build/rocm"]
    assert errors(snapshot, pin=VARIANT_PIN) == ["unverified build/rocm"]
    assert "missing build/rocm/relu.so" in errors(
        put(snapshot, {"build/rocm/__init__.py": PAYLOAD["__init__.py"]})
    )


@pytest.mark.parametrize(
    "damage", [lambda blob: os.truncate(blob, 9), lambda blob: blob.rename(f"{blob}.incomplete")]
)
def test_a_damaged_blob_needs_a_forced_download(tmp_path, damage):
    snapshot = cached(tmp_path, "kernels--org--relu", under("build/cuda", VARIANT))
    damage((snapshot / "build/cuda/relu.so").resolve())
    command = (
        "hf download org/relu --repo-type=kernel --revision=c0ffee '--include=build/cuda/*' "
        f"--cache-dir={tmp_path} --force-download"
    )
    for target in (tmp_path, snapshot, snapshot / "build/cuda"):
        report = kernelsum.verify(target)
        assert len(report.findings) == 1 and report.repairs[0].commands == (command,)


def test_a_models_snapshot_that_is_named_is_a_folder_like_any_other(tmp_path):
    listed = {**PAYLOAD, "checksums.txt": checksums_text(PAYLOAD).encode()}
    assert errors(cached(tmp_path, "models--a--b", {**under("sm90", listed), "x": b"1"})) == ["unlisted x"]


@pytest.mark.parametrize(
    "marker", ["models--a--b/snapshots/c/x.py", "a/build/b/metadata.json", "a/a-1-py3-none-any.whl"]
)
@pytest.mark.parametrize("make", [kernel_variant, listed_folder])
def test_nothing_inside_a_package_loosens_its_check(tmp_path, make, marker):
    beside = f"{marker.partition('/')[0]}/README.md"
    put(make(tmp_path / "p"), {marker: VARIANT["metadata.json"], beside: "1"})
    assert {f"unlisted p/{marker}", f"unlisted p/{beside}"} <= set(errors(tmp_path))


def test_a_linked_hub_repository(tmp_path):
    put(cached(tmp_path / "disk", "kernels--a--b", under("build/cuda", VARIANT)), {"build/cuda/new": "1"})
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub/kernels--a--b").symlink_to(tmp_path / "disk/kernels--a--b")
    assert errors(tmp_path / "hub") == ["unlisted kernels--a--b/snapshots/c0ffee/build/cuda/new"]


def test_a_folder_that_the_loader_takes_is_a_variant_whatever_its_metadata(tmp_path):
    kernel_variant(tmp_path / "build/cuda")
    put(tmp_path, {"torch-ext/metadata.json": "[]", "torch-cpu/metadata.json": '["relu", "_relu", 1]'})
    assert errors(tmp_path) == ["unlisted torch-cpu/metadata.json"]


@pytest.mark.parametrize("name", ["../x", "a/b", "C:x", "a\\b", "..", "", ["x"]])
def test_an_id_that_is_no_plain_name(tmp_path, name):
    assert errors(kernel_variant(tmp_path, id=name)) == ["malformed metadata.json"]


def test_large_metadata_is_judged_like_any_other(tmp_path):
    put(tmp_path, {**PAYLOAD, "metadata.json": '{"a": ' + " " * (2 << 20)})
    assert "broken JSON" in only(kernelsum.verify(tmp_path), "malformed").message
    put(tmp_path, {"metadata.json": '{"b\\u0061ckend": {"type": "cpu"}, "x": [' + "1," * 6_000_000 + "1]}"})
    with pytest.raises(kernelsum.LimitError):
        kernelsum.verify(tmp_path)


def test_the_budget_counts_manifests_only(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALL_MANIFESTS_BYTES", 1 << 20)
    data = {f"{number}/metadata.json": json.dumps(["x" * 400_000]).encode() for number in range(4)}
    assert errors(listed_folder(tmp_path, data)) == []


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("list", metadata_text(PAYLOAD).replace('"', "'"), "is broken JSON (line 2"),
        ("list", f"```json\n{metadata_text(PAYLOAD)}\n```\n", "in a code fence"),
        ("list", f"// the release\n{metadata_text(PAYLOAD)}", "is broken JSON (line 1"),
        ("checksums.txt", metadata_text(PAYLOAD), "holds JSON"),
    ],
)
def test_json_is_called_json(tmp_path, name, text, says):
    put(tmp_path, {name: text})
    assert (
        says in only(kernelsum.verify(tmp_path / "list" if name == "list" else tmp_path), "malformed").message
    )


def test_nothing_takes_the_place_of_a_named_manifest(tmp_path):
    genuine = {**PAYLOAD, "checksums.txt": checksums_text(PAYLOAD).encode()}
    assert errors(archive(tmp_path, genuine, "checksums.txt"), pin=PIN) == ["malformed checksums.txt"]
    assert errors(archive(tmp_path, genuine, "release.sums"), pin=PIN) == ["untrusted ."]
    put(tmp_path / "t/checksums.txt", genuine)
    with pytest.raises(kernelsum.TargetError, match="is a folder"):
        kernelsum.verify(tmp_path / "t/checksums.txt", pin=PIN)
    assert errors(f"{tmp_path}/t/checksums.txt/", pin=PIN) == []


def test_a_named_record_keeps_its_scope(tmp_path):
    put(tmp_path / "t", {**distribution(), "x-1.dist-info/INSTALLER": "pip", "start.pth": "1"})
    assert "unlisted start.pth" in errors(tmp_path / "t" / INFO / "RECORD")
    put(tmp_path / "u", {"relu/relu.so": "1"})
    (tmp_path / "u" / INFO).symlink_to(put(tmp_path / "aside", distribution()) / INFO)
    assert "modified relu/relu.so" in errors(tmp_path / "u" / INFO / "RECORD")


def test_overlapping_targets_count_a_file_once(tmp_path):
    listed_folder(tmp_path / "a")
    listed_folder(tmp_path / "b")
    once = kernelsum.verify(tmp_path)
    twice = kernelsum.verify([tmp_path, tmp_path / "a", f"{tmp_path}/b/../a/"])
    assert (twice.files_verified, twice.bytes_hashed, len(twice.targets)) == (6, once.bytes_hashed, 2)


def test_an_absolute_name_has_no_unlisted_twin_until_it_is_waived(tmp_path):
    put(tmp_path, {"a": "1", "b": "2", "checksums.txt": checksums_text({"/build/a": b"1", "b": b"2"})})
    assert errors(tmp_path) == ["unsafe-path /build/a"]
    assert errors(tmp_path, allow="unsafe-path") == ["unlisted a"]


def test_no_message_suggests_create_for_files_that_a_manifest_describes(tmp_path):
    with pytest.raises(kernelsum.TargetError, match=r"checksums\.txt lies above it") as raised:
        kernelsum.verify(listed_folder(tmp_path) / "tuned")
    assert "create" not in str(raised.value)


@pytest.mark.parametrize("change", [{}, {"é/中.so": "changed"}])
def test_a_locale_that_is_not_utf8_gives_the_verdict_of_sha256sum(tmp_path, change):
    put(listed_folder(tmp_path / "é", {"é/中.so": b"1"}), change)
    variables = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    ours, theirs = (
        subprocess.run(words, cwd=tmp_path / "é", env=variables, capture_output=True).returncode
        for words in (
            [sys.executable, "-m", "kernelsum", "verify", tmp_path / "é"],
            ["sha256sum", "-c", "checksums.txt"],
        )
    )
    assert ours == theirs == bool(change)
