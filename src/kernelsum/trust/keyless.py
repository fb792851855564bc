"""`--identity` and `--repository`: keyless Sigstore bundles and attestations, with no network."""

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
_GITHUB = "https://github.com/"
_PRODUCTION = "https://tuf-repo-cdn.sigstore.dev"
_REASONS_SHOWN = 3


class _Signers:
    """sigstore's own AnyOf says only how many policies failed, and not who signed instead."""

    def __init__(self, identities: Sequence[str], issuer: str | None, repositories: Sequence[str]) -> None:
        # sigstore skips the issuer check if the issuer is empty.
        if identities and not issuer:
            raise UsageError("--identity and --issuer go together: any issuer could assert an identity")
        if not all(identities) or not (identities or repositories):
            raise UsageError("a keyless signer needs --repository, or an --identity that is not empty")
        self._issuers = [policy.OIDCIssuer(issuer)] if issuer else []
        if repositories:
            self._issuers.append(policy.OIDCIssuer(GITHUB_ISSUER))
        self._choices: dict[str, list[policy.VerificationPolicy]] = {
            "--identity": [policy.Identity(identity=each, issuer=issuer) for each in identities],
            "--repository": [policy.OIDCSourceRepositoryURI(_repository_uri(each)) for each in repositories],
        }

    def verify(self, cert: x509.Certificate) -> None:
        for issuer in self._issuers:
            issuer.verify(cert)
        for option, choices in self._choices.items():
            try:
                if choices:
                    policy.AnyOf(choices).verify(cert)
            except VerificationError:
                raise VerificationError(
                    f"its certificate, for {_names(cert)}, matches no {option} that was given"
                ) from None


class Keyless:
    """Any one identity will do, and any one repository. If there are both kinds, both must hold."""

    def __init__(
        self, identities: Sequence[str], issuer: str | None, repositories: Sequence[str], root: str | None
    ) -> None:
        self._policy = _Signers(identities, issuer, repositories)
        self._issuer = issuer or GITHUB_ISSUER
        # Verifier.production(offline=True) would trust an unverified file in ~/.cache.
        packaged = os.path.join(
            sigstore.__path__[0], "_store", quote(_PRODUCTION, safe=""), "trusted_root.json"
        )
        try:
            if not os.path.isfile(root or packaged):
                raise ValueError("no such file")
            self._verifier = Verifier(trusted_root=TrustedRoot.from_file(root or packaged))
        except Exception as error:
            raise UsageError(
                f"cannot load the trusted root {root or packaged}: {_first_line(error)}"
            ) from None

    def verify(self, subject: Subject, signature: bytes) -> str:
        """Any one bundle in the file will do, if that same bundle has both the signer and the subject."""
        if not (bundles := signatures.keyless_bundles(signature)):
            raise Refusal(signatures.unsupported(signature) or _why_no_bundle(signature))
        sha256 = subject.digest("sha256")
        refusals = []
        for bundle in bundles:
            try:
                return f"{self._signer_of(bundle, sha256)} (issuer {self._issuer})"
            except Refusal as refusal:
                refusals.append(str(refusal))
        if len(bundles) == 1:
            raise Refusal(refusals[0])
        reasons = "; another ".join(list(dict.fromkeys(refusals))[:_REASONS_SHOWN])
        raise Refusal(f"has {len(bundles)} bundles, and none will do: one {reasons}")

    def _signer_of(self, parsed: Any, sha256: bytes) -> str:
        # sigstore raises many kinds of error for a bad bundle, a bare ValueError among them.
        try:
            bundle = Bundle.from_json(json.dumps(parsed))
        except Exception as error:
            raise Refusal(f"is a damaged Sigstore bundle: {_first_line(error)}") from None
        try:
            if signatures.is_attestation(parsed):
                signatures.check_statement(*self._verifier.verify_dsse(bundle, self._policy), sha256)
            else:
                hashed = Hashed(algorithm=HashAlgorithm.SHA2_256, digest=sha256)
                self._verifier.verify_artifact(hashed, bundle, self._policy)
            return _names(bundle.signing_certificate)
        except Refusal:
            raise
        except Exception as error:
            raise Refusal(f"does not verify: {_first_line(error)}") from None


def _why_no_bundle(signature: bytes) -> str:
    if signatures.holds_attestation(signature):
        return "is an attestation with no certificate, and one made with a key is not supported"
    return "is not a keyless Sigstore bundle: it is damaged, or was made with a key (use --key)"


def _repository_uri(repository: str) -> str:
    name = repository.removeprefix(_GITHUB).removesuffix("/")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        raise UsageError(f"--repository takes OWNER/NAME, not {name!r}")
    return _GITHUB + name


def _names(certificate: x509.Certificate) -> str:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return ", ".join(str(name.value) for name in names)


def _first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
