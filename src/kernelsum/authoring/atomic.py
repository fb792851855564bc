"""Replace files so that a failure or Ctrl-C leaves the old ones, and nothing half-written."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress

from kernelsum.errors import TargetError, reason


def write_all(contents: Mapping[str, bytes]) -> None:
    """Every file is on disk before the first is renamed. A link is replaced, never written through."""
    drafts: dict[str, str] = {}
    location = ""
    try:
        for location, data in contents.items():
            drafts[location] = os.path.join(os.path.dirname(location), f".kernelsum-{os.urandom(6).hex()}")
            with open(drafts[location], "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                os.chmod(drafts[location], stat.S_IMODE(os.stat(location).st_mode))
        for location, draft in drafts.items():
            os.replace(draft, location)
    except OSError as error:
        raise TargetError(f"cannot write {location}: {reason(error)}") from None
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                os.unlink(draft)
