"""What is kept from the first pass, and what a further one costs and proves."""

import errno
import gc
import hashlib
import os
import random
import subprocess
import sys
import threading
from typing import NamedTuple

import pytest

from kernelsum import TargetError
from kernelsum.core.digests import Hashed
from kernelsum.hashing.engine import Engine
from kernelsum.system.threads import CallbackFailure, ProgressMeter
from tests.archives import ENGINE, hard_link, image, only_image, opened, symlink, tar, zipped
from tests.builders import PAYLOAD, checksums_text, put

LARGE = random.Random(1).randbytes(3 << 20)


class Read(NamedTuple):
    inode: int
    offset: int


class CountingMeter(ProgressMeter):
    counted = 0

    def advance(self, amount):
        if amount:
            self.counted += amount
        super().advance(amount)


@pytest.fixture
def pread():
    """Return the system call through which archives are read."""
    if not hasattr(os, "pread"):
        pytest.skip("this system has no pread")
    return os.pread


@pytest.fixture
def reads(monkeypatch, pread):
    """Record the file and offset of each read of an archive or layer."""
    recorded = []

    def recording_pread(descriptor, count, offset):
        recorded.append(Read(os.fstat(descriptor).st_ino, offset))
        return pread(descriptor, count, offset)

    monkeypatch.setattr(os, "pread", recording_pread)
    return recorded


def test_kept_files_and_sha256_need_no_further_pass(tmp_path, reads):
    kept = {"RECORD": LARGE, "a/b.py": b"1", "env/bin/tool": b"2", "empty": b""}
    members = {f"./{name}": data for name, data in (kept | {"a.so": b"3"}).items()}
    tree = opened(tmp_path, tar(members, "gz"), keep="RECORD".__eq__)
    reads.clear()
    assert dict(tree.read(kept, 1 << 30)) == kept and tree.head("RECORD", 5) == LARGE[:5]
    hashed, errors = tree.measure({"a.so": ("sha256",), "a/b.py": ("md5",), "RECORD": (), "x": ()}, ENGINE)
    assert len(hashed) == 3 and hashed == {
        "a.so": Hashed(1, {"sha256": hashlib.sha256(b"3").digest()}),
        "a/b.py": Hashed(1, {"md5": hashlib.md5(b"1").digest()}),
        "RECORD": Hashed(len(LARGE), {}),
    }
    assert set(errors) == {"x"} and tree.container.digest("sha256") and reads == []


def test_what_is_past_the_budget_is_read_again(tmp_path, reads):
    most_of_the_budget = bytes(25 << 20)
    data = tar({"a": most_of_the_budget, "b": most_of_the_budget}, "zst")
    tree = opened(tmp_path, data, keep=lambda path: True)
    reads.clear()
    assert tree.head("a", 9) == bytes(9) and not reads
    assert tree.head("b", 9) == bytes(9) and reads


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("pack", ["", "gz", "zst"])
def test_one_further_pass_serves_many_files(tmp_path, reads, pack, jobs):
    engine = Engine(jobs, ProgressMeter())
    members = {"z": b"1", "large": LARGE, "a": b"2", "copy": hard_link("a"), "link": symlink("large")}
    tree = opened(tmp_path, tar(members, pack), engine=engine)
    reads.clear()
    lazy = tree.read(["a", "copy", "link", "z"], 4)
    assert reads == []
    assert list(lazy) == [("z", b"1"), ("link", LARGE[:4]), ("a", b"2"), ("copy", b"2")]
    assert [read.offset for read in reads].count(0) == 1
    hashed = tree.measure({"large": ("sha512",), "link": ("md5", "sha256")}, engine).hashed
    assert hashed["large"].digests == {"sha512": hashlib.sha512(LARGE).digest()}
    assert hashed["link"].digests == {name: hashlib.new(name, LARGE).digest() for name in ("md5", "sha256")}


def test_a_further_pass_reads_only_the_start_of_the_layers_that_it_needs(tmp_path, reads):
    root = only_image(put(tmp_path, image([{"a": b"1"}, {"b": b"2", "large": LARGE * 5}, {"c": b"3"}])))
    reads.clear()
    assert root.head("b", 9) == b"2"
    largest_layer = max((tmp_path / "blobs/sha256").iterdir(), key=lambda path: path.stat().st_size)
    assert {read.inode for read in reads} == {largest_layer.stat().st_ino}
    assert max(read.offset for read in reads) < len(LARGE) * 4


@pytest.mark.parametrize("hides_it", [False, True])
def test_a_file_that_changes_between_passes(tmp_path, hides_it):
    tree, path = opened(tmp_path, tar({"a": b"before"})), tmp_path / "a.tar"
    status = path.stat()
    path.write_bytes(tar({"a": b"beforE"}))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns if hides_it else 0))
    for use in (
        lambda: tree.head("a", 1),
        lambda: tree.measure({"a": ("sha512",)}, ENGINE),
        lambda: tree.container.digest("sha512"),
        tree.container.read_all,
    ):
        with pytest.raises(TargetError, match="changed while it was being read"):
            use()


@pytest.mark.parametrize("first_bad_offset", [0, 1])
def test_a_disk_that_fails(tmp_path, monkeypatch, pread, first_bad_offset):
    def failing_pread(descriptor, count, offset):
        if offset >= first_bad_offset:
            raise OSError(errno.EIO, "Input/output error")
        return pread(descriptor, count, offset)

    monkeypatch.setattr(os, "pread", failing_pread)
    with pytest.raises(TargetError, match=r"cannot read a\.tar: Input/output error"):
        opened(tmp_path, tar({"a": LARGE}))


def test_progress_is_reported_and_can_stop_the_pass(tmp_path):
    calls, data = [], tar({"a": LARGE}, "gz")
    meter = CountingMeter(lambda *call: calls.append(call))
    opened(tmp_path, data, engine=Engine(2, meter))
    assert calls[0] == ("reading", 0, len(data)) and meter.counted == len(data)
    with pytest.raises(CallbackFailure):
        opened(tmp_path, data, engine=Engine(2, ProgressMeter(lambda *call: 1 / 0)))


def test_a_pass_that_is_left_early_leaves_no_thread(tmp_path):
    files, before = image([{"a": b"1", "large": LARGE * 5}]), set(threading.enumerate())
    lazy = only_image(put(tmp_path / "good", files)).read(["a", "large"], 1)
    assert next(lazy) == ("a", b"1")
    lazy.close()
    with pytest.raises(TargetError, match="cannot be applied"):
        only_image(put(tmp_path / "bad", image([{"h": hard_link("absent"), "large": LARGE * 5}])))
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    ("name", "pack", "needed", "needless"),
    [("a.tar", tar, "tarfile", "deflate"), ("a.zip", zipped, "deflate", "tarfile")],
)
def test_an_archive_imports_only_its_own_reader(tmp_path, name, pack, needed, needless):
    # A manifest.json makes the command ask whether the archive is an image.
    files = PAYLOAD | {"manifest.json": b"{}"}
    put(tmp_path, {name: pack(files | {"checksums.txt": checksums_text(files).encode()})})
    script = "import sys; from kernelsum.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "verify", tmp_path / name]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert needed in modules and needless not in modules
