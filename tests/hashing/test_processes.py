import hashlib
import io
import os
import sys
import threading

import pytest

import kernelsum
from kernelsum.hashing import child, engine, small
from kernelsum.hashing.children import HashingChild, HashingChildren
from kernelsum.hashing.small import SMALL_BYTES
from tests.builders import errors, listed_folder, put

FILES = {f"k/{number}é.bin": b"%d" % number * 50 for number in range(300)}
GREETS = f"import sys, time; out = sys.stdout.buffer; out.write({child.READY!r}); out.flush();"
WAITS = "sys.stdin.buffer.read(1);"


@pytest.fixture
def started(monkeypatch):
    """Small runs get children. None may outlive its run."""
    children, real = [], HashingChild.__init__
    monkeypatch.setattr(engine, "_FILES_WORTH_A_CHILD", 100)
    monkeypatch.setattr(HashingChild, "__init__", lambda one, words: real(one, words) or children.append(one))
    yield children
    assert all(one._process.wait(30) is not None for one in children)


@pytest.fixture
def answers(monkeypatch, started):
    """The calling thread hashes nothing until a child has been asked."""
    given, asked = [], threading.Event()
    ask, hash_small = HashingChild.ask, small.hash_small

    def asking(*arguments):
        asked.set()
        given.append(answer := ask(*arguments))
        return answer

    monkeypatch.setattr(HashingChild, "ask", asking)
    monkeypatch.setattr(engine, "hash_small", lambda *arguments: asked.wait(30) and hash_small(*arguments))
    return given


def running(monkeypatch, code):
    monkeypatch.setattr(
        "kernelsum.hashing.children.command", lambda _: [sys.executable, "-I", "-S", "-c", code]
    )


@pytest.mark.parametrize("use_lanes", [True, False])
def test_a_child_answers_for_small_regular_files_only(tmp_path, use_lanes):
    put(tmp_path, {**FILES, "large": bytes(SMALL_BYTES)})
    paths = ["large", "absent", "k", "nul\0", *FILES]
    with HashingChildren(1, use_lanes).one() as one:
        answer = one.ask(f"{tmp_path}/", paths, ("sha256",), use_lanes)
    found = {
        paths[at]: digest for ats, _, (column,) in answer for at, digest in zip(ats, column, strict=True)
    }
    assert found == {name: hashlib.sha256(data).digest() for name, data in FILES.items()}


def test_a_child_loads_the_modules_it_is_given_and_serves_until_its_input_ends(tmp_path, monkeypatch):
    put(tmp_path, {"a": b"1", "given.py": "VALUE = 1"})
    monkeypatch.setitem(sys.modules, "given", None)
    child.send(questions := io.BytesIO(), (f"{tmp_path}/", ["a"], ("md5",), False))
    questions.seek(0)
    with pytest.raises(EOFError):
        child._serve(questions, answers := io.BytesIO(), ["given", str(tmp_path / "given.py")])
    answers.seek(0)
    assert answers.read(len(child.READY)) == child.READY and sys.modules["given"].VALUE == 1
    assert child.receive(answers) == [([0], [1], [[hashlib.md5(b"1").digest()]])]


def test_children_find_what_threads_find(tmp_path, answers, started):
    listed_folder(tmp_path, FILES | {"k/large.bin": bytes(SMALL_BYTES)})
    damaged = list(FILES)[::10]
    put(tmp_path, dict.fromkeys(damaged, "x"))
    assert errors(tmp_path, jobs=3) == sorted(f"modified {name}" for name in damaged)
    assert answers and all(answers) and len(started) <= 2


def test_a_child_imports_nothing_from_around_it(tmp_path, monkeypatch, answers):
    small.lane_library()
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    names = ("hashlib.py", "typing.py", "stringzilla.py", "sitecustomize.py", "kernelsum/__init__.py")
    root = listed_folder(tmp_path / "t", FILES | dict.fromkeys(names, trap.encode()))
    monkeypatch.chdir(root)
    monkeypatch.setenv("PYTHONPATH", str(root))
    assert errors(".", jobs=2) == [] and all(answers) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "last_words", [b"", b"\x09\0\0", b"\x09\0\0\0\0\0\0\0[\x05", b"\x01\0\0\0\0\0\0\0\x01"]
)
def test_the_work_of_a_child_that_dies_is_done_again(tmp_path, monkeypatch, answers, last_words):
    running(monkeypatch, f"{GREETS}{WAITS}out.write({last_words!r})")
    put(listed_folder(tmp_path, FILES), {"k/40é.bin": "x"})
    assert errors(tmp_path, jobs=2) == ["modified k/40é.bin"] and answers and not any(answers)


@pytest.mark.parametrize("code", ["", "print('some other program')", "import time; time.sleep(600)", None])
def test_a_child_that_does_not_start_is_not_waited_for(tmp_path, monkeypatch, started, code):
    if code is None:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "absent/python"))
    else:
        running(monkeypatch, code)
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
def test_a_frozen_or_embedded_python_uses_threads(tmp_path, monkeypatch, started, owner, name, value):
    monkeypatch.setattr(owner, name, value, raising=False)
    assert errors(listed_folder(tmp_path, FILES), jobs=2) == [] and not started


@pytest.mark.parametrize("reason", [ZeroDivisionError, KeyboardInterrupt])
def test_the_callback_stops_a_run_that_only_waits_for_a_child(tmp_path, monkeypatch, answers, reason):
    running(monkeypatch, f"{GREETS}{WAITS}time.sleep(600)")
    waiting, dismiss = [], HashingChildren.dismiss
    monkeypatch.setattr(
        HashingChildren, "dismiss", lambda *args, **how: waiting.append(True) or dismiss(*args, **how)
    )

    def progress(*_):
        if waiting:
            raise reason

    with pytest.raises(reason):
        kernelsum.verify(listed_folder(tmp_path, FILES), jobs=2, progress=progress)
