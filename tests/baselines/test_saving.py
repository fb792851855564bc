"""`--save-baseline`, `create ENV --output`, and `diff` of what they write."""

import json
import os
import shutil

import pytest

import kernelsum
from kernelsum import IntegrityError, TargetError, UsageError
from tests.baselines.kit import SITE, environment, relink, save, sha256sum_accepts
from tests.builders import INFO, checksums_text, compiled, distribution, errors, in_hex, install, put


@pytest.fixture
def env(tmp_path):
    environment(tmp_path / "env")
    return tmp_path / "env"


def listed(node):
    return {file.path for file in kernelsum.load_manifest(node["manifest"]).files}


def test_the_command_prints_what_was_waived_and_the_pin(env, tmp_path, cli):
    put(env / SITE, {"relu/k.so": "patched", "hook.pth": "import os"})
    os.mkfifo(env / SITE / "pipe")
    (env / SITE / "gelu_data/empty.txt").unlink()
    location = tmp_path / "new/env.sums"
    words = ["verify", "--env", env, "--save-baseline", location]
    assert cli(*words).status == 1 and not location.parent.exists()
    words += ["--allow", "modified", "--allow", "unlisted", "--allow", "missing"]
    out = cli(*words).out
    pin = in_hex(location.read_bytes())
    assert [line.split() for line in out.splitlines()[-5:]] == [
        ["waived", "unlisted", "hook.pth"],
        ["waived", "unlisted", "pipe"],
        ["waived", "modified", "relu/k.so"],
        ["waived", "missing", "gelu_data/empty.txt"],
        ["pin", pin],
    ]
    sha256sum_accepts(env, location)
    assert errors(env=env, manifest=location, pin=pin, strict=True) == []
    as_json = cli(*words, "--format", "json")
    assert json.loads(as_json.out)["ok"] and pin in as_json.err


def test_a_failed_run_leaves_the_earlier_baseline(env):
    node = save(env)
    assert not kernelsum.verify(env=env, save_baseline=node["manifest"], strict=True).ok
    assert not kernelsum.verify(env=env, save_baseline=node["manifest"], pin=in_hex(b"")).ok
    assert errors(**node) == []


def test_the_same_environment_gives_the_same_bytes(env, tmp_path):
    copy = shutil.copytree(env, tmp_path / "elsewhere/copy", symlinks=True)
    first = save(env)
    again = save(env, tmp_path / "again.sums", manifest=first["manifest"])
    assert (
        first["pin"]
        == save(copy, jobs=1)["pin"]
        == save(env / SITE, tmp_path / "b.sums")["pin"]
        == again["pin"]
    )


@pytest.mark.parametrize(
    "content", ["notes", checksums_text({"a": b"1"}), checksums_text(distribution()), "\0"]
)
def test_nothing_but_an_earlier_baseline_is_replaced(env, tmp_path, content):
    location = put(tmp_path, {"valuable": content}) / "valuable"
    stages = []
    with pytest.raises(UsageError, match="is not an earlier baseline, and would be lost"):
        kernelsum.verify(env=env, save_baseline=location, progress=lambda *stage: stages.append(stage))
    with pytest.raises(UsageError):
        kernelsum.create_manifest(env, output=location, update=True)
    assert location.read_text() == content and not stages


def test_requests_that_are_refused(env, tmp_path):
    location = tmp_path / "env.sums"
    for options, message in [
        ({"dist": "relu"}, "does not go with --dist"),
        ({"targets": env}, "name it with --env"),
        ({"output": location}, "the same file"),
        ({"save_baseline": tmp_path}, "not a regular file"),
        ({"save_baseline": f"{tmp_path}/new/"}, "not a regular file"),
        ({"save_baseline": env / SITE / "gelu_data/empty.txt"}, "a manifest lists"),
    ]:
        with pytest.raises(UsageError, match=message):
            kernelsum.verify(**{"env": env, "save_baseline": location} | options)
    assert os.listdir(tmp_path) == ["env"]


@pytest.mark.parametrize("name", ["env.sums", "etc/kernelsum/env.sums", f"{SITE}/env.sums"])
def test_a_baseline_inside_the_prefix_leaves_out_itself_and_its_signature(env, tmp_path, name, cli):
    node = save(env, env / name)
    put(env, {f"{name}.sig": "signed"})
    assert errors(**node) == errors(**node | {"manifest": shutil.copy(env / name, tmp_path)}) == []
    assert save(env, env / name) == node
    put(env, {"bin/activate": "other"})
    assert "env.sums.sig no longer matches" in cli("verify", "--env", env, "--save-baseline", env / name).out
    assert len(errors(**node | {"manifest": tmp_path / "env.sums"})) == 3


def test_only_a_cache_that_was_judged_is_listed(env):
    source = env / SITE / "gelu.py"
    honest = str(compiled(source).relative_to(env))
    stale = compiled(source, optimize=1)
    stale.write_bytes(stale.read_bytes()[:12] + b"\xff" + stale.read_bytes()[13:])
    put(env / SITE, {"__pycache__/gelu.cpython-299.pyc": (env / honest).read_bytes()})
    shutil.copy(env / honest, env / honest.replace("gelu", "orphan"))
    assert [path for path in listed(save(env)) if f"{SITE}/__pycache__" in path] == [honest]
    assert not [path for path in listed(save(env, bytecode="skip")) if path.endswith(".pyc")]


def test_a_cache_that_only_a_waiver_had_hashed_is_not_listed(env):
    cache = compiled(env / SITE / "gelu.py", "B = 3")
    node = save(env, bytecode="skip", allow=f"unlisted:__pycache__/{cache.name}@sha256:{in_hex(b'')}")
    assert errors(**node) == [f"bytecode __pycache__/{cache.name}"]


def test_the_command_counts_the_caches_that_it_left_out(env, tmp_path, cli):
    words = ["verify", "--env", env, "--save-baseline", tmp_path / "env.sums"]
    assert "omitted 2 bytecode files" in cli(*words, "--bytecode", "skip").out
    assert "omitted" not in cli(*words).out


def test_a_cache_whose_source_no_record_owns_is_judged_too(env, tmp_path):
    source = put(env, {"share/tool.py": "C = 1"}) / "share/tool.py"
    cache = compiled(source)
    assert str(cache.relative_to(env)) in listed(save(env))
    compiled(source, "C = 2")
    assert errors(env=env, save_baseline=tmp_path / "env.sums") == [
        f"bytecode ../../../share/__pycache__/{cache.name}"
    ]


def test_a_waived_cache_goes_in_as_it_is(env, tmp_path):
    before = save(env, tmp_path / "before.sums")["manifest"]
    cache = compiled(env / SITE / "gelu.py", "B = 3")
    node = save(env, allow="bytecode")
    assert errors(**node) == []
    again = save(env, tmp_path / "again.sums", manifest=node["manifest"])
    for after in (node["manifest"], again["manifest"]):
        assert kernelsum.diff(before, after).added == (str(cache.relative_to(env)),)
    compiled(env / SITE / "gelu.py", "B = 4")
    assert errors(**node) == [f"bytecode __pycache__/{cache.name}"]


def during(stage, action, *, at_end=False):
    """A progress callback that changes the environment once, in the middle of the run."""
    pending = [action]

    def progress(name, done, total):
        if name == stage and pending and (done == total or not at_end):
            pending.pop()()

    return progress


def test_a_file_that_changes_after_it_was_judged_is_not_vouched_for(env):
    def tamper():
        put(env / SITE, {"relu/k.so": "late"})
        compiled(env / SITE / "gelu.py", "B = 3")

    node = save(env, progress=during("compiling", tamper, at_end=True))
    assert [error.split()[0] for error in errors(**node)] == ["bytecode", "modified"]


def test_a_cache_of_a_source_that_changed_meanwhile_is_not_vouched_for(env):
    source = env / SITE / "gelu.py"
    node = save(
        env,
        progress=during(
            "compiling", lambda: compiled(put(source.parent, {"gelu.py": "B = 3\n"}) / "gelu.py")
        ),
    )
    source.write_text("B = 2\n")
    assert [error.split()[0] for error in errors(**node)] == ["bytecode"]


@pytest.mark.parametrize("name", ["bin/activate", f"{SITE}/late.pth"])
def test_nothing_is_saved_if_another_file_changes_during_the_run(env, tmp_path, name):
    with pytest.raises(TargetError, match=f"{name} changed during the check"):
        save(env, progress=during("compiling", lambda: put(env, {name: "late"})))
    assert os.listdir(tmp_path) == ["env"]


def test_the_plugin_saves_nothing(pytester):
    install(pytester.path / "env")
    pytester.makepyprojecttoml('[tool.kernelsum]\nenv = "env"\nsave-baseline = "env.sums"')
    pytester.runpytest("--kernelsum-config=pyproject.toml").assert_outcomes(passed=1)
    assert not (pytester.path / "env.sums").exists()
    assert kernelsum.verify(config="pyproject.toml").ok and (pytester.path / "env.sums").exists()


def test_create_takes_rows_without_a_digest_and_no_damage(tmp_path, cli):
    env, location = tmp_path / "env", tmp_path / "env.sums"
    site = put(
        install(env, bare=["relu/b[a]re.py"]),
        {"relu/b[a]re.py": "1", "../../../bin/nvcc": "1", "stray.py": ""},
    )
    with pytest.raises(IntegrityError, match=r"no baseline was written.* stray.py is present"):
        kernelsum.create_manifest(env, output=location)
    assert not location.exists()
    (site / "stray.py").unlink()
    out = cli("create", env, "--output", location).out
    assert all(
        word in out.split() for word in ("bin/nvcc", f"{SITE}/relu/b[a]re.py", in_hex(location.read_bytes()))
    )
    assert save(env, tmp_path / "same.sums", allow="unverified")["pin"] == in_hex(location.read_bytes())
    for option in (["--as", "record"], ["--algorithm", "sha512"]):
        assert "leave out" in cli("create", env, "--output", location, "--update", *option).err


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({f"{SITE}/old-1.0.egg-info/PKG-INFO": "Name: old"}, "without a RECORD"),
        ({f"{SITE}/{INFO}/direct_url.json": '{"dir_info": {"editable": true}}'}, "is an editable install"),
        ({"bin/python": "#!/bin/sh"}, "bin/python"),
        ({f"{SITE}/relu/__pycache__/ops.f-1.py312.nbi": "index"}, "safe to delete"),
        ({".git/hook.py": ""}, "a folder of git"),
    ],
)
def test_create_refuses_what_a_plain_check_only_warns_of(tmp_path, files, fault):
    env, location = tmp_path / "env", tmp_path / "env.sums"
    install(env, bare=[f"{INFO}/direct_url.json"] if "editable" in fault else [])
    put(env, files)
    assert kernelsum.verify(env=env).ok
    with pytest.raises(IntegrityError, match=fault):
        kernelsum.create_manifest(env, output=location)
    assert not location.exists()


def test_create_updates_a_baseline_of_records_alone(env, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(put(tmp_path / "shadows", {"gelu.py": ""})))
    record = f"{SITE}/{INFO}/RECORD"
    location = put(tmp_path, {"env.sums": checksums_text({record: (env / record).read_bytes()})}) / "env.sums"
    assert cli("create", env, "--output", location, "--update").out.startswith("updated")
    assert cli("create", env, "--output", location, "--update").out.startswith("unchanged")
    assert "bin/activate" in listed({"manifest": location})


def test_diff_names_files_links_and_modes_and_no_honest_cache(env, tmp_path):
    old = save(env, tmp_path / "old.sums")["manifest"]
    os.utime(env / SITE / "gelu.py", (1, 1))
    compiled(env / SITE / "gelu.py")
    assert kernelsum.diff(old, save(env)["manifest"]).identical
    relink(env / "bin/python", "/opt/python")
    (env / "bin/relu").chmod(0o644), (env / "lib64").unlink(), (env / SITE / "ghost").mkdir()
    put(env, {f"{SITE}/relu/k.so": "patched"})
    difference = kernelsum.diff(old, save(env, allow="modified")["manifest"])
    assert difference.changed == ("bin/python", "bin/relu", f"{SITE}/relu/k.so")
    assert difference.bookkeeping == ()
    assert (difference.added, difference.removed) == ((f"{SITE}/ghost/",), ("lib64",))
