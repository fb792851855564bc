"""Build valid packages without kernelsum's own writers, so that a test can break one thing."""

import base64
import csv
import hashlib
import io
import json
import marshal
import py_compile
import sys
import warnings
import zipfile
from pathlib import Path

import pytest

import kernelsum

PROJECT = Path(__file__).parent.parent
FIXTURES = PROJECT / "fixtures"
CORPUS = PROJECT.parent / "shared" / "corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus of real manifests is not here")

LIBRARY = b"\x7fELF\0" + bytes(range(200))
PAYLOAD = {"__init__.py": b"SCALE = 2\n", "relu.so": LIBRARY, "tuned/M=1,N=8.json": b'{"warps": 4}\n'}
INFO = "relu-1.0.dist-info"
TAG = sys.implementation.cache_tag


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def in_hex(data, algorithm="sha256"):
    return hashlib.new(algorithm, data).hexdigest()


def in_base64(data, algorithm="sha256"):
    return base64.b64encode(bytes.fromhex(in_hex(data, algorithm))).decode()


def in_urlsafe(data, algorithm="sha256"):
    return in_base64(data, algorithm).rstrip("=").replace("+", "-").replace("/", "_")


def checksums_text(files):
    return "".join(f"{in_hex(data)}  {name}\n" for name, data in files.items())


def metadata_text(files, **keys):
    document = {"name": "relu", "id": "_relu", "version": 1, "license": "MIT", "python-depends": []}
    digest = {"algorithm": "sha256", "files": {name: in_base64(data) for name, data in files.items()}}
    return json.dumps({**document, "backend": {"type": "cuda"}, "digest": digest, **keys}, indent=2)


def record_text(files, info=INFO, bare=()):
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerows((name, f"sha256={in_urlsafe(data)}", len(data)) for name, data in files.items())
    writer.writerows((name, "", "") for name in (*bare, f"{info}/RECORD"))
    return out.getvalue()


VARIANT = {**PAYLOAD, "metadata.json": metadata_text(PAYLOAD).encode()}
PIN = in_hex(checksums_text(PAYLOAD).encode())


def listed_folder(folder, files=PAYLOAD):
    return put(folder, {**files, "checksums.txt": checksums_text(files)})


def kernel_variant(folder, files=PAYLOAD, **keys):
    return put(folder, {**files, "metadata.json": metadata_text(files, **keys)})


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def distribution(files=None, name="relu", bare=()):
    """The members of a wheel."""
    info = f"{name}-1.0.dist-info"
    members = {
        **(under(name, PAYLOAD) if files is None else files),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n".encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return {**members, f"{info}/RECORD": record_text(members, info, bare).encode()}


def archive(folder, members, name="relu-1.0-py3-none-any.whl", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(folder / name, "w", method) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for member, data in members.items() if isinstance(members, dict) else members:
            file.writestr(member, data)
    return folder / name


def install(prefix, files=None, name="relu", bare=(), maker=""):
    """Lay a distribution out as an installer would. Returns site-packages."""
    put(prefix, {"pyvenv.cfg": f"home = /usr/bin\n{maker}"})
    site = prefix / "lib/python3.12/site-packages"
    site.mkdir(parents=True, exist_ok=True)
    files = under(name, PAYLOAD) if files is None else files
    return put(site, distribution({**files, f"{name}-1.0.dist-info/INSTALLER": b"pip\n"}, name, bare))


def compiled(source, code=None, mode="TIMESTAMP", optimize=0):
    """A source's cache. With `code`, its header is honest and its body is not."""
    mode = py_compile.PycInvalidationMode[mode]
    cache = Path(py_compile.compile(str(source), doraise=True, invalidation_mode=mode, optimize=optimize))
    if code is not None:
        body = compile(code, str(source), "exec") if isinstance(code, str) else code
        cache.write_bytes(cache.read_bytes()[:16] + marshal.dumps(body))
    return cache


def found(report, severity="error"):
    return sorted(f"{item.kind} {item.path}" for item in report.findings if item.severity == severity)


def errors(*targets, **options):
    report = kernelsum.verify(targets, **options)
    assert report.ok == (not found(report))
    return found(report)


def only(report, kind):
    (item,) = (item for item in report.findings if item.kind == kind)
    return item
