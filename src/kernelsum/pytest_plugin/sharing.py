"""Under pytest-xdist, the first worker that needs the report makes it, and the others read it."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar

import pytest

from kernelsum.authoring import atomic, locking

_KEY = "kernelsum_folder"

_Result = TypeVar("_Result")


class Controller:
    """Gives the workers a private folder, which lasts as long as this one run."""

    def __init__(self) -> None:
        self._folder: str | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._folder = self._folder or tempfile.mkdtemp(prefix="kernelsum-")
        # A worker on another machine must not read a pickle from a folder that anyone there could make.
        if node.gateway.spec.popen:
            node.workerinput[_KEY] = self._folder

    def pytest_unconfigure(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def once(config: pytest.Config, make: Callable[[], _Result]) -> _Result:
    folder = getattr(config, "workerinput", {}).get(_KEY)
    if folder is None:
        return make()
    location = os.path.join(folder, "result")
    with locking.exclusively(folder):
        if not os.path.exists(location):
            atomic.write_all({location: pickle.dumps(make())})
    with open(location, "rb") as file:
        result: _Result = pickle.load(file)
    return result
