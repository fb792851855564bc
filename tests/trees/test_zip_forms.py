"""The zip directory, and the forms that only some tools write or read."""

import io
import random
import shutil
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest

from kernelsum import KernelsumError, LimitError, TargetError
from kernelsum.core import limits
from kernelsum.trees.archive import FileSource
from kernelsum.trees.base import FileStatus, Node
from tests.archives import PACKERS, contents, faults, opened, zipped
from tests.builders import LIBRARY, distribution, put
from tests.trees.test_zip import Pipe

pytestmark = pytest.mark.filterwarnings("error")

WHEEL = "relu-1.0-py3-none-any.whl"


def member(name, data=b"12345", *, local=b"", central=b"", flags=0, method=0, packed=None, mode=0o644):
    """Return a local header with its data, and the directory record's parts before and after its offset.

    `local` and `central` are extra fields, and `packed` is the compressed data.
    """
    packed = data if packed is None else packed
    shared = struct.pack(
        "<HHHIIIIH", 20, flags, method, 0, zlib.crc32(data), len(packed), len(data), len(name)
    )
    record = b"PK\1\2\x14\3" + shared + struct.pack("<HHHHI", len(central), 0, 0, 0, mode << 16)
    header = b"PK\3\4" + shared + struct.pack("<H", len(local)) + name + local
    return header + packed, record, name + central


def by_hand(*members, prefix=b""):
    """Return a zip of the results of `member`, with `prefix` before the first one."""
    body = prefix
    directory = b""
    for local, record, tail in members:
        directory += record + struct.pack("<I", len(body)) + tail
        body += local
    end = struct.pack("<4s4xHHIIH", b"PK\5\6", len(members), len(members), len(directory), len(body), 0)
    return body + directory + end


def unicode_path(name, spelling):
    """Return a Unicode path field that gives the member `name` another spelling."""
    return struct.pack("<HHBI", 0x7075, 5 + len(spelling), 1, zlib.crc32(name)) + spelling


def zip64(*numbers):
    """Return a ZIP64 extra field that holds the numbers."""
    return struct.pack(f"<HH{len(numbers)}Q", 1, 8 * len(numbers), *numbers)


@pytest.mark.parametrize("method", [0, 8, 12, 14])
def test_the_methods_that_zipfile_writes(tmp_path, method):
    files = {"empty": b"", "é": bytes(3 << 20), "d/a": LIBRARY}
    tree = opened(tmp_path, zipped({"d/": b"", **files}, method), WHEEL)
    assert contents(tree) == files
    assert faults(tree) == []


def test_zstd_members(tmp_path):
    data = LIBRARY * 9000
    packed = PACKERS["zst"](data)
    forms = {b"good": packed, b"cut": packed[:-3], b"more": packed + packed, b"bad": b"x" * 30}
    members = [member(name, data, method=93, packed=form) for name, form in forms.items()]
    results = contents(opened(tmp_path, by_hand(*members, member(b"odd", method=99)), WHEEL))
    assert results.pop("good") == data
    assert [type(error) for error in results.values()] == [OSError] * 4


@pytest.mark.parametrize(
    ("name", "flags", "spelling", "in_zip", "in_wheel"),
    [
        (b"a", 0, b"a", "a", "a"),
        (b"a", 0, b"", "a", "a"),
        ("é".encode(), 0x800, "é".encode(), "é", "é"),
        ("é".encode("cp437"), 0, "é".encode(), "é", "é"),
        ("é".encode(), 0, "é".encode(), "é", None),
        ("я".encode("cp866"), 0, "я".encode(), "я", None),
        (b"a", 0, b"b.pth", None, None),
        (b"\x82.pth", 0, "é.txt".encode(), None, None),
        (b"a", 0, b"\xff", None, None),
    ],
)
def test_unicode_path_fields(tmp_path, name, flags, spelling, in_zip, in_wheel):
    field = unicode_path(name, spelling)
    data = by_hand(member(name, flags=flags, local=field, central=field))
    for file_name, path in (("a.zip", in_zip), (WHEEL, in_wheel)):
        tree = opened(tmp_path, data, file_name)
        if path:
            assert contents(tree) == {path: b"12345"}
            assert faults(tree) == []
        else:
            (fault,) = tree.list([""], deep=True).faults
            assert fault.kind == "unreadable"
            assert "Unicode path" in fault.message


def test_a_stale_unicode_path_is_ignored_and_a_local_one_is_not(tmp_path):
    stale = unicode_path(b"old", b"b.pth")
    live = unicode_path(b"c", b"b.pth")
    results = contents(
        opened(tmp_path, by_hand(member(b"a", central=stale), member(b"c", local=live)), WHEEL)
    )
    assert results["a"] == b"12345"
    assert "Unicode path" in str(results["c"])


@pytest.mark.parametrize(
    ("prefix", "name", "expected"),
    [
        (b"PK00", "download", []),
        (b"PK\7\x08", "a.zip", []),
        (b"PK00", WHEEL, ["nonstandard ."]),
        (b"junk", "a.zip", ["unreadable ."]),
    ],
)
def test_a_lone_spanning_marker(tmp_path, prefix, name, expected):
    tree = opened(tmp_path, by_hand(member(b"a"), prefix=prefix), name)
    assert contents(tree) == {"a": b"12345"}
    assert faults(tree) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [(WHEEL, ["conflict d/a"]), ("a-1-cp311-cp311-win_amd64.whl", ["nonstandard d/a"]), ("a-win.zip", [])],
)
def test_a_backslash(tmp_path, name, expected):
    tree = opened(tmp_path, by_hand(member(b"d\\a")), name)
    assert contents(tree) == {"d/a": b"12345"}
    assert faults(tree) == expected


def test_names_links_and_duplicates(tmp_path):
    names = [b"a", b"./a", b"../up", b"nul\0", b"data/"]
    members = [*map(member, names), member(b"link", mode=0o120777), member(b"tool", mode=0o100755)]
    tree = opened(tmp_path, by_hand(*members), "a.zip")
    unsafe = ["unsafe-path ../up", "unsafe-path link", "unsafe-path nul\0"]
    assert faults(tree) == ["conflict a", "unreadable data", *unsafe]
    assert tree.look(["link", "x"]) == {"link": Node.FAULTY}
    assert tree.status(["tool", "x"]) == {"tool": FileStatus(5, True)}
    assert (tree.real("a"), tree.resolve("a"), tree.size("a")) == ("/a", "a", 5)
    with pytest.raises(FileNotFoundError):
        tree.head("x", 1)


@pytest.mark.parametrize("where", ["local", "central"])
@pytest.mark.parametrize("numbers", [(), (5 << 30,), (5, 5), (5, 6), (5, 5, 0)])
def test_a_zip64_field_is_nonstandard_exactly_if_uv_refuses_it(tmp_path, where, numbers):
    uv = pytest.importorskip("uv").find_uv_bin()
    files = distribution({"a": b"12345", "b": b"12345"})
    extras = {name: {where: zip64(*numbers)} if name in "ab" else {} for name in files}
    data = by_hand(*(member(name.encode(), files[name], **extras[name]) for name in files))
    tree = opened(tmp_path, data, WHEEL)
    options = ["--offline", "--no-cache", "--no-config", "--python", sys.executable, "--target", "site"]
    installed = subprocess.run([uv, "pip", "install", *options, WHEEL], cwd=tmp_path, capture_output=True)
    assert faults(tree) == (["nonstandard ."] if installed.returncode else [])
    assert contents(tree) == files
    assert faults(opened(tmp_path, data, "a.zip")) == []


@pytest.mark.parametrize("out", [io.BytesIO, Pipe])
def test_opening_reads_no_local_header_that_has_no_extra_field(tmp_path, monkeypatch, out):
    buffer = out()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number in range(50):
            archive.writestr(str(number), b"1")
    offsets = []
    read_at = FileSource.read_at

    def recording_read_at(source, count, offset):
        offsets.append(offset)
        return read_at(source, count, offset)

    monkeypatch.setattr(FileSource, "read_at", recording_read_at)
    tree = opened(tmp_path, buffer.getvalue(), WHEEL)
    assert len(offsets) < 5
    assert set(contents(tree).values()) == {b"1"}


@pytest.mark.parametrize("is_wide", [False, True])
def test_no_changed_byte_gives_other_content_than_zipfile_reads(tmp_path, monkeypatch, is_wide):
    files = {"a": LIBRARY, "é": b"12345"}
    seeded = random.Random(3)
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1 if is_wide else zipfile.ZIP64_LIMIT)
        data = zipped(files, zipfile.ZIP_DEFLATED)
    tree = opened(tmp_path, data, WHEEL)
    assert contents(tree) == files
    assert faults(tree) == []
    for position in range(len(data)):
        changed = bytearray(data)
        changed[position] ^= 1 << seeded.randrange(8)
        try:
            tree = opened(tmp_path, bytes(changed), WHEEL)
        except KernelsumError:
            continue
        results = contents(tree)
        if not faults(tree) and all(isinstance(value, bytes) for value in results.values()):
            with zipfile.ZipFile(io.BytesIO(changed)) as archive:
                assert {name: archive.read(name) for name in archive.namelist()} == results == files, position


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"", "no directory"),
        (b"<html>", "HTML page"),
        (by_hand(member(b"\xff", flags=0x800)), "does not open"),
        (by_hand(member(b"a", central=zip64() * 2)), "ZIP64"),
        (by_hand(member(b"a", central=b"ab\x09\0")), "extra field"),
    ],
)
def test_a_directory_that_does_not_open(tmp_path, data, says):
    with pytest.raises(TargetError, match=says):
        opened(tmp_path, data, WHEEL)


@pytest.mark.parametrize("limit", ["ENTRIES", "ZIP_DIRECTORY_BYTES", "ARCHIVE_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(LimitError, match=r"a\.zip has .* the limit"):
        opened(tmp_path, zipped({"a": b"1", "b": b"2", "c": b"3"}), "a.zip")


@pytest.mark.skipif(not shutil.which("zip"), reason="needs Info-ZIP")
@pytest.mark.parametrize("options", [["-s", "1m"], ["-fz"], ["-fd"]])
def test_what_info_zip_writes(tmp_path, options):
    files = {"d/é": LIBRARY, "empty": b""}
    subprocess.run(["zip", "-qr", *options, "../made.zip", "."], cwd=put(tmp_path / "in", files), check=True)
    tree = opened(tmp_path, (tmp_path / "made.zip").read_bytes(), "download")
    assert contents(tree) == files
    assert faults(tree) == []
