"""Digest algorithms, and the ways a digest is spelt."""

import hashlib
from binascii import a2b_base64, a2b_hex, b2a_base64
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple, Protocol

Spelling = Literal["hex", "upper-hex", "base64", "base64-unpadded", "urlsafe", "urlsafe-padded"]
UsualSpelling = Literal["hex", "base64", "urlsafe"]

STRONG = {"sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}
STRONG |= {"sha512_256"} & hashlib.algorithms_available
# A weak digest can show that a file changed, but never that it did not.
WEAK = {"md5", "sha1", "sha224", "sha3_224"}

_TO_URLSAFE = bytes.maketrans(b"+/", b"-_")
_FROM_URLSAFE = bytes.maketrans(b"-_", b"+/")


class Hasher(Protocol):
    def update(self, data: bytes | bytearray, /) -> None: ...
    def digest(self) -> bytes: ...


def _constructor(name: str) -> Callable[..., Hasher]:
    new: Callable[..., Hasher] = getattr(hashlib, name, None) or partial(hashlib.new, name)
    return partial(new, usedforsecurity=False) if name in WEAK else new


HASHERS = {name: _constructor(name) for name in STRONG | WEAK}
_OF_NOTHING = {name: new().digest() for name, new in HASHERS.items()}
SIZES = {name: len(digest) for name, digest in _OF_NOTHING.items()}
# An empty file's digest in every algorithm.
EMPTY = frozenset(_OF_NOTHING.values())

SPELL: dict[Spelling, Callable[[bytes], str]] = {
    "hex": bytes.hex,
    "upper-hex": lambda raw: raw.hex().upper(),
    "base64": lambda raw: b2a_base64(raw).decode()[:-1],
    "base64-unpadded": lambda raw: b2a_base64(raw).decode().rstrip("=\n"),
    "urlsafe": lambda raw: b2a_base64(raw).translate(_TO_URLSAFE, b"=\n").decode(),
    "urlsafe-padded": lambda raw: b2a_base64(raw).translate(_TO_URLSAFE, b"\n").decode(),
}


class Hashed(NamedTuple):
    size: int
    digests: dict[str, bytes]


def hash_chunks(chunks: Iterable[bytes | bytearray], algorithms: tuple[str, ...]) -> Hashed:
    # Other threads wait while this holds the GIL, so the usual single algorithm has a shorter loop.
    size = 0
    if len(algorithms) == 1:
        hasher = HASHERS[algorithms[0]]()
        for chunk in chunks:
            size += len(chunk)
            hasher.update(chunk)
        return tuple.__new__(Hashed, (size, {algorithms[0]: hasher.digest()}))
    hashers = {name: HASHERS[name]() for name in algorithms}
    for chunk in chunks:
        size += len(chunk)
        for hasher in hashers.values():
            hasher.update(chunk)
    return Hashed(size, {name: hasher.digest() for name, hasher in hashers.items()})


def compute(algorithm: str, data: bytes) -> bytes:
    return hash_chunks((data,), (algorithm,)).digests[algorithm]


@cache
def algorithm_named(name: str) -> str:
    """hashlib's name for an algorithm as sha256sum, shasum, openssl or a manifest writes it."""
    name = name.lower().removeprefix("rsa-").replace("sha2-", "sha").replace("sha-", "sha")
    name = name.replace("-", "_").replace("/", "_")
    return {"blake2b_512": "blake2b", "blake2s_256": "blake2s"}.get(name, name)


def decode(text: str, size: int, usual: Spelling) -> tuple[bytes, Spelling]:
    """A digest of `size` bytes and its spelling, told apart by length. Raises ValueError."""
    if len(text) == 2 * size:
        raw = bytes.fromhex(text)
        if len(raw) == size:
            return raw, "upper-hex" if text.isupper() else "hex"
    else:
        # The decoder skips foreign characters, so only text that spells back the same is accepted.
        raw = a2b_base64(text.encode("ascii").translate(_FROM_URLSAFE) + b"==")
        if len(raw) == size:
            if SPELL[usual](raw) == text:
                return raw, usual
            for spelling, spell in SPELL.items():
                if spell(raw) == text:
                    return raw, spelling
    raise ValueError(f"not a digest of {size} bytes")


def decode_all(texts: Sequence[str], size: int, spelling: UsualSpelling) -> list[bytes] | None:
    """Many digests at once, or None unless every one has exactly this size and spelling."""
    try:
        if spelling == "hex":
            raws = list(map(a2b_hex, texts))
            is_exact = b"".join(raws).hex() == "".join(texts)
        else:
            padded = "==\n".join([*texts, ""]).encode("ascii").translate(_FROM_URLSAFE)
            raws = list(map(a2b_base64, padded.split()))
            lines = b"".join(map(b2a_base64, raws))
            spelt = lines.translate(_TO_URLSAFE, b"=") if spelling == "urlsafe" else lines
            is_exact = len(raws) == len(texts) and spelt.decode() == "\n".join([*texts, ""])
    except ValueError:
        return None
    return raws if is_exact and set(map(len, raws)) == {size} else None
