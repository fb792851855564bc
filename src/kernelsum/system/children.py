"""Start a child interpreter that nothing in the target can reach into.

It is a plain subprocess: multiprocessing would import the caller's main module, or fork its threads.
"""

import os
import subprocess
from collections.abc import Sequence

# -I and -S keep the target's .pth files and the working folder out of the child.
FLAGS = ("-I", "-S", "-B")
# Python heeds these even under -I, and would look for a pyvenv.cfg beside the path that they name.
_REDIRECTIONS = ("PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__")


def start(words: Sequence[str], creationflags: int = 0) -> subprocess.Popen[bytes]:
    """With pipes for questions and answers. The words must give the interpreter `FLAGS`."""
    return subprocess.Popen(
        words,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if name not in _REDIRECTIONS},
        creationflags=creationflags,
    )
