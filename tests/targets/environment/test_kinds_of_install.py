"""Installs that are not pip's usual one, and wheels with unusual members."""

import cProfile
import json
import subprocess
import sys
import zipfile

import pytest

import kernelsum
from tests.builders import INFO, archive, compiled, distribution, errors, found, in_hex, install, only, put
from tests.targets.environment.test_locked import DECLARED, WHEEL, locked
from tests.targets.environment.test_records import conda_package
from tests.targets.environment.test_use import pin_of

EGG = "old-2.0-py3.12.egg-info"
EDITABLE = {"app-1.0.dist-info/direct_url.json": b'{"dir_info": {"editable": true}}'}
PLACEHOLDER = ("/build/_h_env" + "_placehold" * 30)[:255]


@pytest.mark.parametrize(
    "listing",
    [
        {"top_level.txt": "old\r\nsolo\r\nns\r\n"},
        {"installed-files.txt": "../old/__init__.py\n../solo.py\n../ns/old/a.py\nPKG-INFO\n"},
    ],
)
def test_an_egg_infos_files_are_one_finding(tmp_path, listing):
    site = install(tmp_path, {"ns/relu/a.py": b"1"})
    put(put(site / EGG, {"PKG-INFO": "1", **listing}).parent, {"old/__init__.py": "1", "solo.py": "1"})
    compiled(put(site, {"ns/old/a.py": "X = 1"}) / "ns/old/a.py")
    report = kernelsum.verify(env=tmp_path)
    assert (found(report), found(report, "warning")) == ([], [f"uncovered {EGG}"])
    assert errors(env=tmp_path, pin=pin_of(site)) == [f"unverified {EGG}"]


@pytest.mark.parametrize(
    "path",
    ["start.pth", "sitecustomize.py", "relu/new.py", "relu/new/a.py", "solo/__init__.py", "solo.so", "ns.py"],
)
def test_an_egg_info_hides_nothing_that_runs_as_something_else(tmp_path, path):
    site = install(tmp_path, {"relu/__init__.py": b"1", "solo.py": b"1", "ns/relu/a.py": b"1"})
    put(site, {path: "1", f"{EGG}/installed-files.txt": f"../{path}\n"})
    assert errors(env=tmp_path) == [f"unlisted {path}"]


def test_an_egg_infos_scripts(tmp_path):
    names = ["../../../bin/tool", "../../../bin/re.py", "../../../bin/relu.py", "../../../share/old.txt"]
    listing = "".join(f"../{name}\n" for name in names)
    put(install(tmp_path), {**dict.fromkeys(names, "1"), f"{EGG}/installed-files.txt": listing})
    expected = [f"uncovered {path}" for path in (names[1], names[2], EGG)]
    assert found(kernelsum.verify(env=tmp_path), "warning") == expected


def test_an_editable_install_has_its_cause_in_every_kind_of_run(tmp_path):
    options = locked(tmp_path)
    pins = [pin_of(install(tmp_path / "env"))]
    site = install(tmp_path / "env", EDITABLE, "app")
    pins.append(in_hex((site / "app-1.0.dist-info/RECORD").read_bytes()))
    for more in ({}, {"dist": "app"}, {"pin": pins}, {"wheels": options["wheels"]}):
        assert [finding.cause for finding in kernelsum.verify(env=site, **more).findings] == ["editable"]
        assert kernelsum.verify(env=site, **more, allow="editable", strict=True).ok
    assert errors(**options, allow="editable") == ["unlocked app-1.0.dist-info"]


def test_an_egg_link_is_an_editable_install(tmp_path):
    put(install(tmp_path), {"app.egg-link": "/src/app\n."})
    assert [finding.cause for finding in kernelsum.verify(env=tmp_path).findings] == ["editable"]


def test_an_environment_without_records_is_pointed_to_its_wheels(tmp_path, cli):
    options = locked(tmp_path, DECLARED)
    (install(tmp_path / "env", DECLARED) / INFO / "RECORD").unlink()
    put(
        options["env"], {f"lib/python3.12/site-packages/{INFO}/INSTALLER": "https://example.org/rules_python"}
    )
    assert "only --wheels can check" in cli("verify", "--env", options["env"]).out
    assert errors(env=options["env"], wheels=options["wheels"]) == []
    put(tmp_path / "env", {"bin/relu": "1"})
    assert errors(**options, dist="relu", allow=f"unverified:{INFO}/RECORD") == ["modified ../../../bin/relu"]


def test_debians_headers_lie_outside_its_local_prefix(tmp_path):
    header = "../../../../include/python3.12/relu/relu.h"
    site = tmp_path / "usr/local/lib/python3.12/dist-packages"
    site.mkdir(parents=True)
    put(site, distribution({header: b"1"}))
    wheel = archive(tmp_path, distribution({"relu-1.0.data/headers/relu.h": b"1"}))
    assert errors(env=site) == errors(env=site, dist="relu", manifest=wheel) == errors(image=tmp_path) == []
    assert errors(env=put(site, {header: "2"})) == [f"modified {header}"]
    assert errors(env=put(site, distribution({"../../../../bin/sh": b"1"}))) == [
        "unsafe-path ../../../../bin/sh"
    ]


def test_many_headers_take_linear_work(tmp_path):
    calls = []
    # The first run pays for the imports.
    for count in (1, 100, 400):
        names = [f"{number}.h" for number in range(count)] + ["relu/0.h"]
        wheels = tmp_path / str(count)
        wheels.mkdir()
        archive(wheels, distribution({f"relu-1.0.data/headers/{name}": name.encode() for name in names}))
        headers = {f"../../../include/site/python3.12/relu/{name}": name.encode() for name in names}
        install(wheels / "env", headers)
        with cProfile.Profile() as profile:
            assert kernelsum.verify(env=wheels / "env", wheels=wheels, jobs=1, strict=True).ok
        calls.append(sum(function.callcount for function in profile.getstats()))
    assert calls[2] < 4.4 * calls[1]


def test_an_installer_writes_its_own_record_whatever_the_mode_in_the_wheel(tmp_path):
    members = []
    for name, data in distribution({}).items():
        members.append((zipfile.ZipInfo(name), data))
        members[-1][0].external_attr = 0o100755 << 16
    archive(tmp_path, members)
    assert kernelsum.verify(env=install(tmp_path / "env", {}), wheels=tmp_path, strict=True).ok


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports the peak in this way")
@pytest.mark.parametrize(("count", "megabytes", "status"), [(20, 12, 0), (1, 200, 1)])
def test_large_scripts_are_never_all_in_memory(tmp_path, count, megabytes, status):
    body = b"#" * (megabytes << 20)
    script = b"#!python\n" + body
    options = locked(tmp_path, {f"relu-1.0.data/scripts/s{number}": script for number in range(count)})
    installed = f"#!{tmp_path}/env/bin/python\n".encode() + body[: 12 << 20]
    install(tmp_path / "env", {f"../../../bin/s{number}": installed for number in range(count)})
    words = [f"--{name}={value}" for name, value in options.items()]
    capped = 'ulimit -d 200000; exec "$0" -m kernelsum verify --jobs 1 "$@"'
    done = subprocess.run(["sh", "-c", capped, sys.executable, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, "")
    assert not status or "16 MiB" in done.stdout


def test_the_scripts_of_a_refused_wheel_are_not_read(tmp_path):
    options = locked(tmp_path)
    install(tmp_path / "env")
    archive(
        tmp_path / "wheels", distribution({"relu-1.0.data/scripts/s": b"#!python\n" + bytes(17 << 20)}), WHEEL
    )
    assert "MiB" not in only(kernelsum.verify(**options), "untrusted").message


def moved_environment(prefix, placeholder=PLACEHOLDER):
    """Lay out a text file, a script, a binary and a link as conda-unpack leaves them."""
    padding = "\0" * (len(placeholder) - len(str(prefix)))
    files = {
        "lib/z.pc": (f"prefix={placeholder}\n", f"prefix={prefix}\n"),
        "bin/tool": (f"#!{placeholder}/bin/python3\n1\n", "#!/usr/bin/env python3\n1\n"),
        "lib/libz": (f"\0{placeholder}/etc\0end", f"\0{prefix}/etc{padding}\0end"),
    }
    rows = [{"_path": "lib/link", "path_type": "softlink", "sha256_in_prefix": in_hex(b"lib/libz")}]
    for name, (packaged, unpacked) in files.items():
        put(prefix, {name: unpacked})
        rows.append(
            {"_path": name, "sha256": in_hex(packaged.encode()), "sha256_in_prefix": in_hex(name.encode())}
        )
    (prefix / "lib/link").symlink_to("libz")
    rows.append({"_path": "lib/plain", "sha256": in_hex(b"1")})
    conda_package(put(prefix, {"lib/plain": "1"}), "z", {}, rows)
    listing = "".join(f"{(name, placeholder, 'text')!r},\n" for name in files if name != "bin/tool")
    return put(prefix, {"bin/conda-unpack": listing})


def test_a_moved_conda_environment(tmp_path):
    env = moved_environment(tmp_path / "env")
    assert errors(env=env) == []
    put(env, {"lib/z.pc": f"prefix={env}/other\n", "lib/plain": "2"})
    assert errors(env=env) == ["modified lib/plain", "modified lib/z.pc"]
    put(env, {"lib/plain": "1"})
    report = kernelsum.verify(env=env.rename(tmp_path / "again"))
    assert found(report) == ["modified ."] and "was moved" in only(report, "modified").message


def test_only_condas_own_placeholders_explain_a_change(tmp_path):
    env = moved_environment(tmp_path / "env", "/check_the_password()" * 12)
    assert errors(env=env) == ["modified ."]
    record = json.loads((env / "conda-meta/z-1.0-0.json").read_text())
    for row in record["paths_data"]["paths"]:
        row["prefix_placeholder"] = "/check_the_password()" * 12
    assert errors(env=put(env, {"conda-meta/z-1.0-0.json": json.dumps(record)})) == []
