"""What the plugin is asked to verify: its options, else its ini keys, over `[tool.kernelsum]`.

A file inside a named target may make the check stricter, and nothing else.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from kernelsum import settings, trees
from kernelsum.formats import record
from kernelsum.settings import GivenOptions, Settings, TrustOptions, validate_options

_OPTION = "--kernelsum-config"
# A lock is of no use without its wheels.
_TRUST = (*TrustOptions.__annotations__, "wheels")


def read(config: pytest.Config) -> Settings:
    here = config.invocation_params.dir
    ini_folder = config.inipath.parent if config.inipath else here
    folder, patterns, names = here, config.getoption("kernelsum") or [], config.getoption("kernelsum_dist")
    if not (patterns or names):
        folder, patterns, names = ini_folder, config.getini("kernelsum"), config.getini("kernelsum_dist")
    # Absolute, since a test may change the working folder.
    targets = [path for pattern in patterns for path in settings.expand_target(str(folder), pattern)]
    roots = list(_roots(targets))
    option, key = config.getoption("kernelsum_config"), config.getini("kernelsum_config")
    stored = project = _of_project(config, roots)
    if option is not None or (key and not _is_inside(ini_folder, roots)):
        location = here / option if option is not None else ini_folder / key
        own = settings.read_named_config(str(location))
        # The option may have come from the addopts of a file in the target.
        is_typed = any(str(word).startswith(_OPTION) for word in config.invocation_params.args)
        own = own if is_typed or not _is_inside(location.parent, roots) else _only_stricter(own)
        trust = _trust(project)
        stored = own._replace(options={**trust, **own.options} if is_typed else {**own.options, **trust})
    elif key and not _trust(project):
        stored = _only_stricter(settings.read_named_config(str(ini_folder / key)))
    request = GivenOptions(targets, {"dist": names or None}).over(stored)
    return validate_options(request.expanded(), {**request.options, "output": None})


def _of_project(config: pytest.Config, roots: Sequence[Path]) -> GivenOptions:
    """The nearest table at or above the folder where pytest was started, else the one in its rootdir."""
    here = config.invocation_params.dir
    inside = GivenOptions()
    for folder in dict.fromkeys((here, *here.parents, config.rootpath)):
        location = folder / settings.CONFIG_FILE_NAME
        if location.is_file() and (stored := settings.read_config(str(location))):
            if not _is_inside(folder, roots):
                # The target's own trust options count only where they cannot widen the project's.
                return (
                    stored
                    if _trust(stored)
                    else stored._replace(options={**stored.options, **inside.options})
                )
            if _trust(stored) or not inside.options:
                inside = _only_stricter(stored)
    return inside


def _trust(stored: GivenOptions) -> dict[str, object]:
    return {name: value for name, value in stored.options.items() if name in _TRUST}


def _only_stricter(stored: GivenOptions) -> GivenOptions:
    return GivenOptions(
        options={**_trust(stored), **({"strict": True} if stored.options.get("strict") else {})}
    )


def _roots(targets: Sequence[str]) -> Iterator[Path]:
    """A manifest stands for its root. An archive holds no file that pytest would read."""
    for target in map(Path, filter(None, targets)):
        if target.is_dir() or not trees.is_named_as_an_archive(target.name):
            root = Path(os.path.abspath(target if target.is_dir() else target.parent))
            yield (root.parent if root.name.endswith(record.FOLDER_SUFFIX) else root).resolve()


def _is_inside(folder: Path, roots: Sequence[Path]) -> bool:
    return any(folder.resolve().is_relative_to(root) for root in roots)
