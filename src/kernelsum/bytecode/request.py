"""What the bytecode check is asked, and what it answers.

Every run needs these two types, so they are kept apart from the code that only a run with caches needs.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from kernelsum.core.findings import Finding


class BytecodeRequest(NamedTuple):
    """The options of a bytecode check, and what the target says of its Python."""

    # The --python option.
    python: str | None
    # The version that the environment records: "3.11.7", "3.11.7.final.0" or only "3.11".
    recorded_version: str | None
    # The target's real paths on this machine. No program inside them is run.
    off_limits: tuple[str, ...]
    is_skipped: bool
    # Whether the result is to hold the digests of what was compared.
    wants_digests: bool = False
    # All the files and folders of this machine that the run was asked to check. No program in them is run.
    named: tuple[str, ...] = ()


class ComparedCache(NamedTuple):
    """The sha256 of the very bytes of a cache and of its source that an interpreter compared."""

    digest: bytes
    source: str
    source_digest: bytes
    is_same: bool


class BytecodeResult(NamedTuple):
    """The outcome of a bytecode check on one target."""

    findings: Sequence[Finding]
    # The caches that no available interpreter or pytest can judge.
    uncovered: Sequence[Finding]
    checked: int
    skipped: int
    # For each cache in `findings` and `uncovered`, the path of its source in the tree.
    source_of: Mapping[str, str]
    # By the cache's path, if the request wanted digests.
    compared: Mapping[str, ComparedCache] = MappingProxyType({})
