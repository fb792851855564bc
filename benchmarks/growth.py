"""Time N against 10N of the things that a user can have thousands of. Linear work gives a ratio of 10."""

import contextlib
import gc
import io
import os
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.rows import row
from benchmarks.timing import medians, timed
from kernelsum import cli
from tests.builders import checksums_text, kernel_variant, listed_folder, put


def waivers(folder, count, pattern="missing:gone/{}.so"):
    put(listed_folder(folder), {"checksums.txt": checksums_text({f"gone/{n}.so": b"" for n in range(count)})})
    rules = ", ".join(f'"{pattern.format(number)}"' for number in range(count))
    put(folder.parent, {"config.toml": f'[tool.kernelsum]\nallow = ["unlisted", {rules}]\n'})
    return ["verify", folder, "--config", folder.parent / "config.toml"], 1


def waivers_with_globs(folder, count):
    return waivers(folder, count, "missing:*/{}.s*")


def hub_variants(folder, count):
    for number in range(count):
        snapshot = folder / f"kernels--org--k{number // 5}/snapshots/{number:040x}"
        kernel_variant(snapshot / "build/torch29-cxx11-cu128-x86_64-linux")
    return ["verify", folder], 0


def folder_links(folder, count):
    listed_folder(folder, {f"include{number}/a.h": b"%d" % number for number in range(count)})
    for number in range(count):
        os.symlink(f"include{number}", folder / f"link{number}")
    return ["verify", folder], 0


def manifests_to_update(folder, count):
    for number in range(count):
        listed_folder(folder / f"kernel{number}")
    return ["create", folder, "--update"], 0


def manifests_as_junit(folder, count):
    for number in range(count):
        put(listed_folder(folder / f"kernel{number}"), {"relu.so": f"{number}", f"../stray{number}": ""})
    return ["verify", folder, "--format", "junit"], 1


def nested_manifests(folder, count):
    """Each lists ten files, and the manifest below it."""
    inner = {}
    for depth in reversed(range(count)):
        files = {f"{number}.so": b"%d" % depth for number in range(10)}
        text = checksums_text(files | inner).encode()
        put(folder.joinpath(*"d" * depth), {**files, "checksums.txt": text})
        inner = {"d/checksums.txt": text}
    return ["verify", folder], 0


CASES = {
    waivers: 500,
    waivers_with_globs: 500,
    hub_variants: 300,
    folder_links: 500,
    manifests_to_update: 300,
    manifests_as_junit: 300,
    nested_manifests: 40,
}


def _contender(words, status):
    """The command in this process, since start-up would hide the growth."""

    def run():
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            if cli.main(list(map(str, words))) != status:
                raise SystemExit(f"wrong verdict from {words}")

    return timed(run)


def growth(rounds):
    compare_sizes(CASES, rounds)


def compare_sizes(cases, rounds):
    # As in the command.
    gc.disable()
    for make, count in cases.items():
        with tempfile.TemporaryDirectory(dir=inputs.STORE) as scratch:
            made = [make(Path(scratch, str(size), "target"), size) for size in (count, count * 10)]
            few, many = medians([_contender(*case) for case in made], min(rounds, 3))
        row(f"{count:,} {make.__name__.replace('_', ' ')}", few, f"{count * 10:,}", many)
    gc.enable()
