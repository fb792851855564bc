"""The public models, which are frozen pydantic types.

The models of a report and of a diff inherit their fields from those in `core`. The docstrings of the classes
are published as the descriptions in docs/report.schema.json.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    WrapSerializer,
    field_serializer,
    model_validator,
)
from pydantic.dataclasses import dataclass

from kernelsum.core import diff as plain_diff
from kernelsum.core import digests, findings, manifest, paths, report
from kernelsum.core.findings import fails
from kernelsum.errors import IntegrityError, UsageError
from kernelsum.reports import text, wording
from kernelsum.settings import as_string
from kernelsum.verification import compare

_CONFIG = ConfigDict(
    frozen=True, defer_build=True, from_attributes=True, ser_json_bytes="hex", val_json_bytes="hex"
)


def _as_unicode(value: Any, handler: SerializerFunctionWrapHandler) -> Any:
    """Serialize a field for JSON, with each byte of a file name that is not UTF-8 spelt as `\\xNN`.

    pydantic cannot write such a name by itself.
    """
    if isinstance(value, str):
        return wording.escape_surrogates(value)
    if isinstance(value, tuple) and all(isinstance(element, str) for element in value):
        return wording.escape_surrogates(value)
    if isinstance(value, dict):
        return handler({wording.escape_surrogates(key): member for key, member in value.items()})
    return handler(value)


class _Model(BaseModel, frozen=True):
    model_config = _CONFIG

    _serialize = field_serializer("*", mode="wrap", when_used="json")(staticmethod(_as_unicode))


# A slotted dataclass, because a million BaseModel instances would not fit in memory.
@dataclass(frozen=True, slots=True, config=ConfigDict(ser_json_bytes="hex", val_json_bytes="hex"))
class FileDigest:
    """What a manifest says of one file. `digest` is None for a row without a usable one."""

    path: Annotated[str, WrapSerializer(_as_unicode, when_used="json")]
    algorithm: str | None
    digest: bytes | None
    size: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _check_length(self) -> FileDigest:
        if self.digest is not None and len(self.digest) != digests.SIZES.get(self.algorithm or ""):
            raise ValueError(f"{len(self.digest)} bytes are not a {self.algorithm} digest")
        return self

    @property
    def hex(self) -> str | None:
        """Return the digest in lower-case hex."""
        if self.digest is None:
            return None
        return self.digest.hex()

    @property
    def base64(self) -> str | None:
        """Return the digest in standard base64, with padding."""
        if self.digest is None:
            return None
        return digests.SPELLERS["base64"](self.digest)


class Manifest(_Model, frozen=True):
    """A manifest of any format. Paths are POSIX and relative to its root."""

    format: manifest.Format
    name: str | None = None
    version: str | None = None
    backend: str | None = None
    commit: str | None = None
    dirty: bool = False
    files: tuple[FileDigest, ...]

    def verify_bytes(self, name: str, data: bytes | bytearray | memoryview) -> None:
        """Check a file's bytes before they touch the disk.

        Args:
            name: The file's path as the manifest lists it.
            data: Its whole content.

        Raises:
            IntegrityError: The name is not listed with a strong digest, or the bytes differ.

        Example:
            manifest.verify_bytes("gemm.cubin", response.content)
        """
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(f"verify_bytes takes the file's bytes, not {type(data).__name__}")
        path = as_string(name)
        if path not in self._claims:
            path = paths.normalise_name(path)
        if paths.escapes(path):
            unsafe = findings.Finding("unsafe-path", path, "is absolute or leaves the package")
            raise integrity_error([unsafe])

        if isinstance(data, memoryview):
            data = data.tobytes()
        claims = self._claims.get(path, ())
        algorithms = tuple({str(claim.entry.algorithm) for claim in claims if claim.entry.digest})
        problems = compare.judge_read(path, claims, digests.hash_chunks((data,), algorithms))
        if problems:
            raise integrity_error(problems[:1])

    @cached_property
    def _claims(self) -> Mapping[str, Sequence[manifest.Claim]]:
        """Index the entries by path, in the form that `compare` takes."""
        claims: dict[str, list[manifest.Claim]] = {}
        for file in self.files:
            entry = manifest.FileDigest(file.path, file.algorithm, file.digest, file.size)
            claims.setdefault(file.path, []).append(manifest.Claim(self.format, entry))
        return claims


class Finding(_Model, report.ReportedFinding, frozen=True):
    """One difference between a target and its manifests."""


class ManifestSummary(_Model, report.ManifestSummary, frozen=True):
    """A manifest that took part. `listed_by` is the manifest that vouches for a nested one."""


class TargetSummary(_Model, report.TargetSummary, frozen=True):
    """A target, and the folder or archive that its paths are relative to."""


class PackageSummary(_Model, report.PackageSummary, frozen=True):
    """The verdict on an outermost manifest and all that it vouches for."""


class Repair(_Model, report.Repair, frozen=True):
    """One step towards a pass: what to do, and the shell commands that do it, if there are any."""


class MappedFile(_Model, report.MappedFile, frozen=True):
    """A file that a process has mapped as code, by the path from which the process loaded it."""


class Report(_Model, report.Report, frozen=True):
    """The outcome of a verification."""

    targets: tuple[TargetSummary, ...]
    manifests: tuple[ManifestSummary, ...]
    findings: tuple[Finding, ...]
    packages: tuple[PackageSummary, ...] = ()
    repairs: tuple[Repair, ...] = ()
    mapped_files: tuple[MappedFile, ...] = ()

    def raise_for_findings(self) -> None:
        """Raise IntegrityError unless the report is `ok`."""
        if not self.ok:
            failing = [finding for finding in self.findings if fails(finding, self.strict)]
            raise IntegrityError(str(self), failing)

    def __bool__(self) -> bool:
        # `assert kernelsum.verify(...)` must not pass for a failing report.
        return self.ok

    def __str__(self) -> str:
        return wording.plain_text(text.TextReport(self).lines()).rstrip()


class Move(_Model, plain_diff.Move, frozen=True):
    """A file's path in the old release and in the new one."""


class BinaryDiff(_Model, plain_diff.BinaryDiff, frozen=True):
    """How the host code of a binary changed, and its GPU code for each architecture, such as `sm_90a`."""


class Diff(_Model, plain_diff.Diff, frozen=True):
    """How two releases differ. `incomparable` paths share no strong algorithm."""

    moved: tuple[Move, ...]
    rebuilt: tuple[Move, ...]
    binaries: Mapping[str, BinaryDiff] | None = None


def integrity_error(problems: Sequence[findings.Finding], target: str = "") -> IntegrityError:
    """Make the error for findings that have no report, such as those met while loading one file."""
    reported = [report.to_reported(problem, target) for problem in problems]
    lines = []
    for finding in reported:
        parts = (finding.target, finding.kind, wording.describe_finding(finding))
        line = ": ".join(part for part in parts if part)
        lines.append(wording.printable(line))
    return IntegrityError("\n".join(lines), [Finding.model_validate(finding) for finding in reported])
