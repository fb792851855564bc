"""Limits, and machines that misbehave during a run."""

import errno
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

import kernelsum
from kernelsum.trees.folder import FolderTree
from tests.builders import (
    FIXTURES,
    PAYLOAD,
    checksums_text,
    compiled,
    errors,
    in_base64,
    in_hex,
    kernel_variant,
    listed_folder,
    put,
)

KERNELSUM = [sys.executable, "-m", "kernelsum"]
NOBODY = 65534


def capped(limit, value, *words, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    variables = {name: text for name, text in os.environ.items() if not name.startswith("COVERAGE")}
    # Under a cap on file size, Python would leave truncated bytecode caches that break later imports.
    variables["PYTHONDONTWRITEBYTECODE"] = "1"

    def cap():
        resource.setrlimit(limit, (value, value))

    done = subprocess.run(
        [*KERNELSUM, *words], preexec_fn=cap, text=True, timeout=120, env=variables, **streams
    )
    assert "Traceback" not in done.stderr
    return done


def sparse(path, size):
    with open(path, "wb") as file:
        file.truncate(size)


@pytest.mark.parametrize(
    ("name", "head", "row", "count"),
    [
        ("checksums.txt", "", "x\n", 1_000_001),
        ("checksums.txt", "", "x\n", 60_000_000),
        ("checksums.txt", "", "\n", 100_000_000),
        ("a-1.dist-info/RECORD", "", "a,,\n", 30_000_000),
        ("metadata.json", '{"digest": {"files": {', '"a":"",', 15_000_000),
        ("metadata.json", '{"digest": [', "[],", 40_000_000),
    ],
)
def test_too_many_entries_stop_before_the_memory_is_spent(tmp_path, name, head, row, count):
    done = capped(resource.RLIMIT_DATA, 600 << 20, "verify", put(tmp_path, {name: head + row * count}))
    (tmp_path / name).unlink()
    assert done.returncode == 2 and "1,000,000 entries" in done.stderr


def test_one_entry_too_many_in_kernel_metadata(tmp_path):
    files = ",".join(f'"{number}": "{in_base64(b"")}"' for number in range(1_000_001))
    put(tmp_path, {"metadata.json": f'{{"digest": {{"algorithm": "sha256", "files": {{{files}}}}}}}'})
    assert "1,000,000 entries" in capped(resource.RLIMIT_DATA, 600 << 20, "verify", tmp_path).stderr


def test_a_manifest_of_128_mib(tmp_path):
    sparse(tmp_path / "checksums.txt", 128 << 20)
    with pytest.raises(kernelsum.LimitError, match="128 MiB"):
        kernelsum.verify(tmp_path)


def test_memory_does_not_grow_with_file_size(tmp_path):
    sparse(tmp_path / "big", 300 << 20)
    put(tmp_path, {"checksums.txt": checksums_text({"big": bytes(300 << 20)})})
    assert capped(resource.RLIMIT_DATA, 100 << 20, "verify", tmp_path, "--jobs", "16").returncode == 0


def test_threads_that_cannot_start(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    listed_folder(tmp_path, {"a": bytes(17 << 20), "b": bytes(2 << 20)})
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert kernelsum.verify(tmp_path, jobs=4).files_verified == 2


def test_a_helpers_failure_is_not_lost(tmp_path, monkeypatch, cli):
    real, started = FolderTree.chunks, threading.Event()

    def chunks(tree, path):
        if threading.current_thread() is not threading.main_thread():
            started.set()
            raise MemoryError
        assert path == "checksums.txt" or started.wait(30)
        return real(tree, path)

    listed_folder(tmp_path, {name: bytes(2 << 20) for name in "ab"})
    monkeypatch.setattr(FolderTree, "chunks", chunks)
    status, _, err = cli("verify", tmp_path, "--jobs", "2")
    assert status == 2 and "out of memory" in err


@pytest.mark.parametrize("size", [100, 1 << 20])
@pytest.mark.parametrize("change", [-1, 1])
def test_a_file_that_keeps_shrinking_or_growing(tmp_path, monkeypatch, size, change):
    path, real = listed_folder(tmp_path, {"a": bytes(size), "b": b"1"}) / "a", os.read

    def read(descriptor, count):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            os.truncate(path, path.stat().st_size + change)
        return real(descriptor, count)

    monkeypatch.setattr(os, "read", read)
    assert errors(tmp_path) == ["unreadable a"]


@pytest.mark.parametrize(("replace", "kind"), [(lambda path: None, "missing"), (os.mkfifo, "unreadable")])
def test_a_file_that_goes_after_it_was_listed(tmp_path, monkeypatch, replace, kind):
    real = FolderTree.measure

    def measure(tree, plan, engine):
        if "relu.so" in plan:
            (tmp_path / "relu.so").unlink()
            replace(tmp_path / "relu.so")
        return real(tree, plan, engine)

    monkeypatch.setattr(FolderTree, "measure", measure)
    assert errors(listed_folder(tmp_path)) == [f"{kind} relu.so"]


@pytest.fixture
def unprivileged():
    """A folder, and a way to call something as a user whom permissions bind."""

    def call(function, *arguments):
        if os.geteuid():
            return function(*arguments)
        os.setresuid(NOBODY, NOBODY, 0)
        try:
            return function(*arguments)
        finally:
            os.setresuid(0, 0, 0)

    # Modules load lazily, and that user may not be able to read them.
    str(kernelsum.verify(FIXTURES / "damaged"))
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        kernelsum.create_manifest(put(Path(folder, "warm"), PAYLOAD))
        yield Path(folder), call


def test_unreadable_files_and_folders(unprivileged):
    folder, call = unprivileged
    root = put(listed_folder(folder / "t"), {"secret/x": "1"})
    (root / "link").symlink_to("secret/x")
    for name in ("relu.so", "tuned", "secret"):
        (root / name).chmod(0)
    assert call(errors, root) == [
        "unreadable link",
        "unreadable relu.so",
        "unreadable secret",
        "unreadable tuned",
        "unreadable tuned/M=1,N=8.json",
    ]
    with pytest.raises(kernelsum.TargetError, match="Permission denied"):
        call(lambda: kernelsum.create_manifest(root, update=True))
    (root / "checksums.txt").chmod(0)
    assert "unreadable checksums.txt" in call(errors, root)
    for target in (root / "secret", root / "checksums.txt"):
        with pytest.raises(kernelsum.TargetError, match=r"(?i)permission denied"):
            call(errors, target)


def test_very_deep_folders(tmp_path):
    descriptor = os.open(listed_folder(tmp_path), os.O_RDONLY)
    for _ in range(2500):
        os.mkdir("d", dir_fd=descriptor)
        descriptor, above = os.open("d", os.O_RDONLY, dir_fd=descriptor), descriptor
        os.close(above)
    os.close(descriptor)
    try:
        (error,) = errors(tmp_path)
        assert error.startswith("unreadable d/d/d/")
    finally:
        subprocess.run(["rm", "-rf", tmp_path / "d"], check=True)


@pytest.mark.parametrize(("name", "status"), [("cubins", 0), ("damaged", 1)])
@pytest.mark.parametrize("colour", ["", "1"])
def test_a_closed_pipe_keeps_the_verdict(name, status, colour):
    reader, writer = os.pipe()
    os.close(reader)
    variables = {**os.environ, "FORCE_COLOR": colour}
    done = subprocess.run(
        [*KERNELSUM, "verify", FIXTURES / name], stdout=writer, stderr=subprocess.PIPE, env=variables
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_the_output(cli):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*KERNELSUM, "verify", FIXTURES / "cubins"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (
        2,
        "kernelsum: error: cannot write the output: No space left on device\n",
    )
    assert cli("verify", FIXTURES / "cubins", "--output", "/dev/full").status == 2


def test_a_write_that_fails_halfway_leaves_the_old_file(tmp_path):
    put(listed_folder(tmp_path / "t"), {"new": "1"})
    kernelsum.verify(tmp_path / "t", output=tmp_path / "report")
    assert (tmp_path / "report").exists()
    for words in (
        ["create", tmp_path / "t", "--update"],
        ["verify", tmp_path / "t", "--output", tmp_path / "report"],
    ):
        done = capped(resource.RLIMIT_FSIZE, 50, *words)
        assert done.returncode == 2 and "cannot write" in done.stderr
    assert (tmp_path / "t/checksums.txt").read_text() == checksums_text(PAYLOAD)
    # The earlier report is removed, since it could mislead, and no part of the new one takes its place.
    assert not (tmp_path / "report").exists() and not list(tmp_path.rglob(".kernelsum*"))


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_nested_manifests_are_updated_all_or_none(tmp_path, monkeypatch, cli, failure):
    inner = checksums_text({"a": b"1"}).encode()
    put(listed_folder(tmp_path, {"sub/checksums.txt": inner}), {"sub/a": "2"})
    outcomes = [failure, None]

    def fsync(_):
        if outcome := outcomes.pop():
            raise outcome

    monkeypatch.setattr(os, "fsync", fsync)
    assert cli("create", tmp_path, "--update").status == (2 if isinstance(failure, OSError) else 130)
    assert (tmp_path / "sub/checksums.txt").read_bytes() == inner and not list(tmp_path.rglob(".kernelsum*"))


@pytest.mark.parametrize("command", ["verify", "create --update"])
def test_ctrl_c_while_hashing(tmp_path, command):
    for name in "abc":
        sparse(tmp_path / name, 1 << 40)
    text = "".join(f"{in_hex(b'')}  {name}\n" for name in "abc")
    script = """import os, signal, threading
from kernelsum import cli
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
cli.run()"""
    words = [sys.executable, "-c", script, *command.split(), put(tmp_path, {"checksums.txt": text})]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "kernelsum: interrupted\n")
    assert (tmp_path / "checksums.txt").read_text() == text and len(os.listdir(tmp_path)) == 4


def test_verification_writes_nothing(tmp_path):
    compiled(kernel_variant(tmp_path) / "__init__.py")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert errors(tmp_path) == []
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
