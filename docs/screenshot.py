"""Draw the README's picture from a real run: `python docs/screenshot.py`, in the project's root."""

import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

COLUMNS = 100
ARGUMENTS = ["verify", "fixtures/damaged"]


def run_in_colour() -> str:
    """Run the command, and return its output with the terminal's escape codes."""
    environment = dict(os.environ, FORCE_COLOR="1", TERM="xterm", COLUMNS=str(COLUMNS))
    command = [sys.executable, "-m", "kernelsum", *ARGUMENTS]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def draw(output: str) -> str:
    """Return terminal output as an SVG picture."""
    console = Console(record=True, width=COLUMNS)
    console.print(Text.from_ansi(output.rstrip()))
    picture = console.export_svg(title=f"kernelsum {' '.join(ARGUMENTS)}")
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    # Without web fonts the picture fetches nothing.
    return re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S)


if __name__ == "__main__":
    Path("docs/damaged.svg").write_text(draw(run_in_colour()))
