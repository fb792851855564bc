"""The guide in docs/locks.md, on a real uv project: from its lock to a node's check."""

import os
import re
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelsum
from tests.baselines import kit
from tests.builders import PROJECT, errors, in_hex, put
from tests.manual import blocks, transcript
from tests.real.tools import require, run, uv

pytestmark = pytest.mark.download

BACKEND = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'


def git_dependency(folder):
    put(
        folder,
        {"pyproject.toml": f'[project]\nname = "gemm"\nversion = "1.0"\n{BACKEND}', "gemm.py": "M = 1\n"},
    )
    author = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*author, "commit", "-q", "-m", "Start"]):
        run("git", *words, cwd=folder)
    return f"gemm @ git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def guided(tmp_path_factory):
    """The project after the three steps of the guide, and what they printed."""
    for tool in ("git", "bash", "openssl", "sha256sum"):
        require(tool)
    root = tmp_path_factory.mktemp("fleet")
    # docopt has only an sdist.
    dependencies = ["protobuf", "docopt==0.6.2", git_dependency(root / "gemm")]
    python = "=={}.{}.*".format(*sys.version_info)
    table = (
        f'[project]\nname = "app"\nversion = "1.0"\nrequires-python = "{python}"\n'
        f'dependencies = {dependencies!r}\nscripts = {{app = "app:main"}}\n{BACKEND}'
    )
    app = put(
        root / "app", {"pyproject.toml": table, "src/app/__init__.py": "def main(): import docopt, gemm\n"}
    )
    uv("sync", "--python", sys.executable, "--compile-bytecode", cwd=app)
    guide = (PROJECT / "docs/locks.md").read_text()
    commands = []
    for _, block in blocks(guide[guide.index("## 1.") : guide.index("## When a node fails")], "console"):
        commands += [command for command, _ in transcript(block)]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return app, run("bash", "-euo", "pipefail", "-c", "\n".join(commands), cwd=app, PATH=path)


def node_options(app, env):
    return {"env": env, "manifest": app / "env.sums", "pin": in_hex((app / "env.sums").read_bytes())}


def test_the_guide(guided):
    app, out = guided
    node = node_options(app, app / ".venv")
    assert [wheel.name.split("-")[0] for wheel in (app / "wheels").iterdir()] == ["protobuf"]
    assert set(re.findall(r"^  waived  \w+ (\w+)-", out, re.M)) == {"app", "docopt", "gemm"}
    assert f"  pin     {node['pin']}\n" in out
    kit.sha256sum_accepts(app / ".venv", app / "env.sums")
    report = kernelsum.verify(**node, strict=True)
    assert report.ok and report.bytecode_checked == 0 and ".pyc\n" in (app / "env.sums").read_text()
    run(app / ".venv/bin/app")
    assert errors(**node, strict=True) == []


def test_any_one_change_fails_the_node(guided, tmp_path):
    app, _ = guided
    env = shutil.copytree(app / ".venv", tmp_path / "env", symlinks=True)
    node = node_options(app, env)
    listed = {env / file.path for file in kernelsum.load_manifest(app / "env.sums").files}
    changes = []
    for path in kit.every_path(env):
        # A cache that only Python's later use has added is in no baseline, and has no execute bit to keep.
        if path.suffix != ".pyc" or path in listed:
            changes += [(path, change) for change in kit.changes_to(path)]

    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(changes))
    def check(choice):
        kit.assert_noticed(*choice, tmp_path / "spare", node)

    check()
    assert errors(**node) == []
