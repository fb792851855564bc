import hashlib
import io
import os
import subprocess
import sys
import threading
import time
from unittest.mock import DEFAULT, Mock

import pytest

import kernelsum
from kernelsum.hashing import child, engine, small
from kernelsum.hashing.children import HashingChild, HashingChildren
from kernelsum.hashing.small import SMALL_BYTES
from kernelsum.system.threads import ProgressMeter
from kernelsum.system.waiting import Overlap
from kernelsum.trees.folder import FolderTree
from kernelsum.trees.rooted import UnpackedTree
from tests.builders import errors, found, listed_folder, put

FILES = {f"k/{number}é.bin": b"%d" % number * 50 for number in range(300)}
GREETS = f"import sys, time; out = sys.stdout.buffer; out.write({child.READY!r}); out.flush();"
WAITS = "sys.stdin.buffer.read(1);"


class Processes:
    """Stands in for `subprocess.Popen`, and watches the children of a run from outside."""

    def __init__(self):
        self.started = []
        self.asked = threading.Event()
        # If this is set, each child runs it in place of the real script.
        self.code = None
        self.hashed_by_parent = []
        self._popen = subprocess.Popen

    def __call__(self, words, **options):
        if self.code is not None:
            words = [sys.executable, "-I", "-S", "-c", self.code]
        process = self._popen(words, **options)
        process.stdin = Mock(wraps=process.stdin)
        process.stdin.write.side_effect = lambda _: self.asked.set() or DEFAULT
        self.started.append(process)
        return process


@pytest.fixture
def processes(monkeypatch):
    """Small runs get children. None may outlive its run."""
    processes = Processes()
    monkeypatch.setattr(engine, "_FILES_WORTH_A_CHILD", 100)
    monkeypatch.setattr(subprocess, "Popen", processes)
    yield processes
    assert all(process.wait(30) is not None for process in processes.started)


@pytest.fixture
def patient(monkeypatch, processes):
    """As `processes`, but the parent hashes nothing until a child has been asked."""
    hash_small = small.hash_small

    def hash_later(read, paths, *arguments):
        assert processes.asked.wait(30)
        processes.hashed_by_parent += paths
        return hash_small(read, paths, *arguments)

    monkeypatch.setattr(engine, "hash_small", hash_later)
    return processes


def encoded(value):
    pipe = io.BytesIO()
    child.send(pipe, value)
    return pipe.getvalue()


@pytest.mark.parametrize("thread_count", [1, 7, 400])
@pytest.mark.parametrize("use_lanes", [True, False])
def test_a_child_answers_for_small_regular_files_only(tmp_path, use_lanes, thread_count):
    put(tmp_path, {**FILES, "large": bytes(SMALL_BYTES)})
    paths = ["large", "absent", "k", "nul\0", *FILES]
    children = HashingChildren(1, use_lanes)
    with children.borrow() as one:
        answer = one.ask(f"{tmp_path}/", paths, ("sha256",), use_lanes, thread_count)
    children.dismiss(including_busy=True)
    found = {
        paths[at]: digest for ats, _, (column,) in answer for at, digest in zip(ats, column, strict=True)
    }
    assert found == {name: hashlib.sha256(data).digest() for name, data in FILES.items()}


def test_a_child_loads_the_modules_it_is_given_and_serves_until_its_input_ends(tmp_path, monkeypatch):
    put(tmp_path, {"a": b"1", "given.py": "VALUE = 1"})
    monkeypatch.setitem(sys.modules, "given", None)
    questions = io.BytesIO(encoded((f"{tmp_path}/", ["a"], ("md5",), False, 2)))
    answers = io.BytesIO()
    with pytest.raises(EOFError):
        child.serve(questions, answers, ["given", str(tmp_path / "given.py")])
    answers.seek(0)
    assert answers.read(len(child.READY)) == child.READY and sys.modules["given"].VALUE == 1
    assert child.receive(answers) == [([0], [1], [[hashlib.md5(b"1").digest()]])]


def test_children_find_what_threads_find(tmp_path, patient):
    listed_folder(tmp_path, FILES | {"k/large.bin": bytes(SMALL_BYTES)})
    damaged = list(FILES)[::10]
    put(tmp_path, dict.fromkeys(damaged, "x"))
    assert errors(tmp_path, jobs=3) == sorted(f"modified {name}" for name in damaged)
    assert FILES.keys() - patient.hashed_by_parent and len(patient.started) <= 2


def test_a_child_imports_nothing_from_around_it(tmp_path, monkeypatch, patient):
    small.lane_library()
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    names = ("hashlib.py", "typing.py", "stringzilla.py", "sitecustomize.py", "kernelsum/__init__.py")
    root = listed_folder(tmp_path / "t", FILES | dict.fromkeys(names, trap.encode()))
    monkeypatch.chdir(root)
    monkeypatch.setenv("PYTHONPATH", str(root))
    assert errors(".", jobs=2) == [] and not (tmp_path / "ran").exists()
    assert FILES.keys() - patient.hashed_by_parent


LAST_WORDS = {
    "nothing": b"",
    "the start of an answer": encoded([1])[:3],
    "most of an answer": encoded([1])[:-2],
    "a garbled answer": encoded(None)[:-1] + b"\x01",
}


@pytest.mark.parametrize("last_words", LAST_WORDS)
def test_the_work_of_a_child_that_dies_is_done_again(tmp_path, patient, last_words):
    patient.code = f"{GREETS}{WAITS}out.write({LAST_WORDS[last_words]!r})"
    put(listed_folder(tmp_path, FILES), {"k/40é.bin": "x"})
    assert errors(tmp_path, jobs=2) == ["modified k/40é.bin"]
    assert FILES.keys() <= set(patient.hashed_by_parent)


@pytest.mark.parametrize("code", ["", "print('some other program')", "import time; time.sleep(600)", None])
def test_a_child_that_does_not_start_is_not_waited_for(tmp_path, monkeypatch, processes, code):
    if code is None:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "absent/python"))
    else:
        processes.code = code
    assert kernelsum.verify(listed_folder(tmp_path, FILES), jobs=3).files_verified == len(FILES)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys, "frozen", True),
        (sys, "executable", None),
        (sys, "executable", "/usr/bin/uwsgi"),
        (child, "__file__", os.path.join("app.zip", "child.py")),
    ],
)
def test_a_frozen_or_embedded_python_uses_threads(tmp_path, monkeypatch, processes, owner, name, value):
    monkeypatch.setattr(owner, name, value, raising=False)
    assert errors(listed_folder(tmp_path, FILES), jobs=2) == [] and not processes.started


@pytest.mark.parametrize("reason", [ZeroDivisionError, KeyboardInterrupt])
def test_the_callback_stops_a_run_that_only_waits_for_a_child(tmp_path, patient, reason):
    patient.code = f"{GREETS}{WAITS}time.sleep(600)"
    counts = []

    def progress(stage, done, total):
        # The count stands still once the parent has done its share.
        counts.append(done)
        if counts.count(done) > 3:
            raise reason

    with pytest.raises(reason):
        kernelsum.verify(listed_folder(tmp_path, FILES), jobs=2, progress=progress)
    assert patient.asked.is_set()


def test_children_hash_while_the_parent_is_listing(tmp_path, monkeypatch, processes):
    later = {f"k/later/{number}.bin": b"%d" % number for number in range(50)}
    folder = put(listed_folder(tmp_path, FILES | later), {"k/40é.bin": "changed", "k/later/7.bin": "changed"})
    (folder / "k/41é.bin").unlink()
    os.mkfifo(folder / "k/41é.bin")
    scandir, asked_while_listing = os.scandir, []

    def list_the_last_folder_late(path):
        if path.endswith("later"):
            asked_while_listing.append(processes.asked.wait(30))
            time.sleep(0.1)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", list_the_last_folder_late)
    report = kernelsum.verify(folder, jobs=2)
    assert found(report) == ["modified k/40é.bin", "modified k/later/7.bin", "unreadable k/41é.bin"]
    assert report.files_verified == 347 and asked_while_listing == [True] and len(processes.started) == 1


def test_a_head_start_under_another_root_follows_no_link_to_the_host(tmp_path, processes):
    on_host = put(tmp_path, {"host/file.bin": "the host's"}) / "host"
    inside = {f"opt/{path}": data for path, data in FILES.items()}
    root = put(tmp_path / "root", inside | {f"{str(on_host)[1:]}/file.bin": "the root's"})
    (root / "opt/a.bin").symlink_to(on_host / "file.bin")
    (root / "opt/b").symlink_to(on_host)
    expected = FILES | dict.fromkeys(["a.bin", "b/file.bin"], b"the root's")
    plan = dict.fromkeys(expected, ("sha256",))
    hashing = engine.Engine(2, ProgressMeter())

    tree = UnpackedTree(str(root), Overlap(2)).at("/opt")
    with tree.hashing_ahead(plan, hashing):
        tree.list(["", "b"], deep=True)
        assert processes.asked.wait(30)
        measured = tree.measure(plan, hashing)
    assert measured.sha256s == {path: hashlib.sha256(data).digest() for path, data in expected.items()}
    requests = b"".join(call.args[0] for call in processes.started[0].stdin.write.call_args_list)
    assert b"k/" in requests and b"a.bin" not in requests and b"file.bin" not in requests


def test_the_children_of_a_head_start_are_gone_when_it_ends(tmp_path, monkeypatch, processes):
    processes.code = f"{GREETS}{WAITS}time.sleep(600)"
    close = HashingChild.close

    def close_slowly(process):
        time.sleep(0.05)
        close(process)

    monkeypatch.setattr(HashingChild, "close", close_slowly)
    tree = FolderTree(str(put(tmp_path, FILES)))
    with tree.hashing_ahead(dict.fromkeys(FILES, ("sha256",)), engine.Engine(2, ProgressMeter())):
        tree.list([""], deep=True)
        assert processes.asked.wait(30)
    (process,) = processes.started
    assert process.returncode is not None and process.stdout.closed
