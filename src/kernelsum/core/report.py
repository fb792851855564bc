"""The results of a run, as plain frozen types.

The public pydantic models in `model` inherit their fields from these. They are kept apart because
importing pydantic takes longer than verifying a typical kernel, so the command never does.
"""

from dataclasses import dataclass
from typing import Literal

from kernelsum.core.findings import Finding
from kernelsum.core.manifest import Format

Status = Literal["intact", "waived", "failed"]


@dataclass(frozen=True)
class ManifestSummary:
    """A manifest that took part. `listed_by` is the manifest that vouches for a nested one."""

    target: str
    path: str
    format: Format
    entries: int
    authenticated: bool
    authenticated_by: str | None
    listed_by: str | None
    name: str | None
    version: str | None
    backend: str | None
    commit: str | None
    dirty: bool


@dataclass(frozen=True)
class TargetSummary:
    """A target, and the folder or archive that its paths are relative to."""

    target: str
    root: str
    archive: bool


@dataclass(frozen=True)
class PackageSummary:
    """The verdict on an outermost manifest and all that it vouches for."""

    target: str
    manifest: str
    status: Status
    files_verified: int


@dataclass(frozen=True)
class Repair:
    """One step towards a pass: what to do, and the shell commands that do it, if there are any."""

    advice: str
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    """The outcome of a verification."""

    schema_version: Literal[1]
    ok: bool
    strict: bool
    files_verified: int
    bytes_hashed: int
    bytecode_checked: int
    bytecode_skipped: int
    targets: tuple[TargetSummary, ...]
    manifests: tuple[ManifestSummary, ...]
    findings: tuple[Finding, ...]
    # Reports that were stored without these still open.
    packages: tuple[PackageSummary, ...] = ()
    repairs: tuple[Repair, ...] = ()


@dataclass(frozen=True)
class Move:
    """A file's path in the old release and in the new one."""

    old: str
    new: str


@dataclass(frozen=True)
class Diff:
    """How two releases' manifests differ. `incomparable` paths share no strong algorithm."""

    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    moved: tuple[Move, ...]
    rebuilt: tuple[Move, ...]
    incomparable: tuple[str, ...]
    unchanged: int

    @property
    def differs(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.moved or self.rebuilt)

    @property
    def identical(self) -> bool:
        return not self.differs and not self.incomparable
