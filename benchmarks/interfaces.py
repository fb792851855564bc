"""Other kinds of target, small and large, through the command, the library and the plugin."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.rows import KERNELSUM, kernelsum, race
from benchmarks.timing import Command
from tests import archives
from tests.builders import archive, checksums_text, distribution, install

LIBRARY = """import kernelsum, sys
report = kernelsum.verify(config=sys.argv[1])
print(report)
sys.exit(not report.ok)"""


def _payload(count):
    """Real modules and libraries, none of them a cubin."""
    site = next(inputs.environment().glob("lib/*/site-packages"))
    found = (
        path for name in ("scipy", "pandas", "sympy", "numpy") for path in sorted(site.glob(f"{name}/**/*"))
    )
    files = [path for path in found if path.is_file() and path.suffix != ".pyc"][:count]
    return {path.relative_to(site).as_posix(): path.read_bytes() for path in files}


def _shares(files):
    names = list(files)
    return {f"p{at}": {name: files[name] for name in names[at : at + 20]} for at in range(0, len(names), 20)}


def folder_of_wheels(folder, files):
    for name, share in _shares(files).items():
        archive(folder, distribution(share, name), f"{name}-1.0-py3-none-any.whl")
    return {"targets": [str(folder)]}, 0


def tar_zst(folder, files):
    members = files | {"checksums.txt": checksums_text(files).encode()}
    (folder / "a.tar.zst").write_bytes(archives.tar(members, "zst"))
    return {"targets": [str(folder / "a.tar.zst")]}, 0


def conda_package(folder, files):
    (folder / "relu-1.0-0.conda").write_bytes(archives.conda(files))
    return {"targets": [str(folder / "relu-1.0-0.conda")]}, 0


def _environment(folder, files):
    return [install(folder / "env", share, name) for name, share in _shares(files).items()][-1]


def baseline(folder, files):
    _environment(folder, files)
    create = [KERNELSUM, "create", folder / "env", "--output", folder / "env.sums"]
    subprocess.run(create, check=True, stdout=subprocess.DEVNULL)
    return {"targets": [str(folder / "env")], "manifest": str(folder / "env.sums")}, 0


def damaged_environment(folder, files):
    site = _environment(folder, files)
    for number, name in enumerate(files):
        if number % 2:
            os.unlink(site / name)
        else:
            (site / name).write_bytes(files[name] + b"#")
    return {"env": str(folder / "env")}, 1


def interfaces(rounds):
    for files in map(_payload, (20, 5000)):
        size = f"{len(files):,} files, {sum(map(len, files.values())) / 1e6:.3g} MB"
        for make in (folder_of_wheels, tar_zst, conda_package, baseline, damaged_environment):
            with tempfile.TemporaryDirectory() as scratch:
                (folder := Path(scratch, "input")).mkdir()
                options, status = make(folder, files)
                lines = [f"{name} = {json.dumps(value)}\n" for name, value in options.items()]
                (config := Path(scratch, "config.toml")).write_text("".join(["[tool.kernelsum]\n", *lines]))
                pytest = [sys.executable, "-m", "pytest", "-q", f"--kernelsum-config={config}"]
                others = {
                    "a script": Command([sys.executable, "-c", LIBRARY, config], status, "verified"),
                    "pytest": Command(pytest, status, "failed" if status else "passed", cwd=scratch),
                }
                ours = kernelsum("verify", "--config", config, status=status, says="verified")
                race(f"{make.__name__.replace('_', ' ')}, {size}", ours, others, min(rounds, 3))
