"""The printed commands of conda, mamba, pixi, hf, git and dpkg do their job, and change nothing else."""

import hashlib
import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

import kernelsum
from tests.builders import VARIANT, in_hex, install, kernel_variant, put, under
from tests.real.repairing import RELU, Scratch, commands_of, overwrite
from tests.real.tools import conda_forge, require, run, tool

COMMIT = "c0ffee" + "0" * 34


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    return Scratch(tmp_path, monkeypatch)


def for_conda(scratch):
    """Keep conda's own files out of `work`, and away from any real installation."""
    caches = scratch.caches
    scratch.set(HOME=caches, CONDA_PKGS_DIRS=caches / "pkgs", MAMBA_ROOT_PREFIX=caches / "root")
    scratch.set(PIXI_HOME=caches / "pixi-home", PIXI_CACHE_DIR=caches / "pixi", CONDA_CHANNELS="conda-forge")
    # mamba would trust only the certificates of its own prefix.
    if "SSL_CERT_FILE" in os.environ:
        scratch.set(MAMBA_SSL_VERIFY=os.environ["SSL_CERT_FILE"])


def outside_records(changes):
    return [name for name in changes if "/conda-meta/" not in name]


@pytest.mark.parametrize(
    "program",
    [
        pytest.param("micromamba", marks=pytest.mark.download),
        pytest.param("mamba", marks=pytest.mark.large),
        pytest.param("conda", marks=pytest.mark.large),
    ],
)
def test_a_conda_environment(scratch, program):
    require("micromamba")
    for_conda(scratch)
    if program != "micromamba":
        scratch.put_on_path(conda_forge(scratch.caches / "base", program) / "bin")
    env = scratch.work / "env"
    run(program, "create", "-q", "-y", "-p", env, "-c", "conda-forge", "ca-certificates", "tzdata")
    put(env, {"ssl/mine.pem": "mine"})
    before = scratch.state()
    overwrite(env / "ssl/cacert.pem")
    assert scratch.repair(env=env)[0].startswith(f"{program} clean")
    assert outside_records(scratch.changes_since(before)) == []


@pytest.mark.large
def test_a_base_environment_keeps_its_conda(scratch, tmp_path):
    for_conda(scratch)
    # conda's own launcher cannot have a space in its path.
    scratch.work = tmp_path / "work"
    base = conda_forge(scratch.work / "base", "conda", "six")
    put(base, {"conda-meta/history": ""})
    scratch.put_on_path(base / "bin")
    site = next(base.glob("lib/python3.??/site-packages"))
    before = scratch.state()
    overwrite(site / "six.py")
    scratch.repair(env=base, dist="six", bytecode="skip")
    assert outside_records(scratch.changes_since(before)) == []
    overwrite(site / "requests/api.py")
    report = kernelsum.verify(env=base, dist="requests", bytecode="skip")
    assert not commands_of(report) and "own installer" in report.repairs[0].advice


@pytest.mark.large
def test_pixis_named_environment(tmp_path, monkeypatch):
    pixi = tool("pixi")
    scratch = Scratch(tmp_path, monkeypatch)
    for_conda(scratch)
    scratch.put_on_path(pixi.parent)
    index = scratch.serve(relu=RELU)
    workspace = scratch.work / "app"
    # With a mapping of its own, pixi asks no server for one.
    manifest = f"""[workspace]
channels = ["conda-forge"]
platforms = [{json.loads(run(pixi, "info", "--json"))["platform"]!r}]
conda-pypi-map = {{ conda-forge = "mapping.json" }}
[pypi-options]
index-url = "{index.as_uri()}"
find-links = [{{ path = "{index}" }}]
[feature.gpu]
dependencies = {{ python = "3.12.*", six = "*" }}
pypi-dependencies = {{ relu = "*" }}
[environments]
gpu = ["gpu"]
"""
    put(workspace, {"pixi.toml": manifest, "mapping.json": '{"six": "six"}'})
    run(pixi, "install", "--environment=gpu", cwd=workspace)
    env = workspace / ".pixi/envs/gpu"
    site = env / "lib/python3.12/site-packages"
    before = scratch.state()
    overwrite(site / "six.py")
    overwrite(site / "relu/relu.so")
    copy = shutil.copytree(env, scratch.caches / "copy", symlinks=True)
    assert not commands_of(kernelsum.verify(env=copy, bytecode="skip"))
    scratch.repair(env=env, bytecode="skip")
    assert outside_records(scratch.changes_since(before)) == []


class Hub(BaseHTTPRequestHandler):
    """As much of the Hub as `hf` needs, with the same files in every repository."""

    files = under("build/cuda", VARIANT) | {"README.md": b"A kernel."}

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        path = unquote(urlsplit(self.path).path)
        if "/resolve/" in path:
            body = self.files[path.partition("/resolve/")[2].partition("/")[2]]
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": blob_id(data)}
                for name, data in self.files.items()
            ]
            body = json.dumps(entries).encode()
        else:
            siblings = [{"rfilename": name} for name in self.files]
            body = json.dumps({"id": "org/relu", "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{blob_id(body)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


def blob_id(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


@pytest.fixture
def hub_cache(scratch):
    require("hf")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        scratch.set(HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", HF_HOME=scratch.caches / "hf")
        scratch.set(HF_HUB_CACHE=scratch.work / "hub", HF_HUB_OFFLINE=0, HF_HUB_DISABLE_XET=1)
        scratch.set(HF_HUB_DISABLE_TELEMETRY=1, HF_HUB_DISABLE_UPDATE_CHECK=1, HF_HUB_ETAG_TIMEOUT=10)
        yield scratch.work / "hub"
        server.shutdown()


def test_a_damaged_blob_is_downloaded_again(scratch, hub_cache):
    run("hf", "download", "org/relu", "--repo-type=kernel")
    before = scratch.state()
    overwrite(next(hub_cache.glob("*/snapshots/*/build/cuda/relu.so")))
    scratch.repair(hub_cache)
    assert scratch.changes_since(before) == []


def test_a_cache_of_models_is_checked_by_hf(scratch, hub_cache, cli):
    run("hf", "download", "org/relu", "README.md")
    before = scratch.state()
    (command,) = re.findall("`(.*?)`", cli("verify", hub_cache).err.replace("REPOSITORY", "org/relu"))
    scratch.follow([command])
    assert scratch.changes_since(before) == []
    overwrite(next(hub_cache.glob("*/snapshots/*/README.md")))
    with pytest.raises(AssertionError, match=r"README\.md"):
        scratch.follow([command])


def test_a_git_lfs_pointer_is_pulled(scratch):
    require("git-lfs")
    put(scratch.work, {"home/.gitconfig": "[user]\nname = a\nemail = a@example.invalid\n"})
    origin = kernel_variant(scratch.caches / "origin/build/cuda").parents[1]
    steps = ["init", "lfs install", "lfs track '*.so'", "add .", "commit -m Add"]
    scratch.follow([f"git {step}" for step in steps], cwd=origin)
    run("git", "clone", origin.as_uri(), scratch.work / "clone", GIT_LFS_SKIP_SMUDGE=1)
    before = scratch.state()
    (step,) = kernelsum.verify(scratch.work / "clone/build").repairs
    scratch.follow(re.findall("`(.*?)`", step.advice), cwd=scratch.work / "clone")
    assert kernelsum.verify(scratch.work / "clone/build").ok
    changes = [name for name in scratch.changes_since(before) if "/.git/" not in name]
    assert changes == ["clone/build/cuda/relu.so"]


def test_dpkg_checks_what_debian_installed(scratch):
    require("dpkg")
    root = scratch.work / "root"
    site = root / "usr/lib/python3/dist-packages"
    site.parent.mkdir(parents=True)
    os.rename(install(scratch.caches / "env"), site)
    library = "usr/lib/python3/dist-packages/relu/relu.so"
    status = "Package: relu\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n"
    sums = f"{in_hex(b'other bytes', 'md5')}  {library}\n"
    put(
        root / "var/lib/dpkg",
        {"status": status, "info/relu.list": f"/{library}\n", "info/relu.md5sums": sums},
    )
    before = scratch.state()
    (finding,) = [finding for finding in kernelsum.verify(image=root).findings if "Debian" in finding.message]
    (command,) = re.findall("`(.*?)`", finding.remedy)
    assert library in run(*command.split(), DPKG_ROOT=root, DPKG_ADMINDIR=root / "var/lib/dpkg")
    assert scratch.changes_since(before) == []
