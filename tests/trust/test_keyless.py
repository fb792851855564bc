import base64
import hashlib
import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from cryptography import x509
from sigstore.errors import VerificationError

import kernelsum
from kernelsum.trust.keyless import Keyless
from kernelsum.trust.subject import Refusal
from tests.builders import kernel_variant, needs_corpus, only, put
from tests.trust.private_sigstore import GITHUB, REPOSITORY, Sigstore, as_pep_740, statement, workflow
from tests.trust.test_trust import BEACON, SIGNATURES, no_network  # noqa: F401

DATA = b"a kernel\n"
ELSEWHERE = "https://example.invalid"
COMMUNITY, RUST = "huggingface/kernels-community", "huggingface/kernels-community-rs"
HUGGING_FACE = {
    workflow(COMMUNITY, "build.yaml"): COMMUNITY,
    workflow(COMMUNITY, "build-mac.yaml"): COMMUNITY,
    workflow(COMMUNITY, "build-windows.yaml"): COMMUNITY,
    workflow(COMMUNITY, "sign-old-builds.yaml"): COMMUNITY,
    workflow(RUST, "build.yaml"): RUST,
}
# The sdist that the corpus's PEP 740 files are about.
SDIST_SHA256 = bytes.fromhex("9bb1add04b1b4e182be6b0b80931593f7a291eb49d69b4fd728a5d4cbcdc4bd3")


@pytest.fixture(scope="module")
def sigstore(tmp_path_factory):
    return Sigstore(tmp_path_factory.mktemp("sigstore"))


@pytest.fixture(params=["message", "attestation"])
def sign(request, sigstore):
    if request.param == "message":
        return lambda **signer: sigstore.sign(DATA, **signer)
    return lambda **signer: sigstore.attest(statement(b"another file", DATA), **signer)


@pytest.fixture
def check(sigstore):
    """Who signed, or why not."""

    def run(signature, data=DATA, identities=(), issuer=None, repositories=(REPOSITORY,), root=sigstore.root):
        signature = signature if isinstance(signature, bytes) else json.dumps(signature).encode()
        return outcome(
            Keyless(identities, issuer, repositories, root), hashlib.sha256(data).digest(), signature
        )

    return run


def outcome(keyless, sha256, signature):
    try:
        return "signed by " + keyless.verify(SimpleNamespace(digest={"sha256": sha256}.get), signature)
    except Refusal as refusal:
        return f"refused: {refusal}"


SIGNED = f"signed by {workflow()} (issuer {GITHUB})"


@pytest.mark.parametrize(
    ("identities", "repositories", "says"),
    [
        ([], ["a/b", f"https://github.com/{REPOSITORY}/"], SIGNED),
        ([BEACON, workflow()], [], SIGNED),
        ([workflow(), BEACON], [REPOSITORY, "a/b"], SIGNED),
        ([], ["a/b", "example/kernel"], f"for {workflow()}, matches no --repository"),
        ([BEACON], [], "matches no --identity"),
        ([BEACON], [REPOSITORY], "matches no --identity"),
        ([workflow()], ["a/b"], "matches no --repository"),
    ],
)
def test_one_signer_of_each_kind_must_hold(check, sign, identities, repositories, says):
    assert says in check(sign(), identities=identities, issuer=GITHUB, repositories=repositories)


def test_a_repository_in_any_letter_case(check, sign):
    bundle = sign(repository="Example/Kernels")
    for name in ("example/kernels", "EXAMPLE/kernelS", "https://GitHub.com/Example/Kernels"):
        assert check(bundle, repositories=[name]).startswith("signed by")
    longer = sign(repository="other/x/https://github.com/example/kernels")
    assert "matches no --repository" in check(longer, repositories=["example/kernels"])


def test_the_attestation_of_a_private_repository_is_refused_by_name(check, sigstore):
    bundle = sigstore.attest(statement(DATA))
    del bundle["verificationMaterial"]["tlogEntries"]
    message = check(bundle)
    assert message.startswith("refused") and "private repository" in message and "--pin" in message


def test_the_issuer_must_hold(check, sign):
    bundle, identity = sign(issuer=ELSEWHERE), {"identities": [workflow()], "repositories": []}
    assert check(bundle, issuer=ELSEWHERE, **identity) == f"signed by {workflow()} (issuer {ELSEWHERE})"
    assert "does not verify" in check(bundle, issuer=GITHUB, **identity)
    assert "does not verify" in check(bundle)
    assert "does not verify" in check(bundle, identities=[workflow()], issuer=ELSEWHERE)


def test_other_bytes_and_other_roots_are_refused(check, sign, tmp_path):
    assert check(sign(), b"changed").startswith("refused")
    assert "does not verify" in check(sign(), root=Sigstore(tmp_path).root)
    assert "does not verify" in check(sign(), root=None)


@pytest.mark.parametrize("part", ["certificate", "tlogEntries"])
def test_parts_of_two_bundles_do_not_make_one(check, sign, part):
    bundle = sign()
    bundle["verificationMaterial"][part] = sign()["verificationMaterial"][part]
    assert "does not verify" in check(bundle)


def test_a_statement_that_was_not_signed(check, sigstore):
    bundle = sigstore.attest(statement(b"another file"))
    assert check(bundle, b"another file") == SIGNED
    bundle["dsseEnvelope"]["payload"] = base64.b64encode(statement(DATA)).decode()
    assert "does not verify" in check(bundle) and "does not verify" in check(as_pep_740(bundle))


@pytest.mark.parametrize(
    ("payload", "says"),
    [
        (statement(DATA, _type="https://in-toto.io/Statement/v0.1"), SIGNED),
        (statement(DATA, _type="https://in-toto.io/Statement/v2"), "no in-toto statement"),
        (DATA, "no in-toto statement"),
        (statement(), "other bytes"),
        (statement(subject=[1, {"digest": {"sha256": 1}}]), "other bytes"),
        (statement(DATA).replace(b"sha256", b"sha3_256"), "other bytes"),
        (statement(b"output", predicate=json.loads(statement(DATA))), "other bytes"),
    ],
    ids=range(7),
)
def test_the_file_must_be_a_subject_of_a_statement(check, sigstore, payload, says):
    assert says in check(sigstore.attest(payload))


def test_the_payload_type(check, sigstore):
    assert "'text/plain'" in check(sigstore.attest(statement(DATA), "text/plain"))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda bundles: "".join(f"{json.dumps(each)}\n" for each in bundles).encode(),
        lambda bundles: "\r\n\r\n".join(["{cut", *map(json.dumps, bundles)]).encode("utf-16"),
        lambda bundles: {"attestations": [{"bundle": each} for each in bundles]},
        lambda bundles: [{"attestation": {"bundle": each}, "verificationResult": {}} for each in bundles],
        lambda bundles: {"attestation_bundles": [{"attestations": list(map(as_pep_740, bundles))}]},
        lambda bundles: {
            "attestation_bundles": [
                {"publisher": {"repository": REPOSITORY}, "attestations": [as_pep_740(each)]}
                for each in bundles
            ]
        },
    ],
)
def test_any_one_attestation_will_do_but_not_half_of_two(check, sigstore, wrap):
    wrong = [sigstore.attest(statement(DATA), repository="a/b"), sigstore.attest(statement(b"another file"))]
    assert check(wrap([*wrong, sigstore.attest(statement(DATA))])) == SIGNED
    message = check(wrap(wrong))
    assert "none will do" in message and "no --repository" in message and "other bytes" in message


def test_attestations_that_cannot_be_used(check, sigstore):
    bundle = sigstore.attest(statement(DATA))
    assert check(as_pep_740(bundle)) == SIGNED
    assert "not a keyless" in check(as_pep_740(bundle) | {"version": 2})
    assert "damaged" in check(as_pep_740(bundle) | {"verification_material": None})
    assert "bare DSSE" in check(bundle["dsseEnvelope"])
    assert "no certificate" in check(bundle | {"verificationMaterial": {"publicKey": {}}})


@pytest.mark.parametrize(
    "signers",
    [([], GITHUB, []), ([""], GITHUB, []), (["me"], None, []), (["me"], "", ["a/b"]), ([], None, [""])],
)
def test_an_incomplete_signer_is_refused(signers):
    with pytest.raises(kernelsum.UsageError):
        Keyless(*signers, None)


@pytest.mark.parametrize("is_attested", [False, True])
def test_a_signed_kernel(tmp_path, sigstore, is_attested):
    data = (kernel_variant(tmp_path) / "metadata.json").read_bytes()
    bundle = sigstore.attest(statement(data)) if is_attested else sigstore.sign(data)
    put(tmp_path, {"metadata.json.sigstore": json.dumps(bundle)})
    report = kernelsum.verify(tmp_path, repository=REPOSITORY, trusted_root=sigstore.root, strict=True)
    assert report.ok and report.manifests[0].authenticated_by == f"{workflow()} (issuer {GITHUB})"
    put(tmp_path, {"metadata.json": data + b"\n"})
    only(kernelsum.verify(tmp_path, repository=REPOSITORY, trusted_root=sigstore.root), "untrusted")


@pytest.mark.parametrize(
    ("identity", "repository", "is_trusted"),
    [
        *((identity, repository, True) for identity, repository in HUGGING_FACE.items()),
        (workflow(COMMUNITY, ref="refs/heads/main-2"), COMMUNITY, False),
        (workflow(COMMUNITY, "build-pr.yaml"), COMMUNITY, False),
        (workflow(RUST, "build-mac.yaml"), RUST, False),
        # A reusable workflow signs under its own name, whoever calls it.
        (workflow(COMMUNITY), "stranger/kernels", False),
    ],
)
def test_the_hugging_face_recipe_trusts_what_kernels_does(check, sigstore, identity, repository, is_trusted):
    bundle = sigstore.sign(DATA, identity=identity, repository=repository)
    result = check(bundle, identities=list(HUGGING_FACE), issuer=GITHUB, repositories=[COMMUNITY, RUST])
    assert result.startswith("signed") == is_trusted
    theirs = pytest.importorskip("kernels._internals.verify").DEFAULT_POLICY
    raw = base64.b64decode(bundle["verificationMaterial"]["certificate"]["rawBytes"])
    with nullcontext() if is_trusted else pytest.raises(VerificationError):
        theirs.verify(x509.load_der_x509_certificate(raw))


@needs_corpus
@pytest.mark.parametrize("path", sorted(SIGNATURES.glob("attested/*.json")), ids=lambda path: path.name)
def test_conformance_attestations(check, path):
    signer = {"identities": [BEACON], "issuer": GITHUB, "repositories": [], "root": None}
    result = check(path.read_bytes(), path.with_name("a.txt").read_bytes(), **signer)
    assert result.startswith("refused" if "_fail" in path.name else f"signed by {BEACON}")
    assert check(path.read_bytes(), **signer).startswith("refused")


@needs_corpus
@pytest.mark.parametrize("path", sorted(SIGNATURES.glob("pep740/*")), ids=lambda path: path.name)
def test_attestations_from_the_index(path):
    keyless = Keyless([], None, ["trailofbits/pypi-attestations"], None)
    assert outcome(keyless, SDIST_SHA256, path.read_bytes()).startswith("signed")
    assert "other bytes" in outcome(keyless, bytes(32), path.read_bytes())
    assert "no --repository" in outcome(Keyless([], None, ["a/b"], None), SDIST_SHA256, path.read_bytes())
