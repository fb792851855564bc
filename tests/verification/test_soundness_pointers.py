"""A pass means that no other code runs, wherever links, refs and layers lead.

The oracle is the real thing: each result is loaded, and says whether a marker ran.
"""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.images import unpack
from tests.archives import FOLDER, hard_link, image, symlink
from tests.builders import distribution, in_hex, kernel_variant, metadata_text, put, under
from tests.targets.test_folders import cached
from tests.verification.test_soundness import passes

GENUINE, MARKER = b"print('genuine')\n", b"print('marker')\n"
# Runs `load` on each argument in a process of its own, and prints what each printed.
EACH_IN_A_FORK = """
for argument in sys.argv[1:]:
    print(json.dumps(argument), end=" ", flush=True)
    if not os.fork():
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(Exception):
            load(argument)
        print(json.dumps(printed.getvalue().split()), flush=True)
        os._exit(0)
    os.wait()
"""


def what_runs(loader, folders):
    """Map each folder to the words that loading it prints."""
    script = f"import contextlib, io, json, os, sys\n{loader}{EACH_IN_A_FORK}"
    variables = {**os.environ, "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-I", "-B", "-c", script, *map(str, folders)]
    lines = subprocess.run(command, capture_output=True, check=True, env=variables).stdout.splitlines()
    return {
        folder: json.loads(line[line.index(b'" [') + 2 :])
        for folder, line in zip(folders, lines, strict=True)
    }


def tally(verdicts, printed):
    """Count the folders by whether they passed, and by what ran."""
    counts = Counter()
    for folder, has_passed in verdicts.items():
        for word in set(printed[folder]):
            counts[has_passed, word] += 1
    assert [folder for folder in verdicts if verdicts[folder] and "marker" in printed[folder]] == []
    return counts


KERNEL = {"__init__.py": GENUINE + b"try:\n    from .extra import hook\nexcept ImportError:\n    pass\n"}
VARIANT = KERNEL | {"metadata.json": metadata_text(KERNEL, backend={"type": "cpu"}).encode()}
COMMIT, OTHER_COMMIT = "a" * 40, "b" * 40
REPOSITORIES = ("kernels--org--relu", "models--org--relu")
LOAD_FROM_HUB = """import pathlib
from huggingface_hub import snapshot_download
from kernels._internals import importer
from kernels._internals.variants import get_variants_local
def load(cache):
    for kind in ("kernel", "model"):
        for revision in ("main", "README", "pr/1"):
            with contextlib.suppress(Exception):
                options = {"repo_type": kind, "revision": revision, "cache_dir": cache}
                build = pathlib.Path(snapshot_download("org/relu", local_files_only=True, **options), "build")
                for variant in get_variants_local(build):
                    importer._import_from_path(build / variant.variant_str, {})
"""


def relink(path, destination):
    """Put a link in the place of whatever is at a path."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(destination)


def hub_changes():
    """Yield each change as a path in the cache, and a ref's text or a link's destination in a hideout."""
    for repository in REPOSITORIES:
        snapshot = f"{repository}/snapshots/{COMMIT}"
        for name in ("main", "README", "pr/1"):
            yield f"{repository}/refs/{name}", "ref", ""
        yield f"{repository}/refs", "link", "refs"
        yield f"{repository}/refs/pr", "link", "refs"
        yield f"{repository}/snapshots", "link", "snapshots"
        yield snapshot, "link", ""
        yield f"{snapshot}/build", "link", "build"
        yield f"{snapshot}/build/torch-cpu", "link", "build/torch-cpu"
        yield f"{snapshot}/build/torch-cpu/extra", "link", "extra"
        yield f"{snapshot}/build/torch-cpu/__init__.py", "link", "extra/hook.py"
        yield f"{repository}/refs/main", "commit", OTHER_COMMIT
        yield f"{repository}/refs/pr/1", "commit", COMMIT


def fill_hideout(folder):
    for root in (folder, folder / "snapshots" / COMMIT):
        kernel_variant(
            root / "build/torch-cpu", {"__init__.py": MARKER}, id="_other", backend={"type": "cpu"}
        )
    put(folder, {"extra/hook.py": MARKER, "refs/main": str(folder), "refs/1": str(folder)})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("hideout", [".git/x", ".locks/x", "../outside"])
def test_after_an_anchored_pass_no_ref_or_link_leads_the_loader_to_other_code(tmp_path, hideout):
    verdicts = {}
    for number, (path, kind, value) in enumerate(hub_changes()):
        cache = tmp_path / str(number) / "cache"
        cached(cache, REPOSITORIES[0], under("build/torch-cpu", VARIANT), COMMIT)
        cached(cache, REPOSITORIES[1], {"config.json": b"{}"}, COMMIT)
        put(cache, {f"{repository}/refs/main": COMMIT for repository in REPOSITORIES})
        folder = (cache / hideout).resolve()
        # Metadata would show a kernel to the search, which does not look into .git or outside.
        if hideout == ".locks/x":
            put(folder, {"extra/hook.py": MARKER})
        else:
            fill_hideout(folder)
        if kind == "link":
            relink(cache / path, folder / value)
        else:
            put(cache, {path: value or f"../../{hideout}"})
        verdicts[cache] = passes(cache, pin=in_hex(VARIANT["metadata.json"]))
    counts = tally(verdicts, what_runs(LOAD_FROM_HUB, verdicts))
    assert counts[False, "marker"] >= (2 if hideout == ".locks/x" else 15) and counts[True, "genuine"] >= 3


SITE = "env/lib/python3.12/site-packages"
MODULE = f"{SITE}/relu/__init__.py"
HOOK = b"import sys; " + MARKER
# Every link is relative, so that it leads to the same place in an unpacked folder as in a container.
INSTALLED = {
    "env/pyvenv.cfg": b"home = /usr/bin\n",
    "env/lib64": symlink("lib"),
    **under(SITE, distribution({"relu/__init__.py": GENUINE})),
}
BASE = INSTALLED | {
    "x": symlink(SITE),
    "a/f": GENUINE,
    "l": symlink("a"),
    "usr/bin/sh": b"",
    "bin": symlink("usr/bin"),
}
DAMAGING = [
    {MODULE: MARKER},
    {f"{SITE}/start.pth": HOOK},
    {"x/relu/__init__.py": MARKER},
    {"a/f": MARKER},
    {MODULE: symlink("../../../../../l/f")},
    {"bin/tool": b"1"},
]
MENDING = [
    {MODULE: GENUINE, f"{SITE}/.wh.start.pth": b""},
    {"x/relu/__init__.py": GENUINE},
    {"x/.wh.start.pth": b""},
    {"env/lib64/python3.12/site-packages/.wh.start.pth": b""},
    {"x/.wh..wh..opq": b"", **under("x", distribution({"relu/__init__.py": GENUINE}))},
    {".wh..wh..opq": b"", **BASE},
    {".wh.env": b"", "env": FOLDER, **INSTALLED},
    {"env/.wh..wh..opq": b"", **INSTALLED},
    {"l/f": GENUINE},
    {"l/f": MARKER},
    {"a/g": GENUINE, MODULE: hard_link("a/g")},
    {"y": symlink(SITE), "y/relu/__init__.py": GENUINE},
]
START_PYTHON = f"""import site
def load(root):
    site.addsitedir(root + "/{SITE}")
    import relu
"""


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def unpack_alone(layer, folder):
    """Unpack a layer into an empty folder, as overlay storage does. Whiteouts stay as marker files."""
    for name, content in layer.items():
        path = (folder / name).parent.resolve() / os.path.basename(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(path.with_name(f".wh.{path.name}"))
        if content == FOLDER:
            path.mkdir()
        elif isinstance(content, bytes):
            path.write_bytes(content)
        elif content == hard_link(content[1]):
            os.link(folder / content[1], path)
        else:
            path.symlink_to(content[1])
    return folder


def lay_over(upper, merged, is_root=True):
    """Merge a folder into another as overlayfs shows them, which never follows a link."""
    if (upper / ".wh..wh..opq").exists() and not is_root:
        remove(merged)
    merged.mkdir(exist_ok=True)
    for entry in sorted(upper.iterdir(), key=lambda entry: not entry.name.startswith(".wh.")):
        below = merged / entry.name.removeprefix(".wh.")
        is_folder = entry.is_dir() and not entry.is_symlink()
        if not is_folder or below.is_symlink() or below.is_file():
            remove(below)
        if is_folder:
            lay_over(entry, below, is_root=False)
        elif not entry.name.startswith(".wh."):
            shutil.copy(entry, below, follow_symlinks=False)


def stacks():
    """Yield each damage followed by each attempt to mend it, and some longer stacks."""
    for pair in itertools.product(DAMAGING, MENDING):
        yield [BASE, *pair]
    chance = random.Random(0)
    for _ in range(30):
        yield [BASE, *chance.sample(DAMAGING, 2), *chance.sample(MENDING, 2)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("runtime", ["umoci", "overlay"])
def test_after_a_pass_no_runtime_makes_an_image_that_runs_other_code(tmp_path, runtime):
    if runtime == "umoci" and not shutil.which("umoci"):
        pytest.skip("needs umoci")
    verdicts = {}
    for number, layers in enumerate(stacks()):
        saved, root = put(tmp_path / f"{number}/oci", image(layers)), tmp_path / f"{number}/root"
        if runtime == "umoci":
            unpack(saved, root, "relu")
        else:
            for height, layer in enumerate(layers):
                lay_over(unpack_alone(layer, tmp_path / f"{number}/layer{height}"), root)
        verdicts[root] = passes((), image=saved) or passes((), image=saved, env="/env")
    counts = tally(verdicts, what_runs(START_PYTHON, verdicts))
    assert counts[False, "marker"] > 15 and counts[True, "genuine"] > 20
