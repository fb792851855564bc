"""Say what is wrong with a lock, and where."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from kernelsum.core import digests, findings
from kernelsum.errors import UsageError, reason
from kernelsum.formats.text import decode_text
from kernelsum.locks.model import LockedPackage

_QUOTED_CHARACTERS = 100
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?\S*")
_KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "a table"}

_Value = TypeVar("_Value")


class Unreadable(Exception):
    """The cause. Whoever knows the file and the line adds them."""


@contextmanager
def located(location: str, line: Callable[[], int | None] = lambda: None) -> Iterator[None]:
    """`line` is a function because parsed TOML and JSON have no lines, and finding one is slow."""
    try:
        yield
    except Unreadable as cause:
        place = f"{location}, line {number}" if (number := line()) else location
        raise UsageError(f"cannot read the lock {place}: {cause}") from None


def quoted(text: str) -> str:
    """Part of a lock, less the passwords and tokens that its URLs may hold."""
    text = _URL_SECRETS.sub("", text)
    return repr(text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}...")


def field(table: dict[str, Any], key: str, kind: type[_Value]) -> _Value:
    """The value at a key, or an empty one if the key is absent."""
    value = table.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise Unreadable(f"{quoted(key)} is not {_KINDS[kind]}")
    return value


def items(table: dict[str, Any], key: str, kind: type[_Value]) -> list[_Value]:
    values = field(table, key, list)
    if not all(isinstance(value, kind) for value in values):
        raise Unreadable(f"{quoted(key)} has an item that is not {_KINDS[kind]}")
    return values


# The names, versions, files and hashes that every format has.


Hash = tuple[str, bytes]

# What an index may serve besides wheels.
OTHER_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz", ".tar.zst", ".tar", ".zip")
_NO_WHEEL = (*OTHER_ARCHIVES, ".egg", ".exe", ".msi", ".rpm")


class LockedFile(NamedTuple):
    # Empty if the lock does not say.
    name: str
    hashes: list[Hash]


def package(
    name: str, version: str, files: Iterable[LockedFile], *, is_required: bool = False
) -> LockedPackage:
    """An entry, less its files that are known to be no wheel. `version` may be empty."""
    kept = [file for file in files if not file.name.lower().endswith(_NO_WHEEL)]
    wheels = frozenset(file.name for file in kept if file.name.endswith(".whl"))
    if not version and len(versions := {wheel[1] for wheel in map(wheel_identity, wheels) if wheel}) == 1:
        (version,) = versions
    hashes = frozenset(each for file in kept for each in file.hashes)
    return LockedPackage(canonical_name(name), normal_version(version), hashes, is_required)


def canonical_name(name: str) -> str:
    try:
        return canonicalize_name(name.strip(), validate=True)
    except ValueError:
        raise Unreadable(
            f"{quoted(name)} is not a package name" if name else "a package has no name"
        ) from None


def normal_version(version: str) -> str | None:
    try:
        return str(Version(version))
    except ValueError:
        # Old releases have versions that packaging refuses.
        return version.strip() or None


def pinned_version(specifiers: SpecifierSet) -> str:
    """Empty for a range."""
    pins = sorted(s.version for s in specifiers if s.operator in ("==", "===") and "*" not in s.version)
    if len(set(map(normal_version, pins))) > 1:
        raise Unreadable(f"{quoted(str(specifiers))} pins more than one version")
    return pins[0] if pins else ""


def file_name(location: str) -> str:
    """The last part of a URL, or of a path on any system."""
    path = location.strip().partition("#")[0].partition("?")[0]
    return unquote(path.replace("\\", "/").rpartition("/")[2])


def wheel_identity(name: str) -> tuple[str, str] | None:
    """The package and version in a wheel's file name."""
    try:
        project, version, _, _ = parse_wheel_filename(name)
    except ValueError:
        return None
    return project, str(version)


def strong_hash(algorithm: str, text: str) -> list[Hash]:
    """Nothing for a weak or unknown algorithm, which cannot prove that a wheel is the locked one."""
    algorithm = digests.algorithm_named(algorithm)
    if algorithm not in digests.STRONG:
        return []
    size = digests.SIZES[algorithm]
    if not (raws := digests.decode_all([text.strip().lower()], size, "hex")):
        raise Unreadable(f"the {algorithm} hash {quoted(text)} is not {2 * size} hex digits")
    return [(algorithm, raws[0])]


def prefixed_hashes(texts: Iterable[str]) -> list[Hash]:
    """Hashes written as `sha256:HEX`."""
    hashes = []
    for text in filter(None, texts):
        algorithm, _, digits = text.strip().partition(":")
        if digests.algorithm_named(algorithm) not in digests.HASHERS:
            raise Unreadable(f"the hash {quoted(text)} does not start with a known algorithm, as in sha256:")
        hashes += strong_hash(algorithm, digits)
    return hashes


def fragment_hashes(url: str) -> list[Hash]:
    """The hashes in a URL's `#sha256=HEX`."""
    return [each for key, value in fragment(url).items() for each in strong_hash(key, value)]


def fragment(url: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in url.partition("#")[2].split("&"))
    return {key: value for key, _, value in pairs}


# The text of a lock and of the files that it includes.


# The largest real locks have a few megabytes.
LOCK_BYTES = 32 << 20


class LockReader:
    """Reads within one limit for all of a lock's files."""

    def __init__(self) -> None:
        self._left = LOCK_BYTES

    def text(self, location: str) -> str:
        try:
            with open(location, "rb") as file:
                data = file.read(self._left + 1)
        except (OSError, ValueError) as error:
            raise Unreadable(reason(error)) from None
        self._left -= len(data)
        if self._left < 0:
            raise Unreadable(f"it takes the lock past {LOCK_BYTES >> 20} MiB, which is the limit")
        if lookalike := findings.recognise_lookalike(data):
            raise Unreadable(f"it {lookalike}")
        try:
            return decode_text(data)
        except UnicodeDecodeError as error:
            raise Unreadable(f"it is not valid {error.encoding} text ({error.reason})") from None
