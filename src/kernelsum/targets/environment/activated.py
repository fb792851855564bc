"""The environment that a command means when it names a distribution and no `--env`."""

import os
import shutil
import sys

from kernelsum.errors import UsageError
from kernelsum.targets.environment import markers
from kernelsum.trees.folder import FolderTree

_ASK = "import sysconfig; print(sysconfig.get_path('purelib'))"
_SECONDS_TO_ANSWER = 30


def find(python: str | None, virtual_env: str | None) -> str | None:
    """None stands for the running Python, whose whole import path is then known."""
    folder = _of_interpreter(python) if python else virtual_env
    return folder if folder and os.path.realpath(folder) != os.path.realpath(sys.prefix) else None


def _of_interpreter(python: str) -> str:
    import subprocess

    scripts = os.path.dirname(os.path.abspath(shutil.which(python) or python))
    for folder in (scripts, os.path.dirname(scripts)):
        if markers.is_prefix(FolderTree(folder)):
            return folder
    try:
        # -S keeps it from running the .pth files of what is about to be checked.
        answer = subprocess.run(
            [python, "-I", "-S", "-B", "-c", _ASK],
            capture_output=True,
            check=True,
            timeout=_SECONDS_TO_ANSWER,
        )
    except (OSError, subprocess.SubprocessError):
        raise UsageError(f"--python {python} did not say where its packages are; give --env") from None
    return os.fsdecode(answer.stdout).strip()
