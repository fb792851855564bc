"""`--pin`: the sha256 of a manifest or an archive."""

from collections.abc import Iterable

from kernelsum.core import digests
from kernelsum.errors import UsageError
from kernelsum.trust.subject import Refusal, Subject


class Pins:
    def __init__(self, pins: Iterable[str]) -> None:
        self._pins = dict.fromkeys(map(_parse, pins))
        self._used: set[bytes] = set()

    def check(self, subject: Subject) -> str:
        if not self.match(subject):
            actual = "" if subject.is_private else f" (its sha256 is {subject.digest('sha256').hex()})"
            raise Refusal(f"matches no pin{actual}: it was changed, or belongs to another release")
        return f"pin {subject.digest('sha256').hex()}"

    def match(self, subject: Subject) -> bool:
        self._used.add(digest := subject.digest("sha256"))
        return digest in self._pins

    def unused(self) -> list[str]:
        return [pin.hex() for pin in self._pins if pin not in self._used]


def _parse(pin: str) -> bytes:
    """Also as `sha256:HEX`, or as a whole line of sha256sum."""
    text = next(iter(pin.split()), "")
    try:
        return digests.decode(
            text[7:] if text.lower().startswith(("sha256:", "sha256=")) else text, 32, "hex"
        )[0]
    except ValueError:
        raise UsageError(f"--pin {pin!r} is not a sha256 digest; give all 64 hex digits") from None
