"""Modules that Python would import in place of the installed ones."""

import json
import site as site_module
import subprocess
import sys

import pytest

import kernelsum
from tests import archives
from tests.builders import INFO, archive, found, in_hex, install, only, put
from tests.real.tools import clean_environment

FILES = {"relu/__init__.py": b"A = 1", "solo.py": b"A = 1", "ns/a/m.py": b"A = 1", "typing.py": b"A = 1"}
EXTEND_PATH = b"__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
USER_SITE = ".local/lib/python3.12/site-packages"


@pytest.fixture(autouse=True)
def plain_shell(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "PYTHONNOUSERSITE", "PYTHONSAFEPATH", "VIRTUAL_ENV"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(site_module, "USER_BASE", str(tmp_path / ".local"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def site(tmp_path):
    return install(tmp_path / "env", FILES, maker="include-system-site-packages = false\n")


def shadows(**options):
    report = kernelsum.verify(**{"env": "env", **options})
    assert {finding.cause for finding in report.findings} <= {"shadowed"}
    return [finding.path for finding in report.findings]


def pin_of(site):
    return in_hex((site / INFO / "RECORD").read_bytes())


@pytest.mark.parametrize("dist", [None, "relu"])
@pytest.mark.parametrize(
    "path",
    ["relu/__init__.py", "relu.py", "relu.pyc", "solo/__init__.py", "ns.py", "ns/__init__.py", "ns/a/m.py"],
)
def test_a_copy_on_pythonpath(tmp_path, site, monkeypatch, path, dist):
    monkeypatch.setenv("PYTHONPATH", str(put(tmp_path / "first", {path: ""})))
    report = kernelsum.verify(env="env", dist=dist)
    assert report.ok and found(report, "warning") == [f"uncovered {tmp_path}/first/{path}"]
    assert f"{tmp_path}/first is on PYTHONPATH" in only(report, "uncovered").message
    anchored = kernelsum.verify(env="env", dist=dist, pin=pin_of(site))
    assert not anchored.ok and only(anchored, "unlisted").cause == "shadowed"
    assert not any(repair.commands for repair in anchored.repairs)


@pytest.mark.parametrize(
    "path",
    [
        "relu/data.txt",
        "relu/extra.py",
        "relu.txt",
        "relu.old.py",
        "ns/b/m.py",
        "ns/a/other.py",
        "typing.py",
        "solo.cpython-39-x86_64-linux-gnu.so",
        "__pycache__/solo.cpython-312.pyc",
    ],
)
def test_what_python_would_pass_over(tmp_path, site, monkeypatch, path):
    monkeypatch.setenv("PYTHONPATH", str(put(tmp_path / "first", {path: "1"})))
    assert shadows() == []


@pytest.mark.parametrize(
    "path", ["relu.py", "relu/x.py", "solo/x.py", "ns.py", "ns/a/m.py", "ns/a/__init__.py"]
)
@pytest.mark.parametrize("is_first", [True, False])
def test_python_agrees(tmp_path, site, monkeypatch, path, is_first):
    other = put(tmp_path / "other", {path: "print('shadow'); raise SystemExit"})
    entries = f"{other}:{site}" if is_first else f"{site}:{other}"
    command = [sys.executable, "-B", "-S", "-c", "import relu, solo, ns.a.m"]
    printed = subprocess.check_output(command, env=clean_environment(PYTHONPATH=entries))
    monkeypatch.setenv("PYTHONPATH", entries)
    assert bool(shadows()) == bool(printed)


def test_other_names_for_the_installed_files(tmp_path, site, monkeypatch):
    (tmp_path / "alias").symlink_to(site)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/relu").symlink_to(site / "relu")
    put(tmp_path, {"no.zip": "1"})
    monkeypatch.setenv("PYTHONPATH", "links:absent/x:no.zip:alias/")
    assert shadows() == []


def test_zips_and_relative_entries(tmp_path, site, monkeypatch):
    archive(tmp_path, {"solo.py": "1", "lib/relu/__init__.py": "1"}, "a.zip")
    put(tmp_path, {"ns.py": "1"})
    monkeypatch.setenv("PYTHONPATH", "a.zip:a.zip/lib:")
    assert shadows() == [
        f"{tmp_path}/{path}" for path in ("a.zip/lib/relu/__init__.py", "a.zip/solo.py", "ns.py")
    ]


def test_a_declared_namespace_hides_no_code(tmp_path, monkeypatch):
    install(tmp_path / "env", {"ns/__init__.py": EXTEND_PATH, "ns/a.py": b"1"})
    first = put(tmp_path / "first", {"ns/__init__.py": EXTEND_PATH, "ns/b.py": "1"})
    monkeypatch.setenv("PYTHONPATH", "first")
    assert shadows() == []
    put(first, {"ns/a.py": "2"})
    assert shadows() == [f"{first}/ns/a.py"]
    put(first, {"ns/__init__.py": EXTEND_PATH + b"import os\n"})
    assert shadows() == [f"{first}/ns/__init__.py"]


def test_the_source_of_an_editable_install(tmp_path, monkeypatch):
    url = json.dumps({"url": f"file://{tmp_path}/src", "dir_info": {"editable": True}}).encode()
    install(tmp_path / "env", {"relu/_core.so": b"1", f"{INFO}/direct_url.json": url})
    monkeypatch.setenv("PYTHONPATH", str(put(tmp_path / "src", {"relu/__init__.py": "1"})))
    assert "shadowed" not in [finding.cause for finding in kernelsum.verify(env="env").findings]


def test_the_working_folder(tmp_path, site, monkeypatch):
    put(tmp_path, {"relu/__init__.py": "1", "solo.py": "1"})
    report = kernelsum.verify(env="env", pin=pin_of(site))
    assert report.ok and found(report, "warning") == [f"uncovered {tmp_path}/relu/__init__.py"]
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    assert shadows() == []
    monkeypatch.delenv("PYTHONSAFEPATH")
    monkeypatch.setenv("PYTHONPATH", ".")
    assert len(found(kernelsum.verify(env="env", pin=pin_of(site)))) == 2


def test_the_user_site_counts_where_python_uses_it(tmp_path, site, monkeypatch):
    user_site = put(tmp_path / USER_SITE, {"solo.py": "1", "ns.py": "1"})
    put(tmp_path / USER_SITE.replace("3.12", "3.11"), {"relu.py": "1"})
    assert shadows() == []
    put(tmp_path, {"env/pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = true\n"})
    assert shadows() == [f"{user_site}/ns.py"]
    (tmp_path / "env/pyvenv.cfg").unlink()
    assert shadows() == [f"{user_site}/ns.py", f"{user_site}/solo.py"]
    monkeypatch.setenv("PYTHONNOUSERSITE", "1")
    assert shadows() == []


@pytest.mark.parametrize("dist", [None, "relu"])
def test_against_a_baseline(tmp_path, site, monkeypatch, dist):
    assert kernelsum.verify(env="env", save_baseline="env.sums").ok
    monkeypatch.setenv("PYTHONPATH", str(put(tmp_path / "first", {"solo.py": "1"})))
    assert shadows(manifest="env.sums", dist=dist) == [f"{tmp_path}/first/solo.py"]


def test_the_command_only_warns_of_its_own_path(tmp_path):
    site = install(tmp_path / "env", {"solo.py": b"1"})
    first = put(tmp_path / "first", {"solo.py": "1"})
    command = [sys.executable, "-B", "-m", "kernelsum", "verify", "--dist", "relu"]
    printed = subprocess.check_output(command, env=clean_environment(PYTHONPATH=f"{first}:{site}"), text=True)
    assert "warning: 1 uncovered (shadowed)" in printed


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, [f"/root/{USER_SITE}/ns.py"]),
        ({"User": "app:app"}, [f"/home/app/{USER_SITE}/ns.py"]),
        ({"User": "7", "Env": ["PYTHONPATH=/opt/link"]}, ["/opt/x/solo.py"]),
        ({"User": "7", "WorkingDir": "/opt", "Env": ["PYTHONPATH=x"]}, ["/opt/relu.py", "/opt/x/solo.py"]),
    ],
)
def test_an_image_has_its_own_path(tmp_path, site, monkeypatch, config, expected):
    files = {
        f"usr/{path.relative_to(tmp_path / 'env')}": path.read_bytes()
        for path in site.rglob("*")
        if path.is_file()
    }
    files |= {"opt/x/solo.py": b"", "opt/relu.py": b"1", "opt/link": archives.symlink("/opt/x")}
    files |= {f"{home}/{USER_SITE}/ns.py": b"1" for home in ("root", "home/app")}
    files["etc/passwd"] = b"app:x:1000:1000::/home/app:/bin/sh\n"
    put(tmp_path / "image", archives.image([files], config=config))
    monkeypatch.setenv("PYTHONPATH", str(put(tmp_path / "host", {"relu.py": "1"})))
    assert shadows(image="image", env="/usr") == expected
    anchored = kernelsum.verify(image="image", env="/usr", dist="relu", pin=pin_of(site))
    assert found(anchored) == [f"unlisted {expected[-1]}"]
