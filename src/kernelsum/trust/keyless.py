"""Verify keyless Sigstore bundles and attestations for `--identity` and `--repository`, with no network."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from cryptography import x509

from kernelsum.errors import UsageError
from kernelsum.trust import signatures
from kernelsum.trust.subject import Refusal, Subject

try:
    import sigstore
    from sigstore.errors import VerificationError
    from sigstore.hashes import Hashed
    from sigstore.models import Bundle, TrustedRoot
    from sigstore.verify import Verifier, policy
    from sigstore_models.common.v1 import HashAlgorithm
except ImportError:
    raise UsageError(
        "--identity and --repository need the sigstore extra; install kernelsum[sigstore]"
    ) from None

GITHUB_ISSUER = "https://token.actions.githubusercontent.com"
_GITHUB_URL = "https://github.com/"
# sigstore ships the public trusted root in a folder that is named after this address.
_PRODUCTION_TUF_URL = "https://tuf-repo-cdn.sigstore.dev"
_MAX_REASONS_SHOWN = 3
_NOT_LOGGED = (
    "is in no transparency log, like the attestation of a private repository, and that is not supported; "
    "check the file with `gh attestation verify` and give its sha256 with --pin, or sign it with a key"
)


class Keyless:
    """The keyless signers that the user trusts.

    Any one identity is enough, and so is any one repository. If both kinds are given, both must match.
    """

    def __init__(
        self,
        identities: Sequence[str],
        issuer: str | None,
        repositories: Sequence[str],
        trusted_root: str | None,
    ) -> None:
        self._policy = _CertificatePolicy(identities, issuer, repositories)
        self._issuer = issuer or GITHUB_ISSUER
        self._verifier = _load_verifier(trusted_root or _packaged_trusted_root())

    def verify(self, subject: Subject, signature: bytes) -> str:
        """Return who signed the subject, or raise Refusal.

        One bundle of the file is enough, but that same bundle must have both the signer and the subject.
        """
        bundles = signatures.keyless_bundles(signature)
        if not bundles:
            raise Refusal(_why_no_bundle(signature))
        sha256 = subject.digest("sha256")
        refusals = []
        for bundle in bundles:
            try:
                signer = self._verify_bundle(bundle, sha256)
            except Refusal as refusal:
                refusals.append(str(refusal))
            else:
                return f"{signer} (issuer {self._issuer})"
        if len(bundles) == 1:
            raise Refusal(refusals[0])
        distinct_refusals = list(dict.fromkeys(refusals))
        reasons = "; another ".join(distinct_refusals[:_MAX_REASONS_SHOWN])
        raise Refusal(f"has {len(bundles)} bundles, and none will do: one {reasons}")

    def _verify_bundle(self, document: Any, sha256: bytes) -> str:
        """Return the identity that signed the file with this digest, or raise Refusal."""
        if signatures.lacks_log_entry(document):
            raise Refusal(_NOT_LOGGED)
        # sigstore raises many kinds of error for a bad bundle, a bare ValueError among them.
        try:
            bundle = Bundle.from_json(json.dumps(document))
        except Exception as error:
            raise Refusal(f"is a damaged Sigstore bundle: {_first_line(error)}") from None
        try:
            if signatures.is_attestation(document):
                payload_type, payload = self._verifier.verify_dsse(bundle, self._policy)
                signatures.check_statement(payload_type, payload, sha256)
            else:
                hashed = Hashed(algorithm=HashAlgorithm.SHA2_256, digest=sha256)
                self._verifier.verify_artifact(hashed, bundle, self._policy)
            return _identities_in(bundle.signing_certificate)
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(f"does not verify: {_first_line(error)}") from None


class _CertificatePolicy:
    """A sigstore policy whose error says who signed. sigstore's AnyOf says only how many policies failed."""

    def __init__(self, identities: Sequence[str], issuer: str | None, repositories: Sequence[str]) -> None:
        # The options were validated before, but this guard stays: sigstore skips an empty issuer's check.
        if identities and not issuer:
            raise UsageError("--identity and --issuer go together: any issuer could assert an identity")
        if not all(identities) or not (identities or repositories):
            raise UsageError("a keyless signer needs --repository, or an --identity that is not empty")
        self._required_issuers = []
        if issuer:
            self._required_issuers.append(policy.OIDCIssuer(issuer))
        if repositories:
            self._required_issuers.append(policy.OIDCIssuer(GITHUB_ISSUER))
        self._choices_by_option: dict[str, list[policy.VerificationPolicy]] = {
            "--identity": [policy.Identity(identity=identity, issuer=issuer) for identity in identities],
            "--repository": [_RepositoryPolicy(name) for name in repositories],
        }

    def verify(self, cert: x509.Certificate) -> None:
        """Raise VerificationError unless a certificate has the issuer and matches each given option."""
        for issuer in self._required_issuers:
            issuer.verify(cert)
        for option, choices in self._choices_by_option.items():
            if not choices:
                continue
            try:
                policy.AnyOf(choices).verify(cert)
            except VerificationError:
                raise VerificationError(
                    f"its certificate, for {_identities_in(cert)}, matches no {option} that was given"
                ) from None


class _RepositoryPolicy:
    """A sigstore policy for one GitHub repository in any letter case, since GitHub's names have none."""

    def __init__(self, repository: str) -> None:
        self._uri = _repository_uri(repository).encode()

    def verify(self, cert: x509.Certificate) -> None:
        """Raise VerificationError unless a certificate was issued to a workflow of the repository."""
        uri = self._uri
        for extension in cert.extensions:
            if extension.oid == policy.OIDCSourceRepositoryURI.oid:
                # This only learns the certificate's spelling. sigstore then decodes and compares the whole.
                spelling = extension.value.public_bytes()[-len(uri) :]
                if spelling.lower() == uri:
                    uri = spelling
        policy.OIDCSourceRepositoryURI(uri.decode()).verify(cert)


def _packaged_trusted_root() -> str:
    """Return the path of the trusted root inside the sigstore package.

    `Verifier.production(offline=True)` is not used, because it would trust an unverified file in ~/.cache.
    """
    folder_name = quote(_PRODUCTION_TUF_URL, safe="")
    return os.path.join(sigstore.__path__[0], "_store", folder_name, "trusted_root.json")


def _load_verifier(trusted_root: str) -> Verifier:
    if not os.path.isfile(trusted_root):
        raise UsageError(f"cannot load the trusted root {trusted_root}: no such file")
    try:
        return Verifier(trusted_root=TrustedRoot.from_file(trusted_root))
    except Exception as error:
        raise UsageError(f"cannot load the trusted root {trusted_root}: {_first_line(error)}") from None


def _why_no_bundle(signature: bytes) -> str:
    """Say what a signature file is, given that it holds no keyless bundle."""
    unsupported = signatures.why_unsupported(signature)
    if unsupported:
        return unsupported
    if signatures.holds_attestation(signature):
        return "is an attestation with no certificate, and one made with a key is not supported"
    return "is not a keyless Sigstore bundle: it is damaged, or was made with a key (use --key)"


def _repository_uri(repository: str) -> str:
    """Turn OWNER/NAME, or a repository's address, into the URI that a certificate holds, in lower case."""
    name = repository.lower().removeprefix(_GITHUB_URL).removesuffix("/")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", name, re.A):
        raise UsageError(f"--repository takes OWNER/NAME, not {repository!r}")
    return _GITHUB_URL + name


def _identities_in(certificate: x509.Certificate) -> str:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return ", ".join(str(name.value) for name in names)


def _first_line(error: Exception) -> str:
    """Return the first line of an error's message, or the name of its class if it has no message."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
