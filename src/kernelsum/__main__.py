"""Run the command as `python -m kernelsum`."""

import os
import sys

# `-m` puts the working folder first on sys.path, and that folder may be the package under test.
if sys.path and os.path.exists(sys.path[0]) and os.path.samefile(sys.path[0], os.curdir):
    del sys.path[0]

from kernelsum.cli import run

run()
