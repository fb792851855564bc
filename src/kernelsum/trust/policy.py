"""`--pin` and `--lock`: the digests of the manifests and archives that are right."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from kernelsum.core import digests
from kernelsum.core.manifest import Provenance
from kernelsum.errors import UsageError
from kernelsum.settings import Settings
from kernelsum.trust.subject import Refusal, Requirement, Signed, Subject, read_option_file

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


# `--commit`: what the manifest says of its own origin, which authenticates nothing.


class Commit:
    def __init__(self, commit: str) -> None:
        self._commit = commit.strip().lower()
        if not re.fullmatch(r"[0-9a-f]+", self._commit):
            raise UsageError(f"--commit takes a commit hash, not {commit!r}; try `git rev-parse`")

    def check(self, provenance: Provenance) -> None:
        if provenance.commit is None:
            raise Refusal("names no commit in provenance.kernel, which --commit needs")
        if provenance.commit.lower() != self._commit:
            hint = "; give the full hash" if provenance.commit.lower().startswith(self._commit) else ""
            raise Refusal(f"was built from commit {provenance.commit}, not {self._commit}{hint}")
        if provenance.dirty:
            raise Refusal(f"was built from {provenance.commit} with uncommitted changes")


# Hold a subject to every kind of trust option that was given.


if TYPE_CHECKING:
    from kernelsum.locks import Lock


class Trust(NamedTuple):
    """Who vouches for a manifest, or why it is refused. With neither, nothing was asked of it."""

    signer: str | None = None
    refusal: str | None = None
    # The pins that it matched.
    pins: frozenset[bytes] = frozenset()


class Policy:
    def __init__(self, settings: Settings) -> None:
        self.locks: Sequence[Lock] = ()
        if settings.lock:
            from kernelsum.locks import read_lock

            self.locks = [read_lock(location) for location in settings.lock]
        pins = Pins(settings.pin, self.locks)
        self.pins = pins.pins
        self._commit = Commit(settings.commit) if settings.commit else None
        self._requirements: list[Requirement] = [pins] if settings.pin or settings.lock else []
        self._requirements += _signature_requirements(settings)
        self.asks_anything = bool(self._requirements or self._commit)

    def authenticate(self, subjects: Sequence[Subject], provenance: Provenance) -> Trust:
        """An archive's manifest covers every member, so any of the subjects may carry a pin or signature."""
        signers, refusals = [], []
        for requirement in self._requirements:
            try:
                signers.append(_check_any(requirement, subjects))
            except Refusal as refusal:
                refusals.append(str(refusal))
        try:
            if self._commit:
                self._commit.check(provenance)
        except Refusal as refusal:
            refusals.append(str(refusal))
        signer = None if refusals else " and ".join(signers)
        return Trust(signer or None, "; ".join(refusals) or None, self.matched_pins(subjects))

    def matched_pins(self, subjects: Iterable[Subject]) -> frozenset[bytes]:
        """A subject is hashed only while some pin is left for it."""
        left = set(self.pins)
        for subject in subjects:
            if left:
                left.discard(subject.digest("sha256"))
        return frozenset(self.pins) - left


def _check_any(requirement: Requirement, subjects: Sequence[Subject]) -> str:
    for subject in subjects[:-1]:
        with suppress(Refusal):
            return requirement.check(subject)
    return requirement.check(subjects[-1])


def _signature_requirements(settings: Settings) -> list[Requirement]:
    given = None
    if isinstance(settings.signature, bytes):
        given = ("the signature", settings.signature)
    elif settings.signature:
        given = (settings.signature, read_option_file("--signature", settings.signature))
    requirements: list[Requirement] = []
    # cryptography and sigstore are slow to import, so only a run that needs them does.
    if settings.key:
        from kernelsum.trust.keys import Keys

        requirements.append(Signed(Keys(settings.key), given))
    if settings.identity or settings.repository:
        from kernelsum.trust.keyless import Keyless

        keyless = Keyless(settings.identity, settings.issuer, settings.repository, settings.trusted_root)
        requirements.append(Signed(keyless, given))
    return requirements
