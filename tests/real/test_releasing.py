"""The release job of docs/releasing.md, with the real auditwheel."""

import os
import platform
import re
import subprocess
import sys

import pytest

import kernelsum
from tests.builders import INFO, PROJECT, distribution, only, put
from tests.real import tools

pytestmark = pytest.mark.download


def test_a_wheel_is_repaired_updated_and_installed(tmp_path):
    for program in ("cc", "strip"):
        tools.require(program)
    members = distribution({"relu/__init__.py": b""})
    tag = f"py3-none-linux_{platform.machine()}".encode()
    members[f"{INFO}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: " + tag + b"\n"
    staging = put(tmp_path / "staging", members)
    put(
        tmp_path,
        {"dep.c": "int dep(void) { return 42; }", "k.c": "int dep(void); int k(void) { return dep(); }"},
    )
    tools.run("cc", "-shared", "-fPIC", "dep.c", "-Wl,-soname,libdep.so", "-o", "libdep.so", cwd=tmp_path)
    tools.run("cc", "-g", "-shared", "-fPIC", "k.c", "-L.", "-ldep", "-o", "staging/relu/k.so", cwd=tmp_path)
    kernelsum.create_manifest(staging / "relu")
    (tmp_path / "build").mkdir()
    tools.run(sys.executable, "-m", "wheel", "pack", staging, "--dest-dir", tmp_path / "build")

    (job,) = re.findall(r"^```sh\n(.*?)^```", (PROJECT / "docs/releasing.md").read_text(), re.S | re.M)
    repair, update_and_check = job.split("\n", 1)
    # Debian's patchelf is too old for auditwheel.
    programs = [tools.program("patchelf"), tools.tool("auditwheel").parent]
    folders = [os.path.dirname(sys.executable), *map(str, programs), os.environ["PATH"]]
    how = {"cwd": tmp_path, "PATH": os.pathsep.join(folders), "LD_LIBRARY_PATH": tmp_path}
    tools.run("sh", "-ec", repair, **how)
    (wheel,) = (tmp_path / "dist").iterdir()
    stale = only(kernelsum.verify(wheel), "modified")
    assert (stale.path, stale.cause) == ("relu/k.so", "stale-manifest")
    tools.run("sh", "-ec", update_and_check, **how)

    tools.uv("pip", "install", "--python", sys.executable, "--no-index", "--target", tmp_path / "site", wheel)
    assert kernelsum.verify(tmp_path / "site", strict=True).ok
    code = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).k())"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "site/relu/k.so"]).returncode == 42
