"""How far the current stage has come."""

import threading
import time
from collections.abc import Callable

# Called with the stage's name, how much of it is done, and its total.
Progress = Callable[[str, int, int], object]

_SECONDS_BETWEEN_CALLS = 0.05


class Stopped(BaseException):
    """Carries what the caller's callback raised past every handler, since that may be an OSError."""

    def __init__(self, reason: BaseException) -> None:
        self.reason = reason


class Meter:
    """Any thread may count. The callback hears of it only on the thread that made the meter."""

    def __init__(self, callback: Progress | None = None) -> None:
        self._callback = callback
        self._owner = threading.get_ident()
        self._stage, self._done, self._total = "", 0, 0
        self._next_call = 0.0

    def start(self, stage: str, total: int) -> None:
        self.finish()
        self._stage, self._done, self._total = stage, 0, total
        self._next_call = 0.0
        self.advance(0)

    def advance(self, amount: int) -> None:
        """An amount of 0 lets a thread that is waiting keep the callback informed."""
        if self._callback:
            self._done += amount
            if threading.get_ident() == self._owner and time.monotonic() >= self._next_call:
                self._call(min(self._done, self._total))

    def finish(self) -> None:
        self._call(self._total)
        self._total = 0

    def _call(self, done: int) -> None:
        if self._callback and self._total:
            try:
                self._callback(self._stage, done, self._total)
            except Exception as reason:
                raise Stopped(reason) from None
            self._next_call = time.monotonic() + _SECONDS_BETWEEN_CALLS
