"""Read the manual's examples, and type their commands into a shell as a reader would."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.builders import PROJECT
from tests.real.tools import clean_environment

DOCS = PROJECT / "docs"
# The folder in which the manual's reader is shown to work.
SHOWN_FOLDER = "/home/me"


def blocks(text, *languages):
    """Return the language and the text of each fenced block in one of the languages."""
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M)
    return [(language, block) for language, block in fenced if language in languages]


def block_with(page, language, words):
    """Return the one block of a page that has the words."""
    (block,) = [block for _, block in blocks((DOCS / page).read_text(), language) if words in block]
    return block


def transcript(block):
    """Return each command of a `console` block, with the output that is shown under it."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.M)


class Shell:
    """A shell that keeps its variables and its working folder from one command to the next."""

    def __init__(self, folder, scratch):
        self.folder = self._first_folder = folder.resolve()
        self._scratch = scratch
        self._groups = []
        (scratch / "variables").write_text("")

    def run(self, command):
        """Return a command's exit status, and all that a terminal would show."""
        variables, folder, output = (self._scratch / name for name in ("variables", "folder", "output"))
        script = (
            f'. "{variables}"; set -a\n{command}\n'
            f'status=$?; export -p > "{variables}"; pwd -P > "{folder}"; exit $status'
        )
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        # One guide cleans uv's cache, which must not be the developer's own.
        environment = clean_environment(PATH=path, COLUMNS=100, UV_CACHE_DIR=self._scratch / "uv-cache")
        # A command that runs in the background would hold a pipe open.
        with output.open("w") as stream:
            process = subprocess.Popen(
                ["bash", "-c", script],
                cwd=self.folder,
                env=environment,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        if "$!" in command:
            self._groups.append(process.pid)
        status = process.wait()
        self.folder = Path(folder.read_text().rstrip("\n"))
        return status, output.read_text().replace(str(self._first_folder), SHOWN_FOLDER)

    def close(self):
        """End whatever the commands left running in the background."""
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGTERM)
