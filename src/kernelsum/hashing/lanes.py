"""Hash many messages that are in memory: sixteen at once where that is faster, and with hashlib elsewhere."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

from kernelsum.core.digests import HASHERS

ALGORITHM = "sha256"
WIDTH = 16
# A group costs what its longest message costs in every lane, and a lane has a seventh of hashlib's speed.
_FEWEST_LANES = 8
# What a call to hashlib costs besides the hashing.
_BYTES_A_CALL_COSTS = 512


@cache
def library() -> ModuleType | None:
    """StringZilla, if it is installed and has AVX-512 to work with. Its AVX2 lanes lose to hashlib."""
    try:
        stringzilla = import_module("stringzilla")
    except ImportError:
        return None
    is_fast = hasattr(stringzilla, "Sha256s") and "skylake" in stringzilla.__capabilities__
    return stringzilla if is_fast else None


def are_of_use(count: int) -> bool:
    """Whether lanes may be used for so many messages."""
    return count >= _FEWEST_LANES and library() is not None


def digest_all(messages: Sequence[bytes], algorithm: str, use_lanes: bool) -> list[bytes]:
    """Each message's digest. Lanes fill best when the messages come longest first."""
    new, digests = HASHERS[algorithm], list[bytes]()
    if use_lanes and algorithm == ALGORITHM and (fast := library()):
        while len(group := messages[len(digests) : len(digests) + WIDTH]) >= _FEWEST_LANES:
            if sum(map(len, group)) + _BYTES_A_CALL_COSTS * len(group) >= _FEWEST_LANES * len(group[0]):
                digests += fast.Sha256s(len(group)).update(group).digest()
            else:
                digests.append(new(group[0]).digest())
    return digests + [new(message).digest() for message in messages[len(digests) :]]
