import os
import subprocess
import sys

import pytest

from kernelsum.bytecode import child, interpreters
from tests.builders import TAG, compiled, put
from tests.verification.bytecode_kit import ONE_GOOD_CACHE, check, problems

TEST = "def test_it():\n    assert 'genuine' in ['genuine']\n"


def rewritten(root, *options):
    """The cache that pytest itself writes."""
    put(root, {"test_it.py": TEST})
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-m", "pytest", "-q", *options], cwd=root, env=env, check=True)
    (cache,) = root.glob("__pycache__/*pytest*")
    return cache


@pytest.mark.parametrize("options", [(), ("-o", "enable_assertion_pass_hook=true")])
def test_untouched_and_altered(tmp_path, options):
    cache = rewritten(tmp_path, *options)
    assert check(tmp_path) == ONE_GOOD_CACHE
    assert child.check(cache.read_bytes(), TEST.encode(), "moved.py", 0, pytest.__version__) == "same"
    assert child.check(cache.read_bytes(), TEST.encode(), "moved.py", 0, "7.0.0") == "no-pytest"
    cache.write_bytes(cache.read_bytes().replace(b"genuine", b"changed"))
    assert problems(check(tmp_path)) == [f"bytecode __pycache__/{cache.name}"]
    put(tmp_path, {"test_it.py": f"{TEST}# Edited since.\n"})
    assert problems(check(tmp_path)) == []


def test_other_versions_are_one_gap(tmp_path):
    data = compiled(put(tmp_path, {"m.py": "X = 1"}) / "m.py").read_bytes()
    # What would be the size is already code in the older header.
    caches = {"7.0.0": data, "6.1.2": data[:12] + b"\xff" * 8}
    put(tmp_path, {f"__pycache__/m.{TAG}-pytest-{version}.pyc": data for version, data in caches.items()})
    first, second = check(tmp_path).uncovered
    assert (
        first._replace(path="") == second._replace(path="")
        and first.kind_if_anchored == "unverified"
        and "pytest 6.1.2 or 7.0.0" in first.message
    )


@pytest.mark.parametrize("place", ["target", "working folder", "relative"])
def test_pytest_is_not_taken_from(tmp_path, monkeypatch, place):
    root = put(tmp_path / "target", {"a": ""})
    rewritten(root)
    folder = tmp_path / place
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    put(folder, {"_pytest/__init__.py": trap, "pytest-1.dist-info/METADATA": "Name: pytest\nVersion: 1"})
    monkeypatch.chdir(folder if place == "working folder" else tmp_path)
    monkeypatch.setattr(sys, "path", [place if place == "relative" else str(folder), *sys.path])
    assert check(root) == ONE_GOOD_CACHE and not (tmp_path / "ran").exists()


def test_the_environment_that_kernelsum_runs_from_may_be_the_target():
    assert interpreters.find_own_pytest([sys.prefix]).version == pytest.__version__


def test_a_pytest_that_the_child_cannot_import(tmp_path, monkeypatch):
    cache = rewritten(tmp_path)
    monkeypatch.setattr(interpreters, "find_own_pytest", lambda _: interpreters.OwnPytest(pytest.__version__))
    assert problems(check(tmp_path)) == [f"gap __pycache__/{cache.name}"]
