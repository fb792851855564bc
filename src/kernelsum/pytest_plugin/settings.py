"""Work out what the plugin is to verify, and with which options.

Targets come from the command line, or else from the ini keys, or else from `[tool.kernelsum]`. Options
come from the project's `[tool.kernelsum]`, or from a configuration file that is named.

pytest may have been started inside a target, and the target may bring its own pytest.ini or pyproject.toml.
A package must not be able to waive its own findings or choose its own signer. So a file inside a named
target may make the check stricter, and nothing else.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from kernelsum import settings, trees
from kernelsum.formats import record
from kernelsum.settings import GivenOptions, Settings, TrustOptions, validate_options

_CONFIG_OPTION = "--kernelsum-config"
# `wheels` goes with the trust options, because a lock is of no use without its wheels.
_TRUST_OPTIONS = (*TrustOptions.__annotations__, "wheels")


def read_settings(config: pytest.Config) -> Settings:
    """Combine pytest's options and ini keys with the configuration files, and validate the result."""
    asked_for = _read_named_targets(config)
    target_roots = _find_target_roots(asked_for.targets)
    request = asked_for.laid_over(_read_configuration(config, target_roots))
    options = dict(request.options)
    # pytest reports the results, so a report file that the configuration names is not written.
    options["output"] = None
    # A test run must not replace the baseline that other checks rely on.
    options["save_baseline"] = None
    return validate_options(request.expand_targets(), options)


def _read_named_targets(config: pytest.Config) -> GivenOptions:
    """Return the paths and distributions that the command line names, or else that the ini file names."""
    folder = config.invocation_params.dir
    patterns = config.getoption("kernelsum") or []
    distributions = config.getoption("kernelsum_dist")
    if not patterns and not distributions:
        folder = _ini_folder(config)
        patterns = config.getini("kernelsum")
        distributions = config.getini("kernelsum_dist")

    targets = []
    for pattern in patterns:
        # The paths are made absolute, since a test may change the working folder.
        targets += settings.expand_target(str(folder), pattern)
    return GivenOptions(targets, {"dist": distributions or None})


def _read_configuration(config: pytest.Config, target_roots: Sequence[Path]) -> GivenOptions:
    """Return the stored options that apply: those of a named file, or else the project's."""
    project = _read_project_table(config, target_roots)

    named_by_option = config.getoption("kernelsum_config")
    if named_by_option is not None:
        location = config.invocation_params.dir / named_by_option
        return _read_named_file(config, location, project, target_roots)

    named_by_ini_key = config.getini("kernelsum_config")
    if not named_by_ini_key:
        return project
    ini_folder = _ini_folder(config)
    location = ini_folder / named_by_ini_key
    if not _is_inside_target(ini_folder, target_roots):
        return _read_named_file(config, location, project, target_roots)

    # The ini file is the target's own, so the target chose this configuration. One more key or pin would
    # widen what the project trusts, so the file counts only if the project has no trust options.
    if _trust_options(project):
        return project
    return _keep_only_stricter(settings.read_named_config(str(location)))


def _read_named_file(
    config: pytest.Config, location: Path, project: GivenOptions, target_roots: Sequence[Path]
) -> GivenOptions:
    """Read a named configuration file. It takes the place of the project's table, apart from trust."""
    named = settings.read_named_config(str(location))
    project_trust = _trust_options(project)
    if _is_config_option_typed(config):
        # The user chose this file, so it has the last word wherever it lies.
        return _with_options(named, defaults=project_trust, overrides=named.options)

    # An ini key or `addopts` named this file, and `addopts` may come from a file in the target.
    if _is_inside_target(location.parent, target_roots):
        named = _keep_only_stricter(named)
    return _with_options(named, defaults=named.options, overrides=project_trust)


def _read_project_table(config: pytest.Config, target_roots: Sequence[Path]) -> GivenOptions:
    """Read the project's `[tool.kernelsum]`, which is the first table that lies outside every target.

    The search goes up from the folder in which pytest was started, and ends with pytest's rootdir. A table
    that it meets inside a target on the way can only make the check stricter.
    """
    start = config.invocation_params.dir
    from_target = GivenOptions()
    for folder in dict.fromkeys((start, *start.parents, config.rootpath)):
        location = folder / settings.CONFIG_FILE_NAME
        if not location.is_file():
            continue
        table = settings.read_config(str(location))
        if table is None:
            continue

        if _is_inside_target(folder, target_roots):
            # Of several tables inside a target, the last one that has trust options counts.
            if _trust_options(table) or not from_target.options:
                from_target = _keep_only_stricter(table)
            continue

        # The target's own trust options count only where they cannot widen the project's.
        if _trust_options(table):
            return table
        return _with_options(table, defaults=table.options, overrides=from_target.options)
    return from_target


def _is_config_option_typed(config: pytest.Config) -> bool:
    """Tell whether --kernelsum-config is on the command line itself, and not only in `addopts`."""
    return any(str(argument).startswith(_CONFIG_OPTION) for argument in config.invocation_params.args)


def _trust_options(table: GivenOptions) -> dict[str, object]:
    return {name: value for name, value in table.options.items() if name in _TRUST_OPTIONS}


def _keep_only_stricter(table: GivenOptions) -> GivenOptions:
    """Drop a table's targets, and every option but the trust options and `strict = true`."""
    options = _trust_options(table)
    if table.options.get("strict"):
        options["strict"] = True
    return GivenOptions(options=options)


def _with_options(
    table: GivenOptions, *, defaults: Mapping[str, Any], overrides: Mapping[str, Any]
) -> GivenOptions:
    """Return a table's targets with new options. Where both sets have an option, `overrides` wins."""
    options = dict(defaults)
    options.update(overrides)
    return table._replace(options=options)


def _find_target_roots(targets: Sequence[str]) -> list[Path]:
    """Return the folders whose files belong to the named targets, with links resolved."""
    roots = []
    for target in targets:
        # An empty target is refused later, when the options are validated.
        if not target:
            continue
        path = Path(target)
        if path.is_dir():
            folder = path
        elif trees.is_named_as_an_archive(path.name):
            # pytest reads no file from inside an archive.
            continue
        else:
            # A manifest stands for the folder that it describes.
            folder = path.parent
        root = Path(os.path.abspath(folder))
        # A RECORD describes the folder above its own.
        if root.name.endswith(record.FOLDER_SUFFIX):
            root = root.parent
        roots.append(root.resolve())
    return roots


def _is_inside_target(folder: Path, target_roots: Sequence[Path]) -> bool:
    return any(folder.resolve().is_relative_to(root) for root in target_roots)


def _ini_folder(config: pytest.Config) -> Path:
    """Return the folder to which the paths in ini keys are relative."""
    if config.inipath:
        return config.inipath.parent
    return config.invocation_params.dir
