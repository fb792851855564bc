"""A Sigstore of the tests' own: a CA, a certificate log and a Rekor key, which sign with no network."""

import base64
import hashlib
import json
import struct
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID

GITHUB = "https://token.actions.githubusercontent.com"
REPOSITORY = "example/kernels"
IN_TOTO = "application/vnd.in-toto+json"

_NOW = datetime(2025, 1, 1, tzinfo=UTC)
_SECONDS = int(_NOW.timestamp())
_VALID = {"start": "2020-01-01T00:00:00Z"}
_CA_NAME = x509.Name.from_rfc4514_string("CN=test-ca,O=test")
_FULCIO = "1.3.6.1.4.1.57264.1"


def workflow(repository=REPOSITORY, name="build.yaml", ref="refs/heads/main"):
    return f"https://github.com/{repository}/.github/workflows/{name}@{ref}"


def statement(*contents, **changes):
    subjects = [{"name": "any", "digest": {"sha256": _sha256(data).hex()}} for data in contents]
    document = {"_type": "https://in-toto.io/Statement/v1", "subject": subjects, "predicateType": "urn:test"}
    return _json(document | changes)


def as_pep_740(bundle):
    material, envelope = bundle["verificationMaterial"], bundle["dsseEnvelope"]
    return {
        "version": 1,
        "verification_material": {
            "certificate": material["certificate"]["rawBytes"],
            "transparency_entries": material["tlogEntries"],
        },
        "envelope": {"statement": envelope["payload"], "signature": envelope["signatures"][0]["sig"]},
    }


class Sigstore:
    """`root` is the path of its trusted root. A signer is an `identity`, a `repository` and an `issuer`."""

    def __init__(self, folder):
        self._ca, self._ct, self._rekor = _new_key(), _new_key(), _new_key()
        certificate = (
            self._builder(_CA_NAME, self._ca)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
            .add_extension(_usage(is_ca=True), True)
            .sign(self._ca, hashes.SHA256())
        )
        authority = {
            "subject": {"organization": "test", "commonName": "test-ca"},
            "uri": "https://example.invalid",
            "certChain": {"certificates": [{"rawBytes": _base64(certificate.public_bytes(Encoding.DER))}]},
            "validFor": _VALID,
        }
        root = {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": [_log(self._rekor)],
            "ctlogs": [_log(self._ct)],
            "certificateAuthorities": [authority],
            "timestampAuthorities": [],
        }
        (folder / "trusted_root.json").write_bytes(_json(root))
        self.root = str(folder / "trusted_root.json")

    def sign(self, data, **signer):
        """A bundle as `cosign sign-blob` makes it."""
        key, certificate = self._issue(**signer)
        signature = _base64(_sign(key, data))
        spec = {
            "data": {"hash": _hash(data)},
            "signature": {"content": signature, "publicKey": {"content": _pem(certificate)}},
        }
        digest = {"algorithm": "SHA2_256", "digest": _base64(_sha256(data))}
        message = {"messageDigest": digest, "signature": signature}
        return self._bundle(certificate, "hashedrekord", spec) | {"messageSignature": message}

    def attest(self, payload, payload_type=IN_TOTO, **signer):
        """A bundle as GitHub's attestation action makes it."""
        key, certificate = self._issue(**signer)
        signed = f"DSSEv1 {len(payload_type)} {payload_type} {len(payload)} ".encode() + payload
        signature = _base64(_sign(key, signed))
        envelope = {
            "payload": _base64(payload),
            "payloadType": payload_type,
            "signatures": [{"sig": signature}],
        }
        spec = {
            "envelopeHash": _hash(_json(envelope)),
            "payloadHash": _hash(payload),
            "signatures": [{"signature": signature, "verifier": _pem(certificate)}],
        }
        return self._bundle(certificate, "dsse", spec) | {"dsseEnvelope": envelope}

    def _builder(self, name, key):
        return (
            x509.CertificateBuilder(_CA_NAME, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(_NOW - timedelta(minutes=1))
            .not_valid_after(_NOW + timedelta(minutes=10))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._ca.public_key()), False)
        )

    def _issue(self, identity=None, repository=REPOSITORY, issuer=GITHUB):
        key, identity = _new_key(), identity or workflow(repository)
        builder = (
            self._builder(x509.Name([]), key)
            .add_extension(_usage(is_ca=False), True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]), False)
            .add_extension(x509.SubjectAlternativeName([x509.UniformResourceIdentifier(identity)]), True)
        )
        # Fulcio's first extension is bare text, and its later ones are DER strings.
        claims = {8: issuer, 9: identity, 12: f"https://github.com/{repository}"}
        for number, value in (
            {1: issuer.encode()} | {n: _der(12, c.encode()) for n, c in claims.items()}
        ).items():
            oid = x509.ObjectIdentifier(f"{_FULCIO}.{number}")
            builder = builder.add_extension(x509.UnrecognizedExtension(oid, value), False)
        timestamps = self._timestamps(builder.sign(self._ca, hashes.SHA256()).tbs_certificate_bytes)
        return key, builder.add_extension(timestamps, False).sign(self._ca, hashes.SHA256())

    def _timestamps(self, unsigned):
        """The certificate log's promise, laid out as in RFC 6962."""
        when = struct.pack("!Q", _SECONDS * 1000)
        entry = b"\0\1" + _key_id(self._ca) + _sized(unsigned, 3)
        signature = _sign(self._ct, b"\0\0" + when + entry + b"\0\0")
        promise = b"\0" + _key_id(self._ct) + when + b"\0\0\4\3" + _sized(signature)
        oid = ExtensionOID.PRECERT_SIGNED_CERTIFICATE_TIMESTAMPS
        return x509.UnrecognizedExtension(oid, _der(4, _sized(_sized(promise))))

    def _bundle(self, certificate, kind, spec):
        """The entry is the second of a log of two, since sigstore refuses a proof with no hashes."""
        body, log_id = _json({"apiVersion": "0.0.1", "kind": kind, "spec": spec}), _key_id(self._rekor)
        first = _sha256(b"\0")
        top = _base64(_sha256(b"\1" + first + _sha256(b"\0" + body)))
        note = f"example.invalid - 1\n2\n{top}\n"
        checkpoint = (
            f"{note}\n\u2014 example.invalid {_base64(log_id[:4] + _sign(self._rekor, note.encode()))}\n"
        )
        promised = {"body": _base64(body), "integratedTime": _SECONDS, "logID": log_id.hex(), "logIndex": 1}
        proof = {"logIndex": "1", "rootHash": top, "treeSize": "2", "hashes": [_base64(first)]}
        entry = {
            "logIndex": "1",
            "logId": {"keyId": _base64(log_id)},
            "kindVersion": {"kind": kind, "version": "0.0.1"},
            "integratedTime": str(_SECONDS),
            "inclusionPromise": {"signedEntryTimestamp": _base64(_sign(self._rekor, _json(promised)))},
            "inclusionProof": proof | {"checkpoint": {"envelope": checkpoint}},
            "canonicalizedBody": _base64(body),
        }
        raw = {"rawBytes": _base64(certificate.public_bytes(Encoding.DER))}
        return {
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {"certificate": raw, "tlogEntries": [entry]},
        }


def _log(key):
    public = {"rawBytes": _base64(_public(key)), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": _VALID}
    log = {"baseUrl": "https://example.invalid", "hashAlgorithm": "SHA2_256", "publicKey": public}
    return log | {"logId": {"keyId": _base64(_key_id(key))}}


def _usage(*, is_ca):
    return x509.KeyUsage(not is_ca, False, False, False, False, is_ca, is_ca, False, False)


def _new_key():
    return ec.generate_private_key(ec.SECP256R1())


def _sign(key, data):
    return key.sign(data, ec.ECDSA(hashes.SHA256()))


def _public(key):
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def _key_id(key):
    return _sha256(_public(key))


def _pem(certificate):
    return _base64(certificate.public_bytes(Encoding.PEM))


def _der(tag, data):
    return bytes([tag]) + (b"\x81" if len(data) > 127 else b"") + _sized(data, 1)


def _sized(data, width=2):
    return len(data).to_bytes(width, "big") + data


def _hash(data):
    return {"algorithm": "sha256", "value": _sha256(data).hex()}


def _sha256(data):
    return hashlib.sha256(data).digest()


def _base64(data):
    return base64.b64encode(data).decode()


def _json(document):
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
