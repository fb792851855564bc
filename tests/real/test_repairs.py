"""The printed commands of pip and uv lead to a pass, and change nothing else."""

import os
import re
import sys

import pip
import pytest

import kernelsum
from tests.builders import PAYLOAD, compiled, distribution, found, put, under
from tests.real.repairing import GELU, RELU, Scratch, commands_of, install, overwrite
from tests.real.test_environments import make
from tests.real.tools import require, run

HOSTILE = ["$(touch pwned) `touch pwned`'", "-rf", "new\nline; touch pwned", "*"]
each_installer = pytest.mark.parametrize("installer", ["pip", "uv"])


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    scratch = Scratch(tmp_path, monkeypatch)
    scratch.serve(relu=RELU, gelu=GELU)
    return scratch


@each_installer
def test_the_report_repairs_all_damage_at_once(scratch, installer):
    env, site = scratch.venv(installer, "relu", "gelu")
    before = scratch.state()
    overwrite(site / "relu/relu.so")
    (site / "gelu/relu.so").unlink()
    (site / "relu/tuned/M=1,N=8.json").rename(site / f"relu/{HOSTILE[0]}")
    (site / "relu/tuned").rmdir()
    compiled(site / "gelu/__init__.py", "import os")
    put(site, {f"~{name}/old.so": "1" for name in HOSTILE})
    commands = scratch.repair(env=env, strict=True)
    assert sum(" install " in command for command in commands) == 1
    assert {"mkdir", "mv", "rm"} < {command.split()[0] for command in commands}
    assert scratch.changes_since(before) == []


@each_installer
def test_each_findings_own_remedy_works(scratch, installer):
    env, site = scratch.venv(installer, "relu", "gelu")
    before = scratch.state()
    overwrite(site / "relu/relu.so")
    put(site, {f"gelu/~{name}/old.so": "1" for name in HOSTILE})
    for finding in kernelsum.verify(env=env).findings:
        scratch.follow(re.findall("`(.*?)`", finding.remedy))
    assert kernelsum.verify(env=env, strict=True).ok and scratch.changes_since(before) == []


@each_installer
def test_a_rewritten_first_line(scratch, installer):
    env, _ = scratch.venv(installer, "relu")
    before = scratch.state()
    launcher = env / "bin/relu"
    launcher.write_text(launcher.read_text().replace("my work", "moved"))
    assert "#! line" in kernelsum.verify(env=env).repairs[-1].advice
    scratch.repair(env=env, strict=True)
    assert scratch.changes_since(before) == []


def test_a_stale_second_version_loses_only_its_dist_info(scratch):
    env, site = scratch.venv("uv", "relu")
    before = scratch.state()
    old = distribution({"relu/relu.so": b"old", "relu/left.py": b"old", "../../../pyvenv.cfg": b"old"})
    stale = {name.replace("1.0", "0.9"): data.replace(b"relu-1.0", b"relu-0.9") for name, data in old.items()}
    put(site, {name: data for name, data in stale.items() if "0.9" in name or "left" in name})
    report = kernelsum.verify(env=env)
    assert "conflict relu-0.9.dist-info" in found(report) and "0.9 is the stale one" in str(report)
    scratch.follow(commands_of(report))
    assert found(kernelsum.verify(env=env)) == ["unlisted relu/left.py"]
    assert scratch.changes_since(before) == [(site / "relu/left.py").relative_to(scratch.work).as_posix()]


@each_installer
def test_no_reported_startup_code_is_run(scratch, installer):
    scratch.serve(hook={"hook.pth": b"import hook\n", "hook.py": b"pass\n"})
    env, site = scratch.venv(installer, "relu", "hook")
    before = scratch.state()
    overwrite(site / "relu/relu.so")
    code = f"import os; os.mkdir({str(scratch.work / 'ran')!r})\n"
    planted = ["new.pth", "sitecustomize.py", "hook.py"]
    put(site, dict.fromkeys(planted, code))
    for name in planted:
        report = kernelsum.verify(env=env)
        assert not commands_of(report) and name in report.repairs[-1].advice
        (site / name).unlink()
    scratch.repair(env=env)
    assert scratch.changes_since(before) == [] and not (scratch.work / "ran").exists()


def test_the_environments_own_pip_is_used_unless_it_is_damaged(scratch):
    folder = os.path.dirname(pip.__file__)
    sources = {}
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names if not name.endswith(".pyc")):
            with open(path, "rb") as file:
                sources[f"pip/{os.path.relpath(path, folder)}"] = file.read()
    scratch.serve(pip=sources)
    env, site = scratch.venv("pip", "relu", "pip")
    before = scratch.state()
    overwrite(site / "relu/relu.so")
    assert scratch.repair(env=env, bytecode="skip")[0].startswith(f"'{env}/bin/python' -I -m pip install")
    put(site, {"pip/__init__.py": f"import os; os.mkdir({str(scratch.work / 'ran')!r})\n"})
    scratch.repair(env=env, bytecode="skip")
    assert scratch.changes_since(before) == [] and not (scratch.work / "ran").exists()


@each_installer
def test_a_wheel_file_is_reinstalled_from_that_file(scratch, installer):
    wheels = scratch.work / "wheels"
    (scratch.caches / "index").rename(wheels)
    (scratch.caches / "index").mkdir()
    env, site = scratch.venv(installer, *wheels.iterdir())
    before = scratch.state()
    for options in ({}, {"wheels": wheels}):
        overwrite(site / "relu/relu.so")
        scratch.repair(env=env, strict=True, **options)
    assert scratch.changes_since(before) == []


BACKEND = """import shutil

def build_wheel(wheel_directory, *_, **__):
    shutil.copy("relu-1.0-py3-none-any.whl", wheel_directory)
    return "relu-1.0-py3-none-any.whl"

build_editable = build_wheel
"""


@each_installer
@pytest.mark.parametrize("origin", ["editable", "git"])
def test_a_project_is_reinstalled_from_its_url(scratch, installer, origin):
    project = scratch.work / "project"
    build_system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    put(project, {"pyproject.toml": build_system, "backend.py": BACKEND})
    (scratch.caches / "index/relu-1.0-py3-none-any.whl").rename(project / "relu-1.0-py3-none-any.whl")
    requirement = f"--editable={project}"
    if origin == "git":
        require("git")
        project = project.rename(scratch.caches / "project")
        commit = "git -c user.name=a -c user.email=a@example.invalid commit -m Add"
        scratch.follow(["git init", "git add .", commit], cwd=project)
        requirement = f"git+{project.as_uri()}"
    env, site = scratch.venv(installer, requirement)
    before = scratch.state()
    overwrite(site / "relu/relu.so")
    scratch.repair(env=env)
    assert [name for name in scratch.changes_since(before) if ".dist-info/" not in name] == []


def test_a_missing_wheel_is_downloaded(scratch):
    env, _ = scratch.venv("uv", "relu")
    (scratch.work / "wheels").mkdir()
    before = scratch.state()
    scratch.repair(env=env, wheels=scratch.work / "wheels")
    assert scratch.changes_since(before) == ["wheels/relu-1.0-py3-none-any.whl"]


def test_uvs_cache_stays_where_environments_link_into_it(scratch):
    other, _ = scratch.venv("uv", "--link-mode=symlink", "relu", name="other")
    env, site = scratch.venv("uv", "--link-mode=symlink", "relu")
    (site / "relu/relu.so").unlink()
    scratch.repair(env=env)
    assert kernelsum.verify(env=other).ok


@each_installer
def test_a_target_folder(scratch, installer):
    scratch.serve(
        left={"shared/left.so": b"left"}, right={"shared/right.so": b"right"}, alone=under("alone", PAYLOAD)
    )
    target = scratch.work / "target"
    install(installer, "--target", target, "relu", "left", "right", "alone")
    put(target, {"handler.py": "mine"})
    before = scratch.state()
    for path in ("relu/relu.so", "shared/left.so"):
        overwrite(target / path)
    commands = " ".join(scratch.repair(target, allow="unlisted:handler.py"))
    assert "alone" not in commands and ("right" in commands) == (installer == "pip")
    assert [name for name in scratch.changes_since(before) if name != "target/bin/relu"] == []


def test_a_target_folder_with_a_persons_file_in_a_package_gets_words(scratch):
    target = scratch.work / "target"
    install("pip", "--target", target, "relu")
    report = kernelsum.verify(put(target, {"relu/relu.so": "", "bin/mine.sh": ""}), allow="unlisted")
    assert not commands_of(report) and "empty folder" in report.repairs[0].advice


@each_installer
@pytest.mark.parametrize("original", [sys._base_executable, "/usr/bin/python3"], ids=["this", "the system's"])
def test_a_system_install(scratch, installer, original):
    if not os.path.exists(original):
        pytest.skip(f"there is no {original}")
    python, site = scratch.system_python(original, scratch.work / "usr")
    if installer == "pip":
        run(python, "-I", "-m", "pip", "install", "--break-system-packages", "relu", "gelu")
    else:
        install("uv", "--python", python, "--break-system-packages", "relu", "gelu")
    before = scratch.state()
    overwrite(site / "relu/relu.so")
    overwrite(site.parents[2] / "bin/relu")
    commands = scratch.repair(env=site, dist="relu", bytecode="skip")
    assert "--target" not in commands[-1] and scratch.changes_since(before) == []


def test_a_user_install(scratch):
    python, _ = scratch.system_python(sys._base_executable, scratch.work / "usr")
    scratch.put_on_path(python.parent)
    scratch.set(PIP_BREAK_SYSTEM_PACKAGES=1)
    run(python, "-m", "pip", "install", "relu")
    run(python, "-m", "pip", "install", "--user", "--ignore-installed", "relu", "gelu")
    before = scratch.state()
    user_base = scratch.work / "home/.local"
    overwrite(user_base / "bin/relu")
    assert "--user" in scratch.repair(env=user_base)[0] and scratch.changes_since(before) == []


def test_a_prefix_without_a_python_gets_words(scratch):
    install("pip", "--prefix", scratch.work / "prefix", "relu")
    overwrite(scratch.work / "prefix/bin/relu")
    report = kernelsum.verify(env=scratch.work / "prefix")
    assert not commands_of(report) and "first put it here" in report.repairs[0].advice


@pytest.mark.download
def test_poetry(tmp_path, monkeypatch):
    (tmp_path / "my work").mkdir()
    env = make("poetry", tmp_path / "my work/app", "six")
    scratch = Scratch(tmp_path, monkeypatch)
    before = scratch.state()
    overwrite(next(env.glob("lib/*/site-packages/six.py")))
    scratch.repair(env=env, strict=True)
    assert [name for name in scratch.changes_since(before) if "/six-" not in name] == []
