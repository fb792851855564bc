"""Real tools, fetched once into the download store."""

import os
import shutil
import subprocess
import sys

import pytest

from benchmarks import inputs

# PDM does not start with the newest releases of all that it needs.
_REQUIREMENTS = {"pdm": "pdm[locked]", "pip-compile": "pip-tools"}


def require(tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")


def clean_environment(**extra):
    """Without what would make a tool take the tests' own environment for the one to fill."""
    dropped = ("PYTHON", "COVERAGE", "COV_", "PYTEST", "VIRTUAL_ENV", "CONDA_PREFIX")
    return {k: v for k, v in os.environ.items() if not k.startswith(dropped)} | {
        k: str(v) for k, v in extra.items()
    }


def run(*words, cwd=None, **variables):
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, env=clean_environment(**variables), capture_output=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-2000:]
    return done.stdout.decode()


def uv(*words, **how):
    return run(sys.executable, "-m", "uv", *words, **how)


def conda_forge(prefix, *packages):
    require("micromamba")
    run("micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *packages)
    return prefix


@inputs.stored
def program(folder, name):
    """One that needs nothing else of its prefix."""
    shutil.copy(conda_forge(folder / "env", name) / "bin" / name, folder)
    shutil.rmtree(folder / "env")


@inputs.stored
def python_tool(folder, name, version):
    uv("venv", "--relocatable", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder / "bin/python", _REQUIREMENTS.get(name, name))


def tool(name):
    if name == "pixi":
        return program(name) / name
    return python_tool(name, "{}.{}".format(*sys.version_info)) / "bin" / name


def project(folder, *requirements):
    """A pyproject.toml that uv, Poetry and PDM all take."""
    folder.mkdir(exist_ok=True)
    python = "=={}.{}.*".format(*sys.version_info)
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = "{python}"\n'
        f"dependencies = {list(requirements)!r}\n"
        "[tool.poetry]\npackage-mode = false\n[tool.pdm]\ndistribution = false\n"
    )
    return folder
