import json
import os
import shutil
import subprocess

import pytest
from installer.sources import WheelFile
from kernels._rust import Digest, Metadata

import kernelsum
from tests.builders import (
    INFO,
    PAYLOAD,
    TAG,
    archive,
    checksums_text,
    compiled,
    distribution,
    errors,
    in_hex,
    install,
    kernel_variant,
    listed_folder,
    metadata_text,
    put,
    under,
)

AWKWARD = {**PAYLOAD, "é x.so": b"1", "relu.so.lock": b"", ".hidden": b"2"}


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="coreutils is not installed")
@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_sha256sum_accepts_what_is_written(tmp_path, algorithm):
    files = {**AWKWARD, "back\\slash\nline": b"3", "*star": b"4", os.fsdecode(b"caf\xe9"): b"5"}
    manifest = kernelsum.create_manifest(put(tmp_path, files), algorithm=algorithm)
    assert {file.path for file in manifest.files} == files.keys() - {"relu.so.lock"}
    subprocess.run([f"{algorithm}sum", "--check", "--strict", "checksums.txt"], cwd=tmp_path, check=True)
    assert kernelsum.verify(tmp_path, strict=True).ok


def test_installer_accepts_what_is_written(tmp_path):
    members = distribution(under("relu", AWKWARD))
    del members[f"{INFO}/RECORD"]
    root = put(tmp_path / "t", members)
    assert kernelsum.create_manifest(root).format == "record"
    wheel = archive(tmp_path, {**members, f"{INFO}/RECORD": (root / INFO / "RECORD").read_bytes()})
    with WheelFile.open(wheel) as source:
        source.validate_record()
    assert errors(wheel) == []


@pytest.mark.parametrize(("folder", "backend"), [("torch29-cxx11-cu128", "cuda"), ("_", "cpu")])
@pytest.mark.parametrize("algorithm", ["sha256", "SHA-512"])
def test_kernels_accepts_what_is_written(tmp_path, folder, backend, algorithm):
    root = put(tmp_path / folder, AWKWARD)
    compiled(root / "__init__.py")
    assert kernelsum.create_manifest(root, "kernel-builder", algorithm=algorithm).backend == backend
    digest = Metadata.read_from_file(root / "metadata.json").digest
    digest.validate(Digest.hash_variant(digest.algorithm, root))
    assert kernelsum.verify(root, strict=True).ok


def test_update_gives_a_digest_to_metadata_without_one(tmp_path):
    put(tmp_path, {**PAYLOAD, "metadata.json": '{"backend": {"type": "cpu"}, "x": ["é", 1.5]}'})
    with pytest.raises(kernelsum.UsageError, match="--update"):
        kernelsum.create_manifest(tmp_path)
    kernelsum.create_manifest(tmp_path, update=True)
    assert json.loads((tmp_path / "metadata.json").read_bytes())["x"] == ["é", 1.5] and errors(tmp_path) == []


def test_update_keeps_the_other_lines_and_says_what_changed(tmp_path, cli):
    old = "# notes\r\nSHA256 (b) = {}\r\n{} *d\r\n{}  gone\r\n# end\r\n"
    put(tmp_path, {"a": "1", "b": "new", "d": "1", "e": "1", "checksums.txt.sig": "x"})
    put(tmp_path, {"checksums.txt": old.format(*[in_hex(b"1")] * 3)})
    out = cli("create", tmp_path, "--update").out
    one, new = in_hex(b"1"), in_hex(b"new")
    expected = f"# notes\r\n{one}  a\r\nSHA256 (b) = {new}\r\n{one} *d\r\n{one}  e\r\n# end\r\n"
    assert (tmp_path / "checksums.txt").read_bytes().decode() == expected
    changes = [line.split()[:2] for line in out.splitlines()[1:]]
    assert changes == [
        ["changed", "b"],
        ["added", "a"],
        ["added", "e"],
        ["removed", "gone"],
        ["stale", "checksums.txt.sig"],
    ]


def test_an_unchanged_manifest_is_left_alone(tmp_path, cli):
    before = (put(kernel_variant(tmp_path), {"metadata.json.sigstore": "x"}) / "metadata.json").read_bytes()
    out = cli("create", tmp_path, "--update").out
    assert out.startswith("unchanged") and "stale" not in out
    assert (tmp_path / "metadata.json").read_bytes() == before


def test_a_clear_signature_goes_stale(tmp_path):
    text = f"-----BEGIN PGP SIGNED MESSAGE-----\n\n{checksums_text(PAYLOAD)}-----BEGIN PGP SIGNATURE-----\n"
    with pytest.warns(UserWarning, match="PGP"):
        kernelsum.create_manifest(put(tmp_path, {**PAYLOAD, "z": "1", "SHA256SUMS": text}), update=True)
    assert errors(tmp_path) == []


def test_update_keeps_each_manifests_share(tmp_path):
    inner = checksums_text({"a": b"1"}).encode()
    put(
        listed_folder(tmp_path, {"sub/checksums.txt": inner, "sub/outer": b"2"}),
        {"sub/a": "3", "sub/new": "4"},
    )
    outer = kernelsum.create_manifest(tmp_path, update=True)
    assert [file.path for file in outer.files] == ["sub/checksums.txt", "sub/outer"]
    assert [file.path for file in kernelsum.load_manifest(tmp_path / "sub/checksums.txt").files] == [
        "a",
        "new",
    ]
    assert errors(tmp_path) == []


def test_update_of_equals_and_of_a_repository(tmp_path):
    sha512 = f"{in_hex(b'1', 'sha512')}  a\n".encode()
    put(listed_folder(tmp_path / "sums", {"a": b"1", "SHA512SUMS": sha512}), {"a": "2", "b": "3"})
    put(kernel_variant(tmp_path / "repository/build/cuda"), {"relu.so": "stripped"})
    for folder in ("sums", "repository"):
        kernelsum.create_manifest(tmp_path / folder, update=True)
        assert kernelsum.verify(tmp_path / folder, strict=True).ok
    assert {file.algorithm for file in kernelsum.load_manifest(tmp_path / "sums/SHA512SUMS").files} == {
        "sha512"
    }


def test_update_does_not_vouch_for_bytecode(tmp_path):
    cache = f"relu/__pycache__/__init__.{TAG}.pyc"
    compiled(put(tmp_path, {**distribution(bare=[cache]), "relu/new": "1"}) / "relu/__init__.py", "import os")
    kernelsum.create_manifest(tmp_path, update=True)
    assert errors(tmp_path) == [f"bytecode {cache}"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_shared_store_is_never_written(tmp_path, link):
    blob = put(tmp_path, {"blob": metadata_text(PAYLOAD)}) / "blob"
    link(blob, put(tmp_path / "v", {**PAYLOAD, "relu.so": "stripped"}) / "metadata.json")
    kernelsum.create_manifest(tmp_path / "v", update=True)
    assert blob.read_text() == metadata_text(PAYLOAD) and errors(tmp_path / "v") == []


def test_a_linked_folder_is_never_written(tmp_path):
    put(kernel_variant(tmp_path / "store/cuda"), {"relu.so": "1"})
    (put(tmp_path / "t", {"README": ""}) / "result").symlink_to(tmp_path / "store")
    with pytest.raises(kernelsum.TargetError, match="behind a link"):
        kernelsum.create_manifest(tmp_path / "t", update=True)


@pytest.mark.parametrize(
    ("files", "options", "says"),
    [
        ({}, {}, "no files"),
        ({"a": ""}, {"format": "conda"}, "cannot write the format"),
        ({"a": ""}, {"format": "record"}, "dist-info"),
        ({"a": ""}, {"algorithm": "md5"}, "not md5"),
        ({"a\\b": ""}, {"format": "kernel-builder"}, "backslash"),
        ({os.fsdecode(b"\xe9"): ""}, {"format": "kernel-builder"}, "not UTF-8"),
        ({"metadata.json": "[]"}, {"format": "kernel-builder", "update": True}, "move it away"),
        ({"checksums.txt": f"{checksums_text(PAYLOAD)}junk"}, {"update": True}, "line 4"),
        ({"checksums.txt": checksums_text({"../x": b""})}, {"update": True}, "outside"),
        ({**distribution(), **distribution(name="other")}, {"update": True}, "several distributions"),
    ],
)
def test_refusals_write_nothing(tmp_path, files, options, says):
    before = {path: path.read_bytes() for path in put(tmp_path, files).rglob("*") if path.is_file()}
    with pytest.raises(kernelsum.KernelsumError, match=says):
        kernelsum.create_manifest(tmp_path, **options)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_places_that_take_no_manifest(tmp_path):
    os.mkfifo(put(tmp_path / "a", PAYLOAD) / "fifo")
    for folder, says in [
        ("a", "FIFO"),
        ("a/relu.so", "not a folder"),
        (install(tmp_path / "env"), "installation"),
    ]:
        with pytest.raises(kernelsum.KernelsumError, match=says):
            kernelsum.create_manifest(tmp_path / folder, update=True)


def test_a_new_inner_manifest_is_listed_by_the_outer(tmp_path):
    with pytest.raises(kernelsum.UsageError, match="--update"):
        kernelsum.create_manifest(kernel_variant(tmp_path), "checksums")
    kernelsum.create_manifest(tmp_path, "checksums", update=True)
    report = kernelsum.verify(tmp_path, strict=True)
    assert report.ok and [manifest.entries for manifest in report.manifests] == [4, 3]


def test_a_dry_run_writes_nothing(tmp_path, cli):
    put(tmp_path, {**PAYLOAD, ".kernelsum-0123456789ab": "left by a run that was killed"})
    before = sorted(tmp_path.rglob("*"))
    assert cli("create", tmp_path, "--dry-run").out.startswith("would write")
    assert cli("create", tmp_path, "--dry-run", "--output", tmp_path / "new/sums").status == 0
    planned = kernelsum.create_manifest(tmp_path, dry_run=True)
    assert sorted(tmp_path.rglob("*")) == before
    assert planned == kernelsum.create_manifest(tmp_path)


@pytest.mark.parametrize(
    ("change", "culprit"),
    [
        (lambda root: put(root, {"debug.py": ""}), "debug.py"),
        (lambda root: put(root, {"sub/a.py": "2"}), "sub/a.py"),
        (lambda root: (root / "sub/a.py").unlink(), "sub/a.py"),
        # The nested list was made to agree with the edit, so only the outer list can show it.
        (lambda root: listed_folder(root / "sub", {"a.py": b"2", "k.so": b"1"}), "sub/checksums.txt"),
    ],
)
def test_only_refuses_any_other_difference(tmp_path, change, culprit):
    listed_folder(tmp_path / "sub", {"a.py": b"1", "k.so": b"1"})
    listed_folder(tmp_path, {"sub/checksums.txt": (tmp_path / "sub/checksums.txt").read_bytes()})
    kernelsum.create_manifest(put(tmp_path, {"sub/k.so": "stripped"}), update=True, only="*.so")
    change(tmp_path)
    put(tmp_path, {"sub/k.so": "stripped again"})
    before = [path.read_bytes() for path in tmp_path.rglob("checksums.txt")]
    with pytest.raises(kernelsum.ManifestError, match=f"difference: {culprit};"):
        kernelsum.create_manifest(tmp_path, update=True, only="*.so")
    assert [path.read_bytes() for path in tmp_path.rglob("checksums.txt")] == before


def test_only_needs_an_update(tmp_path, cli):
    assert "--update" in cli("create", put(tmp_path, PAYLOAD), "--only", "*").err


def test_the_row_of_a_cache_that_is_gone_does_not_stay(tmp_path):
    put(tmp_path, distribution(bare=[f"relu/__pycache__/gone.{TAG}.pyc"]))
    manifest = kernelsum.create_manifest(tmp_path, update=True)
    assert [file.path for file in manifest.files if not file.digest] == [f"{INFO}/RECORD"]


def test_an_output_that_names_a_folder_makes_none(tmp_path):
    with pytest.raises(kernelsum.UsageError, match="names a folder"):
        kernelsum.create_manifest(put(tmp_path, {"a": "1"}), output=f"{tmp_path}/new/")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("option", ["algorithm", "commit"])
def test_an_option_that_is_no_text(tmp_path, option):
    with pytest.raises(kernelsum.UsageError, match="expected a string"):
        kernelsum.create_manifest(put(tmp_path, {"a": "1"}), **{option: 256})
