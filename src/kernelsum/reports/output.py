"""`--output`: a report in a file."""

import os

from kernelsum import reports
from kernelsum.authoring import atomic
from kernelsum.core.report import Report
from kernelsum.errors import TargetError, reason
from kernelsum.settings.options import Options, one


def save(report: Report, options: Options) -> None:
    """Write the report, with every finding, if the options name a file."""
    location, name = one(options.get("output")), options.get("format") or "text"
    if location is None:
        return
    text = reports.render(name, report)
    is_special = os.path.exists(location) and not os.path.isfile(location)
    try:
        os.makedirs(os.path.dirname(location) or ".", exist_ok=True)
        if is_special or location.startswith(("/dev/std", "/dev/fd/")):
            # A device or a pipe is written to, never replaced.
            with open(location, "ab") as file:
                file.write(text.encode())
            return
    except OSError as error:
        raise TargetError(f"cannot write {location}: {reason(error)}") from None
    atomic.write_all({location: text.encode()})
