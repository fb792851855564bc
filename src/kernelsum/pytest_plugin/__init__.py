"""The entry point of the pytest plugin.

pytest loads this module on every start, so it only registers options, and imports the rest on demand.
It has no assertions for pytest to rewrite: PYTEST_DONT_REWRITE
"""

from types import ModuleType

import pytest

# Each of these is both a command-line option and an ini key.
_OPTION_NAMES = ("kernelsum", "kernelsum_dist", "kernelsum_config")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelsum", "verify kernel packages against their manifests")
    group.addoption(
        "--kernelsum", metavar="PATH", action="append", help="add a test for each package at PATH or glob"
    )
    group.addoption(
        "--kernelsum-dist", metavar="NAME", action="append", help="add a test for an installed distribution"
    )
    group.addoption(
        "--kernelsum-config", metavar="FILE", help="take targets and options from [tool.kernelsum] in FILE"
    )
    parser.addini("kernelsum", "paths or globs to verify, one a line, relative to this file", type="linelist")
    parser.addini("kernelsum_dist", "installed distributions to verify", type="args")
    parser.addini("kernelsum_config", "a file with [tool.kernelsum], relative to this file")


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker, and load the rest of the plugin if anything is to be verified."""
    config.addinivalue_line("markers", "kernelsum: a package check added by the kernelsum plugin")
    if any(config.getoption(name) is not None or config.getini(name) for name in _OPTION_NAMES):
        from kernelsum.pytest_plugin.collection import SharedFolderPlugin, VerificationPlugin

        config.pluginmanager.register(VerificationPlugin(config), "kernelsum-gate")
        config.pluginmanager.register(SharedFolderPlugin(), "kernelsum-sharing")


@pytest.fixture(name="kernelsum", scope="session")
def kernelsum_fixture() -> ModuleType:
    """The kernelsum library, for `assert_intact(path, **options)` and `assert_installed(name, **options)`."""
    import kernelsum

    return kernelsum
