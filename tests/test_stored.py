"""What any release wrote, or took as configuration, still opens whole."""

import json
import shutil

import pytest

import kernelsum
from tests.builders import PROJECT, errors, put

STORED = PROJECT / "tests/data/stored"


@pytest.mark.parametrize("name", ["report.json", "report-with-repairs.json"])
def test_a_report(name):
    stored = json.loads((STORED / name).read_bytes())
    report = kernelsum.Report.model_validate_json(json.dumps(stored))
    assert report.model_dump(mode="json", exclude_unset=True) == stored and "FAILED" in str(report)


@pytest.mark.parametrize("name", ["checksums", "record", "kernel-builder"])
def test_a_manifest(name):
    assert kernelsum.verify(STORED / name, strict=True).ok
    assert "sub/é, 1.cubin" in [file.path for file in kernelsum.load_manifest(STORED / name).files]


def test_a_configuration():
    report = kernelsum.verify(config=STORED / "configuration.toml")
    assert report.ok and report.strict and report.manifests[0].authenticated


@pytest.fixture
def environment(tmp_path):
    """The stored environment, with what a checkout or an sdist may not keep."""
    env = shutil.copytree(STORED / "environment", tmp_path / "env", copy_function=shutil.copyfile)
    (env / "bin/relu").chmod(0o755)
    (env / "bin/python").symlink_to("/usr/bin/python3")
    (env / "include").mkdir()
    return env


@pytest.mark.parametrize(
    ("name", "pin"),
    [
        ("records.sums", "944ac874dd2aa1f54a3ab0f696deb9d878a8458315ffad707e440429e5a93359"),
        ("complete.sums", "919537b0e25b7711b23c39b626feeb8850f18f1458213c442281366844206099"),
    ],
)
def test_a_baseline(environment, tmp_path, name, pin):
    node = {"env": environment, "manifest": STORED / name, "pin": pin, "strict": True}
    assert errors(**node) == []
    earlier = shutil.copyfile(STORED / name, tmp_path / "env.sums")
    assert errors(**node, save_baseline=earlier) == []
    assert earlier.read_bytes() == (STORED / "complete.sums").read_bytes()
    put(
        environment / "lib/python3.12/site-packages/relu",
        {"bare.py": "BARE = 2\n", "é, 1.cubin": "another\n"},
    )
    assert errors(**node) == ["modified relu/bare.py", "modified relu/é, 1.cubin"]
