"""Draw the README's picture from a real run: `python docs/screenshot.py`, in the project's root."""

import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

COLUMNS = 100
words = ["verify", "fixtures/damaged"]
variables = {**os.environ, "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)}
run = subprocess.run(
    [sys.executable, "-m", "kernelsum", *words], env=variables, capture_output=True, text=True
)
console = Console(record=True, width=COLUMNS)
console.print(Text.from_ansi(run.stdout.rstrip()))
picture = console.export_svg(title=f"kernelsum {' '.join(words)}")
picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
# Without web fonts the picture fetches nothing.
Path("docs/damaged.svg").write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S))
