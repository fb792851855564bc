"""`python -m kernelsum`."""

import os
import sys

# `-m` puts the working folder first on sys.path, and that folder may be the package under test.
if sys.path and sys.path[0] == os.getcwd():
    del sys.path[0]

from kernelsum.cli import run

run()
