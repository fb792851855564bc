"""The settings of a verification, from the options that were given to the values that a run uses.

`options` declares each option, and `configuration` reads options from a file. `validate_options` then turns
them into `Settings`, whichever interface they came from.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from kernelsum.errors import UsageError
from kernelsum.settings.configuration import (
    CONFIG_FILE_NAME,
    GivenOptions,
    expand_target,
    read_config,
    read_named_config,
    with_config,
)
from kernelsum.settings.options import (
    OPTIONS,
    REPORT_FORMATS,
    CheckOptions,
    FetchOptions,
    Options,
    ReportFormat,
    StrPath,
    TrustOptions,
    as_string,
    as_strings,
)

__all__ = [
    "CONFIG_FILE_NAME",
    "REPORT_FORMATS",
    "CheckOptions",
    "FetchOptions",
    "GivenOptions",
    "Options",
    "ReportFormat",
    "Settings",
    "StrPath",
    "TrustOptions",
    "as_string",
    "as_strings",
    "expand_target",
    "read_config",
    "read_named_config",
    "validate_options",
    "with_config",
]

_FORMAT_BY_SUFFIX: dict[str, ReportFormat] = {
    ".json": "json",
    ".sarif": "sarif",
    ".xml": "junit",
    ".md": "markdown",
}


class Settings(NamedTuple):
    """The targets and the validated options of a run. Each field has the name of its option."""

    targets: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    # The location of each key, or the key itself.
    key: tuple[str | bytes, ...] = ()
    # The location of the signature, or the signature itself.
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
    pid: int | None = None
    wheels: tuple[str, ...] = ()
    index_url: str | None = None
    dist: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    ignore_missing: bool = False
    strict: bool = False
    jobs: int | None = None
    bytecode: Literal["check", "skip"] = "check"
    python: str | None = None
    format: ReportFormat = "text"
    output: str | None = None
    save_baseline: str | None = None
    quiet: bool = False
    config: str | None = None
    progress: Callable[[str, int, int], object] | None = None

    @property
    def is_anchored(self) -> bool:
        """Tell whether the run asks "is it what was published?", and not only "is it damaged?"."""
        return bool(self.pin or self.key or self.identity or self.repository or self.lock)

    @property
    def checked_host_paths(self) -> tuple[str, ...]:
        """Return the files and folders of this machine that the run is asked to check."""
        if self.image:
            return (self.image, *self.wheels)
        if self.env:
            return (self.env, *self.targets, *self.wheels)
        return (*self.targets, *self.wheels)


def validate_options(
    targets: Iterable[str], options: Mapping[str, object], known: type = Options
) -> Settings:
    """Return the settings that the options describe. Refuse any that would weaken a check unnoticed.

    `known` is the TypedDict of the options that the caller accepts. A value of None counts as not given.
    """
    values: dict[str, Any] = {}
    for name, value in options.items():
        if name not in known.__annotations__:
            raise UsageError(f"unknown option {name!r}; the options are {', '.join(known.__annotations__)}")
        if value is not None:
            values[name] = OPTIONS[name].validate(value)
    if "format" not in values:
        suffix = os.path.splitext(values.get("output", ""))[1].lower()
        values["format"] = _FORMAT_BY_SUFFIX.get(suffix, "text")
    settings = Settings(tuple(targets), **values)
    if settings.pid and settings.image:
        raise UsageError("give --pid or --image, not both: a process has a root folder of its own")
    _require_complete_trust_options(settings)
    return settings


def _require_complete_trust_options(settings: Settings) -> None:
    """Refuse a trust option that proves nothing without another."""
    is_keyless = bool(settings.identity or settings.repository)
    if bool(settings.identity) != bool(settings.issuer):
        raise UsageError("--identity and --issuer go together: any issuer could assert an identity")
    if settings.trusted_root and not is_keyless:
        raise UsageError("--trusted-root needs --repository, or --identity and --issuer")
    if settings.signature and not (settings.key or is_keyless):
        raise UsageError("--signature needs --key, --repository, or --identity and --issuer")
