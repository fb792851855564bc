"""The pytest plugin. pytest loads it on every start, so it only registers options. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from types import ModuleType

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernelsum", "verify kernel packages against their manifests").addoption
    add("--kernelsum", metavar="PATH", action="append", help="add a test for each package at PATH or glob")
    add("--kernelsum-dist", metavar="NAME", action="append", help="add a test for an installed distribution")
    add("--kernelsum-config", metavar="FILE", help="take targets and options from [tool.kernelsum] in FILE")
    parser.addini("kernelsum", "paths or globs to verify, one a line, relative to this file", type="linelist")
    parser.addini("kernelsum_dist", "installed distributions to verify", type="args")
    parser.addini("kernelsum_config", "a file with [tool.kernelsum], relative to this file")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kernelsum: a package check added by the kernelsum plugin")
    names = ("kernelsum", "kernelsum_dist", "kernelsum_config")
    if any(config.getoption(name) is not None or config.getini(name) for name in names):
        from kernelsum.pytest_plugin.collection import Controller, Gate

        config.pluginmanager.register(Gate(config), "kernelsum-gate")
        config.pluginmanager.register(Controller(), "kernelsum-sharing")


@pytest.fixture(name="kernelsum", scope="session")
def kernelsum_fixture() -> ModuleType:
    """The kernelsum library, for `assert_intact(path, **options)` and `assert_installed(name, **options)`."""
    import kernelsum

    return kernelsum
