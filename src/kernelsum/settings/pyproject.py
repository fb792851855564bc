"""`[tool.kernelsum]`, shared by the command, the library and the pytest plugin."""

import os
import sys
from dataclasses import dataclass, field
from typing import Any, cast, get_type_hints

from kernelsum.errors import UsageError, reason
from kernelsum.formats.decoding import decode_text
from kernelsum.settings.options import Options, check_options, one, strings

FILE_NAME = "pyproject.toml"

_PATH_KEYS = ("targets", "key", "signature", "trusted_root", "manifest", "env", "python", "output")


@dataclass
class Config:
    targets: list[str] = field(default_factory=list)
    options: Options = field(default_factory=Options)

    def overridden(self, targets: list[str], given: Options) -> "Config":
        """What was asked for directly, on top of this. Only waivers add up."""
        options = self.options.copy()
        if names_a_target(targets, given):
            # `env` stays only as the place in which to find a named distribution.
            options.pop("dist", None)
            if not given.get("dist"):
                options.pop("env", None)
        else:
            targets = self.targets
        allow = strings(options.get("allow")) + strings(given.get("allow"))
        chosen = {name: value for name, value in given.items() if value is not None}
        return Config(targets, cast(Options, {**options, **chosen, "allow": allow}))


def names_a_target(targets: list[str], given: Options) -> bool:
    return bool(targets or given.get("dist") or given.get("env"))


def settle(targets: list[str], given: Options, *, search: bool = False) -> Config:
    """The targets and options of a run. `search` lets ./pyproject.toml count if nothing is named."""
    check_options(given)
    stored = None
    if location := one(given.get("config")):
        stored = read(location)
        if stored is None:
            raise UsageError(f"{location} has no [tool.kernelsum] table")
    # Never for a named target, which could then waive its own findings.
    elif search and not names_a_target(targets, given) and os.path.isfile(FILE_NAME):
        stored = read(FILE_NAME)
    return (stored or Config()).overridden(targets, given)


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
    return Config(strings(values.pop("targets", None)), cast(Options, values))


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
    types = {"targets": str | list[str], **get_type_hints(Options)}
    del types["config"]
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
