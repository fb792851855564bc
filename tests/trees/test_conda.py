import hashlib
import os
import random
import zipfile

import pytest

from kernelsum import TargetError, UsageError
from tests.archives import conda, conda_info, conda_parts, contents, faults, opened, symlink, tar, zipped
from tests.builders import PAYLOAD

PARTS = conda_parts(PAYLOAD)
PKG = "pkg-relu-1.0-0.tar.zst"


@pytest.mark.parametrize("name", ["relu-1.0-0.conda", "download"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_both_tars_are_one_tree(tmp_path, name, method):
    tree = opened(tmp_path, data := zipped(PARTS, method), name)
    assert contents(tree) == PAYLOAD | conda_info(PAYLOAD) and faults(tree) == []
    assert tree.container.digest("sha256") == hashlib.sha256(data).digest()


def test_a_zip_that_is_named_so_stays_a_zip(tmp_path):
    assert contents(opened(tmp_path, zipped(PARTS), "a.zip")) == PARTS


def test_the_tars_share_their_names_and_links(tmp_path):
    files = {"info/index.json": b"1", "l": symlink("info/a"), "m": symlink("../other")}
    tree = opened(tmp_path, conda(files, {"info/index.json": b"2", "info/a": b"3"}), "a.conda")
    assert faults(tree) == ["conflict info/index.json", "unsafe-path m"]
    assert tree.head("l", 9) == b"3" and tree.link_text("m") == "../other"


def test_the_digest_is_of_the_bytes_that_the_members_came_from(tmp_path):
    files = {"a": random.Random(1).randbytes(3 << 20)}
    tree, path = opened(tmp_path, data := conda(files), "a.conda"), tmp_path / "a.conda"
    assert tree.head("a", 1 << 30) == files["a"] and tree.container.read_all() == data
    status = path.stat()
    path.write_bytes(data.replace(files["a"][:9], bytes(9)))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(TargetError, match="changed"):
        tree.container.digest("sha256")
    tree.close()
    with pytest.raises(UsageError, match="closed"):
        tree.container.read_all()


BAD = {
    "extra": (zipped(PARTS | {"a.pth": b""}), "nothing else"),
    "second": (zipped(PARTS | {"pkg-z.tar.zst": PARTS[PKG]}), "nothing else"),
    "half": (zipped({PKG: PARTS[PKG]}), "nothing else"),
    "prefixed": (b"junk" + zipped(PARTS), "it does not start with its first member"),
    "unsafe": (zipped(PARTS | {"../a": b""}), "outside"),
    "cut": (zipped(PARTS)[:-30], "does not open as a zip"),
    "cut inside": (zipped(PARTS | {PKG: tar(PAYLOAD, "zst")[:-5]}), rf"{PKG} in a\.conda is cut short"),
    "crc": (zipped(PARTS).replace(b": 2}", b": 3}"), "CRC"),
    "local name": (zipped(PARTS).replace(b"pkg-", b"pkG-", 1), "names another file"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_package_that_does_not_open(tmp_path, case):
    data, says = BAD[case]
    with pytest.raises(TargetError, match=says):
        opened(tmp_path, data, "a.conda")
