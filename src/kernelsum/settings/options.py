"""The options of a verification: one definition for the library, the command and the configuration."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypedDict, get_args

from kernelsum.errors import UsageError

StrPath = str | os.PathLike[str]
ReportFormat = Literal["text", "json", "junit", "sarif", "github"]
REPORT_FORMATS: tuple[ReportFormat, ...] = get_args(ReportFormat)


class TrustOptions(TypedDict, total=False):
    pin: str | Sequence[str] | None
    key: StrPath | Sequence[StrPath] | None
    signature: StrPath | None
    identity: str | None
    issuer: str | None
    repository: str | None
    trusted_root: StrPath | None
    commit: str | None


class CheckOptions(TrustOptions, total=False):
    manifest: StrPath | None
    env: StrPath | None
    allow: str | Sequence[str] | None
    ignore_missing: bool
    strict: bool
    jobs: int | None
    bytecode: Literal["check", "skip"] | None
    python: StrPath | None
    format: ReportFormat | None
    output: StrPath | None
    config: StrPath | None


class Options(CheckOptions, total=False):
    dist: str | Sequence[str] | None


_PLAIN_TYPES: dict[str, type] = {
    **dict.fromkeys(("identity", "issuer", "repository", "commit"), str),
    **dict.fromkeys(("ignore_missing", "strict"), bool),
}


def strings(value: StrPath | Iterable[StrPath] | None) -> list[str]:
    """An option that takes one value or several, as a list."""
    if value is None:
        return []
    try:
        return [os.fsdecode(v) for v in ([value] if isinstance(value, str | bytes | os.PathLike) else value)]
    except TypeError:
        raise UsageError(f"expected a string, a path or a list of them, not {value!r}") from None


def required(value: StrPath) -> str:
    """One path, as a string."""
    values = strings(value)
    if len(values) != 1:
        raise UsageError(f"expected one path, not {value!r}")
    return values[0]


def one(value: StrPath | None) -> str | None:
    return None if value is None else required(value)


def check_options(options: Mapping[str, object], known: type = Options) -> None:
    """Refuse what would otherwise weaken a check unnoticed."""
    for name, value in options.items():
        if name not in known.__annotations__:
            raise UsageError(f"unknown option {name!r}; the options are {', '.join(known.__annotations__)}")
        # An unset CI variable arrives as an empty value, which must not switch authentication off.
        if value == "" or (value in ([], ()) and name in TrustOptions.__annotations__):
            raise UsageError(f"--{name.replace('_', '-')} is empty; give a value or leave the option out")
        if value is not None and not isinstance(value, _PLAIN_TYPES.get(name, object)):
            raise UsageError(f"{name} takes a {_PLAIN_TYPES[name].__name__}, not {value!r}")
    jobs = options.get("jobs")
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise UsageError(f"--jobs takes a whole number of 1 or more, not {jobs!r}")
    if options.get("bytecode") not in (None, "check", "skip"):
        raise UsageError(f"--bytecode takes check or skip, not {options['bytecode']!r}")
    if options.get("format") not in (None, *REPORT_FORMATS):
        raise UsageError(f"--format takes one of {', '.join(REPORT_FORMATS)}, not {options['format']!r}")
