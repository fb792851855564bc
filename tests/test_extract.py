"""`package.extract()`, and the memory that `read_bytes` takes."""

import io
import os
import shutil
import stat
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import kernelsum
from kernelsum.trees import tar_passes
from kernelsum.verification import private_copy
from tests.builders import (
    INFO,
    LIBRARY,
    PAYLOAD,
    TAG,
    archive,
    checksums_text,
    distribution,
    in_hex,
    install,
    kernel_variant,
    listed_folder,
    put,
)
from tests.kernels_loader import run_with_kernels

KINDS = ["folder", "zip", "tar.gz"]
FILES = {**PAYLOAD, "deep/er/large.bin": os.urandom(1 << 20) * 17, "empty": b""}
LISTED = {**FILES, "checksums.txt": checksums_text(FILES).encode()}


def pack(folder, kind, files):
    """Make a package in which relu.so is executable, setuid and writable by all."""
    modes = {name: 0o4777 if name == "relu.so" else 0o666 for name in files}
    if kind == "folder":
        root = put(folder / "package", files)
        for name, mode in modes.items():
            (root / name).chmod(mode)
        return root
    if kind == "zip":
        members = [(zipfile.ZipInfo(name), data) for name, data in files.items()]
        for info, _ in members:
            info.external_attr = (stat.S_IFREG | modes[info.filename]) << 16
        return archive(folder, members, "package.zip")
    with tarfile.open(folder / "package.tar.gz", "w:gz", compresslevel=0) as file:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(data), modes[name]
            file.addfile(info, io.BytesIO(data))
    return folder / "package.tar.gz"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(package, folder):
    """Return the findings of an extraction that fails, which must leave nothing."""
    before = os.listdir(folder)
    with pytest.raises(kernelsum.IntegrityError) as raised:
        package.extract(folder / "copy")
    assert os.listdir(folder) == before
    return [f"{finding.kind} {finding.path}" for finding in raised.value.findings]


@pytest.mark.parametrize("kind", KINDS)
def test_the_copy_is_private_and_holds_only_what_is_listed(tmp_path, kind):
    location = pack(tmp_path, kind, {**LISTED, "debug.py": b"", "checksums.txt.sig": b""})
    with kernelsum.open_package(location) as package:
        temporary, lasting = package.extract(), package.extract(str(tmp_path / "copy"))
        assert contents(temporary) == LISTED
    assert lasting == tmp_path / "copy" and contents(lasting) == LISTED and not temporary.exists()
    for path in (lasting, *lasting.rglob("*")):
        is_executable = path.is_dir() or path.name == "relu.so"
        assert stat.S_IMODE(path.lstat().st_mode) == (0o700 if is_executable else 0o600)


@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_leaves_nothing(tmp_path, monkeypatch, kind):
    location = pack(tmp_path, kind, {**LISTED, "relu.so": b"1", "deep/er/large.bin": b"2"})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with kernelsum.open_package(location) as package:
        assert refusal(package, tmp_path) == ["modified deep/er/large.bin", "modified relu.so"]
        with pytest.raises(kernelsum.IntegrityError):
            package.extract()
    assert os.listdir(tmp_path) == [location.name]


@pytest.mark.parametrize(
    ("line", "finding"),
    [
        (f"{in_hex(b'1')}  gone", "missing gone"),
        (f"{in_hex(b'1')}  fifo", "unreadable fifo"),
        (f"{in_hex(b'1')}  loop/a", "missing loop/a"),
        (f"{in_hex(b'1', 'md5')}  a", "unverified a"),
        (f"{in_hex(b'1')}  ../a", "unsafe-path ../a"),
    ],
)
def test_a_listed_file_that_verify_would_not_verify(tmp_path, line, finding):
    root = put(tmp_path / "k", {**PAYLOAD, "a": "1", "checksums.txt": f"{checksums_text(PAYLOAD)}{line}\n"})
    os.mkfifo(root / "fifo")
    (root / "loop").symlink_to(".")
    assert refusal(kernelsum.open_package(root), tmp_path) == [finding]


def test_a_wheel_with_a_row_that_has_no_digest_or_a_stale_nested_list(tmp_path):
    members = distribution({"k/a": b"1", "k/checksums.txt": checksums_text({"a": b"2"}).encode()}, bare=["b"])
    with kernelsum.open_package(archive(tmp_path, {**members, "b": b""})) as package:
        assert refusal(package, tmp_path) == ["unverified b", "modified k/a"]
    with kernelsum.open_package(archive(tmp_path, distribution())) as package:
        assert contents(package.extract()) == distribution()


def test_the_manifest_is_the_one_that_was_authenticated(tmp_path):
    cache = f"__pycache__/__init__.{TAG}.pyc"
    original = (listed_folder(tmp_path, {**PAYLOAD, cache: b"1"}) / "checksums.txt").read_bytes()
    with kernelsum.open_package(tmp_path, pin=in_hex(original)) as package:
        put(tmp_path, {"checksums.txt": "swapped", cache: "rewritten by Python"})
        assert contents(package.extract()) == {**PAYLOAD, "checksums.txt": original}


def test_a_list_of_wheels_is_not_excused_by_a_lock(tmp_path):
    root = listed_folder(tmp_path / "wheels", {"relu-1.0-py3-none-any.whl": b"another wheel"})
    lock = put(tmp_path, {"requirements.txt": f"relu==1.0 --hash=sha256:{in_hex(b'')}"}) / "requirements.txt"
    with pytest.raises(kernelsum.IntegrityError, match="untrusted"):
        kernelsum.open_package(root, lock=lock)


def test_an_installed_script_is_not_written_outside_the_copy(tmp_path):
    site = install(tmp_path / "env", {"relu/a.py": b"1", "../../../bin/relu": b"2"})
    with kernelsum.open_package(site / INFO) as package:
        copy = package.extract(put(tmp_path, {"a/b/c/keep": ""}) / "a/b/c/copy")
    assert (copy / "relu/a.py").read_bytes() == b"1" and os.listdir(tmp_path / "a") == ["b"]


def test_a_tar_is_passed_over_once_and_its_links_become_files(tmp_path, monkeypatch):
    files = {f"lib{number}.so": os.urandom(50_000) for number in range(5)}
    root = listed_folder(tmp_path / "k", {**files, "soft.so": files["lib0.so"], "hard.so": files["lib0.so"]})
    for name, link, target in [("soft.so", os.symlink, "lib0.so"), ("hard.so", os.link, root / "lib0.so")]:
        (root / name).unlink()
        link(target, root / name)
    passes, reopen = [], tar_passes._reopen
    monkeypatch.setattr(tar_passes, "_reopen", lambda *given: passes.append(1) or reopen(*given))
    with kernelsum.open_package(shutil.make_archive(str(tmp_path / "k"), "gztar", root)) as package:
        copy = package.extract()
        assert contents(copy) == contents(root) and not (copy / "soft.so").is_symlink()
    assert len(passes) == 1


def test_a_place_that_cannot_take_the_copy(tmp_path, monkeypatch):
    package = kernelsum.open_package(kernel_variant(tmp_path / "k"))
    with pytest.raises(kernelsum.UsageError, match="does not exist yet"):
        package.extract(tmp_path / "k")
    with pytest.raises(kernelsum.TargetError, match="cannot write"):
        package.extract(tmp_path / "absent/copy")
    # A descriptor that is open for reading fails each write, as a full disk does.
    monkeypatch.setattr(private_copy, "_CREATE_FLAGS", os.O_RDONLY | os.O_CREAT)
    with pytest.raises(kernelsum.TargetError, match="cannot write"):
        package.extract(tmp_path / "copy")
    assert os.listdir(tmp_path) == ["k"]


def test_a_package_too_deep_to_remove_is_not_extracted(tmp_path):
    files = {"a/" * 1500 + "x": b"1"}
    location = archive(tmp_path, {**files, "checksums.txt": checksums_text(files).encode()}, "deep.zip")
    with kernelsum.open_package(location) as package, pytest.raises(kernelsum.TargetError, match="deep"):
        package.extract(tmp_path / "copy")
    assert os.listdir(tmp_path) == ["deep.zip"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_interrupt_leaves_nothing(tmp_path, monkeypatch, kind):
    files = {f"{number % 7}/{number}": os.urandom(20_000) for number in range(300)}
    location = pack(tmp_path, kind, {**files, "checksums.txt": checksums_text(files).encode()})
    write_chunk = private_copy._write_chunk

    def write_or_interrupt(descriptor, chunk, path):
        if path == "3/150":
            raise KeyboardInterrupt
        write_chunk(descriptor, chunk, path)

    monkeypatch.setattr(private_copy, "_write_chunk", write_or_interrupt)
    with kernelsum.open_package(location) as package, pytest.raises(KeyboardInterrupt):
        package.extract(tmp_path / "copy")
    assert os.listdir(tmp_path) == [location.name]


def test_a_file_that_only_the_outer_list_has_is_not_extracted_into_a_variant(tmp_path):
    root = tmp_path / "k"
    put(kernel_variant(root / "variant"), {"extra.py": "1"})
    listed_folder(root, contents(root))
    assert refusal(kernelsum.open_package(root), tmp_path) == ["unlisted variant/extra.py"]


def test_a_temporary_copy_outlives_its_package_and_a_fork_but_not_the_process(tmp_path):
    code = """
import gc, os, sys, kernelsum
copy = kernelsum.open_package(sys.argv[1]).extract()
gc.collect()
if os.fork() == 0:
    sys.exit()
os.wait()
assert (copy / "relu.so").exists()
print(copy, end="")
"""
    copy = subprocess.check_output([sys.executable, "-c", code, kernel_variant(tmp_path)], text=True)
    assert copy and not os.path.exists(copy)


@pytest.mark.parametrize("kind", KINDS)
def test_memory_holds_one_copy_of_a_file_for_reading_and_none_for_extracting(tmp_path, kind):
    files = {"large.bin": LIBRARY * 200_000}
    size = len(files["large.bin"])
    location = pack(tmp_path, kind, {**files, "checksums.txt": checksums_text(files).encode()})
    with kernelsum.open_package(location) as package:
        tracemalloc.start()
        try:
            package.extract()
            _, extracting = tracemalloc.get_traced_memory()
            data = package.read_bytes("large.bin")
            _, reading = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert data == files["large.bin"] and extracting < 0.4 * size and size < reading < 1.4 * size


EXTENSION = """
#include <Python.h>
int answer(void);
static PyObject *call(PyObject *self, PyObject *none) { return PyLong_FromLong(answer()); }
static PyMethodDef methods[] = {{"answer", call, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ops", NULL, -1, methods};
PyMODINIT_FUNC PyInit__ops(void) { return PyModule_Create(&module); }
"""
RACE = """
import itertools, os, threading, kernelsum
variant, good, bad, key = map(Path, sys.argv[1:])
stop, has_swapped = threading.Event(), threading.Event()

def swap_in(source):
    for name in ("__init__.py", "libs/libanswer.so"):
        (source / "next").write_bytes((source / name).read_bytes())
        os.replace(source / "next", variant / name)

def keep_swapping():
    for source in itertools.cycle((bad, good)):
        swap_in(source)
        has_swapped.set()
        if stop.wait(0.001):
            return

swapper = threading.Thread(target=keep_swapping, daemon=True)
swapper.start()
has_swapped.wait()
with kernelsum.open_package(variant, key=key.read_bytes()) as package:
    copies, refusals = [], 0
    while len(copies) < 10 or refusals < 10:
        try:
            copies.append(package.extract())
        except kernelsum.IntegrityError:
            refusals += 1
    # The loader hashes every copy, and imports the first while the source is still being swapped.
    kernels = [get_local_kernel(copy, backend="cpu") for copy in copies]
    stop.set()
    swapper.join()
    swap_in(bad)
    print({(kernel.SCALE, kernel.run()) for kernel in kernels})
    print(str(copies[0] / "libs/libanswer.so") in Path("/proc/self/maps").read_text())
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_the_kernels_loader_runs_a_signed_copy_while_the_source_is_swapped(tmp_path):
    headers = sysconfig.get_path("include")
    if not Path(headers, "Python.h").exists():
        pytest.skip("Python's headers are not installed")

    def build(source, output, *options):
        words = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", output, *options]
        subprocess.run(words, input=source, text=True, check=True)

    for name, number in (("good", 42), ("bad", 666)):
        # The extension is imported on first use, long after the loader has checked the files.
        code = f"SCALE = {number}\ndef run():\n    from . import _ops\n    return _ops.answer()\n"
        folder = put(tmp_path / name, {"__init__.py": code, "libs/libanswer.so": ""})
        build(f"int answer(void) {{ return {number}; }}", folder / "libs/libanswer.so")
    variant = shutil.copytree(tmp_path / "good", tmp_path / "relu/build/torch-cpu")
    linking = [f"-L{variant}/libs", "-lanswer", "-Wl,-rpath,$ORIGIN/libs"]
    build(EXTENSION, variant / "_ops.abi3.so", f"-I{headers}", *linking)

    kernelsum.create_manifest(tmp_path / "relu", "kernel-builder")
    secret = Ed25519PrivateKey.generate()
    public = secret.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    signature = secret.sign((variant / "metadata.json").read_bytes())
    put(tmp_path, {"relu/build/torch-cpu.sig": signature, "key": public})
    printed = run_with_kernels(RACE, variant, tmp_path / "good", tmp_path / "bad", tmp_path / "key")
    assert printed == "{(42, 42)}\nTrue\n"
