"""Recognise a signature file by its content, and take out its raw signature or its Sigstore bundles.

Nothing here verifies a signature. `keys` and `keyless` do that.
"""

import base64
import re
from collections.abc import Iterator
from typing import Any

from kernelsum.core import findings
from kernelsum.formats import text_or_empty
from kernelsum.formats.json_document import load_json, text_at, value_at
from kernelsum.trust.subject import Refusal

# How the keys and signatures of other tools start.
_UNSUPPORTED_TOOLS = {
    "GPG": re.compile(rb"\s*-----BEGIN PGP|(?:[\x88\xc2].|[\x89\xc2]..)[\x03-\x06][\x00\x01\x05]", re.S),
    "minisign": re.compile(rb"untrusted comment:"),
    "ssh": re.compile(rb"\s*-----BEGIN SSH|ssh-|ecdsa-sha2-"),
}
_IN_TOTO_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_IN_TOTO_STATEMENT_TYPES = ("https://in-toto.io/Statement/v1", "https://in-toto.io/Statement/v0.1")
_BUNDLE_MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"


def raw_signature(data: bytes) -> bytes:
    """Return the signature itself. openssl writes it raw, cosign 2 as base64 or JSON, cosign 3 as JSON."""
    text = text_or_empty(data)
    document = _parse_json(text)
    encoded = text_at(document, "base64Signature") or text_at(document, "messageSignature", "signature")
    without_spaces = "".join((encoded or text).split())
    try:
        decoded = base64.b64decode(without_spaces, validate=True)
    except ValueError:
        return data
    return decoded or data


def keyless_bundles(data: bytes) -> list[Any]:
    """Return every bundle that has a certificate. What surrounds a bundle is unsigned, so it is dropped."""
    return [bundle for bundle in _possible_bundles(data) if _has_certificate(bundle)]


def is_attestation(bundle: Any) -> bool:
    """Tell whether a bundle signs a statement about a file, and not the file itself."""
    return value_at(bundle, "dsseEnvelope") is not None


def lacks_log_entry(bundle: Any) -> bool:
    """Tell whether a bundle has a certificate and no log entry, as GitHub's for a private repository do."""
    material = value_at(bundle, "verificationMaterial")
    certificate = value_at(material, "certificate", "rawBytes") or value_at(material, "x509CertificateChain")
    return bool(certificate) and not value_at(material, "tlogEntries")


def holds_attestation(data: bytes) -> bool:
    """Tell whether a signature file holds an attestation, with or without a certificate."""
    return any(map(is_attestation, _possible_bundles(data)))


def check_statement(payload_type: str, payload: bytes, sha256: bytes) -> None:
    """Refuse a verified payload unless it is an in-toto statement about the file with this digest."""
    if payload_type != _IN_TOTO_PAYLOAD_TYPE:
        raise Refusal(f"signs a payload of type {payload_type!r}, which is no in-toto statement")
    statement = _parse_json(payload)
    if text_at(statement, "_type") not in _IN_TOTO_STATEMENT_TYPES:
        raise Refusal("signs a payload that is no in-toto statement of a known version")
    for subject in _list_at(statement, "subject"):
        attested = value_at(subject, "digest", "sha256")
        if isinstance(attested, str) and attested.lower() == sha256.hex():
            return
    raise Refusal("attests other bytes: the file changed, or the attestation belongs to another file")


def why_unsupported(data: bytes) -> str | None:
    """Say what a signature file is, if it is of a kind that kernelsum recognises and cannot verify."""
    tool = unsupported_tool(data)
    if tool:
        return f"is a signature made with {tool}, which is not supported; sign with openssl or cosign"
    lookalike = findings.recognise_lookalike(data)
    if lookalike:
        return str(lookalike)
    document = _parse_json(text_or_empty(data))
    if _is_cosign_2_certificate(data, document):
        return "is in the old keyless format of cosign 2, which is not supported; sign again with cosign 3"
    if value_at(document, "payloadType"):
        return "is a bare DSSE envelope, which is not supported; give the attestation as a Sigstore bundle"
    if not data.strip():
        return "is empty"
    return None


def unsupported_tool(data: bytes) -> str | None:
    """Return the name of the tool that made a key or signature, if that is GPG, minisign or ssh."""
    for tool, start in _UNSUPPORTED_TOOLS.items():
        if start.match(data):
            return tool
    return None


def _is_cosign_2_certificate(data: bytes, document: Any) -> bool:
    """Tell whether a file, or the `cert` field of its JSON, is a PEM certificate, plain or in base64."""
    field = text_at(document, "cert")
    certificate = field.encode("ascii", "replace") if field else data
    return b"-----BEGIN CERTIFICATE" in raw_signature(certificate)


def _has_certificate(bundle: Any) -> bool:
    material = value_at(bundle, "verificationMaterial")
    return bool(value_at(material, "certificate") or value_at(material, "x509CertificateChain"))


def _possible_bundles(data: bytes) -> Iterator[Any]:
    """Yield each JSON value in a signature file that stands where some tool puts a bundle."""
    for document in _parse_documents(data):
        # `gh attestation verify --format json` prints a list.
        results = document if isinstance(document, list) else [document]
        for result in results:
            # A PEP 740 provenance has a group for each publisher. GitHub's API answers with one group.
            groups = _list_at(result, "attestation_bundles") or [result]
            for group in groups:
                yield from _bundles_in_group(group)


def _bundles_in_group(group: Any) -> Iterator[Any]:
    """Yield the bundles of a value that lists attestations, wraps one, or is one."""
    attestations = _list_at(group, "attestations")
    if not attestations:
        attestations = [value_at(group, "attestation") or group]
    for attestation in attestations:
        if _is_pep_740(attestation):
            yield _pep_740_to_bundle(attestation)
        else:
            yield value_at(attestation, "bundle") or attestation


def _is_pep_740(attestation: Any) -> bool:
    return value_at(attestation, "version") == 1 and value_at(attestation, "envelope") is not None


def _pep_740_to_bundle(attestation: Any) -> dict[str, Any]:
    """Make a Sigstore bundle of a PEP 740 attestation, which has the same parts under other names."""
    material = value_at(attestation, "verification_material")
    envelope = value_at(attestation, "envelope")
    return {
        "mediaType": _BUNDLE_MEDIA_TYPE,
        "verificationMaterial": {
            "certificate": {"rawBytes": value_at(material, "certificate")},
            "tlogEntries": value_at(material, "transparency_entries"),
        },
        "dsseEnvelope": {
            "payloadType": _IN_TOTO_PAYLOAD_TYPE,
            "payload": value_at(envelope, "statement"),
            "signatures": [{"sig": value_at(envelope, "signature")}],
        },
    }


def _parse_documents(data: bytes) -> list[Any]:
    """Parse a file as one JSON document or, failing that, as JSON Lines."""
    text = text_or_empty(data)
    document = _parse_json(text)
    if document is not None:
        return [document]
    return [_parse_json(line) for line in text.split("\n") if line.lstrip().startswith("{")]


def _parse_json(text: str | bytes) -> Any:
    """Parse JSON, or return None if the text is something else."""
    try:
        return load_json(text)
    except ValueError:
        return None


def _list_at(document: Any, key: str) -> list[Any]:
    """Return the list under a key, or an empty list if anything else is there."""
    value = value_at(document, key)
    return value if isinstance(value, list) else []
