"""The table of the options of a verification, and the validation of one option's value.

The command's arguments, the keys of the configuration and the library's keywords all come from `OPTIONS`. The
TypedDicts and `Settings` give the same options static types, and a test holds them to the table.
"""

import os
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypedDict, get_args

from kernelsum.core import limits
from kernelsum.errors import UsageError, without_passwords

StrPath = str | os.PathLike[str]
ReportFormat = Literal["text", "json", "junit", "sarif", "github", "markdown"]
REPORT_FORMATS: tuple[ReportFormat, ...] = get_args(ReportFormat)

OptionKind = Literal["text", "text-or-bytes", "choice", "flag", "number", "function"]
Interface = Literal["command", "library", "configuration"]

# The groups of `kernelsum verify --help`.
TARGET_GROUP = "what to verify"
_TRUST_GROUP = "what to trust"
_CHECK_GROUP = "how to check"
_REPORT_GROUP = "the report"

_MAX_QUOTED_CHARACTERS = 40


class Option(NamedTuple):
    """The declaration of one option."""

    name: str
    help_group: str
    help: str
    metavar: str | None = None
    kind: OptionKind = "text"
    choices: tuple[str, ...] = ()
    short_flag: str | None = None
    is_repeatable: bool = False
    # Whether an empty list is accepted. An empty string never is.
    allows_empty_list: bool = False
    # Whether the value is a path on this machine, which a configuration gives relative to its own folder.
    is_host_path: bool = False
    interfaces: tuple[Interface, ...] = ("command", "library", "configuration")

    @property
    def long_flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    def validate(self, value: object) -> object:
        """Return the value in the form that `Settings` keeps, or raise UsageError."""
        if self.kind in ("text", "text-or-bytes"):
            return self._validate_text(value)
        if self.kind == "flag":
            is_valid = isinstance(value, bool)
            expected = "True or False"
        elif self.kind == "number":
            is_valid = isinstance(value, int) and not isinstance(value, bool) and value >= 1
            expected = "a whole number of 1 or more"
        elif self.kind == "function":
            is_valid = callable(value)
            expected = "a function of the stage, the amount done and the total"
        else:
            is_valid = value in self.choices
            expected = f"one of {', '.join(self.choices)}"
        if not is_valid:
            raise UsageError(f"{self.long_flag} takes {expected}, not {_short_repr(value)}")
        return value

    def _validate_text(self, value: object) -> object:
        text: str | bytes | tuple[str | bytes, ...]
        if self.is_repeatable:
            text = tuple(map(self._as_text_or_bytes, _as_list(value)))
            is_empty = not all(text) or (not text and not self.allows_empty_list)
        else:
            text = self._as_text_or_bytes(value)
            is_empty = not text
        # An unset CI variable arrives as an empty value, which must not switch authentication off.
        if is_empty:
            raise UsageError(f"{self.long_flag} is empty; give a value or leave the option out")
        return text

    def _as_text_or_bytes(self, value: object) -> str | bytes:
        """Return one value as a string or, if the option takes a file's content, as those bytes."""
        if self.kind != "text-or-bytes":
            return as_string(value)
        if isinstance(value, bytes | bytearray):
            return bytes(value)
        # Messages quote a path, and this text could be a private key.
        if isinstance(value, str) and "-----BEGIN" in value:
            raise UsageError(f"{self.long_flag} takes a path, not PEM text; the library also takes bytes")
        return as_string(value)


# In the order of `kernelsum verify --help`.
_DECLARATIONS = (
    Option("manifest", TARGET_GROUP, "a manifest kept elsewhere, or a baseline", "FILE", is_host_path=True),
    Option(
        "dist", TARGET_GROUP, "an installed distribution", "NAME", is_repeatable=True, allows_empty_list=True
    ),
    Option(
        "env", TARGET_GROUP, "an environment: all of it, or where to find --dist", "PATH", is_host_path=True
    ),
    Option(
        "image",
        TARGET_GROUP,
        "a container image; TARGET, --dist and --env then lie in it",
        "PATH",
        is_host_path=True,
    ),
    Option(
        "pid",
        TARGET_GROUP,
        "a running process: its environment, and the code that it has loaded",
        "N",
        kind="number",
        interfaces=("command", "library"),
    ),
    Option(
        "wheels",
        TARGET_GROUP,
        "a folder with the wheels that were installed",
        "FOLDER",
        is_repeatable=True,
        is_host_path=True,
    ),
    # A check accepts this and does not use it, so that one set of options serves `fetch` and `verify`.
    Option("index_url", TARGET_GROUP, "an index for `fetch` to ask", interfaces=("library", "configuration")),
    Option(
        "config",
        TARGET_GROUP,
        "read [tool.kernelsum] from FILE (with no target: ./pyproject.toml)",
        "FILE",
        is_host_path=True,
        interfaces=("command", "library"),
    ),
    Option("pin", _TRUST_GROUP, "the manifest's or file's sha256", "SHA256", is_repeatable=True),
    Option(
        "lock",
        _TRUST_GROUP,
        "a lock file with the wheels' hashes",
        "FILE",
        is_repeatable=True,
        is_host_path=True,
    ),
    Option(
        "key",
        _TRUST_GROUP,
        "the signer's PEM public key",
        "PUB",
        kind="text-or-bytes",
        is_repeatable=True,
        is_host_path=True,
    ),
    Option(
        "signature",
        _TRUST_GROUP,
        "the signature or attestation, if it is not beside the file",
        "FILE",
        kind="text-or-bytes",
        is_host_path=True,
    ),
    Option("identity", _TRUST_GROUP, "the signer's Sigstore identity", "ID", is_repeatable=True),
    Option("issuer", _TRUST_GROUP, "the OIDC issuer of --identity", "URL"),
    Option("repository", _TRUST_GROUP, "the signer's GitHub repository", "OWNER/NAME", is_repeatable=True),
    Option(
        "trusted_root", _TRUST_GROUP, "a Sigstore root other than the public one", "FILE", is_host_path=True
    ),
    Option("commit", _TRUST_GROUP, "the commit that the kernel's provenance must name", "SHA"),
    Option(
        "allow",
        _CHECK_GROUP,
        "waive a kind or a cause, as in 'missing:*.so' or 'modified:PATH@sha256:HEX'",
        "NAME[:GLOB]",
        is_repeatable=True,
        allows_empty_list=True,
    ),
    Option("ignore_missing", _CHECK_GROUP, "the same as --allow missing", kind="flag"),
    Option("strict", _CHECK_GROUP, "fail on warnings too", kind="flag"),
    Option(
        "jobs",
        _CHECK_GROUP,
        "threads and child processes (default: the cores, 16 at most, and more while a disk is slow)",
        "N",
        kind="number",
    ),
    Option(
        "bytecode",
        _CHECK_GROUP,
        "recompile sources to check .pyc caches (default: check)",
        kind="choice",
        choices=("check", "skip"),
    ),
    Option(
        "python",
        _CHECK_GROUP,
        "the interpreter that wrote the caches (default: found by version)",
        "EXE",
        is_host_path=True,
    ),
    Option(
        "format",
        _REPORT_GROUP,
        f"{', '.join(REPORT_FORMATS)} (default: by --output's name, else text)",
        "NAME",
        kind="choice",
        choices=REPORT_FORMATS,
    ),
    Option(
        "output",
        _REPORT_GROUP,
        "write that format to FILE, and still print the text report",
        "FILE",
        is_host_path=True,
    ),
    Option(
        "save_baseline",
        _REPORT_GROUP,
        "if the environment passes, list all of it in FILE, for --manifest",
        "FILE",
        is_host_path=True,
    ),
    Option(
        "verbose",
        _REPORT_GROUP,
        "list every package and finding in the text report",
        kind="flag",
        short_flag="-v",
        interfaces=("command",),
    ),
    Option("quiet", _REPORT_GROUP, "print nothing on a pass", kind="flag", short_flag="-q"),
    Option("progress", _REPORT_GROUP, "called as the work goes on", kind="function", interfaces=("library",)),
)
OPTIONS = {option.name: option for option in _DECLARATIONS}


class TrustOptions(TypedDict, total=False):
    """The keywords that say what to trust."""

    pin: str | Iterable[str] | None
    key: StrPath | bytes | Iterable[StrPath | bytes] | None
    signature: StrPath | bytes | None
    identity: str | Iterable[str] | None
    issuer: str | None
    repository: str | Iterable[str] | None
    trusted_root: StrPath | None
    commit: str | None
    lock: StrPath | Iterable[StrPath] | None


class CheckOptions(TrustOptions, total=False):
    """The keywords of `verify_installed`, which takes the distributions as its first argument."""

    manifest: StrPath | None
    env: StrPath | None
    image: StrPath | None
    pid: int | None
    wheels: StrPath | Iterable[StrPath] | None
    index_url: str | None
    allow: str | Iterable[str] | None
    ignore_missing: bool
    strict: bool
    jobs: int | None
    bytecode: Literal["check", "skip"] | None
    python: StrPath | None
    format: ReportFormat | None
    output: StrPath | None
    save_baseline: StrPath | None
    quiet: bool
    config: StrPath | None
    progress: Callable[[str, int, int], object] | None


class Options(CheckOptions, total=False):
    """The keywords of `verify`."""

    dist: str | Iterable[str] | None


class FetchOptions(TypedDict, total=False):
    """The keywords of `fetch`."""

    env: StrPath | None
    image: StrPath | None
    dist: str | Iterable[str] | None
    lock: StrPath | Iterable[StrPath] | None
    wheels: StrPath | Iterable[StrPath] | None
    index_url: str | None
    jobs: int | None
    quiet: bool
    config: StrPath | None
    progress: Callable[[str, int, int], object] | None


def as_strings(value: object) -> list[str]:
    """Return an argument that may be one value, several or None as a list of strings."""
    return [as_string(element) for element in _as_list(value)]


def _as_list(value: object) -> list[object]:
    """Return an argument that may be one value, several or None as a list."""
    if value is None:
        return []
    if isinstance(value, str | bytes | bytearray) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def as_string(value: object) -> str:
    """Return one path or word as a string. Refuse what looks like the content of a file."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise UsageError(f"expected a string or a path, not {_short_repr(value)}")
    text = os.fsdecode(value)
    is_bytes_with_lines = isinstance(value, bytes) and "\n" in text
    if len(text) > limits.PATH_CHARACTERS or "\0" in text or is_bytes_with_lines:
        raise UsageError(
            f"expected a path, and {_short_repr(value)} looks like a file's content; "
            "parse_manifest and verify_bytes take bytes"
        )
    return text


def _short_repr(value: object) -> str:
    """Quote a value for a message, cut short if it is long."""
    if isinstance(value, str | bytes | bytearray):
        value = value[: limits.PATH_CHARACTERS]
    # A password has to go before the cut, which could remove the @ that marks it.
    text = without_passwords(repr(value))
    if len(text) > _MAX_QUOTED_CHARACTERS:
        return f"{text[:_MAX_QUOTED_CHARACTERS]}..."
    return text
