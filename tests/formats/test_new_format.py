"""A new format is one module and one line in the registry, even if its manifest lies below its root."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kernelsum
from tests.builders import PAYLOAD, in_hex, put

MANIFEST = "meta/toy/digests.toy"
TOY_MODULE = f"""
from kernelsum.core.manifest import FormatRules
from kernelsum.formats.builder import Builder
from kernelsum.formats.definition import ManifestFormat

RULES = FormatRules(may_nest=False, exhaustive="always")


def root_of(path):
    if f"/{{path}}".endswith("/{MANIFEST}"):
        return path.removesuffix("{MANIFEST}").removesuffix("/")
    return None


def parse(text, path):
    builder = Builder("toy", RULES)
    for number, line in enumerate(text.splitlines()[1:], 2):
        name, _, digest = line.partition(" -> ")
        builder.add(builder.clean_path(name), "sha256", digest, "hex", number)
    return builder.finish()


FORMAT = ManifestFormat(
    name="toy",
    rules=RULES,
    endings=(".toy",),
    root_of=root_of,
    recognises=lambda text: text.startswith("toy manifest"),
    parse=parse,
    top_paths=lambda names: ["{MANIFEST}"] if "meta" in names else [],
)
"""


@pytest.fixture(scope="module")
def run_with_toy(tmp_path_factory):
    """Run the command from a copy of the package to which the toy format was added."""
    site = tmp_path_factory.mktemp("site")
    formats = shutil.copytree(Path(kernelsum.__file__).parent, site / "kernelsum") / "formats"
    (formats / "toy.py").write_text(TOY_MODULE)
    registry = formats / "__init__.py"
    registered = "from kernelsum.formats import toy\n_REGISTRY = (\n    toy.FORMAT,"
    registry.write_text(registry.read_text().replace("_REGISTRY = (", registered))

    def run(folder, *arguments):
        command = [sys.executable, "-m", "kernelsum", *arguments]
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def package(tmp_path):
    rows = "".join(f"{name} -> {in_hex(data)}\n" for name, data in PAYLOAD.items())
    return put(tmp_path / "package", {**PAYLOAD, MANIFEST: f"toy manifest\n{rows}"})


@pytest.mark.parametrize(
    ("folder", "target"),
    [
        ("..", "package"),
        ("..", f"package/{MANIFEST}"),
        ("meta", "toy/digests.toy"),
        ("meta/toy", "digests.toy"),
    ],
)
def test_verify_finds_the_root(run_with_toy, package, folder, target):
    intact = run_with_toy(package / folder, "verify", "--strict", target)
    assert (intact.returncode, intact.stderr) == (0, "")
    assert "3 files verified" in intact.stdout

    put(package, {"__init__.py": "SCALE = 3\n", "added.py": ""})
    damaged = run_with_toy(package / folder, "verify", "--format", "json", target)
    findings = json.loads(damaged.stdout)["findings"]
    assert damaged.returncode == 1
    assert sorted((finding["kind"], finding["path"]) for finding in findings) == [
        ("modified", "__init__.py"),
        ("unlisted", "added.py"),
    ]


@pytest.mark.parametrize("target", [".", MANIFEST])
def test_show_finds_the_manifest(run_with_toy, package, target):
    shown = json.loads(run_with_toy(package, "show", "--as", "json", target).stdout)
    assert shown["format"] == "toy"
    assert {file["path"]: file["digest"] for file in shown["files"]} == {
        name: in_hex(data) for name, data in PAYLOAD.items()
    }
