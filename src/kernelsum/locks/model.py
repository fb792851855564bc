"""What a lock says, whatever its format, and how to tell a lock from a manifest without parsing it."""

import re
from itertools import islice
from typing import Literal, NamedTuple

# hashlib's name for an algorithm, and a raw digest.
Hash = tuple[str, bytes]

# Only this much of a file is looked at to tell what it is.
_HEAD_CHARACTERS = 1 << 16
_HEAD_LINES = 20

# A line that is neither blank nor a comment.
_CONTENT_LINE = re.compile(r"(?:^|(?<=[\r\n]))[ \t]*([^\s#][^\r\n]*)")
_TOML_START = re.compile(r"""\[|["']?\w[\w.-]*["']?\s*=(?!=)""")
_TOML_LOCK_LINE = re.compile(r"\[\[ *packages? *\]\]\s*(?:#|$)|lock[-_]version *=|requires-python *=")
_PIPFILE_SPEC = re.compile(r'"pipfile-spec"\s*:\s*"?\d"?\s*[,}]')

_NAME_AND_EXTRAS = r"[A-Za-z0-9][\w.-]*\s*(?:\[[\w\s,.-]*\]\s*)?"
_REQUIREMENT_LINE = re.compile(
    # One of pip's options.
    r"-[rcefi]\s*\S|--[a-z][a-z-]+(?:[\s=]|$)"
    # A name with a version, a URL, a path or a marker.
    rf"|{_NAME_AND_EXTRAS}(?:\(?(?:[=!~<>]=|[<>])=?\s*[v\d$]|@\s*[\w+]+:|@\s*[./$]|;\s*\w+\s*(?:[=!~<>]|in\b))"
    # A URL alone.
    r"|(?:\w+\+)?(?:https?|file|ssh)://\S+$"
    # A wheel's path.
    r"|\S+\.whl(?:#\S+)?\s*(?:$|[\\;#]|--hash)"
)
# A word that is too short to be a digest, and has no dot as a file's name would.
_BARE_NAME_LINE = re.compile(r"[A-Za-z][\w-]{0,20}(?:\[[\w,-]+\])?\s*(?:#|$)")
# A line of a checksums list, or a row of a RECORD.
_MANIFEST_LINE = re.compile(r"^\\?[0-9a-fA-F]{32,}\s|,(?:\w+=[^,]*)?,\s*\d*$")


class LockedPackage(NamedTuple):
    """One entry of a lock. A name may have several: for other platforms or groups, or as a constraint."""

    # In canonical form.
    name: str
    # In normal form. None if the lock gives no version, or only a range.
    version: str | None
    # The strong hashes of each file that is, or may be, a wheel.
    hashes: frozenset[Hash]
    # Whether every environment that is made from the lock has the package.
    is_required: bool

    def as_constraint(self) -> "LockedPackage":
        """Return the entry as a constraint, which applies to a package but does not ask for it."""
        return self._replace(is_required=False)


class Lock(NamedTuple):
    """The entries of a lock file and of the files that it includes."""

    location: str
    packages: tuple[LockedPackage, ...]


def syntax_of(text: str) -> Literal["json", "toml", "requirements"]:
    """Tell the syntax of a lock from its first line that is neither blank nor a comment."""
    match = _CONTENT_LINE.search(text)
    first_line = match[1] if match else ""
    if first_line.startswith("{"):
        return "json"
    if _TOML_START.match(first_line):
        return "toml"
    return "requirements"


def is_lock(text: str) -> bool:
    """Tell whether a file that was given as a manifest is a lock or a requirements file, hashed or not."""
    head = text[:_HEAD_CHARACTERS]
    syntax = syntax_of(head)
    if syntax == "json":
        return '"_meta"' in text and _PIPFILE_SPEC.search(text) is not None
    lines = [match[1].rstrip() for match in islice(_CONTENT_LINE.finditer(head), _HEAD_LINES)]
    # A manifest may list a file that is named like a requirement, so one manifest line rules a lock out.
    if any(_MANIFEST_LINE.search(line) for line in lines):
        return False
    if syntax == "toml":
        return any(_TOML_LOCK_LINE.match(line) for line in lines)
    if any(_REQUIREMENT_LINE.match(line) for line in lines):
        return True
    return len(lines) > 1 and all(_BARE_NAME_LINE.match(line) for line in lines)
