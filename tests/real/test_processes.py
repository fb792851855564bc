"""`--pid` on processes that use real packages."""

import json
import sys

import pytest

import kernelsum
from benchmarks import inputs
from tests.builders import only
from tests.processes import needs_proc, ordinary_user, own_mounts, serving
from tests.real.tools import run

pytestmark = [pytest.mark.download, needs_proc]

IMPORTS = "import numpy.linalg, numpy.random, kiwisolver"
LOAD_CUDART = "import ctypes; ctypes.CDLL('libcudart.so.12')"


def environment(prefix, python, *requirements):
    run(python, "-m", "venv", "--without-pip", prefix)
    inputs.pip("--python", prefix / "bin/python", "install", "--no-compile", *requirements)
    return prefix / "bin/python"


def installed_libraries(report):
    return " ".join(file.path for file in report.mapped_files if file.status == "installed")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("env"), sys.executable, "numpy", "kiwisolver")


@pytest.mark.parametrize("has_own_mounts", [False, True])
def test_real_extensions(python, has_own_mounts):
    wrapper = own_mounts() if has_own_mounts else []
    with serving(code=IMPORTS, python=[*wrapper, python]) as pid:
        report = kernelsum.verify(pid=pid, strict=True)
    assert report.ok, report
    assert "_multiarray_umath" in installed_libraries(report) and "kiwisolver" in installed_libraries(report)


def test_real_extensions_as_an_ordinary_user():
    with ordinary_user() as account:
        python = environment(account.folder / "env", account.python, "numpy", "kiwisolver")
        with serving(code=IMPORTS, python=[python], user=account.user) as pid:
            done = account.verify("--pid", pid, "--strict")
    assert done.returncode == 0, done
    assert "_multiarray_umath" in json.dumps(json.loads(done.stdout)["mapped_files"])


def test_pip_changes_the_version_under_a_process(tmp_path):
    python = environment(tmp_path, sys.executable, "kiwisolver==1.4.9")
    with serving(code="import kiwisolver", python=[python]) as pid:
        inputs.pip("--python", python, "install", "--no-compile", "kiwisolver>1.4.9")
        finding = only(kernelsum.verify(pid=pid), "modified")
    assert finding.cause == "replaced" and finding.path.startswith("kiwisolver/_cext")


@pytest.mark.parametrize("is_installed", [False, True])
def test_an_older_cudart_on_the_library_path(tmp_path, is_installed):
    python = environment(tmp_path / "env", sys.executable, "nvidia-cuda-runtime-cu12==12.9.79")
    requirement = "nvidia-cuda-runtime-cu12==12.1.105"
    if is_installed:
        inputs.pip("install", "--no-compile", "--target", tmp_path / "old", requirement)
        folder = tmp_path / "old/nvidia/cuda_runtime/lib"
    else:
        folder = inputs.unpacked(requirement) / "nvidia/cuda_runtime/lib"
    (own_folder,) = tmp_path.glob("env/lib/*/site-packages/nvidia/cuda_runtime/lib")
    with serving(code=LOAD_CUDART, python=[python], LD_LIBRARY_PATH=f"{own_folder}:{folder}") as pid:
        assert kernelsum.verify(pid=pid, strict=True).ok
    with serving(code=LOAD_CUDART, python=[python], LD_LIBRARY_PATH=f"{folder}:{own_folder}") as pid:
        finding = only(kernelsum.verify(pid=pid), "modified")
    assert (finding.path, finding.cause) == ("nvidia/cuda_runtime/lib/libcudart.so.12", "shadowed")
    assert f"{folder}/libcudart.so.12" in finding.message
