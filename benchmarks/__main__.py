"""`python -m benchmarks [GROUP ...]`: time kernelsum beside its peers, and print Markdown rows."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import images, inputs
from benchmarks.baselines import baselines
from benchmarks.binaries import binaries
from benchmarks.fetch import fetch
from benchmarks.growth import growth
from benchmarks.inputs import FLASHINFER
from benchmarks.interfaces import interfaces
from benchmarks.layers import layers
from benchmarks.processes import processes
from benchmarks.publishing import publishing
from benchmarks.repairs import repairs
from benchmarks.rows import KERNELSUM, kernelsum, race, row
from benchmarks.timing import Command
from benchmarks.waiting import cold, slow

ALL_CUBINS = 100_000
WHEELS = [
    "xformers==0.0.32.post2",
    "triton==3.9.0",
    "bitsandbytes==0.51.0",
    "flashinfer-cubin==0.4.1",
    "nvidia-curand-cu12==10.3.10.19",
    "nvidia-cuda-nvrtc-cu12==12.9.86",
    "nvidia-cutlass-dsl-libs-base==4.5.0",
    "einops==0.8.2",
]
INSTALLER = """import sys
from installer.sources import WheelFile
with WheelFile.open(sys.argv[1]) as wheel: wheel.validate_record()"""
UNPACK = 'umoci raw unpack --rootless --image "$1" "$2" && "$3" verify --env "$2/opt/venv"'
KERNELS = """import sys
from kernels._rust import Digest, Metadata
digest = Metadata.read_from_file(sys.argv[1] + "/metadata.json").digest
digest.validate(Digest.hash_variant(digest.algorithm, sys.argv[1]))"""


def call(name, folder, rounds):
    command = [sys.executable, "-m", "benchmarks.calls", name, folder, str(rounds)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def library(rounds):
    ours, kernels, limit = call("verify", inputs.variant(ALL_CUBINS), rounds)
    row("1.9 GB of cubins as one variant, `verify()`", ours, "kernels", kernels)
    row("the same", ours, "hashing alone, from memory", limit)
    for count in (20, 500):
        ours, kernels, _ = call("verify", inputs.variant(count), rounds * 5)
        row(f"{count}-file variant, `verify()`", ours, "kernels", kernels)
    ours, by_hand = call("read_bytes", inputs.variant(500), rounds)
    row("`read_bytes`, 100 KB cubin", ours, "read and hashlib", by_hand)


def _tree_contenders():
    tree, listing = inputs.unpacked(FLASHINFER), inputs.flat_list(FLASHINFER) / "list.sha256"
    ours = kernelsum("verify", tree, status=1, says="960 errors; 16,016 files verified")
    return ours, {
        "rhash -c": Command(["rhash", "--sha256", "--skip-ok", "-c", listing], cwd=tree),
        "sha256sum -c": Command(["sha256sum", "--quiet", "--strict", "-c", listing], cwd=tree),
    }


def trees(rounds):
    race("flashinfer-cubin 0.6.13 unpacked", *_tree_contenders(), rounds)
    few = inputs.variant(20)
    peers = {"kernels": Command([sys.executable, "-c", KERNELS, few])}
    race("20-file variant", kernelsum("verify", few, says="20 files verified"), peers, rounds * 3)


def wheels(rounds):
    for requirement in [FLASHINFER, *WHEELS]:
        wheel = inputs.wheel(requirement)
        broken = requirement == FLASHINFER
        ours = kernelsum("verify", wheel, status=int(broken), says="960 errors" if broken else "OK:")
        work = f"{requirement.replace('==', ' ')} wheel ({wheel.stat().st_size / 1e6:.3g} MB)"
        race(work, ours, {"installer": Command([sys.executable, "-c", INSTALLER, wheel])}, rounds)


def small(rounds):
    for count in (16_000, 160_000):
        folder, says = inputs.small_files(count), f"{count:,} files"
        peers = {
            "rhash -c": Command(["rhash", "--sha256", "--skip-ok", "-c", "checksums.txt"], cwd=folder),
            "`--jobs 1`": kernelsum("verify", folder, "--jobs", "1", says=says),
        }
        race(f"{count:,} small files", kernelsum("verify", folder, says=says), peers, rounds)


def plugin(rounds):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text("def test_one():\n    assert True\n")

        def pytest(*words, says="1 passed"):
            return Command([sys.executable, "-m", "pytest", "-q", *words], says=says, cwd=folder)

        peers = {"pytest without it": pytest("-p", "no:kernelsum")}
        race("pytest, plugin unused", pytest(), peers, rounds * 6)
        for name, count in (("20-file variant", 20), ("1.9 GB variant", ALL_CUBINS)):
            gated = pytest(f"--kernelsum={inputs.variant(count)}", says="2 passed")
            race(f"pytest --kernelsum, {name}", gated, {}, rounds)


def commands(rounds):
    cubins = inputs.variant(ALL_CUBINS)
    with tempfile.TemporaryDirectory(dir=inputs.STORE) as scratch:
        copy = shutil.copytree(cubins, Path(scratch, "copy"), copy_function=os.link)
        remove = (copy / "metadata.json").unlink
        create = kernelsum("create", copy, "--as", "kernel-builder", says="wrote", before=remove)
        race("`create`, 1.9 GB", create, {}, rounds)
        race("`create --update`, 1.9 GB", kernelsum("create", copy, "--update", says="unchanged"), {}, rounds)
    old, new = (inputs.wheel(f"flashinfer-cubin=={version}") for version in ("0.4.0", "0.4.1"))
    race("`diff` of two 92 MB wheels", kernelsum("diff", old, new, status=1, says="2,444 .cubin"), {}, rounds)
    race("`show`, 16,000 entries", kernelsum("show", cubins / "metadata.json", says="sha256"), {}, rounds)
    for name in ("text", "json", "junit", "sarif", "github"):
        report = kernelsum("verify", inputs.all_missing(16_000), "--format", name, status=1, says="missing")
        race(f"16,000 findings as {name}", report, {}, rounds)


def installed(rounds):
    verify = ["verify", "--env", inputs.environment(), "--allow", "missing:*/cute-dsl/*"]
    race("`--dist numpy`", kernelsum(*verify, "--dist", "numpy", says="OK:"), {}, rounds)
    wheels = inputs.locked_wheels()
    # The environment was renamed after it was made, so its launchers name a Python that is not there.
    locked = ["--lock", wheels / "requirements.txt", "--wheels", wheels, "--allow", "unverified:*/bin/*"]
    for bytecode, count in (("skip", rounds), ("check", min(rounds, 3))):
        plain = [*verify, "--bytecode", bytecode]
        peers = {"the same without": kernelsum(*plain, says="OK:")}
        work = f"`--env`, 3 GB, `--bytecode {bytecode}`, with `--lock --wheels`"
        race(work, kernelsum(*plain, *locked, says="OK:"), peers, count)


def containers(rounds):
    layout = inputs.cubin_image() / "image"
    with tempfile.TemporaryDirectory(dir=inputs.STORE) as scratch:
        root = Path(scratch, "root")
        words = ["sh", "-c", UNPACK, "sh", f"{layout}:{images.TAG}", root, KERNELSUM]
        unpack = Command(words, says="OK:", before=lambda: shutil.rmtree(root, ignore_errors=True))
        ours = kernelsum("verify", "--image", layout, says="OK:")
        race("gzip OCI image of flashinfer-cubin 0.4.1", ours, {"umoci, then `--env`": unpack}, rounds)
    verify = ["verify", "--image", inputs.large_image() / "image", "--allow", "missing:*/cute-dsl/*"]
    for bytecode in ("skip", "check"):
        ours = kernelsum(*verify, "--bytecode", bytecode, "--python", sys.executable, says="OK:")
        race(f"4 GB image, `--bytecode {bytecode}`", ours, {}, 1)


def main():
    every = (
        library,
        trees,
        wheels,
        small,
        publishing,
        plugin,
        commands,
        installed,
        baselines,
        binaries,
        processes,
        containers,
        layers,
        growth,
        repairs,
        fetch,
        interfaces,
        slow,
        cold,
    )
    groups = {group.__name__: group for group in every}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-avx512", action="store_true", help="hash as a CPU without AVX-512 does")
    arguments = parser.parse_args()
    if arguments.no_avx512:
        os.environ["PYTHONPATH"] = str(Path(__file__).with_name("no_avx512"))
    if unknown := set(arguments.groups) - groups.keys():
        parser.error(f"unknown group {unknown.pop()}")
    if not shutil.which("rhash"):
        parser.error("rhash is one of the peers; install it (apt-get install rhash)")
    print("| Work | kernelsum | Against | Its time | Ratio | Peak memory |\n|---|--:|---|--:|--:|--:|")
    for name in arguments.groups or groups:
        groups[name](arguments.rounds)


main()
