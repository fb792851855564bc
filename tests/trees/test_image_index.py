"""The forms of a saved image, and which images each holds."""

import json

import pytest

from kernelsum import LimitError, TargetError
from kernelsum.core import limits
from kernelsum.trees import holds_image, open_images
from kernelsum.trees.folder import FolderTree
from kernelsum.trees.image_layout import build_steps
from tests.archives import (
    ENGINE,
    FOLDER,
    PACKERS,
    Layout,
    blob_path,
    contents,
    hard_link,
    image,
    keep_nothing,
    only_image,
    opened,
    symlink,
    tar,
)
from tests.builders import put

LAYERS = [{"a": b"first", "pad": bytes(2 << 20), "b": b"first"}, {"b": b"second"}]
MERGED = LAYERS[0] | LAYERS[1]


def saved(folder, files, pack=""):
    return put(folder, {"image.tar": tar(files, pack)}) / "image.tar"


def roots(path):
    return list(open_images(str(path), keep_nothing, ENGINE))


def layer_files(files):
    return json.loads(files["manifest.json"])[0]["Layers"]


@pytest.mark.parametrize("pack", ["", "gz", "zst"])
@pytest.mark.parametrize("outer", [None, "", "gz"])
@pytest.mark.parametrize("without", [(), ("manifest.json",), ("index.json", "oci-layout")])
def test_every_form(tmp_path, pack, outer, without):
    files = {name: data for name, data in image(LAYERS, pack).items() if name not in without}
    path = put(tmp_path, files) if outer is None else saved(tmp_path, {"blobs": FOLDER} | files, outer)
    root = only_image(path)
    assert root.head("pad", 1) == b"\0" and contents(root) == MERGED
    assert (root.location, root.container, root.locate("a")) == (str(path), None, None) and root.store
    assert holds_image(FolderTree(str(path)) if outer is None else opened(tmp_path, path.read_bytes()))


@pytest.mark.parametrize("files", [{}, {"manifest.json": b'{"name": "a"}'}, {"manifest.json": b"[]"}])
def test_what_holds_no_image(tmp_path, files):
    assert not holds_image(FolderTree(str(put(tmp_path, files))))


@pytest.mark.parametrize("link", [lambda name: symlink(f"../{name}"), hard_link])
def test_an_old_docker_save_whose_layers_are_links(tmp_path, link):
    files = image(LAYERS, "")
    (item,) = json.loads(files["manifest.json"])
    links = {f"{number}/layer.tar": link(name) for number, name in enumerate(item["Layers"])}
    blobs = {name: data for name, data in files.items() if name.startswith("blobs")}
    index = json.dumps([item | {"Layers": list(links), "RepoTags": None}]).encode()
    assert contents(only_image(saved(tmp_path, blobs | links | {"manifest.json": index}))) == MERGED


def test_every_complete_image_of_a_nested_index(tmp_path):
    layout = Layout()
    amd, arm = (layout.image([{"a": name.encode()}], architecture=name) for name in ("amd64", "arm64"))
    unpulled = layout.image([{"a": b"s390x"}])
    del layout.files[blob_path(unpulled)]
    statement = layout.blob("", b"{}") | {"mediaType": "application/vnd.in-toto+json"}
    config = layout.blob("config.v1+json", {"rootfs": {"diff_ids": [statement["digest"]]}})
    attestation = layout.blob("manifest.v1+json", {"config": config, "layers": [statement]})
    inner = layout.blob("index.v1+json", {"manifests": [amd, attestation, unpulled, arm, amd]})
    path = saved(tmp_path, layout.oci(inner | {"annotations": {"io.containerd.image.name": "relu:2"}}))
    first, second = roots(path)
    assert [first.location, second.location] == [f"{path} (relu:2 linux/{a})" for a in ("amd64", "arm64")]
    assert first.store != second.store and first.head("a", 9) == b"amd64"
    first.close()
    assert second.head("a", 9) == b"arm64"


def test_indexes_that_disagree_are_both_checked(tmp_path):
    one, other = image([{"a": b"1"}]), image([{"a": b"2"}])
    found = roots(saved(tmp_path, other | one | {"index.json": other["index.json"]}))
    assert [root.head("a", 9) for root in found] == [b"1", b"2"]


def test_images_that_are_named_alike_get_numbers(tmp_path):
    layout = Layout()
    path = put(tmp_path, layout.oci(layout.image([{"a": b"1"}]), layout.image([])))
    assert [root.location for root in roots(path)] == [f"{path} (relu linux/amd64 #{n})" for n in (1, 2)]


@pytest.mark.parametrize("form", [put, saved])
@pytest.mark.parametrize("pack", ["", "gz"])
def test_every_blob_must_be_there_and_match_its_digest(tmp_path, form, pack):
    layout = Layout()
    files = layout.oci(layout.image(LAYERS, pack))
    for number, name in enumerate(name for name in files if name.startswith("blobs")):
        without = {other: data for other, data in files.items() if other != name}
        with pytest.raises(TargetError, match=f"(?=.*layer).*{name}.* is missing"):
            roots(form(tmp_path / f"without{number}", without))
        for data in (files[name] + bytes(512), files[name][:99], PACKERS[pack](tar({"b": b"other"}))):
            with pytest.raises(TargetError, match="layer"):
                roots(form(tmp_path / "changed", files | {name: data}))


def test_a_layer_is_held_to_its_diff_id(tmp_path):
    files = image([{"a": b"1"}], rootfs={"diff_ids": ["sha256:" + "0" * 64]})
    with pytest.raises(TargetError, match=r"layer 1 of .* does not match its digest sha256:0000"):
        roots(put(tmp_path, files))


GOOD = image([{"a": b"1"}])
BAD = {
    "no index": ({"a": b"1"}, "not an image"),
    "empty index": ({"index.json": b'{"manifests": null}'}, "lists none"),
    "not JSON": (GOOD | {"index.json": b"<html>"}, "index.json is malformed"),
    "deep": (GOOD | {"index.json": b"[" * 100_000}, "malformed"),
    "shape": (GOOD | {"manifest.json": b"[1]"}, "manifest.json is malformed"),
    "digest": (GOOD | {"index.json": b'{"manifests": [{"digest": "sha256:../../a"}]}'}, "malformed"),
    "two spellings": (GOOD | {"index.json": GOOD["index.json"][:-1] + b', "Manifests": []}'}, "malformed"),
    "count": (image([{"a": b"1"}], rootfs={}), "number of layers"),
    "twice": ([*GOOD.items(), ("./index.json", b"{}")], "twice"),
}


@pytest.mark.parametrize("case", BAD)
def test_an_image_that_does_not_open(tmp_path, case):
    files, says = BAD[case]
    with pytest.raises(TargetError, match=says):
        roots(saved(tmp_path, files))


def test_an_image_that_is_absent_or_cut_short(tmp_path):
    with pytest.raises(TargetError, match="cannot open"):
        roots(tmp_path / "image.tar")
    with pytest.raises(TargetError, match="cut short"):
        roots(put(tmp_path, {"image.tar": tar(image(LAYERS, ""))[: 1 << 20]}) / "image.tar")


def test_an_index_does_not_hide_the_root_folder_that_it_lies_in(tmp_path):
    with pytest.raises(TargetError, match="both an image's index and the folder usr"):
        roots(put(tmp_path, GOOD | {"usr/lib/a.so": b"changed"}))


def test_a_folder_names_no_layer_outside_itself(tmp_path):
    (name,) = layer_files(GOOD)
    index = GOOD["manifest.json"].replace(name.encode(), b"../outside")
    put(tmp_path, {"outside": GOOD[name]})
    with pytest.raises(TargetError, match="missing"):
        roots(put(tmp_path / "image", GOOD | {"manifest.json": index, "index.json": b'{"manifests": []}'}))


@pytest.mark.parametrize("limit", ["IMAGE_BYTES", "IMAGE_DOCUMENT_BYTES", "IMAGE_DOCUMENTS", "IMAGE_LAYERS"])
@pytest.mark.parametrize("form", [put, saved])
def test_limits(tmp_path, monkeypatch, limit, form):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(LimitError, match="the limit"):
        roots(form(tmp_path, image(LAYERS)))


@pytest.mark.parametrize(
    ("created_by", "step"),
    [
        ("/bin/sh -c pip  install\n x", "RUN pip install x"),
        ("/bin/sh -c #(nop) COPY dir:1 in /app ", "COPY dir:1 in /app"),
        ("RUN |2 A=1 B=2 /bin/bash -c rm a # buildkit", "RUN rm a"),
        ("x" * 500, "x" * 117 + "..."),
        (None, ""),
    ],
)
def test_build_steps(created_by, step):
    history = [{"created_by": "ENV A=1", "empty_layer": True}, {"created_by": created_by}]
    assert build_steps(history, 1) == [step] and build_steps(history, 2) == build_steps(None, 2) == ["", ""]


@pytest.mark.parametrize("key", ["Env", "env"])
def test_the_variables_of_the_configuration(tmp_path, key):
    root = only_image(put(tmp_path / "set", image([{"d/a": b""}], config={key: ["A=1", "B=x=y", "A=2"]})))
    assert (
        root.image_configuration.variables
        == root.at("d").image_configuration.variables
        == {"A": "2", "B": "x=y"}
    )
    assert only_image(put(tmp_path / "unset", image([{}], config=None))).image_configuration.variables == {}
    assert only_image(put(tmp_path / "unpacked", {"a": b""})).image_configuration.variables == {}


def test_the_user_and_the_working_folder_of_the_configuration(tmp_path):
    labels = {"env": "a label may be spelt in two ways", "ENV": ""}
    root = only_image(
        put(tmp_path, image([{}], config={"User": "1:2", "WorkingDir": "/app", "Labels": labels}))
    )
    assert (root.image_configuration.user, root.image_configuration.working_folder) == ("1:2", "/app")
    with pytest.raises(TargetError, match="malformed"):
        only_image(put(tmp_path, image([{}], config={"Env": [], "env": ["PYTHONPATH=/x"]})))
