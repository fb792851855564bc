"""Lock files, which say which wheels of which packages are the right ones.

packaging and tomllib are slow to import, so the functions here import them only when they are called.
"""

from kernelsum.locks.model import Lock, LockedPackage, is_lock, same_version

__all__ = ["Lock", "LockedPackage", "is_lock", "read_lock", "same_version"]


def read_lock(location: str) -> Lock:
    """Read a lock in any of the six formats, which are told apart by content.

    Raise UsageError if the lock is unreadable or ambiguous, or has no hash of any wheel.
    """
    from kernelsum.locks import documents

    return documents.read(location)
