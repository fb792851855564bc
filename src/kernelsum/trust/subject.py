"""The bytes that a pin, a lock or a signature must cover, and the search for a signature of them."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple, Protocol

from kernelsum.core import digests, limits
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.errors import UsageError, describe_error
from kernelsum.trees.base import Container, Tree


class Refusal(Exception):
    """The reason why a subject is not authenticated."""


# The name of a signature file, with its bytes or the reason why it cannot be used.
SignatureFile = tuple[str, bytes | Refusal]


def _never() -> bool:
    return False


class Subject(NamedTuple):
    """A manifest, a whole archive or a single file. Nothing is read or hashed until it is asked for."""

    name: str
    # Returns the digest for an algorithm's name.
    digest: Callable[[str], bytes]
    # Returns all the bytes. Only Ed25519 needs them.
    read_all: Callable[[], bytes]
    # Returns the signature files that lie beside the subject.
    signatures: Callable[[], Iterable[SignatureFile]]
    # Tells whether the subject is a link to a file outside the target, whose digest must not be printed.
    is_private: Callable[[], bool] = _never
    is_archive: bool = False
    # Says where to put a signature, if the usual place will not do.
    signature_places: Callable[[], str] | None = None


class Requirement(Protocol):
    """One kind of proof that the user asked for, such as a pin or a signature made with a key."""

    def check(self, subject: Subject) -> str:
        """Return who vouches for the subject, or raise Refusal."""


class SignatureVerifier(Protocol):
    """The keys or keyless identities that the user trusts."""

    def verify(self, subject: Subject, signature: bytes) -> str:
        """Return who signed the subject, or raise Refusal."""


class SignatureRequirement(NamedTuple):
    """The requirement that at least one signature verifies."""

    verifier: SignatureVerifier
    # What `--signature` gave. It takes the place of the files beside the subject.
    given: SignatureFile | None

    def check(self, subject: Subject) -> str:
        candidates = [self.given] if self.given else subject.signatures()
        refusals = []
        for name, signature in candidates:
            if isinstance(signature, Refusal):
                refusals.append(f"{name} {signature}")
                continue
            try:
                return self.verifier.verify(subject, signature)
            except Refusal as refusal:
                refusals.append(f"{name} {refusal}")
        if refusals:
            raise Refusal("; ".join(refusals))
        places = f"{subject.name}.sig or .sigstore beside it"
        if subject.signature_places:
            places = subject.signature_places()
        raise Refusal(f"has no signature; put {places}, or give --signature")


def from_bytes(data: bytes, name: str, tree: Tree | None = None) -> Subject:
    """Make a subject of bytes in memory. If they are the file `name` of a tree, look there for signatures."""
    digest = cache(lambda algorithm: digests.compute(algorithm, data))
    if tree is None:
        return Subject(name, digest, read_all=lambda: data, signatures=lambda: ())
    return Subject(
        name,
        digest,
        read_all=lambda: data,
        signatures=lambda: _signatures_beside(tree, name),
        is_private=lambda: tree.resolve(name) is None,
    )


def from_variant(data: bytes, name: str, tree: Tree, folder: Callable[[], str]) -> Subject:
    """Make a subject of a variant's metadata. Its signature may also be named after the variant's `folder`.

    The `kernels` loader refuses a variant that holds any signature but `metadata.json.sigstore`.
    """

    def signatures() -> Iterator[SignatureFile]:
        yield from _signatures_beside(tree, name)
        yield from _signatures_beside(tree, folder())

    def signature_places() -> str:
        return f"{os.path.basename(folder())}.sig beside the variant's folder or {name}.sigstore in it"

    return from_bytes(data, name, tree)._replace(signatures=signatures, signature_places=signature_places)


def from_container(container: Container, name: str, folder: Tree) -> Subject:
    """Make a subject of the archive that is the file `name` of a folder."""
    return Subject(
        name,
        cache(container.digest),
        container.read_all,
        lambda: _signatures_beside(folder, name),
        is_archive=True,
    )


def _signatures_beside(tree: Tree, name: str) -> Iterator[SignatureFile]:
    """Read each file whose name is `name` plus the suffix of a signature."""
    present = tree.look([name + suffix for suffix in SIGNATURE_SUFFIXES])
    for path, data in tree.read(present, limits.SIGNATURE_BYTES):
        if isinstance(data, OSError):
            yield path, Refusal(f"cannot be read: {describe_error(data)}")
        elif len(data) >= limits.SIGNATURE_BYTES:
            yield path, Refusal("is too large to be a signature")
        else:
            yield path, data


def read_option_file(option: str, location: str) -> bytes:
    """Read the key or signature that an option names. It may be a pipe, since the user chose it."""
    try:
        with open(location, "rb") as file:
            data = file.read(limits.SIGNATURE_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {option} {location}: {describe_error(error)}") from None
    if len(data) == limits.SIGNATURE_BYTES:
        raise UsageError(f"{option} {os.path.basename(location)} is too large for such a file")
    return data
