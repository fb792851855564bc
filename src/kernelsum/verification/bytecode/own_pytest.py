"""The pytest that kernelsum's own Python has, which is the only one that a child may import."""

import os
import site
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kernelsum.verification.bytecode.caches import OLD_PYTESTS
from kernelsum.verification.bytecode.interpreters import Forbidden


class OwnPytest(NamedTuple):
    version: str = ""
    # Where a child finds it and what it needs.
    folders: tuple[str, ...] = ()


def find(off_limits: Iterable[str]) -> OwnPytest:
    from importlib.metadata import distributions

    # What kernelsum runs from is trusted already, even if it is the target.
    sites = (*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[3]))
    own = {os.path.realpath(folder) for folder in sites}
    # A child has a standard library of its own.
    unwanted = {os.path.realpath(os.curdir), os.path.realpath(os.path.dirname(os.__file__))}
    forbidden = Forbidden(off_limits)
    folders = []
    for entry in sys.path:
        real = os.path.realpath(entry)
        if real in own or (
            os.path.isabs(entry) and real not in unwanted and not forbidden.is_crossed_by(entry)
        ):
            folders.append(real)
    versions = (found.version for found in distributions(name="pytest", path=folders))
    version = next(versions, "")
    return OwnPytest("" if version.startswith(OLD_PYTESTS) else version, tuple(folders))
