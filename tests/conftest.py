import os
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from kernelsum.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
# For a longer search by hand: `pytest --hypothesis-profile=thorough`.
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=600)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_inherited_options(monkeypatch):
    """They were meant for this run, not for the pytest runs that tests start."""
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Keep pip, uv and `fetch` from this machine's indexes, in every test that is not marked to download.

    This is a hook and no fixture, so that it also covers the fixtures that several tests share.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not any(map(item.get_closest_marker, ("download", "large"))):
            for name in list(os.environ):
                if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy"):
                    patch.delenv(name)
            patch.setenv("PIP_CONFIG_FILE", os.devnull)
            for name in ("PIP_NO_INDEX", "PIP_DISABLE_PIP_VERSION_CHECK", "UV_OFFLINE"):
                patch.setenv(name, "1")
        return (yield)


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, monkeypatch):
    """The command, in this process."""
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*words):
        status = main([str(word) for word in words])
        return Run(status, *capfd.readouterr())

    return run
