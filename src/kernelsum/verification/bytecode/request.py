"""What the bytecode check is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelsum.core.findings import Finding, Gap


class Request(NamedTuple):
    # The --python option.
    python: str | None
    # What the environment says of its Python: "3.11.7", "3.11.7.final.0" or only "3.11".
    recorded_version: str | None
    # The target's real paths on this machine. Nothing in them is run.
    off_limits: tuple[str, ...]
    is_skipped: bool


class BytecodeResult(NamedTuple):
    findings: Sequence[Finding]
    gaps: Sequence[Gap]
    checked: int
    skipped: int
    # For each path in the findings and gaps, its source's path in the tree.
    source_of: Mapping[str, str]
