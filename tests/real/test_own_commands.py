"""The commands of kernelsum that a report prints lead to a pass, and change nothing else."""

import re
import shlex
import sys
import zipfile

import pytest

import kernelsum
from tests.builders import INFO, archive, checksums_text, distribution, put
from tests.downloads import index
from tests.downloads.project import WHEEL, Project
from tests.processes import PYTHON, needs_proc, own_mounts, serving
from tests.real.repairing import Scratch, commands_of


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    scratch = Scratch(tmp_path, monkeypatch)
    launcher = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m kernelsum "$@"\n'
    put(scratch.caches, {"bin/kernelsum": launcher})
    (scratch.caches / "bin/kernelsum").chmod(0o755)
    scratch.put_on_path(scratch.caches / "bin")
    scratch.set(NO_PROXY="*", no_proxy="*")
    return scratch


@pytest.fixture
def project(scratch):
    with index.serving() as server:
        project = Project(scratch.work, server)
        project.lock()
        put(project.wheels, {"notes.txt": "mine"})
        yield project


@pytest.mark.parametrize("kind", ["environment", "distribution", "image"])
def test_fetch_adds_only_the_wheel(scratch, project, kind):
    options = dict(project.options)
    if kind == "distribution":
        options["dist"] = "relu"
    elif kind == "image":
        (scratch.work / "root").mkdir()
        (scratch.work / "env").rename(scratch.work / "root/env")
        options.update(image=scratch.work / "root", env="/env")
    before = scratch.state()
    (command,) = scratch.repair(**options)
    assert command.startswith("kernelsum fetch ") and scratch.changes_since(before) == [f"wheels/{WHEEL}"]


@needs_proc
def test_fetch_is_given_no_path_from_inside_a_container(scratch, project):
    hide = f"mount --bind {shlex.quote(str(scratch.work / 'env'))} {shlex.quote(str(scratch.work / 'home'))}"
    with serving(python=[*own_mounts(hide), PYTHON, "-S"]) as pid:
        report = project.verify(pid=pid, env=scratch.work / "home")
    assert not commands_of(report) and "the process's image" in report.repairs[0].advice


def members_of(wheel):
    with zipfile.ZipFile(wheel) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def test_an_update_changes_only_the_stale_manifest_and_the_record(scratch):
    stale = {"k/a.so": b"new", "k/checksums.txt": checksums_text({"a.so": b"old"}).encode()}
    wheel = archive(scratch.work, distribution(stale))
    before, old_members = scratch.state(), members_of(wheel)
    (step,) = kernelsum.verify(wheel).repairs
    (command,) = re.findall("`(.*?)`", step.advice)
    scratch.follow([f"{command} {wheel.name}"])
    assert kernelsum.verify(wheel, strict=True).ok and scratch.changes_since(before) == [wheel.name]
    changed = {name for name, _ in members_of(wheel).items() ^ old_members.items()}
    assert changed == {"k/checksums.txt", f"{INFO}/RECORD"}
