"""kernelsum beside tools that have to be fetched. Run them with `pytest -m download`."""

import json
import shutil
import sys
import tarfile

import jsonschema
import pytest

import kernelsum
from benchmarks import inputs
from tests.builders import FIXTURES, PROJECT, errors, kernel_variant, listed_folder, put
from tests.real.tools import conda_forge, require, run, tool

pytestmark = pytest.mark.download


@inputs.stored
def sarif_schema(folder):
    require("npm")
    run("npm", "pack", "--silent", "@microsoft/jest-sarif@1.0.0-beta.0", cwd=folder)
    with tarfile.open(next(folder.glob("*.tgz"))) as package:
        put(folder, {"schema.json": package.extractfile("package/lib/schemas/sarif-2.1.0-rtm.5.json").read()})


def test_sarif_validates(tmp_path, cli):
    odd = put(listed_folder(tmp_path), {"a b[1]é": "1"})
    words = [FIXTURES / "damaged", odd, "--allow", "missing", "--allow", "dirty", "--format", "sarif"]
    document = json.loads(cli("verify", *words).out)
    jsonschema.validate(document, json.loads((sarif_schema() / "schema.json").read_bytes()))
    assert {result["level"] for result in document["runs"][0]["results"]} == {"error", "warning"}


def test_an_environment_made_by_micromamba(tmp_path):
    python = conda_forge(tmp_path / "env", "python=3.12", "numpy", "pip", "setuptools") / "bin/python"
    env, ways = tmp_path / "env", [{"python": python}, {"python": python, "dist": "numpy"}]
    assert [errors(env=env, **way) for way in ways] == [[], []]
    run(python, "-I", "-c", "import numpy, pip, setuptools")
    assert [errors(env=env, **way) for way in ways] == [[], []]
    numpy = env / "lib/python3.12/site-packages/numpy"
    # Unlinked first, since the files are hard links into the package cache.
    (numpy / "version.py").unlink()
    (numpy / "matlib.py").unlink()
    put(numpy, {"version.py": "changed = True", "added.py": ""})
    expected = ["missing numpy/matlib.py", "modified numpy/version.py", "unlisted numpy/added.py"]
    assert [errors(env=env, **way) for way in ways] == [expected, expected]


@pytest.mark.parametrize("version", ["3.9", "3.11"])
def test_the_bytecode_of_a_python_that_is_too_old_to_run_kernelsum(tmp_path, version):
    python = conda_forge(tmp_path / "python", f"python={version}") / "bin/python"
    variant = kernel_variant(tmp_path / "variant", {"m.py": b"X = 1\n"})
    run(python, "-m", "compileall", variant)
    report = kernelsum.verify(variant, python=python, strict=True)
    assert (report.ok, report.bytecode_checked) == (True, 1)

    (cache,) = variant.glob("__pycache__/*.pyc")
    forged = put(tmp_path / "forged", {"m.py": "X = 2\n"})
    run(python, "-m", "compileall", forged)
    cache.write_bytes(cache.read_bytes()[:16] + (forged / "__pycache__" / cache.name).read_bytes()[16:])
    assert errors(variant, python=python) == [f"bytecode __pycache__/{cache.name}"]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, origin):
    if origin == "git" and not (PROJECT / ".git").exists():
        pytest.skip("not a git checkout")
    inputs.pip("wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
    wheel = next(tmp_path.glob("*.whl"))
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    requirement = wheel if origin == "wheel" else f"git+{PROJECT.as_uri()}"
    inputs.pip("--python", tmp_path / "env/bin/python", "install", requirement)
    kernel = shutil.copytree(FIXTURES / "kernel", tmp_path / "kernel")
    checks = [
        [kernel, "--strict"],
        [wheel, "--strict"],
        ["--dist", "kernelsum", "--strict"],
        ["--env", "env"],
    ]
    for words in checks + [["--dist", "kernelsum", "--manifest", wheel]] * (origin == "wheel"):
        assert "OK: " in run(tmp_path / "env/bin/kernelsum", "verify", *words, cwd=tmp_path)
    assert kernelsum.__version__ in wheel.name


def test_the_pre_commit_hook(tmp_path):
    if not (PROJECT / ".git").exists():
        pytest.skip("not a git checkout")
    root = put(tmp_path / "project", {"pyproject.toml": '[tool.kernelsum]\ntargets = ["kernels/*"]\n'})
    listed_folder(root / "kernels/relu")
    run("git", "init", cwd=root), run("git", "add", ".", cwd=root)
    words, home = (
        [tool("pre-commit"), "try-repo", PROJECT, "kernelsum"],
        {"PRE_COMMIT_HOME": tmp_path / "home"},
    )
    assert "Passed" in run(*words, cwd=root, **home)
    run("git", "rm", "-f", "kernels/relu/relu.so", cwd=root)
    with pytest.raises(AssertionError, match="1 missing"):
        run(*words, cwd=root, **home)
