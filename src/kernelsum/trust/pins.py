"""`--pin` and `--lock`: the digests of the manifests and archives that are right."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from kernelsum.core import digests
from kernelsum.errors import UsageError
from kernelsum.trust.subject import Refusal, Subject

if TYPE_CHECKING:
    from kernelsum.locks import Lock


class Pins:
    """One requirement, since a pin adds to a lock the wheels that were built in-house."""

    def __init__(self, pins: Iterable[str], locks: "Sequence[Lock]") -> None:
        self.pins = tuple(dict.fromkeys(map(_parse, pins)))
        self._signers = {
            digest: f"lock {lock.location}"
            for lock in locks
            for package in lock.packages
            for digest in package.hashes
        }
        self._what = "is not in the lock" if locks else "matches no pin"
        self._signers |= {("sha256", pin): f"pin {pin.hex()}" for pin in self.pins}
        self._algorithms = sorted({algorithm for algorithm, _ in self._signers})

    def check(self, subject: Subject) -> str:
        for algorithm in self._algorithms:
            if signer := self._signers.get((algorithm, subject.digest(algorithm))):
                return signer
        actual = "" if subject.is_private() else f" (its sha256 is {subject.digest('sha256').hex()})"
        raise Refusal(f"{self._what}{actual}: it was changed, or belongs to another release")


def _parse(pin: str) -> bytes:
    """Also as `sha256:HEX`, or as a whole line of sha256sum."""
    text = next(iter(pin.split()), "")
    try:
        return digests.decode(
            text[7:] if text.lower().startswith(("sha256:", "sha256=")) else text, 32, "hex"
        )[0]
    except ValueError:
        raise UsageError(f"--pin {pin!r} is not a sha256 digest; give all 64 hex digits") from None
