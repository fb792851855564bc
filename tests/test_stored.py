"""What version 0.1.0 wrote, or took as configuration, still opens whole."""

import json

import pytest

import kernelsum
from tests.builders import PROJECT

STORED = PROJECT / "tests/data/stored"


def test_a_report():
    stored = json.loads((STORED / "report.json").read_bytes())
    report = kernelsum.Report.model_validate_json(json.dumps(stored))
    assert report.model_dump(mode="json", exclude_unset=True) == stored and "FAILED" in str(report)


@pytest.mark.parametrize("name", ["checksums", "record", "kernel-builder"])
def test_a_manifest(name):
    assert kernelsum.verify(STORED / name, strict=True).ok
    assert "sub/é, 1.cubin" in [file.path for file in kernelsum.load_manifest(STORED / name).files]


def test_a_configuration():
    report = kernelsum.verify(config=STORED / "configuration.toml")
    assert report.ok and report.strict and report.manifests[0].authenticated
