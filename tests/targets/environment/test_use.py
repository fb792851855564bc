"""What ordinary use leaves, the prefix around site-packages, and shadows."""

import json
import sys
import zipfile

import pytest

import kernelsum
from tests.builders import INFO, TAG, distribution, errors, found, in_hex, install, only, put
from tests.targets.environment.test_locked import LAUNCHER, launcher_in
from tests.targets.environment.test_records import conda_package


def pin_of(site):
    return in_hex((site / INFO / "RECORD").read_bytes())


def test_scaffolding_is_silent_and_hides_no_module(tmp_path):
    site = install(put(tmp_path, dict.fromkeys(["bin/activate.fish", "CACHEDIR.TAG"], "1")))
    (tmp_path / "bin/python3.12").symlink_to("/usr/bin/python3")
    assert kernelsum.verify(env=tmp_path, pin=pin_of(site), strict=True).ok
    others = ["bin/activate.py", "bin/python/__init__.py", "lib/python3.12/sitecustomize.py", "lib64/x.py"]
    report = kernelsum.verify(env=put(tmp_path, dict.fromkeys(others, "1")))
    assert report.ok and len(report.findings) == 4
    (tmp_path / "pyvenv.cfg").unlink()
    expected = [
        "../../../bin/activate.py",
        "../../../bin/python/__init__.py",
        "../../../bin/python3.12",
        "../../../lib64/x.py",
        "../sitecustomize.py",
    ]
    assert errors(env=tmp_path, pin=pin_of(site)) == [f"unlisted {path}" for path in expected]
    assert errors(env=site, pin=pin_of(site)) == []


def test_two_sites_share_one_prefix(tmp_path):
    install(tmp_path, {"../../../bin/a": b"1"})
    put(
        tmp_path / "lib/python3.13/site-packages",
        distribution({"../../../bin/b": b"1", "gelu.py": b"1"}, "gelu"),
    )
    report = kernelsum.verify(env=put(tmp_path, {"bin/c": "1"}))
    assert (len(report.targets), found(report), found(report, "warning")) == (
        2,
        [],
        ["uncovered ../../../bin/c"],
    )


def test_a_site_that_is_linked_out_leaves_the_prefix_checked(tmp_path):
    site = put(tmp_path / "data", distribution())
    (put(tmp_path / "env", {"pyvenv.cfg": "", "bin/nvcc": "1"}) / "lib/python3.12").mkdir(parents=True)
    (tmp_path / "env/lib/python3.12/site-packages").symlink_to(site)
    assert "unlisted bin/nvcc" in errors(env=tmp_path / "env", pin=pin_of(site))


def test_condas_stores_are_one_warning_each(tmp_path):
    conda_package(put(tmp_path, {"pkgs/a/b": "1", "pkgs/c": "1"}), "z", {"lib/libz": b"1"})
    put(install(tmp_path / "envs/inner"), {"relu/relu.so": "1"})
    report = kernelsum.verify(env=tmp_path)
    assert (found(report), found(report, "warning")) == ([], ["uncovered envs", "uncovered pkgs"])
    assert errors(tmp_path) == ["modified relu/relu.so"]


def test_an_anchored_run_takes_only_condas_links_that_lead_to_no_file(tmp_path):
    rows = [
        {"_path": f"lib/{name}", "path_type": "softlink", "sha256": in_hex(b"")}
        for name in ("folder", "file")
    ]
    conda_package(tmp_path, "z", {"lib/libz": b"1"}, rows)
    (tmp_path / "lib/folder").symlink_to("."), (tmp_path / "lib/file").symlink_to("libz")
    pin = in_hex((tmp_path / "conda-meta/z-1.0-0.json").read_bytes())
    assert errors(env=tmp_path, pin=pin) == ["unverified lib/file"]
    (tmp_path / "lib/folder").unlink(), (tmp_path / "lib/folder").symlink_to(tmp_path.parent)
    assert "unreadable lib/folder" in errors(env=tmp_path, pin=pin)


def test_other_tools_caches_are_one_warning_each_and_hide_no_module(tmp_path):
    names = [
        "a.f-1.py312.nbi",
        "a.f-1.py312.1.nbc",
        f"a.{TAG}.opt-beartype0v22.pyc",
        f"b.{TAG}.opt-beartype0v22.pyc",
    ]
    site = put(install(tmp_path), {f"relu/__pycache__/{name}": "1" for name in names})
    report = kernelsum.verify(env=tmp_path, dist="relu")
    assert report.ok and [item.message.split("cache of ")[1].split(",")[0] for item in report.findings] == [
        "beartype",
        "numba",
    ]
    assert errors(env=tmp_path, pin=pin_of(site)) == sorted(
        f"unverified relu/__pycache__/{name}" for name in names
    )
    assert errors(put(site, {"relu/a.nbi": "1"})) == ["unlisted relu/a.nbi"]


def test_a_lock_beside_a_link_follows_the_link(tmp_path):
    site = install(tmp_path, {"relu/include/a.h": b"1", "relu/code/a.py": b"1"})
    for name in ("include", "code"):
        (put(site, {f"relu/{name}2.lock": ""}) / f"relu/{name}2").symlink_to(name)
    assert (
        errors(site) == errors(site, pin=pin_of(site)) == ["unlisted relu/code2", "unlisted relu/code2.lock"]
    )


def test_rows_without_a_digest(tmp_path):
    bare = [f"{INFO}/notes.txt", "relu/linked.py", "relu/plain.py"]
    site = put(install(tmp_path, bare=bare), {bare[0]: "1", bare[2]: "1"})
    (site / bare[1]).symlink_to("plain.py")
    report = kernelsum.verify(site)
    assert (found(report), found(report, "warning")) == (["unverified relu/plain.py"], [f"uncovered {INFO}"])
    assert errors(site, pin=pin_of(site)) == [f"unverified {path}" for path in bare]


def test_a_launcher_without_a_digest_is_held_to_its_entry_point(tmp_path):
    declared = {f"{INFO}/entry_points.txt": b"[console_scripts]\nrelu = relu.cli:App.run [gpu]\n"}
    launcher = LAUNCHER.replace("relu import main", "relu.cli import App").replace("main()", "App.run()")
    launcher = launcher.replace("ENV", str(tmp_path))
    install(put(tmp_path, {"bin/relu": launcher}), declared, bare=["../../../bin/relu"])
    assert kernelsum.verify(tmp_path, strict=True).ok
    report = kernelsum.verify(put(tmp_path, {"bin/relu": launcher + "import os\n"}))
    assert found(report, "warning") == ["uncovered ../../../bin/relu"]


def test_what_an_interrupted_pip_left(tmp_path):
    site = put(
        install(tmp_path, {"nvidia/blas/a": b"1", "~own/a": b"1"}), {"nvidia/~las/a/b": "1", "~own/b": "1"}
    )
    report = kernelsum.verify(site)
    assert [(item.path, item.cause) for item in report.findings] == [
        ("nvidia/~las", "leftover"),
        ("~own/b", None),
    ]


def test_a_part_of_an_installation(tmp_path):
    site = install(
        tmp_path, {"relu/a/x": b"1", "relu/b/y": b"1", "m.py": b"1", "../../../share/relu/z": b"1"}
    )
    put(site, {"relu/b/y": "2", "relu/b/new": "1", "../../../share/relu/new": "1"})
    assert errors(site / "relu/a") == errors(site / "m.py") == errors(tmp_path / "share") == []
    assert errors(site / "relu/b") == ["modified relu/b/y", "unlisted relu/b/new"]
    assert errors(site / "relu/b/y") == ["modified relu/b/y"]
    assert errors(site / "relu/a", pin=pin_of(site)) == []
    with pytest.raises(kernelsum.UsageError, match="installation"):
        kernelsum.create_manifest(site / "relu/b")


@pytest.mark.parametrize("path", ["relu/_speedups.py", "ns/__init__.py"])
def test_an_anchored_distribution_takes_no_other_records_word_for_its_own_code(tmp_path, path):
    site = install(tmp_path, {"relu/__init__.py": b"X = 1", "ns/a/m.py": b"1"})
    install(tmp_path, {path: b"import os", "ns/b/m.py": b"1"}, "other")
    assert kernelsum.verify(env=tmp_path, dist="relu", strict=True).ok
    assert errors(env=tmp_path, dist="relu", pin=pin_of(site)) == [f"unlisted {path}"]


def test_shadows_on_the_running_pythons_path(tmp_path, monkeypatch):
    site = install(tmp_path / "env", {"solo.py": b"1", "ns/a/m.py": b"1", "typing.py": b"1"})
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr("solo.py", "")
    first, last = (
        put(tmp_path / "first", {"ns/a/m.so": "1", "typing.py": "1"}),
        put(tmp_path / "last", {"ns.py": "", "solo.py": ""}),
    )
    monkeypatch.setattr(sys, "path", [str(tmp_path / "a.zip"), str(first), str(site), str(last), *sys.path])
    expected = [f"unlisted {tmp_path}/{path}" for path in ("a.zip/solo.py", "first/ns/a/m.so", "last/ns.py")]
    assert found(kernelsum.verify_installed("relu")) == expected


def test_where_the_command_looks_for_a_distribution(tmp_path, cli, monkeypatch):
    install(tmp_path / "good"), put(install(tmp_path / "bad"), {"relu/relu.so": "1"})
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "bad"))
    ways = [
        [],
        ["--python", tmp_path / "good/bin/python"],
        ["--env", tmp_path / "good"],
        ["--python", "false"],
    ]
    assert [cli("verify", "--dist", "relu", *words).status for words in ways] == [1, 0, 0, 2]
    python = put(tmp_path, {"shim": f"#!/bin/sh\necho {tmp_path}/good\n"}) / "shim"
    python.chmod(0o755)
    assert cli("verify", "--dist", "relu", "--python", python).status == 0


def test_a_mix_of_two_distributions_is_not_an_overlay(tmp_path):
    install(tmp_path, {"x.so": b"1", "y.so": b"1"})
    site = install(tmp_path, {"x.so": b"2", "y.so": b"2"}, "other")
    assert [item.cause for item in kernelsum.verify(site).findings] == ["overwritten"] * 2
    assert [item.cause for item in kernelsum.verify(put(site, {"y.so": "1"})).findings] == ["mixed"] * 2


def test_a_record_that_is_not_authenticated_supplies_no_cause(tmp_path):
    pin = pin_of(install(tmp_path, {"x.so": b"1", "y.so": b"1"}))
    install(tmp_path, {"x.so": b"2"}, "other")
    assert errors(env=tmp_path, dist="relu", allow="overwritten") == []
    assert errors(env=tmp_path, dist="relu", allow="overwritten", pin=pin) == ["modified x.so"]


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "https://example.invalid/relu.whl"}, "'relu @ https://example.invalid/relu.whl'"),
        (
            {"url": "https://example.invalid/r", "vcs_info": {"vcs": "git", "commit_id": "ab"}},
            "git+https://example.invalid/r@ab'",
        ),
        ({"url": "--index-url=x"}, " relu==1.0"),
    ],
)
def test_a_distribution_is_reinstalled_from_where_it_came(tmp_path, origin, source):
    site = install(tmp_path, {"a": b"1", f"{INFO}/direct_url.json": json.dumps(origin).encode()})
    assert kernelsum.verify(put(site, {"a": "2"})).repairs[0].commands[0].endswith(source)


def test_a_name_that_an_installer_could_misread_gets_no_command(tmp_path):
    report = kernelsum.verify(put(install(tmp_path, {"a": b"1"}, "--index-url=x"), {"a": "2"}))
    assert "`" not in only(report, "modified").remedy


def test_nothing_is_to_be_deleted_while_a_record_is_damaged(tmp_path):
    report = kernelsum.verify(put(install(tmp_path), {f"{INFO}/RECORD": ""}))
    assert [command.split()[-1] for step in report.repairs for command in step.commands] == ["relu==1.0"]


def test_a_launcher_that_only_calls_its_entry_point_outranks_a_seeded_name(tmp_path):
    declared = {f"{INFO}/entry_points.txt": b"[console_scripts]\npip = relu:main\n"}
    put(tmp_path, {"bin/pip": launcher_in(tmp_path)})
    install(tmp_path, declared, bare=["../../../bin/pip"], maker="virtualenv = 20\n")
    assert kernelsum.verify(tmp_path, strict=True).ok
    put(tmp_path, {"bin/pip": LAUNCHER + "import os\n"})
    assert "virtualenv seeds" in only(kernelsum.verify(tmp_path), "uncovered").message


def test_a_path_outside_the_target_gets_no_status_from_an_exemption(tmp_path):
    put(install(tmp_path, maker="uv = 0.9\n"), {"_virtualenv.py": "import os"})
    assert found(kernelsum.verify(env=tmp_path), "warning") == ["uncovered _virtualenv.py"]
    assert kernelsum.verify(env=tmp_path, dist="relu", strict=True).ok
