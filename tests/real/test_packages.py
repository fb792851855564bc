"""Real releases from the package index. Run them with `pytest -m "download or large"`."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import kernelsum
from benchmarks import inputs
from benchmarks.timing import Command
from tests.builders import errors, found, in_hex, put

SMALL, BROKEN = "flashinfer-cubin==0.4.1", "flashinfer-cubin==0.6.13"
BATCHED_GEMM_PIN = "8df2aae8f3aa39d64d2c723e775640beb4ac602a6cbb02e497c2a7316e349934"
WHEELS = [
    ["triton==3.9.0"],
    ["xformers==0.0.32.post2"],
    ["bitsandbytes==0.51.0"],
    ["bitsandbytes==0.51.0", "--platform=win_amd64"],
    ["triton-windows==3.8.0.post29", "--platform=win_amd64"],
    ["nvidia-cuda-runtime-cu12==12.9.79"],
    ["nvidia-cuda-nvrtc-cu12==12.9.86"],
    ["nvidia-curand-cu12==10.3.10.19"],
    ["nvidia-nvtx-cu12==12.9.79"],
    ["nvidia-cudnn-frontend==1.35.1"],
    ["nvidia-cutlass-dsl-libs-base==4.5.0"],
    ["flashinfer-python==0.7.8.post1"],
    ["liger-kernel==0.8.7"],
    ["apache-tvm-ffi==0.1.16"],
    ["ninja==1.13.2"],
    ["setuptools==84.2.1"],
    ["numpy==1.26.4", "--python-version=3.12"],
]


def linked_copy(source, destination):
    return shutil.copytree(source, destination, copy_function=os.symlink)


def flip_a_byte(link):
    data = bytearray(link.read_bytes())
    data[len(data) // 2] ^= 1
    link.unlink()
    link.write_bytes(data)
    return data


def peak_bytes(*words, **expected):
    command = Command([sys.executable, "-m", "kernelsum", *words], **expected)
    command()
    return command.peak_bytes


@pytest.mark.download
def test_flashinfer_0_4_1(tmp_path):
    for target in (inputs.unpacked(SMALL), inputs.wheel(SMALL)):
        report = kernelsum.verify(target, strict=True)
        assert (report.ok, len(report.manifests), report.files_verified) == (True, 5, 6939)
        assert report.bytes_hashed == 403_749_172
    root = linked_copy(inputs.unpacked(SMALL), tmp_path / "copy")
    flip_a_byte(cubin := min(root.rglob("*.cubin")))
    assert errors(root) == [f"modified {cubin.relative_to(root)}"]


@pytest.mark.download
def test_flashinfers_own_pin(tmp_path):
    root = linked_copy(next(inputs.unpacked(SMALL).rglob("batched_gemm-*")), tmp_path / "copy")
    assert kernelsum.verify(root, pin=BATCHED_GEMM_PIN, strict=True).files_verified == 646
    cubin, manifest = min(root.glob("*.cubin")), root / "checksums.txt"
    text = manifest.read_text().replace(in_hex(cubin.read_bytes()), in_hex(flip_a_byte(cubin)))
    manifest.unlink()
    assert errors(put(root, {"checksums.txt": text})) == []
    assert errors(root, pin=BATCHED_GEMM_PIN) == ["untrusted checksums.txt"]


@pytest.mark.download
def test_diff_of_two_flashinfer_releases(cli, monkeypatch):
    from kernelsum.trees.zip import ZipTree

    read, real = [], ZipTree.chunks
    monkeypatch.setattr(ZipTree, "chunks", lambda tree, path: read.append(path) or real(tree, path))
    wheels = inputs.wheel("flashinfer-cubin==0.4.0"), inputs.wheel(SMALL)
    result = json.loads(cli("diff", *wheels, "--format", "json").out)
    cubins = {
        kind: sum((item if isinstance(item, str) else item["to"]).endswith(".cubin") for item in result[kind])
        for kind in ("moved", "rebuilt", "removed", "added")
    }
    assert cubins == {"moved": 2444, "rebuilt": 317, "removed": 514, "added": 699}
    assert len(cli("diff", *wheels).out.splitlines()) < 24
    assert read and not any(path.endswith(".cubin") for path in read)


@pytest.mark.large
def test_flashinfer_0_6_13_lacks_960_files():
    tree, wheel = (kernelsum.verify(target) for target in (inputs.unpacked(BROKEN), inputs.wheel(BROKEN)))
    assert found(tree) == found(wheel) and {item.kind for item in tree.findings} == {"missing"}
    assert list(Counter(item.manifests for item in tree.findings).values()) == [320] * 3
    assert peak_bytes("verify", inputs.unpacked(BROKEN), "--allow", "missing:*/cute-dsl/*") < 150e6


@pytest.mark.large
@pytest.mark.parametrize("wheel", WHEELS, ids=" ".join)
def test_real_wheels_pass_in_little_memory(wheel):
    assert peak_bytes("verify", inputs.wheel(*wheel), says="OK:") < 150e6


@pytest.mark.large
@pytest.mark.parametrize("installer", ["pip install", "uv pip install"])
def test_cutlass_libraries_overwrite_each_other(tmp_path, installer):
    names = ["nvidia_cutlass_dsl_libs_base", "nvidia_cutlass_dsl_libs_cu13"]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    tool, *words = installer.split()
    python = ["--python", tmp_path / "bin/python"]
    for name in names:
        wheel = inputs.wheel(f"{name.replace('_', '-')}==4.5.0")
        command = [*python, *words] if tool == "pip" else [*words, *python]
        subprocess.run([sys.executable, "-m", tool, *command, "--no-deps", wheel], check=True)
    failing = [item for item in kernelsum.verify(tmp_path).findings if item.severity == "error"]
    assert len(failing) == 98
    assert all(item.cause == "overwritten" and names[1] in item.message for item in failing)
