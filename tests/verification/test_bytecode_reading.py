import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from kernelsum import TargetError, bytecode
from kernelsum.bytecode import caches, compare, pairs
from kernelsum.system.threads import CallbackFailure
from kernelsum.trees.base import Node
from kernelsum.trees.folder import FolderTree
from tests.builders import TAG, compiled, put
from tests.verification.bytecode_kit import (
    CACHE,
    ONE_GOOD_CACHE,
    check,
    modules,
    problems,
    program,
    ran,
    stand_in,
)

SEVENTH = [f"bytecode __pycache__/m7.{TAG}.pyc"]


class Stream(FolderTree):
    """Like an image: it has an order of its own, and no file that a child could open."""

    store = "image.tar"
    passes = 0

    def __init__(self, root, order=list, broken=()):
        super().__init__(str(root))
        self._order, self._broken = order, broken

    def read(self, paths, limit):
        self.passes += 1
        for path, data in super().read(self._order(paths), limit):
            yield path, PermissionError(13, "Permission denied") if path in self._broken else data

    def locate(self, path):
        return None


ORDERS = {"as asked": list, "caches first": sorted, "sources first": lambda paths: sorted(paths)[::-1]}


@pytest.mark.parametrize("order", ORDERS)
def test_any_order_takes_one_pass(tmp_path, order):
    modules(tmp_path, 12, forged=[7])
    compiled(tmp_path / "m3.py", optimize=1)
    tree = Stream(tmp_path, ORDERS[order])
    result = check(tmp_path, tree=tree)
    assert (problems(result), result.checked, tree.passes) == (SEVENTH, 13, 1)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("room", [300, 12, 0])
def test_any_order_in_little_room(tmp_path, order, room):
    modules(tmp_path, 12)
    for number in range(12):
        put(tmp_path, {f"m{number}.py": f"X = {number:x}"})
    compiled(put(tmp_path, {"m3.py": "X = 3"}) / "m3.py", optimize=1)
    names = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.pyc"))
    tree = Stream(tmp_path, ORDERS[order])
    read = list(pairs.read_pairs(tree, caches.find_caches(tree, names, (), ()), room))
    assert sorted(pair.cache.path for pair in read) == names and len(names) == 13
    for pair in read:
        assert pair.data == (tmp_path / pair.cache.path).read_bytes()
        assert pair.source == (tmp_path / pair.cache.source).read_bytes()
    fits = order == "as asked" or (order, room) == ("sources first", 300)
    assert (tree.passes == 1) == fits


@pytest.fixture
def root(tmp_path):
    compiled(put(tmp_path / "k", {"m.py": "X = 1"}) / "m.py", "X = 2")
    return tmp_path / "k"


@pytest.mark.parametrize(("broken", "kind"), [("m.py", "unverified"), (CACHE, "unreadable")])
def test_a_file_that_cannot_be_read(root, broken, kind):
    result = check(root, tree=Stream(root, broken=[broken]))
    assert (problems(result), result.checked) == ([f"{kind} {CACHE}"], 0)
    assert "Permission denied" in result.findings[0].message


def test_a_source_that_cannot_be_looked_at(root):
    tree = Stream(root, broken=["m.py"])
    tree.status, tree.look = lambda paths: {}, lambda paths: {"m.py": Node.FAULTY}
    assert problems(check(root, tree=tree)) == [f"unverified {CACHE}"]


def test_a_file_that_the_tree_does_not_yield(root):
    assert problems(check(root, tree=Stream(root, lambda paths: paths[:1]))) == [f"unverified {CACHE}"]


@pytest.mark.parametrize("name", ["m.py", CACHE])
def test_a_file_that_is_too_large(root, name):
    # An unchecked hash keeps the cache loadable whatever the size of its source.
    compiled(root / "m.py", mode="UNCHECKED_HASH")
    os.truncate(root / name, (32 << 20) + 1)
    (found,) = check(root).findings
    assert found.kind == "unverified" and "larger than 32 MiB" in found.message


def test_a_pyw_source(root):
    (root / "m.py").rename(root / "m.pyw")
    assert check(root).source_of == {CACHE: "m.pyw"}


@pytest.mark.parametrize("change", [{"m.py": "X = 100"}, {CACHE: "short"}, {"m.py/file": ""}, {}])
def test_caches_that_python_would_not_load_need_no_child(root, monkeypatch, change):
    if CACHE not in change:
        (root / "m.py").unlink()
    monkeypatch.delattr(subprocess, "Popen")
    result = check(put(root, change))
    assert (problems(result), result.checked) == ([], 1)


def dies_once(path, afterwards):
    return program(
        path, f'#!/bin/sh\n[ -e "$0.1" ] && {afterwards}\ntouch "$0.1"; echo ready 3 {TAG}; read a'
    )


def test_a_child_that_dies(tmp_path):
    python = dies_once(tmp_path / "python", f'exec "{sys.executable}" "$@"')
    assert problems(check(modules(tmp_path / "k", 8), python)) == [f"unverified __pycache__/m0.{TAG}.pyc"]


def test_a_child_that_dies_and_cannot_be_replaced(tmp_path):
    with pytest.raises(TargetError, match="cannot start"):
        check(modules(tmp_path / "k", 8), dies_once(tmp_path / "python", "exit"))


@pytest.mark.parametrize("room", [0, 1, 2])
@pytest.mark.parametrize("code", [errno.EMFILE, errno.EAGAIN, errno.ENOMEM])
def test_a_machine_with_room_for_few_children(tmp_path, monkeypatch, room, code):
    started, popen = [], subprocess.Popen

    def limited(*arguments, **options):
        if len([process for process in started if process.poll() is None]) >= room:
            raise OSError(code, os.strerror(code))
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", limited)
    modules(tmp_path, 80, forged=[7])
    if room:
        assert problems(check(tmp_path, jobs=6)) == SEVENTH
    else:
        with pytest.raises(TargetError, match=f"cannot start .*{os.strerror(code)}; raise the limits"):
            check(tmp_path, jobs=6)


def test_progress_is_counted_on_the_calling_thread(tmp_path):
    calls = set()
    modules(tmp_path, 40, forged=[7])
    result = check(tmp_path, jobs=3, progress=lambda name, _, n: calls.add((name, n, threading.get_ident())))
    assert (problems(result), calls) == (SEVENTH, {("compiling", 40, threading.get_ident())})


def test_a_callback_that_raises_ends_the_children(root, tmp_path):
    python = stand_in(tmp_path / "python", answer="")
    calls = iter(range(3))
    with pytest.raises(CallbackFailure):
        check(root, python, progress=lambda *_: next(calls))
    (child,) = (tmp_path / "python.ran").read_text().split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(child), 0)


def test_a_failure_on_a_thread_reaches_the_caller(root, monkeypatch):
    monkeypatch.setattr(compare.CacheJudge, "decide", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        check(root)


@pytest.mark.parametrize("allowed", [0, 1])
def test_where_too_few_threads_can_start(tmp_path, monkeypatch, allowed):
    started, start = [], threading.Thread.start

    def start_or_refuse(thread):
        if len(started) >= allowed:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    result = check(modules(tmp_path, 30, forged=[7]), jobs=2)
    assert (problems(result), result.checked) == (SEVENTH, 30)


def test_after_the_main_thread_has_ended(root):
    code = f"""import atexit, pathlib
from tests.verification.bytecode_kit import check, problems
atexit.register(lambda: print(*problems(check(pathlib.Path({str(root)!r})))))"""
    repository = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", code], cwd=repository, capture_output=True, text=True)
    if "at interpreter shutdown" in done.stderr:
        pytest.skip("this Python starts no process while it shuts down")
    assert done.stdout == f"bytecode {CACHE}\n"


def test_skipping_only_counts(root, tmp_path):
    python = stand_in(tmp_path / "python")
    result = check(root, python, skip=True)
    assert (problems(result), result.checked, result.skipped, ran(python)) == ([], 0, 1, False)


def test_nothing_to_do_imports_and_consumes_nothing():
    code = f"""import sys, types, {bytecode.__name__} as bytecode
request = bytecode.BytecodeRequest("no-such-python", None, (), False)
bytecode.check(types.SimpleNamespace(store=""), [], None, request, None)
assert not {{"subprocess", "{caches.__name__}", "{pairs.__name__}"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True, env={"PATH": ""})


def imported_under(prefix, folder, *flags):
    """The cache that Python itself writes under a prefix."""
    code = f"import sys; sys.path.insert(0, {str(folder)!r}); import m"
    subprocess.run([sys.executable, "-I", *flags, "-X", f"pycache_prefix={prefix}", "-c", code], check=True)
    (cache,) = prefix.rglob("m.*.pyc")
    return cache


@pytest.mark.parametrize("named_by", ["variable", "attribute"])
@pytest.mark.parametrize("route", ["k/lib/a", "link/lib/a", "k/lib64/a"])
@pytest.mark.parametrize("flags", [(), ("-O",)])
def test_caches_under_a_prefix(tmp_path, monkeypatch, named_by, route, flags):
    root = put(tmp_path / "k", {"lib/a/m.py": "X = 'genuine'", "n.py": ""})
    (root / "lib64").symlink_to("lib")
    (link := tmp_path / "link").symlink_to("k")
    cache = imported_under(tmp_path / "prefix", tmp_path / route, *flags)
    put(cache.parent, {f"stranger.{TAG}.pyc": "", "notes": ""})
    assert check(link).checked == 0
    if named_by == "variable":
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", "prefix")
    else:
        monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path / "prefix"))
    assert check(link) == ONE_GOOD_CACHE
    cache.write_bytes(cache.read_bytes().replace(b"genuine", b"changed"))
    result = check(link)
    assert (problems(result), result.source_of) == ([f"bytecode {cache}"], {str(cache): "lib/a/m.py"})
    assert check(link, skip=True).skipped == 1
    assert check(link, tree=Stream(link)).checked == 0


def test_a_prefix_that_cannot_be_listed(tmp_path, monkeypatch):
    def refuse(_):
        raise PermissionError

    root = put(tmp_path / "k", {"m.py": "X = 1"})
    imported_under(tmp_path / "prefix", root)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path / "prefix"))
    monkeypatch.setattr(os, "listdir", refuse)
    assert check(root).checked == 1
