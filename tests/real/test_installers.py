"""Environments that pip, uv and virtualenv really make."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import kernelsum
from tests.builders import INFO, PAYLOAD, TAG, archive, compiled, distribution, errors, in_hex, under
from tests.real.tools import run

MEMBERS = {
    **under("relu", PAYLOAD),
    "relu/cli.py": b"def main():\n    return [n for n in (1, 2) if n in {1, 2.5, None}]\n",
    "relu-1.0.data/purelib/relu_extra.py": b"X = 1\n",
    "relu-1.0.data/scripts/relu-script": b"#!python\nprint('hello')\n",
    "relu-1.0.data/scripts/relu-flags": b"#!python -u\r\nprint('hello')\n",
    "relu-1.0.data/scripts/relu-crlf": b"#!python\r\nprint('hello')\r\n",
    "relu-1.0.data/scripts/relu-window": b"#!pythonw\nprint('hello')\n",
    "relu-1.0.data/scripts/relu-three": b"#!python3\nprint('hello')\n",
    "relu-1.0.data/scripts/relu-binary": b"\x7fELF",
    "relu-1.0.data/data/share/relu/notes.txt": b"notes\n",
    "relu-1.0.data/headers/relu.h": b"#pragma once\n",
    f"{INFO}/entry_points.txt": b"[console_scripts]\nrelu = relu.cli:main\n",
}
VENV = "venv --without-pip {env}"
PIP = "pip --python {env}/bin/python install --no-index {wheel}"
UV = "uv pip install --offline --no-index --python {env}/bin/python {wheel} --link-mode "
RECIPES = {
    "pip": [VENV, PIP],
    "pip-target": ["pip install --no-index --target {env} {wheel}"],
    "uv-hardlink": ["uv venv --offline --python {python} {env}", UV + "hardlink"],
    "uv-symlink": ["uv venv --offline --python {python} {env}", UV + "symlink"],
    "uv-relocatable": [
        "uv venv --offline --relocatable --python {python} {env}",
        UV + "copy --compile-bytecode",
    ],
    "uv-target": ["uv pip install --offline --no-index --python {python} --target {env} {wheel}"],
    "virtualenv": ["virtualenv --no-periodic-update --app-data {env}-data {env}", PIP],
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_untouched_passes_and_every_change_is_caught(tmp_path, recipe):
    env, wheel = tmp_path / "env", archive(tmp_path, distribution(MEMBERS))
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "COVERAGE"))}
    variables["UV_CACHE_DIR"] = str(tmp_path / "cache")
    for step in RECIPES[recipe]:
        words = [word.format(env=env, wheel=wheel, python=sys.executable) for word in step.split()]
        subprocess.run([sys.executable, "-m", *words], check=True, env=variables, cwd=tmp_path)
    site = next(env.glob("lib/*/site-packages"), env)
    ways = [{}, {"dist": "relu"}, {"dist": "relu", "manifest": wheel}]
    assert [errors(env=env, **way) for way in ways] == [[], [], []]

    python = env / "bin/python" if site != env else sys.executable
    subprocess.run([python, "-c", "import relu.cli, relu_extra"], check=True, env=variables, cwd=site)
    assert [errors(env=env, **way) for way in ways] == [[], [], []]
    assert kernelsum.verify(env).bytecode_checked >= 3

    compiled(site / "relu/cli.py", "def main(): pass")
    (site / "relu/relu.so").write_bytes(b"changed")
    (site / "relu/tuned/M=1,N=8.json").unlink()
    (site / "relu/added.py").touch()
    expected = [
        f"bytecode relu/__pycache__/cli.{TAG}.pyc",
        "missing relu/tuned/M=1,N=8.json",
        "modified relu/relu.so",
        "unlisted relu/added.py",
    ]
    assert [errors(env=env, **way) for way in ways] == [expected] * 3


ODD_PATHS = ["my env", "job@2,a=b/" + "x" * 130, "it's $é"]
ENCODED = {"relu-1.0.data/scripts/relu-latin": b"#!python\n# -*- coding: latin-1 -*-\nprint('\xe9')\n"}


@pytest.mark.parametrize("name", ODD_PATHS)
@pytest.mark.parametrize("recipe", ["pip", "uv-hardlink", "uv-relocatable", "installer", "copies"])
def test_launchers_and_scripts_under_odd_paths(tmp_path, recipe, name):
    env, wheel = tmp_path / name, archive(tmp_path, distribution(MEMBERS | ENCODED))
    recipes = {**RECIPES, "installer": [VENV], "copies": [f"{VENV} --copies", UV + "copy"]}
    for step in recipes[recipe]:
        words = [word.format(env=env, wheel=wheel, python=sys.executable) for word in step.split()]
        run(sys.executable, "-m", *words, UV_CACHE_DIR=tmp_path / "cache")
    if recipe == "installer":
        library = Path(pytest.importorskip("installer").__file__).parent.parent
        run(env / "bin/python", "-m", "installer", wheel, PYTHONPATH=library)
    assert kernelsum.verify(env=env, wheels=tmp_path, pin=in_hex(wheel.read_bytes())).findings == ()
