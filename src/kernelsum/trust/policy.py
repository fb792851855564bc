"""Hold a subject to every kind of trust option that was given."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from kernelsum.core.manifest import Provenance
from kernelsum.settings.options import Settings
from kernelsum.trust.pins import Pins
from kernelsum.trust.provenance import Commit
from kernelsum.trust.subject import Refusal, Requirement, Signed, Subject, read_option_file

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
