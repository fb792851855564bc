"""An environment with every kind of thing that a baseline holds, and the changes that a node must notice."""

import os
import shutil
import subprocess
import sys

import kernelsum
from tests.builders import compiled, errors, in_hex, install, put

SITE = "lib/python3.12/site-packages"


def environment(prefix):
    site = install(
        prefix, {"relu/__init__.py": b"A = 1\n", "relu/k.so": b"relu", "../../../bin/relu": b"run"}
    )
    install(prefix, {"gelu.py": b"B = 2\n", "gelu_data/empty.txt": b""}, "gelu")
    put(prefix, {"bin/activate": "export A=1\n", "share/notes.txt": "unowned"})
    (prefix / "bin/relu").chmod(0o755)
    (prefix / "bin/python").symlink_to(os.path.realpath(sys.executable))
    (prefix / "lib64").symlink_to("lib")
    (prefix / "include").mkdir()
    compiled(site / "relu/__init__.py"), compiled(site / "gelu.py")
    return site


def save(prefix, location=None, **options):
    """Save a baseline. Returns the options of a node's check."""
    location = location or prefix.parent / "env.sums"
    report = kernelsum.verify(env=prefix, save_baseline=location, **options)
    assert report.ok, str(report)
    return {"env": prefix, "manifest": location, "pin": in_hex(location.read_bytes()), "strict": True}


def sha256sum_accepts(prefix, location):
    if shutil.which("sha256sum"):
        command = ["sha256sum", "--strict", "--quiet", "-c", location]
        subprocess.run(command, cwd=prefix, check=True, stdin=subprocess.DEVNULL)


def relink(path, text):
    path.unlink()
    path.symlink_to(text)


def every_path(prefix):
    paths = []
    for folder, subfolders, files in os.walk(prefix):
        paths += [prefix / folder / name for name in (*subfolders, *files)]
    return sorted(paths)


def changes_to(path):
    """The names of the changes that must fail. A cache may be absent, and a folder may be emptied."""
    if path.is_symlink():
        return ["retarget", "remove", "file for link"]
    if path.is_dir():
        return ["add file", "add folder", "add link", "link for it"]
    if path.suffix == ".pyc":
        return ["corrupt cache", "flip mode", "link for it"]
    return ["append", "remove", "flip mode", "link for it"]


def assert_noticed(path, change, spare, node):
    """Make one change, see the check fail, and undo the change. `spare` is a name outside the prefix."""
    if change.startswith("add"):
        added = path / "added"
        {"add file": added.touch, "add folder": added.mkdir, "add link": lambda: added.symlink_to(".")}[
            change
        ]()
        problems = errors(**node)
        added.rmdir() if change == "add folder" else added.unlink()
    else:
        # The original is moved aside, since it may be a hard link into an installer's cache.
        path.rename(spare)
        _put_in_place(path, change, spare)
        problems = errors(**node)
        path.unlink(missing_ok=True)
        spare.rename(path)
    assert problems, f"{change} at {path}"


def _put_in_place(path, change, original):
    if change == "retarget":
        path.symlink_to(os.readlink(original) + "/.")
    elif change == "file for link":
        path.touch()
    elif change == "link for it":
        path.symlink_to(original)
    elif change != "remove":
        data, mode = original.read_bytes(), original.stat().st_mode
        path.write_bytes({"append": data + b"\n", "corrupt cache": data[:16] + b"N"}.get(change, data))
        if change == "flip mode":
            mode = 0o644 if mode & 0o111 else 0o755
        path.chmod(mode)
