"""A scratch folder in which printed commands are run, and which shows all that they changed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pip
import pytest

import kernelsum
from tests.builders import INFO, PAYLOAD, archive, distribution, put, under
from tests.real.tools import clean_environment, run

RELU = under("relu", PAYLOAD) | {f"{INFO}/entry_points.txt": b"[console_scripts]\nrelu = relu:main\n"}
GELU = under("gelu", PAYLOAD)
# What an installer rewrites for any package that it installs, and what Python writes as it runs.
_BOOKKEEPING = re.compile(r".*(?:\.pyc|\.dist-info/(?:RECORD|REQUESTED|direct_url\.json|uv_cache\.json))")


class Scratch:
    """`work` holds the environments and a person's files. Tools may write only to `caches`, beside it."""

    def __init__(self, root, monkeypatch):
        self.work, self.caches, self.monkeypatch = root / "my work", root / "caches", monkeypatch
        put(self.work, {"home/notes.txt": "mine", "handler.py": "mine"})
        put(self.caches, {"uv.toml": ""})
        self.set(
            HOME=self.work / "home",
            XDG_CACHE_HOME=self.caches,
            XDG_DATA_HOME=self.caches,
            # pip asks rustc for its version, and rustup then writes its settings.
            RUSTUP_HOME=self.caches / "rustup",
            UV_CACHE_DIR=self.caches / "uv",
            UV_CONFIG_FILE=self.caches / "uv.toml",
            UV_PYTHON_DOWNLOADS="never",
            PIP_DISABLE_PIP_VERSION_CHECK=1,
        )
        self.put_on_path(Path(sys.executable).parent)
        monkeypatch.delenv("PYTHONUSERBASE", raising=False)
        monkeypatch.setattr("site.USER_BASE", None)

    def set(self, **variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, str(value))

    def put_on_path(self, folder):
        self.monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def serve(self, **members_by_name):
        """Make a folder of wheels the only index of pip and uv."""
        index = self.caches / "index"
        index.mkdir(exist_ok=True)
        for name, members in members_by_name.items():
            archive(index, distribution(members, name), f"{name}-1.0-py3-none-any.whl")
        settings = f"no-index = true\nfind-links = [{str(index)!r}]\nlink-mode = 'hardlink'\n"
        put(self.caches, {"uv.toml": settings})
        self.set(PIP_NO_INDEX=1, PIP_FIND_LINKS=index)
        return index

    def venv(self, installer, *requirements, name="env"):
        """Return an activated environment's folder and its site-packages."""
        env = self.work / name
        run(sys.executable, "-m", "venv", "--without-pip", env)
        install(installer, "--python", env / "bin/python", *requirements)
        self.put_on_path(env / "bin")
        return env, next(env.glob("lib/*/site-packages"))

    def system_python(self, original, prefix):
        """Return a copy of an interpreter that is no venv, and installs into `prefix`."""
        library = Path(run(original, "-c", "import os; print(os.path.dirname(os.__file__))").strip())
        own_library = prefix / "lib" / library.name
        own_library.mkdir(parents=True)
        for entry in library.iterdir():
            if entry.name not in ("site-packages", "__pycache__"):
                (own_library / entry.name).symlink_to(entry)
        (prefix / "bin").mkdir()
        python = Path(shutil.copy(os.path.realpath(original), prefix / "bin" / library.name))
        ask = [python, "-I", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
        site = Path(subprocess.run(ask, capture_output=True, text=True).stdout.strip())
        if not site.is_relative_to(prefix):
            pytest.skip("this Python cannot be copied to another prefix")
        shutil.copytree(Path(pip.__file__).parent, site / "pip")
        return python, site

    def state(self):
        """Return the bytes or the link text of everything in `work`."""
        state = {}
        for folder, folders, files in os.walk(self.work):
            for path in (Path(folder, name) for name in folders + files):
                name = path.relative_to(self.work).as_posix()
                if path.is_symlink():
                    state[name] = os.readlink(path)
                elif path.is_file() and not _BOOKKEEPING.fullmatch(name):
                    state[name] = hash(path.read_bytes())
        return state

    def changes_since(self, before):
        after = self.state()
        return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))

    def follow(self, commands, cwd=None):
        assert commands
        for command in commands:
            done = subprocess.run(
                ["bash", "-c", command], cwd=cwd or self.work, env=clean_environment(), capture_output=True
            )
            assert done.returncode == 0, command + (done.stdout + done.stderr).decode()[-2000:]

    def repair(self, *targets, **options):
        """Follow a failing report's commands, and return them."""
        report = kernelsum.verify(targets, **options)
        assert not report.ok and commands_of(report), str(report)
        self.follow(commands_of(report))
        report_after = kernelsum.verify(targets, **options)
        assert report_after.ok, str(report_after)
        return commands_of(report)


def install(installer, option, value, *requirements):
    if installer == "uv":
        run(sys.executable, "-m", "uv", "pip", "install", option, value, *requirements)
    elif option == "--python":
        run(sys.executable, "-m", "pip", option, value, "install", *requirements)
    else:
        run(sys.executable, "-m", "pip", "install", option, value, *requirements)


def commands_of(report):
    return [command for step in report.repairs for command in step.commands]


def overwrite(path):
    """In place, so that every hard link to it is damaged too."""
    with open(path, "r+b") as file:
        file.write(b"damage")
