"""Real libraries, with the tools that make and read them as oracles."""

import ctypes
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

import kernelsum
from benchmarks import inputs
from kernelsum.binaries import code, search_path, stripping
from kernelsum.binaries.image import read_image
from kernelsum.binaries.memory import is_misaligned
from tests.binaries.made import in_memory, rewritten, run_tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tools and the wheels are for Linux")
BITSANDBYTES = ("bitsandbytes==0.48.0", "bitsandbytes==0.48.1")
KERNEL = 'extern "C" __attribute__((global)) void scale(float *x) { *x *= __gfx90a__ ? FACTOR : 2; }'


def libraries_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if re.search(r"\.so(\.|$)", name):
                yield name, archive.read(name)


def cuobjdump(folder):
    with zipfile.ZipFile(inputs.wheel("nvidia-cuda-cuobjdump")) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("bin/cuobjdump"))
        (folder / "cuobjdump").write_bytes(wheel.read(name))
    (folder / "cuobjdump").chmod(0o755)
    return folder / "cuobjdump"


@pytest.mark.large
@pytest.mark.parametrize("requirement", [*BITSANDBYTES, "sglang-kernel==0.4.12"])
def test_the_architectures_are_those_that_cuobjdump_finds(tmp_path, requirement):
    tool = cuobjdump(tmp_path)
    seen = set()
    for name, data in libraries_in(inputs.wheel(requirement)):
        (tmp_path / "k.so").write_bytes(data)
        dump = subprocess.run([tool, "-all", tmp_path / "k.so"], capture_output=True, text=True)
        # It gives up halfway through the output of some older compilers.
        if "Invalid ELF" in dump.stderr:
            continue
        expected = set()
        for kind, number in re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", dump.stdout):
            expected.add(f"sm_{number}" if kind == "elf" else f"compute_{number}")
        assert code.read_code(in_memory(data)).gpu.keys() == expected, name
        seen |= expected
    assert "sm_90" in seen


@pytest.mark.large
def test_a_release_that_rebuilt_only_some_of_its_libraries():
    result = kernelsum.diff(*map(inputs.wheel, BITSANDBYTES), deep=True)
    kept, rebuilt = (result.binaries[f"bitsandbytes/libbitsandbytes_cuda{cuda}.so"] for cuda in (118, 130))
    assert (kept.host, set(kept.gpu.values())) == ("same", {"same"})
    assert (set(rebuilt.gpu.values()), result.unread) == ({"changed"}, ())


@pytest.mark.parametrize("options", [[], ["--offload-compress"]], ids=["plain", "compressed"])
def test_the_architectures_are_those_that_the_offload_bundler_finds(tmp_path, options):
    versions = [version for version in range(19, 30) if shutil.which(f"ld.lld-{version}")]
    if not versions:
        pytest.skip("clang, clang-tools and lld 19 or later are not installed")
    (tmp_path / "k.hip").write_text(f"#ifndef __gfx90a__\n#define __gfx90a__ 0\n#endif\n{KERNEL}")
    compiler = (
        f"clang-{versions[0]}",
        "-O2",
        "--cuda-device-only",
        "-nogpulib",
        "-nogpuinc",
        "-fuse-cuid=none",
    )
    targets = "--offload-arch=gfx906,gfx90a:xnack-,gfx942,gfx1100"
    for factor in (3, 4):
        run_tool(*compiler, targets, *options, f"-DFACTOR={factor}", "k.hip", "-o", f"{factor}", cwd=tmp_path)
    assert (tmp_path / "3").read_bytes().startswith(b"CCOB") == bool(options)

    bundler = (f"clang-offload-bundler-{versions[0]}", "--type=o", "--input=4")
    listing = run_tool(*bundler, "--list", cwd=tmp_path)
    expected = dict.fromkeys(re.findall(r"gfx\w+", listing), "same") | {"gfx90a": "changed"}
    assert kernelsum.diff(tmp_path / "3", tmp_path / "4", deep=True).binaries["4"].gpu == expected
    target = re.search(r"\S+gfx942", listing)[0]
    run_tool(*bundler, "--unbundle", f"--targets={target}", "--output=k.hsaco", cwd=tmp_path)
    assert list(code.read_code(in_memory((tmp_path / "k.hsaco").read_bytes())).gpu) == ["gfx942"]


@pytest.mark.download
@pytest.mark.parametrize("requirement", ["numpy==2.6.0", "pillow==13.1.0"])
@pytest.mark.parametrize("tool", ["strip", "llvm-strip"])
def test_real_libraries_load_the_same_once_stripped(tmp_path, requirement, tool):
    """Both tools break some libraries that auditwheel has patched. Those must not count as stripped."""
    accepted = 0
    for name, data in libraries_in(inputs.wheel(requirement)):
        smaller = in_memory(rewritten(tmp_path, data, tool))
        if is_misaligned(smaller):
            with pytest.raises(OSError, match="aligned"):
                ctypes.CDLL(str(tmp_path / "rewritten.so"))
        else:
            assert stripping.loads_the_same(read_image(in_memory(data)), smaller), name
            accepted += 1
    assert accepted


@pytest.mark.download
def test_patchelf_changes_only_the_search_path_of_real_libraries(tmp_path):
    run_paths = []
    for _, data in libraries_in(inputs.wheel("pillow==13.1.0")):
        original = in_memory(data)
        patched = in_memory(rewritten(tmp_path, data, "patchelf", "--set-rpath", "/opt/lib" * 20))
        new = search_path.read_new_search_path(
            read_image(original), search_path.read_linking(original), patched
        )
        run_paths += new.runpath
    assert len(run_paths) > 10 and set(run_paths) == {"/opt/lib" * 20}
