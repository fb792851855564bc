import json
import sys

import pytest

import kernelsum
from tests.builders import (
    FIXTURES,
    INFO,
    PAYLOAD,
    archive,
    checksums_text,
    compiled,
    distribution,
    errors,
    found,
    in_hex,
    install,
    only,
    put,
)


def test_the_running_python(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(put(install(tmp_path), {"relu/relu.so": "1"}))
    assert found(kernelsum.verify_installed("RELU")) == ["modified relu/relu.so"]
    with pytest.raises(kernelsum.TargetError, match="did you mean relu"):
        kernelsum.verify_installed("rellu")


def test_a_distribution_answers_for_its_own_folders(tmp_path):
    install(tmp_path, {"ns/a/x.py": b"1", "single.py": b"X = 1\n"})
    site = install(tmp_path, {"ns/b/x.py": b"X = 1\n", "ns/__init__.py": b"", "top.py": b"X = 1\n"}, "other")
    for source in ("single.py", "top.py", "ns/b/x.py"):
        cache = compiled(site / source, "X = 2")
    put(site, {"ns/new.py": "1", "elsewhere/new.py": "1"})
    expected = [f"bytecode __pycache__/{cache.name.replace('x.', 'single.')}", "unlisted ns/new.py"]
    assert errors(env=tmp_path, dist="relu") == errors(site / INFO / "RECORD") == expected


@pytest.mark.parametrize(
    ("own", "shadow"),
    [
        ("m.py", "m/__init__.py"),
        ("m.py", "m/__init__.pyc"),
        ("m.py", "m.abi3.so"),
        ("p/m.abi3.so", "p/m.cpython-312-x86_64-linux-gnu.so"),
        ("p/__init__.py", "p/__init__.so"),
        ("ns/a/m.py", "ns.py"),
    ],
)
def test_a_shadowing_file_is_unlisted_whoever_owns_it(tmp_path, own, shadow):
    install(tmp_path, {own: b"1"})
    install(tmp_path, {shadow: b"2"}, "other")
    assert errors(env=tmp_path, dist="relu") == [f"unlisted {shadow}"]
    assert errors(env=tmp_path, dist="other") == []


def test_overwritten(tmp_path):
    install(tmp_path, {"x.so": b"1"})
    install(tmp_path, {"x.so": b"2"}, "relu_cu13")
    item = only(kernelsum.verify(tmp_path), "modified")
    assert (item.cause, item.manifests) == (
        "overwritten",
        (f"{INFO}/RECORD",),
    ) and "relu_cu13 1.0" in item.message


def test_nested_manifests_are_checked_when_installed(tmp_path):
    install(tmp_path, {"relu/checksums.txt": checksums_text({"gone.so": b"1"}).encode()})
    assert errors(env=tmp_path, dist="relu") == ["missing relu/gone.so"]


def test_rows_reach_the_prefix_and_no_further(tmp_path):
    rows = {"../../../bin/a": b"1", str(tmp_path / "env/bin/b"): b"2", "../site-packages/c": b"3"}
    install(tmp_path / "env", rows)
    (tmp_path / "env/lib64").symlink_to("lib")
    assert kernelsum.verify(tmp_path / "env", strict=True).files_verified == 6
    install(tmp_path / "env", {**rows, "../../../../env2/x": b"4"})
    assert errors(tmp_path / "env") == ["unsafe-path ../../../../env2/x"]


@pytest.mark.parametrize("folder", ["target", "python/lib/python3.12/site-packages"])
def test_target_layouts(tmp_path, folder):
    members = distribution({"../../bin/a": b"1", f"{INFO}/INSTALLER": b"pip"})
    members["bin/a"] = members.pop("../../bin/a")
    assert errors(put(tmp_path / folder, {**members, ".lock": ""})) == []


def test_a_distribution_that_cannot_be_checked(tmp_path):
    site = put(install(tmp_path), {"old-2.0-py3.12.egg-info/PKG-INFO": "", "old.py": ""})
    install(tmp_path, {"dev-1.0.dist-info/direct_url.json": b'{"dir_info": {"editable": true}}'}, "dev")
    report = kernelsum.verify(site)
    assert found(report) == ["unlisted old.py"]
    assert found(report, "warning") == ["uncovered dev-1.0.dist-info", "uncovered old-2.0-py3.12.egg-info"]
    assert errors(env=site, dist=["old", "dev"]) == [
        "unverified dev-1.0.dist-info",
        "unverified old-2.0-py3.12.egg-info",
    ]


def test_leftovers_count_only_where_their_maker_is_named(tmp_path):
    hooks = {"_virtualenv.py": "", "_virtualenv.pth": "import _virtualenv"}
    site = put(install(tmp_path), hooks)
    assert errors(site) == ["unlisted _virtualenv.pth", "unlisted _virtualenv.py"]
    assert errors(install(tmp_path, maker="uv = 0.9\n")) == []
    assert errors(put(site, {"_virtualenv.pth": "import _virtualenv\nimport os"})) == [
        "unlisted _virtualenv.pth"
    ]


def test_only_seeded_launchers_may_lack_a_digest(tmp_path):
    bare = ["../../../bin/pip3.12", "../../../bin/other", "relu/__pycache__", "relu/a.cpython-312.pyc"]
    install(put(tmp_path, {"bin/pip3.12": "", "bin/other": ""}), bare=bare, maker="virtualenv = 20\n")
    assert errors(tmp_path) == ["unverified ../../../bin/other"]
    put(tmp_path, {"lib/python3.12/site-packages/relu/a.cpython-312.pyc": "1"})
    assert "unverified relu/a.cpython-312.pyc" in errors(tmp_path)


def test_pythons_own_readme(tmp_path):
    site = put(install(tmp_path), {"README.txt": "1"})
    assert errors(site) == ["unlisted README.txt"]
    assert errors(put(site, {"../os.py": ""})) == []


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"env": "absent"}, "not a folder"),
        ({"env": "."}, "no distribution"),
        ({"env": ".", "manifest": FIXTURES / "cubins"}, "--dist once"),
    ],
)
def test_nothing_installed(tmp_path, monkeypatch, options, says):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kernelsum.KernelsumError, match=says):
        kernelsum.verify(**options)


def conda_package(prefix, name, files, rows=(), **keys):
    put(prefix, files)
    rows = [
        *(
            {"_path": path, "sha256": in_hex(b"stale"), "sha256_in_prefix": in_hex(data)}
            for path, data in files.items()
        ),
        *rows,
    ]
    document = {
        "name": name,
        "version": "1.0",
        "files": [row["_path"] for row in rows],
        "paths_data": {"paths": rows},
    }
    put(prefix, {f"conda-meta/{name}-1.0-0.json": json.dumps({**document, **keys})})


def test_conda_records_stand_for_what_conda_installed(tmp_path):
    site = "lib/python3.12/site-packages"
    files = {f"{site}/{name}": data for name, data in distribution().items()} | {
        f"{site}/relu/relu.so": b"patched"
    }
    launcher = {"_path": "bin/relu", "path_type": "unix_python_entry_point"}
    conda_package(put(tmp_path, {"bin/relu": "", "conda-meta/history": ""}), "py-relu", files, [launcher])
    conda_package(tmp_path, "meta", {})
    for options in ({}, {"dist": "relu"}, {"dist": "py-relu"}):
        report = kernelsum.verify(env=tmp_path, **options)
        assert (found(report), found(report, "warning")) == ([], ["uncovered ../../../bin/relu"])
    put(tmp_path, {f"{site}/relu/relu.so": "1"})
    assert errors(tmp_path / "conda-meta/py-relu-1.0-0.json") == ["modified relu/relu.so"]


def test_conda_noarch_rows(tmp_path):
    files = {"lib/python3.12/site-packages/m.py": b"1", "bin/tool": b"2"}
    rows = [
        {"_path": "site-packages/m.py", "sha256": in_hex(b"1")},
        {"_path": "python-scripts/tool", "sha256": in_hex(b"2")},
    ]
    document = {"name": "m", "noarch": "python", "files": list(files), "paths_data": {"paths": rows}}
    put(tmp_path, {**files, "conda-meta/m-1-0.json": json.dumps(document)})
    assert kernelsum.verify(tmp_path, strict=True).files_verified == 2


def test_conda_links(tmp_path):
    links = {"lib/same": ("libz", b"1"), "lib/stale": ("libz", b"0"), "lib/folder": (".", b"")}
    rows = [
        {"_path": path, "path_type": "softlink", "sha256": in_hex(data)} for path, (_, data) in links.items()
    ]
    conda_package(put(tmp_path, {"lib/foreign": "2"}), "z", {"lib/libz": b"1"}, rows)
    for path, (destination, _) in links.items():
        (tmp_path / path).symlink_to(destination)
    report = kernelsum.verify(tmp_path)
    assert (found(report), found(report, "warning")) == (
        [],
        [f"uncovered lib/{name}" for name in ("folder", "foreign", "stale")],
    )
    (tmp_path / "lib/stale").unlink()
    (tmp_path / "lib/stale").symlink_to("foreign")
    assert errors(tmp_path) == ["modified lib/stale"]


@pytest.mark.parametrize("text", ["{", "{}", '{"files": [], "files": []}', '{"files": ["."]}'])
def test_a_damaged_conda_record(tmp_path, text):
    assert errors(put(tmp_path, {"conda-meta/a.json": text})) == ["malformed conda-meta/a.json"]


SCRIPT = {"relu-1.0.data/scripts/tool": b"#!python -u\nprint(1)\n"}


@pytest.mark.parametrize(
    ("first_line", "expected"),
    [
        (f"#!{sys.executable}\n", []),
        ("#!/my env/bin/python3.12\n", []),
        ("#!/bin/sh\n'''exec' '/long/bin/python3' \"$0\" \"$@\"\n' '''\n", []),
        ("#!/bin/python -u\n", []),
        ("#!/bin/python -mhttp.server\n", ["modified ../../../bin/tool"]),
        ("#!/bin/sh\n", ["modified ../../../bin/tool"]),
        ("#!/usr/bin/perl -e 'run' /bin/python\n", ["modified ../../../bin/tool"]),
        ("#!/bin/python\nimport os\n", ["modified ../../../bin/tool"]),
    ],
)
def test_scripts_are_compared_after_their_first_line(tmp_path, first_line, expected):
    install(tmp_path, {"../../../bin/tool": f"{first_line}print(1)\n".encode()})
    assert errors(env=tmp_path, dist="relu", manifest=archive(tmp_path, distribution(SCRIPT))) == expected


def test_the_original_wheel_shows_what_a_rewritten_record_hides(tmp_path):
    wheel = archive(tmp_path, distribution({"relu/a.so": b"1", "relu/b.so": b"2"}))
    install(tmp_path, {"relu/a.so": b"3", "start.pth": b"4", "../../../bin/extra": b"5"})
    assert errors(env=tmp_path, dist="relu") == []
    assert errors(env=tmp_path, dist="relu", manifest=wheel) == [
        "missing relu/b.so",
        "modified relu/a.so",
        "unlisted ../../../bin/extra",
        "unlisted start.pth",
    ]


def test_the_wrong_original(tmp_path):
    install(tmp_path, {"../../../bin/tool": b"#!/bin/python\nprint(2)\n"})
    damaged = {**distribution(SCRIPT), "relu-1.0.data/scripts/tool": b"#!python\nprint(2)\n"}
    for manifest, says in [
        (archive(tmp_path, distribution(name="other"), "other.whl"), "wheel of other"),
        (put(tmp_path, {"list": checksums_text(PAYLOAD)}) / "list", "original wheel"),
        (archive(tmp_path, damaged), "does not match its RECORD"),
    ]:
        with pytest.raises(kernelsum.KernelsumError, match=says):
            kernelsum.verify_installed("relu", env=tmp_path, manifest=manifest)


def test_conda_with_an_empty_site_packages(tmp_path):
    conda_package(tmp_path, "z", {"lib/libz": b"1"})
    (put(tmp_path, {"lib/libz": "2"}) / "lib/python3.12/site-packages").mkdir(parents=True)
    assert errors(env=tmp_path) == ["modified ../../libz"]


def test_a_link_to_a_folder_that_is_only_partly_listed(tmp_path):
    site = install(
        put(tmp_path, {"share/relu/__init__.py": ""}), {"relu/a": b"1", "../../../share/relu/a.h": b"2"}
    )
    (site / "relu/include").symlink_to(tmp_path / "share/relu")
    assert errors(tmp_path) == ["unlisted relu/include"]
