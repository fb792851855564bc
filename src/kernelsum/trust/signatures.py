"""Tell signature files apart by their content."""

import base64
import json
import re
from typing import Any

from kernelsum.core import lookalikes
from kernelsum.formats import text_of
from kernelsum.formats.json_document import text_at, value_at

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
    if lookalike := lookalikes.recognise(data):
        return str(lookalike)
    parsed = document(data)
    certificate = raw_signature((text_at(parsed, "cert") or "").encode("ascii", "replace") or data)
    if b"-----BEGIN CERTIFICATE" in certificate:
        return "is in the old keyless format of cosign 2, which is not supported; sign again with cosign 3"
    if value_at(parsed, "payloadType"):
        return "is a bare DSSE envelope, which is not supported; give the attestation as a Sigstore bundle"
    return None if data.strip() else "is empty"
