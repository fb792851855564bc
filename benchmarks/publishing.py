"""Updating a wheel, and making a loader's private copy, beside the tools that do the same work."""

import shutil
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.rows import kernelsum, race
from benchmarks.timing import Command

CUBINS = "flashinfer-cubin==0.4.1"
ONE_LIBRARY = "xformers==0.0.32.post2"
EXTRACT = "import sys, kernelsum; kernelsum.open_package(sys.argv[1]).extract(sys.argv[2])"
READ = "import sys, kernelsum; kernelsum.open_package(sys.argv[1]).read_bytes(sys.argv[2])"
READ_UNCHECKED = "import sys, zipfile; zipfile.ZipFile(sys.argv[1]).read(sys.argv[2])"
COPY_AND_CHECK = 'cp -r "$1" "$2" && cd "$2" && rhash --sha256 --skip-ok --check "$3"'
REPACK = '"$1" -m wheel unpack "$2" -d "$3" && "$1" -m wheel pack "$3"/* -d "$3"'


def publishing(rounds):
    with tempfile.TemporaryDirectory() as scratch:
        for requirement in (CUBINS, ONE_LIBRARY):
            _extract_wheel(requirement, Path(scratch), rounds)
            _update_wheel(requirement, Path(scratch), rounds)
        _extract_folder(Path(scratch), rounds)
        _read_large_file(rounds)


def _writing_to(folder, *words):
    return Command(list(words), before=partial(shutil.rmtree, folder, ignore_errors=True))


def _extract_wheel(requirement, scratch, rounds):
    wheel, copy = inputs.wheel(requirement), scratch / "copy"
    ours = _writing_to(copy, sys.executable, "-c", EXTRACT, wheel, copy)
    peer = _writing_to(copy, sys.executable, "-m", "wheel", "unpack", wheel, "-d", copy)
    race(f"`extract` of the wheel {requirement}", ours, {"`wheel unpack`": peer}, rounds)


def _extract_folder(scratch, rounds):
    folder, copy = inputs.unpacked(CUBINS), scratch / "copy"
    listing = inputs.flat_list(CUBINS) / "list.sha256"
    ours = _writing_to(copy, sys.executable, "-c", EXTRACT, folder, copy)
    peer = _writing_to(copy, "sh", "-c", COPY_AND_CHECK, "sh", folder, copy, listing)
    race(f"`extract` of the folder {CUBINS}", ours, {"`cp -r`, then rhash": peer}, rounds)


def _update_wheel(requirement, scratch, rounds):
    """Ours lists one added member. The peer refuses to unpack such a wheel, so it repacks the original."""
    original = inputs.wheel(requirement)
    wheel, copy = scratch / original.name, scratch / "copy"

    def add_member():
        with zipfile.ZipFile(shutil.copyfile(original, wheel), "a") as archive:
            archive.writestr("added.py", b"")

    ours = kernelsum("create", wheel, "--update", says="added.py", before=add_member)
    peer = _writing_to(copy, "sh", "-c", REPACK, "sh", sys.executable, original, copy)
    work = f"`create --update` of the wheel {requirement}"
    race(work, ours, {"`wheel unpack` and `wheel pack`": peer}, min(rounds, 3))


def _read_large_file(rounds):
    wheel = inputs.wheel(ONE_LIBRARY)
    with zipfile.ZipFile(wheel) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
    ours = Command([sys.executable, "-c", READ, wheel, largest.filename])
    peer = Command([sys.executable, "-c", READ_UNCHECKED, wheel, largest.filename])
    work = f"`read_bytes` of a member of {largest.file_size / 1e6:.0f} MB"
    race(work, ours, {"zipfile, which checks only the CRC": peer}, rounds)
