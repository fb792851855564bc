"""`--key`: ECDSA, RSA and Ed25519 public keys."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed, decode_dss_signature

from kernelsum.core import digests
from kernelsum.errors import UsageError
from kernelsum.formats.text import decode_text, encode_text
from kernelsum.trust import signatures
from kernelsum.trust.subject import Refusal, Subject, read_option_file

PublicKey = ec.EllipticCurvePublicKey | rsa.RSAPublicKey | ed25519.Ed25519PublicKey

# A signature does not say which hash it used: cosign picks it by curve, openssl as it is told.
_HASHES = (hashes.SHA256(), hashes.SHA384(), hashes.SHA512())
_ED25519_SIGNATURE_BYTES = 64
_SHORTEST_RSA_BITS = 2048


class Keys:
    def __init__(self, locations: Iterable[str]) -> None:
        self._keys = {location: _load(location) for location in locations}

    def verify(self, subject: Subject, signature: bytes) -> str:
        raw = signatures.raw_signature(signature)
        for location, key in self._keys.items():
            if any(map(_holds, _attempts(key, raw, subject))):
                return f"key {location} (sha256 {_fingerprint(key)})"
        # Only now, because a raw signature may begin like anything.
        if why := signatures.unsupported(signature):
            raise Refusal(why)
        if signatures.holds_attestation(signature):
            raise Refusal(
                "is an attestation, which --key cannot check; use --repository, or --identity and --issuer"
            )
        if signatures.keyless_bundles(signature):
            raise Refusal("is a keyless bundle; check it with --repository, or --identity and --issuer")
        if not _is_signature(raw):
            raise Refusal("is damaged, or is no signature; fetch it again")
        raise Refusal(
            f"does not match {' or '.join(self._keys)}: it is the wrong key, or the signed file changed"
        )


def _attempts(key: PublicKey, raw: bytes, subject: Subject) -> Iterator[Callable[[], None]]:
    if isinstance(key, ed25519.Ed25519PublicKey):
        if len(raw) == _ED25519_SIGNATURE_BYTES:
            yield partial(key.verify, raw, subject.whole())
        return
    for algorithm in _HASHES:
        digest, prehashed = subject.digest(algorithm.name), Prehashed(algorithm)
        if isinstance(key, ec.EllipticCurvePublicKey):
            yield partial(key.verify, raw, digest, ec.ECDSA(prehashed))
        else:
            yield partial(key.verify, raw, digest, padding.PKCS1v15(), prehashed)
            yield partial(
                key.verify, raw, digest, padding.PSS(padding.MGF1(algorithm), padding.PSS.AUTO), prehashed
            )


def _holds(attempt: Callable[[], None]) -> bool:
    try:
        attempt()
    except (InvalidSignature, ValueError):
        return False
    return True


def _is_signature(raw: bytes) -> bool:
    """Ed25519 and RSA signatures are whole multiples of 64 bytes, and ECDSA ones are DER."""
    try:
        decode_dss_signature(raw)
    except ValueError:
        return len(raw) % _ED25519_SIGNATURE_BYTES == 0
    return True


def _fingerprint(key: PublicKey) -> str:
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return digests.compute("sha256", der).hex()


def _load(location: str) -> PublicKey:
    data = read_option_file("--key", location)
    try:
        key = serialization.load_pem_public_key(encode_text(decode_text(data)))
    except (ValueError, UnsupportedAlgorithm):
        if b"PRIVATE KEY" in data:
            why = "is a private key; give its public half (`openssl pkey -pubout`)"
        elif tool := signatures.foreign_tool(data):
            why = f"is a key for {tool}, which is not supported; sign with openssl or cosign"
        else:
            why = "is not a PEM public key, which starts with -----BEGIN PUBLIC KEY-----"
        raise UsageError(f"--key {location} {why}") from None
    if not isinstance(key, PublicKey):
        raise UsageError(f"--key {location} is of an unsupported type; use ECDSA, RSA or Ed25519")
    if isinstance(key, rsa.RSAPublicKey) and key.key_size < _SHORTEST_RSA_BITS:
        raise UsageError(f"--key {location} has {key.key_size} bits; RSA needs {_SHORTEST_RSA_BITS} or more")
    return key
