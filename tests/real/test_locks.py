"""Locks that each tool really writes hold the environments that they describe."""

import sys

import pytest

import kernelsum
from benchmarks import inputs
from tests.builders import found, in_urlsafe
from tests.real.test_environments import make
from tests.real.tools import project, run, tool, uv

ALL = ["numpy", "ninja", "triton", "nvidia-nvtx-cu12", "wheel"]


def by_uv(folder, packages, name):
    env = make("uv", folder, *packages)
    if name != "uv.lock":
        uv("export", "--output-file", name, cwd=folder)
    return env, folder / name


def by_pip(folder, packages, name):
    env = folder / ".venv"
    run(sys.executable, "-m", "venv", "--without-pip", env)
    if name == "pylock.toml":
        run(tool("pip"), "lock", *packages, "--output", name, cwd=folder)
        run(tool("pip"), "--python", env / "bin/python", "install", *packages)
    else:
        (folder / "requirements.in").write_text("\n".join(packages))
        run(tool("pip-compile"), "--generate-hashes", "--allow-unsafe", "--output-file", name, cwd=folder)
        inputs.pip("--python", env / "bin/python", "install", "--require-hashes", "-r", folder / name)
    return env, folder / name


def by_project_tool(folder, packages, name):
    # The pip that Poetry and Pipenv seed is in no lock.
    run(sys.executable, "-m", "venv", "--without-pip", folder / ".venv")
    if name == "Pipfile.lock":
        (folder / "Pipfile").write_text("[packages]\n")
        run(tool("pipenv"), "install", *packages, cwd=folder, PIPENV_VENV_IN_PROJECT=1)
    else:
        run(tool(name.partition(".")[0]), "install", cwd=project(folder, *packages))
    return folder / ".venv", folder / name


def hold(env, lock, folder):
    """Fill the folder of wheels as the report says to, then change a file and its row."""
    (wheels := folder / "wheels").mkdir()
    options = {"env": env, "lock": lock, "wheels": wheels, "strict": True}
    (step,) = kernelsum.verify(**options).repairs
    assert step.commands[0].startswith("kernelsum fetch ")
    run(sys.executable, "-m", *step.commands[0].split())
    report = kernelsum.verify(**options)
    assert report.ok, str(report)
    assert all(manifest.authenticated for manifest in report.manifests)
    source = next(env.glob("lib/*/site-packages/ninja/__init__.py"))
    record, old = next(source.parents[1].glob("ninja-*/RECORD")), source.read_bytes()
    new, rows = old.replace(b"import", b"impart", 1), record.read_text()
    # Not in place, since uv's files are links into its cache.
    source.unlink(), record.unlink(), source.write_bytes(new)
    record.write_text(rows.replace(in_urlsafe(old), in_urlsafe(new)))
    assert kernelsum.verify(env=env, bytecode="skip").ok
    assert found(kernelsum.verify(**options)) == ["modified ninja/__init__.py"]


@pytest.mark.download
@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml", "requirements.txt"])
def test_uv(tmp_path, name):
    hold(*by_uv(tmp_path, ALL, name), tmp_path)


@pytest.mark.large
@pytest.mark.parametrize(
    ("write", "name"),
    [
        (by_pip, "pylock.toml"),
        (by_pip, "requirements.txt"),
        (by_project_tool, "poetry.lock"),
        (by_project_tool, "pdm.lock"),
        (by_project_tool, "Pipfile.lock"),
    ],
)
def test_other_tools(tmp_path, write, name):
    hold(*write(tmp_path, ALL, name), tmp_path)


@pytest.mark.large
@pytest.mark.parametrize("name", ["pdm.lock", "Pipfile.lock"])
def test_a_pylock_with_groups_requires_its_default_packages(tmp_path, name):
    env, _ = by_project_tool(tmp_path, ["ninja", "einops"], name)
    if name == "pdm.lock":
        run(tool("pdm"), "export", "--format", "pylock", "--output", "pylock.toml", cwd=tmp_path)
    else:
        run(tool("pipenv"), "pylock", "--generate", cwd=tmp_path, PIPENV_VENV_IN_PROJECT=1)
    options = {"env": env, "lock": tmp_path / "pylock.toml", "wheels": tmp_path / "wheels"}
    report = kernelsum.fetch(**options)
    assert report.ok, str(report)
    assert found(kernelsum.verify(**options)) == []
    uv("pip", "uninstall", "--python", env / "bin/python", "einops")
    (error,) = found(kernelsum.verify(**options))
    assert error.startswith("missing einops-")


@pytest.mark.download
@pytest.mark.parametrize("maker", ["pip", "poetry", "virtualenv-linked", "pdm-cached"])
def test_environments_pass_strictly_against_their_wheels(tmp_path, maker):
    env = make(maker, tmp_path, "ninja", "wheel")
    names = ["{}=={}".format(*info.stem.split("-")) for info in env.glob("lib/*/site-packages/*.dist-info")]
    inputs.pip("download", "--no-deps", "--dest", tmp_path / "wheels", *names)
    report = kernelsum.verify(env=env, wheels=tmp_path / "wheels", strict=True)
    assert report.ok and report.files_verified > 50, str(report)
