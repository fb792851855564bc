"""The library's functions. They run the same code as the command, and return the public models."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kernelsum.authoring import convert
from kernelsum.core.manifest import Format
from kernelsum.errors import UsageError
from kernelsum.model import Diff, FileDigest, Manifest, Report
from kernelsum.reports import output
from kernelsum.settings import pyproject
from kernelsum.settings.options import CheckOptions, Options, StrPath, required, strings
from kernelsum.verification.run import run

if TYPE_CHECKING:
    from typing_extensions import Unpack


def verify(targets: StrPath | Iterable[StrPath] = (), **options: Unpack[Options]) -> Report:
    """Verify folders, wheels, zips or manifest files. Each option of `kernelsum verify` is a keyword.

    Differences are findings in the report. KernelsumError means that the check could not be made.
    """
    settings = pyproject.settle(strings(targets), options)
    report = run(settings.targets, settings.options)
    output.save(report, settings.options)
    return Report.model_validate(report)


def verify_installed(name: str | Iterable[str] | None = None, **options: Unpack[CheckOptions]) -> Report:
    """Verify distributions of this Python, or of `env`. With `env` and no name, all of that environment."""
    if "dist" in options:
        raise UsageError("give the distribution as the first argument, not as dist")
    return verify(dist=strings(name) or None, **options)


def assert_intact(targets: StrPath | Iterable[StrPath], **options: Unpack[Options]) -> Report:
    """`verify`, but a failing report is an AssertionError that reads like the command's output."""
    __tracebackhide__ = True
    return _asserted(verify(targets, **options))


def assert_installed(name: str | Iterable[str], **options: Unpack[CheckOptions]) -> Report:
    """`verify_installed`, but a failing report is an AssertionError."""
    __tracebackhide__ = True
    return _asserted(verify_installed(name, **options))


def _asserted(report: Report) -> Report:
    __tracebackhide__ = True
    if not report.ok:
        raise AssertionError(f"not intact: {report}")
    return report


def load_manifest(path: StrPath) -> Manifest:
    """Parse a manifest of any name, or a wheel's. Raises ManifestError if any part of it is malformed."""
    listing = convert.load(required(path))
    return Manifest(
        format=listing.format,
        name=listing.name,
        version=listing.version,
        backend=listing.backend,
        commit=listing.commit,
        dirty=listing.is_dirty,
        files=tuple(FileDigest(*entry[:4]) for entry in listing.entries),
    )


def create_manifest(
    folder: StrPath, format: Format | None = None, *, algorithm: str | None = None, update: bool = False
) -> Manifest:
    """Write a folder's manifest, or with `update` refresh those that it has. Returns the outermost."""
    from kernelsum.authoring.create import create

    written = create(required(folder), format, algorithm, update=update)
    for signature in (name for manifest in written for name in manifest.stale_signatures):
        warnings.warn(f"{signature} no longer matches; sign again", stacklevel=2)
    return load_manifest(written[-1].location)


def diff(old: StrPath, new: StrPath) -> Diff:
    """Compare what the manifests of two folders, wheels or manifest files list."""
    from kernelsum.authoring.diff import diff as compare

    return Diff.model_validate(compare(required(old), required(new)))
