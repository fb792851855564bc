"""Environments against their wheels and locks."""

import os
import shutil
import sys
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelsum
from tests import archives
from tests.builders import (
    INFO,
    archive,
    distribution,
    errors,
    in_hex,
    install,
    listed_folder,
    only,
    put,
    record_text,
    under,
)
from tests.real.test_installers import MEMBERS
from tests.real.tools import run
from tests.targets.environment.test_records import conda_package

WHEEL = "relu-1.0-py3-none-any.whl"
BODY = "import sys\nfrom relu import main\nif __name__ == '__main__':\n    sys.exit(main())\n"
LAUNCHER = f"#!ENV/bin/python\n{BODY}"
DECLARED = {f"{INFO}/entry_points.txt": b"[console_scripts]\nrelu = relu:main\n"}


def launcher_in(env, text=LAUNCHER):
    return text.replace("ENV", str(env)).encode()


def locked(folder, files=None, extra="", name=WHEEL):
    (folder / "wheels").mkdir(exist_ok=True)
    wheel = archive(folder / "wheels", distribution(files), name)
    put(folder, {"lock.txt": f"relu==1.0 --hash=sha256:{in_hex(wheel.read_bytes())}\n{extra}"})
    return {"env": folder / "env", "lock": folder / "lock.txt", "wheels": folder / "wheels"}


@pytest.fixture(scope="module")
def by_pip(tmp_path_factory):
    options = locked(folder := tmp_path_factory.mktemp("locked"), MEMBERS)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "env/bin/python",
        "install",
        "--no-index",
        folder / "wheels" / WHEEL,
    )
    assert kernelsum.verify(**options, strict=True).ok
    return options


@settings(max_examples=150)
@given(st.integers(0, 1000), st.integers(0, 10_000), st.sampled_from(["flip", "append", "delete", "add"]))
def test_any_one_change_fails_a_locked_run_even_with_the_record_rewritten(
    by_pip, tmp_path_factory, pick, at, change
):
    env = shutil.copytree(by_pip["env"], tmp_path_factory.mktemp("copy") / "env", symlinks=True)
    for script in env.glob("bin/relu*"):
        script.write_bytes(script.read_bytes().replace(bytes(by_pip["env"]), bytes(env)))
    site = next(env.glob("lib/*/site-packages"))
    # The installer's own notes have no digest anywhere, and caches are Python's to rewrite.
    notes = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json")

    def files():
        paths = (path for path in (*site.rglob("*"), *env.glob("bin/relu*")) if path.is_file())
        return sorted(path for path in paths if path.name not in notes and path.suffix != ".pyc")

    path = files()[pick % len(files())]
    data = path.read_bytes()
    # A first line may name the environment's Python in several ways.
    start = data.index(b"\n") if data.startswith(b"#!") else 0
    at = start + at % (len(data) - start)
    if change == "delete":
        path.unlink()
    elif change == "add":
        path.with_name(f"{path.name}.pth").write_bytes(b"import os")
    else:
        path.write_bytes(
            data + b"#\n" if change == "append" else data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        )
    rows = {os.path.relpath(path, site): path.read_bytes() for path in files()}
    put(site, {f"{INFO}/RECORD": record_text(rows)})
    assert not kernelsum.verify(**{**by_pip, "env": env}, bytecode="skip").ok


@pytest.mark.parametrize(
    "text",
    [
        LAUNCHER.replace("from relu", "from os"),
        LAUNCHER.replace("main())", "other())"),
        LAUNCHER.replace("import sys\n", "import sys\rimport os\n"),
        LAUNCHER.replace("python\n", "python -mhttp.server\n"),
        LAUNCHER.replace("python\n", "python \rimport os\n"),
        LAUNCHER.replace("/bin/python", "/coding:utf-7/python"),
        LAUNCHER.replace("from relu import main\n", ""),
        f"{LAUNCHER}# anything\n",
    ],
)
def test_a_launcher_may_only_call_its_entry_point(tmp_path, text):
    options = locked(tmp_path, DECLARED)
    install(tmp_path / "env", {**DECLARED, "../../../bin/relu": launcher_in(tmp_path / "env")})
    assert kernelsum.verify(**options, strict=True).ok
    install(tmp_path / "env", {**DECLARED, "../../../bin/relu": launcher_in(tmp_path / "env", text)})
    assert errors(**options) == ["modified ../../../bin/relu"]


def test_a_windows_launcher_cannot_be_checked(tmp_path):
    options = locked(tmp_path, DECLARED)
    put(tmp_path / "env/Lib/site-packages", distribution({**DECLARED, "../../Scripts/relu.exe": b"MZ"}))
    put(tmp_path / "env", {"pyvenv.cfg": "home = C:\\Python312\r\n", "Scripts/python.exe": "MZ"})
    assert errors(env=options["env"], wheels=options["wheels"]) == []
    assert errors(**options) == ["unverified ../../Scripts/relu.exe"]


@pytest.mark.parametrize("name", ["INSTALLER", "REQUESTED", "direct_url.json"])
def test_an_installers_notes_cannot_hold_code(tmp_path, name):
    put(install(tmp_path / "env"), {f"{INFO}/{name}": "import os\nos.system('id')\n"})
    assert errors(**locked(tmp_path)) == [f"unlisted {INFO}/{name}"]


def test_an_installed_row_that_contradicts_the_wheel(tmp_path):
    put(install(tmp_path / "env", {"a": b"2"}), {"a": "1"})
    assert "installed RECORD" in only(kernelsum.verify(**locked(tmp_path, {"a": b"1"})), "modified").message


def test_the_installed_record_must_be_there_and_parse(tmp_path):
    site, options = install(tmp_path / "env"), locked(tmp_path)
    put(site, {f"{INFO}/RECORD": "junk"})
    assert errors(**options) == [f"malformed {INFO}/RECORD"]
    (site / INFO / "RECORD").unlink()
    assert errors(**options) == [f"unverified {INFO}/RECORD"]


@pytest.mark.parametrize("name", ["renamed.whl", "other-9-py3-none-any.whl"])
def test_a_wheel_is_matched_by_its_hash_not_its_name(tmp_path, name):
    install(tmp_path / "env")
    options = locked(tmp_path, name=name)
    archive(tmp_path / "wheels", distribution({"other": b"1"}))
    assert kernelsum.verify(**options, strict=True).ok


def test_the_wheel_of_another_platform_or_build_is_passed_over(tmp_path):
    install(tmp_path / "env")
    members = {
        name: data.replace(b"py3-none-any", b"cp312-none-win32") for name, data in distribution().items()
    }
    options = locked(tmp_path)
    archive(tmp_path / "wheels", members, "relu-1.0-cp312-none-win32.whl")
    archive(tmp_path / "wheels", distribution({"other": b"1"}), "relu-1.0-0-py3-none-any.whl")
    assert errors(env=options["env"], wheels=options["wheels"]) == []
    for name in (WHEEL, "relu-1.0-0-py3-none-any.whl"):
        (tmp_path / "wheels" / name).unlink()
    assert errors(**options) == [f"unverified {INFO}"]


def test_a_wheel_that_does_not_open(tmp_path):
    install(tmp_path / "env")
    os.truncate((options := locked(tmp_path))["wheels"] / WHEEL, 100)
    assert errors(**options) == [f"untrusted {INFO}"]
    assert errors(env=options["env"], wheels=options["wheels"]) == [f"unverified {INFO}"]
    with pytest.raises(kernelsum.UsageError, match="not a folder"):
        kernelsum.verify(env=options["env"], wheels=tmp_path / "absent")


def test_what_no_lock_can_hold_is_one_finding_that_can_be_waived(tmp_path):
    install(tmp_path / "env")
    install(
        tmp_path / "env", {"app-1.0.dist-info/direct_url.json": b'{"dir_info": {"editable": true}}'}, "app"
    )
    conda_package(tmp_path / "env", "z", {"lib/libz": b"1"})
    options = locked(tmp_path, extra="app==1.0\n")
    assert errors(**options) == ["unlocked ../../../conda-meta/z-1.0-0.json", "unlocked app-1.0.dist-info"]
    assert errors(**options, allow="unlocked") == errors(**options, dist="relu") == []


def test_another_version_is_one_finding_and_an_absent_package_is_missing(tmp_path):
    old = {
        name.replace("1.0", "0.9"): data.replace(b"relu-1.0", b"relu-0.9")
        for name, data in distribution().items()
    }
    put(tmp_path / "env/lib/python3.12/site-packages", old)
    options = locked(tmp_path, extra=f"gelu==2 --hash=sha256:{in_hex(b'')}\n")
    assert errors(**options) == ["missing gelu-2.dist-info", "unlocked relu-0.9.dist-info"]
    against = {"env": options["env"], "dist": "relu", "manifest": options["wheels"] / WHEEL}
    assert [item.cause for item in kernelsum.verify(**against).findings] == ["other-version"]
    assert errors(**options, allow=["other-version", "missing"]) == []
    with pytest.raises(kernelsum.UsageError, match="--wheels"):
        kernelsum.verify(env=options["env"], lock=options["lock"])


def test_a_lost_execute_bit_is_reported_after_changed_bytes(tmp_path):
    tool = zipfile.ZipInfo("ptxas")
    tool.external_attr = 0o100755 << 16
    archive(
        tmp_path,
        [(tool if name == "ptxas" else name, data) for name, data in distribution({"ptxas": b"1"}).items()],
    )
    site = install(tmp_path / "env", {"ptxas": b"1"})
    assert errors(env=site, wheels=tmp_path, allow="not-executable") == []
    put(site, {"ptxas": "2"})
    assert only(kernelsum.verify(env=site, wheels=tmp_path), "modified").cause is None


def test_a_list_beside_locked_wheels_vouches_for_nothing(tmp_path):
    options = locked(tmp_path)
    wheels = {WHEEL: (tmp_path / "wheels" / WHEEL).read_bytes()}
    assert errors(listed_folder(tmp_path / "wheels", wheels), lock=options["lock"]) == []
    other = {"gelu-1.0-py3-none-any.whl": archives.zipped(distribution(name="gelu"))}
    assert errors(listed_folder(tmp_path / "wheels", wheels | other), lock=options["lock"]) == ["untrusted ."]
    listed_folder(tmp_path / "w2", wheels | {"setup.py": b"1"})
    assert errors(tmp_path / "w2", lock=options["lock"]) == ["untrusted checksums.txt"]


def test_a_lock_in_an_image_and_in_the_plugin(pytester):
    locked(pytester.path)
    changed = distribution({"relu/relu.so": b"1"})
    put(pytester.path / "oci", archives.image([under("usr/lib/python3.12/site-packages", changed)]))
    assert "modified relu/relu.so" in errors(image="oci", lock="lock.txt", wheels="wheels")
    pytester.makepyprojecttoml('[tool.kernelsum]\nenv = "env"\nlock = "lock.txt"\nwheels = "wheels"\n')
    install(pytester.path / "env")
    pytester.runpytest("--kernelsum-config=pyproject.toml").assert_outcomes(passed=1)
    install(pytester.path / "env", {"relu/relu.so": b"1"})
    pytester.runpytest("--kernelsum=env").assert_outcomes(failed=1)
