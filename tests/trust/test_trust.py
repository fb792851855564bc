import base64
import json
import random
import shutil
import socket
import subprocess
import sys

import pytest

import kernelsum
from tests.builders import (
    CORPUS,
    INFO,
    PAYLOAD,
    PIN,
    archive,
    checksums_text,
    distribution,
    errors,
    found,
    in_hex,
    kernel_variant,
    listed_folder,
    needs_corpus,
    only,
    put,
    under,
)

SIGNATURES = CORPUS / "signatures"
GITHUB = "https://token.actions.githubusercontent.com"
BEACON = (
    "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon"
    "/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main"
)
COMMIT = "ab" * 20
SCHEMES = {
    "p256": ("EC -pkeyopt ec_paramgen_curve:P-256", "dgst -sha256 -sign {key} {file}"),
    "p384": ("EC -pkeyopt ec_paramgen_curve:P-384", "dgst -sha384 -sign {key} {file}"),
    "rsa": ("RSA", "dgst -sha512 -sign {key} {file}"),
    "rsa-pss": ("RSA", "dgst -sha256 -sigopt rsa_padding_mode:pss -sign {key} {file}"),
    "ed25519": ("ed25519", "pkeyutl -sign -rawin -inkey {key} -in {file}"),
}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("a host was looked up"))


def openssl(template, **values):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    words = [word.format(**values) for word in template.split()]
    return subprocess.run(["openssl", *words], capture_output=True, check=True).stdout


@pytest.fixture
def signer(tmp_path_factory):
    """Make a key pair. Gives the public key's path, and a function that signs a file beside itself."""

    def make(scheme="p256", algorithm=None):
        folder = tmp_path_factory.mktemp("keys")
        put(folder, {"key": openssl(f"genpkey -algorithm {algorithm or SCHEMES[scheme][0]}")})
        put(folder, {"key.pub": openssl("pkey -pubout -in {key}", key=folder / "key")})

        def sign(file):
            signature = openssl(SCHEMES[scheme][1], key=folder / "key", file=file)
            return put(file.parent, {f"{file.name}.sig": signature}) / f"{file.name}.sig"

        return folder / "key.pub", sign

    return make


def refusal(*targets, **options):
    return only(kernelsum.verify(targets, **options), "untrusted").message


@pytest.mark.parametrize("pin", [PIN, PIN.upper(), f"sha256:{PIN}", f"{PIN}  checksums.txt\n"])
def test_pins_as_people_paste_them(tmp_path, pin):
    (manifest,) = kernelsum.verify(listed_folder(tmp_path), pin=pin, strict=True).manifests
    assert (manifest.authenticated, manifest.authenticated_by) == (True, f"pin {PIN}")


def test_nested_manifests_and_listed_equals_inherit(tmp_path):
    inner = {**PAYLOAD, "checksums.txt": checksums_text(PAYLOAD).encode()}
    files = {**under("sub", inner), "a_checksums.txt": checksums_text(under("sub", PAYLOAD)).encode()}
    pins = [in_hex(checksums_text(files).encode()), PIN, in_hex(b"")]
    report = kernelsum.verify(listed_folder(tmp_path, files), pin=pins)
    assert report.ok and [manifest.authenticated for manifest in report.manifests] == [True] * 3
    assert in_hex(b"") in only(report, "unused").message
    assert "through checksums.txt" in str(report)


def test_a_pin_on_a_nested_manifest_does_not_cover_the_outer(tmp_path):
    listed_folder(tmp_path, under("sub", {**PAYLOAD, "checksums.txt": checksums_text(PAYLOAD).encode()}))
    assert errors(tmp_path, pin=PIN) == ["untrusted checksums.txt"]


def test_a_manifest_that_is_gone_cannot_be_waived_into_trust(tmp_path):
    pin = in_hex((kernel_variant(tmp_path / "build/a") / "metadata.json").read_bytes())
    put(tmp_path, {"build/b/x.so": "1"})
    assert errors(tmp_path, pin=pin, allow=["missing", "unlisted"]) == ["untrusted build/b/metadata.json"]


def test_a_wheel_is_pinned_whole_or_by_its_record(tmp_path):
    wheel = archive(tmp_path, distribution())
    for data in (wheel.read_bytes(), distribution()[f"{INFO}/RECORD"]):
        assert kernelsum.verify(wheel, pin=in_hex(data), strict=True).ok
    assert in_hex(wheel.read_bytes()) in refusal(wheel, pin=PIN)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_signatures_made_by_openssl(tmp_path, signer, scheme):
    (key, sign), (other, _) = signer(scheme), signer(scheme)
    root, wheel = listed_folder(tmp_path / "t"), archive(tmp_path, distribution())
    assert "has no signature" in refusal(root, key=key)
    sign(root / "checksums.txt"), sign(wheel)
    report = kernelsum.verify([root, wheel], key=[other, key], strict=True)
    assert report.ok and all(str(key) in manifest.authenticated_by for manifest in report.manifests)
    assert "wrong key" in refusal(root, key=other)
    assert errors(root, key=key, pin=in_hex(b"")) == ["untrusted checksums.txt"]


def test_a_key_as_bytes_is_named_by_its_fingerprint(tmp_path, signer):
    (key, sign), (other, _) = signer(), signer()
    root, pem = listed_folder(tmp_path / "t"), key.read_bytes()
    manifest, signature = root / "checksums.txt", sign(root / "checksums.txt").read_bytes()
    fingerprint = in_hex(openssl("pkey -pubin -in {key} -outform DER", key=key))
    for given in (pem, bytearray(pem), [other, pem], [other.read_bytes(), pem]):
        report = kernelsum.verify(root, key=given, strict=True, output=tmp_path / "report.json")
        assert report.ok and report.manifests[0].authenticated_by == f"key sha256 {fingerprint}"
    kernelsum.load_manifest(manifest, key=pem).verify_bytes("relu.so", PAYLOAD["relu.so"])
    kernelsum.parse_manifest(manifest.read_bytes(), key=pem, signature=signature).verify_bytes(
        "relu.so", PAYLOAD["relu.so"]
    )
    with kernelsum.open_package(root, key=pem) as package:
        assert package.read_bytes("relu.so") == PAYLOAD["relu.so"]
    assert "does not match the key sha256 " in refusal(root, key=other.read_bytes())


@pytest.mark.parametrize(("convert", "says"), [(bytes, "is a private key"), (bytes.decode, "not PEM text")])
def test_a_private_key_in_the_place_of_a_public_one_is_never_printed(tmp_path, signer, convert, says):
    private = signer()[0].with_suffix("").read_bytes()
    with pytest.raises(kernelsum.UsageError, match=says) as raised:
        kernelsum.verify(listed_folder(tmp_path), key=convert(private))
    assert private.split()[3][:8].decode() not in str(raised.value)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: f"{text[:40]}\r\n{text[40:]}\r\n".encode("utf-16"),
        lambda text: json.dumps({"base64Signature": text}),
        lambda text: json.dumps({"messageSignature": {"signature": text}}),
    ],
)
def test_signature_containers_are_told_apart_by_content(tmp_path, signer, wrap):
    key, sign = signer()
    signature = sign(listed_folder(tmp_path) / "checksums.txt").rename(tmp_path / "any name")
    put(tmp_path, {signature.name: wrap(base64.b64encode(signature.read_bytes()).decode())})
    put(key.parent, {key.name: key.read_text().replace("\n", "\r\n").encode("utf-16")})
    assert errors(tmp_path, key=key, signature=signature) == []


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("asc", "-----BEGIN PGP SIGNATURE-----\n", "GPG"),
        ("gpg", b"\x89\x02\x33\x04\x00\x01", "GPG"),
        ("minisig", "untrusted comment: x\n", "minisign"),
        ("sig", "-----BEGIN SSH SIGNATURE-----\n", "ssh"),
        ("pem", base64.b64encode(b"-----BEGIN CERTIFICATE-----"), "cosign 2"),
        ("sigstore", '{"dsseEnvelope": {"payload": ""}}', "attestation"),
        ("sigstore", '{"version": 1, "envelope": {}}', "--repository, or --identity"),
        ("sigstore", '{"verificationMaterial": {"certificate": {"rawBytes": ""}}}', "--repository"),
        ("sig", "<html>", "HTML"),
        ("sig", "", "empty"),
        ("sig", b"\xff\xfe\x01", "damaged"),
        ("sig", bytes(4 << 20), "too large"),
        ("sig/folder", "", "cannot be read"),
    ],
    ids=range(13),
)
def test_a_signature_that_cannot_be_used_is_named(tmp_path, signer, name, content, says):
    assert says in refusal(put(listed_folder(tmp_path), {f"checksums.txt.{name}": content}), key=signer()[0])


def test_keys_that_cannot_be_used(tmp_path, signer):
    put(listed_folder(tmp_path), {"id.pub": "ssh-ed25519 AAAA"})
    for key, says in [
        (signer()[0].with_suffix(""), "private key"),
        (signer(algorithm="RSA -pkeyopt rsa_keygen_bits:1024")[0], "1024 bits"),
        (signer(algorithm="ed448")[0], "unsupported type"),
        (tmp_path / "id.pub", "ssh"),
        (tmp_path / "relu.so", "not a PEM"),
        (tmp_path / "absent", "cannot read"),
    ]:
        with pytest.raises(kernelsum.UsageError, match=says):
            kernelsum.verify(tmp_path, key=key)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"pin": ""}, "--pin is empty"),
        ({"pin": []}, "--pin is empty"),
        ({"pin": [""]}, "--pin is empty"),
        ({"pin": PIN[:-1]}, "is not a sha256 digest"),
        ({"key": ""}, "--key is empty"),
        ({"key": [""]}, "--key is empty"),
        ({"commit": ""}, "--commit is empty"),
        ({"commit": "main"}, "--commit takes a commit hash"),
        ({"identity": "me"}, "--identity and --issuer go together"),
        ({"identity": "me", "issuer": ""}, "--issuer is empty"),
        ({"issuer": GITHUB}, "--identity and --issuer go together"),
        ({"repository": "name"}, "--repository takes OWNER/NAME"),
        ({"signature": "x"}, "--signature needs --key"),
        ({"trusted_root": "x"}, "--trusted-root needs --repository"),
        ({"allow": "untrusted"}, "untrusted cannot be waived"),
        ({"repository": "a/b", "trusted_root": "absent"}, "cannot load the trusted root absent"),
    ],
)
def test_an_incomplete_policy_is_refused(tmp_path, options, says):
    with pytest.raises(kernelsum.UsageError, match=says):
        kernelsum.verify(listed_folder(tmp_path), **options)


def test_a_missing_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "kernelsum.trust.keyless", raising=False)
    monkeypatch.setitem(sys.modules, "sigstore", None)
    with pytest.raises(kernelsum.UsageError, match=r"kernelsum\[sigstore\]"):
        kernelsum.verify(listed_folder(tmp_path), repository="a/b")


def test_no_single_changed_byte_passes(tmp_path, signer):
    key, sign = signer("ed25519")
    inner = {"k.cubin": b"cubin", "checksums.txt": checksums_text({"k.cubin": b"cubin"}).encode()}
    sign(kernel_variant(tmp_path, {"m.py": b"X = 1\n", **under("sub", inner)}) / "metadata.json")
    assert errors(tmp_path, key=key) == []
    seeded = random.Random(8)
    for path in sorted(path for path in tmp_path.rglob("*") if path.is_file()):
        data = path.read_bytes()
        for at in range(len(data)):
            path.write_bytes(data[:at] + bytes([data[at] ^ seeded.randrange(1, 256)]) + data[at + 1 :])
            try:
                assert not kernelsum.verify(tmp_path, key=key).ok, (path, at)
            except kernelsum.KernelsumError:
                assert path.name == "metadata.json"
        path.write_bytes(data)


def test_provenance(tmp_path):
    provenance = {"kernel": {"commit": COMMIT, "dirty": False}, "kernel-builder": {"dirty": True}}
    report = kernelsum.verify(kernel_variant(tmp_path / "a", provenance=provenance), commit=COMMIT.upper())
    assert (
        report.ok
        and not report.manifests[0].authenticated
        and "kernel-builder" in only(report, "dirty").message
    )
    assert "full hash" in refusal(tmp_path / "a", commit=COMMIT[:7])
    dirty = kernel_variant(tmp_path / "b", provenance={"kernel": {"sha": COMMIT, "dirty": True}})
    assert "uncommitted" in refusal(dirty, commit=COMMIT)
    assert "names no commit" in refusal(listed_folder(tmp_path / "c"), commit=COMMIT)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("junk", "not a keyless"),
        ('{"verificationMaterial": {"certificate": 1}}', "damaged"),
        ("untrusted comment:", "minisign"),
    ],
)
def test_what_is_no_bundle(tmp_path, content, says):
    assert says in refusal(
        put(listed_folder(tmp_path), {"checksums.txt.sigstore": content}), repository="a/b"
    )


@needs_corpus
@pytest.mark.parametrize("bundle", sorted(SIGNATURES.glob("conformance/*.json")), ids=lambda path: path.name)
def test_conformance_bundles(bundle, tmp_path):
    # The signed file is no manifest, so it is malformed whatever its signature says.
    shutil.copy(bundle.with_name("a.txt"), tmp_path / "checksums.txt")
    report = kernelsum.verify(tmp_path, signature=bundle, identity=BEACON, issuer=GITHUB, allow="malformed")
    rejected = "_fail" in bundle.name
    assert ("untrusted checksums.txt" in found(report)) == rejected
    assert report.manifests[0].authenticated_by == (None if rejected else f"{BEACON} (issuer {GITHUB})")


@needs_corpus
def test_real_keyless_signatures():
    variant, root = SIGNATURES / "private-root/variant", SIGNATURES / "private-root/trusted_root.json"
    assert errors(variant, repository="https://github.com/example/kernels", trusted_root=root) == []
    assert "does not verify" in refusal(variant, repository="example/other", trusted_root=root)
    assert "does not verify" in refusal(variant, repository="example/kernels")
    assert "cosign 2" in refusal(SIGNATURES / "cosign2-keyless", repository="goreleaser/example-secure")


def test_a_refusal_does_not_print_the_digest_of_a_linked_file(tmp_path):
    (put(tmp_path / "t", PAYLOAD) / "checksums.txt").symlink_to(
        listed_folder(tmp_path / "out") / "checksums.txt"
    )
    assert PIN not in refusal(tmp_path / "t", pin=in_hex(b""))
    assert PIN in refusal(tmp_path / "out", pin=in_hex(b""))
