"""The errors that kernelsum raises, grouped by what the caller can do about them."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    # `core` imports this module, so this import must never run. tests/test_architecture.py allows it.
    from kernelsum.core.report import ReportedFinding


class KernelsumError(Exception):
    """The root of every kernelsum error."""

    def __init__(self, *args: object, verify_advice: str = "") -> None:
        # Many messages quote what they were given, and that may be an index's URL in the wrong place.
        super().__init__(*(without_passwords(arg) if isinstance(arg, str) else arg for arg in args))
        # Advice that names an option of `verify`. Other commands meet the same errors, and lack the option.
        self._verify_advice = verify_advice

    def for_verify(self) -> Self:
        """Return this error as `verify` reports it, with the advice that only `verify` can follow."""
        if not self._verify_advice:
            return self
        return type(self)(f"{self}; {self._verify_advice}")


class UsageError(KernelsumError):
    """An option, key or configuration is wrong, or an extra is not installed: change the call."""


class TargetError(KernelsumError):
    """A path is absent, holds no manifest, or cannot be opened or written."""


class ManifestError(KernelsumError):
    """A manifest cannot be loaded, converted or updated without losing part of it."""


class LimitError(KernelsumError):
    """The input is larger than kernelsum will handle."""


class IntegrityError(KernelsumError):
    """Files are not what their manifest says. `findings` holds every difference that fails."""

    def __init__(self, message: str, findings: Sequence[ReportedFinding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)


def without_passwords(text: str) -> str:
    """Return a text without the user's name and the password of each URL in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def describe_error(error: BaseException) -> str:
    """Say why a call failed, without the errno and path that OSError adds."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
