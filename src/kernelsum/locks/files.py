"""The text of a lock and of the files that it includes."""

from kernelsum.core import lookalikes
from kernelsum.errors import reason
from kernelsum.formats.decoding import decode_text
from kernelsum.locks.problems import Unreadable

# The largest real locks have a few megabytes.
LOCK_BYTES = 32 << 20


class Files:
    """Reads within one limit for all of a lock's files."""

    def __init__(self) -> None:
        self._left = LOCK_BYTES

    def text(self, location: str) -> str:
        try:
            with open(location, "rb") as file:
                data = file.read(self._left + 1)
        except (OSError, ValueError) as error:
            raise Unreadable(reason(error)) from None
        self._left -= len(data)
        if self._left < 0:
            raise Unreadable(f"it takes the lock past {LOCK_BYTES >> 20} MiB, which is the limit")
        if lookalike := lookalikes.recognise(data):
            raise Unreadable(f"it {lookalike}")
        try:
            return decode_text(data)
        except UnicodeDecodeError as error:
            raise Unreadable(f"it is not valid {error.encoding} text ({error.reason})") from None
