"""What a tar holds: names, links and kinds of member."""

import hashlib
import shutil
import subprocess
import tarfile

import pytest

from kernelsum import TargetError, UsageError
from kernelsum.trees import is_archive, open_archive
from kernelsum.trees.base import FileStatus, Node
from kernelsum.trees.folder import FolderTree
from tests.archives import (
    ENGINE,
    FIFO,
    FOLDER,
    PACKERS,
    contents,
    faults,
    hard_link,
    keep_nothing,
    opened,
    symlink,
    tar,
    zipped,
)
from tests.builders import LIBRARY, PAYLOAD, checksums_text, put


@pytest.mark.parametrize("pack", PACKERS)
def test_every_compression(tmp_path, pack):
    data = tar({"./": FOLDER, **{f"./{name}": data for name, data in PAYLOAD.items()}, "empty": b""}, pack)
    tree = opened(tmp_path, data, "download")
    assert is_archive(FolderTree(str(tmp_path)), "download")
    assert contents(tree) == {**PAYLOAD, "empty": b""} and faults(tree) == []
    assert tree.location == "download" and tree.store and tree.container.read_all() == data
    for algorithm in ("sha256", "sha512"):
        assert tree.container.digest(algorithm) == hashlib.new(algorithm, data).digest()


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_unusual_names(tmp_path, form):
    long = "é" * 100 + "/" + "x" * 200
    members = {long: b"1", "link": symlink(long), "caf\udce9": b"2", "a\\b": b"3", "BZh9": b"4"}
    assert contents(opened(tmp_path, tar(members, form=form))) == members | {"link": b"1"}


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ([("/etc/x", b"")], ["unsafe-path /etc/x"]),
        ([("C:/x", b"")], ["unsafe-path C:/x"]),
        ([("../x", b"")], ["unsafe-path ../x"]),
        ([("d/../x", b"")], ["unsafe-path x"]),
        ([("./a", b"2")], ["conflict a"]),
        ([("a", symlink("d"))], ["conflict a"]),
        ([("d", symlink("a"))], ["conflict d"]),
        ([("a", FOLDER)], ["conflict a"]),
        ([("a/b", b"")], ["conflict a/b"]),
        ([(".", b"")], ["conflict ."]),
        ([("d", FOLDER), ("d/", FOLDER)], []),
        ([("l", symlink("d")), ("l/b", b"")], ["unsafe-path l/b"]),
        ([("l", symlink("/a"))], ["unsafe-path l"]),
        ([("l", symlink("d/../../a"))], ["unsafe-path l"]),
        ([("l", symlink("absent/../../a"))], ["unsafe-path l"]),
        ([("l", symlink("d/up/..")), ("d/up", symlink(".."))], ["unsafe-path l"]),
        ([("l", symlink("m")), ("m", symlink("/a"))], ["unsafe-path l", "unsafe-path m"]),
        ([("l", hard_link("/a"))], ["unsafe-path l"]),
        ([("l", hard_link("../a"))], ["unsafe-path l"]),
        ([("d/l", symlink("../a")), ("l", hard_link("d/l"))], ["unsafe-path l"]),
    ],
)
def test_members_that_do_not_belong(tmp_path, members, expected):
    tree = opened(tmp_path, tar([("a", b"1"), ("d/b", b"1"), *members]))
    assert faults(tree) == expected
    for path in (fault.split()[1] for fault in expected if fault.startswith("unsafe")):
        assert contents(tree)[path] is tree.node(path) is Node.FAULTY
        assert set(tree.measure({path: ("sha256",)}, ENGINE).errors) == {path}


def test_links_that_stay_inside(tmp_path):
    members = {
        "early": symlink("lib64/a.so"),
        "lib/a.so": LIBRARY,
        "lib64": symlink("./lib/"),
        "copy": hard_link("./lib/a.so"),
        "loop": symlink("loop"),
        "other": symlink("lib/of-another-package"),
        "slash": symlink("lib/a.so/"),
        "orphan": hard_link("absent"),
        "pipe": FIFO,
        "null": (tarfile.CHRTYPE, ""),
    }
    tree = opened(tmp_path, tar(members))
    assert faults(tree) == [] and contents(tree) == {
        **dict.fromkeys(["early", "lib/a.so", "copy"], LIBRARY),
        **dict.fromkeys(["loop", "other", "slash", "orphan"], Node.BROKEN_LINK),
        **dict.fromkeys(["pipe", "null"], Node.SPECIAL),
        "lib64": Node.FOLDER_LINK,
    }
    assert tree.list([""], deep=True, also=["lib64/a.so"]).nodes["lib64/a.so"] is Node.FILE
    assert (tree.resolve("early"), tree.real("early")) == ("lib/a.so", "/lib/a.so")
    assert tree.status(["early", "pipe", "absent"]) == {"early": FileStatus(len(LIBRARY), False)}
    assert all(isinstance(error, OSError) for _, error in tree.read(["loop", "pipe", "lib", "../copy"], 9))


def test_a_link_says_where_it_leads_even_if_it_is_faulty(tmp_path):
    tree = opened(tmp_path, tar({"out": symlink("../b/x"), "broken": symlink("x"), "a": b""}))
    assert list(map(tree.link_text, ["out", "broken", "a", "absent"])) == ["../b/x", "x", None, None]
    assert tree.resolve("out") is None


def test_nothing_in_an_archive_is_skipped_or_viewed_apart(tmp_path):
    tree = opened(tmp_path, tar({".git/HEAD": b""}))
    assert ".git/HEAD" in tree.list([""], deep=True, skip={".git"}).nodes
    with pytest.raises(NotImplementedError):
        tree.at(".git")


@pytest.mark.skipif(not shutil.which("tar"), reason="needs GNU tar")
@pytest.mark.parametrize("form", ["gnu", "0.0", "0.1", "1.0"])
def test_sparse_files_of_gnu_tar(tmp_path, form):
    holes = "holes" * 30
    with open(tmp_path / holes, "wb") as file:
        for number in range(1, 9):
            file.seek(number * 200_000)
            file.write(LIBRARY)
        file.truncate(2 << 20)
    options = ["--format=gnu"] if form == "gnu" else ["--format=pax", f"--sparse-version={form}"]
    made = subprocess.run(
        ["tar", "-cSf-", *options, holes, "after"], cwd=put(tmp_path, {"after": b"1"}), capture_output=True
    )
    if made.returncode:
        pytest.skip("needs GNU tar")
    assert contents(opened(tmp_path, made.stdout)) == {
        holes: (tmp_path / holes).read_bytes(),
        "after": b"1",
    }


def test_what_counts_as_an_archive(tmp_path):
    old = bytearray(tar({"a": b"1"}))
    old[257:265], old[148:156] = bytes(8), b" " * 8
    old[148:155] = b"%06o\0" % sum(old[:512])
    archives = {"v7": bytes(old), "zip": zipped({"a": b""}), "a.TGZ": b"", "a.conda": b"", "a.tar.zst": b""}
    others = {
        "list": checksums_text(PAYLOAD),
        "mustard": "m" * 257 + "ustard" * 99,
        "list.gz": PACKERS["gz"](checksums_text(PAYLOAD).encode()),
        "cut.gz": tar({"a": b"1"}, "gz")[:12],
        "empty": b"",
    }
    folder = FolderTree(str(put(tmp_path, archives | others)))
    assert [name for name in archives | others if is_archive(folder, name)] == list(archives)
    assert contents(open_archive(folder, "v7", "v7", keep_nothing, ENGINE)) == {"a": b"1"}
    with pytest.raises(TargetError, match="cannot read absent"):
        is_archive(folder, "absent")


@pytest.mark.parametrize("name", ["absent.tar", "folder.tar"])
def test_what_is_no_file_does_not_open(tmp_path, name):
    (tmp_path / "folder.tar").mkdir()
    with pytest.raises(TargetError, match="cannot open there"):
        open_archive(FolderTree(str(tmp_path)), name, "there", keep_nothing, ENGINE)


def test_a_closed_archive(tmp_path):
    tree = opened(tmp_path, tar({"a.py": b"1"}))
    tree.close()
    for use in (lambda: tree.head("a.py", 1), tree.container.read_all):
        with pytest.raises(UsageError, match="closed"):
            use()
