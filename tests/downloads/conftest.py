import pytest

from kernelsum.downloads import client
from tests.downloads.index import serving
from tests.downloads.project import Project


@pytest.fixture
def public_index():
    with serving() as index:
        yield index


@pytest.fixture(autouse=True)
def only_this_machine(monkeypatch, tmp_path, public_index):
    """Drop the machine's own passwords and certificates, and put a local index in PyPI's place."""
    for name in ("PIP_NO_INDEX", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    # With no such variable at all, macOS and Windows would supply the system's proxy.
    monkeypatch.setenv("NO_PROXY", "example.invalid")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(client, "default_index", lambda: f"{public_index.url}/simple")
    monkeypatch.setattr(client, "_FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def index():
    with serving() as index:
        yield index


@pytest.fixture
def project(tmp_path, index):
    return Project(tmp_path, index)
