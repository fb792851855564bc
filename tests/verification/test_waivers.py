import sys
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelsum
from kernelsum.core.findings import Finding
from kernelsum.verification.waivers import Waivers
from tests import archives
from tests.builders import (
    LIBRARY,
    PIN,
    archive,
    compiled,
    distribution,
    errors,
    found,
    in_hex,
    in_urlsafe,
    install,
    listed_folder,
    only,
    put,
    under,
)

PATHS = st.text("ab/[]!", min_size=1, max_size=6)
GLOBS = st.text("ab/*?[]!", min_size=1, max_size=6)


@settings(max_examples=400)
@given(st.lists(GLOBS, max_size=12, unique=True), PATHS, st.integers(0, 5))
def test_the_index_finds_just_the_rules_that_a_scan_would(globs, path, cut):
    globs = list({*globs, path, f"*{path[cut:]}", f"*{path[cut : cut + 2]}*"})
    expected = [f"missing:{glob}" for glob in globs if glob == path or fnmatchcase(path, glob)]
    waivers = Waivers(f"{kind}:{glob}" for glob in globs for kind in ("missing", "modified"))
    assert sorted(waivers.matching(Finding("missing", path, "is absent"))) == sorted(expected)


PATCHED, CHANGED = b"SCALE = 3\n", b"SCALE = 4\n"


def by_digest(kind, path, data=PATCHED):
    return f"{kind}:{path}@sha256:{in_hex(data)}"


def as_folder(folder, files):
    return {"targets": put(folder / "package", files)}


def as_zip(folder, files):
    return {"targets": archive(folder, files, "package.zip")}


def as_tar(folder, files):
    return {"targets": put(folder, {"package.tar.gz": archives.tar(files, "gz")}) / "package.tar.gz"}


def as_image(folder, files):
    return {"targets": "/opt", "image": put(folder / "root", under("opt", files))}


def as_saved_image(folder, files):
    put(folder, {"app.tar": archives.tar(archives.image([under("opt", files)]))})
    return {"targets": "/opt", "image": folder / "app.tar"}


@pytest.mark.parametrize("store", [as_folder, as_zip, as_tar, as_image, as_saved_image])
@pytest.mark.parametrize(
    ("kind", "algorithm", "listed"),
    [
        ("modified", "sha256", b"SCALE = 2\n"),
        ("modified", "sha512", b"SCALE = 2\n"),
        ("unlisted", "sha512", None),
        ("unverified", "md5", PATCHED),
    ],
)
def test_a_waiver_by_digest_is_only_for_those_bytes(tmp_path, store, kind, algorithm, listed):
    listing = f"SHA256 (relu.so) = {in_hex(LIBRARY)}\n"
    if listed:
        listing += f"{algorithm.upper()} (a.py) = {in_hex(listed, algorithm)}\n"
    options = store(tmp_path, {"relu.so": LIBRARY, "a.py": PATCHED, "checksums.txt": listing.encode()})
    report = kernelsum.verify(allow=by_digest(kind, "a.py"), **options)
    assert report.ok and found(report, "waived") == [f"{kind} a.py"]
    report = kernelsum.verify(allow=by_digest(kind, "a.py", CHANGED), **options)
    assert found(report) == [f"{kind} a.py"]
    assert "its waiver is for other bytes" in only(report, kind).message


def test_a_digest_binds_a_glob_and_may_be_spelt_as_a_report_spells_it(tmp_path):
    put(listed_folder(tmp_path), {"a.py": PATCHED, "b.py": CHANGED})
    for rule in (by_digest("unlisted", "*.py"), f"unlisted@SHA256:{in_urlsafe(PATCHED)}"):
        assert errors(tmp_path, allow=rule) == ["unlisted b.py"]


def test_a_digest_waives_no_file_that_is_absent(tmp_path):
    (listed_folder(tmp_path) / "relu.so").unlink()
    assert errors(tmp_path, allow=by_digest("missing", "relu.so", LIBRARY)) == ["missing relu.so"]


def test_the_cache_of_a_waived_source_is_still_checked(tmp_path):
    put(listed_folder(tmp_path), {"__init__.py": PATCHED})
    compiled(tmp_path / "__init__.py", "SCALE = 5")
    [error] = errors(tmp_path, allow=by_digest("modified", "__init__.py"))
    assert error.startswith("bytecode ")


@pytest.mark.parametrize("suffix", ["@sha256:", "@sha256:abc", f"@md5:{'a' * 32}", f"@sha512:{'a' * 128}"])
def test_a_bad_digest_is_refused(suffix):
    with pytest.raises(kernelsum.UsageError, match="sha256"):
        Waivers([f"modified:a.py{suffix}"])


@pytest.mark.parametrize("cause", ["truncated", "html-page", "lfs-pointer", "search-path"])
def test_an_anchored_run_waives_no_cause_that_a_file_can_choose(tmp_path, cause):
    listed_folder(tmp_path)
    assert errors(tmp_path, allow=cause) == []
    with pytest.raises(kernelsum.UsageError, match=f"--allow {cause}:PATH@sha256:HEX"):
        kernelsum.verify(tmp_path, pin=PIN, allow=f"{cause}:relu.so")


def test_such_a_cause_can_be_waived_by_digest(tmp_path):
    put(listed_folder(tmp_path), {"relu.so": b"<html>"})
    assert errors(tmp_path, pin=PIN, allow=by_digest("html-page", "relu.so", b"<html>")) == []


@pytest.mark.skipif(sys.platform == "win32", reason="a name cannot hold a colon")
@pytest.mark.parametrize("store", [as_folder, as_zip, as_tar, as_saved_image])
@pytest.mark.parametrize(
    "path", ["a@b.py", "ab:c.py", "a@b:c", f"app@sha256:{'a' * 64}/ops", "app@sha256:abc.bin", "a@md5:1.py"]
)
def test_a_path_may_hold_an_at_sign_and_a_colon(tmp_path, store, path):
    listing = f"SHA256 ({path}) = {in_hex(LIBRARY)}\n".encode()
    options = store(tmp_path, {path: PATCHED, "checksums.txt": listing})
    for rule in (f"modified:{path}", by_digest("modified", path)):
        assert found(kernelsum.verify(allow=rule, **options), "waived") == [f"modified {path}"]
    assert found(kernelsum.verify(allow=by_digest("modified", path, CHANGED), **options)) == [
        f"modified {path}"
    ]


@pytest.mark.parametrize(("data", "status"), [(PATCHED, 0), (CHANGED, 1)])
def test_a_digest_in_a_configuration_serves_the_command_and_the_plugin(pytester, cli, data, status):
    put(listed_folder(pytester.path / "package"), {"__init__.py": data})
    waiver = by_digest("modified", "__init__.py")
    pytester.makepyprojecttoml(f'[tool.kernelsum]\ntargets = "package"\npin = "{PIN}"\nallow = "{waiver}"')
    assert cli("verify").status == status
    assert pytester.runpytest("--kernelsum=package", "--ignore=package").ret == status


@pytest.mark.parametrize("path", ["relu/__init__.py", "../../../bin/tool", "added.pth"])
def test_a_digest_under_a_lock(tmp_path, path):
    wheel = archive(put(tmp_path / "wheels", {".gitignore": "*"}), distribution())
    install(tmp_path / "env")
    put(next(tmp_path.glob("env/lib/*/site-packages")), {path: PATCHED})
    put(tmp_path, {"lock": f"relu==1.0 --hash=sha256:{in_hex(wheel.read_bytes())}"})
    options = {"env": tmp_path / "env", "lock": tmp_path / "lock", "wheels": tmp_path / "wheels"}
    [error] = errors(**options)
    assert errors(allow=by_digest(*error.split()), **options) == []
    assert errors(allow=by_digest(*error.split(), CHANGED), **options) == [error]
