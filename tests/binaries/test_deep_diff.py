import io
import json
import os
import subprocess
import sys
import tarfile
import tracemalloc

import pytest

import kernelsum
from kernelsum.trees import tar_passes
from tests import archives
from tests.binaries.made import bundle, compressed, fatbin, library, rewritten, run_tool, tiny_library
from tests.builders import archive, distribution, put

CUDA = {"sm_80": b"eighty", "compute_80": b"ptx", "sm_90a": b"ninety"}
SAME = dict.fromkeys(CUDA, "same")
ROCM = {"gfx906": b"six", "gfx90a:xnack-": b"a", "gfx11-generic": b"eleven"}


def deep(folder, old, new, name="k.so"):
    return kernelsum.diff(put(folder / "old", {name: old}), put(folder / "new", {name: new}), deep=True)


def verdict(folder, old, new):
    result = deep(folder, old, new)
    assert (result.changed, result.unread) == (("k.so",), ())
    return result.binaries["k.so"].host, result.binaries["k.so"].gpu


def as_folder(folder, files):
    return put(folder, files)


def as_wheel(folder, files):
    folder.mkdir()
    return archive(folder, files)


def as_tar(folder, files):
    return put(folder, {"k.tar.gz": archives.tar(files, "gz")}) / "k.tar.gz"


def as_single_file(folder, files):
    return put(folder, files) / "k.so"


@pytest.mark.parametrize("wrap", [bytes, tiny_library], ids=["bare", "library"])
def test_each_architecture_has_a_verdict(tmp_path, wrap):
    new = fatbin({"sm_80": b"eighty", "sm_90a": b"NINETY"}) + bytes(8) + fatbin({"sm_100f": b"new"})
    _, gpu = verdict(tmp_path, wrap(fatbin(CUDA)), wrap(new))
    expected = {"compute_80": "removed", "sm_80": "same", "sm_90a": "changed", "sm_100f": "added"}
    assert list(gpu.items()) == list(expected.items())


def test_the_name_of_the_source_and_the_order_of_linking_do_not_count(tmp_path):
    first, second = {"sm_80": b"1"}, {"sm_80": b"2"}
    old = fatbin(first, b"/build/a/k.cu") + fatbin(second)
    assert verdict(tmp_path, old, fatbin(second) + fatbin(first, b"k.cu")) == ("same", {"sm_80": "same"})


def test_the_options_of_ptx_count(tmp_path):
    old, new = (fatbin({"compute_80": b"ptx"}, options=options) for options in (b"-O1", b"-O3"))
    assert verdict(tmp_path, old, new) == ("same", {"compute_80": "changed"})


@pytest.mark.parametrize("method", ["zlib", "zstd"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_compressed_bundle_is_compared_by_its_code(tmp_path, version, method):
    edited = bundle(ROCM | {"gfx906": b"SIX"})
    old = tiny_library(bundle(ROCM) + bytes(99) + bundle(ROCM), section=b".hip_fatbin")
    packed = compressed(edited, version, method) + compressed(bundle(ROCM), version, method)
    new = tiny_library(packed + bytes(7), section=b".hip_fatbin")
    gpu = {"gfx11-generic": "same", "gfx906": "changed", "gfx90a": "same"}
    assert verdict(tmp_path, old, new) == ("same", gpu)


def test_the_features_of_a_target_count(tmp_path):
    old, new = (bundle({f"gfx90a:xnack{sign}": b"a"}) for sign in "+-")
    assert verdict(tmp_path, old, new) == ("same", {"gfx90a": "changed"})


@pytest.mark.parametrize(
    ("machine", "note", "architecture"),
    [
        (190, b"-arch sm_0a -m 64", "sm_0a"),
        (190, b"", "sm_0"),
        (224, b"amdgcn-amd-amdhsa--gfx942:x", "gfx942"),
    ],
)
def test_a_code_object_names_its_architecture(tmp_path, machine, note, architecture):
    old, new = (tiny_library(note, code, machine=machine) for code in (b"1", b"2"))
    assert verdict(tmp_path, old, new) == ("same", {architecture: "changed"})


def test_host_code_leaves_out_symbols_debug_data_and_the_build_id(tmp_path):
    old = library(tmp_path, fatbin(CUDA), flags=["-Wl,--build-id=0x11111111"])
    rebuilt = library(tmp_path, fatbin(CUDA), flags=["-Wl,--build-id=0x22222222", "-g3"])
    assert verdict(tmp_path, old, rebuilt) == ("same", SAME)
    assert verdict(tmp_path, old, rewritten(tmp_path, old, "strip")) == ("same", SAME)
    edited = library(tmp_path, fatbin(CUDA), result=2, flags=["-Wl,--build-id=0x11111111"])
    assert verdict(tmp_path, old, edited) == ("changed", SAME)


@pytest.mark.parametrize("pack", [as_folder, as_wheel, as_tar, as_single_file])
def test_a_large_library_is_never_held_in_memory(tmp_path, pack):
    sides = []
    for name in ("old", "new"):
        large = tiny_library(fatbin({"sm_80": bytes(40 << 20), "sm_90": name.encode()}))
        sides.append(pack(tmp_path / name, {"k.so": large, "same.bin": bytes(2 << 20)}))
    kernelsum.diff(*[put(tmp_path / "imports", {"a": b""})] * 2, deep=True)
    tracemalloc.start()
    try:
        result = kernelsum.diff(*sides, deep=True)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (result.changed, result.binaries["k.so"].gpu) == (("k.so",), {"sm_80": "same", "sm_90": "changed"})
    assert peak < 36 << 20


@pytest.fixture
def passes(monkeypatch):
    """A list that grows whenever a tar is inflated."""
    started, inflate = [], tar_passes.inflate
    monkeypatch.setattr(tar_passes, "inflate", lambda *arguments: started.append(1) or inflate(*arguments))
    return started


def test_a_tar_is_inflated_only_twice(tmp_path, passes):
    sides = []
    for name in ("old", "new"):
        large = tiny_library(fatbin({"sm_80": bytes(9 << 20), "sm_90": name.encode()}))
        sides.append(as_tar(tmp_path / name, {"k.so": large, "cut.so": large[:-1], "data": bytes(5 << 20)}))
    result = kernelsum.diff(*sides, deep=True)
    assert (result.changed, result.unread, len(passes)) == (("cut.so", "k.so"), ("cut.so",), 4)
    assert result.binaries["k.so"].gpu == {"sm_80": "same", "sm_90": "changed"}


def test_large_files_that_differ_only_at_their_ends(tmp_path):
    old = as_wheel(tmp_path / "old", {"a": bytes(2 << 20) + b"1", "b": bytes(2 << 20)})
    new = as_folder(tmp_path / "new", {"a": bytes(2 << 20) + b"2", "b": bytes(2 << 20)})
    result = kernelsum.diff(old, new, deep=True)
    assert (result.changed, result.unchanged) == (("a",), 1)


def test_large_files_are_paired_as_small_ones_are(tmp_path):
    old = as_wheel(tmp_path / "old", {"1/a": bytes(2 << 20), "1/b": bytes(3 << 20), "c": bytes(4 << 20)})
    new = as_tar(tmp_path / "new", {"2/a": bytes(2 << 20), "2/b": bytes(5 << 20), "c": bytes(6 << 20)})
    result = kernelsum.diff(old, new, deep=True)
    assert (result.moved[0].new, result.rebuilt[0].new, result.changed) == ("2/a", "2/b", ("c",))


@pytest.mark.parametrize(("link_type", "pass_count"), [(tarfile.SYMTYPE, 4), (tarfile.LNKTYPE, 6)])
def test_every_link_to_a_library_in_a_tar_is_read(tmp_path, passes, link_type, pass_count):
    for name in ("old", "new"):
        data = tiny_library(fatbin({"sm_90": name.encode()}))
        with tarfile.open(tmp_path / f"{name}.tar.gz", "w:gz") as tar:
            member, link = tarfile.TarInfo("k.so.1"), tarfile.TarInfo("k.so")
            member.size = len(data)
            link.type, link.linkname = link_type, "k.so.1"
            tar.addfile(member, io.BytesIO(data))
            tar.addfile(link)
    result = kernelsum.diff(tmp_path / "old.tar.gz", tmp_path / "new.tar.gz", deep=True)
    assert [binary.gpu for binary in result.binaries.values()] == [{"sm_90": "changed"}] * 2
    assert len(passes) == pass_count


WHOLE = tiny_library(fatbin(CUDA))


@pytest.mark.parametrize(
    "new",
    [
        WHOLE[:-1],
        b"MZ",
        b"",
        tiny_library(fatbin(CUDA) + b"trailing code"),
        tiny_library(fatbin(CUDA)[:-1]),
        tiny_library(compressed(bundle(ROCM))[:-3]),
        tiny_library(compressed(bundle(ROCM) + b"more")),
        tiny_library(b"CCOB\x09\0\0\0" + bytes(40)),
        tiny_library(bundle({"other": b"1"})),
        tiny_library(b"no target", machine=224),
        # Each of these gives one field a value that is too large.
        *(WHOLE[:at] + b"\x7f" + WHOLE[at + 1 :] for at in (4, 16, 54, 57, 62, 64, 72, 97, 137, 145, 165)),
        *(tiny_library(bundle(ROCM)[:at] + b"\x7f" + bundle(ROCM)[at + 1 :]) for at in (25, 49)),
        tiny_library(compressed(bundle(ROCM), 1, "zlib")[:-9]),
    ],
    ids=range(24),
)
def test_code_that_cannot_be_read_is_never_the_same(tmp_path, cli, new):
    result = deep(tmp_path, WHOLE, new)
    assert (result.changed, result.binaries, result.unread) == (("k.so",), {}, ("k.so",))
    status, out, _ = cli("diff", tmp_path / "old", tmp_path / "new", "--deep")
    assert status == 1 and out.startswith("GPU code may have changed") and "same" not in out


@pytest.mark.parametrize(("name", "is_unread"), [("k.dll", True), ("k.ptx", True), ("k.py", False)])
def test_a_binary_of_another_type_is_not_passed_over(tmp_path, name, is_unread):
    assert bool(deep(tmp_path, b"1", b"2", name).unread) == is_unread


@pytest.mark.parametrize("pack", [as_wheel, as_tar])
def test_an_archive_among_the_files_is_not_passed_over(tmp_path, cli, pack):
    old, new = (pack(tmp_path / f"in{n}", {"k.fatbin": fatbin({"sm_80": b"%d" % n})}) for n in (1, 2))
    assert deep(tmp_path, old.read_bytes(), new.read_bytes(), "blob").unread == ("blob",)
    assert cli("diff", tmp_path / "old", tmp_path / "new", "--deep").out.startswith("GPU code may have")


def test_gpu_code_among_the_constants_is_not_passed_over(tmp_path):
    old, new = (tiny_library(fatbin({"sm_80": code}), section=b".rodata") for code in (b"1", b"2"))
    assert deep(tmp_path, old, new).unread == ("k.so",)


def test_libraries_that_were_added_removed_or_renamed(tmp_path, cli):
    old = put(tmp_path / "old", {"_relu_0123abc.abi3.so": WHOLE, "a.fatbin": fatbin({"sm_70": b"1"})})
    files = {"_relu_4567def.abi3.so": tiny_library(fatbin(CUDA), b"\x90"), "cpu.so": tiny_library(b"")}
    new = put(tmp_path / "new", files | {"b.hipfb": bundle({"gfx942": b"1"})})
    result = kernelsum.diff(old, new, deep=True)
    assert {path: binary.gpu for path, binary in result.binaries.items()} == {
        "_relu_4567def.abi3.so": SAME,
        "a.fatbin": {"sm_70": "removed"},
        "b.hipfb": {"gfx942": "added"},
    }
    assert cli("diff", old, new, "--deep").out.startswith(
        "GPU code was added for gfx942; was removed for sm_70."
    )


def test_every_format_opens_with_the_answer(tmp_path, cli):
    result = deep(tmp_path, WHOLE, tiny_library(fatbin(CUDA | {"sm_90a": b"NINETY"})))
    command = ("diff", tmp_path / "old", tmp_path / "new", "--deep")
    assert cli(*command).out.splitlines() == [
        "GPU code changed for sm_90a.",
        "  k.so",
        "    GPU code changed for sm_90a; is the same for compute_80, sm_80. Host code is the same.",
        "1 changed",
        "  k.so",
        "different, with 0 files unchanged",
    ]
    assert cli(*command, "--format", "markdown").out.startswith(
        "**GPU code changed for sm_90a.**\n\n- `k.so`"
    )
    expected = {"k.so": {"host": "same", "gpu": SAME | {"sm_90a": "changed"}}}
    assert json.loads(cli(*command, "--format", "json").out)["binaries"] == expected
    assert json.loads(result.model_dump_json())["binaries"] == expected
    same = cli("diff", tmp_path / "old", tmp_path / "old", "--deep")
    assert same == (0, "No GPU code changed.\nidentical, with 1 file unchanged\n", "")


def test_many_binaries_are_summarised(tmp_path, cli):
    for side in ("old", "new"):
        put(tmp_path / side, {f"{n}.fatbin": fatbin({"sm_90": f"{side}{n}".encode()}) for n in range(30)})
    assert "and 10 more files" in cli("diff", tmp_path / "old", tmp_path / "new", "--deep").out


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, and names that are not UTF-8")
def test_links_and_odd_names(tmp_path, cli):
    name = os.fsdecode(b"\xff.so")
    result = deep(tmp_path, WHOLE, tiny_library(b""), name)
    assert list(json.loads(result.model_dump_json())["binaries"]) == ["\\xff.so"]
    for side in ("old", "new"):
        (tmp_path / side / "link").symlink_to(f"nowhere-{side}")
        put(tmp_path / side, {".git/HEAD": side})
    document = json.loads(cli("diff", tmp_path / "old", tmp_path / "new", "--deep", "--format", "json").out)
    assert (document["changed"], list(document["binaries"])) == (["link", "\\xff.so"], ["\\xff.so"])


def test_what_cannot_be_compared_is_refused(tmp_path, cli):
    put(tmp_path, {"k.so": WHOLE, "checksums.txt": ""})
    (tmp_path / "empty").mkdir()
    doubled = archive(tmp_path, [("a", b"1"), ("a", b"2")])
    for old, new, says in (
        ("k.so", ".", "is a single file"),
        ("checksums.txt", ".", "is a manifest"),
        ("empty", "empty", "holds a file"),
        (doubled, ".", "in the archive twice"),
    ):
        status, _, err = cli("diff", tmp_path / old, tmp_path / new, "--deep")
        assert status == 2 and says in err


def test_empty_files_and_bookkeeping_are_counted(tmp_path, cli):
    files = {"k.py": b"1", "relu-1.0.dist-info/entry_points.txt": b"1", "a.lock": b""}
    old = as_wheel(tmp_path / "old", distribution(files))
    files = {"k.py": b"", "relu-1.0.dist-info/entry_points.txt": b"2", "b.lock": b""}
    new = as_wheel(tmp_path / "new", distribution(files))
    assert cli("diff", old, new).out.splitlines()[:4] == [
        "2 changed",
        "  k.py",
        "  relu-1.0.dist-info/entry_points.txt",
        "Not listed: 2 differences in empty files and dist-info bookkeeping.",
    ]
    assert "Not listed: 3" in cli("diff", old, new, "--deep", "--format", "markdown").out
    assert "b.lock" in cli("diff", old, new, "--verbose").out
    assert json.loads(cli("diff", old, new, "--format", "json").out)["added"] == ["b.lock"]


def test_two_builds_by_nvcc_are_the_same_and_an_edit_is_not(tmp_path):
    builds = []
    for factor in (2, 2, 3):
        put(tmp_path, {"k.cu": f"__global__ void scale(float *x) {{ *x *= {factor}; }}"})
        words = ("-shared", "-Xcompiler", "-fPIC", "-cudart=none", "-arch=sm_90", "k.cu", "-o", "k.so")
        run_tool("nvcc", *words, cwd=tmp_path)
        builds.append((tmp_path / "k.so").read_bytes())
    # The extra byte makes the files differ even where two builds are identical.
    assert verdict(tmp_path, builds[0], builds[1] + b"\0") == (
        "same",
        {"compute_90": "same", "sm_90": "same"},
    )
    assert verdict(tmp_path, builds[0], builds[2])[1] == {"compute_90": "changed", "sm_90": "changed"}


def test_a_plain_run_does_not_import_the_readers(tmp_path):
    put(put(tmp_path, distribution({"k.py": b"1"})), {"k.py": b"2"})
    script = "import kernelsum, sys; kernelsum.verify('.'); sys.exit('elftools' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
