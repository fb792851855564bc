"""What the plugin is asked to verify: its options, else its ini keys, over `[tool.kernelsum]`."""

import os
from pathlib import Path

import pytest

from kernelsum.settings import pyproject as configuration
from kernelsum.settings.options import Options


def read(config: pytest.Config) -> configuration.Config:
    here = config.invocation_params.dir
    ini_folder = config.inipath.parent if config.inipath else here
    paths = [_locate(here, path) for path in config.getoption("kernelsum") or ()]
    names = config.getoption("kernelsum_dist") or []
    if not (paths or names):
        paths = [_locate(ini_folder, path) for path in config.getini("kernelsum")]
        names = config.getini("kernelsum_dist")
    option, key = config.getoption("kernelsum_config"), config.getini("kernelsum_config")
    given = Options(dist=names or None)
    if option is not None or key:
        given["config"] = _locate(ini_folder, key) if option is None else _locate(here, option)
        settings = configuration.settle(paths, given)
    else:
        settings = _of_project(config.rootpath / configuration.FILE_NAME, paths).overridden(paths, given)
    settings.targets = [os.path.normpath(path) if path else path for path in settings.targets]
    return settings


def _locate(folder: Path, path: str) -> str:
    """Absolute, since a test may change the working folder. An empty path stays empty, to be refused."""
    return str(folder / path) if path else path


def _of_project(location: Path, paths: list[str]) -> configuration.Config:
    """A tree that is named cannot waive its own findings, so a file inside one is not read."""
    inside = any(location.parent.resolve().is_relative_to(Path(path).resolve()) for path in paths)
    return (
        None if inside or not location.is_file() else configuration.read(str(location))
    ) or configuration.Config()
