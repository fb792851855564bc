"""What a lock says, whatever its format."""

import re
from itertools import islice
from typing import Literal, NamedTuple

LockFormat = Literal["requirements", "pylock", "uv", "poetry", "pdm", "pipfile"]


class LockedPackage(NamedTuple):
    """One entry. A name may have several: for other platforms, in other groups, or as a constraint."""

    # Canonical.
    name: str
    # Normalised. None if the lock gives none, or only a range.
    version: str | None
    # hashlib's name and the raw digest, in strong algorithms, of each file that is or may be a wheel.
    hashes: frozenset[tuple[str, bytes]]
    # Whether every environment made from the lock has it.
    is_required: bool


class Lock(NamedTuple):
    location: str
    format: LockFormat
    packages: tuple[LockedPackage, ...]


# Tell locks from manifests, and their syntaxes from each other, without parsing them.


_HEAD_CHARACTERS = 1 << 16
_HEAD_LINES = 20

_FILLED_LINE = re.compile(r"(?:^|(?<=[\r\n]))[ \t]*([^\s#][^\r\n]*)")
_TOML_START = re.compile(r"""\[|["']?\w[\w.-]*["']?\s*=(?!=)""")
_TOML_LOCK = re.compile(r"\[\[ *packages? *\]\]\s*(?:#|$)|lock[-_]version *=|requires-python *=")
_PIPFILE_LOCK = re.compile(r'"pipfile-spec"\s*:\s*"?\d"?\s*[,}]')

_NAME = r"[A-Za-z0-9][\w.-]*\s*(?:\[[\w\s,.-]*\]\s*)?"
_REQUIREMENT = re.compile(
    r"-[rcefi]\s*\S|--[a-z][a-z-]+(?:[\s=]|$)"
    rf"|{_NAME}(?:\(?(?:[=!~<>]=|[<>])=?\s*[v\d$]|@\s*[\w+]+:|@\s*[./$]|;\s*\w+\s*(?:[=!~<>]|in\b))"
    r"|(?:\w+\+)?(?:https?|file|ssh)://\S+$"
    r"|\S+\.whl(?:#\S+)?\s*(?:$|[\\;#]|--hash)"
)
# Too short to be a digest, and with no dot as a file's name would have.
_BARE_NAME = re.compile(r"[A-Za-z][\w-]{0,20}(?:\[[\w,-]+\])?\s*(?:#|$)")
# A file may be named like a requirement, so a line with a manifest's shape rules a lock out.
_MANIFEST_LINE = re.compile(r"^\\?[0-9a-fA-F]{32,}\s|,(?:\w+=[^,]*)?,\s*\d*$")


def syntax_of(text: str) -> Literal["json", "toml", "requirements"]:
    first = match[1] if (match := _FILLED_LINE.search(text)) else ""
    if first.startswith("{"):
        return "json"
    return "toml" if _TOML_START.match(first) else "requirements"


def is_lock(text: str) -> bool:
    """Whether a file that was given as a manifest is a lock or a requirements file, hashed or not."""
    head = text[:_HEAD_CHARACTERS]
    syntax = syntax_of(head)
    if syntax == "json":
        return '"_meta"' in text and bool(_PIPFILE_LOCK.search(text))
    lines = [match[1].rstrip() for match in islice(_FILLED_LINE.finditer(head), _HEAD_LINES)]
    if any(map(_MANIFEST_LINE.search, lines)):
        return False
    if syntax == "toml":
        return any(map(_TOML_LOCK.match, lines))
    return any(map(_REQUIREMENT.match, lines)) or (len(lines) > 1 and all(map(_BARE_NAME.match, lines)))
