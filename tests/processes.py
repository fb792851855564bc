"""Libraries, and processes that load them, for the tests of `--pid`."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from tests.builders import PROJECT
from tests.real.tools import clean_environment, require

needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="this system has no /proc")

# The interpreter itself, which belongs to no virtual environment.
PYTHON = os.path.realpath(sys.executable)
LOAD = "import ctypes, sys; libraries = [ctypes.CDLL(path) for path in sys.argv[1:]]"
NOBODY = 65534


@cache
def library(number=1, soname=None):
    """The bytes of a shared library. Each number gives other bytes of the same length."""
    require("cc")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out.so")
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", output]
        if soname:
            command.append(f"-Wl,-soname,{soname}")
        subprocess.run(command, input=f"int answer(void) {{ return {number}; }}".encode(), check=True)
        return output.read_bytes()


@contextmanager
def serving(*arguments, code=LOAD, python=(PYTHON, "-S"), cwd="/", user=None, **variables):
    """Run Python code in a process that then waits. Yields its number."""
    command = [*python, "-B", "-c", f"{code}\nimport sys; print(flush=True); sys.stdin.read()", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cwd, env=clean_environment(**variables), user=user, **pipes) as server:
        assert server.stdout.readline(), "the server did not start"
        yield server.pid


def own_mounts(script="true"):
    """The words that run a command in a mount namespace of its own, after a shell script."""
    require("unshare")
    for options in ("-m", "-Urm"):
        if subprocess.run(["unshare", options, "true"], capture_output=True).returncode == 0:
            return ["unshare", options, "sh", "-c", f'{script} && exec "$@"', "sh"]
    pytest.skip("no mount namespace can be made here")


def can_read_deleted_mappings():
    return any(os.path.exists(link) for link in Path("/proc/self/map_files").iterdir())


class OrdinaryUser:
    """A user who is not root, with a folder, a Python and a copy of kernelsum that the user can read."""

    def __init__(self, folder):
        self.folder = folder
        self.user = NOBODY if os.geteuid() == 0 else None
        self.python = next(filter(self._can_run, (PYTHON, "/usr/bin/python3")), None)
        if self.python is None:
            pytest.skip("there is no Python that an ordinary user can run")
        import elftools

        folder.chmod(0o755)
        shutil.copytree(PROJECT / "src/kernelsum", folder / "tool/kernelsum")
        shutil.copytree(Path(elftools.__file__).parent, folder / "tool/elftools")

    def _can_run(self, python):
        command = [python, "-c", "import ctypes, sys; assert sys.version_info >= (3, 14)"]
        try:
            return subprocess.run(command, user=self.user, cwd="/", capture_output=True).returncode == 0
        except OSError:
            return False

    def verify(self, *words):
        command = [self.python, "-m", "kernelsum", "verify", "--format=json", "--jobs=1", *map(str, words)]
        variables = clean_environment(PYTHONPATH=self.folder / "tool", HOME=self.folder)
        return subprocess.run(command, user=self.user, cwd="/", env=variables, capture_output=True, text=True)


@contextmanager
def ordinary_user():
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory() as scratch:
        yield OrdinaryUser(Path(scratch).resolve())
