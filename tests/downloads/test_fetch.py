import json
import shlex
import signal
import subprocess
import sys

import pytest

import kernelsum
from kernelsum.downloads import places
from kernelsum.downloads.client import default_index
from tests import archives
from tests.builders import (
    INFO,
    archive,
    checksums_text,
    distribution,
    found,
    in_hex,
    only,
    put,
    under,
)
from tests.downloads.index import FORMATS, serving
from tests.downloads.project import ARM, INTEL, MAC, SDIST, WHEEL, members, statuses


@pytest.mark.parametrize("lock_format", FORMATS)
def test_only_the_installed_wheel_is_fetched_and_only_once(project, index, lock_format):
    index.files = {f"relu-1.0-{tag}.whl": project.wheel(tag) for tag in (INTEL, ARM, MAC)} | {
        SDIST: b"source"
    }
    project.install(ARM)
    project.lock(lock_format)
    options = {"index_url": f"{index.url}/simple"} if lock_format == "pdm" else {}
    assert statuses(project.fetch(**options)) == ["fetched"]
    asked = len(index.asked)
    assert statuses(project.fetch(**options)) == ["present"]
    assert len(index.asked) == asked and index.downloads == project.kept() == [f"relu-1.0-{ARM}.whl"]
    assert project.verify(strict=True).ok


@pytest.mark.parametrize("env", [None, "/env"])
def test_an_image_of_another_platform(project, index, env):
    index.files = {f"relu-1.0-{tag}.whl": project.wheel(tag) for tag in (INTEL, ARM, MAC)}
    project.install(MAC)
    project.lock("requirements")
    root = project.folder / "root"
    root.mkdir()
    (project.folder / "env").rename(root / "env")
    assert project.fetch(image=root, env=env).ok and index.downloads == [f"relu-1.0-{MAC}.whl"]
    assert project.verify(image=root, env=env).ok


def test_a_wheel_whose_name_has_other_tags_than_its_content(project, index):
    renamed = "relu-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"
    index.files = {renamed: project.wheel(INTEL), f"relu-1.0-{ARM}.whl": project.wheel(ARM)}
    project.install(INTEL)
    project.lock()
    assert statuses(project.fetch()) == ["fetched"] and index.downloads == [renamed]


@pytest.mark.parametrize("lock_format", ["uv", "requirements"])
def test_a_lock_with_wheels_only_for_other_platforms(project, index, lock_format):
    index.files = {f"relu-1.0-{MAC}.whl": project.wheel(MAC), SDIST: b"source"}
    project.install(INTEL)
    project.lock(lock_format)
    report = project.fetch()
    assert statuses(report) == ["no-wheel"] and INTEL in str(report) and not index.downloads
    assert not project.verify(allow="built-from-source").ok


@pytest.mark.parametrize("claims_hashes", [True, False])
@pytest.mark.parametrize("lock_format", ["requirements", "pipfile"])
def test_an_sdist_shows_what_a_hash_without_a_name_is(project, index, lock_format, claims_hashes):
    index.files = {SDIST: archives.tar({"setup.py": b""}, "gz")}
    index.claims_hashes = claims_hashes
    project.lock(lock_format)
    assert statuses(project.fetch()) == statuses(project.fetch()) == ["no-wheel"]
    assert index.downloads == [SDIST]
    assert only(project.verify(), "unlocked").cause == "built-from-source"


def test_a_wheel_that_is_named_like_an_sdist_shows_nothing(project, index):
    project.lock("requirements")
    put(project.wheels, {SDIST: index.files[WHEEL]})
    assert found(project.verify(allow="built-from-source")) == [f"unverified {INFO}"]


def test_the_printed_remedy_fetches_the_wheel(project, cli):
    project.lock()
    project.wheels.mkdir()
    (step,) = project.verify().repairs
    program, *words = shlex.split(step.commands[0])
    assert program == "kernelsum" and cli(*words).status == 0
    assert project.verify(strict=True).ok


def test_a_damaged_wheel_is_replaced_and_other_folders_are_searched(project, index, tmp_path):
    project.lock()
    put(tmp_path, {f"wheels/{WHEEL}": b"half", f"more/deep/{WHEEL}": index.files[WHEEL]})
    assert statuses(project.fetch(wheels=[project.wheels, tmp_path / "more"])) == ["present"]
    assert statuses(project.fetch()) == ["fetched"] and project.verify().ok


def test_a_build_with_the_name_of_the_locked_wheel_is_not_lost(project, index):
    project.lock()
    patched = distribution({"relu/__init__.py": b"patched", f"{INFO}/WHEEL": b"Tag: py3-none-any"})
    own_build = archive(put(project.wheels, {".gitignore": "*"}), patched).read_bytes()
    report = project.fetch()
    [kept] = project.wheels.glob(f"*/{WHEEL}")
    assert kept.read_bytes() == own_build and f"now in {kept.parent}" in str(report)
    assert (project.wheels / WHEEL).read_bytes() == index.files[WHEEL] and project.verify().ok
    assert statuses(project.fetch()) == ["present"]


def test_what_has_no_wheel_is_listed_and_dist_chooses(project, cli):
    project.lock()
    project.install(name="extra")
    run = cli("fetch", *project.words)
    assert run.status == 0 and "no wheel extra 1.0 is installed, and is not in the lock" in run.out
    assert "OK: 1 wheel fetched, 0 already there, 1 without a locked wheel" in run.out
    assert statuses(project.fetch(dist="RELU")) == ["present"]
    with pytest.raises(kernelsum.TargetError, match="absent is not installed"):
        project.fetch(dist="absent")


@pytest.mark.parametrize("fault", [500, 429, "cut"])
def test_a_fault_that_passes_is_tried_again(project, index, fault):
    project.lock()
    index.faults = [fault, fault]
    assert project.fetch().ok and project.kept() == [WHEEL]


@pytest.mark.parametrize(
    ("fault", "says"),
    [(500, "answered 500 Internal Server Error"), (404, "answered 404"), ("cut", "cut off its answer")],
)
def test_a_lasting_fault_is_named_and_leaves_no_file(project, index, cli, fault, says):
    project.lock()
    index.faults = [fault] * 20
    run = cli("fetch", "--quiet", *project.words)
    assert run.status == 1 and f"relu 1.0 could not be fetched: {index.url} {says}" in run.out
    assert project.kept() == []


@pytest.mark.parametrize("lock_format", ["uv", "requirements"])
def test_other_bytes_are_not_kept(project, index, public_index, lock_format):
    project.lock(lock_format)
    index.files = {WHEEL: project.wheel(ARM)}
    report = project.fetch()
    assert not report.ok and "not in the lock" in str(report)
    assert project.kept() == [] and not public_index.asked


def test_the_order_of_the_indexes(project, index, public_index, monkeypatch, tmp_path):
    def first_asked(**options):
        index.asked.clear()
        project.fetch(**options)
        (project.wheels / WHEEL).unlink()
        return index.asked[0].split("/")[1]

    public_index.files = index.files
    project.lock("pdm")
    assert project.fetch().ok and public_index.downloads == [WHEEL]
    (project.wheels / WHEEL).unlink()
    put(tmp_path, {"pip.conf": f"[global]\nindex-url = {index.url}/file/simple\n"})
    monkeypatch.setattr(places, "_pip_files", lambda: [tmp_path / "absent", tmp_path / "pip.conf"])
    assert first_asked() == "file"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/uv/simple")
    assert first_asked() == "uv"
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/pip/simple")
    assert first_asked() == "pip"
    assert first_asked(index_url=f"{index.url}/option/simple") == "option"
    project.lock("poetry", f"{index.url}/lock")
    assert first_asked(index_url=f"{index.url}/option/simple") == "lock"


def test_the_files_of_pip(monkeypatch, tmp_path):
    put(tmp_path, {"pip/pip.conf": "[download]\nretries = 7\n[global]\nretries = 6", "bad": "s3cret"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert "retries" not in places.read_pip_settings()
    monkeypatch.delenv("PIP_CONFIG_FILE")
    assert places.read_pip_settings()["retries"] == "7"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "bad"))
    with pytest.raises(kernelsum.UsageError, match=r"not a valid INI file$"):
        places.read_pip_settings()


@pytest.mark.parametrize("seconds", ["1500000000", "inf"])
def test_a_timeout_that_is_meant_as_none(project, monkeypatch, seconds):
    project.lock()
    monkeypatch.setenv("PIP_TIMEOUT", seconds)
    assert project.fetch().ok


def test_the_default_index_is_a_simple_index():
    assert default_index().startswith("https://") and default_index().endswith("/simple/")


def test_a_mirror_stands_in_for_a_host_that_is_down(project, index):
    with serving() as gone:
        project.lock(url=gone.url)
    assert f"{gone.url} cannot be reached" in str(project.fetch())
    assert project.fetch(index_url=f"{index.url}/simple").ok


@pytest.mark.parametrize("variable", ["PIP_PROXY", "HTTP_PROXY"])
def test_a_proxy(project, index, public_index, monkeypatch, variable):
    project.lock(url=public_index.url)
    monkeypatch.setenv(variable, index.url)
    assert project.fetch().ok and index.asked == [f"{public_index.url}/files/{WHEEL}"]


@pytest.mark.parametrize(
    "lock",
    [
        "./own/WHEEL --hash=sha256:HASH",
        "--no-index\n--find-links own\nrelu==1.0 --hash=sha256:HASH",
        "relu @ file:///${PROJECT_ROOT}/own/WHEEL#sha256=HASH",
        'version = 1\n[[package]]\nname = "relu"\nsource = {registry = "own"}\n'
        'wheels = [{path = "WHEEL", hash = "sha256:HASH"}]',
        'version = 1\n[[package]]\nname = "relu"\nsource = {path = "own/WHEEL"}\n'
        'wheels = [{filename = "WHEEL", hash = "sha256:HASH"}]',
        'lock-version = "1.0"\n[[packages]]\nname = "relu"\n'
        'archive = {path = "own/WHEEL", hashes = {sha256 = "HASH"}}',
    ],
)
def test_paths_start_at_the_lock(project, index, lock):
    text = lock.replace("WHEEL", WHEEL).replace("HASH", in_hex(index.files[WHEEL]))
    put(project.folder, {"lock": text, f"own/{WHEEL}": index.files[WHEEL]})
    assert statuses(project.fetch()) == ["fetched"] and project.verify().ok


@pytest.mark.parametrize("name", ["..%2F..%2Fout.whl", "%2Ftmp%2Fout.whl", "..", "a%00b", "x" * 400 + ".whl"])
def test_a_hostile_name_stays_in_the_folder(project, index, name):
    project.lock("pylock")
    text = (project.folder / "lock").read_text().replace("{url", f'{{name = "{name}", url')
    put(project.folder, {"lock": text})
    before = set(project.folder.iterdir())
    assert project.fetch().ok and project.kept() == [WHEEL]
    assert set(project.folder.iterdir()) - before == {project.wheels}


def test_no_address_comes_from_the_environment(project, index):
    project.lock("requirements")
    with serving() as planted:
        direct_url = json.dumps({"url": f"{planted.url}/files/{WHEEL}", "archive_info": {}})
        files = {f"lib/python3.12/site-packages/{INFO}/direct_url.json": direct_url}
        put(project.folder / "env", {**files, "pip.conf": f"[global]\nproxy = {planted.url}"})
        assert project.fetch().ok and not planted.asked


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_partial_file(project, index, number):
    project.install(name="gelu")
    index.files["gelu-1.0-py3-none-any.whl"] = project.wheel(name="gelu")
    hashes = "".join(
        f"{index.url}/files/{name}#sha256={in_hex(data)}\n" for name, data in index.files.items()
    )
    put(project.folder, {"lock": hashes})
    index.faults = ["hang", "hang"]
    command = [sys.executable, "-m", "kernelsum", "fetch", *project.words]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        while len(index.downloads) < 2 and process.poll() is None:
            index.is_closing.wait(0.01)
        assert index.is_hanging.wait(10) and len(project.kept()) == 2
        process.send_signal(number)
        assert process.wait(10) == 128 + number
    assert project.kept() == []


def test_one_configuration_serves_both_commands(project, index, cli, monkeypatch):
    project.lock("pdm")
    table = f'env = "env"\nlock = "lock"\nwheels = "wheels"\nstrict = true\nindex-url = "{index.url}/simple"'
    monkeypatch.chdir(put(project.folder, {"pyproject.toml": f"[tool.kernelsum]\n{table}"}))
    assert cli("fetch", "-q") == (0, "", "") and cli("verify").status == 0


def test_progress(project):
    project.lock()
    calls = []
    project.fetch(progress=lambda *call: calls.append(call))
    assert calls[-1] == ("fetching wheels", 1, 1)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"env": None}, "--env"),
        ({"lock": None}, "--lock"),
        ({"wheels": None}, "--wheels"),
        ({"pin": "a"}, "pin"),
    ],
)
def test_wrong_options(project, options, says):
    with pytest.raises(kernelsum.UsageError, match=says):
        project.fetch(**options)


@pytest.mark.parametrize("option", ["env", "image"])
def test_nothing_is_written_into_what_is_checked(project, option):
    with pytest.raises(kernelsum.UsageError, match=f"inside --{option}"):
        project.fetch(wheels=project.folder / "env/wheels", **{option: project.folder / "env"})


@pytest.mark.parametrize("library", ["unearth", "httpx2"])
def test_without_the_extra(project, cli, monkeypatch, library):
    monkeypatch.delitem(sys.modules, "kernelsum.downloads.client")
    monkeypatch.setitem(sys.modules, library, None)
    run = cli("fetch", *project.words)
    assert run.status == 2 and "kernelsum[fetch]" in run.err and not project.wheels.exists()


@pytest.mark.parametrize("lock_format", FORMATS)
@pytest.mark.parametrize("has_list", [False, True])
def test_a_locked_sdist_passes_among_the_wheels(project, index, lock_format, has_list):
    index.files[SDIST] = archives.tar({"setup.py": b""}, "gz")
    project.lock(lock_format)

    def verify_wheels(files):
        put(project.wheels, files)
        if has_list:
            put(project.wheels, {"SHA256SUMS": checksums_text(files)})
        return kernelsum.verify(project.wheels, lock=project.folder / "lock", strict=True)

    assert verify_wheels(index.files).ok
    changed = verify_wheels({**index.files, SDIST: archives.tar({"setup.py": b"1"}, "gz")})
    assert found(changed) == ["untrusted SHA256SUMS" if has_list else f"unlisted {SDIST}"]


def test_a_copy_under_another_ending_is_not_the_wheel(project, index):
    project.lock()
    put(project.wheels, {f"{WHEEL}.bak": index.files[WHEEL]})
    assert statuses(project.fetch()) == ["fetched"] and project.verify().ok


@pytest.mark.parametrize("lock_format", ["uv", "requirements"])
def test_a_saved_image_of_another_machine_and_python(project, index, lock_format):
    """The wheel has two tags on one line, as maturin writes them."""
    tags = [
        f"{python}-{python}-{platform}"
        for python in ("cp312", "cp39")
        for platform in (
            "macosx_11_0_arm64",
            "manylinux_2_17_aarch64.manylinux2014_aarch64",
            "manylinux_2_17_x86_64.manylinux2014_x86_64",
            "musllinux_1_1_aarch64",
        )
    ]
    installed = "cp39-cp39-manylinux_2_17_aarch64.manylinux2014_aarch64"
    index.files = {f"relu-1.0-{tag}.whl": project.wheel(tag) for tag in tags}
    project.lock(lock_format)
    layer = under("usr/local/lib/python3.9/site-packages", members(installed))
    put(project.folder, {"app.tar": archives.tar(archives.image([layer], architecture="arm64"))})
    options = {"image": project.folder / "app.tar", "env": None}
    assert project.fetch(**options).ok and index.downloads == [f"relu-1.0-{installed}.whl"]
    assert project.verify(**options).ok


def test_tags_on_one_line_choose_among_wheels_that_would_all_fit(project, index):
    installed = "cp312-cp312-manylinux_2_5_x86_64.manylinux1_x86_64"
    tags = ("cp312-cp312-macosx_11_0_arm64", "cp312-cp312-manylinux_2_28_x86_64", installed)
    index.files = {f"relu-1.0-{tag}.whl": project.wheel(tag) for tag in tags}
    project.install(installed)
    project.lock()
    assert project.fetch().ok and index.downloads == [f"relu-1.0-{installed}.whl"]
