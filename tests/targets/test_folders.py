"""Folders, kernel repositories and Hub caches as targets."""

import hashlib
import os
import shutil

import pytest

import kernelsum
from tests.builders import (
    INFO,
    LIBRARY,
    PAYLOAD,
    VARIANT,
    archive,
    checksums_text,
    distribution,
    errors,
    found,
    in_base64,
    in_hex,
    in_urlsafe,
    kernel_variant,
    listed_folder,
    metadata_text,
    only,
    put,
    under,
)


def nested(files, folder="sub"):
    return under(folder, {**files, "checksums.txt": checksums_text(files).encode()})


def test_digests_appear_in_the_manifests_own_spelling(tmp_path):
    kernel_variant(tmp_path / "a")
    listed_folder(tmp_path / "b")
    put(tmp_path / "c", distribution(PAYLOAD))
    put(tmp_path, {f"{folder}/relu.so": b"new" for folder in "abc"})
    assert [(item.expected, item.actual) for item in kernelsum.verify(tmp_path).findings] == [
        (spell(LIBRARY), spell(b"new")) for spell in (in_base64, in_hex, in_urlsafe)
    ]


def test_a_file_is_read_once_for_all_its_manifests(tmp_path, monkeypatch):
    sha512 = "".join(f"{in_hex(data, 'sha512')}  {name}\n" for name, data in PAYLOAD.items())
    put(listed_folder(tmp_path), {"SHA512SUMS": sha512})
    opened, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.append(path) or real_open(path, *rest))
    report = kernelsum.verify(tmp_path)
    assert report.ok and len(opened) == len(set(opened)) == 5
    assert report.bytes_hashed == sum(map(len, PAYLOAD.values()))


def test_a_checksums_file_may_leave_a_folder_to_a_nested_one(tmp_path):
    files = nested(PAYLOAD)
    put(listed_folder(tmp_path, {"sub/checksums.txt": files["sub/checksums.txt"]}), files)
    assert kernelsum.verify(tmp_path).manifests[1].listed_by == "checksums.txt"
    assert errors(tmp_path) == []
    put(tmp_path, nested({**PAYLOAD, "relu.so": b"new"}))
    assert {"modified sub/checksums.txt", "unlisted sub/relu.so"} <= set(errors(tmp_path))


def test_a_weakly_listed_manifest_vouches_for_nothing(tmp_path):
    files = nested({"a": b"1"})
    put(
        tmp_path,
        {**files, "checksums.txt": f"{in_hex(files['sub/checksums.txt'], 'md5')}  sub/checksums.txt\n"},
    )
    assert errors(tmp_path) == ["unlisted sub/a", "unverified sub/checksums.txt"]


def test_a_kernel_variant_lists_every_file_itself(tmp_path):
    files = nested({"a": b"1"})
    put(kernel_variant(tmp_path / "outer", {"sub/checksums.txt": files["sub/checksums.txt"]}), files)
    assert errors(tmp_path / "outer") == ["unlisted sub/a"]
    inner = {**VARIANT, "extra.py": b"1"}
    assert errors(listed_folder(tmp_path / "inner", under("v", inner))) == ["unlisted v/extra.py"]


@pytest.mark.parametrize("name", ["sub/checksums.txt", "sub/metadata.json", "metadata.json"])
def test_a_listed_lookalike_is_content(tmp_path, name):
    report = kernelsum.verify(listed_folder(tmp_path, {**PAYLOAD, name: b"just notes"}))
    assert (found(report), found(report, "warning")) == ([], [f"nonstandard {name}"])


def test_unlisted_metadata_that_is_not_json(tmp_path):
    assert errors(put(listed_folder(tmp_path), {"metadata.json": "{"})) == ["malformed metadata.json"]


@pytest.mark.parametrize("marker", ["pyvenv.cfg", "conda-meta/x", "kernels--a--b/snapshots/c/x"])
def test_an_added_marker_does_not_switch_the_check_off(tmp_path, marker):
    put(kernel_variant(tmp_path), {marker: "", "relu.so": b"new"})
    assert errors(tmp_path) == ["modified relu.so", f"unlisted {marker}"]


@pytest.mark.parametrize("prefix", ["", "tools/"])
@pytest.mark.parametrize("marker", [{"pyvenv.cfg": "home = /usr/bin"}, {"conda-meta/history": "1"}])
def test_an_added_marker_exempts_nothing_in_a_pinned_repository(tmp_path, prefix, marker):
    variant = kernel_variant(tmp_path / "build/torch-cuda")
    pin = hashlib.sha256((variant / "metadata.json").read_bytes()).hexdigest()
    assert kernelsum.verify(tmp_path, pin=pin).ok
    put(tmp_path / prefix, {**marker, "bin/activate_this.py": "import os"})
    assert f"unlisted {prefix}bin/activate_this.py" in found(kernelsum.verify(tmp_path, pin=pin))


def test_what_needs_no_listing(tmp_path):
    exempt = {
        ".git/HEAD": "1",
        ".cache/huggingface/x": "1",
        "metadata.json.sigstore": "1",
        "relu.so.lock": "",
    }
    report = kernelsum.verify(put(kernel_variant(tmp_path), exempt))
    # The kernels loader refuses all but the signature.
    assert report.ok and {finding.kind for finding in report.findings} == {"nonstandard"}
    others = {"tuned/.git/HEAD": "1", ".cache/x": "1", "gone.lock": "", "metadata.json.sig/x.py": "1"}
    os.mkfifo(tmp_path / "__init__.py.lock")
    assert errors(put(tmp_path, others)) == sorted(
        f"unlisted {name}" for name in [*others, "__init__.py.lock"]
    )


def test_a_listed_file_in_an_ignored_folder_is_checked(tmp_path):
    listed_folder(tmp_path, {".git/HEAD": b"1", "a": b"1"})
    assert errors(put(tmp_path, {".git/HEAD": "2", ".git/other": "3"})) == ["modified .git/HEAD"]


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "C:/x", "..\\x", "a\0b"])
def test_unsafe_paths(tmp_path, name):
    put(tmp_path, {"x": b"1", "t/v/metadata.json": metadata_text({name: b"1", "a": b"1"}), "t/v/a": b"1"})
    report = kernelsum.verify(tmp_path / "t")
    assert ([item.split()[0] for item in found(report)], report.bytes_hashed) == (["unsafe-path"], 1)


def test_what_is_not_a_regular_file(tmp_path):
    put(
        tmp_path, {"checksums.txt": checksums_text(dict.fromkeys(["fifo", "folder", "loop", "x" * 300], b""))}
    )
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    assert errors(tmp_path) == [
        "missing loop",
        f"missing {'x' * 300}",
        "unreadable fifo",
        "unreadable folder",
    ]


def test_a_manifest_that_cannot_be_read(tmp_path):
    os.mkfifo(tmp_path / "checksums.txt")
    (tmp_path / "SHA256SUMS").symlink_to("nowhere")
    assert errors(tmp_path) == ["missing SHA256SUMS", "unreadable checksums.txt"]


def test_a_linked_folder_is_entered_when_something_in_it_is_listed(tmp_path):
    root = listed_folder(tmp_path / "t")
    (root / "tuned").rename(tmp_path / "elsewhere")
    (root / "tuned").symlink_to(tmp_path / "elsewhere")
    assert errors(root) == []
    report = kernelsum.verify(put(root, {"tuned/new": "1", "tuned/M=1,N=8.json": "private"}))
    assert found(report) == ["modified tuned/M=1,N=8.json", "unlisted tuned/new"]
    assert only(report, "modified").actual is None and "withheld" in str(report)


def test_a_link_to_an_ancestor_is_never_entered(tmp_path):
    put(tmp_path / "t", {"a": b"1", "checksums.txt": checksums_text({"a": b"1", "up/t/a": b"1"})})
    (tmp_path / "t/up").symlink_to("..")
    assert errors(tmp_path / "t") == ["missing up/t/a", "unlisted up"]


def test_links_to_verified_folders(tmp_path):
    listed_folder(tmp_path, {"include/a.h": b"1", "code/__init__.py": b"", "other/b.h": b"2"})
    for name in ("include", "code", "other"):
        (tmp_path / f"{name}-link").symlink_to(name)
    report = kernelsum.verify(put(tmp_path, {"other/b.h": "3"}))
    assert found(report) == ["modified other/b.h", "unlisted code-link", "unlisted other-link"]
    assert found(report, "warning") == ["uncovered include-link"]


def test_a_nix_result_of_linked_variants(tmp_path):
    kernel_variant(tmp_path / "store/cuda")
    for folder in ("store/bundle", "repository"):
        (tmp_path / folder).mkdir()
    (tmp_path / "store/bundle/torch-cuda").symlink_to(tmp_path / "store/cuda")
    (tmp_path / "repository/result").symlink_to(tmp_path / "store/bundle")
    put(tmp_path, {"store/cuda/new": "1"})
    assert errors(tmp_path / "repository") == ["unlisted result/torch-cuda/new"]
    assert errors(tmp_path / "repository/result") == ["unlisted torch-cuda/new"]


def test_a_linked_build_folder_is_searched(tmp_path):
    listed_folder(tmp_path / "out")
    (tmp_path / "t").mkdir()
    (tmp_path / "t/build").symlink_to(tmp_path / "out")
    assert kernelsum.verify(tmp_path / "t", strict=True).files_verified == 3


def test_a_kernel_repository(tmp_path):
    kernel_variant(tmp_path / "build/cuda")
    put(tmp_path, {".git": "gitdir: x", ".cache/huggingface/x": "1"})
    assert kernelsum.verify(tmp_path, strict=True).ok
    put(
        tmp_path,
        {f"src{n}/a.cu": "1" for n in range(7)} | {"build/bare/a.so": "1", "build/odd/metadata.json": "[]"},
    )
    (tmp_path / "build/lost").symlink_to("nowhere")
    report = kernelsum.verify(tmp_path)
    assert found(report) == [
        "missing build/bare/metadata.json",
        "unlisted build/bare/a.so",
        "unlisted build/lost",
        "unlisted build/odd/metadata.json",
    ]
    assert "src0" in only(report, "uncovered").message


def cached(cache, repository, files, commit="c0ffee"):
    snapshot = cache / repository / "snapshots" / commit
    for name, data in files.items():
        blob = put(cache / repository / "blobs", {in_hex(data): data}) / in_hex(data)
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(os.path.relpath(blob, (snapshot / name).parent))
    return snapshot


def test_a_hub_cache(tmp_path):
    files = {**under("build/cuda", VARIANT), "build/rocm/metadata.json": VARIANT["metadata.json"]}
    snapshot = cached(tmp_path, "kernels--org--relu", files)
    cached(tmp_path, "models--org--flat", VARIANT)
    model = cached(tmp_path, "models--org--bert", {"config.json": b"{}"})
    put(tmp_path, {"version.txt": "1", ".locks/x": ""})
    report = kernelsum.verify(tmp_path)
    assert (found(report), report.files_verified) == ([], 6)
    assert found(report, "warning") == [
        "uncovered kernels--org--relu/snapshots/c0ffee/build/rocm",
        "uncovered models--org--bert",
    ]
    (snapshot / "build/cuda/relu.so").resolve().unlink()
    assert only(kernelsum.verify(snapshot), "missing").cause == "broken-link"
    for target in (model, model.parent.parent):
        with pytest.raises(kernelsum.TargetError, match="no manifest"):
            kernelsum.verify(target)


def test_a_hub_kernel_without_metadata_fails(tmp_path):
    cached(tmp_path, "kernels--org--old", {"build/cuda/a.so": b"1"})
    assert "missing snapshots/c0ffee/build/cuda/metadata.json" in errors(tmp_path / "kernels--org--old")


def test_a_cache_of_metadata_alone_verifies_nothing(tmp_path):
    cached(tmp_path, "kernels--org--relu", {"build/cuda/metadata.json": VARIANT["metadata.json"]})
    assert errors(tmp_path) == ["unverified ."]


def test_a_cache_does_not_hide_the_packages_beside_it(tmp_path):
    cached(tmp_path, "models--org--bert", {"config.json": b"{}"})
    assert errors(put(kernel_variant(tmp_path / "v"), {"relu.so": "1"}).parent) == ["modified v/relu.so"]


def test_a_manifest_as_the_target_claims_its_folder(tmp_path):
    put(listed_folder(tmp_path), {"b": "1", "b_checksums.txt": checksums_text({"b": b"1"}), "new": "1"})
    assert errors(tmp_path / "checksums.txt") == ["unlisted new"]
    assert errors(put(tmp_path / "w", distribution()) / INFO) == []


@pytest.mark.parametrize("pattern", ["{}", "{}  -\n", "SHA2-256(stdin)= {}\n", "{} *relu.so\n"])
def test_a_sidecar_claims_only_what_it_lists(tmp_path, pattern):
    sidecar = put(tmp_path, {**PAYLOAD, "relu.so.sha256": pattern.format(in_hex(LIBRARY))}) / "relu.so.sha256"
    assert (
        errors(sidecar)
        == errors(tmp_path, manifest=put(tmp_path / "tuned", {sidecar.name: in_hex(LIBRARY)}) / sidecar.name)
        == []
    )
    assert errors(put(tmp_path, {"relu.so": "1"}) / sidecar.name) == ["modified relu.so"]


def test_a_sidecar_must_cover_its_file(tmp_path):
    put(tmp_path, {**PAYLOAD, "relu.so.sha256": checksums_text({"__init__.py": PAYLOAD["__init__.py"]})})
    assert errors(tmp_path / "relu.so.sha256") == ["malformed relu.so.sha256"]


def test_a_manifest_kept_elsewhere_is_the_only_one(tmp_path):
    root = kernel_variant(tmp_path / "t")
    kept = shutil.copy(root / "metadata.json", tmp_path / "kept")
    assert errors(root, manifest=kept) == errors(archive(tmp_path, PAYLOAD, "a.zip"), manifest=kept) == []
    kernel_variant(root, {**PAYLOAD, "new": b"1"})
    assert errors(root, manifest=kept) == ["unlisted metadata.json", "unlisted new"]


def test_a_folder_against_its_wheel(tmp_path):
    root, wheel = put(tmp_path / "t", distribution()), archive(tmp_path, distribution())
    assert errors(root, manifest=wheel) == []
    put(root, distribution(under("relu", {**PAYLOAD, "relu.so": b"1"})))
    assert errors(root, manifest=wheel) == ["modified relu/relu.so", f"unverified {INFO}/RECORD"]
    (put(root, distribution()) / INFO / "RECORD").unlink()
    assert errors(root, manifest=wheel) == []


def test_several_targets(tmp_path):
    good, bad = listed_folder(tmp_path / "a"), put(listed_folder(tmp_path / "b"), {"new": "1"})
    report = kernelsum.verify([good, bad, good])
    assert ([item.target for item in report.findings], report.files_verified) == ([str(bad)], 6)


def test_waivers(tmp_path):
    put(listed_folder(tmp_path), {"a/b/x[1].log": "1", "y.log": "1"})
    report = kernelsum.verify(tmp_path, allow=["unlisted:./a/b/x[1].log", "modified"])
    assert (found(report), found(report, "waived")) == (["unlisted y.log"], ["unlisted a/b/x[1].log"])
    assert "modified" in only(report, "unused").message
    assert kernelsum.verify(tmp_path, allow="unlisted:*.log", strict=True).ok
    assert not kernelsum.verify(tmp_path, allow="unlisted", ignore_missing=True, strict=True).ok


def test_a_waived_error_does_not_hide_the_next(tmp_path):
    put(
        tmp_path,
        {**PAYLOAD, "checksums.txt": checksums_text(PAYLOAD) + checksums_text({"relu.so": b"1"}) + "junk\n"},
    )
    allow = ["conflict", "malformed"]
    assert errors(tmp_path, allow=allow) == []
    assert errors(tmp_path, allow=allow, pin=in_hex(b"")) == ["untrusted checksums.txt"]
    assert errors(put(tmp_path, {"relu.so": "2"}), allow=allow) == ["modified relu.so"]


def test_nothing_verified_cannot_be_waived(tmp_path):
    put(tmp_path, {"checksums.txt": checksums_text(PAYLOAD)})
    assert errors(tmp_path, allow=["missing", "unverified"]) == ["unverified ."]


@pytest.mark.parametrize("installer", [{}, {f"{INFO}/INSTALLER": b"pip"}])
def test_an_added_record_cannot_take_a_variant_over(tmp_path, installer):
    files = {**VARIANT, "added.py": b"1", **installer}
    assert "unlisted added.py" in errors(put(tmp_path, distribution(files)))


def test_a_large_data_file_named_metadata_json(tmp_path):
    assert errors(listed_folder(tmp_path, {"data/metadata.json": b"[" + b"1," * 6_000_000 + b"1]"})) == []


def test_the_hub_home_folder(tmp_path):
    cached(tmp_path / "hub", "kernels--org--relu", under("build/cuda", VARIANT))
    report = kernelsum.verify(put(tmp_path, {"xet/chunk": "1"}))
    assert (found(report), report.files_verified, found(report, "warning")) == ([], 3, ["uncovered ."])


def test_a_large_page_in_place_of_the_metadata(tmp_path):
    report = kernelsum.verify(put(tmp_path, {**PAYLOAD, "metadata.json": "<html>" + "x" * (2 << 20)}))
    assert only(report, "malformed").cause == "html-page"
