"""Images that umoci, skopeo and buildah made, and packages that micromamba fetched."""

import json
import os
import shutil
import subprocess

import pytest

from benchmarks import inputs
from benchmarks.images import TAG, oci_image, offline, unpack
from kernelsum.trees import open_archive
from kernelsum.trees.folder import FolderTree
from tests.archives import ENGINE, faults, only_image, snapshot
from tests.builders import PAYLOAD, put


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {' and '.join(tools)}")


def unpacked(layout):
    root = layout.with_name("root")
    assert unpack(layout, root)
    return snapshot(only_image(root))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """An OCI folder of three layers, and what umoci unpacks from it."""
    folder = tmp_path_factory.mktemp("small")
    site = put(folder / "site", PAYLOAD | {"é" * 80: b"long"})
    (site / "link").symlink_to("/opt/site/relu.so")
    os.link(site / "relu.so", site / "copy.so")
    patch = put(folder / "patch", {"__init__.py": b"SCALE = 3\n"})
    layout = oci_image(folder / "oci", (site, "/opt/site"), (patch, "/opt/site"))
    step = ["--history.created_by", "RUN rm -r tuned"]
    offline(
        "umoci", "insert", "--rootless", "--image", f"{layout}:{TAG}", *step, "--whiteout", "/opt/site/tuned"
    )
    return layout, unpacked(layout)


@needs("umoci")
def test_umoci(small):
    layout, expected = small
    root = only_image(layout)
    assert snapshot(root) == expected and "opt/site/copy.so" in expected
    site = root.at("/opt/site")
    assert site.history("__init__.py") == "last written by layer 2 (COPY patch /opt/site)"
    assert site.history("tuned/M=1,N=8.json") == "removed by layer 3 (RUN rm -r tuned)"


@needs("umoci", "skopeo")
@pytest.mark.parametrize(
    "words",
    [
        ["docker-archive:{}:relu:1"],
        ["oci-archive:{}:relu"],
        ["--dest-compress-format=zstd", "--dest-compress", "oci:{}:relu"],
    ],
)
def test_skopeo(small, tmp_path, words):
    (layout, expected), copy = small, tmp_path / "copy"
    *options, destination = words
    offline(
        "skopeo", "--insecure-policy", "copy", "-q", *options, f"oci:{layout}:{TAG}", destination.format(copy)
    )
    assert snapshot(only_image(copy)) == expected


@needs("umoci", "buildah")
@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="buildah needs root or subordinate ids")
def test_buildah(tmp_path):
    def buildah(*words):
        store = ["--root", tmp_path / "store", "--runroot", tmp_path / "run", "--storage-driver", "vfs"]
        return offline("buildah", *store, *words).stdout.strip()

    first = buildah("from", "scratch")
    buildah("copy", first, put(tmp_path / "site", PAYLOAD), "/opt/site")
    second = buildah("from", "--pull-never", buildah("commit", "-q", first, "base"))
    shutil.rmtree(f"{buildah('mount', second)}/opt/site/tuned")
    buildah("commit", "-q", second, f"oci:{tmp_path}/oci:{TAG}")
    buildah("commit", "-q", "--format", "docker", second, f"docker-archive:{tmp_path}/saved.tar")
    expected = unpacked(tmp_path / "oci")
    for name in ("oci", "saved.tar"):
        root = only_image(tmp_path / name)
        assert snapshot(root) == expected
        assert root.history("opt/site/tuned").startswith("removed by layer 2")


@pytest.mark.download
@needs("umoci")
def test_real_kernels_read_the_same_in_place_as_unpacked(tmp_path):
    layers = [(inputs.unpacked(name), "/opt/site") for name in ("flashinfer-cubin==0.4.1", "triton==3.9.0")]
    expected = unpacked(layout := oci_image(tmp_path / "oci", *layers))
    assert snapshot(only_image(layout)) == expected and len(expected) > 7000


@pytest.mark.download
@needs("micromamba")
def test_every_package_of_a_micromamba_cache(tmp_path):
    command = ["micromamba", "create", "-qy", "-p", tmp_path / "env", "-c", "conda-forge", "python=3.12"]
    subprocess.run(command, env=os.environ | {"CONDA_PKGS_DIRS": str(tmp_path / "pkgs")}, check=True)
    packages = [*(tmp_path / "pkgs").rglob("*.conda"), *(tmp_path / "pkgs").rglob("*.tar.bz2")]
    assert len(packages) > 10
    for path in packages:
        tree = open_archive(
            FolderTree(str(path.parent)), path.name, path.name, "info/paths.json".__eq__, ENGINE
        )
        rows = json.loads(tree.head("info/paths.json", 1 << 30))["paths"]
        listed = {row["_path"]: row["sha256"] for row in rows if row["path_type"] == "hardlink"}
        hashed = tree.measure(dict.fromkeys(listed, ("sha256",)), ENGINE).hashed
        assert {name: found.digests["sha256"].hex() for name, found in hashed.items()} == listed
        assert faults(tree) == []
