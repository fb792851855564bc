"""Read `[tool.kernelsum]`, and combine it with the options that were given directly."""

import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from kernelsum.errors import UsageError, describe_error
from kernelsum.formats.text import decode_text, load_toml
from kernelsum.settings.options import OPTIONS, Options, as_string, as_strings

CONFIG_FILE_NAME = "pyproject.toml"

# In the order in which a message lists them, which is that of the library's keywords.
_KEYS = (
    "targets",
    *(name for name in Options.__annotations__ if "configuration" in OPTIONS[name].interfaces),
)


class GivenOptions(NamedTuple):
    """Targets and options as they were given, before they are validated."""

    targets: Sequence[str] = ()
    options: Mapping[str, Any] = MappingProxyType({})
    # Set when the targets came from a configuration: they are relative to this folder, and may be globs.
    folder: str | None = None

    @property
    def names_a_target(self) -> bool:
        """Tell whether a path, a distribution, an environment, an image or a process is named."""
        return bool(self.targets) or any(self.options.get(name) for name in ("dist", "env", "image", "pid"))

    def laid_over(self, stored: GivenOptions) -> GivenOptions:
        """Lay these options over those of a configuration. Waivers add up; any other option replaces."""
        options = dict(stored.options)
        if self.names_a_target:
            options.pop("dist", None)
            # An environment or image stays only as the place in which to find a named distribution.
            if self.targets or self.options.get("pid") or not self.options.get("dist"):
                options.pop("image", None)
            if not self.options.get("dist"):
                options.pop("env", None)
        for name, value in self.options.items():
            if value is not None:
                options[name] = value
        options["allow"] = as_strings(stored.options.get("allow")) + as_strings(self.options.get("allow"))
        if self.names_a_target:
            return GivenOptions(self.targets, options, self.folder)
        return GivenOptions(stored.targets, options, stored.folder)

    def expand_targets(self) -> Sequence[str]:
        """Return the targets as paths. Only a configuration's are globs, and not those inside an image."""
        if self.folder is None or self.options.get("image"):
            return self.targets
        paths = []
        for pattern in self.targets:
            paths += expand_target(self.folder, pattern)
        return paths


def with_config(asked: GivenOptions, *, search: bool = False) -> GivenOptions:
    """Add the configuration that the `config` option names. With `search`, fall back on ./pyproject.toml."""
    location = asked.options.get("config")
    if location:
        return asked.laid_over(read_named_config(as_string(location)))
    # The file is never read for a named target, which could otherwise waive its own findings.
    if search and not asked.names_a_target and os.path.isfile(CONFIG_FILE_NAME):
        stored = read_config(CONFIG_FILE_NAME)
        if stored is not None:
            return asked.laid_over(stored)
    return asked


def expand_target(folder: str, pattern: str) -> list[str]:
    """Return the paths that a target, which may be a glob, stands for in a folder."""
    if not pattern:
        # Joining would turn it into the folder. It stays empty, to be refused later.
        return [""]
    literal_path = os.path.join(folder, pattern)
    if os.path.lexists(literal_path) or not any(wildcard in pattern for wildcard in "*?["):
        return [literal_path]
    import glob

    matches = glob.glob(pattern, root_dir=folder or None, recursive=True)
    if not matches:
        raise UsageError(f"the target {pattern} matches nothing in {os.path.abspath(folder)}")
    return [os.path.join(folder, match) for match in sorted(matches)]


def read_named_config(location: str) -> GivenOptions:
    """Read a configuration that the user named, which therefore must have the table."""
    stored = read_config(location)
    if stored is None:
        raise UsageError(f"{location} has no [tool.kernelsum] table")
    return stored


def read_config(location: str) -> GivenOptions | None:
    """Read the options in a file's `[tool.kernelsum]`, or return None if the file has no such table."""
    table = _load_table(location)
    if table is None:
        return None
    values = _read_keys(table, f"[tool.kernelsum] in {location}")
    folder = os.path.dirname(location)
    targets = as_strings(values.pop("targets", None))
    for name, value in values.items():
        if _is_host_path(name, values):
            values[name] = _join_paths(folder, value)
    return GivenOptions(targets, values, folder)


def _load_table(location: str) -> object:
    """Return whatever a TOML file holds at `tool.kernelsum`, or None."""
    try:
        with open(location, "rb") as file:
            tools = load_toml(decode_text(file.read())).get("tool")
    except OSError as error:
        raise UsageError(f"cannot read the configuration {location}: {describe_error(error)}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{location} is not valid TOML: {error}") from None
    if not isinstance(tools, dict):
        return None
    return tools.get("kernelsum")


def _read_keys(table: object, where: str) -> dict[str, Any]:
    """Return a table's values by option name. Refuse an unknown key, and a value of the wrong TOML type."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} is not a table")
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UsageError(f"{where} has one key twice, with - and with _; remove one")
    for name in _KEYS:
        if name in values:
            _require_toml_type(name, values[name], where)
    for key in table:
        name = key.replace("-", "_")
        if name not in _KEYS:
            raise UsageError(f"{where} has the unknown key {key!r}; {_suggest_key(name)}")
    return values


def _require_toml_type(name: str, value: object, where: str) -> None:
    """Refuse a value of the wrong type. `validate_options` judges the value itself, if it is used."""
    if name == "targets" or OPTIONS[name].is_repeatable:
        elements = value if isinstance(value, list) else [value]
        is_valid = all(isinstance(element, str) for element in elements)
        expected = "a string or a list of strings"
    elif OPTIONS[name].kind == "flag":
        is_valid = isinstance(value, bool)
        expected = "true or false"
    elif OPTIONS[name].kind == "number":
        is_valid = isinstance(value, int) and not isinstance(value, bool)
        expected = "a whole number"
    else:
        is_valid = isinstance(value, str)
        expected = "a string"
    if not is_valid:
        raise UsageError(f"{where} has {name} = {value!r}: it must be {expected}")


def _suggest_key(unknown_name: str) -> str:
    """Name the closest key, or all the keys if none is close."""
    from difflib import get_close_matches

    closest = get_close_matches(unknown_name, _KEYS, 1)
    hint = f"did you mean {closest[0]!r}?" if closest else f"the keys are {', '.join(_KEYS)}"
    return hint.replace("_", "-")


def _is_host_path(name: str, values: Mapping[str, Any]) -> bool:
    """Tell whether an option of a configuration is a path on this machine."""
    if name == "env" and "image" in values:
        # The environment lies inside the image.
        return False
    if name == "python" and not os.path.dirname(values[name]):
        # A bare name is a command on PATH.
        return False
    return OPTIONS[name].is_host_path


def _join_paths(folder: str, value: object) -> object:
    """Put a folder before a path, or before each in a list. An empty one stays empty, to be refused later."""
    if isinstance(value, list):
        return [_join_paths(folder, path) for path in value]
    path = as_string(value)
    return os.path.join(folder, path) if path else ""
