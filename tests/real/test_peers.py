"""kernelsum never passes what a peer rejects, and rejects more only where the reference says so."""

import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from installer.sources import WheelFile
from kernels._rust import Digest, DigestValidationError, Metadata

import kernelsum
from tests.generated import CHANGES, FILES, build, changed


def sha256sum_accepts(folder):
    if not shutil.which("sha256sum"):
        pytest.skip("coreutils is not installed")
    return not subprocess.run(
        ["sha256sum", "-c", "--strict", "checksums.txt"], cwd=folder, capture_output=True
    ).returncode


def installer_accepts(wheel):
    with WheelFile.open(wheel) as source:
        try:
            source.validate_record()
        except source.validation_error:
            return False
    return True


def kernels_accepts(folder):
    digest = Metadata.read_from_file(folder / "metadata.json").digest
    try:
        digest.validate(Digest.hash_variant(digest.algorithm, folder))
    except DigestValidationError:
        return False
    return True


@pytest.mark.parametrize(
    ("kind", "accepts", "overlooks"),
    [
        ("checksums", sha256sum_accepts, "add"),
        ("wheel", installer_accepts, "delete"),
        ("kernel", kernels_accepts, None),
    ],
)
@given(FILES, CHANGES, st.integers(0, 63))
def test_against_a_peer(tmp_path_factory, kind, accepts, overlooks, files, change, pick):
    target, _, _ = build(kind, tmp_path_factory.mktemp(kind), files, changed(files, change, pick)[0])
    ours = kernelsum.verify(target).ok
    assert (ours, accepts(target)) == ((False, True) if change == overlooks else (ours, ours))
