"""`[tool.kernelsum]`, shared by the command, the library and the pytest plugin."""

import os
import sys
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from kernelsum.errors import UsageError, reason
from kernelsum.formats.decoding import decode_text
from kernelsum.settings.options import FLAGS, REPEATABLE, Options, required, strings

FILE_NAME = "pyproject.toml"

_HOST_PATHS = ("key", "signature", "trusted_root", "manifest", "python", "output", "image", "lock", "wheels")


class Request(NamedTuple):
    """Targets and options as they were given, before they are checked."""

    targets: Sequence[str] = ()
    options: Mapping[str, Any] = MappingProxyType({})
    # Set when the targets came from a file: they are relative to this folder, and may be globs.
    folder: str | None = None

    @property
    def names_a_target(self) -> bool:
        return bool(self.targets or any(map(self.options.get, ("dist", "env", "image"))))

    def over(self, stored: "Request") -> "Request":
        """What was asked for directly, on top of a configuration. Only waivers add up."""
        options = dict(stored.options)
        if self.names_a_target:
            options.pop("dist", None)
            # An environment or image stays only as the place in which to find a named distribution.
            if self.targets or not self.options.get("dist"):
                options.pop("image", None)
            if not self.options.get("dist"):
                options.pop("env", None)
        options |= {name: value for name, value in self.options.items() if value is not None}
        options["allow"] = strings(stored.options.get("allow")) + strings(self.options.get("allow"))
        return (self if self.names_a_target else stored)._replace(options=options)

    def expanded(self) -> Sequence[str]:
        if self.folder is None or self.options.get("image"):
            return self.targets
        return [path for pattern in self.targets for path in expand(self.folder, pattern)]


def configured(asked: Request, *, search: bool = False) -> Request:
    """`search` lets ./pyproject.toml count if nothing is named."""
    stored = None
    if location := asked.options.get("config"):
        stored = read_named(required(location))
    # Never for a named target, which could then waive its own findings.
    elif search and not asked.names_a_target and os.path.isfile(FILE_NAME):
        stored = read(FILE_NAME)
    return asked.over(stored) if stored else asked


def expand(folder: str, pattern: str) -> list[str]:
    """The paths that a target stands for. An empty one stays empty, to be refused later."""
    whole = os.path.join(folder, pattern) if pattern else ""
    if os.path.lexists(whole) or not any(mark in pattern for mark in "*?["):
        return [whole]
    import glob

    if matches := glob.glob(pattern, root_dir=folder or None, recursive=True):
        return [os.path.join(folder, match) for match in sorted(matches)]
    raise UsageError(f"the target {pattern} matches nothing in {os.path.abspath(folder)}")


def read_named(location: str) -> Request:
    if stored := read(location):
        return stored
    raise UsageError(f"{location} has no [tool.kernelsum] table")


def read(location: str) -> Request | None:
    """None if the file has no such table. Paths in it are relative to the file."""
    table = _table(location)
    if table is None:
        return None
    values = _validated(table, location)
    folder = os.path.dirname(location)
    targets = strings(values.pop("targets", None))
    # With an image, `env` lies inside it.
    for key in values.keys() & {*_HOST_PATHS, *(() if "image" in values else ["env"])}:
        # `python` may be a command on PATH. An empty value stays empty, to be refused later.
        is_command = key == "python" and not os.path.dirname(values[key])
        places = [
            os.path.join(folder, path) if path and not is_command else path for path in strings(values[key])
        ]
        values[key] = places if isinstance(values[key], list) else places[0]
    return Request(targets, values, folder)


def _table(location: str) -> Any:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        with open(location, "rb") as file:
            tools = tomllib.loads(decode_text(file.read())).get("tool")
    except OSError as error:
        raise UsageError(f"cannot read the configuration {location}: {reason(error)}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{location} is not valid TOML: {error}") from None
    return tools.get("kernelsum") if isinstance(tools, dict) else None


def _validated(table: Any, location: str) -> dict[str, Any]:
    from difflib import get_close_matches

    from pydantic import ConfigDict, ValidationError, create_model

    where = f"[tool.kernelsum] in {location}"
    if not isinstance(table, dict):
        raise UsageError(f"{where} is not a table")
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise UsageError(f"{where} has one key twice, with - and with _; remove one")
    types: dict[str, Any] = {
        name: str | list[str] if name in ("targets", *REPEATABLE) else bool if name in FLAGS else str
        for name in ("targets", *Options.__annotations__)
        if name not in ("config", "progress")
    }
    types["jobs"] = int
    fields: dict[str, Any] = {name: (kind, None) for name, kind in types.items()}
    try:
        create_model("Config", __config__=ConfigDict(extra="forbid", strict=True), **fields).model_validate(
            values
        )
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        key = str(problem["loc"][0])
        if key in types:
            raise UsageError(f"{where} has {key} = {values[key]!r}: {problem['msg'].lower()}") from None
        close = get_close_matches(key, types, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(types)}"
        written = next(name for name in table if name.replace("-", "_") == key)
        raise UsageError(f"{where} has the unknown key {written!r}; {hint.replace('_', '-')}") from None
    return values
