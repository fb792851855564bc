"""The options of a verification: one definition for the library, the command and the configuration."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from kernelsum.core import limits
from kernelsum.errors import UsageError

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


def settle(targets: Iterable[str], options: Mapping[str, object], known: type = Options) -> Settings:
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
            value = tuple(strings(value)) if name in REPEATABLE else required(value)
        # An unset CI variable arrives as an empty value, which must not switch authentication off.
        if not (value or name in ("allow", "dist")) or (name in REPEATABLE and "" in value):
            raise UsageError(f"{option} is empty; give a value or leave the option out")
        return value
    if wanted:
        raise UsageError(f"{option} takes {wanted}, not {_brief(value)}")
    return value


def strings(value: object) -> list[str]:
    """An option that takes one value or several, as a list."""
    if value is None:
        return []
    is_one = isinstance(value, str | bytes | bytearray) or not isinstance(value, Iterable)
    return [required(each) for each in ([value] if is_one else value)]  # type: ignore[attr-defined]


def required(value: object) -> str:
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
