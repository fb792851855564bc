"""Digest algorithms, and the ways in which manifests spell a digest."""

import hashlib
from binascii import a2b_base64, a2b_hex, b2a_base64
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple, Protocol

Spelling = Literal["hex", "upper-hex", "base64", "base64-unpadded", "urlsafe", "urlsafe-padded"]
# The spellings that manifest formats prescribe, which `decode_all` reads in bulk.
UsualSpelling = Literal["hex", "base64", "urlsafe"]

STRONG = {"sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}
if "sha512_256" in hashlib.algorithms_available:
    STRONG.add("sha512_256")
# A weak digest can show that a file changed, but never that it did not.
WEAK = {"md5", "sha1", "sha224", "sha3_224"}

_ALGORITHM_ALIASES = {"blake2b_512": "blake2b", "blake2s_256": "blake2s"}
_TO_URLSAFE = bytes.maketrans(b"+/", b"-_")
_FROM_URLSAFE = bytes.maketrans(b"-_", b"+/")

# The function that writes a digest in each spelling.
SPELLERS: dict[Spelling, Callable[[bytes], str]] = {
    "hex": bytes.hex,
    "upper-hex": lambda digest: digest.hex().upper(),
    "base64": lambda digest: b2a_base64(digest).decode()[:-1],
    "base64-unpadded": lambda digest: b2a_base64(digest).decode().rstrip("=\n"),
    "urlsafe": lambda digest: b2a_base64(digest).translate(_TO_URLSAFE, b"=\n").decode(),
    "urlsafe-padded": lambda digest: b2a_base64(digest).translate(_TO_URLSAFE, b"\n").decode(),
}


class Hasher(Protocol):
    """The part of hashlib's interface that kernelsum uses."""

    def update(self, data: bytes | bytearray, /) -> None: ...
    def digest(self) -> bytes: ...


class Hashed(NamedTuple):
    """The size of a file's content, and its digest for each algorithm that was asked for."""

    size: int
    digests: dict[str, bytes]


def _find_constructor(algorithm: str) -> Callable[..., Hasher]:
    """Return the function that makes a hasher for an algorithm."""
    constructor: Callable[..., Hasher] = getattr(hashlib, algorithm, None) or partial(hashlib.new, algorithm)
    if algorithm in WEAK:
        # Without this flag, a Python in FIPS mode refuses a weak algorithm.
        return partial(constructor, usedforsecurity=False)
    return constructor


HASHERS = {algorithm: _find_constructor(algorithm) for algorithm in STRONG | WEAK}
_EMPTY_BY_ALGORITHM = {algorithm: constructor().digest() for algorithm, constructor in HASHERS.items()}
# The length of each algorithm's digest, in bytes.
SIZES = {algorithm: len(digest) for algorithm, digest in _EMPTY_BY_ALGORITHM.items()}
# An empty file's digest in every algorithm.
EMPTY_DIGESTS = frozenset(_EMPTY_BY_ALGORITHM.values())


def hash_chunks(chunks: Iterable[bytes | bytearray], algorithms: tuple[str, ...]) -> Hashed:
    """Hash a stream of bytes with every algorithm, in one pass."""
    size = 0
    # This runs once for each file, and other threads wait while it holds the GIL.
    # The usual case of one algorithm therefore has a shorter loop, and skips the named tuple's constructor.
    if len(algorithms) == 1:
        algorithm = algorithms[0]
        hasher = HASHERS[algorithm]()
        for chunk in chunks:
            size += len(chunk)
            hasher.update(chunk)
        return tuple.__new__(Hashed, (size, {algorithm: hasher.digest()}))

    hashers = {algorithm: HASHERS[algorithm]() for algorithm in algorithms}
    for chunk in chunks:
        size += len(chunk)
        for hasher in hashers.values():
            hasher.update(chunk)
    return Hashed(size, {algorithm: hasher.digest() for algorithm, hasher in hashers.items()})


def compute(algorithm: str, data: bytes) -> bytes:
    """Return the digest of bytes that are in memory."""
    return hash_chunks((data,), (algorithm,)).digests[algorithm]


@cache
def normalise_algorithm(name: str) -> str:
    """Return hashlib's name for an algorithm as sha256sum, shasum, openssl or a manifest writes it."""
    name = name.lower().removeprefix("rsa-")
    name = name.replace("sha2-", "sha").replace("sha-", "sha")
    name = name.replace("-", "_").replace("/", "_")
    return _ALGORITHM_ALIASES.get(name, name)


def decode(text: str, size: int, usual: Spelling) -> tuple[bytes, Spelling]:
    """Decode a digest of `size` bytes, and return it with its spelling.

    The length of the text tells hex from base64. Text that fits several base64 spellings counts as
    `usual` if that is one of them.

    Raises:
        ValueError: The text is no digest of that size.
    """
    if len(text) == 2 * size:
        digest = bytes.fromhex(text)
        if len(digest) == size:
            return digest, "upper-hex" if text.isupper() else "hex"
    else:
        digest = a2b_base64(text.encode("ascii").translate(_FROM_URLSAFE) + b"==")
        # The decoder skips foreign characters, so the digest must spell back to the same text.
        if len(digest) == size:
            if SPELLERS[usual](digest) == text:
                return digest, usual
            for spelling, spell in SPELLERS.items():
                if spell(digest) == text:
                    return digest, spelling
    raise ValueError(f"not a digest of {size} bytes")


def decode_all(texts: Sequence[str], size: int, spelling: UsualSpelling) -> list[bytes] | None:
    """Decode many digests at once. Return None unless every one has exactly this size and spelling."""
    try:
        if spelling == "hex":
            decoded = _decode_all_hex(texts)
        else:
            decoded = _decode_all_base64(texts, is_urlsafe=spelling == "urlsafe")
    except ValueError:
        return None
    if decoded is None or set(map(len, decoded)) != {size}:
        return None
    return decoded


def _decode_all_hex(texts: Sequence[str]) -> list[bytes] | None:
    """Decode lower-case hex. Return None unless the digests spell back to the same texts."""
    decoded = list(map(a2b_hex, texts))
    if b"".join(decoded).hex() != "".join(texts):
        return None
    return decoded


def _decode_all_base64(texts: Sequence[str], *, is_urlsafe: bool) -> list[bytes] | None:
    """Decode base64. Return None unless the digests spell back to the same texts."""
    # The texts are handled as one string, a line for each, because a call for each text is slow.
    # The empty string at the end makes `join` finish the last line.
    lines = [*texts, ""]
    padded = "==\n".join(lines).encode("ascii").translate(_FROM_URLSAFE)
    decoded = list(map(a2b_base64, padded.split()))
    spelt_back = b"".join(map(b2a_base64, decoded))
    if is_urlsafe:
        spelt_back = spelt_back.translate(_TO_URLSAFE, b"=")
    if len(decoded) != len(texts) or spelt_back.decode() != "\n".join(lines):
        return None
    return decoded
