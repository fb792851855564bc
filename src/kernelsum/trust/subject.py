"""The bytes that a pin, a lock or a signature must cover, and the signatures beside them."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple, Protocol

from kernelsum.core import digests, limits
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.errors import UsageError, reason
from kernelsum.trees.base import Container, Tree


class Refusal(Exception):
    """Why a subject is not authenticated."""


Signatures = Iterable[tuple[str, bytes | Refusal]]


class Subject(NamedTuple):
    """A manifest, a whole archive, or a single file."""

    name: str
    digest: Callable[[str], bytes]
    whole: Callable[[], bytes]
    signatures: Callable[[], Signatures]
    # Whether it is a link to a file outside the target, whose digest must not be printed.
    is_private: Callable[[], bool] = bool


def of_bytes(data: bytes, name: str, home: Tree | None = None) -> Subject:
    """`home` is the tree in which it lies as `name`, with its signatures beside it."""
    return Subject(
        name,
        cache(lambda algorithm: digests.compute(algorithm, data)),
        lambda: data,
        lambda: beside(home, name) if home else (),
        lambda: home is not None and home.resolve(name) is None,
    )


def of_container(container: Container, name: str, home: Tree) -> Subject:
    return Subject(name, cache(container.digest), container.whole, lambda: beside(home, name))


def beside(home: Tree, name: str) -> Iterator[tuple[str, bytes | Refusal]]:
    present = home.look([name + suffix for suffix in SIGNATURE_SUFFIXES])
    for path, data in home.read(present, limits.SIGNATURE_BYTES):
        if isinstance(data, OSError):
            yield path, Refusal(f"cannot be read: {reason(data)}")
        else:
            yield (
                path,
                data if len(data) < limits.SIGNATURE_BYTES else Refusal("is too large to be a signature"),
            )


class Requirement(Protocol):
    def check(self, subject: Subject) -> str:
        """Who vouches for the subject. Raises Refusal."""


class SignatureCheck(Protocol):
    def verify(self, subject: Subject, signature: bytes) -> str:
        """Who made the signature. Raises Refusal."""


class Signed(NamedTuple):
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
