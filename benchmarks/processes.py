"""What `--pid` adds to the check of the same environment."""

import subprocess
from contextlib import contextmanager

from benchmarks import inputs
from benchmarks.rows import kernelsum, race

SERVER = "import sys, numpy, pandas, scipy.linalg, scipy.stats, triton; print(flush=True); sys.stdin.read()"
OWN_MOUNTS = ["unshare", "--mount"]


@contextmanager
def _serving(wrapper):
    command = [*wrapper, inputs.environment() / "bin/python", "-B", "-c", SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as server:
        server.stdout.readline()
        yield str(server.pid)


def processes(rounds):
    wrappers = {"a process": []}
    if subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode == 0:
        wrappers["a process with its own mounts"] = OWN_MOUNTS
    for name, wrapper in wrappers.items():
        with _serving(wrapper) as pid:
            for mode in ("skip", "check"):
                words = ("verify", "--allow", "never-shipped", "--bytecode", mode)
                ours = kernelsum(*words, "--pid", pid, says="mapped files")
                plain = kernelsum(*words, "--env", inputs.environment(), says="OK")
                race(f"{name}, --bytecode {mode}", ours, {"--env": plain}, rounds)
