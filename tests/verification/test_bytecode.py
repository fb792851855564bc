import subprocess
import sys
import threading

import pytest

import kernelsum
from kernelsum.bytecode import child
from tests.builders import TAG, compiled, distribution, errors, kernel_variant, only, put

SOURCE = '''"""A docstring."""
assert True
NAN, ONE, ZERO = 1e999 * 0, 1, 0.0
def outer(a, b=(1, "x")):
    def inner():
        return a[1:2] in {1, 2.0, "three"}
    return inner
'''
CACHE = f"__pycache__/m.{TAG}.pyc"


@pytest.fixture
def source(tmp_path):
    return kernel_variant(tmp_path, {"m.py": SOURCE.encode()}) / "m.py"


def verdict(source, cache, level=0):
    """The child's logic, in this process."""
    return child.check(cache.read_bytes(), source.read_bytes(), str(source), level, "")


@pytest.mark.parametrize("mode", ["TIMESTAMP", "CHECKED_HASH", "UNCHECKED_HASH"])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_honest_and_swapped_caches(source, mode, level):
    cache = compiled(source, mode=mode, optimize=level)
    report = kernelsum.verify(source.parent, strict=True)
    assert (report.ok, report.bytecode_checked, verdict(source, cache, level)) == (True, 1, "same")
    compiled(source, "import os", mode, level)
    assert errors(source.parent) == [f"bytecode __pycache__/{cache.name}"]


def with_function(change):
    module = compile(SOURCE, "m.py", "exec")
    return module.replace(
        co_consts=tuple(change(c) if hasattr(c, "co_code") else c for c in module.co_consts)
    )


FORGERIES = {
    "a constant of another type": SOURCE.replace(", 1, 0.0", ", True, 0.0"),
    "a negative zero": SOURCE.replace("0.0\n", "-0.0\n"),
    "a set member of another type": SOURCE.replace("2.0", "2"),
    "other line numbers": SOURCE.replace("def outer", "\ndef outer"),
    "a second file name": with_function(lambda code: code.replace(co_filename="other.py")),
    "a smaller stack": with_function(lambda code: code.replace(co_stacksize=code.co_stacksize + 1)),
    "another qualified name": with_function(lambda code: code.replace(co_qualname="other")),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_differences_that_equality_would_miss(source, name):
    assert verdict(source, compiled(source, FORGERIES[name])) == "differs"


def test_a_cache_compiled_elsewhere(source):
    assert verdict(source, compiled(source, compile(SOURCE, "/build/m.py", "exec"))) == "same"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("TIMESTAMP", "harmless"), ("CHECKED_HASH", "harmless"), ("UNCHECKED_HASH", "differs")],
)
def test_a_cache_of_an_older_source(source, mode, expected):
    source.write_text("OLD = 1")
    cache = compiled(source, mode=mode)
    source.write_text(SOURCE)
    assert verdict(source, cache) == expected


@pytest.mark.parametrize("body", [b"", b"?", b"N"])
def test_a_body_that_is_no_code(source, body):
    cache = compiled(source)
    cache.write_bytes(cache.read_bytes()[:16] + body)
    assert verdict(source, cache) == "rejected"


@pytest.mark.parametrize(
    ("error", "expected"),
    [(MemoryError, "unfinished"), (RecursionError, "unfinished"), (SyntaxError, "differs")],
)
def test_a_source_that_does_not_compile(source, monkeypatch, error, expected):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(child, "compile", fail, raising=False)
    assert verdict(source, compiled(source)) == expected


def test_a_damaged_body(source):
    cache = compiled(source)
    cache.write_bytes(cache.read_bytes()[:16] + b"(\xff\xff\xff\x7f")
    assert errors(source.parent) == [f"bytecode {CACHE}"]


def test_another_pythons_cache(source):
    cache = compiled(source)
    cache.write_bytes(b"\x61\x0d" + cache.read_bytes()[2:])
    assert verdict(source, cache) == "no-python"
    assert "--python" in only(kernelsum.verify(source.parent), "uncovered").remedy
    report = kernelsum.verify(source.parent, bytecode="skip")
    assert report.ok and "1 bytecode file skipped" in str(report)


@pytest.mark.parametrize(
    "name", ["m.pyc", "__pycache__/m.pyc", "__pycache__/m.opt-1.pyc", f"__pycache__/a/m.{TAG}.pyc"]
)
def test_other_bytecode_is_an_ordinary_file(source, name):
    assert errors(put(source.parent, {name: "1"})) == [f"unlisted {name}"]


def test_a_listed_cache(tmp_path):
    shipped = compiled(put(tmp_path, {"m.py": SOURCE}) / "m.py", "SHIPPED = 1").read_bytes()
    put(tmp_path, distribution({"m.py": SOURCE.encode(), CACHE: shipped}, bare=[CACHE]))
    assert kernelsum.verify(tmp_path, strict=True).files_verified == 4
    compiled(tmp_path / "m.py")
    assert errors(tmp_path) == []
    compiled(tmp_path / "m.py", "import os")
    assert only(kernelsum.verify(tmp_path), "bytecode").manifests == ("relu-1.0.dist-info/RECORD",)
    (tmp_path / CACHE).unlink()
    assert errors(tmp_path) == []


def test_a_failing_source_is_reported_alone_unless_it_is_waived(source):
    compiled(source)
    source.write_text(SOURCE.replace("three", "THREE"))
    assert errors(source.parent) == ["modified m.py"]
    assert errors(source.parent, allow="modified") == [f"bytecode {CACHE}"]


@pytest.mark.parametrize("python", ["no-such-python", "true"])
def test_a_python_that_does_not_start(source, python):
    compiled(source)
    with pytest.raises(kernelsum.UsageError, match="--python"):
        kernelsum.verify(source.parent, python=python)


def test_from_a_thread_with_many_children(tmp_path):
    kernel_variant(tmp_path, {f"m{number}.py": b"X = 1" for number in range(40)})
    for number in range(40):
        compiled(tmp_path / f"m{number}.py", "X = 2" if number == 7 else None)
    results = []
    thread = threading.Thread(target=lambda: results.append(errors(tmp_path, jobs=3)))
    thread.start()
    thread.join()
    assert results == [[f"bytecode __pycache__/m7.{TAG}.pyc"]]


def test_from_a_script_without_a_main_guard(source, tmp_path_factory):
    compiled(source, "import os")
    code = f"import kernelsum\nprint(kernelsum.verify({str(source.parent)!r}).findings[0].kind)"
    script = put(tmp_path_factory.mktemp("script"), {"gate.py": code}) / "gate.py"
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout == "bytecode\n"


def test_nothing_is_imported_from_the_target(tmp_path):
    trap = b"open('ran', 'w')"
    kernel_variant(tmp_path, {f"{name}.py": trap for name in ("json", "argparse", "struct", "__future__")})
    compiled(tmp_path / "json.py")
    done = subprocess.run(
        [sys.executable, "-m", "kernelsum", "verify", "."], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0 and not (tmp_path / "ran").exists()
