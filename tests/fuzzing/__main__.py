"""Fuzz with atheris: `python -m tests.fuzzing TARGET CORPUS_FOLDER -max_total_time=600`.

Anything but a finding or a KernelsumError is a fault. Add its input to the target's seeds.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kernelsum"]), tempfile.TemporaryDirectory() as folder:
    from kernelsum.core import limits
    from tests.fuzzing.targets import TARGETS

    # A sparse file of a few bytes can rightly take half a minute to hash.
    limits.ARCHIVE_BYTES = limits.IMAGE_BYTES = 16 << 20
    name, corpus = sys.argv.pop(1), Path(sys.argv[1])
    target, seeds = TARGETS[name]
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds(name)):
        (corpus / f"seed{number}").write_bytes(seed)
        target(seed, Path(folder))
    atheris.Setup(sys.argv, lambda data: target(data, Path(folder)))
    atheris.Fuzz()
