"""Fuzz targets for manifests, zips and signatures."""

import io
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures"


def _run(*locations, **options):
    from kernelsum import KernelsumError, reports
    from kernelsum.settings import REPORT_FORMATS, validate_options
    from kernelsum.verification.pipeline import run

    with suppress(KernelsumError):
        report = run(validate_options(map(str, locations), options)).report
        for name in REPORT_FORMATS:
            reports.render(name, report).encode()


def parsers(data, folder):
    from kernelsum import KernelsumError, formats
    from kernelsum.authoring.convert import convert

    for name in formats.READERS:
        with suppress(KernelsumError):
            manifest = formats.parse(data, "a-1.dist-info/RECORD", name)
            if manifest and not manifest.problem and name in formats.WRITERS:
                formats.write(name, [entry for entry in manifest.files if entry.digest], data)
                for other in formats.WRITERS:
                    convert(manifest, other)
    (folder / "list").write_bytes(data)
    _run(folder / "list")


def archives(data, folder):
    (folder / "a.zip").write_bytes(data)
    _run(folder / "a.zip")


@cache
def _checkers(folder):
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

    from kernelsum.trust.keyless import Keyless
    from kernelsum.trust.keys import Keys

    pairs = [
        ec.generate_private_key(ec.SECP256R1()),
        ed25519.Ed25519PrivateKey.generate(),
        rsa.generate_private_key(65537, 2048),
    ]
    for number, pair in enumerate(pairs):
        pem = pair.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        (folder / f"{number}.pub").write_bytes(pem)
    return Keys(map(str, folder.glob("*.pub"))), Keyless([], None, ["example/kernels"], None)


def signatures(data, folder):
    from kernelsum.trust.subject import Refusal, from_bytes

    for checker in _checkers(folder):
        with suppress(Refusal):
            signer = checker.verify(from_bytes(b"signed by nobody", "a"), data)
            raise AssertionError(f"accepted as signed by {signer}")


TARGETS = {target.__name__: target for target in (parsers, archives, signatures)}


def seeds(name):
    """Yield valid or nearly valid inputs for the fuzzer of that name to start from."""
    makers = {"archives": _archive_seeds, "parsers": _parser_seeds, "signatures": _signature_seeds}
    return makers[name]()


def _archive_seeds():
    files = [path for path in sorted((FIXTURES / "wheel").glob("*/*")) if path.is_file()]
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        for zip64 in (False, True):
            buffer = io.BytesIO()
            with zipfile.ZipFile(buffer, "w", method) as archive:
                for path in files:
                    with archive.open(f"{path.parent.name}/{path.name}", "w", force_zip64=zip64) as member:
                        member.write(path.read_bytes())
            yield buffer.getvalue()


def _parser_seeds():
    for name in ("metadata.json", "RECORD", "checksums.txt"):
        for path in FIXTURES.rglob(name):
            yield path.read_bytes()
    yield b'{"noarch":1,"files":["a"],"paths_data":{"paths":[{"_path":"a","path_type":"softlink"}]}}'
    entry = b"\\MD5 (a\\n) = " + b"0" * 32
    yield b"-----BEGIN PGP SIGNED MESSAGE-----\n\n" + entry + b"\n-----BEGIN PGP SIGNATURE-----"


def _signature_seeds():
    yield b'{"base64Signature": "MAYCAQECAQE=", "cert": "AA=="}'
    yield b"0\6\2\1\1\2\1\1"
    yield bytes(64)
    yield b'{"verificationMaterial":{"certificate":{"rawBytes":""}},"messageSignature":{"signature":""}}'
