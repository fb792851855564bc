"""How much of a saved image is read, what may follow a layer, and the forms that cannot be read."""

import gzip
import random
import shutil
import struct

import pytest

import kernelsum
from benchmarks.images import offline
from kernelsum import LimitError, TargetError
from kernelsum.core import limits
from kernelsum.trees import tar_headers
from kernelsum.trees.archive import FileSource
from tests.archives import ENGINE, PACKERS, contents, image, only_image, opened, symlink, tar
from tests.builders import in_hex, put

INDEX = tar({"stargz.index.json": b'{"version": 1, "entries": []}'})
LAYER = tar({"a": b"1"})


@pytest.fixture
def bytes_read(monkeypatch):
    """The length of each read from an archive on disk."""
    lengths = []
    read_at = FileSource._read_at

    def counting(source, count, offset):
        data = read_at(source, count, offset)
        lengths.append(len(data))
        return data

    monkeypatch.setattr(FileSource, "_read_at", counting)
    return lengths


@pytest.mark.parametrize("pack", ["", "gz"])
@pytest.mark.parametrize("order", [lambda blobs: None, list.reverse, random.Random(1).shuffle], ids=range(3))
def test_a_compressed_image_is_read_once_in_each_pass(tmp_path, bytes_read, order, pack):
    files = {f"f{number}": random.Random(number).randbytes(40_000) for number in range(60)}
    layers = []
    for name, data in files.items():
        # Builders repeat one blob for every step that writes the same files.
        layers += [{name: data, "last": name.encode()}, {"repeated": b"1"}]
    blobs = list(image(layers, pack).items())
    order(blobs)
    path = put(tmp_path, {"image.tar.gz": tar(blobs, "gz")}) / "image.tar.gz"
    size = path.stat().st_size

    root = only_image(path)
    # One pass finds the index, and one hashes the layers.
    assert sum(bytes_read) < 2.1 * size
    bytes_read.clear()
    assert contents(root) == files | {"last": b"f59", "repeated": b"1"}
    assert sum(bytes_read) < 1.1 * size
    bytes_read.clear()
    assert len(root.measure(dict.fromkeys(files, ("sha512",)), ENGINE).hashed) == len(files)
    assert sum(bytes_read) < 1.1 * size
    assert "layer 120 " in root.history("repeated") and "layer 3 " in root.history("f1")


def test_a_repeated_layer_is_held_to_each_digest_and_to_the_limits(tmp_path, monkeypatch):
    files = image([LAYER, LAYER], rootfs={"diff_ids": [f"sha256:{in_hex(LAYER)}", "sha256:" + "0" * 64]})
    with pytest.raises(TargetError, match="does not match its digest sha256:0000"):
        only_image(put(tmp_path, {"a.tar": tar(files)}) / "a.tar")
    monkeypatch.setattr(limits, "ENTRIES", 30)
    files = image([dict.fromkeys("abcd", b"")] * 10)
    with pytest.raises(LimitError):
        only_image(put(tmp_path, {"a.tar": tar(files)}) / "a.tar")


def test_a_layer_in_estargz(tmp_path, monkeypatch):
    """The index is a gzip member of its own, and an empty member at the end says where it starts."""
    first = gzip.compress(LAYER)
    extra = b"SG" + struct.pack("<H", 22) + b"%016xSTARGZ" % len(first)
    footer = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff" + struct.pack("<H", 26) + extra + b"\1\0\0\xff\xff" + bytes(8)
    monkeypatch.setitem(PACKERS, "gz", lambda data: first + gzip.compress(INDEX) + footer)
    assert contents(only_image(put(tmp_path, image([LAYER + INDEX])))) == {"a": b"1"}
    monkeypatch.setattr(tar_headers, "_ESTARGZ_INDEX_BYTES", 9)
    with pytest.raises(LimitError, match="eStargz"):
        only_image(tmp_path)


@pytest.mark.parametrize(
    "rest",
    [
        b"x",
        tar({"b": b"1"}),
        tar({"stargz.index.json": symlink("a")}),
        tar({"d/stargz.index.json": b"{}"}),
        tar({"stargz.index.json": b"{}", "b": b"1"}),
        INDEX + INDEX,
        INDEX + b"x",
        INDEX[:1000] + b"x" + INDEX[1001:],
    ],
    ids=range(8),
)
def test_nothing_else_may_follow_a_layer(tmp_path, rest):
    with pytest.raises(TargetError, match="data after the end"):
        only_image(put(tmp_path, image([LAYER + rest])))


def test_no_index_may_follow_another_tar(tmp_path):
    with pytest.raises(TargetError, match="data after the end"):
        opened(tmp_path, LAYER + INDEX)


@pytest.mark.parametrize(
    ("head", "says"),
    [
        (b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0", "SIF image.*apptainer build --sandbox"),
        (b"hsqs\x05\0\0\0", "squashfs image.*unsquashfs"),
    ],
)
def test_an_image_that_is_a_file_system_is_refused_by_name(tmp_path, head, says):
    path = put(tmp_path, {"image": head + bytes(4096)}) / "image"
    for options in ({"image": path}, {"targets": path}):
        with pytest.raises(TargetError, match=says):
            kernelsum.verify(**options)
    assert kernelsum.verify(path, pin=in_hex(path.read_bytes())).ok


@pytest.mark.skipif(not shutil.which("skopeo"), reason="needs skopeo")
def test_skopeos_folder_is_refused_with_a_command_that_converts_it(tmp_path):
    source, folder, converted = put(tmp_path / "oci", image([LAYER])), tmp_path / "dir", tmp_path / "new"
    offline("skopeo", "copy", "--insecure-policy", f"oci:{source}", f"dir:{folder}")
    with pytest.raises(TargetError, match="`skopeo copy dir:IMAGE oci:FOLDER`"):
        kernelsum.verify(image=folder)
    with pytest.raises(TargetError, match="is a container image"):
        kernelsum.verify(folder)
    offline("skopeo", "copy", "--insecure-policy", f"dir:{folder}", f"oci:{converted}")
    assert contents(only_image(converted)) == {"a": b"1"}
