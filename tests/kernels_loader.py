"""The real `kernels` loader, in a process of its own and with no network."""

import os
import subprocess
import sys
import tempfile

PRELUDE = "import sys\nfrom pathlib import Path\nfrom kernels import get_local_kernel\n"


def run_with_kernels(code, *arguments):
    """Run code that has `sys`, `Path` and `get_local_kernel`, and return what it prints."""
    with tempfile.TemporaryDirectory() as home:
        variables = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": home}
        words = [sys.executable, "-c", PRELUDE + code, *map(str, arguments)]
        done = subprocess.run(words, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
