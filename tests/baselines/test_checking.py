"""A node's check against a baseline."""

import os
import shutil
import sys

import pytest

import kernelsum
from kernelsum import ManifestError, TargetError, UsageError
from tests import archives
from tests.baselines import kit
from tests.baselines.kit import SITE, environment, relink, save
from tests.builders import INFO, checksums_text, compiled, errors, found, in_hex, install, only, put, under
from tests.targets.environment.test_records import conda_package


@pytest.fixture
def env(tmp_path):
    environment(tmp_path / "env")
    return tmp_path / "env"


def test_every_change_to_any_one_path_fails(env, tmp_path):
    node = save(env)
    for path in [env, *kit.every_path(env)]:
        for change in kit.changes_to(path):
            if (path, change) != (env, "link for it"):
                kit.assert_noticed(path, change, tmp_path / "spare", node)
    assert errors(**node) == []


@pytest.mark.parametrize(
    "name",
    [
        ".git",
        ".git/hook.py",
        ".lock",
        f"{SITE}/relu/k.so.lock",
        f"{SITE}/{INFO}/RECORD.sig",
        "bin/python3.9",
        "README.md",
    ],
)
def test_no_exemption_applies(env, name):
    node = save(env)
    put(env, {name: b""})
    assert only(kernelsum.verify(**node), "unlisted").severity == "error"


def test_the_report_names_each_difference_and_its_distribution(env):
    node = save(env)
    report = kernelsum.verify(**node)
    assert [manifest.name for manifest in report.manifests] == [None, "gelu", "relu"]
    assert all(manifest.authenticated for manifest in report.manifests) and report.bytecode_checked == 0
    relink(env / "bin/python", "/opt/python")
    (env / "bin/relu").chmod(0o644)
    put(env / SITE, {"relu/new.py": ""})
    report = kernelsum.verify(**node)
    assert found(report) == [
        "modified ../../../bin/python",
        "modified ../../../bin/relu",
        "unlisted relu/new.py",
    ]
    assert report.findings[0].message.startswith("is a link to /opt/python, and in the baseline it leads to")
    assert [package.status for package in report.packages] == ["failed", "intact", "failed"]
    (repair,) = report.repairs
    assert repair.advice.startswith("Replace the environment with a fresh copy") and not repair.commands


@pytest.mark.parametrize(("mode", "passes"), [(0o700, True), (0o775, True), (0o655, False), (0o654, False)])
def test_only_the_owners_execute_bit_counts(env, mode, passes):
    node = save(env)
    (env / "bin/relu").chmod(mode)
    (env / "share/notes.txt").chmod(0o670)
    assert errors(**node) == ([] if passes else ["modified ../../../bin/relu"])


def test_the_text_report_says_that_the_digest_is_the_baselines(env):
    node = save(env)
    put(env / SITE, {"relu/k.so": "changed"})
    text = str(kernelsum.verify(**node))
    assert "listed in the baseline, under relu" in text and "RECORD" not in text


def test_a_cache_of_numba_fails_with_advice_of_its_own(env):
    node = save(env)
    put(env / SITE, {"__pycache__/gelu.f-1.py312.nbi": "index"})
    report = kernelsum.verify(**node)
    assert only(report, "unlisted").message == "is a cache of numba that the baseline does not have"
    (repair,) = report.repairs
    assert "NUMBA_CACHE_DIR" in repair.advice


def test_a_folder_of_caches_is_a_namespace_package(env):
    node = save(env)
    (env / SITE / "gelu_data/__pycache__").mkdir()
    (env / "include").rmdir()
    assert errors(**node) == []
    (env / SITE / "ghost/__pycache__").mkdir(parents=True)
    assert errors(**node) == ["unlisted ghost"]


def test_a_cache_may_be_absent_or_honestly_recompiled(env):
    node = save(env)
    source = env / SITE / "gelu.py"
    os.utime(source, (1, 1))
    compiled(source), compiled(source, optimize=1)
    shutil.rmtree(env / SITE / "relu/__pycache__")
    report = kernelsum.verify(**node)
    assert report.ok and report.bytecode_checked == 2
    forged = compiled(source, "B = 3")
    assert errors(**node) == [f"bytecode __pycache__/{forged.name}"]


def test_an_untouched_node_starts_no_interpreter(env, monkeypatch):
    node = save(env)
    monkeypatch.setattr(sys, "executable", "")
    monkeypatch.setenv("PATH", "")
    assert errors(**node) == []


def test_the_other_ways_to_name_the_environment(env, tmp_path, monkeypatch):
    options = save(env)
    copy = shutil.copytree(options.pop("env"), tmp_path / "copy", symlinks=True)
    monkeypatch.setattr(sys, "prefix", str(copy))
    ways = [{"env": copy / SITE}, {"targets": copy}, {"targets": copy / SITE}, {"dist": "relu"}]
    assert [kernelsum.verify(**way, **options).ok for way in ways] == [True] * 4
    put(copy, {"bin/relu": "changed"})
    assert [found(kernelsum.verify(**way, **options)) for way in ways] == [["modified ../../../bin/relu"]] * 4


def test_an_environment_that_has_lost_its_packages(env):
    node = save(env)
    shutil.rmtree(env / "lib")
    assert f"missing {SITE}/relu/k.so" in errors(**node)
    shutil.rmtree(env)
    with pytest.raises(TargetError, match="is not a folder"):
        kernelsum.verify(**node)


@pytest.mark.parametrize(
    ("name", "is_in_part"),
    [
        ("relu/k.so", True),
        ("relu/added.txt", True),
        ("relu.abi3.so", True),
        ("Relu-2.0.dist-info/METADATA", True),
        (f"{INFO}/RECORD", True),
        ("../../../bin/relu", True),
        ("gelu.py", False),
        ("gelu_data/added.txt", False),
        ("other.py", False),
        ("../../../bin/activate", False),
    ],
)
def test_one_distribution_is_what_the_baseline_says(env, name, is_in_part):
    node = save(env)
    put(env / SITE, {name: "changed"})
    assert [error.split()[1] for error in errors(**node, dist="RELU")] == ([name] if is_in_part else [])
    assert errors(**node)


def test_one_distribution_with_its_caches_and_the_folders_above_it(env, tmp_path):
    node = save(env) | {"dist": "gelu"}
    for folder in (SITE, "lib", f"{SITE}/__pycache__"):
        kit.assert_noticed(env / folder, "link for it", tmp_path / "spare", node)
    compiled(env / SITE / "relu/__init__.py", "A = 5")
    assert errors(**node) == []
    put(env / SITE, {"gelu/__init__.py": ""})
    forged = compiled(env / SITE / "gelu.py", "B = 3", optimize=1)
    assert errors(**node) == [f"bytecode __pycache__/{forged.name}", "unlisted gelu/__init__.py"]
    with pytest.raises(TargetError, match=r"gelo is not in the baseline .*did you mean gelu"):
        kernelsum.verify(**node | {"dist": "gelo"})


def test_distributions_that_share_a_namespace(tmp_path):
    env = tmp_path / "env"
    install(env, {"nvidia/__init__.py": b"", "nvidia/blas/__init__.py": b"A = 1"}, "blas")
    site = install(env, {"nvidia/__init__.py": b"", "nvidia/fft/x.so": b"2", "nvidia/blas/x.py": b""}, "fft")
    node = save(env)
    put(site, {"nvidia/fft/x.so": "3"})
    assert errors(**node, dist="blas") == []
    put(site, {"nvidia/__init__.py": "4", "nvidia/blas/x.py": "5"})
    assert errors(**node, dist="blas") == ["modified nvidia/__init__.py", "modified nvidia/blas/x.py"]
    assert len(errors(**node, dist=["blas", "fft"])) == 3


def test_a_conda_package_goes_by_its_python_name_too(tmp_path):
    env = tmp_path / "env"
    files = under(SITE, {"torch/a.py": b"1", "torch-1.0.dist-info/METADATA": b"2"}) | {"lib/libc10.so": b"3"}
    conda_package(env, "pytorch", files), conda_package(env, "meta", {})
    put(env, {"pkgs/urls.txt": "1"})
    node = save(env)
    assert errors(**node) == []
    put(env, {"lib/libc10.so": "4", "pkgs/urls.txt": "2"})
    assert errors(**node, dist="torch") == errors(**node, dist="pytorch") == ["modified ../../libc10.so"]
    assert len(errors(**node)) == 2


def test_several_sites_and_a_plain_folder_of_packages(env, tmp_path):
    second = env / "lib/python3.11/site-packages"
    shutil.copytree(install(tmp_path / "other", name="silu"), second)
    flat = shutil.copytree(second, tmp_path / "flat")
    for prefix, site, count in ((env, second, 2), (flat, flat, 1)):
        node = save(prefix)
        report = kernelsum.verify(**node)
        assert report.ok and len(report.targets) == count
        put(site, {"silu/relu.so": "1", "a.pth": ""})
        assert errors(**node) == ["modified silu/relu.so", "unlisted a.pth"]


@pytest.mark.parametrize("linked", [SITE, f"{SITE}/relu", f"{SITE}/relu/k.so"])
def test_what_a_record_lists_behind_a_link_is_hashed(tmp_path, linked):
    env = tmp_path / "env"
    install(env, {"relu/k.so": b"1"})
    (env / linked).rename(tmp_path / "store")
    (env / linked).symlink_to(tmp_path / "store")
    node = save(env)
    kit.sha256sum_accepts(env, node["manifest"])
    assert errors(**node) == errors(**node, dist="relu") == []
    put(env / SITE, {"relu/k.so": "2"})
    assert only(kernelsum.verify(**node), "modified").path.endswith("relu/k.so")
    assert errors(**node, dist="relu")


def test_a_baseline_that_is_refused_or_damaged_fails_as_one_package(env):
    node = save(env) | {"dist": "relu"}
    location = node["manifest"]
    report = kernelsum.verify(**node | {"pin": in_hex(b"")})
    assert f"untrusted {location}" in found(report) and len(report.packages) == 1
    del node["pin"]
    text = location.read_text()
    location.write_text(text + '# link ["a"]\n')
    assert errors(**node) == [f"malformed {location}"]
    location.write_text(text.replace("baseline 1", "baseline 2"))
    with pytest.raises(ManifestError, match="is a baseline of format '2', and this kernelsum reads format 1"):
        kernelsum.verify(**node)


def test_a_baseline_is_no_target(env):
    with pytest.raises(UsageError, match="is a baseline; give it with --manifest"):
        kernelsum.verify(save(env)["manifest"])


def test_wheels_have_no_part(env, tmp_path):
    with pytest.raises(UsageError, match="leave out --lock and --wheels"):
        kernelsum.verify(**save(env), wheels=tmp_path)


def test_images(tmp_path):
    env = tmp_path / "env"
    install(env)
    files = {str(path.relative_to(env)): path.read_bytes() for path in kit.every_path(env) if path.is_file()}
    layer = under("opt/venv", files | {"bin/python": archives.symlink("/usr/bin/python3")})

    def image(*layers):
        return put(tmp_path, {"app.tar": archives.tar(archives.image([layer, *layers]))}) / "app.tar"

    location = tmp_path / "env.sums"
    assert errors(image=image(), save_baseline=location) == []
    (env / "bin").mkdir(), (env / "bin/python").symlink_to("/usr/bin/python3")
    assert errors(env=env, manifest=location) == errors(image=image(), manifest=location, dist="relu") == []
    moved = image({"opt/venv/bin/python": archives.symlink("/opt/python3")})
    assert errors(image=moved, manifest=location) == ["modified ../../../bin/python"]
    two = image(under("srv", files))
    with pytest.raises(UsageError, match="choose one with --env: /opt/venv, /srv"):
        kernelsum.verify(image=two, save_baseline=location)
    assert errors(image=two, env="/opt/venv", manifest=location) == []


def test_an_unpacked_image_is_listed_without_a_request_for_each_path(tmp_path, monkeypatch):
    env = tmp_path / "root/opt/venv"
    site = install(env, {f"relu/d{number}/{name}": b"1" for number in range(60) for name in "ab"})
    location = save(env, tmp_path / "env.sums")["manifest"]
    for number in range(60):
        (site / f"relu/d{number}/a").unlink()
    asked, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path, **options: asked.append(path) or lstat(path, **options))
    assert len(errors(image=tmp_path / "root", manifest=location)) == 60
    assert [path for path in asked if "/relu/d" in str(path)] == []


def test_a_baseline_of_records_alone(tmp_path):
    env = tmp_path / "env"
    site = put(install(env, bare=["relu/bare.py"]), {"relu/bare.py": "1"})
    listed = (f"{SITE}/{INFO}/RECORD", f"{SITE}/relu/bare.py")
    put(tmp_path, {"env.sums": checksums_text({name: (env / name).read_bytes() for name in listed})})
    node = {"manifest": tmp_path / "env.sums", "pin": in_hex((tmp_path / "env.sums").read_bytes())}
    report = kernelsum.verify(env, **node, strict=True)
    assert report.ok and all(manifest.authenticated for manifest in report.manifests)
    install(env, name="gelu"), put(site, {"relu/relu.so": "2"})
    assert errors(env=env, **node) == ["modified relu/relu.so", "unlisted gelu-1.0.dist-info/RECORD"]
    complete = save(env, **node, allow=["modified", "unlisted"])
    assert errors(**complete) == [] and complete["pin"] != node["pin"]
