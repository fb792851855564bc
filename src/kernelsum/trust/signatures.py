"""Tell signature files apart by their content."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from kernelsum.core import findings
from kernelsum.formats import text_of
from kernelsum.formats.json_document import text_at, value_at
from kernelsum.trust.subject import Refusal

_SIGN_AGAIN = "which is not supported; sign with openssl or cosign"
_FOREIGN = {
    "GPG": re.compile(rb"\s*-----BEGIN PGP|(?:[\x88\xc2].|[\x89\xc2]..)[\x03-\x06][\x00\x01\x05]", re.S),
    "minisign": re.compile(rb"untrusted comment:"),
    "ssh": re.compile(rb"\s*-----BEGIN SSH|ssh-|ecdsa-sha2-"),
}


def document(data: bytes) -> Any:
    """The JSON in a signature file, or None."""
    return _parsed(text_of(data))


def documents(data: bytes) -> list[Any]:
    """The JSON in a signature file, or that of each line if it is JSON Lines."""
    text = text_of(data)
    if (whole := _parsed(text)) is not None:
        return [whole]
    return [_parsed(line) for line in text.split("\n") if line.lstrip().startswith("{")]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def raw_signature(data: bytes) -> bytes:
    """The signature proper: openssl writes it raw, cosign 2 in base64 or JSON, cosign 3 in a bundle."""
    parsed = document(data)
    text = (
        text_at(parsed, "base64Signature")
        or text_at(parsed, "messageSignature", "signature")
        or text_of(data)
    )
    try:
        return base64.b64decode("".join(text.split()), validate=True) or data
    except ValueError:
        return data


def is_keyless_bundle(parsed: Any) -> bool:
    return any(
        value_at(parsed, "verificationMaterial", key) for key in ("certificate", "x509CertificateChain")
    )


def foreign_tool(data: bytes) -> str | None:
    return next((tool for tool, mark in _FOREIGN.items() if mark.match(data)), None)


def unsupported(data: bytes) -> str | None:
    """What a file is, if it is something that kernelsum knows and cannot verify."""
    if tool := foreign_tool(data):
        return f"is a signature made with {tool}, {_SIGN_AGAIN}"
    if lookalike := findings.recognise_lookalike(data):
        return str(lookalike)
    parsed = document(data)
    certificate = raw_signature((text_at(parsed, "cert") or "").encode("ascii", "replace") or data)
    if b"-----BEGIN CERTIFICATE" in certificate:
        return "is in the old keyless format of cosign 2, which is not supported; sign again with cosign 3"
    if value_at(parsed, "payloadType"):
        return "is a bare DSSE envelope, which is not supported; give the attestation as a Sigstore bundle"
    return None if data.strip() else "is empty"


# In-toto attestations: find their bundles in a file, and read the statement that was signed.


_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_STATEMENT_TYPES = ("https://in-toto.io/Statement/v1", "https://in-toto.io/Statement/v0.1")
_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"


def keyless_bundles(data: bytes) -> list[Any]:
    """Every keyless bundle in a signature file. Nothing around a bundle is signed, so none of it is used."""
    return list(filter(is_keyless_bundle, _candidates(data)))


def is_attestation(bundle: Any) -> bool:
    return value_at(bundle, "dsseEnvelope") is not None


def holds_attestation(data: bytes) -> bool:
    return any(map(is_attestation, _candidates(data)))


def check_statement(payload_type: str, payload: bytes, sha256: bytes) -> None:
    """Refuse a verified payload unless it is an in-toto statement about the file with this digest."""
    if payload_type != _PAYLOAD_TYPE:
        raise Refusal(f"signs a payload of type {payload_type!r}, which is no in-toto statement")
    try:
        statement = json.loads(payload)
    except (ValueError, RecursionError):
        statement = None
    if text_at(statement, "_type") not in _STATEMENT_TYPES:
        raise Refusal("signs a payload that is no in-toto statement of a known version")
    attested = (value_at(subject, "digest", "sha256") for subject in _list_at(statement, "subject"))
    if not any(isinstance(digest, str) and digest.lower() == sha256.hex() for digest in attested):
        raise Refusal("attests other bytes: the file changed, or the attestation belongs to another file")


def _candidates(data: bytes) -> Iterator[Any]:
    for document in documents(data):
        # `gh attestation verify --format json` prints a list.
        for outer in document if isinstance(document, list) else [document]:
            # A PEP 740 provenance has a group for each publisher. GitHub's API answers with one group.
            for group in _list_at(outer, "attestation_bundles") or [outer]:
                for item in _list_at(group, "attestations") or [value_at(group, "attestation") or group]:
                    yield _repacked(item) if _is_pep_740(item) else value_at(item, "bundle") or item


def _is_pep_740(item: Any) -> bool:
    return value_at(item, "version") == 1 and value_at(item, "envelope") is not None


def _repacked(attestation: Any) -> dict[str, Any]:
    """A PEP 740 attestation has the parts of a Sigstore bundle under other names."""
    material, envelope = value_at(attestation, "verification_material"), value_at(attestation, "envelope")
    return {
        "mediaType": _BUNDLE_TYPE,
        "verificationMaterial": {
            "certificate": {"rawBytes": value_at(material, "certificate")},
            "tlogEntries": value_at(material, "transparency_entries"),
        },
        "dsseEnvelope": {
            "payloadType": _PAYLOAD_TYPE,
            "payload": value_at(envelope, "statement"),
            "signatures": [{"sig": value_at(envelope, "signature")}],
        },
    }


def _list_at(document: Any, key: str) -> list[Any]:
    value = value_at(document, key)
    return value if isinstance(value, list) else []
