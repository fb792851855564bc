"""`--identity` and `--repository`: keyless Sigstore bundles, with no network."""

import json
import os
import re
from urllib.parse import quote

from cryptography import x509

from kernelsum.errors import UsageError
from kernelsum.trust import signatures
from kernelsum.trust.subject import Refusal, Subject

try:
    import sigstore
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


class Keyless:
    def __init__(
        self, identity: str | None, issuer: str | None, repository: str | None, root: str | None
    ) -> None:
        demands: list[policy.VerificationPolicy] = []
        if identity:
            demands.append(policy.Identity(identity=identity, issuer=issuer))
        if repository:
            repository = repository.removeprefix(_GITHUB).removesuffix("/")
            if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
                raise UsageError(f"--repository takes OWNER/NAME, not {repository!r}")
            demands += [
                policy.OIDCIssuer(GITHUB_ISSUER),
                policy.OIDCSourceRepositoryURI(_GITHUB + repository),
            ]
        self._policy = policy.AllOf(demands)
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
        parsed = signatures.document(signature)
        if why := signatures.unsupported(signature):
            raise Refusal(why)
        if not signatures.is_keyless_bundle(parsed):
            raise Refusal(
                "is not a keyless Sigstore bundle: it is damaged, or was made with a key (use --key)"
            )
        # sigstore raises many kinds of error for a bad bundle, a bare ValueError among them.
        try:
            bundle = Bundle.from_json(json.dumps(parsed))
        except Exception as error:
            raise Refusal(f"is a damaged Sigstore bundle: {_first_line(error)}") from None
        hashed = Hashed(algorithm=HashAlgorithm.SHA2_256, digest=subject.digest("sha256"))
        try:
            self._verifier.verify_artifact(hashed, bundle, self._policy)
            names = bundle.signing_certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        except Exception as error:
            raise Refusal(f"does not verify: {_first_line(error)}") from None
        return f"{', '.join(str(name.value) for name in names.value)} (issuer {self._issuer})"


def _first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
