"""Environments that each tool really makes pass, fresh and after use, whichever Python kernelsum runs on."""

import subprocess
import sys

import pytest

import kernelsum
from benchmarks import inputs
from tests.builders import PROJECT, distribution, found, in_hex, only, put
from tests.real.tools import conda_forge, project, run, tool, uv

MINOR = "{}.{}".format(*sys.version_info)
STRICT = ["pip", "uv", "virtualenv", "poetry", "pdm"]
QUICK = [*STRICT, "virtualenv-linked", "pdm-cached"]
# What a library does on import and on its first call.
JIT = "import numba\n@numba.njit(cache=True)\ndef double(x):\n    return 2 * x\ndouble(1)\n"


def make(maker, folder, *packages):
    env, python = folder / ".venv", folder / ".venv/bin/python"
    folder.mkdir(exist_ok=True)
    if maker == "micromamba":
        return conda_forge(env, f"python={MINOR}", *packages)
    if maker == "pixi":
        run(tool("pixi"), "init", folder)
        run(tool("pixi"), "add", f"python={MINOR}", *packages, cwd=folder)
        return folder / ".pixi/envs/default"
    if maker == "uv":
        uv("sync", "--python", sys.executable, cwd=project(folder, *packages))
    elif maker == "poetry":
        run(
            tool("poetry"),
            "install",
            "-n",
            cwd=project(folder, *packages),
            POETRY_VIRTUALENVS_IN_PROJECT=1,
            POETRY_VIRTUALENVS_USE_POETRY_PYTHON=1,
        )
    elif maker.startswith("pdm"):
        run(tool("pdm"), "venv", "create", sys.executable, cwd=project(folder, *packages))
        run(tool("pdm"), "config", "--local", "install.cache", maker == "pdm-cached", cwd=folder)
        run(tool("pdm"), "install", cwd=folder, PDM_CACHE_DIR=folder / "cache")
    elif maker == "pip":
        run(sys.executable, "-m", "venv", "--without-pip", env)
        inputs.pip("--python", python, "install", *packages)
    else:
        linked = ["--symlink-app-data"] if maker == "virtualenv-linked" else []
        run(
            sys.executable,
            "-m",
            "virtualenv",
            "--no-periodic-update",
            "--app-data",
            folder / "data",
            *linked,
            env,
        )
        assert kernelsum.verify(env).ok
        run(python, "-m", "pip", "install", *packages)
    return env


@pytest.fixture(scope="module")
def other_pythons(tmp_path_factory):
    """The command, installed as a tool on another patch release and on another minor release."""
    commands = []
    for version in (f"{MINOR}.0", "3.15" if MINOR != "3.15" else "3.14"):
        prefix = conda_forge(tmp_path_factory.mktemp("tool") / "env", f"python={version}")
        uv("pip", "install", "--python", prefix / "bin/python", PROJECT)
        commands.append(prefix / "bin/kernelsum")
    return commands


@pytest.mark.download
@pytest.mark.parametrize("maker", QUICK)
def test_fresh_and_after_use(tmp_path, maker):
    env = make(maker, tmp_path, "pytest", "ninja")
    assert found(report := kernelsum.verify(env=env, strict=maker in STRICT)) == [] and report.ok
    put(tmp_path, {"test_it.py": "def test_it():\n    import ninja\n"})
    run(env / "bin/python", "-m", "pytest", "test_it.py", cwd=tmp_path)
    report = kernelsum.verify(env=env)
    assert report.ok and report.bytecode_checked > 50


@pytest.mark.large
@pytest.mark.parametrize("maker", [*QUICK, "micromamba", "pixi"])
def test_after_numba_and_on_other_pythons(tmp_path, maker, other_pythons):
    env = make(maker, tmp_path, "pytest", "numba")
    assert kernelsum.verify(env=env).ok
    site = next(env.glob(f"lib/python{MINOR}*/site-packages"))
    put(site, distribution({"jit.py": JIT.encode()}, "jit"))
    put(tmp_path, {"test_it.py": "def test_it():\n    import jit\n"})
    run(env / "bin/python", "-m", "pytest", "test_it.py", cwd=tmp_path)
    report = kernelsum.verify(env=env)
    assert report.ok and any("numba" in item.message for item in report.findings)
    for command in other_pythons:
        # With no other interpreter on offer.
        alone = {"PATH": "/nonexistent", "HOME": str(tmp_path)}
        done = subprocess.run([command, "verify", "--env", env], env=alone, capture_output=True, text=True)
        assert done.returncode == 0 and len(done.stdout.splitlines()) < 40, done.stdout


@pytest.mark.large
def test_what_flashinfer_never_shipped_is_waived_alone(tmp_path):
    uv("venv", "--python", sys.executable, tmp_path)
    uv("pip", "install", "--python", tmp_path / "bin/python", "--no-deps", inputs.wheel(inputs.FLASHINFER))
    report = kernelsum.verify(env=tmp_path, allow="never-shipped")
    assert report.ok and len(report.findings) == 960
    (cubin := min(tmp_path.rglob("*.cubin"))).unlink()
    (error,) = found(kernelsum.verify(env=tmp_path, allow="never-shipped"))
    assert error.startswith("missing ") and error.endswith(cubin.name)


@pytest.mark.download
@pytest.mark.parametrize("maker", ["pip", "uv", "poetry", "pdm"])
def test_protobuf_and_real_scripts_under_a_lock(tmp_path, maker):
    env = make(maker, tmp_path / "my project", "protobuf", "dill", "pygments")
    pinned = [path.stem.replace("-", "==") for path in env.glob("lib/*/site-packages/*.dist-info")]
    inputs.pip("download", "--no-deps", "--dest", tmp_path / "wheels", *pinned)
    lines = []
    for wheel in (tmp_path / "wheels").iterdir():
        name, version = wheel.name.split("-")[:2]
        lines.append(f"{name}=={version} --hash=sha256:{in_hex(wheel.read_bytes())}\n")
    put(tmp_path, {"lock.txt": "".join(lines)})
    assert kernelsum.verify(env=env, lock=tmp_path / "lock.txt", wheels=tmp_path / "wheels").findings == ()


@pytest.mark.large
def test_conda_pack(tmp_path):
    made = conda_forge(tmp_path / "made", f"python={MINOR}", "pip")
    run(made / "bin/python", "-m", "pip", "install", "dill", "pygments")
    run(tool("conda-pack"), "--quiet", "--prefix", made, "--output", tmp_path / "env.tar")
    (moved := tmp_path / "moved").mkdir()
    run("tar", "-xf", tmp_path / "env.tar", "-C", moved)
    run(moved / "bin/python", moved / "bin/conda-unpack")
    assert found(kernelsum.verify(env=moved, bytecode="skip")) == []
    report = kernelsum.verify(env=moved.rename(tmp_path / "again"), bytecode="skip")
    assert found(report) == ["modified ."] and "was moved" in only(report, "modified").message
