"""Verify signatures against the ECDSA, RSA and Ed25519 public keys that `--key` gives."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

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
_MIN_RSA_BITS = 2048


class _TrustedKey(NamedTuple):
    """A public key, and the words for it. No report holds the key itself."""

    public_key: PublicKey
    # What a refusal calls the key.
    name: str
    # What a report says of a file that the key signed.
    signer: str


class Keys:
    """The public keys that the user trusts. A signature made with any one of them is enough."""

    def __init__(self, keys: Iterable[str | bytes]) -> None:
        """Load each key, which is either the location of a PEM file or the bytes of one."""
        self._keys = [_load_key(key) for key in keys]

    def verify(self, subject: Subject, signature: bytes) -> str:
        """Return the key that signed the subject, or raise Refusal."""
        raw_signature = signatures.raw_signature(signature)
        for key in self._keys:
            if _is_signed_by(key.public_key, raw_signature, subject):
                return key.signer
        # The file's format is looked at only now, because a valid raw signature may start with any bytes.
        raise Refusal(self._explain_failure(signature, raw_signature))

    def _explain_failure(self, signature: bytes, raw_signature: bytes) -> str:
        """Say why a signature file matched no key."""
        unsupported = signatures.why_unsupported(signature)
        if unsupported:
            return unsupported
        if signatures.holds_attestation(signature):
            return "is an attestation, which --key cannot check; use --repository, or --identity and --issuer"
        if signatures.keyless_bundles(signature):
            return "is a keyless bundle; check it with --repository, or --identity and --issuer"
        if not _looks_like_signature(raw_signature):
            return "is damaged, or is no signature; fetch it again"
        names = dict.fromkeys(key.name for key in self._keys)
        return f"does not match {' or '.join(names)}: it is the wrong key, or the signed file changed"


def _is_signed_by(key: PublicKey, signature: bytes, subject: Subject) -> bool:
    """Tell whether a raw signature of the subject was made with a key, by any supported hash and padding."""
    if isinstance(key, ed25519.Ed25519PublicKey):
        # Ed25519 signs the bytes and not a digest, so they are read only for a plausible signature.
        if len(signature) != _ED25519_SIGNATURE_BYTES:
            return False
        return _verifies(key.verify, signature, subject.read_all())
    for algorithm in _HASHES:
        digest = subject.digest(algorithm.name)
        prehashed = Prehashed(algorithm)
        if isinstance(key, ec.EllipticCurvePublicKey):
            if _verifies(key.verify, signature, digest, ec.ECDSA(prehashed)):
                return True
        else:
            pss = padding.PSS(padding.MGF1(algorithm), padding.PSS.AUTO)
            for rsa_padding in (padding.PKCS1v15(), pss):
                if _verifies(key.verify, signature, digest, rsa_padding, prehashed):
                    return True
    return False


def _verifies(verify: Callable[..., None], *arguments: Any) -> bool:
    """Call a key's `verify` method, and tell whether it accepted the signature."""
    try:
        verify(*arguments)
    except InvalidSignature, ValueError:
        return False
    return True


def _looks_like_signature(data: bytes) -> bool:
    """Tell whether bytes could be a signature: DER for ECDSA, a multiple of 64 bytes for Ed25519 and RSA."""
    try:
        decode_dss_signature(data)
    except ValueError:
        return len(data) % _ED25519_SIGNATURE_BYTES == 0
    return True


def _fingerprint(key: PublicKey) -> str:
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return digests.compute("sha256", der).hex()


def _load_key(given: str | bytes) -> _TrustedKey:
    """Load a key from its location or its bytes. A key that has no location is named by its fingerprint."""
    if isinstance(given, bytes):
        key = _parse_key(given, "the key that was given as bytes")
        signer = f"key sha256 {_fingerprint(key)}"
        return _TrustedKey(key, name=f"the {signer}", signer=signer)
    key = _parse_key(read_option_file("--key", given), f"--key {given}")
    return _TrustedKey(key, name=given, signer=f"key {given} (sha256 {_fingerprint(key)})")


def _parse_key(data: bytes, name: str) -> PublicKey:
    """Parse a PEM public key. Raise UsageError if the bytes are anything else, unsupported or too short."""
    try:
        # An editor may have saved the key as UTF-16, or with a byte order mark.
        key = serialization.load_pem_public_key(encode_text(decode_text(data)))
    except ValueError, UnsupportedAlgorithm:
        raise UsageError(f"{name} {_why_not_a_public_key(data)}") from None
    if not isinstance(key, PublicKey):
        raise UsageError(f"{name} is of an unsupported type; use ECDSA, RSA or Ed25519")
    if isinstance(key, rsa.RSAPublicKey) and key.key_size < _MIN_RSA_BITS:
        raise UsageError(f"{name} has {key.key_size} bits; RSA needs {_MIN_RSA_BITS} or more")
    return key


def _why_not_a_public_key(data: bytes) -> str:
    if b"PRIVATE KEY" in data:
        return "is a private key; give its public half (`openssl pkey -pubout`)"
    tool = signatures.unsupported_tool(data)
    if tool:
        return f"is a key for {tool}, which is not supported; sign with openssl or cosign"
    return "is not a PEM public key, which starts with -----BEGIN PUBLIC KEY-----"
