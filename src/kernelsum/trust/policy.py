"""Authenticate a manifest against every trust option that was given: pins, locks, signatures and commit."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kernelsum.core import digests
from kernelsum.core.manifest import Provenance
from kernelsum.errors import UsageError
from kernelsum.settings import Settings
from kernelsum.trust.subject import (
    Refusal,
    Requirement,
    SignatureFile,
    SignatureRequirement,
    Subject,
    read_option_file,
)

if TYPE_CHECKING:
    from kernelsum.locks import Lock

_SHA256_BYTES = 32


class Trust(NamedTuple):
    """The result of authenticating a manifest: who vouches for it, or why it is refused."""

    signer: str | None = None
    refusal: str | None = None
    # The pins that the manifest matched.
    pins: frozenset[bytes] = frozenset()
    # Whether the whole archive around the manifest is vouched for, and not only the manifest.
    covers_archive: bool = False


# Nobody vouches for the manifest, and nobody has to. A manifest that carries this value is never
# authenticated, whereas one whose trust is None has not been authenticated yet.
NOT_REQUIRED = Trust()


class Policy:
    """The trust options of one run. A manifest must satisfy every kind of option that was given."""

    def __init__(self, settings: Settings) -> None:
        self.locks = _read_locks(settings)
        known_digests = _DigestRequirement(settings.pin, self.locks)
        self.pins = known_digests.pins
        self._commit = _CommitRequirement(settings.commit) if settings.commit else None
        self._requirements: list[Requirement] = []
        if settings.pin or settings.lock:
            self._requirements.append(known_digests)
        self._requirements += _signature_requirements(settings)
        self.has_requirements = bool(self._requirements or self._commit)

    def authenticate(
        self, subjects: Sequence[Subject], provenance: Provenance, *, prefers_archive: bool = False
    ) -> Trust:
        """Check one manifest against every requirement, and collect all the refusals.

        An archive's manifest covers every member, so the archive and the manifest are both subjects, and
        either may carry the pin or the signature. The archive takes longer to hash, so it is tried last,
        unless `prefers_archive` says that the manifest leaves out members that matter.
        """
        if prefers_archive:
            subjects = sorted(subjects, key=lambda subject: not subject.is_archive)
        covers_archive = False
        signers = []
        refusals = []
        for requirement in self._requirements:
            try:
                signer, subject = _check_any_subject(requirement, subjects)
            except Refusal as refusal:
                refusals.append(str(refusal))
            else:
                signers.append(signer)
                covers_archive = covers_archive or subject.is_archive
        if self._commit:
            try:
                self._commit.check(provenance)
            except Refusal as refusal:
                refusals.append(str(refusal))
        pins = self.matched_pins(subjects)
        if refusals:
            return Trust(refusal="; ".join(refusals), pins=pins)
        if signers:
            return Trust(signer=" and ".join(signers), pins=pins, covers_archive=covers_archive)
        # A matching commit alone names no signer.
        return Trust(pins=pins)

    def matched_pins(self, subjects: Iterable[Subject]) -> frozenset[bytes]:
        """Return the pins that match any subject. A subject is hashed only while some pin is unmatched."""
        unmatched = set(self.pins)
        for subject in subjects:
            if unmatched:
                unmatched.discard(subject.digest("sha256"))
        return frozenset(self.pins) - unmatched


class _DigestRequirement:
    """`--pin` and `--lock`: the subject must have one of the digests that either gives.

    They make one requirement, so that pins can add the wheels that were built in-house to a lock.
    """

    def __init__(self, pins: Iterable[str], locks: Sequence[Lock]) -> None:
        self.pins = tuple(dict.fromkeys(map(_parse_pin, pins)))
        self._signer_by_digest: dict[tuple[str, bytes], str] = {}
        for lock in locks:
            signer = f"lock {lock.location}"
            for package in lock.packages:
                for digest in package.hashes:
                    self._signer_by_digest[digest] = signer
        # A digest that is both locked and pinned is credited to the pin.
        for pin in self.pins:
            self._signer_by_digest["sha256", pin] = f"pin {pin.hex()}"
        self._algorithms = sorted({algorithm for algorithm, _ in self._signer_by_digest})
        self._mismatch = "is not in the lock" if locks else "matches no pin"

    def check(self, subject: Subject) -> str:
        for algorithm in self._algorithms:
            signer = self._signer_by_digest.get((algorithm, subject.digest(algorithm)))
            if signer:
                return signer
        mismatch = self._mismatch
        if not subject.is_private():
            mismatch += f" (its sha256 is {subject.digest('sha256').hex()})"
        raise Refusal(f"{mismatch}: it was changed, or belongs to another release")


class _CommitRequirement:
    """`--commit`: the manifest must name this commit. That is its own claim, so it authenticates nothing."""

    def __init__(self, commit: str) -> None:
        self._commit = commit.strip().lower()
        if not re.fullmatch(r"[0-9a-f]+", self._commit):
            raise UsageError(f"--commit takes a commit hash, not {commit!r}; try `git rev-parse`")

    def check(self, provenance: Provenance) -> None:
        """Raise Refusal unless the provenance names the commit, with no uncommitted changes."""
        if provenance.commit is None:
            raise Refusal("names no commit in provenance.kernel, which --commit needs")
        actual = provenance.commit.lower()
        if actual != self._commit:
            hint = "; give the full hash" if actual.startswith(self._commit) else ""
            raise Refusal(f"was built from commit {provenance.commit}, not {self._commit}{hint}")
        if provenance.dirty:
            raise Refusal(f"was built from {provenance.commit} with uncommitted changes")


def _read_locks(settings: Settings) -> Sequence[Lock]:
    if not settings.lock:
        return ()
    from kernelsum.locks import read_lock

    return [read_lock(location) for location in settings.lock]


def _parse_pin(pin: str) -> bytes:
    """Decode a pin that is bare hex, `sha256:HEX`, `sha256=HEX`, or a whole line that sha256sum printed."""
    words = pin.split()
    text = words[0] if words else ""
    if text.lower().startswith(("sha256:", "sha256=")):
        text = text[len("sha256:") :]
    try:
        return digests.decode(text, _SHA256_BYTES, "hex")[0]
    except ValueError:
        raise UsageError(f"--pin {pin!r} is not a sha256 digest; give all 64 hex digits") from None


def _signature_requirements(settings: Settings) -> list[Requirement]:
    """Return one requirement for `--key`, and one for `--identity` and `--repository`, where given."""
    given = _given_signature(settings)
    requirements: list[Requirement] = []
    # cryptography and sigstore are slow to import, so only a run that needs them does.
    if settings.key:
        from kernelsum.trust.keys import Keys

        requirements.append(SignatureRequirement(Keys(settings.key), given))
    if settings.identity or settings.repository:
        from kernelsum.trust.keyless import Keyless

        keyless = Keyless(settings.identity, settings.issuer, settings.repository, settings.trusted_root)
        requirements.append(SignatureRequirement(keyless, given))
    return requirements


def _given_signature(settings: Settings) -> SignatureFile | None:
    if isinstance(settings.signature, bytes):
        return "the signature", settings.signature
    if settings.signature:
        return settings.signature, read_option_file("--signature", settings.signature)
    return None


def _check_any_subject(requirement: Requirement, subjects: Sequence[Subject]) -> tuple[str, Subject]:
    """Return the first subject that passes, after who vouches for it.

    If none passes, raise the archive's refusal if there is an archive, since that is what the user named.
    """
    refusal = None
    for subject in subjects:
        try:
            return requirement.check(subject), subject
        except Refusal as error:
            if refusal is None or subject.is_archive:
                refusal = error
    assert refusal
    raise refusal
