"""The library's functions. They run the same code as the command, and return the public models."""

import os
import warnings
from collections.abc import Iterable
from contextlib import closing
from typing import Unpack

from kernelsum import model, output
from kernelsum.authoring import convert
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import Format
from kernelsum.downloads import FetchReport
from kernelsum.errors import UsageError
from kernelsum.model import Diff, FileDigest, Manifest, Report
from kernelsum.settings import (
    CheckOptions,
    FetchOptions,
    GivenOptions,
    Options,
    Settings,
    StrPath,
    TrustOptions,
    as_string,
    as_strings,
    validate_options,
    with_config,
)
from kernelsum.targets import named
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.folder import FolderTree
from kernelsum.trust.policy import Policy
from kernelsum.verification import pipeline


def verify(targets: StrPath | Iterable[StrPath] = (), **options: Unpack[Options]) -> Report:
    """Check packages against their manifests. Differences are findings in the report, not errors.

    Args:
        targets: One path or several: folders, archives, manifests or single files.
        **options: Each option of `kernelsum verify`, with `_` for `-`. `progress` is called with a
            stage's name, the amount done and the total; whatever it raises stops the run.

    Raises:
        KernelsumError: The check could not be made.

    Example:
        report = kernelsum.verify("dist", pin=PIN, allow="never-shipped")
        report.raise_for_findings()
    """
    request = with_config(GivenOptions(as_strings(targets), options))
    with output.removing_stale_report(request.options.get("output")):
        settings = validate_options(request.expand_targets(), request.options)
        output.refuse_valuable_file(settings)
        run = pipeline.run(settings)
        output.save_report(run, settings)
    if run.failures:
        raise run.failures[0]
    return Report.model_validate(run.report)


def verify_installed(name: str | Iterable[str] | None = None, **options: Unpack[CheckOptions]) -> Report:
    """Check installed distributions.

    Args:
        name: One distribution or several, of this Python or of `env`. With `env` and no name, all of it.
        **options: As for `verify`.

    Raises:
        KernelsumError: The check could not be made, as when a distribution is not installed.

    Example:
        kernelsum.verify_installed(env=".venv", lock="uv.lock", wheels="wheels").raise_for_findings()
    """
    if "dist" in options:
        raise UsageError("give the distribution as the first argument, not as dist")
    return verify(dist=as_strings(name) or None, **options)


def fetch(**options: Unpack[FetchOptions]) -> FetchReport:
    """Download the locked wheel of each installed distribution. This needs the extra `fetch`.

    A wheel that could not be had is no error: the report names it, and is then not `ok`.

    Args:
        **options: Each option of `kernelsum fetch`, with `_` for `-`, and `progress` as for `verify`.

    Raises:
        KernelsumError: An option is wrong, or the lock, the environment or the folder cannot be used.

    Example:
        report = kernelsum.fetch(env=".venv", lock="uv.lock", wheels="wheels")
    """
    from kernelsum.downloads import fetch as downloads

    # A configuration may hold the options of a check too, but the call may not.
    validate_options((), options, FetchOptions)
    return downloads.fetch(downloads.to_settings(with_config(GivenOptions((), options))))


def assert_intact(targets: StrPath | Iterable[StrPath], **options: Unpack[Options]) -> Report:
    """Run `verify` in a test, with the same arguments, and fail the test unless the report is `ok`.

    Raises:
        AssertionError: The report fails. The message reads like the command's output.

    Example:
        kernelsum.assert_intact("build", strict=True)
    """
    __tracebackhide__ = True
    return _assert_ok(verify(targets, **options))


def assert_installed(name: str | Iterable[str], **options: Unpack[CheckOptions]) -> Report:
    """Run `verify_installed` in a test, with the same arguments, and fail unless the report is `ok`.

    Raises:
        AssertionError: The report fails. The message reads like the command's output.

    Example:
        kernelsum.assert_installed("triton")
    """
    __tracebackhide__ = True
    return _assert_ok(verify_installed(name, **options))


def _assert_ok(report: Report) -> Report:
    # pytest leaves a frame with this variable out of its tracebacks.
    __tracebackhide__ = True
    if not report.ok:
        raise AssertionError(f"not intact: {report}")
    return report


def load_manifest(path: StrPath, **options: Unpack[TrustOptions]) -> Manifest:
    """Authenticate and parse one manifest.

    Args:
        path: A manifest of any name, or the folder or archive that it describes.
        **options: The trust options of `verify`.

    Raises:
        IntegrityError: It fails a trust option.
        ManifestError: Some part of it is malformed.
        KernelsumError: It cannot be read, or an option is wrong.

    Example:
        manifest = kernelsum.load_manifest("cubins/checksums.txt", key="release.pub")
    """
    location = as_string(path)
    settings = validate_options((), options, TrustOptions)
    context = pipeline.make_context(settings)
    loaded = named.load(FolderTree, location, context.engine)
    with closing(loaded.home):
        return _to_public_manifest(loaded.placed, location, context.policy)


def parse_manifest(data: bytes | bytearray | memoryview, **options: Unpack[TrustOptions]) -> Manifest:
    """Authenticate and parse a manifest that is in memory. Its format is told from its content.

    Args:
        data: The manifest's bytes, just as they were downloaded.
        **options: The trust options of `verify`. `signature` may be the signature's bytes.

    Raises:
        IntegrityError: It fails a trust option.
        ManifestError: It is no manifest, or some part of it is malformed.
        KernelsumError: It is past a limit, or an option is wrong.

    Example:
        manifest = kernelsum.parse_manifest(response.content, pin=PIN)
        manifest.verify_bytes("gemm.cubin", downloaded)
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError(f"parse_manifest takes bytes, not {type(data).__name__}; load_manifest takes a path")
    policy = Policy(validate_options((), options, TrustOptions))
    label = "the manifest"
    placed = named.parse_in_memory(bytes(data), label)
    return _to_public_manifest(placed, label, policy)


def _to_public_manifest(placed: PlacedManifest, label: str, policy: Policy) -> Manifest:
    """Authenticate a manifest, require it to be complete, and return its public model."""
    # A manifest that could not be read has no bytes to authenticate. `require_complete` refuses it.
    if not placed.failure:
        trust = policy.authenticate(placed.subjects, placed.manifest.provenance)
        if trust.refusal:
            raise model.integrity_error([Finding("untrusted", label, trust.refusal)])
    manifest = convert.require_complete(placed, label)
    provenance = manifest.provenance
    files = [FileDigest(entry.path, entry.algorithm, entry.digest, entry.size) for entry in manifest.files]
    return Manifest(
        format=manifest.format,
        name=provenance.name,
        version=provenance.version,
        backend=provenance.backend,
        commit=provenance.commit,
        dirty=provenance.is_dirty,
        files=tuple(files),
    )


def create_manifest(
    folder: StrPath,
    format: Format | None = None,
    *,
    algorithm: str | None = None,
    update: bool = False,
    output: StrPath | None = None,
    dry_run: bool = False,
    only: str | Iterable[str] = (),
    commit: str | None = None,
) -> Manifest:
    """Write a folder's manifest, and return the outermost one. A signature that goes stale is a UserWarning.

    Args:
        folder: The folder to describe, or a wheel to update.
        format: "checksums", "record" or "kernel-builder". The default is what the folder holds.
        algorithm: sha256 unless another is named.
        update: Refresh the manifests that are there.
        output: Write it to this file and leave the folder alone. For an environment, it is a baseline.
        dry_run: Write nothing, and return the manifest as it would be.
        only: One glob or several. The update is refused if any other path differs.
        commit: The full hash of the source's commit, to record in kernel metadata.

    Raises:
        KernelsumError: It cannot be written without losing something. Nothing was changed.

    Example:
        kernelsum.create_manifest("cubins")
    """
    from kernelsum.authoring.create import CreateOptions, create

    options = CreateOptions(
        folder=as_string(folder),
        format=format,
        algorithm=None if algorithm is None else as_string(algorithm),
        update=update,
        output=None if output is None else as_string(output),
        dry_run=dry_run,
        only=as_strings(only),
        commit=None if commit is None else as_string(commit),
    )
    written = create(options)
    staleness = "would no longer match" if dry_run else "no longer matches; sign again"
    for manifest in written:
        for signature in manifest.stale_signatures:
            warnings.warn(f"{signature} {staleness}", stacklevel=2)
    outermost = written[-1]
    placed = named.parse_in_memory(outermost.data, outermost.location.replace(os.sep, "/"))
    return _to_public_manifest(placed, outermost.location, Policy(Settings()))


def diff(old: StrPath, new: StrPath, *, deep: bool = False) -> Diff:
    """Compare what the manifests of two releases list. No other file is read, unless `deep` is true.

    Args:
        old: A folder, archive or manifest file.
        new: The same, in any format.
        deep: Compare the files of two folders or archives, or two single files, and say in `binaries`
            whether their GPU code changed. No manifest is needed.

    Raises:
        KernelsumError: A manifest cannot be read whole.

    Example:
        print(kernelsum.diff("v1.whl", "v2.whl").changed)
    """
    from kernelsum.authoring.diff import diff as diff_releases

    differences = diff_releases(as_string(old), as_string(new), deep=deep)
    return Diff.model_validate(differences)
