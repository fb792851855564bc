"""Start and end a child interpreter that imports nothing from the files under test.

A child is a plain subprocess. multiprocessing would import the caller's main module, or fork its threads.
"""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedIOBase
from typing import cast

# -I and -S keep the target's .pth files and the working folder out of the child. -B writes no caches.
_ISOLATION_FLAGS = ("-I", "-S", "-B")
# Python heeds these variables even under -I, and would look for a pyvenv.cfg beside the path that they name.
_REDIRECTING_VARIABLES = ("PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__")


class ChildProcess:
    """An isolated Python process, with one pipe for questions and one for answers.

    Each subclass has a wire format of its own, because not every child's answers can be trusted equally.
    """

    def __init__(self, python: str, arguments: Sequence[str], *, creationflags: int = 0) -> None:
        """Start `python` with the isolation flags and `arguments`. Raise OSError if it cannot be run."""
        environment = {
            name: value for name, value in os.environ.items() if name not in _REDIRECTING_VARIABLES
        }
        self._process = subprocess.Popen(
            [python, *_ISOLATION_FLAGS, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            creationflags=creationflags,
        )
        self._questions = cast(BufferedIOBase, self._process.stdin)
        self._answers = cast(BufferedIOBase, self._process.stdout)

    def kill(self) -> None:
        """Kill the process without waiting for it. Any thread may call this."""
        self._process.kill()

    def wait(self) -> None:
        """Wait until the process has ended. Any thread may call this."""
        self._process.wait()

    def close(self) -> None:
        """Kill the process, close its pipes and wait for it.

        Only the thread that is using the child may call this, because closing a pipe waits for its reader.
        """
        self.kill()
        self._answers.close()
        # Closing flushes what is left of a question, which fails now that nobody reads the pipe.
        with suppress(OSError):
            self._questions.close()
        self.wait()
