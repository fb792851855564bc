import os
import shutil
import subprocess
import sys

import pytest

import kernelsum
from kernelsum.bytecode import children, interpreters
from tests.builders import INFO, TAG, archive, compiled, distribution, install, listed_folder, only, put
from tests.verification.bytecode_kit import CACHE, MINOR, VERSION, check, problems, program, ran, stand_in

NAME = f"python{MINOR}"
OTHER = f"{MINOR}.99"
REAL = {
    tag: interpreters.find_pythons(tag, None, ()) for tag in (f"cpython-3{minor}" for minor in range(7, 16))
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine that offers no Python until a test puts one there."""
    for name in ("UV_PYTHON_INSTALL_DIR", "XDG_DATA_HOME", "PYENV_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "machine"))
    monkeypatch.setenv("PATH", str(tmp_path / "machine/bin"))
    return tmp_path / "machine"


@pytest.fixture
def target(tmp_path):
    """An environment with a cache that the running Python does not compile."""
    root = put(tmp_path / "my env", {"m.py": "X = 1", "pyvenv.cfg": ""})
    compiled(root / "m.py", "X = 2")
    return root


def foreign(root, tag):
    put(root, {f"__pycache__/m.{tag}.pyc": b"\xff\x7f" + (root / CACHE).read_bytes()[2:]})


@pytest.mark.parametrize("recorded", [None, VERSION, f"{VERSION}.final.0", MINOR, "`no version`"])
def test_a_difference_under_the_right_release_fails(machine, target, recorded):
    stand_in(machine / "bin" / NAME, "differs")
    result = check(target, recorded=recorded)
    assert (problems(result), result.checked) == ([f"bytecode {CACHE}"], 1)
    assert VERSION in result.findings[0].message


def test_a_difference_under_another_release_is_a_gap(machine, target):
    result = check(target, recorded=OTHER)
    (gap,) = result.uncovered
    assert (gap.kind_if_anchored, gap.group, result.findings, result.checked) == ("unverified", ".", [], 0)
    assert VERSION in gap.message and OTHER in gap.message and result.source_of == {CACHE: "m.py"}
    assert f"`--python '{target}/bin/python'`" in gap.remedy.advice and "trust" in gap.remedy.advice


def test_a_name_that_would_end_the_command_is_left_out(machine, target):
    (gap,) = check(target.rename(target.with_name("a`b")), recorded=OTHER).uncovered
    assert f"`--python {NAME}`" in gap.remedy.advice and OTHER in gap.remedy.advice


def test_a_body_that_is_no_code_fails_under_any_release(machine, target):
    compiled(target / "m.py", (1, 2))
    assert problems(check(target, recorded=OTHER)) == [f"bytecode {CACHE}"]


def test_the_recorded_release_convicts(machine, target):
    stand_in(machine / "bin" / NAME, "differs")
    (found,) = check(target, recorded=OTHER).findings
    assert found.kind == "bytecode" and OTHER in found.message


@pytest.mark.parametrize("recorded", [None, OTHER, VERSION], ids=["no record", "recorded", "upgraded"])
@pytest.mark.parametrize("folder", ["bin", ".pyenv/versions/x/bin", ".local/share/uv/python/x/bin"])
def test_any_release_on_offer_clears_a_cache(machine, target, folder, recorded):
    stand_in(machine / folder / NAME)
    assert problems(check(target, recorded=recorded)) == []


def test_nothing_is_sought_while_the_running_python_will_do(machine, target, monkeypatch):
    compiled(target / "m.py")
    monkeypatch.delattr(interpreters, "find_pythons")
    assert problems(check(target, recorded=OTHER)) == []


def test_the_given_python_has_the_last_word_on_its_tag(machine, target):
    offered = stand_in(machine / "bin" / NAME)
    assert problems(check(target, sys.executable, OTHER)) == [f"bytecode {CACHE}"] and not ran(offered)


def test_other_tags_than_the_given_pythons(machine, target):
    foreign(target, "cpython-399")
    given = stand_in(machine / "given", version="3.99.0", tag="cpython-399")
    assert problems(check(target, given)) == [f"bytecode {CACHE}"]


@pytest.mark.parametrize("text", [None, "#!/bin/sh\necho Python 2"])
def test_a_given_python_that_does_not_start(machine, target, text):
    with pytest.raises(kernelsum.UsageError, match="--python"):
        check(target, program(machine / "python", text) if text else "no-such-python")


def test_candidates_that_will_not_do_are_passed_over(machine, target, monkeypatch):
    monkeypatch.setattr(children, "_SECONDS_TO_START", 2)
    installs = machine / ".pyenv/versions"
    put(installs, {f"a/bin/{NAME}": "not executable"})
    program(installs / "b/bin" / NAME, "#!/bin/sh\nexit 1")
    program(installs / "c/bin" / NAME, "#!/bin/sh\nread never")
    stand_in(installs / "d/bin" / NAME, tag="cpython-399")
    compiled(put(target, {"n.py": "X = 1"}) / "n.py", "X = 2")
    assert [found.kind for found in check(target).findings] == ["bytecode"] * 2


@pytest.mark.parametrize(
    "text",
    ["#!/bin/sh\nexit 127", "#!/bin/sh\necho Load a module first", "#!/no/such/loader", "for another CPU"],
)
def test_a_broken_python_on_the_path_is_named_and_fails_no_plain_run(machine, tmp_path, text):
    site = install(tmp_path / "env", {"m.py": b"X = 1"})
    compiled(site / "m.py")
    foreign(site, "cpython-399")
    python = program(machine / "bin/python3.99", text)
    report = kernelsum.verify(site)
    assert report.ok and f"({python} does not start)" in only(report, "uncovered").message
    assert not kernelsum.verify(site, strict=True).ok


@pytest.mark.parametrize("tag", [TAG, "cpython-399"])
def test_a_machine_on_which_no_python_starts_gives_no_verdict(machine, target, monkeypatch, tag):
    foreign(target, "cpython-399")
    for cache in (target / "__pycache__").iterdir():
        if tag not in cache.name:
            cache.unlink()
    monkeypatch.setattr(sys, "executable", str(program(machine / "bin/python3.99", "#!/bin/sh\nexit 1")))
    with pytest.raises(kernelsum.TargetError, match=r"cannot start .*python3\.99.*--python"):
        check(target)


def test_a_python_that_is_too_old_is_not_called_broken(machine, target):
    compiled(target / "m.py")
    foreign(target, "cpython-38")
    program(machine / "bin/python3.8", "#!/bin/sh\nexit 1")
    (gap,) = check(target).uncovered
    assert "does not start" not in gap.message


@pytest.mark.parametrize("is_in_image", [True, False])
def test_an_unpacked_images_prefix_is_off_limits(machine, tmp_path, monkeypatch, is_in_image):
    """The image's prefix has the same absolute path as a folder of this machine, which is not the target."""
    prefix = tmp_path / "env"
    on_disk = tmp_path / "image" / prefix.relative_to(prefix.anchor)
    site = install(on_disk, {"m.py": b"X = 1"})
    compiled(site / "m.py")
    foreign(site, "cpython-399")
    tools = (on_disk if is_in_image else prefix) / "tools/more/bin"
    python = stand_in(tools / "python3.99", version="3.99.0", tag="cpython-399")
    monkeypatch.setenv("PATH", str(tools))
    # The named paths would forbid the whole image, and so hide a fault in the target's own path.
    monkeypatch.setattr(interpreters, "forbidden_paths", lambda request: list(request.off_limits))
    kernelsum.verify(image=tmp_path / "image", env=str(prefix))
    assert ran(python) != is_in_image


@pytest.mark.parametrize(
    "named", ["nothing", "folder", "manifest", "record", "dist-info", "env", "wheels", "image"]
)
def test_a_python_under_anything_that_is_named_is_never_run(machine, tmp_path, named):
    site = install(tmp_path / "env", {"m.py": b"X = 1"})
    compiled(site / "m.py")
    foreign(site, "cpython-399")
    python = stand_in(machine / "bin/python3.99", version="3.99.0", tag="cpython-399")
    put(listed_folder(machine), distribution())
    shutil.copytree(tmp_path / "env", machine / "env")
    options = {
        "nothing": {"targets": site},
        "folder": {"targets": [site, machine]},
        "manifest": {"targets": [site, machine / "checksums.txt"]},
        "record": {"targets": [site, machine / INFO / "RECORD"]},
        "dist-info": {"targets": [site, machine / INFO]},
        "env": {"targets": site, "env": machine},
        "wheels": {"targets": site, "wheels": archive(machine, distribution({"m.py": b"X = 1"})).parent},
        "image": {"image": machine, "env": "/env"},
    }
    report = kernelsum.verify(**options[named])
    is_unjudged = any("Python 3.99" in finding.message for finding in report.findings)
    assert (ran(python), is_unjudged) == (named == "nothing", named != "nothing")


def test_all_that_cannot_be_judged_shares_one_reason(machine, target):
    for tag in ("cpython-399", "pypy310", "other-1"):
        foreign(target, tag)
    gaps = check(target, recorded=OTHER).uncovered
    assert len(gaps) == 4 and len({gap._replace(path="") for gap in gaps}) == 1
    assert "bytecode of other-1 or PyPy 3.10 or Python 3.99, which" in gaps[0].message


def test_the_right_tag_with_another_magic_number(machine, target):
    foreign(target, TAG)
    (gap,) = check(target).uncovered
    assert f"`--python {NAME}`" in gap.remedy.advice


@pytest.mark.parametrize(
    "way", ["inside", "linked folder", "linked file", "link inside", "relative", "shim", "venv", "library"]
)
def test_pythons_that_are_never_run(machine, target, monkeypatch, way):
    folder = {"link inside": machine / "else", "shim": machine / "shims"}.get(way, machine / "bin")
    is_inside = way in ("inside", "linked folder", "linked file")
    python = stand_in((target / "bin" if is_inside else folder) / NAME)
    machine.mkdir(exist_ok=True)
    if way == "linked folder":
        folder.symlink_to(python.parent)
    elif way in ("linked file", "link inside"):
        (target / "hop").symlink_to(python)
        (machine / "bin").mkdir()
        (machine / "bin" / NAME).symlink_to(os.path.relpath(target / "hop", machine / "bin"))
    elif way == "venv":
        put(machine, {"pyvenv.cfg": f"home = {target}"})
    elif way == "library":
        (machine / "lib").symlink_to(target)
    else:
        monkeypatch.chdir(machine)
        monkeypatch.setenv("PATH", "bin" if way == "relative" else str(python.parent))
    assert problems(check(target)) == [f"bytecode {CACHE}"] and not ran(python)


def test_a_link_in_another_venv_is_run_by_its_real_path(machine):
    base = stand_in(machine / "base/bin" / NAME)
    put(machine, {"pyvenv.cfg": "", "bin/other": ""})
    (machine / "bin" / NAME).symlink_to(base)
    assert interpreters.find_pythons(TAG, None, ()) == [str(base)]


@pytest.mark.parametrize("tag", REAL)
def test_every_real_python_on_offer(tmp_path, tag):
    if not REAL[tag]:
        pytest.skip("this machine does not offer it")
    for number, python in enumerate(REAL[tag]):
        put(tmp_path, {f"m{number}.py": "def f(a):\n    return [b for b in a if b in {'genuine', 2}]"})
        subprocess.run([python, "-I", "-m", "py_compile", tmp_path / f"m{number}.py"], check=True)
    result = check(tmp_path)
    assert (problems(result), result.checked) == ([], len(REAL[tag]))
    cache = tmp_path / f"__pycache__/m0.{tag}.pyc"
    cache.write_bytes(cache.read_bytes().replace(b"genuine", b"changed"))
    assert problems(check(tmp_path)) == [f"bytecode __pycache__/{cache.name}"]
