"""Write the file that `--save-baseline` names. It replaces nothing but an earlier baseline."""

import os
from collections.abc import Sequence

from kernelsum import formats
from kernelsum.core import digests, limits, paths
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.errors import LimitError, TargetError, UsageError, describe_error
from kernelsum.formats import baseline as baseline_format
from kernelsum.formats import checksums, conda, record
from kernelsum.settings import Settings
from kernelsum.system.files import replace_files
from kernelsum.verification.results import InputResult, SavedBaseline


def require_savable(settings: Settings) -> None:
    """Refuse, before the run, a request that no baseline can come of or that would destroy a file."""
    location = str(settings.save_baseline)
    if settings.dist:
        raise UsageError(
            "a baseline holds a whole environment, so --save-baseline does not go with --dist; "
            "give --dist when you check against the baseline"
        )
    if settings.targets:
        raise UsageError("--save-baseline describes one environment; name it with --env, and give no target")
    if settings.output and os.path.realpath(settings.output) == os.path.realpath(location):
        raise UsageError("--save-baseline and --output name the same file; give each its own")
    _require_replaceable(location)


def _require_replaceable(location: str) -> None:
    """Refuse a file that exists, unless it is empty or is an earlier baseline."""
    if not os.path.lexists(location) and os.path.basename(location):
        return
    if not os.path.isfile(location):
        raise UsageError(f"{location} is not a regular file, so no baseline can be saved as it; name a file")
    try:
        with open(location, "rb") as file:
            data = file.read(limits.MANIFEST_BYTES)
    except OSError as error:
        raise TargetError(f"cannot replace {location}: {describe_error(error)}") from None
    if data and not _is_earlier_baseline(data, location):
        raise would_destroy(location, "is not an earlier baseline")


def would_destroy(location: str, reason: str) -> UsageError:
    """Return the error for a file that a baseline must not replace."""
    return UsageError(f"{location} {reason}, and would be lost; save the baseline under another name")


def _is_earlier_baseline(data: bytes, location: str) -> bool:
    """Tell whether a file is a complete baseline, or one that lists only records."""
    if checksums.is_baseline(formats.text_or_empty(data)):
        return True
    try:
        manifest = formats.parse(data, location, "checksums")
    except LimitError:
        return False
    if manifest is None or manifest.problem:
        return False
    listed = {entry.path for entry in manifest.files}
    records = [path for path in listed if record.root_of(path) is not None]
    # The list of an unpacked wheel has a RECORD too, and the METADATA beside it as well.
    if any(paths.join(paths.parent(path), "METADATA") in listed for path in records):
        return False
    return bool(records) or any(conda.installed_root_of(path) == "" for path in listed)


def save(inputs: Sequence[InputResult], location: str) -> SavedBaseline:
    """Write the baseline of a run that has passed, atomically, and describe it."""
    if len(inputs) > 1:
        raise UsageError(
            f"{location} was not saved, because a baseline describes one environment and --image holds "
            "several images; save one platform's image to a file of its own"
        )
    recording = inputs[0].recording
    assert recording is not None
    baseline = recording.baseline
    if not baseline.digests:
        raise TargetError(f"{location} was not saved, because the environment holds no file")
    data = baseline_format.write(baseline)
    # A long run leaves time for another file to take the name.
    _require_replaceable(location)
    try:
        os.makedirs(os.path.dirname(location) or ".", exist_ok=True)
        was_up_to_date = _holds(location, data)
    except OSError as error:
        raise TargetError(f"cannot write {location}: {describe_error(error)}") from None
    stale_signatures = []
    if not was_up_to_date:
        replace_files({location: data})
        stale_signatures = [
            location + suffix for suffix in SIGNATURE_SUFFIXES if os.path.exists(location + suffix)
        ]
    return SavedBaseline(
        location=location,
        data=data,
        pin=digests.compute("sha256", data).hex(),
        files=len(baseline.digests),
        links=len(baseline.links),
        unrecorded=recording.unrecorded,
        caches_left_out=recording.caches_left_out,
        was_up_to_date=was_up_to_date,
        stale_signatures=stale_signatures,
    )


def _holds(location: str, data: bytes) -> bool:
    """Tell whether a file exists and has exactly these bytes."""
    if not os.path.isfile(location):
        return False
    with open(location, "rb") as file:
        return file.read(len(data) + 1) == data
