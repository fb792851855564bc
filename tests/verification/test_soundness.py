"""A pass means what it says, whatever is added to a tree and wherever its package is moved."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelsum
from kernelsum import reports
from tests import archives
from tests.builders import (
    INFO,
    TAG,
    archive,
    checksums_text,
    compiled,
    distribution,
    in_hex,
    install,
    kernel_variant,
    listed_folder,
    metadata_text,
    put,
    under,
)
from tests.generated import CHANGES, FILES, KINDS, build, changed

SITE = "lib/python3.12/site-packages"
# All that classification looks for. None of it lists a digest.
MARKERS = {
    "pyvenv.cfg": "home = /usr/bin\nuv = 1\n",
    "conda-meta/history": "",
    "conda-meta/x-1-0.json": '{"name": "x", "files": [], "paths_data": {"paths": []}}',
    "x-1.dist-info/INSTALLER": "pip\n",
    "x-1.dist-info/RECORD": "checksums.txt,,\na/b/checksums.txt,,\nmetadata.json,,\n",
    "relu-2.0.dist-info/RECORD": "relu-2.0.dist-info/RECORD,,\n",
    f"{SITE}/x-1.dist-info/INSTALLER": "pip\n",
    "build/cpu/metadata.json": '{"backend": {"type": "cpu"}}',
    "build/aside/x": "1",
    "result/x/metadata.json": "[]",
    "models--a--b/snapshots/c/x": "1",
    "kernels--a--b/snapshots/d/metadata.json": "{",
    "snapshots/c/x": "1",
    "checksums.txt": "",
    "SHA256SUMS": "# nothing\n",
    "metadata.json": '{"python-depends": []}',
    "info/paths.json": '{"paths": [], "paths_version": 1}',
    "oci-layout": '{"imageLayoutVersion": "1.0.0"}',
    "index.json": '{"schemaVersion": 2, "manifests": []}',
    "x-1-py3-none-any.whl": "PK",
    "README.md": "1",
}
LINKS = [("build", "."), ("result", "relu"), ("lib64", "lib"), ("hub", ".."), ("x-1.dist-info", "relu")]
ADDITIONS = st.lists(
    st.tuples(st.integers(0, 63), st.sampled_from([*MARKERS, *LINKS])), min_size=1, max_size=5
)
FOLDER_KINDS = [kind for kind in KINDS if kind not in ("wheel", "tar", "image")]
ASIDE = ["aside", SITE, "build/aside", "kernels--a--b/snapshots/c/build/x", "models--a--b/snapshots/c", "~x"]


def add(root, additions):
    """Put each marker into one of the existing folders, without replacing anything."""
    folders = sorted(path for path in (root, *root.rglob("*")) if path.is_dir() and not path.is_symlink())
    for pick, marker in additions:
        # The root is where a marker does most.
        folder = root if pick % 2 else folders[pick // 2 % len(folders)]
        name = marker if marker in MARKERS else marker[0]
        place = folder / name
        if os.path.lexists(place) or any(p.is_symlink() or p.is_file() for p in place.parents):
            continue
        if marker in MARKERS:
            put(place.parent, {place.name: MARKERS[marker]})
        else:
            place.symlink_to(marker[1])


def damage(report):
    """Return the damaged files by their real paths, since a marker may give a file to another target."""
    roots = {target.target: target.root for target in report.targets}
    return {
        (item.kind, os.path.realpath(os.path.join(roots[item.target], item.path)))
        for item in report.findings
        if item.kind in ("modified", "missing")
    }


@pytest.mark.parametrize("kind", FOLDER_KINDS)
@given(FILES, st.sampled_from(["change", "delete", "rename"]), st.integers(0, 63), ADDITIONS)
def test_files_that_list_no_digests_hide_no_damage(tmp_path_factory, kind, files, change, pick, additions):
    root = tmp_path_factory.mktemp(kind)
    target, options, _ = build(kind, root, files, changed(files, change, pick)[0])
    before = damage(kernelsum.verify(target, **options))
    add(root, additions)
    assert before and before <= damage(kernelsum.verify(target, **options))


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "relu-1.0-py3-none-any.whl"])
@given(FILES, st.integers(0, 63), st.lists(st.sampled_from(list(MARKERS)), min_size=1, max_size=4))
def test_members_that_list_no_digests_hide_no_damage(tmp_path_factory, name, files, pick, markers):
    after, ((_, path),) = changed(files, "change", pick)
    lead = "" if name.endswith(".whl") else "a/b/"
    members = {lead + member: data for member, data in {**distribution(files), **after}.items()}
    members = {marker: MARKERS[marker].encode() for marker in markers} | members
    pack = archives.tar if name.endswith(".tar") else archives.zipped
    report = kernelsum.verify(put(tmp_path_factory.mktemp("a"), {name: pack(members)}) / name)
    assert ("modified", lead + path) in [(item.kind, item.path) for item in report.findings]


def pins_of(root):
    names = ("metadata.json", "checksums.txt", "RECORD", "paths.json")
    return [in_hex(path.read_bytes()) for name in names for path in root.rglob(name)]


def passes(target, **options):
    try:
        return kernelsum.verify(target, **options).ok
    except kernelsum.KernelsumError:
        return False


@pytest.mark.parametrize("kind", [kind for kind in FOLDER_KINDS if kind != "dist"])
@given(FILES, st.integers(0, 63), st.sampled_from(ASIDE), st.booleans(), ADDITIONS)
def test_a_package_that_was_moved_aside_never_passes(
    tmp_path_factory, kind, files, pick, aside, whole, additions
):
    root, genuine = tmp_path_factory.mktemp(kind), tmp_path_factory.mktemp("genuine")
    target, options, _ = build(kind, root, files, files)
    pins = pins_of(root)
    assert passes(target, pin=pins, **options)
    manifests = [path for path in root.rglob("*") if path.is_file() and in_hex(path.read_bytes()) in pins]
    package = manifests[0].parents[manifests[0].name in ("RECORD", "paths.json")]
    shutil.copytree(root if whole else package, genuine, dirs_exist_ok=True)
    manifests[0].unlink()
    put(package, {sorted(files)[pick % len(files)]: b"other bytes than any that were listed" * 2})
    shutil.copytree(genuine, root / "x" / aside if (root / aside).exists() else root / aside)
    add(root, additions)
    assert not passes(target, pin=pins, **options)


@pytest.mark.parametrize("kind", [kind for kind in FOLDER_KINDS if kind != "dist"])
@given(FILES, ADDITIONS, st.integers(0, 63), st.sampled_from(["x.py", "x.so", "x.pth", "x.md.py", "blobs/x"]))
def test_an_anchored_pass_leaves_no_file_unaccounted(tmp_path_factory, kind, files, additions, pick, name):
    root = tmp_path_factory.mktemp(kind)
    target, options, _ = build(kind, root, files, files)
    pins = pins_of(root)
    add(root, additions)
    folders = sorted(path for path in (root, *root.rglob("*")) if path.is_dir() and not path.is_symlink())
    stray = put(folders[pick % len(folders)], {name: "code"}) / name
    report = kernelsum.verify(target, pin=pins, **options)
    roots = {checked.target: checked.root for checked in report.targets}
    failing = {
        os.path.realpath(f"{roots[f.target]}/{f.path}") for f in report.findings if f.severity == "error"
    }
    is_in_a_model = "models--a--b" in stray.parts and kind in ("repository", "hub", "searched", "environment")
    is_condas_own = any(above.name == "info" and (above / "paths.json").exists() for above in stray.parents)
    assert str(stray) in failing or is_in_a_model or is_condas_own


KERNEL = {"__init__.py": b"from . import ops\nVALUE = ops.VALUE\n", "ops.py": b"VALUE = 'genuine'\n"}
EVIL = "VALUE = 'changed'\n"
LOAD = """import importlib, json, pathlib, sys
from kernels._internals import importer
from kernels._internals.variants import get_variants_local
def by_kernels(root):
    for folder in (root, root / "build"):
        for variant in get_variants_local(folder):
            yield folder / variant.variant_str
    if (root / "metadata.json").exists():
        yield root
values = []
for root in map(pathlib.Path, sys.argv[1:]):
    for number, place in enumerate(by_kernels(root)):
        for name in [name for name in sys.modules if name.startswith(("_relu", place.name))]:
            del sys.modules[name]
        sys.path.insert(0, str(place.parent))
        importlib.invalidate_caches()
        by_name = lambda: importlib.import_module(place.name)
        for load in (lambda: importer._import_from_path(place, {}), by_name):
            try:
                values.append([str(root), load().VALUE])
            except (OSError, ImportError, ValueError, AttributeError):
                pass
        del sys.path[0]
print(json.dumps(values))"""


def mutations():
    """Yield ways to get other code loaded, and harmless changes that let some of the trees pass."""
    variant, names = "build/torch-cpu", {"name": "relu", "id": "_relu"}
    as_array = json.dumps(["relu", "_relu", 1, "MIT", None, None, [], {"type": "cpu"}])
    yield lambda root: put(root, {"README.md": EVIL, ".gitignore": "*", "empty.txt": ""})
    yield lambda root: compiled(root / variant / "ops.py")
    yield lambda root: put(root, {"pyvenv.cfg": "home = /a"})
    yield lambda root: put(root, {"models--a--b/snapshots/c/ops.py": EVIL})
    yield lambda root: put(root, {f"{variant}/ops.py.lock": "", f"{variant}/metadata.json.sig": EVIL})
    yield lambda root: put(root, {f"{variant}/__pycache__/ops.{TAG}.pyc": "short"})
    yield lambda root: put(root, {f"{variant}/ops.py": EVIL})
    yield lambda root: put(root, {f"{variant}/ops/__init__.py": EVIL})
    yield lambda root: compiled(root / variant / "ops.py", EVIL)
    yield lambda root: compiled(root / variant / "ops.py", EVIL, "UNCHECKED_HASH")
    yield lambda root: (root / variant / "__init__.pyc").symlink_to(
        compiled(put(root.with_name(f"{root.name}-c"), {"a.py": EVIL}) / "a.py")
    )
    yield (
        lambda root: (
            (root / variant / "ops").exists()
            or (root / variant / "ops").symlink_to(
                put(root.with_name(f"{root.name}-out"), {"__init__.py": EVIL})
            )
        )
    )
    yield lambda root: kernel_variant(root / "torch-cpu", {"__init__.py": EVIL.encode()}, **names)
    yield lambda root: put(root, {"torch-cpu/metadata.json": as_array, "torch-cpu/__init__.py": EVIL})
    yield lambda root: put(root, {"metadata.json": metadata_text({}, digest=None), "__init__.py": EVIL})
    yield lambda root: put(
        root, {"build/torch-cuda/metadata.json": metadata_text(KERNEL), "build/torch-cuda/__init__.py": EVIL}
    )
    yield lambda root: put(root, {"x-1.dist-info/INSTALLER": "pip", f"{variant}/ops.py": EVIL})


def test_after_an_anchored_pass_no_loader_runs_a_changed_byte(tmp_path):
    steps, verdicts = list(mutations()), {}
    for number, pair in enumerate(
        (a, b) for index, a in enumerate(steps) for b in [None, *steps[index + 1 :]]
    ):
        root = tmp_path / f"tree{number}"
        pin = in_hex((kernel_variant(root / "build/torch-cpu", KERNEL) / "metadata.json").read_bytes())
        for step in filter(None, pair):
            step(root)
        verdicts[str(root)] = passes(root, pin=pin)
    done = subprocess.run([sys.executable, "-B", "-c", LOAD, *verdicts], capture_output=True, check=True)
    seen = Counter((verdicts[root], value) for root, value in json.loads(done.stdout))
    # The loaders did run changed code in many trees, and genuine code in those that passed.
    assert (seen[True, "changed"], seen[False, "changed"] > 50, seen[True, "genuine"] > 20) == (0, True, True)


ODDITIES = {
    "nothing": {},
    "a nested list that agrees": {
        "relu/sub/checksums.txt": checksums_text({"a": b"1"}).encode(),
        "relu/sub/a": b"1",
    },
    "one that does not": {
        "relu/sub/checksums.txt": checksums_text({"a": b"2", "b": b"3"}).encode(),
        "relu/sub/a": b"1",
    },
    "a padded name": {"relu/sub/checksums.txt": checksums_text({"a ": b"1"}).encode(), "relu/sub/a": b"1"},
    "a nested variant": under(
        "relu/sub", {"metadata.json": metadata_text({"a": b"1"}).encode(), "a": b"1", "b": b"2"}
    ),
}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("dist", "image")])
@settings(max_examples=30)
@given(FILES, CHANGES, st.integers(0, 63), st.sampled_from(list(ODDITIES)))
def test_read_bytes_serves_exactly_what_verify_verifies(tmp_path_factory, kind, files, change, pick, oddity):
    after, _ = changed(files, change, pick)
    target, _, lead = build(
        kind, tmp_path_factory.mktemp(kind), files | ODDITIES[oddity], after | ODDITIES[oddity]
    )
    report, served = kernelsum.verify(target), {}
    with kernelsum.open_package(target) as package:
        for name in {*package.names(), *(lead + name for name in after)}:
            try:
                served[name] = package.read_bytes(name)
            except kernelsum.IntegrityError as error:
                assert error.findings[0].path in [item.path for item in report.findings]
    assert len(served) == report.files_verified
    assert served.keys().isdisjoint(item.path for item in report.findings if item.severity == "error")
    assert all(served[lead + name] == data for name, data in after.items() if lead + name in served)


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["intact", "waived", "failed"]), min_size=4, max_size=4), st.booleans())
def test_every_report_gives_each_package_the_same_verdict(tmp_path_factory, fates, has_a_stray):
    root = tmp_path_factory.mktemp("mixed")
    extras = [
        {"intact": {}, "waived": {"relu/x.log": b"1"}, "failed": {"relu/x.py": b"1"}}[fate] for fate in fates
    ]
    put(kernel_variant(root / "a"), extras[0])
    put(listed_folder(root / "b"), extras[1])
    put(install(root / "env"), extras[2])
    if has_a_stray:
        put(root, {"stray": "1"})
    (root / "w").mkdir()
    archive(root / "w", distribution() | extras[3])
    report = kernelsum.verify(root, allow=["unlisted:*.log", "unused"])
    expected = ["failed"] * 2 if has_a_stray else fates[:2]
    by_manifest = sorted(
        report.packages, key=lambda package: (package.manifest.startswith(INFO), "whl" in package.target)
    )
    assert [package.status for package in by_manifest] == [*expected, *fates[2:]]
    statuses = [package.status for package in report.packages]
    cases = ElementTree.fromstring(reports.render("junit", report)).iter("testcase")
    assert [case.find("failure") is not None for case in cases] == [status == "failed" for status in statuses]
    rows = [
        line.split()[0].lower()
        for line in reports.render("text", report).splitlines()
        if " authenticated" in line
    ]
    assert rows == statuses and report.ok == ("failed" not in statuses)
