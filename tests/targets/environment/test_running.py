"""`--pid`, on processes that the tests start."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv

import pytest

import kernelsum
from kernelsum.system import processes
from tests.builders import INFO, PROJECT, archive, distribution, found, in_hex, install, only, put
from tests.processes import (
    LOAD,
    PYTHON,
    can_read_deleted_mappings,
    library,
    needs_proc,
    ordinary_user,
    own_mounts,
    serving,
)
from tests.real.tools import clean_environment, require

pytestmark = needs_proc

LIB = "relu/libk.so.1"
EXTENSION = "relu/_core.abi3.so"


def installed(prefix, number=1, name="relu"):
    files = {LIB: library(number, "libk.so.1"), EXTENSION: library(number), "relu/__init__.py": b"A = 1"}
    return install(prefix, files, name)


@pytest.fixture
def site(tmp_path):
    return installed(tmp_path / "env")


def causes(report):
    return sorted(f"{finding.kind} {finding.path} {finding.cause}" for finding in report.findings)


def mapped(report, status):
    return [file.path for file in report.mapped_files if file.status == status]


def pin_of(site):
    return in_hex((site / INFO / "RECORD").read_bytes())


def real_environment(prefix):
    """A virtual environment that can be started, with `relu` in it. Returns its site-packages."""
    venv.create(prefix, symlinks=True)
    site = next(prefix.glob("lib/*/site-packages"))
    shutil.copytree(installed(prefix.with_name("draft")), site, dirs_exist_ok=True)
    return site


def test_a_process_that_runs_what_is_installed(site, cli):
    with serving(site / LIB, site / EXTENSION) as pid:
        report = kernelsum.verify(pid=pid, strict=True, pin=pin_of(site))
        plain, verbose = cli("verify", "--pid", pid), cli("verify", "--pid", pid, "--verbose")
    assert report.ok and mapped(report, "installed") == [str(site / EXTENSION), str(site / LIB)]
    assert not report.targets[0].archive and PYTHON in mapped(report, "system")
    assert f"{len(report.mapped_files)} mapped files (2 installed)" in plain.out
    assert PYTHON in verbose.out and PYTHON not in plain.out


@pytest.mark.parametrize("name", ["a b", "a\nb", "a\\012b", "a (deleted)", "é\udcff", "a\rb"])
def test_odd_names(tmp_path, name, cli):
    site = installed(tmp_path / name)
    hook = put(tmp_path, {f"hooks/{name}": library(3)}) / "hooks" / name
    with serving(site / LIB, hook) as pid:
        report = kernelsum.verify(pid=pid)
        assert cli("verify", "--pid", pid, "--verbose").status == 0
    assert mapped(report, "installed") == [str(site / LIB)]
    assert (
        found(report, "warning") == [f"uncovered {hook}"] and "not on disk" not in report.findings[0].message
    )


@pytest.mark.parametrize("path", [LIB, EXTENSION])
@pytest.mark.parametrize("stash", ["env/lib/python3.12/site-packages/~elu", "pip-uninstall-x1", None])
def test_upgraded_under_the_process(tmp_path, site, path, stash):
    with serving(site / path) as pid:
        old = (site / "relu").rename(tmp_path / stash) if stash else site / "relu"
        shutil.rmtree(old)
        installed(tmp_path / "env", 2)
        report = kernelsum.verify(pid=pid, env=tmp_path / "env")
    assert causes(report) == [f"modified {path} replaced"] and "Restart" in report.repairs[0].advice
    assert report.files_verified == kernelsum.verify(env=tmp_path / "env").files_verified - 1


def test_an_upgrade_that_removes_a_library(tmp_path, site):
    with serving(site / LIB) as pid:
        shutil.rmtree(site)
        install(tmp_path / "env")
        assert causes(kernelsum.verify(pid=pid)) == [f"modified {LIB} replaced"]


def test_reinstalled_with_the_same_bytes(tmp_path, site):
    with serving(site / LIB) as pid:
        (site / LIB).unlink()
        installed(tmp_path / "env")
        assert kernelsum.verify(pid=pid).ok == can_read_deleted_mappings()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_links_into_a_cache(tmp_path, site, link):
    cached = (site / LIB).rename(tmp_path / "libk.so.1")
    link(cached, site / LIB)
    for loaded in (site / LIB, cached):
        with serving(loaded) as pid:
            (site / LIB).unlink()
            link(cached, site / LIB)
            report = kernelsum.verify(pid=pid, env=tmp_path / "env")
        assert report.ok and len(mapped(report, "installed")) == 1


def test_an_upgrade_that_links_to_another_release_in_the_cache(tmp_path, site):
    cache = put(tmp_path / "cache", {f"old/{LIB}": library(2), f"new/{LIB}": (site / LIB).read_bytes()})
    (site / LIB).unlink()
    (site / LIB).symlink_to(cache / "new" / LIB)
    with serving(cache / "old" / LIB) as pid:
        assert causes(kernelsum.verify(pid=pid, env=tmp_path / "env")) == [f"modified {LIB} replaced"]


def test_a_file_system_whose_stat_names_another_device(tmp_path, site, monkeypatch):
    def lstat_as_on_btrfs(path):
        mode, inode, device, *rest = real_lstat(path)
        return os.stat_result((mode, inode, device + 1, *rest))

    real_lstat = os.lstat
    monkeypatch.setattr(os, "lstat", lstat_as_on_btrfs)
    with serving(site / LIB, site / EXTENSION) as pid:
        (site / LIB).unlink()
        put(site, {LIB: library(2)})
        in_place = {file.path: file.is_in_place for file in processes.Process(pid).code_files}
    assert in_place[str(site / EXTENSION)] and not in_place[str(site / LIB)]


@pytest.mark.parametrize(
    ("name", "soname", "shadowed"),
    [
        ("libk.so.1", None, LIB),
        ("libk.so.1.0.5", "libk.so.1", LIB),
        ("renamed.bin", "libk.so.1", LIB),
        (EXTENSION, None, EXTENSION),
        ("libk.so.2", "libk.so.2", None),
        ("unrelated/_core.abi3.so", None, None),
    ],
)
def test_another_copy_was_loaded(tmp_path, site, name, soname, shadowed):
    other = put(tmp_path / "other", {name: library(2, soname)}) / name
    with serving(other) as pid:
        report = kernelsum.verify(pid=pid, env=tmp_path / "env")
    if shadowed:
        assert (
            causes(report) == [f"modified {shadowed} shadowed"] and str(other) in report.findings[0].message
        )
    else:
        assert causes(report) == [f"uncovered {other} None"]


def test_the_soname_of_the_installed_library_counts(tmp_path):
    install(tmp_path / "env", {"relu/libk.so.1.2": library(1, "libk.so.1"), "relu/libk.so.9": b"\x7fELF"})
    other = put(tmp_path, {"libk.so.1.1": library(2, "libk.so.1")}) / "libk.so.1.1"
    with serving(other) as pid:
        assert found(kernelsum.verify(pid=pid, env=tmp_path / "env")) == ["modified relu/libk.so.1.2"]


def test_an_equal_copy_is_no_shadow(tmp_path, site):
    with serving(shutil.copy(site / LIB, tmp_path)) as pid:
        assert kernelsum.verify(pid=pid, env=tmp_path / "env", strict=True).ok


@pytest.mark.parametrize(("folder", "is_shadowed"), [("lib", True), ("stubs", False), ("sysroot", False)])
def test_a_library_of_the_system_can_shadow(tmp_path, folder, is_shadowed):
    with serving() as pid:
        name = re.search(r"/(libffi[^/]*|libc\.so\.6)$", processes._read_text(f"/proc/{pid}/maps"), re.M)[1]
        install(tmp_path, {f"relu/{folder}/{name}": library()})
        assert kernelsum.verify(pid=pid, env=tmp_path).ok != is_shadowed


def test_the_environment_of_the_command_outranks_another(tmp_path):
    real_environment(tmp_path / "env")
    other = installed(tmp_path / "other", 2)
    with serving(other / LIB, python=[tmp_path / "env/bin/python"]) as pid:
        assert causes(kernelsum.verify(pid=pid)) == [f"modified {LIB} shadowed"]


@pytest.mark.parametrize("command", ["env/bin/python", "python"])
def test_the_environment_of_a_command_that_maps_none_of_it(tmp_path, command):
    site = real_environment(tmp_path / "env")
    with serving(python=[command], cwd=tmp_path, PATH=f"/absent:{tmp_path}/env/bin") as pid:
        assert [target.root for target in kernelsum.verify(pid=pid).targets] == [str(site)]


def test_a_python_without_a_virtual_environment(tmp_path):
    name = "python{}.{}".format(*sys.version_info)
    system_site = shutil.copytree(installed(tmp_path / "draft"), tmp_path / f"usr/lib/{name}/site-packages")
    user_site = shutil.copytree(installed(tmp_path / "new", 2), tmp_path / f".local/lib/{name}/site-packages")
    (tmp_path / "usr/bin").mkdir()
    python = shutil.copy(PYTHON, tmp_path / "usr/bin" / name)
    variables = {"HOME": tmp_path, "PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"}
    with serving(user_site / LIB, python=[python], **variables) as pid:
        report = kernelsum.verify(pid=pid)
    assert [target.root for target in report.targets] == [str(system_site), str(user_site)]
    assert found(report) == [f"modified {LIB}"]
    assert f"uncovered {user_site}/relu/__init__.py shadowed" in causes(report)


def test_a_command_that_was_rewritten(site):
    require("bash")
    renamed = ["bash", "-c", 'exec -a worker "$@"', "bash", PYTHON]
    with serving(site / LIB, python=renamed, PYTHONHOME=sys.base_prefix) as pid:
        assert [target.root for target in kernelsum.verify(pid=pid).targets] == [str(site)]


@pytest.mark.parametrize("name", ["hook.so", "README.md", "site-packages/hook.so"])
def test_a_preloaded_hook(tmp_path, site, name):
    hook = put(tmp_path / "hooks", {name: library(3)}) / name
    with serving(site / LIB, LD_PRELOAD=hook) as pid:
        assert causes(kernelsum.verify(pid=pid)) == [f"uncovered {hook} None"]
        report = kernelsum.verify(pid=pid, pin=pin_of(site), dist="relu")
    assert found(report) == [f"unlisted {hook}"] and not any(repair.commands for repair in report.repairs)


def test_code_that_is_not_on_disk(tmp_path, site):
    code = f"""{LOAD}
import mmap, os
descriptor = ctypes.CDLL(None).memfd_create(b"hook", 0)
os.write(descriptor, {library(3)!r})
ctypes.CDLL(f"/proc/self/fd/{{descriptor}}")
compiled = [mmap.mmap(-1, 4096, flags, prot=7) for flags in (mmap.MAP_SHARED, mmap.MAP_PRIVATE)]"""
    with serving(site / LIB, code=code) as pid:
        assert causes(kernelsum.verify(pid=pid)) == ["uncovered /memfd:hook None"]


def test_dist_leaves_other_distributions_alone(tmp_path, site):
    install(tmp_path / "env", {"other/libo.so": library(4)}, "other")
    second = install(tmp_path / "second", {"third/libt.so": library(5)}, "third")
    with serving(site / LIB, site / "other/libo.so", second / "third/libt.so") as pid:
        (site / "other/libo.so").unlink()
        report = kernelsum.verify(pid=pid, dist="relu", strict=True)
        assert report.ok and len(mapped(report, "not-selected")) == 2
        assert len(kernelsum.verify_installed(["third", "relu"], pid=pid).targets) == 2
        with pytest.raises(kernelsum.TargetError, match="absent is not installed"):
            kernelsum.verify(pid=pid, dist="absent")


def test_against_a_baseline(tmp_path, site):
    assert kernelsum.verify(env=tmp_path / "env", save_baseline=tmp_path / "env.sums").ok
    options = {"manifest": tmp_path / "env.sums", "pin": in_hex((tmp_path / "env.sums").read_bytes())}
    other = put(tmp_path / "other", {EXTENSION: library(2)}) / EXTENSION
    with serving(site / LIB) as good, serving(site / LIB, other) as bad:
        assert kernelsum.verify(pid=good, strict=True, **options).ok
        assert causes(kernelsum.verify(pid=bad, **options)) == [f"modified {EXTENSION} shadowed"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], ["first", "work"]), (["-E"], ["work"]), (["-X", "utf8", "-uI"], []), (["-WI"], ["first", "work"])],
)
def test_the_import_path_of_the_process(tmp_path, site, options, expected):
    put(tmp_path, {"first/relu.py": "1", "work/relu.py": "1"})
    how = {"python": [PYTHON, "-S", *options], "cwd": tmp_path / "work", "PYTHONPATH": "../first"}
    with serving(site / LIB, **how) as pid:
        report = kernelsum.verify(pid=pid)
    assert causes(report) == [f"uncovered {tmp_path}/{folder}/relu.py shadowed" for folder in expected]


@pytest.mark.parametrize("report_format", ["text", "json", "sarif", "junit", "markdown", "github"])
def test_no_secret_is_printed(tmp_path, site, cli, report_format):
    first = put(tmp_path / "first", {"relu.py": "1"})
    secrets = {"TOKEN": "hunter2", "PYTHONPATH": f"/hunter2:{first}", "LD_LIBRARY_PATH": "/hunter2"}
    with serving(site / LIB, code=f"{LOAD}  # hunter2", **secrets) as pid:
        run = cli("verify", "--pid", pid, "--format", report_format, "--verbose", "--strict")
    assert run.status == 1 and "first" in run.out and "hunter2" not in run.out + run.err


def test_the_library_checks_its_own_process():
    report = kernelsum.verify_installed("pydantic-core", pid=os.getpid(), bytecode="skip")
    assert report.ok and any("pydantic_core" in path for path in mapped(report, "installed"))


def test_a_process_with_mounts_of_its_own(tmp_path):
    hidden, seen = installed(tmp_path / "hidden"), installed(tmp_path / "seen", 2)
    put(seen, {"relu/stray.py": "1"})
    wrapper = own_mounts(f"mount --bind {tmp_path}/hidden {tmp_path}/seen")
    with serving(seen / LIB, python=[*wrapper, PYTHON, "-S"]) as pid:
        report = kernelsum.verify(pid=pid, dist="relu", strict=True)
        assert report.ok and mapped(report, "installed") == [str(seen / LIB)]
        assert report.targets[0].target == f"process {pid}:{seen}"
        (hidden / LIB).unlink()
        installed(tmp_path / "hidden", 2)
        report = kernelsum.verify(pid=pid, dist="relu")
    assert causes(report) == [f"modified {LIB} replaced"] and not report.repairs[0].commands


def test_an_environment_on_overlayfs(tmp_path):
    site = installed(tmp_path / "lower")
    for name in ("scratch", "merged"):
        (tmp_path / name).mkdir()
    layers = "lowerdir=lower,upperdir=scratch/upper,workdir=scratch/work"
    script = "mount -t tmpfs none scratch && mkdir scratch/upper scratch/work"
    wrapper = own_mounts(f"{script} && mount -t overlay none -o {layers} merged")
    if subprocess.run([*wrapper, "true"], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("no overlay can be mounted here")
    loaded = str(site / LIB).replace("/lower/", "/merged/")
    with serving(loaded, python=[*wrapper, PYTHON, "-S"], cwd=tmp_path) as pid:
        files = {file.path: file for file in processes.Process(pid).code_files}
        assert files[loaded].is_in_place and kernelsum.verify(pid=pid, strict=True).ok


def test_a_process_that_has_changed_its_root(tmp_path, site):
    if os.geteuid():
        pytest.skip("only root can change its root")
    with serving(site / LIB, code=f"{LOAD}; import os; os.chroot({str(tmp_path)!r})") as pid:
        report = kernelsum.verify(pid=pid)
    assert report.ok and mapped(report, "installed") == [f"/env/lib/python3.12/site-packages/{LIB}"]


def test_a_process_that_ends_while_it_is_read(tmp_path, site):
    def end_process(*_):
        os.kill(pid, 9)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    with (
        serving(site / LIB, python=[*own_mounts(), PYTHON, "-S"]) as pid,
        pytest.raises(kernelsum.TargetError, match="ended while"),
    ):
        kernelsum.verify(pid=pid, progress=end_process)


def test_as_an_ordinary_user():
    with ordinary_user() as account, serving() as other_pid:
        site = installed(account.folder / "env")
        with serving(site / LIB, python=[account.python, "-S"], user=account.user) as pid:
            assert account.verify("--pid", pid, "--strict").returncode == 0
            (site / LIB).unlink()
            installed(account.folder / "env")
            (finding,) = json.loads(account.verify("--pid", pid).stdout)["findings"]
        assert finding["cause"] == "replaced" and "only root" in finding["message"]
        if account.user:
            refused = account.verify("--pid", other_pid)
            assert refused.returncode == 2 and "belongs to another user" in refused.stderr


def test_processes_that_cannot_be_checked(cli):
    require("cat")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        runs = {"has no Python environment": cli("verify", "--pid", process.pid)}
        process.stdin.close()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        runs["zombie"] = cli("verify", "--pid", process.pid)
    runs["it has ended"] = cli("verify", "--pid", process.pid)
    runs["1 or more"] = cli("verify", "--pid", 0)
    runs["not both"] = cli("verify", "--pid", process.pid, "--image", "a.tar")
    for message, run in runs.items():
        assert run.status == 2 and message in run.err


def test_a_system_without_proc(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_PROC", str(tmp_path))
    with pytest.raises(kernelsum.TargetError, match="needs the /proc of Linux"):
        kernelsum.verify(pid=os.getpid())


def test_the_commands_of_the_guide(tmp_path):
    files = {LIB: library()}
    site = install(tmp_path / "env", files)
    (tmp_path / "wheels").mkdir()
    wheel = archive(tmp_path / "wheels", distribution(files))
    put(tmp_path, {"requirements.txt": f"relu==1.0 --hash=sha256:{in_hex(wheel.read_bytes())}\n"})
    assert kernelsum.verify(env=tmp_path / "env", save_baseline=tmp_path / "env.sums").ok
    cache = put(tmp_path, {".triton/cache/a/launcher.so": library(3)}) / ".triton/cache/a/launcher.so"
    blocks = re.findall(r"^```sh\n(.*?)^```", (PROJECT / "docs/incident.md").read_text(), re.S | re.M)
    variables = {"ENV": tmp_path / "env", "PIN": in_hex((tmp_path / "env.sums").read_bytes())}
    variables["PATH"] = os.path.dirname(sys.executable)

    def statuses(pid):
        how = {"shell": True, "cwd": tmp_path, "env": clean_environment(PID=pid, **variables)}
        return [subprocess.run(command, **how).returncode for command in "".join(blocks).splitlines()]

    with serving(site / LIB, cache) as pid:
        assert statuses(pid) == [0, 1, 1, 0, 0, 0, 0]
    report = kernelsum.Report.model_validate_json((tmp_path / "incident.json").read_text())
    assert only(report, "uncovered").path == str(cache) and mapped(report, "uncovered") == [str(cache)]
