import os

import pytest

from kernelsum.downloads import client
from tests.downloads.index import serving


@pytest.fixture
def public_index():
    with serving() as index:
        yield index


@pytest.fixture(autouse=True)
def only_this_machine(monkeypatch, tmp_path, public_index):
    """Drop the machine's own indexes, proxies and passwords, and put a local index in PyPI's place."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) or name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(client, "default_index", lambda: f"{public_index.url}/simple")
    monkeypatch.setattr(client, "_FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def index():
    with serving() as index:
        yield index
