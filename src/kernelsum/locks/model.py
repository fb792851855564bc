"""What a lock says, whatever its format."""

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
