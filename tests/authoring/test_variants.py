"""`create --as kernel-builder` on repositories, checked against the real `kernels` loader."""

import json
import re

import pytest
from kernels._rust import Metadata

import kernelsum
from tests.builders import errors, install, kernel_variant, listed_folder, put
from tests.kernels_loader import run_with_kernels

COMMIT = "5d41c2a9e07b36f8a1c4d2e9b0f7a6358c1d9e42"
BACKENDS = {
    "torch-cpu": "cpu",
    "torch-npu": "cann",
    "torch29-cxx11-cu128-x86_64-linux": "cuda",
    "torch-2.11-rocm-7.2-x86_64-linux": "rocm",
    "torch-stable-abi29-xpu20252-x86_64-linux": "xpu",
    "torch-neuron": "neuron",
}


def repository(folder, variants=("torch-cpu",)):
    code = f"NAME = {folder.name!r}\n"
    return put(folder, {"README.md": "", **{f"build/{variant}/__init__.py": code for variant in variants}})


def metadata(variant):
    return json.loads((variant / "metadata.json").read_bytes())


@pytest.mark.parametrize("named", ["", "build", "build/", *(f"build/{variant}" for variant in BACKENDS)])
def test_the_name_is_the_repositorys(tmp_path, monkeypatch, named):
    root = repository(tmp_path / "Flash_CUDA.attn", BACKENDS)
    monkeypatch.chdir(root)
    kernelsum.create_manifest(named or ".", "kernel-builder")
    variants = [path.parent for path in root.rglob("metadata.json")]
    assert len(variants) == (len(BACKENDS) if named.strip("/") in ("", "build") else 1)
    for variant in variants:
        document, backend = metadata(variant), BACKENDS[variant.name]
        assert (document["name"], document["backend"]) == ("flash-cuda-attn", {"type": backend})
        assert re.fullmatch(f"_flash_cuda_attn_{backend}_[0-9a-f]{{12}}", document["id"])
        assert kernelsum.verify(variant, strict=True).ok


@pytest.mark.parametrize(
    ("files", "written"),
    [
        (["__init__.py", "build/helpers/x.py"], [""]),
        (["__init__.py", "build/torch-cpu/__init__.py"], ["build/torch-cpu"]),
        (["torch-cpu/a", "torch-cuda/a", "torch-ext/a"], ["torch-cpu", "torch-cuda"]),
        (["result/webgpu/a"], ["result/webgpu"]),
        (["relu/__init__.py"], [""]),
    ],
)
def test_which_folders_are_variants(tmp_path, files, written):
    root = put(tmp_path / "torch-relu", dict.fromkeys(files, ""))
    assert kernelsum.create_manifest(root, "kernel-builder").name == "torch-relu"
    assert sorted(root.rglob("metadata.json")) == [root / folder / "metadata.json" for folder in written]


def test_two_cpu_kernels_and_an_updated_one_all_load(tmp_path):
    for name in ("relu", "gelu", "copy/relu"):
        kernelsum.create_manifest(repository(tmp_path / name) / "build", "kernel-builder", commit=COMMIT)
    put(tmp_path, {"copy/relu/build/torch-cpu/__init__.py": "NAME = 'tuned'"})
    kernelsum.create_manifest(tmp_path / "copy/relu", update=True)
    code = "print([get_local_kernel(Path(path), backend='cpu').NAME for path in sys.argv[1:]])"
    variants = [tmp_path / name / "build/torch-cpu" for name in ("relu", "gelu", "copy/relu")]
    assert run_with_kernels(code, *variants) == "['relu', 'gelu', 'tuned']\n"


def test_an_id_follows_the_content_only_if_it_was_made_from_it(tmp_path, cli):
    ours = repository(tmp_path / "relu") / "build/torch-cpu"
    theirs = kernel_variant(tmp_path / "relu/build/torch-cuda", id="_relu_cuda_d45adda")
    assert cli("create", ours.parent, "--as", "kernel-builder").status == 2
    assert not (ours / "metadata.json").exists()
    assert cli("create", ours.parent, "--as", "kernel-builder", "--update").status == 0
    first_id = metadata(ours)["id"]

    put(ours, {"new.so": "1"}), put(theirs, {"new.so": "1"})
    out = cli("create", ours.parent, "--update").out
    assert re.findall("id +(.*)", out) == [metadata(ours)["id"]] != [first_id]
    assert metadata(theirs)["id"] == "_relu_cuda_d45adda"
    (ours / "new.so").unlink()
    cli("create", ours, "--update")
    assert metadata(ours)["id"] == first_id
    # In the zip layout, the loader finds the code by the id.
    cli("create", put(ours, {f"{first_id}.zip": "1"}), "--update")
    assert metadata(ours)["id"] == first_id


def test_a_commit_is_recorded_in_metadata_that_is_otherwise_unchanged(tmp_path):
    provenance = {"kernel-builder": {"version": "1"}, "kernel": {"commit": "b" * 40, "dirty": True}}
    put(kernel_variant(tmp_path, provenance=provenance), {"metadata.json.sigstore": "x"})
    with pytest.warns(UserWarning, match="sigstore"):
        kernelsum.create_manifest(tmp_path, update=True, commit=COMMIT.upper())
    recorded = Metadata.read_from_file(tmp_path / "metadata.json").provenance
    assert (str(recorded.kernel.commit), recorded.dirty, recorded.kernel_builder.version) == (
        COMMIT,
        True,
        "1",
    )
    with pytest.raises(kernelsum.UsageError, match="full commit hash"):
        kernelsum.create_manifest(tmp_path, update=True, commit=COMMIT[:7])


def test_a_repositorys_environment_is_left_alone(tmp_path):
    root = repository(tmp_path / "relu")
    stale = put(listed_folder(install(root / ".venv") / "other"), {"relu.so": "1"}) / "checksums.txt"
    before = stale.read_bytes()
    for format_name in ("kernel-builder", None):
        kernelsum.create_manifest(root, format_name, update=True)
    assert stale.read_bytes() == before and errors(root / "build") == []


def test_a_list_above_the_variants_must_be_refreshed_too(tmp_path):
    root = repository(tmp_path / "relu")
    kernelsum.create_manifest(root)
    with pytest.raises(kernelsum.UsageError, match="would have to list"):
        kernelsum.create_manifest(root, "kernel-builder")
    kernelsum.create_manifest(root, "kernel-builder", update=True)
    assert kernelsum.verify(root, strict=True).ok


@pytest.mark.parametrize(("real", "link"), [("torch-cpu", "torch-cuda"), ("torch-cuda", "torch-cpu")])
def test_a_linked_variant_does_not_change_the_backend_of_the_real_one(tmp_path, real, link):
    root = put(tmp_path / "relu", {f"build/{real}/__init__.py": ""})
    (root / "build" / link).symlink_to(real)
    kernelsum.create_manifest(root, "kernel-builder")
    assert metadata(root / "build" / real)["backend"] == {"type": real.removeprefix("torch-")}
