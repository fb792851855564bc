"""What layers make together, and the views of it."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.images import unpack
from kernelsum import TargetError, UsageError
from kernelsum.core import limits
from kernelsum.trees import open_archive
from kernelsum.trees.base import FileStatus, Node
from tests.archives import (
    ENGINE,
    FOLDER,
    contents,
    hard_link,
    image,
    keep_nothing,
    only_image,
    snapshot,
    symlink,
    tar,
    zipped,
)
from tests.builders import put

BASE = {"d/a": b"1", "d/e/b": b"2", "l": symlink("/d")}
LINK = {"l": Node.FOLDER_LINK}


def stacked(folder, *layers, **config):
    return only_image(put(folder, image(layers, **config)))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ({"d/.wh.a": b"", "d/.wh.absent": b""}, {"d/e/b": b"2", **LINK}),
        ({"l/.wh.e": b""}, {"d/a": b"1", **LINK}),
        ({".wh.d": b""}, {"l": Node.BROKEN_LINK}),
        ({"d/e/c": b"3", "d/.wh..wh..opq": b"", ".wh.d": b""}, {"d/e/c": b"3", **LINK}),
        ({"d/a": b"3", "d/.wh.a": b"", ".wh.l": b""}, {"d/a": b"3", "d/e/b": b"2"}),
        ({"/../l/e": b"3", "./": FOLDER, "d": FOLDER}, {"d/a": b"1", "d/e": b"3", **LINK}),
        ({"l": FOLDER, "l/c": b"3", "d": b"4"}, {"d": b"4", "l/c": b"3"}),
        ({"h": hard_link("l/a"), "d/a": b"3"}, {"h": b"1", "d/a": b"3", "d/e/b": b"2", **LINK}),
    ],
)
def test_a_layer_over_another(tmp_path, layer, expected):
    assert contents(stacked(tmp_path, BASE, layer)) == expected


@pytest.mark.parametrize(
    "layer",
    [
        {"d/a/b": b""},
        {"h": hard_link("absent")},
        {"h": hard_link("d")},
        {"loop": symlink("loop"), "loop/a": b""},
        {".": symlink("d")},
        {"d/.wh...": b""},
    ],
)
def test_a_layer_that_cannot_be_applied(tmp_path, layer):
    with pytest.raises(TargetError, match=r"layer 2 of .* cannot be applied"):
        stacked(tmp_path, BASE, layer)


def test_a_layer_that_matches_its_digest_needs_no_end_marker(tmp_path):
    assert contents(stacked(tmp_path, tar({"a": b"1"})[:513], b"", tar({"b": b""})[:512])) == {
        "a": b"1",
        "b": b"",
    }


def test_history(tmp_path):
    root = stacked(
        tmp_path,
        BASE | {"x/y": b"", "kept": b"", "again": b"", "m": symlink("d")},
        {"d/a": b"3", "d/.wh.e": b"", "x": b"", "late": symlink("kept"), ".wh.again": b"", ".wh.m": b""},
        {"d/e/c": b"", "again": b"", "broken": symlink("nowhere")},
    )
    written, removed = "last written by layer {0} (RUN step-{0})".format, "removed by layer 2 (RUN step-2)"
    expected = {"kept": written(1), "l/a": written(2), "late": written(2), "again": written(3)}
    expected |= {"broken": written(3), "never": None, "l/never": None}
    expected |= dict.fromkeys(["d/e/b", "l/e/b", "x/y", "m/a"], removed)
    assert {path: root.history(path) for path in expected} == expected
    assert root.at("/d").history("e/b") == removed
    assert stacked(tmp_path / "bare", BASE, history=None).history("d/a") == "last written by layer 1"


@pytest.fixture(params=["layers", "unpacked"])
def root(request, tmp_path):
    """One root folder, in both of the forms that must behave alike."""
    host = put(tmp_path, {"host": b"of the host"}) / "host"
    tool = tarfile.TarInfo("env/bin/tool")
    tool.mode = 0o755
    files = {
        "env/lib/site/a": b"1",
        "usr/b": b"2",
        "usr/a.whl": zipped({"a": b"3"}),
        "usr/a.tar": tar({"a": b"3"}),
    }
    links = {"env/lib64": "lib", "opt": "/env", "env/lib/site/b": "/../usr/b", "out": str(host)}
    links |= {"up": "../host", "outer": str(tmp_path), "loop": "loop"}
    if request.param == "layers":
        return stacked(
            tmp_path / "root", files | {tool: b"4"} | {name: symlink(to) for name, to in links.items()}
        )
    if os.name == "nt":
        pytest.skip("needs POSIX links")
    folder = put(tmp_path / "root", files | {tool.name: b"4"})
    (folder / tool.name).chmod(tool.mode)
    for name, target in links.items():
        (folder / name).symlink_to(target)
    return only_image(folder)


def test_links_never_lead_to_the_host(root):
    paths = ["out", "up", "loop", "outer/host", "../host", "usr/b/x", "x" * 300, "a\0"]
    assert root.look(paths) == dict.fromkeys(paths[:3], Node.BROKEN_LINK)
    assert all(isinstance(data, OSError) for _, data in root.read(paths, 99))
    assert set(root.measure(dict.fromkeys(paths, ("sha256",)), ENGINE).errors) == set(paths)
    assert (
        root.status(paths) == {}
        and root.locate("usr/b") is None
        and root.at("outer").children("") == {".": Node.FAULTY}
    )


def test_views(root):
    site = root.at("/opt").at("lib64/site", reach="../..")
    assert site.location == f"{root.location}:/opt/lib64/site" and site.store == root.store
    assert contents(site) == {"a": b"1", "b": b"2"} and site.head("../../bin/tool", 9) == b"4"
    assert [site.real(path) for path in ("", "b", "absent/c")] == [
        "/env/lib/site",
        "/usr/b",
        "/env/lib/site/absent/c",
    ]
    assert [site.resolve(path) for path in ("a", "../../bin/tool", "b")] == ["a", "../../bin/tool", None]
    assert [site.link_text(path) for path in ("a", "b")] == [None, "/../usr/b"]
    assert site.status(["b", "../../bin/tool"]) == {
        "b": FileStatus(1, False),
        "../../bin/tool": FileStatus(1, True),
    }
    assert site.at("/usr").head("b", 9) == b"2" and root.at("").location == f"{root.location}:/"


@pytest.mark.parametrize("name", ["a.whl", "a.tar"])
def test_an_archive_inside_an_image(root, monkeypatch, name):
    tree = open_archive(root.at("usr"), name, "there", keep_nothing, ENGINE)
    assert contents(tree) == {"a": b"3"} and tree.container.read_all() == root.head(f"usr/{name}", 1 << 20)
    assert tree.location == "there" and tree.store not in ("", root.store)
    tree.close()
    with pytest.raises(TargetError, match="cannot open there"):
        open_archive(root, name, "there", keep_nothing, ENGINE)
    monkeypatch.setattr(limits, "INNER_ARCHIVE_BYTES", 9)
    with pytest.raises(TargetError, match="limit for an archive inside an image"):
        open_archive(root.at("usr"), name, "there", keep_nothing, ENGINE)


def test_only_the_root_closes_the_image(tmp_path):
    root = stacked(tmp_path, BASE)
    view = root.at("d")
    root.at("").close()
    assert view.head("a", 9) == b"1"
    root.close()
    with pytest.raises(UsageError, match="closed"):
        view.head("a", 9)


def test_an_unpacked_folder_that_cannot_be_looked_into(tmp_path, monkeypatch):
    root = only_image(put(tmp_path, {"secret/a": b"1", "d/a": b""}))
    (tmp_path / "d/l").symlink_to("/secret/a")
    lstat = os.lstat

    def refusing(path, **options):
        if str(path).endswith("secret/a"):
            raise PermissionError(13, "Permission denied")
        return lstat(path, **options)

    monkeypatch.setattr(os, "lstat", refusing)
    nodes, (fault,) = root.list(["d"], deep=True)
    assert nodes["d/l"] is Node.FAULTY and (fault.kind, fault.path) == ("unreadable", "d/l")
    assert root.real("secret/a") == "/secret/a" and root.link_text("secret/a") is None


_PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
_FOLDERS = st.sampled_from(["", "a/", "b/", "a/b/", "c/a/"])
_FILES = st.builds("{}{}".format, _FOLDERS, st.sampled_from("fg"))
_TARGETS = st.builds("{}{}".format, st.sampled_from(["", "/", "../", "../../../"]), _PATHS | _FILES)
_CONTENT = st.binary(min_size=1, max_size=2)
# Each is a run of members. Files mostly have names of their own, so that most stacks can be unpacked.
_RUNS = st.one_of(
    st.lists(st.tuples(_FILES, _CONTENT), min_size=1, max_size=3),
    st.tuples(st.tuples(_PATHS, st.just(FOLDER) | _CONTENT)),
    st.tuples(st.tuples(_PATHS | _FILES, _TARGETS.map(symlink))),
    st.builds(lambda old, new, data: [(old, data), (new, hard_link(old))], _FILES, _FILES, _CONTENT),
    st.builds(
        lambda folder, name: [(f"{folder}.wh.{name}", b"")], _FOLDERS, st.sampled_from([*"abfg", ".wh..opq"])
    ),
)
_LAYERS = st.lists(_RUNS, min_size=1, max_size=5).map(lambda runs: [member for run in runs for member in run])


@pytest.mark.skipif(not shutil.which("umoci"), reason="needs umoci")
@given(st.lists(_LAYERS, min_size=2, max_size=4))
def test_layers_make_what_umoci_unpacks(layers):
    with tempfile.TemporaryDirectory() as name:
        layout, folder = put(Path(name, "oci"), image(layers)), Path(name, "root")
        if unpack(layout, folder, "relu"):
            assert snapshot(only_image(layout)) == snapshot(only_image(folder))
        else:
            with pytest.raises(TargetError, match="cannot be applied"):
                only_image(layout)
