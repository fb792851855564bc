"""A node's check against a complete baseline, beside the plain check of the same compiled environment."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.rows import KERNELSUM, kernelsum, race


def baselines(rounds):
    environment = ["verify", "--env", inputs.environment()]
    plain = [*environment, "--allow", "never-shipped"]
    with tempfile.TemporaryDirectory() as scratch:
        baseline = Path(scratch, "env.sums")
        subprocess.run([KERNELSUM, *plain, "--save-baseline", baseline, "--quiet"], check=True)
        node = kernelsum(*environment, "--manifest", baseline, says="OK:")
        peers = {"the plain check": kernelsum(*plain, says="bytecode files checked")}
        race("`--env`, 3 GB, compiled, against its baseline", node, peers, min(rounds, 3))
