"""Images that umoci, skopeo and buildah made, and packages that micromamba fetched."""

import os
import shutil
import sys

import pytest

import kernelsum
from benchmarks import inputs
from benchmarks.images import TAG, oci_image, offline, unpack
from tests.archives import only_image, snapshot
from tests.builders import PAYLOAD, compiled, install, put, under
from tests.real.tools import conda_forge, run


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


def verdict(image):
    report = kernelsum.verify(image=image)
    findings = [(item.kind, item.path, item.cause, item.expected, item.actual) for item in report.findings]
    return findings, report.files_verified, report.bytecode_checked


def installed(folder, *requirements):
    """An environment to put into an image."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    for requirement in requirements:
        inputs.pip("--python", folder / "bin/python", "install", "--no-deps", inputs.wheel(requirement))
    return folder


@needs("umoci")
def test_findings_in_place_are_those_of_the_unpacked_image(tmp_path):
    site = install(tmp_path / "env", under("relu", PAYLOAD | {"ops.py": b"X = 1"}))
    compiled(site / "relu/__init__.py"), compiled(site / "relu/ops.py", "X = 2")
    patch = put(tmp_path / "patch", {"relu.so": "changed", "new.py": "1"})
    place = f"/opt/env/{site.relative_to(tmp_path / 'env')}/relu"
    layout = oci_image(tmp_path / "oci", (tmp_path / "env", "/opt/env"), (patch, place))
    assert unpack(layout, tmp_path / "root")
    assert verdict(layout) == verdict(tmp_path / "root") and verdict(layout)[1:] == (6, 2)
    assert [item[0] for item in verdict(layout)[0]] == ["bytecode", "unlisted", "modified"]
    assert "layer 2 (COPY patch" in kernelsum.verify(image=layout).findings[-1].message


@pytest.mark.large
@needs("umoci", "skopeo", "buildah")
def test_real_kernels_give_the_same_findings_in_place_as_unpacked(tmp_path):
    env = installed(tmp_path / "env", "flashinfer-cubin==0.4.1", "triton==3.9.0")
    next(env.rglob("*.cubin")).write_bytes(b"changed")
    next(env.rglob("triton/backends/nvidia/bin/ptxas")).unlink()
    layout = oci_image(tmp_path / "oci", (env, "/opt/env"))
    offline("skopeo", "copy", f"oci:{layout}:latest", f"docker-archive:{tmp_path}/docker.tar:app:1")
    offline(
        "skopeo",
        "copy",
        "--dest-compress-format=zstd",
        f"oci:{layout}:latest",
        f"oci-archive:{tmp_path}/zstd.tar",
    )
    buildah = ["buildah", "--storage-driver=vfs", f"--root={tmp_path}/store", f"--runroot={tmp_path}/run"]
    container = offline(*buildah, "from", "scratch").stdout.strip()
    offline(*buildah, "copy", container, env, "/opt/env")
    offline(*buildah, "commit", container, f"oci-archive:{tmp_path}/buildah.tar")
    assert unpack(layout, tmp_path / "root")
    expected = verdict(tmp_path / "root")
    assert (
        [item[0] for item in expected[0]] == ["modified", "missing"]
        and expected[1] > 7000
        and expected[2] > 100
    )
    assert [verdict(tmp_path / name) for name in ("oci", "docker.tar", "zstd.tar", "buildah.tar")] == [
        expected
    ] * 4


@pytest.mark.large
@needs("umoci")
def test_an_image_with_both_cutlass_libraries(tmp_path):
    base, cu13 = (f"nvidia-cutlass-dsl-libs-{name}==4.5.0" for name in ("base", "cu13"))
    layers = [(installed(tmp_path / name, wheel), "/opt/env") for name, wheel in (("a", base), ("b", cu13))]
    report = kernelsum.verify(image=oci_image(tmp_path / "oci", *layers), bytecode="skip")
    assert [item.cause for item in report.findings] == ["overwritten"] * 98
    back = next((tmp_path / "a").glob("lib/*/site-packages")) / report.findings[0].path
    patch = put(tmp_path / "patch", {back.relative_to(tmp_path / "a"): back.read_bytes()})
    report = kernelsum.verify(
        image=oci_image(tmp_path / "mix", *layers, (patch, "/opt/env")), bytecode="skip"
    )
    assert [item.cause for item in report.findings] == ["mixed"] * 98


@pytest.mark.download
def test_every_package_of_a_micromamba_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(tmp_path / "pkgs"))
    conda_forge(tmp_path / "env", "python=3.12", "numpy")
    archives = [*(tmp_path / "pkgs").rglob("*.conda"), *(tmp_path / "pkgs").rglob("*.tar.bz2")]
    folders = [path.parents[1] for path in (tmp_path / "pkgs").rglob("info/paths.json")]
    assert len(archives) == len(folders) > 25
    reports = [kernelsum.verify(path, strict=True) for path in (*archives, *folders)]
    assert [str(report) for report in reports if not report.ok] == []
