"""`--output`: a report in a file, which destroys nothing and is never left to mislead."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kernelsum import formats, reports
from kernelsum.core import limits
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.errors import LimitError, TargetError, UsageError, reason
from kernelsum.settings import CONFIG_FILE_NAME, Settings
from kernelsum.system.files import replace_files
from kernelsum.trees.folder import real_name
from kernelsum.verification.results import Run

_SAMPLE_BYTES = 1 << 16
# How each format starts or ends.
_REPORT = (
    rb'(?m)\A\{\s*"schema_version": ?1,\s*"ok"|"driver": ?\{\s*"name": ?"kernelsum"'
    rb'|<testsuites name="kernelsum"'
    rb"|\A## kernelsum: |^(?:kernelsum: )?(?:OK|FAILED): .* verified, .* hashed.*\s*\Z"
)


class WouldDestroyError(UsageError):
    """The file that `--output` names is of value."""


@contextmanager
def never_stale(location: object) -> Iterator[None]:
    """If the block does not finish, an earlier report there is removed: it might say that all is well."""
    try:
        yield
    except BaseException as ending:
        is_help = isinstance(ending, SystemExit) and not ending.code
        if isinstance(location, str | os.PathLike) and not (is_help or isinstance(ending, WouldDestroyError)):
            _discard(os.fspath(location))
        raise


def _discard(location: str) -> None:
    with suppress(OSError, ValueError):
        if not _is_a_stream(location) and re.search(_REPORT, _sample(location)):
            try:
                os.unlink(location)
            except OSError:
                os.truncate(location, 0)


def refuse_to_destroy(settings: Settings) -> None:
    """All that can be told before the run."""
    location = settings.output
    if location is None or _is_a_stream(location) or not os.path.isfile(location):
        return
    inputs = [*settings.targets, *settings.key, *settings.lock, CONFIG_FILE_NAME]
    inputs += [
        v
        for v in (settings.manifest, settings.signature, settings.trusted_root, settings.config)
        if isinstance(v, str)
    ]
    try:
        if any(os.path.exists(given) and os.path.samefile(given, location) for given in inputs):
            _refuse(location, "an input of this run")
        if what := _worth(location, _sample(location)):
            _refuse(location, what)
    except OSError as error:
        raise TargetError(f"cannot replace {location}: {reason(error)}") from None


def _worth(location: str, sample: bytes) -> str | None:
    from kernelsum.locks import is_lock

    if not sample or re.search(_REPORT, sample):
        return None
    if b"\0" in sample or "\ufffd" in sample[:_SAMPLE_BYTES].decode(errors="replace")[:-1]:
        return "an archive or another binary file"
    if any(
        location.endswith(end) and os.path.exists(location.removesuffix(end)) for end in SIGNATURE_SUFFIXES
    ):
        return "a signature"
    with open(location, "rb") as file, suppress(LimitError):
        data = file.read(limits.MANIFEST_BYTES)
        manifest = formats.parse(data, location, formats.detect(data, ""))
        if not any(formats.find([real_name(location)])) and not (
            manifest and (manifest.has_digests or manifest.lacks_digest)
        ):
            return "a lock" if is_lock(formats.text_of(data)) else None
    return "a manifest"


def save(run: Run, settings: Settings) -> None:
    """Write the report, with every finding, if the settings name a file."""
    location = settings.output
    if location is None:
        return
    names = {real_name(location), real_name(os.path.realpath(location))}
    if any(files.lists(name) for files in run.files for name in names):
        _refuse(location, "a file that a manifest lists")
    data = reports.render(settings.format, run.report).encode()
    try:
        os.makedirs(os.path.dirname(location) or ".", exist_ok=True)
        if _is_a_stream(location):
            with open(location, "ab") as file:
                file.write(data)
            return
    except OSError as error:
        raise TargetError(f"cannot write {location}: {reason(error)}") from None
    replace_files({location: data})


def _is_a_stream(location: str) -> bool:
    """A device or a pipe is written to, never replaced."""
    is_special = os.path.exists(location) and not os.path.isfile(location)
    return is_special or location.startswith(("/dev/std", "/dev/fd/"))


def _sample(location: str) -> bytes:
    """A file's start and its end."""
    with open(location, "rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(len(start), os.path.getsize(location) - _SAMPLE_BYTES))
        return start + file.read()


def _refuse(location: str, what: str) -> None:
    raise WouldDestroyError(f"--output {location} is {what}, and would be lost; name another file")
