"""What loaders and installers refuse though it is intact, and signatures beside a variant's folder."""

import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from kernels._rust import Digest, Metadata

import kernelsum
from tests.builders import (
    FIXTURES,
    PAYLOAD,
    TAG,
    archive,
    compiled,
    errors,
    found,
    kernel_variant,
    only,
    put,
    record_text,
)

SECRET = Ed25519PrivateKey.generate()
KEY = SECRET.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
BUILDER = {"kernel-builder": {"version": "1"}}
BOTH_SPELLINGS = {"sha": "a" * 40, "commit": "a" * 40, "dirty": False}


def loader_accepts(variant):
    try:
        digest = Metadata.read_from_file(variant / "metadata.json").digest
        digest.validate(Digest.hash_variant(digest.algorithm, variant))
    except Exception:
        return False
    return True


def adding(name, content="x"):
    return lambda root: put(root, {name: content})


def listing(name):
    return lambda root: kernel_variant(root, {**PAYLOAD, name: b"x"})


def with_keys(**keys):
    return lambda root: kernel_variant(root, **keys)


def respelling(old, new):
    return lambda root: put(
        root, {"metadata.json": (root / "metadata.json").read_text().replace(old, new, 1)}
    )


def linking_a_folder(root):
    (root / "tuned").symlink_to(shutil.move(root / "tuned", root.parent))


@pytest.mark.parametrize(
    ("change", "culprit"),
    [
        (adding("metadata.json.sigstore"), None),
        (lambda root: compiled(root / "__init__.py"), None),
        (listing("sub/metadata.json.sigstore"), None),
        (with_keys(provenance={**BUILDER, "kernel": {"commit": "a" * 64, "dirty": False}}), None),
        (lambda root: (root / ".cache/huggingface").mkdir(parents=True), None),
        (adding("metadata.json.sig"), "metadata.json.sig"),
        (adding("metadata.json.sigstore.json"), "metadata.json.sigstore.json"),
        (adding("relu.so.lock", ""), "relu.so.lock"),
        (adding(".git"), ".git"),
        (adding(".git/HEAD"), ".git"),
        (adding(".cache/huggingface/x"), ".cache/huggingface"),
        (listing("sourceless.pyc"), "sourceless.pyc"),
        (listing(f"__pycache__/a.{TAG}.pyc"), f"__pycache__/a.{TAG}.pyc"),
        (listing("metadata.json.sigstore"), "metadata.json.sigstore"),
        (linking_a_folder, "tuned"),
        (respelling("{", "\ufeff{"), "metadata.json"),
        (respelling('"sha256"', '"SHA256"'), "metadata.json"),
        (respelling('"license"', '"licence"'), "metadata.json"),
        (with_keys(name="Relu"), "metadata.json"),
        (with_keys(version="1"), "metadata.json"),
        (with_keys(version=-1), "metadata.json"),
        (with_keys(**{"python-depends": [1]}), "metadata.json"),
        (with_keys(provenance={"kernel-builder": {"version": "1", "sha": "a" * 7}}), "metadata.json"),
        (with_keys(provenance={**BUILDER, "kernel": BOTH_SPELLINGS}), "metadata.json"),
        (with_keys(backend={}), "metadata.json"),
        (with_keys(**{"build-layout": "tar"}), "metadata.json"),
        (with_keys(provenance={"kernel": {"sha": "a" * 40, "dirty": False}}), "metadata.json"),
        (with_keys(provenance={**BUILDER, "kernel": {"sha": "a" * 7, "dirty": False}}), "metadata.json"),
    ],
)
def test_nonstandard_is_what_the_real_loader_refuses(tmp_path, change, culprit):
    root = kernel_variant(tmp_path / "torch-cuda")
    change(root)
    report = kernelsum.verify(root)
    assert loader_accepts(root) == (culprit is None)
    assert report.ok and found(report, "warning") == ([f"nonstandard {culprit}"] if culprit else [])


def test_metadata_for_other_programs_is_not_held_to_the_loader(tmp_path):
    shaders = put(
        shutil.copytree(FIXTURES / "kernel/build/webgpu", tmp_path / "a"), {"metadata.json.sig": ""}
    )
    cubins = kernel_variant(tmp_path / "b", {"gemm.cubin": b"1"}, license=None)
    assert kernelsum.verify([shaders, cubins], strict=True).ok
    assert all(map(loader_accepts, (FIXTURES / "kernel/build").glob("torch-*")))


def test_a_signature_that_an_outer_list_covers_still_stops_the_loader(tmp_path):
    put(kernel_variant(tmp_path / "build/torch-cuda"), {"metadata.json.sig": "x"})
    kernelsum.create_manifest(tmp_path)
    finding = only(kernelsum.verify(tmp_path), "nonstandard")
    assert finding.path == "build/torch-cuda/metadata.json.sig" and "as torch-cuda.sig" in finding.message


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize("named", ["", "build", "build/torch-cuda/", "build/torch-cuda/metadata.json"])
def test_a_signature_beside_the_folder_is_found_and_needs_no_listing(tmp_path, named, is_link):
    root = tmp_path / "relu"
    variant = kernel_variant(root / "build/torch-cuda")
    if is_link:
        variant.symlink_to(shutil.move(variant, tmp_path / "store"))
    location = f"{root}/{named}"
    assert "torch-cuda.sig beside" in only(kernelsum.verify(location, key=KEY), "untrusted").message
    put(root, {"build/torch-cuda.sig": SECRET.sign((variant / "metadata.json").read_bytes())})
    assert kernelsum.verify(location, key=KEY, strict=True).ok and kernelsum.verify(location, strict=True).ok
    kernel_variant(variant, {**PAYLOAD, "relu.so": b"other"})
    assert "torch-cuda.sig" in only(kernelsum.verify(location, key=KEY), "untrusted").message


def test_a_name_beside_the_folder_cannot_hide_code_or_sign_another_variant(tmp_path):
    variant = kernel_variant(tmp_path / "torch-cuda")
    put(tmp_path, {"torch-cpu.sig": SECRET.sign((variant / "metadata.json").read_bytes())})
    put(tmp_path, {"torch-cuda.sig/__init__.py": "1"})
    assert errors(tmp_path) == ["unlisted torch-cpu.sig", "unlisted torch-cuda.sig/__init__.py"]
    assert errors(variant, key=KEY) == ["untrusted metadata.json"]


@pytest.mark.parametrize("named", ["build", "build/torch-cuda"])
def test_an_update_names_the_signature_beside_the_folder(tmp_path, named):
    variant = put(kernel_variant(tmp_path / "build/torch-cuda"), {"relu.so": "1", "../torch-cuda.sig": "x"})
    with pytest.warns(UserWarning, match="torch-cuda.sig no longer"):
        kernelsum.create_manifest(tmp_path / named, update=True)
    assert json.loads((variant / "metadata.json").read_bytes())["digest"]["files"].keys() == PAYLOAD.keys()


@pytest.mark.parametrize(
    ("named", "inside", "is_other"),
    [
        ("relu-2.0", "relu-1.0", True),
        ("gelu-1.0", "relu-1.0", True),
        ("relu-1.0+cu118", "relu-1.0+cu128", True),
        ("relu-1.0", "relu-1.0+cu128", True),
        ("relu-latest", "relu-1.0", True),
        ("Flash.Attn-1.0.0", "flash_attn-1.0", False),
        ("flash_attn-1.0RC1", "flash-attn-1.0rc1", False),
        ("relu-1.0_cu128", "relu-1.0+cu128", False),
        ("relu-1.0%2Bcu128", "relu-1.0+cu128", False),
        ("relu-1.0+cu12torch2.5", "relu-1.0", False),
        ("relu-1.0-7", "relu-1.0", False),
        ("renamed", "relu-1.0", False),
    ],
)
def test_a_wheel_that_is_named_for_something_else(tmp_path, named, inside, is_other):
    info = f"{inside}.dist-info"
    members = {**PAYLOAD, f"{info}/RECORD": record_text(PAYLOAD, info)}
    report = kernelsum.verify(archive(tmp_path, members, f"{named}-py3-none-any.whl"))
    assert report.ok and found(report, "warning") == (["nonstandard ."] if is_other else [])
