"""What became of one cache."""

from enum import Enum
from typing import NamedTuple

from kernelsum.verification.bytecode.caches import Cache


class Outcome(Enum):
    """A child answers with these values."""

    SAME = "same"
    # No Python would load it.
    HARMLESS = "harmless"
    DIFFERS = "differs"
    # Its body is no code at all, which no difference between releases explains.
    REJECTED = "rejected"
    # It differs, but only releases other than the recorded one were asked.
    DOUBTFUL = "doubtful"
    NO_PYTHON = "no-python"
    NO_PYTEST = "no-pytest"
    # The comparison was not finished: neither harmless nor tampering.
    UNFINISHED = "unfinished"
    UNREADABLE = "unreadable"


class Verdict(NamedTuple):
    cache: Cache
    outcome: Outcome
    # The release that judged it, or why it is unfinished or unreadable.
    detail: str = ""


class Pair(NamedTuple):
    """All that a child needs, since it cannot open a file in an image."""

    cache: Cache
    data: bytes
    source: bytes
    # Compiling under the name that the cache was given often yields the very same bytes.
    file_name: str
