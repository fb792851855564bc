"""What chooses an environment's Python: shebangs, pyvenv.cfg and bin/python."""

import os
import shutil
import subprocess
import sys

import pytest

import kernelsum
from tests import archives
from tests.builders import archive, distribution, errors, found, in_hex, install, only, put, under
from tests.real.tools import require
from tests.targets.environment.test_locked import BODY, DECLARED, locked
from tests.targets.environment.test_records import conda_package
from tests.targets.environment.test_use import pin_of

LAUNCHER = "../../../bin/relu"
BESIDE = '"$(dirname -- "$(realpath -- "$0")")"/'


def shell_lines(word, declaration=""):
    return f"#!/bin/sh\n{declaration}'''exec' {word} \"$0\" \"$@\"\n' '''\n"


def with_shebang(folder, shebang, env="env"):
    options = {**locked(folder, DECLARED), "env": folder / env}
    text = shebang.replace("ENV", str(folder / env)) + BODY
    install(folder / env, {**DECLARED, LAUNCHER: text.encode()})
    return options


@pytest.mark.parametrize(
    ("env", "shebang"),
    [
        ("env", "#!ENV/bin/python3.13t\n"),
        ("env", "#!ENV/../env/bin/python\n"),
        ("my env", "#!ENV/bin/python\n"),
        ("job@2,a=b~%/é", shell_lines("ENV/bin/python")),
        ("env(1)", shell_lines("ENV/bin/python")),
        ("my env", shell_lines('"ENV/bin/python"')),
        ("my $env", shell_lines("'ENV/bin/python'")),
        ("env", shell_lines(f"{BESIDE}'python'")),
    ],
)
def test_what_installers_write_for_the_environments_own_python(tmp_path, env, shebang):
    assert kernelsum.verify(**with_shebang(tmp_path, shebang, env), strict=True).ok


@pytest.mark.parametrize(
    "shebang",
    [
        "#!/var/tmp/bin/python\n",
        "#!/usr/bin/env python3\n",
        "#!/no such/bin/python\n",
        "#!/proc/self/cwd/bin/python\n",
        "#!ENV/lib/python\n",
        "#!ENV/../alias/bin/python\n",
        "#!ENV/bin/python3.99\n",
        "#!C:\\env\\python.exe\n",
    ],
)
def test_another_python_is_uncovered(tmp_path, shebang, monkeypatch):
    options = with_shebang(tmp_path, shebang)
    monkeypatch.chdir(tmp_path / "env")
    (tmp_path / "env/bin/python3.99").symlink_to("/var/tmp/python")
    (tmp_path / "alias").mkdir()
    (tmp_path / "alias/bin").symlink_to(tmp_path / "env/bin")
    report = kernelsum.verify(env=options["env"], wheels=options["wheels"])
    assert (found(report), found(report, "warning")) == ([], [f"uncovered {LAUNCHER}"])
    assert errors(**options) == errors(**options, dist="relu") == [f"unverified {LAUNCHER}"]


@pytest.mark.parametrize(
    "shebang",
    [
        "#!/bin/sh -c id #/python\n",
        "#!ENV/bin/python  \n",
        "#! ENV/bin/python\n",
        "#!ENV/bin/python\r\n",
        shell_lines('"$HOME/bin/python"'),
        shell_lines("/a;id;/python"),
        shell_lines("'/a' '/python'"),
        shell_lines("\"/a/''';id;'''/python\""),
        shell_lines(f"{BESIDE}'../x/python'"),
        shell_lines("'ENV/bin/python'", "# coding: utf-7\n"),
    ],
)
@pytest.mark.parametrize("is_venv", [True, False])
def test_what_no_installer_writes_is_modified(tmp_path, shebang, is_venv):
    options = with_shebang(tmp_path, shebang)
    if not is_venv:
        (tmp_path / "env/pyvenv.cfg").unlink()
    assert errors(**options) == [f"modified {LAUNCHER}"]


def test_a_second_interpreter_is_the_environments_own_only_as_a_copy(tmp_path):
    options = with_shebang(tmp_path, "#!ENV/bin/python3\n")
    put(tmp_path / "env/bin", {"python": "1", "python3": "1"})
    assert errors(**options, dist="relu") == []
    put(tmp_path / "env/bin", {"python3": "2"})
    assert errors(**options, dist="relu") == [f"unverified {LAUNCHER}"]


def test_any_python_may_use_a_prefix_that_is_no_environment(tmp_path):
    options = with_shebang(tmp_path, "#!/usr/bin/python3\n")
    (tmp_path / "env/pyvenv.cfg").unlink()
    assert kernelsum.verify(**options, strict=True).ok


def test_a_prefix_may_be_reached_through_links(tmp_path):
    options = with_shebang(tmp_path, f"#!{tmp_path}/current/bin/python\n")
    (tmp_path / "current").symlink_to("env")
    (tmp_path / "env/lib64").symlink_to("lib")
    for env in ("env", "current", "current/lib64/python3.12/site-packages"):
        assert kernelsum.verify(**{**options, "env": tmp_path / env}, strict=True).ok


def test_paths_are_followed_inside_an_image(tmp_path):
    options = {**locked(tmp_path, DECLARED), "env": "/opt/venv", "image": tmp_path / "oci"}
    for python, expected in [("/opt/venv/bin/python", []), ("/usr/bin/python", [f"unverified {LAUNCHER}"])]:
        files = under("opt/venv/lib/python3.12/site-packages", distribution(DECLARED))
        files["opt/venv/bin/relu"] = f"#!{python}\n{BODY}".encode()
        files["opt/venv/pyvenv.cfg"] = b"home = /usr/bin\n"
        put(tmp_path / "oci", archives.image([files]))
        assert errors(**options) == expected


def test_a_script_keeps_its_own_encoding_and_gets_a_shebang(tmp_path):
    body = "# coding: latin-1\nprint(1)\n"
    wheel = archive(tmp_path, distribution({"relu-1.0.data/scripts/relu": f"#!python\n{body}".encode()}))
    octal = '"$(printf %b ' + " ".join(f"'\\'0{byte:03o}" for byte in b"python") + ')"'
    for shebang, expected in [
        (shell_lines(BESIDE + octal, "# coding: latin-1\n"), []),
        (shell_lines(BESIDE + octal, "# coding: utf-7\n"), ["modified"]),
        ("#!python\n", ["uncovered"]),
    ]:
        install(tmp_path / "env", {LAUNCHER: (shebang + body).encode()})
        report = kernelsum.verify(env=tmp_path / "env", dist="relu", manifest=wheel)
        assert [finding.kind for finding in report.findings] == expected


@pytest.mark.parametrize(
    "text",
    [
        "home = ENV/bin",
        "home = ENV",
        "home = bin",
        "home =",
        "",
        "version = 3.12.0",
        "home = /usr/bin\n HOME=ENV/x",
        "home = ENV/../alias/x",
        "home = /proc/self/cwd/x",
        "home = /usr/bin\rhome = ENV/x",
        "home = /usr/bin\nbase-executable = ENV/x/python",
        pytest.param("#" * 70_000 + "\nhome = ENV/x", id="long"),
    ],
)
def test_pyvenv_cfg_may_not_lead_into_the_environment(tmp_path, text):
    env = tmp_path / "env"
    pin = pin_of(install(env))
    (tmp_path / "alias").symlink_to(env)
    report = kernelsum.verify(env=put(env, {"pyvenv.cfg": text.replace("ENV", str(env))}))
    assert (found(report), found(report, "warning")) == ([], ["uncovered ../../../pyvenv.cfg"])
    assert errors(env=env, pin=pin) == ["unlisted ../../../pyvenv.cfg"]


def test_a_verified_python_inside_the_environment_may_be_its_home(tmp_path):
    install(tmp_path, {"../../../runtime/bin/python": b"1"})
    (put(tmp_path, {"pyvenv.cfg": f"home = {tmp_path}/runtime/bin\r\n"}) / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to("../runtime/bin/python")
    assert kernelsum.verify(env=tmp_path, strict=True).ok


def test_the_systems_packages_lie_outside_the_environment(tmp_path):
    pin = pin_of(install(tmp_path, maker="include-system-site-packages = true\n"))
    assert kernelsum.verify(env=tmp_path, pin=pin, strict=True).ok


def test_a_verified_python_may_not_be_given_a_home_outside(tmp_path):
    conda_package(tmp_path, "z", {"bin/python": b"1"})
    pin = in_hex((tmp_path / "conda-meta/z-1.0-0.json").read_bytes())
    assert errors(env=tmp_path, pin=pin) == []
    assert errors(env=put(tmp_path, {"pyvenv.cfg": "home = /var/tmp"}), pin=pin) == ["unlisted pyvenv.cfg"]


def test_a_link_to_debians_python_needs_no_pyvenv_cfg(tmp_path):
    prefix = tmp_path / "usr/local"
    site = put(prefix / "lib/python3.12/dist-packages", distribution())
    (prefix / "bin").mkdir()
    (prefix / "bin/python").symlink_to(put(tmp_path, {"usr/bin/python3": "1"}) / "usr/bin/python3")
    pin = pin_of(site)
    assert errors(env=prefix, pin=pin) == []
    site.rename(site.with_name("site-packages"))
    assert errors(env=prefix, pin=pin) == ["unlisted ../../../bin/python"]


def test_a_copied_interpreter_is_compared_with_its_original(tmp_path):
    env = tmp_path / "env"
    pin = pin_of(install(env))
    put(
        tmp_path, {"base/python3.12": "1", "env/bin/python": "1", "env/pyvenv.cfg": f"home = {tmp_path}/base"}
    )
    (env / "bin/python3").symlink_to("python")
    assert kernelsum.verify(env=env, pin=pin, strict=True).ok
    assert found(kernelsum.verify(env=put(env, {"bin/python": "2"})), "warning") == [
        "uncovered ../../../bin/python"
    ]
    shutil.rmtree(tmp_path / "base")
    assert kernelsum.verify(env=env, strict=True).ok
    assert errors(env=env, pin=pin) == ["unlisted ../../../bin/python"]


@pytest.mark.parametrize(
    ("text", "says"), [("activate", "leads to bin/activate"), ("/proc/self/cwd/activate", "the process")]
)
def test_the_interpreter_may_not_lead_to_scaffolding(tmp_path, text, says):
    install(put(tmp_path, {"bin/activate": "1"}))
    (tmp_path / "bin/python").symlink_to(text)
    assert says in only(kernelsum.verify(env=tmp_path), "uncovered").message


@pytest.mark.parametrize("name", ["pyvenv.cfg", "python._pth", "pybuilddir.txt"])
def test_a_file_beside_the_interpreter_that_changes_its_path(tmp_path, name):
    install(put(tmp_path, {f"bin/{name}": ""}))
    assert errors(env=tmp_path) == [f"unlisted ../../../bin/{name}"]


@pytest.mark.parametrize("folder", [".git", "../../../.git", "../../../.cache/huggingface"])
def test_an_environment_has_no_exempt_folder(tmp_path, folder):
    site = put(install(tmp_path), {f"{folder}/a/b.py": "1", f"{folder}/c": "1"})
    assert found(kernelsum.verify(env=tmp_path), "warning") == [f"uncovered {folder}"]
    assert errors(env=tmp_path, pin=pin_of(site)) == [f"unlisted {folder}"]


@pytest.mark.parametrize("path", [".git", "../../../.git"])
def test_an_environment_has_no_exempt_git_file(tmp_path, path):
    site = put(install(tmp_path), {path: "gitdir: ../elsewhere\n"})
    assert not kernelsum.verify(env=tmp_path, strict=True).ok
    assert errors(env=tmp_path, pin=pin_of(site)) == [f"unlisted {path}"]


def test_a_conda_link_must_lead_to_a_verified_folder(tmp_path):
    link = {"_path": "lib/alias", "path_type": "softlink"}
    conda_package(tmp_path, "z", {"lib/real/a": b"1"}, [link])
    pin = in_hex((tmp_path / "conda-meta/z-1.0-0.json").read_bytes())
    put(tmp_path, {"bin/activate": "1"})
    for destination, expected in [("real", []), ("../bin", ["unverified lib/alias"])]:
        (tmp_path / "lib/alias").unlink(missing_ok=True)
        (tmp_path / "lib/alias").symlink_to(destination)
        assert errors(env=tmp_path, pin=pin) == errors(env=tmp_path, dist="z", pin=pin) == expected


def test_scaffolding_that_the_user_cannot_follow_is_silent(tmp_path):
    env = tmp_path / "env"
    pin = pin_of(install(put(env, {"bin/activate": "1"})))
    (env / "bin/python").symlink_to(put(tmp_path, {"closed/python": "1"}) / "closed/python")
    (env / "bin/python3").symlink_to("python")
    command = [sys.executable, "-m", "kernelsum", "verify", "--env", env, "--pin", pin, "--strict"]
    if os.geteuid() == 0:
        require("setpriv")
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *command]
    (tmp_path / "closed").chmod(0)
    try:
        silent = subprocess.run(command, capture_output=True, text=True)
        (env / "bin/other").symlink_to("python")
        reported = subprocess.run(command, capture_output=True, text=True)
    finally:
        (tmp_path / "closed").chmod(0o700)
    assert silent.returncode == 0, silent.stdout + silent.stderr
    assert reported.returncode == 1 and "unreadable" in reported.stdout
