"""The causes `built-from-source` and `editable`, in each format of lock."""

import json

import pytest

import kernelsum
from tests.builders import INFO, archive, distribution, found, in_hex, install, only, put
from tests.locks.samples import HOST, LOCKS, SDIST, WHEEL, A

GIT, ARCHIVE = f"{HOST}/relu", f"{HOST}/relu-1.0.tar.gz"
SDIST_FILES = f'files = [{{file = "relu-1.0.tar.gz", hash = "sha256:{SDIST}"}}]'
SOURCES = {
    "requirements": (f"relu @ git+{GIT}", f"relu @ {ARCHIVE}", "-e relu @ file:///src"),
    "pylock": (f'vcs = {{url = "{GIT}"}}', f'sdist = {{url = "{ARCHIVE}"}}', 'directory = {path = "."}'),
    "uv": (f'source = {{git = "{GIT}"}}', f'sdist = {{url = "{ARCHIVE}"}}', 'source = {editable = "."}'),
    "poetry": (f'source = {{type = "git", url = "{GIT}"}}', SDIST_FILES, 'source = {type = "directory"}'),
    "pdm": (f'git = "{GIT}"', SDIST_FILES, 'path = "./src"\neditable = true'),
    "pipfile": ({"git": GIT}, {"file": ARCHIVE}, {"path": ".", "editable": True}),
}
REPOSITORY, AN_SDIST, FOLDER = range(3)


def lock_with(name, entry, version="1.0"):
    """Return a lock with relu, and with one hashed package that need not be installed."""
    if name == "requirements":
        return f"other==1 ; os_name == 'java' --hash=sha256:{A}\n{entry}"
    if name == "pipfile":
        return json.dumps({**json.loads(LOCKS[name]), "more": {"relu": entry}})
    release = f'name = "relu"\nversion = "{version}"\n{entry}\n'
    if name == "pylock":
        wheel = f'{{name = "{WHEEL}", hashes = {{sha256 = "{A}"}}}}'
        other = f'name = "other"\nmarker = "os_name == \'java\'"\nwheels = [{wheel}]'
        return f'lock-version = "1.0"\n[[packages]]\n{other}\n[[packages]]\n{release}'
    return f"{LOCKS[name]}\n[[package]]\n{release}"


@pytest.fixture
def verify(tmp_path):
    def run(lock, is_editable=False, **options):
        direct_url = {"url": (tmp_path / "src").as_uri(), "dir_info": {"editable": is_editable}}
        install(tmp_path / "env", {f"{INFO}/direct_url.json": json.dumps(direct_url).encode()})
        (tmp_path / "wheels").mkdir(exist_ok=True)
        put(tmp_path, {"lock": lock})
        return kernelsum.verify(
            env=tmp_path / "env", lock=tmp_path / "lock", wheels=tmp_path / "wheels", **options
        )

    return run


@pytest.mark.parametrize("source", [REPOSITORY, AN_SDIST, FOLDER])
@pytest.mark.parametrize("name", SOURCES)
def test_built_from_source(verify, name, source):
    lock = lock_with(name, SOURCES[name][source])
    assert only(verify(lock), "unlocked").cause == "built-from-source"
    assert verify(lock, allow="built-from-source", strict=True).ok
    assert not verify(lock, allow="editable").ok


@pytest.mark.parametrize("name", SOURCES)
def test_an_editable_install_needs_a_folder_in_the_lock(verify, name):
    lock = lock_with(name, SOURCES[name][FOLDER])
    assert only(verify(lock, is_editable=True), "unlocked").cause == "editable"
    assert verify(lock, is_editable=True, allow="editable", strict=True).ok
    assert verify(lock, is_editable=True, allow="built-from-source", strict=True).ok
    lock = lock_with(name, SOURCES[name][REPOSITORY])
    assert found(verify(lock, is_editable=True, allow=["editable", "built-from-source"])) == [
        f"unlocked {INFO}"
    ]


@pytest.mark.parametrize("is_editable", [False, True])
@pytest.mark.parametrize(
    "lock",
    [
        lock_with("uv", SOURCES["uv"][FOLDER], version="2.0"),
        lock_with(
            "uv", f'sdist = {{url = "{ARCHIVE}"}}\nwheels = [{{url = "{HOST}/relu-1.0-py3-none-any.whl"}}]'
        ),
        lock_with("uv", 'source = {virtual = "."}'),
        lock_with("requirements", "relu==1.0"),
        lock_with("requirements", f"relu==1.0 --hash=sha256:{A}"),
        lock_with("requirements", "-e ./elsewhere"),
    ],
    ids=["other version", "wheel without a hash", "virtual", "no hash", "a wheel", "other folder"],
)
def test_what_the_waivers_do_not_reach(verify, lock, is_editable):
    assert not verify(lock, is_editable, allow=["built-from-source", "editable"]).ok


def test_a_folder_without_a_name_is_told_by_its_project_or_its_path(verify, tmp_path):
    put(tmp_path, {"pyproject.toml": '[project]\nname = "ReLU"'})
    for line in ("-e .", "-e ./src[test]"):
        assert only(verify(lock_with("requirements", line), is_editable=True), "unlocked").cause == "editable"


@pytest.mark.parametrize("is_editable", [False, True])
@pytest.mark.parametrize("table", ["project", "tool.poetry"])
@pytest.mark.parametrize("name", ["poetry", "pdm"])
def test_the_project_beside_a_lock_that_omits_it(verify, tmp_path, name, table, is_editable):
    put(tmp_path, {"pyproject.toml": f'[{table}]\nname = "ReLU"'})
    assert verify(LOCKS[name], is_editable, allow="built-from-source", strict=True).ok
    assert found(verify(LOCKS[name], is_editable)) == [f"unlocked {INFO}"]
    other_version = lock_with(name, SOURCES[name][AN_SDIST], version="2.0")
    assert not verify(other_version, is_editable, allow="built-from-source").ok
    for keys in ('name = "app"', 'name = "relu"\n[tool.pdm]\ndistribution = false'):
        put(tmp_path, {"pyproject.toml": f"[{table}]\n{keys}"})
        assert not verify(LOCKS[name], is_editable, allow=["built-from-source", "editable"]).ok


def test_the_remedy_for_an_editable_install_that_is_in_no_lock(verify):
    (step,) = verify(LOCKS["poetry"], is_editable=True).repairs
    assert f"--allow unlocked:{INFO}." in step.advice
    assert verify(LOCKS["poetry"], is_editable=True, allow=f"unlocked:{INFO}", strict=True).ok


@pytest.mark.parametrize("is_editable", [False, True])
@pytest.mark.parametrize("version_of_wheel", ["1.0", "2.0"])
@pytest.mark.parametrize("source", [REPOSITORY, AN_SDIST, FOLDER])
def test_a_wheel_for_another_platform_keeps_the_waivers_away(verify, source, version_of_wheel, is_editable):
    wheel = f"relu=={version_of_wheel} ; os_name == 'nt' --hash=sha256:{A}"
    lock = lock_with("requirements", f"{wheel}\n{SOURCES['requirements'][source]}")
    assert not verify(lock, is_editable, allow=["built-from-source", "editable"]).ok


@pytest.mark.parametrize("is_editable", [False, True])
def test_the_waivers_hide_no_changed_file(tmp_path, is_editable):
    """Neither in the waived distribution, nor in a locked one whose file the waived RECORD claims."""
    wheel = archive(put(tmp_path / "wheels", {".gitignore": "*"}), distribution())
    install(tmp_path / "env")
    direct_url = json.dumps({"url": "file:///src", "dir_info": {"editable": is_editable}}).encode()
    claimed = {"relu/__init__.py": b"1", "app.pth": b"/src", "app-1.0.dist-info/direct_url.json": direct_url}
    install(tmp_path / "env", claimed, name="app")
    next(tmp_path.glob("env/lib/*/site-packages/app.pth")).write_text("import os")
    put(tmp_path, {"lock": f"relu==1.0 --hash=sha256:{in_hex(wheel.read_bytes())}\n-e app @ file:///src"})
    options = {"env": tmp_path / "env", "lock": tmp_path / "lock", "wheels": tmp_path / "wheels"}
    report = kernelsum.verify(allow="built-from-source", **options)
    assert sorted(found(report)) == ["modified app.pth", "modified relu/__init__.py"]
