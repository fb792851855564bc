"""Run the bytecode check by itself, and stand in for Pythons that this machine may not have."""

import sys

from kernelsum import bytecode
from kernelsum.core import paths
from kernelsum.hashing.engine import Engine
from kernelsum.system.threads import ProgressMeter
from kernelsum.trees.folder import FolderTree
from tests.builders import TAG, compiled, put

MINOR = "{}.{}".format(*sys.version_info)
VERSION = "{}.{}.{}".format(*sys.version_info)
CACHE = f"__pycache__/m.{TAG}.pyc"
ONE_GOOD_CACHE = bytecode.BytecodeResult(findings=[], uncovered=[], checked=1, skipped=0, source_of={})


def check(root, python=None, recorded=None, *, tree=None, skip=False, jobs=1, progress=None):
    names = sorted(path.relative_to(root).as_posix() for path in root.rglob("*"))
    return bytecode.check(
        tree or FolderTree(str(root)),
        [name for name in names if paths.match_cache(name)],
        (name for name in names if name.endswith(".py")),
        bytecode.BytecodeRequest(python and str(python), recorded, (str(root.resolve()),), skip),
        Engine(jobs, ProgressMeter(progress)),
    )


def problems(result):
    found = [f"{item.kind} {item.path}" for item in result.findings]
    return found + [f"gap {gap.path}" for gap in result.uncovered]


def modules(root, count, forged=()):
    for number in range(count):
        source = put(root, {f"m{number}.py": "X = 1"}) / f"m{number}.py"
        compiled(source, "X = 2" if number in forged else None)
    return root


def program(path, text):
    put(path.parent, {path.name: text})
    path.chmod(0o755)
    return path


def stand_in(path, answer="same", version=f"{MINOR}.99", tag=TAG):
    """A Python that gives one answer to everything, and writes `PATH.ran` when it starts."""
    text = f"""#!{sys.executable} -IS
import json, os, sys
print(os.getpid(), file=open({str(path)!r} + ".ran", "a"), flush=True)
print("ready {version} {tag}", flush=True)
for line in sys.stdin.buffer:
    sys.stdin.buffer.read(sum(json.loads(line)[:2]))
    if {answer!r}:
        print({answer!r}, flush=True)
"""
    return program(path, text)


def ran(path):
    return path.with_name(f"{path.name}.ran").exists()
