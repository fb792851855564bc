"""The options of a verification: one definition for the library, the command and the configuration."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from kernelsum.core import limits
from kernelsum.errors import UsageError, reason
from kernelsum.formats.text import decode_text

StrPath = str | os.PathLike[str]
ReportFormat = Literal["text", "json", "junit", "sarif", "github", "markdown"]
REPORT_FORMATS: tuple[ReportFormat, ...] = get_args(ReportFormat)

_FORMAT_OF_SUFFIX: dict[str, ReportFormat] = {
    ".json": "json",
    ".sarif": "sarif",
    ".xml": "junit",
    ".md": "markdown",
}


class TrustOptions(TypedDict, total=False):
    pin: str | Iterable[str] | None
    key: StrPath | Iterable[StrPath] | None
    signature: StrPath | bytes | None
    identity: str | Iterable[str] | None
    issuer: str | None
    repository: str | Iterable[str] | None
    trusted_root: StrPath | None
    commit: str | None
    lock: StrPath | Iterable[StrPath] | None


class CheckOptions(TrustOptions, total=False):
    manifest: StrPath | None
    env: StrPath | None
    image: StrPath | None
    wheels: StrPath | Iterable[StrPath] | None
    allow: str | Iterable[str] | None
    ignore_missing: bool
    strict: bool
    jobs: int | None
    bytecode: Literal["check", "skip"] | None
    python: StrPath | None
    format: ReportFormat | None
    output: StrPath | None
    quiet: bool
    config: StrPath | None
    progress: Callable[[str, int, int], object] | None


class Options(CheckOptions, total=False):
    dist: str | Iterable[str] | None


REPEATABLE = ("pin", "key", "identity", "repository", "lock", "wheels", "allow", "dist")
FLAGS = ("ignore_missing", "strict", "quiet")


class Settings(NamedTuple):
    """The options once they have been checked. Each has the name of its keyword."""

    targets: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    # Its location, or the signature itself.
    signature: str | bytes | None = None
    identity: tuple[str, ...] = ()
    issuer: str | None = None
    repository: tuple[str, ...] = ()
    trusted_root: str | None = None
    commit: str | None = None
    lock: tuple[str, ...] = ()
    manifest: str | None = None
    env: str | None = None
    image: str | None = None
    wheels: tuple[str, ...] = ()
    dist: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    ignore_missing: bool = False
    strict: bool = False
    jobs: int | None = None
    bytecode: Literal["check", "skip"] = "check"
    python: str | None = None
    format: ReportFormat = "text"
    output: str | None = None
    quiet: bool = False
    config: str | None = None
    progress: Callable[[str, int, int], object] | None = None

    @property
    def is_anchored(self) -> bool:
        """Whether the run asks "is it what was published?", not only "is it damaged?"."""
        return bool(self.pin or self.key or self.identity or self.repository or self.lock)


def validate_options(
    targets: Iterable[str], options: Mapping[str, object], known: type = Options
) -> Settings:
    """Refuse what would otherwise weaken a check unnoticed."""
    values: dict[str, Any] = {}
    for name, value in options.items():
        if name not in known.__annotations__:
            raise UsageError(f"unknown option {name!r}; the options are {', '.join(known.__annotations__)}")
        if value is not None:
            values[name] = _checked(name, value)
    suffix = os.path.splitext(values.get("output", ""))[1].lower()
    settings = Settings(tuple(targets), **{"format": _FORMAT_OF_SUFFIX.get(suffix, "text"), **values})
    is_keyless = bool(settings.identity or settings.repository)
    if bool(settings.identity) != bool(settings.issuer):
        raise UsageError("--identity and --issuer go together: any issuer could assert an identity")
    if settings.trusted_root and not is_keyless:
        raise UsageError("--trusted-root needs --repository, or --identity and --issuer")
    if settings.signature and not (settings.key or is_keyless):
        raise UsageError("--signature needs --key, --repository, or --identity and --issuer")
    return settings


def _checked(name: str, value: Any) -> object:
    option = f"--{name.replace('_', '-')}"
    choices = {"format": REPORT_FORMATS, "bytecode": ("check", "skip")}.get(name)
    if name in FLAGS:
        wanted = None if isinstance(value, bool) else "True or False"
    elif name == "jobs":
        wanted = None if isinstance(value, int) and value >= 1 else "a whole number of 1 or more"
    elif name == "progress":
        wanted = None if callable(value) else "a function of the stage, the amount done and the total"
    elif choices:
        wanted = None if value in choices else f"one of {', '.join(choices)}"
    else:
        if not (name == "signature" and isinstance(value, bytes)):
            value = tuple(as_strings(value)) if name in REPEATABLE else as_string(value)
        # An unset CI variable arrives as an empty value, which must not switch authentication off.
        if not (value or name in ("allow", "dist")) or (name in REPEATABLE and "" in value):
            raise UsageError(f"{option} is empty; give a value or leave the option out")
        return value
    if wanted:
        raise UsageError(f"{option} takes {wanted}, not {_brief(value)}")
    return value


def as_strings(value: object) -> list[str]:
    """An option that takes one value or several, as a list."""
    if value is None:
        return []
    is_one = isinstance(value, str | bytes | bytearray) or not isinstance(value, Iterable)
    return [as_string(each) for each in ([value] if is_one else value)]  # type: ignore[attr-defined]


def as_string(value: object) -> str:
    """One path or word, as a string."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise UsageError(f"expected a string or a path, not {_brief(value)}")
    text = os.fsdecode(value)
    if len(text) > limits.PATH_CHARACTERS or "\0" in text or (isinstance(value, bytes) and "\n" in text):
        raise UsageError(
            f"expected a path, and {_brief(value)} looks like a file's content; "
            "parse_manifest and verify_bytes take bytes"
        )
    return text


def _brief(value: object) -> str:
    text = repr(value[:40] if isinstance(value, str | bytes | bytearray) else value)
    return text if len(text) <= 40 else f"{text[:40]}..."


# `[tool.kernelsum]`, shared by the command, the library and the pytest plugin.


CONFIG_FILE_NAME = "pyproject.toml"

_HOST_PATHS = ("key", "signature", "trusted_root", "manifest", "python", "output", "image", "lock", "wheels")


class GivenOptions(NamedTuple):
    """Targets and options as they were given, before they are checked."""

    targets: Sequence[str] = ()
    options: Mapping[str, Any] = MappingProxyType({})
    # Set when the targets came from a file: they are relative to this folder, and may be globs.
    folder: str | None = None

    @property
    def names_a_target(self) -> bool:
        return bool(self.targets or any(map(self.options.get, ("dist", "env", "image"))))

    def over(self, stored: "GivenOptions") -> "GivenOptions":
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
        options["allow"] = as_strings(stored.options.get("allow")) + as_strings(self.options.get("allow"))
        return (self if self.names_a_target else stored)._replace(options=options)

    def expanded(self) -> Sequence[str]:
        if self.folder is None or self.options.get("image"):
            return self.targets
        return [path for pattern in self.targets for path in expand_target(self.folder, pattern)]


def with_config(asked: GivenOptions, *, search: bool = False) -> GivenOptions:
    """`search` lets ./pyproject.toml count if nothing is named."""
    stored = None
    if location := asked.options.get("config"):
        stored = read_named_config(as_string(location))
    # Never for a named target, which could then waive its own findings.
    elif search and not asked.names_a_target and os.path.isfile(CONFIG_FILE_NAME):
        stored = read_config(CONFIG_FILE_NAME)
    return asked.over(stored) if stored else asked


def expand_target(folder: str, pattern: str) -> list[str]:
    """The paths that a target stands for. An empty one stays empty, to be refused later."""
    whole = os.path.join(folder, pattern) if pattern else ""
    if os.path.lexists(whole) or not any(mark in pattern for mark in "*?["):
        return [whole]
    import glob

    if matches := glob.glob(pattern, root_dir=folder or None, recursive=True):
        return [os.path.join(folder, match) for match in sorted(matches)]
    raise UsageError(f"the target {pattern} matches nothing in {os.path.abspath(folder)}")


def read_named_config(location: str) -> GivenOptions:
    if stored := read_config(location):
        return stored
    raise UsageError(f"{location} has no [tool.kernelsum] table")


def read_config(location: str) -> GivenOptions | None:
    """None if the file has no such table. Paths in it are relative to the file."""
    table = _table(location)
    if table is None:
        return None
    values = _validated(table, location)
    folder = os.path.dirname(location)
    targets = as_strings(values.pop("targets", None))
    # With an image, `env` lies inside it.
    for key in values.keys() & {*_HOST_PATHS, *(() if "image" in values else ["env"])}:
        # `python` may be a command on PATH. An empty value stays empty, to be refused later.
        is_command = key == "python" and not os.path.dirname(values[key])
        places = [
            os.path.join(folder, path) if path and not is_command else path
            for path in as_strings(values[key])
        ]
        values[key] = places if isinstance(values[key], list) else places[0]
    return GivenOptions(targets, values, folder)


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
