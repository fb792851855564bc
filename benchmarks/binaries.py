"""`diff --deep`, beside verifying both of its sides."""

import hashlib
import random
import struct
import zipfile

from benchmarks import inputs
from benchmarks.rows import KERNELSUM, kernelsum, race
from benchmarks.timing import Command
from tests.binaries.made import fatbin, tiny_library
from tests.builders import distribution

_WHEEL = "relu-1.0-py3-none-any.whl"
_VERIFY_BOTH = '"$0" verify "$1" && "$0" verify "$2"'
_ARCHITECTURES = ("sm_80", "sm_90a", "sm_100f", "compute_120")


@inputs.stored
def large_library(folder, version):
    """A library of 800 MB, in a folder and in a wheel. Two versions differ only in their last cubin."""
    # Like machine code, this shrinks to about a third.
    cubin = bytes(random.Random(0).choices(range(0, 256, 32), k=1_000_000))
    fatbins = [fatbin(dict.fromkeys(_ARCHITECTURES, cubin))] * 200
    library = tiny_library(b"".join([*fatbins, fatbin({"sm_90a": struct.pack("<Q", version)})]))
    (folder / "files").mkdir()
    (folder / "files/k.so").write_bytes(library)
    (folder / "files/checksums.txt").write_text(f"{hashlib.sha256(library).hexdigest()}  k.so\n")
    with zipfile.ZipFile(folder / _WHEEL, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for name, data in distribution({"k.so": library}).items():
            wheel.writestr(name, data)


def binaries(rounds):
    old, new = large_library(1), large_library(2)
    pairs = {
        "an 800 MB library in two folders": (old / "files", new / "files"),
        "an 800 MB library in two wheels": (old / _WHEEL, new / _WHEEL),
        "bitsandbytes 0.48.0 and 0.48.1": [inputs.wheel(f"bitsandbytes==0.48.{patch}") for patch in (0, 1)],
    }
    for work, sides in pairs.items():
        ours = kernelsum("diff", *sides, "--deep", status=1, says="GPU code changed for")
        peer = Command(["sh", "-c", _VERIFY_BOTH, KERNELSUM, *sides], says="OK:")
        race(f"`diff --deep`, {work}", ours, {"verifying both": peer}, min(rounds, 3))
