import json

import pytest

import kernelsum
from tests.builders import (
    FIXTURES,
    INFO,
    PAYLOAD,
    archive,
    checksums_text,
    distribution,
    in_hex,
    kernel_variant,
    listed_folder,
    put,
)


def pairs(moves):
    return [(move.old, move.new) for move in moves]


def test_moves_pair_equal_base_names_first_and_skip_empty_files(tmp_path):
    old = listed_folder(tmp_path / "old", {"1/a": b"x", "1/b": b"x", "1/c": b"y", "1/k": b"1", "1/lock": b""})
    new = kernel_variant(
        tmp_path / "new", {"2/b": b"x", "3/a": b"x", "2/d": b"y", "2/k": b"2", "2/lock": b""}
    )
    result = kernelsum.diff(old, new)
    assert pairs(result.moved) == [("1/a", "3/a"), ("1/b", "2/b"), ("1/c", "2/d")]
    assert (pairs(result.rebuilt), result.added, result.removed) == (
        [("1/k", "2/k")],
        ("2/lock",),
        ("1/lock",),
    )


def test_a_wheel_its_folder_and_its_record_are_identical(tmp_path, cli):
    wheel, folder = archive(tmp_path, distribution()), put(tmp_path / "t", distribution())
    assert kernelsum.diff(wheel, folder).identical
    assert cli("diff", folder / INFO / "RECORD", wheel) == (
        0,
        "Manifests were compared, not files.\nidentical, with 5 files unchanged\n",
        "",
    )


def test_digests_that_cannot_be_compared_are_never_unchanged(tmp_path, cli):
    old = listed_folder(tmp_path / "old", {"a": b"1"})
    new = put(tmp_path / "new", {"checksums.txt": f"{in_hex(b'1', 'sha512')}  a\n"})
    result = kernelsum.diff(old, new)
    assert (result.incomparable, result.unchanged, result.identical) == (("a",), 0, False)
    assert cli("diff", old, new).status == 2


def test_a_conflict_equals_neither_digest(tmp_path):
    new = put(tmp_path / "new", {"checksums.txt": checksums_text({"a": b"1"}) + checksums_text({"a": b"2"})})
    assert kernelsum.diff(listed_folder(tmp_path / "old", {"a": b"1"}), new).changed == ("a",)


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"checksums.txt": ""}, "lists no files"),
        ({"metadata.json": '{"backend": {"type": "cpu"}}'}, "has no digest"),
        ({"checksums.txt": checksums_text({"/a": b""})}, "lists the unsafe path /a"),
    ],
)
def test_a_damaged_side_is_refused(tmp_path, files, says):
    with pytest.raises(kernelsum.ManifestError, match=says):
        kernelsum.diff(FIXTURES / "cubins", put(tmp_path, files))


def test_a_large_diff_is_summarised_for_a_person_and_complete_in_json(tmp_path, cli):
    old, new = (
        listed_folder(tmp_path / tag, {f"{tag * 120}{n % 5}/{n}.cubin": b"%d" % n for n in range(500)})
        for tag in "ab"
    )
    status, out, _ = cli("diff", old, new)
    assert status == 1 and "500 moved: 500 .cubin" in out
    assert len(out.splitlines()) == 6 and max(map(len, out.splitlines())) <= 100
    assert len(cli("diff", old, new, "--verbose").out.splitlines()) == 503
    assert len(json.loads(cli("diff", old, new, "--format", "json").out)["moved"]) == 500


@pytest.mark.parametrize(
    "source",
    ["kernel/build/webgpu/metadata.json", "cubins/checksums.txt", "wheel/relu_cubin-1.0.dist-info/RECORD"],
)
@pytest.mark.parametrize("name", ["checksums", "record", "kernel-builder"])
def test_show_converts_between_all_formats(tmp_path, cli, source, name):
    status, out, err = cli("show", FIXTURES / source, "--as", name)
    converted = kernelsum.load_manifest(put(tmp_path, {"converted": out}) / "converted")
    before, after = (
        {(file.path, file.digest) for file in manifest.files if file.digest}
        for manifest in (kernelsum.load_manifest(FIXTURES / source), converted)
    )
    assert (status, err, converted.format, after) == (0, "", name, before)


def test_show_as_text_and_json(tmp_path, cli):
    path = kernel_variant(tmp_path) / "metadata.json"
    assert cli("show", path).out.endswith(
        "kernel-builder: 3 files, sha256, name relu, version 1, backend cuda\n"
    )
    assert kernelsum.Manifest.model_validate_json(
        cli("show", path, "--as", "json").out
    ) == kernelsum.load_manifest(path)


def test_show_names_what_a_conversion_would_lose(tmp_path, cli):
    assert "x.so" in cli("show", archive(tmp_path, distribution(bare=["x.so"])), "--as", "checksums").err
    for extra in (
        f"{in_hex(b'', 'sha512')}  b\n",
        checksums_text({"relu.so": b""}),
        f"SM9 (b) = {in_hex(b'')}\n",
    ):
        put(tmp_path, {"list": checksums_text(PAYLOAD) + extra})
        assert cli("show", tmp_path / "list", "--as", "kernel-builder")[:2] == (2, "")


def test_two_manifests_in_one_folder(tmp_path):
    put(tmp_path, {f"v{n}_checksums.txt": checksums_text({"a": b"%d" % n}) for n in (1, 2)})
    assert kernelsum.diff(tmp_path / "v1_checksums.txt", tmp_path / "v2_checksums.txt").changed == ("a",)


def test_show_takes_the_manifest_of_a_folder(cli):
    assert cli("show", FIXTURES / "cubins") == cli("show", FIXTURES / "cubins/checksums.txt")
    assert "0 manifests" in cli("show", FIXTURES).err


def test_what_was_never_shipped_is_left_out(tmp_path, cli):
    for name, listed in (("old", {"a": b"1"}), ("new", {"a": b"1", "absent.so": b"2"})):
        put(tmp_path / name, distribution({"k/a": b"1", "k/checksums.txt": checksums_text(listed).encode()}))
    result = kernelsum.diff(tmp_path / "old", tmp_path / "new")
    assert (result.added, result.changed) == ((), ("k/checksums.txt",))
    assert "`k/checksums.txt`" in cli("diff", tmp_path / "old", tmp_path / "new", "--format", "markdown").out
