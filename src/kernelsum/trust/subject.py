"""The bytes that a pin or a signature must cover, and the signatures beside them."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from kernelsum.core import digests, limits
from kernelsum.errors import LimitError, UsageError, reason
from kernelsum.targets.source import SIGNATURE_SUFFIXES
from kernelsum.trees.base import Chunk, Tree


class Refusal(Exception):
    """Why a subject is not authenticated."""


@dataclass
class Subject:
    """A manifest, or a whole archive. It lies at `name` in `home`."""

    home: Tree
    name: str
    chunks: Callable[[], Iterable[Chunk]]
    # Its digest must not be printed, because it is a link to a file outside the target.
    is_private: bool = False
    _digests: dict[str, bytes] = field(default_factory=dict)

    def digest(self, algorithm: str) -> bytes:
        if algorithm not in self._digests:
            self._digests |= digests.hash_chunks(self.chunks(), (algorithm,)).digests
        return self._digests[algorithm]

    def whole(self) -> bytes:
        return b"".join(self.chunks())

    def signatures(self) -> Iterator[tuple[str, bytes | Refusal]]:
        for name in (self.name + suffix for suffix in SIGNATURE_SUFFIXES):
            try:
                yield name, self.home.read(name, limits.SIGNATURE_BYTES)
            except FileNotFoundError:
                continue
            except LimitError:
                yield name, Refusal("is too large to be a signature")
            except OSError as error:
                yield name, Refusal(f"cannot be read: {reason(error)}")


class Requirement(Protocol):
    def check(self, subject: Subject) -> str:
        """Who vouches for the subject. Raises Refusal."""


class SignatureCheck(Protocol):
    def verify(self, subject: Subject, signature: bytes) -> str:
        """Who made the signature. Raises Refusal."""


@dataclass
class Signed:
    """Any one signature will do: the one that was given, or else those beside the subject."""

    checker: SignatureCheck
    given: tuple[str, bytes] | None

    def check(self, subject: Subject) -> str:
        refusals = []
        for name, signature in [self.given] if self.given else subject.signatures():
            try:
                if isinstance(signature, Refusal):
                    raise signature
                return self.checker.verify(subject, signature)
            except Refusal as refusal:
                refusals.append(f"{name} {refusal}")
        absent = f"has no signature; put {subject.name}.sig or .sigstore beside it, or give --signature"
        raise Refusal("; ".join(refusals) or absent)


def read_option_file(option: str, location: str) -> bytes:
    """A key, signature or root. It may be a pipe, as in `--key <(...)`, since the user chose it."""
    try:
        with open(location, "rb") as file:
            data = file.read(limits.SIGNATURE_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {option} {location}: {reason(error)}") from None
    if len(data) == limits.SIGNATURE_BYTES:
        raise UsageError(f"{option} {os.path.basename(location)} is too large for such a file")
    return data
