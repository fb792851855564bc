"""The benchmark's inputs: real wheels from the package index, and trees made from them or from a seed."""

import json
import os
import random
import shutil
import subprocess
import sys
import zipfile
from base64 import b64encode
from functools import wraps
from hashlib import sha256
from pathlib import Path

from benchmarks import images

STORE = Path(os.environ.get("KERNELSUM_DOWNLOADS", Path(__file__).parent.parent / ".downloads")).resolve()
FLASHINFER = "flashinfer-cubin==0.6.13"
ENVIRONMENT = [FLASHINFER, "triton==3.9.0", "numpy", "scipy", "sympy", "pandas", "matplotlib"]


def stored(make):
    """Make a folder once. It gets its name only when it is complete."""

    @wraps(make)
    def get(*key):
        folder = STORE / "-".join([make.__name__, *map(str, key)]).replace("==", "-")
        if not folder.exists():
            draft = folder.with_name(f"{folder.name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            make(draft, *key)
            draft.rename(folder)
        return folder

    return get


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-qq", *map(str, arguments)], check=True)


@stored
def download(folder, requirement, *options):
    pip("download", "--no-deps", "--only-binary=:all:", "--dest", folder, *options, requirement)


def wheel(requirement, *options):
    return next(download(requirement, *options).glob("*.whl"))


@stored
def unpacked(folder, requirement):
    with zipfile.ZipFile(wheel(requirement)) as archive:
        archive.extractall(folder)


def _digests(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256(path.read_bytes()).digest() for path in files}


def checksums(folder):
    return "".join(f"{digest.hex()}  {name}\n" for name, digest in _digests(folder).items())


@stored
def flat_list(folder, requirement):
    """One list of every file, for the peers that read no other format."""
    (folder / "list.sha256").write_text(checksums(unpacked(requirement)))


@stored
def variant(folder, count):
    """The first `count` FlashInfer cubins as one kernel variant."""
    tree = unpacked(FLASHINFER)
    for cubin in sorted(tree.rglob("*.cubin"))[:count]:
        os.link(cubin, folder / cubin.name)
    files = {name: b64encode(digest).decode() for name, digest in _digests(folder).items()}
    head = {"name": "cubins", "id": "_cubins", "version": 1, "license": "Apache-2.0", "python-depends": []}
    document = {**head, "backend": {"type": "cuda"}, "digest": {"algorithm": "sha256", "files": files}}
    (folder / "metadata.json").write_text(json.dumps(document, indent=2))


@stored
def small_files(folder, count):
    seeded = random.Random(count)
    for number in range(count):
        path = folder / f"group{number // 500}/file{number}.bin"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(seeded.randbytes(seeded.randrange(200, 4000)))
    (folder / "checksums.txt").write_text(checksums(folder))


@stored
def all_missing(folder, count):
    shutil.copy(small_files(count) / "checksums.txt", folder)


@stored
def environment(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip("--python", folder / "bin/python", "install", *ENVIRONMENT)


@stored
def locked_wheels(folder):
    """The environment's wheels, and a lock with their hashes."""
    lines = []
    for info in sorted(environment().glob("lib/*/site-packages/*.dist-info")):
        original = wheel(pinned := info.stem.replace("-", "==").replace("_", "-"))
        os.link(original, folder / original.name)
        lines.append(f"{pinned} --hash=sha256:{sha256(original.read_bytes()).hexdigest()}\n")
    (folder / "requirements.txt").write_text("".join(lines))


@stored
def cubin_image(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    pip("--python", folder / "venv/bin/python", "install", wheel("flashinfer-cubin==0.4.1"))
    images.oci_image(folder / "image", (folder / "venv", "/opt/venv"))
    shutil.rmtree(folder / "venv")


@stored
def large_image(folder):
    """The environment on a base of 0.7 GB in 23,000 files."""
    base = [(unpacked("flashinfer-cubin==0.4.1") / "flashinfer_cubin", "/usr/share/cubins")]
    base += [(small_files(16_000), "/usr/share/data"), (download("triton==3.9.0"), "/var/cache/wheels")]
    images.oci_image(folder / "image", *base, (environment(), "/opt/venv"))
