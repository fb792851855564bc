"""Lock files: which wheels of which packages are the right ones."""

from kernelsum.locks.model import Lock, LockedPackage, is_lock

__all__ = ["Lock", "LockedPackage", "is_lock", "read_lock", "same_version"]


def read_lock(location: str) -> Lock:
    """A lock in any of the six formats, told apart by content.

    Raises UsageError if it is unreadable or ambiguous, or has no hash of any wheel.
    """
    # packaging and tomllib are slow to import, so only a run with a lock does.
    from kernelsum.locks.documents import read

    return read(location)


def same_version(a: str, b: str) -> bool:
    """1.0 is 1.0.0, but 2.1.0+cu128 is not 2.1.0. What is no valid version is compared as text."""
    from packaging.version import Version

    try:
        return Version(a) == Version(b)
    except ValueError:
        return a == b
