"""Write the report to the file that `--output` names.

Two rules apply. The report replaces only an empty file or an earlier report, and a run that does not finish
leaves no earlier report behind.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kernelsum import reports
from kernelsum.errors import TargetError, UsageError, describe_error
from kernelsum.settings import CONFIG_FILE_NAME, Settings
from kernelsum.trees.folder import real_file_path
from kernelsum.verification.results import Run

# A larger file is not read, and so is never taken for a report.
_MAX_REPORT_BYTES = 1 << 30


class WouldDestroyError(UsageError):
    """The file that `--output` names is of value, and is left as it is."""

    @classmethod
    def because_it_is(cls, location: str, description: str) -> WouldDestroyError:
        return cls(f"--output {location} is {description}, and would be lost; name another file")


def save_report(run: Run, settings: Settings) -> None:
    """Write the report, with every finding, if the settings name a file."""
    location = settings.output
    if location is None:
        return
    # Most runs write no file, and are spared this import.
    from kernelsum.system.files import replace_files

    _refuse_listed_file(location, run)
    data = reports.render(settings.format, run.report).encode()
    try:
        os.makedirs(os.path.dirname(location) or ".", exist_ok=True)
        if _is_stream(location):
            with open(location, "ab") as file:
                file.write(data)
            return
    except OSError as error:
        raise TargetError(f"cannot write {location}: {describe_error(error)}") from None
    replace_files({location: data})


def refuse_valuable_file(settings: Settings) -> None:
    """Refuse an output file that is of value, as far as that can be told before the run."""
    location = settings.output
    if location is None or _is_stream(location) or not os.path.isfile(location):
        return
    try:
        if _is_input(location, settings):
            raise WouldDestroyError.because_it_is(location, "an input of this run")
        is_replaceable = os.path.getsize(location) == 0 or _is_report(location)
    except OSError as error:
        raise TargetError(f"cannot replace {location}: {describe_error(error)}") from None
    if not is_replaceable:
        raise WouldDestroyError.because_it_is(location, "neither empty nor an earlier report")


@contextmanager
def removing_stale_report(location: object) -> Iterator[None]:
    """Remove an earlier report at `location` if the block does not finish. It might say that all is well.

    `location` is the option as it was given, which may not be a path at all.
    """
    try:
        yield
    except WouldDestroyError:
        raise
    except BaseException as error:
        printed_help = isinstance(error, SystemExit) and not error.code
        if isinstance(location, str | os.PathLike) and not printed_help:
            _remove_earlier_report(os.fspath(location))
        raise


def _remove_earlier_report(location: str) -> None:
    """Remove a file if it is a report, or empty it if it cannot be removed."""
    with suppress(OSError, ValueError):
        if _is_stream(location) or not _is_report(location):
            return
        try:
            os.unlink(location)
        except OSError:
            os.truncate(location, 0)


def _refuse_listed_file(location: str, run: Run) -> None:
    """Refuse an output file that a manifest lists, under the given name or as the end of a link."""
    names = {real_file_path(location), real_file_path(os.path.realpath(location))}
    for files in run.files:
        if any(files.lists(name) for name in names):
            raise WouldDestroyError.because_it_is(location, "a file that a manifest lists")


def _is_input(location: str, settings: Settings) -> bool:
    """Tell whether the run was told to read this file."""
    inputs = [*settings.targets, *settings.lock, CONFIG_FILE_NAME]
    for value in (
        *settings.key,
        settings.manifest,
        settings.signature,
        settings.trusted_root,
        settings.config,
    ):
        if isinstance(value, str):
            inputs.append(value)
    return any(os.path.exists(path) and os.path.samefile(path, location) for path in inputs)


def _is_report(location: str) -> bool:
    """Tell whether a file is, as a whole, an earlier report."""
    if os.path.getsize(location) > _MAX_REPORT_BYTES:
        return False
    from kernelsum.reports import recognition

    with open(location, "rb") as file:
        return recognition.is_report(file.read())


def _is_stream(location: str) -> bool:
    """Tell whether a location is a device or a pipe, which is written to and never replaced."""
    is_special = os.path.exists(location) and not os.path.isfile(location)
    return is_special or location.startswith(("/dev/std", "/dev/fd/"))
