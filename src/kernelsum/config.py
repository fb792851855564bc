"""`[tool.kernelsum]`, for the command and the pytest plugin."""

import os
import sys
from dataclasses import dataclass, field
from typing import Any, cast, get_type_hints

from kernelsum.errors import UsageError, reason
from kernelsum.formats.text import decode_text
from kernelsum.options import Options, strings
from kernelsum.reports import ReportFormat

FILE_NAME = "pyproject.toml"

_PATH_KEYS = ("targets", "key", "signature", "trusted_root", "manifest", "env", "python", "output")


@dataclass
class Config:
    targets: list[str] = field(default_factory=list)
    options: Options = field(default_factory=Options)
    format: ReportFormat | None = None
    output: str | None = None

    def retarget(self, targets: list[str], names: list[str]) -> None:
        """Verify these in place of what was configured. `env` stays only as the place to find `names`."""
        self.targets = targets
        self.options["dist"] = names
        if not names:
            self.options.pop("env", None)


def read(location: str) -> Config | None:
    """None if the file has no such table. Paths in it are relative to the file."""
    table = _table(location)
    if table is None:
        return None
    values = _validated(table, location)
    folder = os.path.dirname(location)
    for key in values.keys() & _PATH_KEYS:
        # `python` may be a command on PATH. An empty value stays empty, to be refused later.
        is_command = key == "python" and not os.path.dirname(values[key])
        places = [
            os.path.join(folder, path) if path and not is_command else path for path in strings(values[key])
        ]
        values[key] = places if isinstance(values[key], list) else places[0]
    targets, name, output = (values.pop(key, None) for key in ("targets", "format", "output"))
    return Config(strings(targets), cast(Options, values), name, output)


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
    types = {"targets": str | list[str], "format": ReportFormat, "output": str, **get_type_hints(Options)}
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
