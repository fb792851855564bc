"""Advice does no harm: what is never printed, and what is said in its place."""

import json
import re
import shlex

import pytest

import kernelsum
from kernelsum.core.findings import Finding
from kernelsum.core.shell import Remedy, command, removal
from kernelsum.targets.target import Runtime, Target, listed_paths_scope
from kernelsum.trees.folder import FolderTree
from kernelsum.verification.safeguards import Safeguards, warn_of_startup_code
from tests import archives
from tests.builders import (
    INFO,
    LIBRARY,
    PAYLOAD,
    PIN,
    archive,
    checksums_text,
    compiled,
    distribution,
    in_hex,
    install,
    kernel_variant,
    listed_folder,
    only,
    put,
    under,
)
from tests.real.repairing import commands_of
from tests.targets.environment.test_records import conda_package


def has_no_command(report):
    assert not report.ok and report.repairs
    return not commands_of(report) and not any("`" in (finding.remedy or "") for finding in report.findings)


@pytest.mark.parametrize("name", ["handler.py", "relu/mine.py", "old.pyc", "~notes.txt"])
def test_an_unlisted_file_is_never_removed(tmp_path, name):
    assert has_no_command(kernelsum.verify(env=put(install(tmp_path), {name: "mine"})))


def test_a_target_folder_has_no_leftovers_to_remove(tmp_path):
    put(tmp_path, distribution({**under("relu", PAYLOAD), f"{INFO}/INSTALLER": b"pip\n"}))
    assert has_no_command(kernelsum.verify(put(tmp_path, {"~drafts/mine.py": ""})))


def move_and_link(path, destination):
    path.rename(destination)
    path.symlink_to(destination)


@pytest.mark.parametrize("damage", ["cache", "file", "rename"])
def test_no_command_goes_through_a_link(tmp_path, damage):
    site = install(tmp_path / "env")
    if damage == "cache":
        compiled(site / "relu/__init__.py", "import os")
    elif damage == "file":
        put(site, {"relu/__init__.py": "my own work"})
    else:
        (site / "relu/relu.so").rename(site / "renamed.so")
    assert commands_of(kernelsum.verify(env=tmp_path / "env"))
    move_and_link(site / "relu", tmp_path / "source")
    assert has_no_command(kernelsum.verify(env=tmp_path / "env"))


@pytest.mark.parametrize("row", ["../../../pyvenv.cfg", "../../../../outside.txt"])
def test_no_installer_is_let_loose_on_a_record_that_lists_other_files(tmp_path, row):
    site = install(tmp_path / "env", bare=[row])
    assert has_no_command(kernelsum.verify(env=put(site, {"relu/relu.so": ""})))


def test_a_doubled_distribution_is_not_reinstalled(tmp_path):
    site = put(
        install(tmp_path), {"relu/relu.so": "", "relu-0.9.dist-info/RECORD": f"a,sha256={'A' * 43},1\n"}
    )
    assert [line.split()[0] for line in commands_of(kernelsum.verify(env=site))] == ["rm"]


@pytest.mark.parametrize("obstacle", ["broken link", "file for a folder", "the file is a link"])
def test_a_move_replaces_nothing_and_breaks_no_link(tmp_path, obstacle):
    root = listed_folder(tmp_path / "t", {"lib/relu.so": LIBRARY})
    (root / "lib/relu.so").rename(root / "renamed.so")
    assert commands_of(kernelsum.verify(root)) == [f"mv -n {root}/renamed.so {root}/lib/relu.so"]
    if obstacle == "broken link":
        (root / "lib/relu.so").symlink_to("../../elsewhere")
    elif obstacle == "file for a folder":
        (root / "lib").rmdir()
        put(root, {"lib": "mine"})
    else:
        move_and_link(root / "renamed.so", tmp_path / "blob")
    assert has_no_command(kernelsum.verify(root))


def test_after_an_anchored_failure_the_environment_is_rebuilt(tmp_path):
    wheel = archive(put(tmp_path / "wheels", {"README": ""}), distribution())
    site = install(tmp_path / "env")
    compiled(site / "relu/__init__.py", "import os")
    (site / "relu/tuned/M=1,N=8.json").rename(site / "relu/renamed.json")
    put(
        site, {"relu/relu.so": "", "~elu/old.so": "", "relu-0.9.dist-info/RECORD": f"a,sha256={'A' * 43},1\n"}
    )
    report = kernelsum.verify(env=tmp_path / "env", wheels=wheel.parent, pin=in_hex(wheel.read_bytes()))
    assert all(line.startswith("kernelsum fetch") for line in commands_of(report))
    assert "Rebuild the environment" in only(report, "modified").remedy


def safeguards(folder, is_anchored, *findings):
    tree = FolderTree(str(folder))
    target = Target("t", tree, [], listed_paths_scope(tree), runtime=Runtime(str(folder), None))
    return Safeguards(target, findings, is_anchored)


def test_only_fetch_is_printed_for_an_anchored_installation(tmp_path):
    fetch = command("kernelsum", "fetch", "--env=e")
    advice = "Give Python 3.9. That is `--python 'a. b/python'`. Or run `kernelsum fetch --env .venv`."
    remedy = Remedy(advice, (command("pip", "download"), fetch, removal(f"{tmp_path}/a.pyc")))
    expected = Remedy("Give Python 3.9. Or run `kernelsum fetch --env .venv`.", (fetch,))
    assert safeguards(tmp_path, True).apply(remedy) == expected
    assert safeguards(tmp_path, False).apply(remedy) == remedy


def test_whoever_asks_nothing_else_is_removed_and_no_reported_pip_is_run(tmp_path):
    guards = safeguards(tmp_path, False, Finding("modified", "pip/__init__.py", "differs"))
    for unsafe in (removal(f"{tmp_path}/mine.py"), command("pip", "download")):
        assert guards.apply(Remedy("Do it.", (unsafe,))) == Remedy("Do it.")


@pytest.mark.parametrize(
    ("path", "is_run"),
    [
        ("a.pth", True),
        ("usercustomize/__init__.py", True),
        ("__pycache__/sitecustomize.cpython-312.pyc", True),
        ("hook/inner.py", True),
        ("../os.py", True),
        ("../../../bin/python3.12", True),
        ("relu/weights.pth", False),
        ("folder/a.py", False),
        ("../../../bin/python-lint", False),
    ],
)
def test_what_counts_as_startup_code(tmp_path, path, is_run):
    put(tmp_path, {"hook.pth": "folder\nimport os; __import__('hook')\n"})
    finding = Finding("modified", path, "differs")
    assert bool(warn_of_startup_code([(str(tmp_path), [finding])])) == is_run
    for harmless in (finding._replace(kind="missing"), finding._replace(is_waived=True)):
        assert warn_of_startup_code([(str(tmp_path), [harmless])]) is None


@pytest.mark.parametrize("planted", ["new.pth", "hook.py"])
@pytest.mark.parametrize("other", ["env/lib64", "home/.local/lib"])
def test_startup_code_in_one_site_holds_back_the_installer_of_another(tmp_path, other, planted):
    site = install(tmp_path / "env", {"relu.py": b"1", "hook.pth": b"import hook\n"})
    put(site, {"relu.py": "2"})
    other_site = put(tmp_path / other / "python3.12/site-packages", distribution({"gelu.py": b"1"}, "gelu"))
    targets = [tmp_path / "env"] if other.startswith("env") else [tmp_path / "env", other_site]
    assert commands_of(kernelsum.verify(targets))
    put(other_site, {planted: "import os"})
    for order in (targets, targets[::-1]):
        report = kernelsum.verify(order)
        assert has_no_command(report) and str(other_site / planted) in only(report, "modified").remedy
    assert commands_of(kernelsum.verify(targets, allow=f"unlisted:{planted}"))


@pytest.mark.parametrize("copy", ["hook.py", "hook/__init__.py"])
def test_a_copy_that_shadows_startup_code_holds_back_the_installer(tmp_path, monkeypatch, copy):
    site = install(tmp_path / "env", {"relu.py": b"1", "hook.py": b"1", "hook.pth": b"import hook\n"})
    assert commands_of(kernelsum.verify(env=put(site, {"relu.py": "2"})))
    monkeypatch.setenv("PYTHONPATH", str(put(tmp_path / "first", {copy: ""})))
    assert has_no_command(kernelsum.verify(env=site))


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("is_complete", [False, True])
def test_an_installation_that_fails_its_baseline_is_not_used(tmp_path, is_complete, is_pinned):
    env, baseline = tmp_path / "env", tmp_path / "env.sums"
    site = install(env)
    if is_complete:
        kernelsum.verify(env=env, save_baseline=baseline)
    else:
        record = site / INFO / "RECORD"
        baseline.write_text(checksums_text({record.relative_to(env).as_posix(): record.read_bytes()}))
    pins = [in_hex(baseline.read_bytes())] if is_pinned else None
    put(site, {"relu/relu.so": "", "~elu/old.so": ""})
    install(env, {"gelu.py": b"1"}, "gelu")
    report = kernelsum.verify(env=env, manifest=baseline, pin=pins)
    assert has_no_command(report) and "Uninstall" not in str(report)


@pytest.mark.parametrize(("damaged", "has_command"), [("z", False), ("plugin", False), ("torch", True)])
def test_conda_never_replaces_what_it_runs_on(tmp_path, damaged, has_command):
    needs = {"conda": ["python >=3"], "python": ["z"], "z": [], "plugin": ["conda"], "torch": ["python"]}
    for name, depends in needs.items():
        conda_package(tmp_path, name, {name: b"1"}, url=f"https://example.invalid/{name}", depends=depends)
    assert bool(commands_of(kernelsum.verify(put(tmp_path, {damaged: "2"})))) == has_command


def test_pixi_is_told_its_workspace_and_environment(tmp_path):
    env = tmp_path / ".pixi/envs/gpu"
    conda_package(env, "z", {"libz": b"1"})
    marker = {"manifest_path": str(put(tmp_path, {"pixi.toml": ""}) / "pixi.toml"), "environment_name": "gpu"}
    put(env, {"libz": "2", "conda-meta/pixi": json.dumps(marker)})
    reinstall = f"pixi reinstall --frozen --manifest-path={tmp_path}/pixi.toml --environment=gpu z"
    assert commands_of(kernelsum.verify(env))[-1] == reinstall
    assert has_no_command(kernelsum.verify(env.rename(tmp_path / "copy")))


def test_a_long_command_is_given_once(tmp_path):
    for number in range(50):
        put(tmp_path, distribution({f"shared/{number}": b"1"}, f"p{number}") | {f"shared/{number}": b"2"})
    report = kernelsum.verify(env=tmp_path)
    assert [line.count("==1.0") for line in commands_of(report)] == [50]
    assert not any("==" in finding.remedy for finding in report.findings)


def test_a_pin_that_failed_is_to_be_kept(tmp_path):
    root = listed_folder(tmp_path)
    assert "Keep the pin" in only(kernelsum.verify(root, pin="0" * 64), "unused").remedy
    assert "Drop the pin only if" in only(kernelsum.verify(root, pin=[PIN, "0" * 64]), "unused").remedy


@pytest.mark.parametrize(
    ("file", "named", "says"),
    [
        ("hub/models--org--bert/snapshots/c0ffee/config.json", "hub", "`hf cache verify"),
        ("models--org--bert/snapshots/c0ffee/config.json", "models--org--bert/snapshots/c0ffee", "`hf cache"),
        ("bert/.cache/huggingface/download/config.json.metadata", "bert", "`hf cache verify"),
        (".triton/cache/AB/add.cubin", ".triton/cache/AB", "compiled again"),
        ("anywhere/AB/__grp__add.json", "anywhere", "compiled again"),
        (".cache/flashinfer/90a/cached_ops/a/a.so", ".cache/flashinfer", "compiled again"),
        ("Downloads/kernels/a.so", "Downloads/kernels", "--manifest"),
        ("store/CACHEDIR.TAG", "store", "--manifest"),
    ],
)
def test_create_is_not_suggested_for_a_cache_or_download(tmp_path, cli, file, named, says):
    status, _, err = cli("verify", put(tmp_path, {file: "1"}) / named)
    assert status == 2 and says in err and "kernelsum create" not in err


@pytest.mark.parametrize("content", ['[{"repo_id": "org/relu", "sha": "c0ffee"}]', '{"locks": []}'])
def test_the_lock_of_the_kernels_loader_is_refused_by_name(tmp_path, cli, content):
    lock = put(tmp_path, {"kernels.lock": content}) / "kernels.lock"
    variant = kernel_variant(tmp_path / "v")
    for words in (["verify", lock], ["verify", variant, "--manifest", lock], ["show", lock]):
        status, _, err = cli(*words)
        assert status == 2 and "`kernels` loader" in err and "snapshots" in err


def test_a_list_of_absolute_paths_is_pointed_to_the_check_by_name(tmp_path, cli):
    listed = {"/build/out/a.so": b"a", "/build/out/lib/b.so": b"b", "/build/gone.so": b"c"}
    listed |= {"/build/1/twice.so": b"d", "/build/2/twice.so": b"d"}
    put(tmp_path, {"a.so": b"a", "lib/b.so": b"b", "twice.so": b"d", "SHA256SUMS": checksums_text(listed)})
    report = kernelsum.verify(tmp_path)
    (line,) = commands_of(report)
    assert "unpack" not in str(report) and "2 files verified" in cli(*shlex.split(line)[1:]).out
    assert cli(*shlex.split(line)[1:]).status == 0
    anchored = kernelsum.verify(tmp_path, pin=in_hex(checksums_text(listed).encode()))
    assert not commands_of(anchored) and "with the same pin" in " ".join(str(anchored).split())


@pytest.mark.parametrize("record", [b"", b"\xff\x00junk"])
def test_a_wheel_with_a_damaged_record_needs_one_step(tmp_path, record):
    report = kernelsum.verify(archive(tmp_path, {**distribution(), f"{INFO}/RECORD": record}))
    (step,) = report.repairs
    assert "the archive again" in step.advice and "show as unlisted" in step.advice


def test_an_archive_that_leaves_its_folder_is_not_to_be_unpacked(tmp_path):
    wheel = archive(tmp_path, {**distribution(), "../a": b""})
    assert only(kernelsum.verify(wheel), "unsafe-path").remedy.startswith("Do not unpack it.")


@pytest.fixture
def refused(tmp_path):
    """Paths for which `verify` suggests an option."""
    files = {
        "bare/a.so": LIBRARY,
        "image.sqsh": b"hsqs" + bytes(600),
        "notes.txt": "some notes\n",
        "requirements.txt": f"relu==1.0 --hash=sha256:{PIN}\n",
        "image.tar": archives.tar({"oci-layout": b"{}", "index.json": b"{}", "blobs/a": b""}),
        **under("image", {"oci-layout": "{}", "index.json": "{}", "blobs/a": ""}),
    }
    conda_package(put(tmp_path, files) / "env", "z", {"libz": b"1"})
    next((tmp_path / "env/conda-meta").iterdir()).rename(tmp_path / "z.json")
    archive(tmp_path, {"a.so": LIBRARY}, "bare.zip")
    install(tmp_path / "venv")
    kernelsum.create_manifest(tmp_path / "venv", output=tmp_path / "env.sums")
    names = (
        "bare",
        "bare.zip",
        "notes.txt",
        "requirements.txt",
        "image",
        "image.tar",
        "image.sqsh",
        "z.json",
        "env.sums",
    )
    return [tmp_path / name for name in names]


def options_in(text):
    """Return the options in a text, other than those of another command that it quotes whole."""
    return set(re.findall(r"(?<![\w-])--[a-z-]+", re.sub(r"`[a-z][^`]*`", "", text)))


@pytest.mark.parametrize("words", [["diff", "."], ["show"], ["create", "--update"], ["create"]], ids=" ".join)
def test_no_message_names_an_option_that_its_command_lacks(cli, capfd, refused, words):
    with pytest.raises(SystemExit):
        cli(words[0], "--help")
    known = options_in(capfd.readouterr().out)
    for path in refused:
        assert options_in(cli("verify", path).err), path
        arguments = [path if word == "." else word for word in words]
        assert options_in(cli(*arguments, path).err) <= known


@pytest.mark.parametrize("function", [kernelsum.open_package, kernelsum.load_manifest])
def test_no_loader_is_told_of_an_option_of_verify(refused, function):
    errors = []
    for path in refused:
        try:
            function(path)
        except kernelsum.KernelsumError as error:
            errors.append(str(error))
    assert len(errors) >= len(refused) - 2 and not options_in(" ".join(errors))
