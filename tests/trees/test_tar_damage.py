"""Tars that are cut short, damaged, ambiguous or too large."""

import lzma
import random
import struct
import tarfile
import zlib

import pytest

from kernelsum import LimitError, TargetError
from kernelsum.core import limits
from kernelsum.trees.compression import Cursor, inflate
from tests.archives import PACKERS, contents, opened, symlink, tar

FILES = {"a": b"1" * 600, "b": b"2"}
PLAIN = tar(FILES)
COMPRESSED = [pack for pack in PACKERS if pack]
END = bytes(1024)


def header(name="a", size=0, kind=tarfile.REGTYPE, patch=(0, b"")):
    """One block, which tarfile's writer would not make."""
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    block = bytearray(info.tobuf(tarfile.GNU_FORMAT))
    block[patch[0] : patch[0] + len(patch[1])] = patch[1]
    block[148:156] = b" " * 8
    block[148:155] = b"%06o\0" % sum(block)
    return bytes(block)


def extension(kind, data):
    return header("x", len(data), kind) + data + bytes(-len(data) % 512)


def pax(records, kind=tarfile.XHDTYPE):
    return tarfile.TarInfo._create_pax_generic_header(records, kind, "utf-8")


@pytest.mark.parametrize("length", [300, 512, 700, 1200, 1536, 1600, 2560, 2600])
@pytest.mark.parametrize("pack", ["", "gz"])
def test_cut_short(tmp_path, length, pack):
    with pytest.raises(TargetError, match=r"a\.tar is cut short"):
        opened(tmp_path, PACKERS[pack](PLAIN[:length]))


@pytest.mark.parametrize("pack", COMPRESSED)
def test_the_compressed_stream_is_checked_to_its_end(tmp_path, pack):
    data = PACKERS[pack](PLAIN)
    for bad, says in [
        (data[:-1], "cut short"),
        (data + b"more", "other data after"),
        (data + bytes(40_000) + b"more", "other data after"),
        (data + data, "data after the end"),
        (data[:10] + b"\xff" * 20 + data[30:], "damaged"),
    ]:
        with pytest.raises(TargetError, match=says):
            opened(tmp_path, bad)
    assert contents(opened(tmp_path, data + bytes(40_000))) == FILES


@pytest.mark.parametrize("pack", COMPRESSED)
def test_frames_are_joined_however_the_input_is_split(pack):
    seeded = random.Random(1)
    pieces = [seeded.randbytes(size) for size in (0, 1, 40_000, 17_000, 300)] + [bytes(3 << 20)]
    data = b"".join(map(PACKERS[pack], pieces))
    form = {"gz": "gzip", "bz2": "bzip2", "zst": "zstd"}.get(pack, pack)
    for size in (1, 3, 7, 4096, len(data)):
        chunks = (data[at : at + size] for at in range(0, len(data), size))
        assert b"".join(inflate(Cursor(chunks), form)) == b"".join(pieces)


def test_only_xz_may_have_zeros_between_frames(tmp_path):
    xz, gz = (PACKERS[pack](PLAIN[:700]) + bytes(8) + PACKERS[pack](PLAIN[700:]) for pack in ("xz", "gz"))
    assert contents(opened(tmp_path, xz)) == FILES
    with pytest.raises(TargetError, match="other data after"):
        opened(tmp_path, gz)


def test_zstd_may_start_with_a_skippable_frame(tmp_path):
    assert contents(opened(tmp_path, struct.pack("<II", 0x184D2A50, 2) + b"hi" + tar(FILES, "zst"))) == FILES


def test_archives_with_no_member(tmp_path):
    assert contents(opened(tmp_path, END)) == {}
    assert contents(opened(tmp_path, pax({"comment": "c0ffee"}, tarfile.XGLTYPE) + END)) == {}


SPARSE = {"GNU.sparse.size": "9"}
BAD = {
    "empty": (b"", "does not open as a tar"),
    "page": (b"<html>", "HTML page"),
    "checksum": (PLAIN[:1540] + b"x" + PLAIN[1541:], "damaged tar header at byte 1,536"),
    "zeroed": (PLAIN[:1536] + bytes(512) + PLAIN[2048:], "data after the end"),
    "two": (PLAIN + PLAIN, "data after the end"),
    "negative": (header(size=-512) + END, "damaged"),
    "pax size": (pax({"size": "x"}) + header() + END, "damaged"),
    "pax alone": (pax({"path": "b"}) + END, "damaged"),
    "digits": (pax({"comment": "1" * 9000}) + header() + END, "damaged"),
    "sparse order": (pax(SPARSE | {"GNU.sparse.map": "5,1,2,1"}) + header(size=2) + END * 2, "damaged"),
    "sparse size": (pax(SPARSE | {"GNU.sparse.map": "2,1"}) + header(size=600) + END * 2, "damaged"),
    "two names": (pax({"path": "b"}) + pax({"path": "c"}) + header() + END, "different ways"),
    "pax and GNU": (extension(b"L", b"b") + pax({"path": "c"}) + header() + END, "different ways"),
    "global name": (pax({"path": "b"}, tarfile.XGLTYPE) + header() + END, "different ways"),
    "link with data": (header(size=512, kind=tarfile.SYMTYPE) + header("b") + END, "different ways"),
    "file with slash": (header("a/") + END, "different ways"),
    "false prefix": (header(patch=(345, b"docs")) + END, "different ways"),
    "false folder": (header("a/", 512, b"\0") + header("b") + END, "different ways"),
    "false sparse": (pax({"GNU.sparse.name": "b"}) + header() + END, "different ways"),
    "polyglot": (header(patch=(0, b"\x1f\x8b\x08")) + END, "both as a plain tar and as gzip"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_structure(tmp_path, case):
    data, says = BAD[case]
    with pytest.raises(TargetError, match=says):
        opened(tmp_path, data)


def wide_xz():
    data = bytearray(lzma.compress(PLAIN, preset=0))
    data[16] = 38
    data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))
    return bytes(data)


LARGE = {
    "size": (lambda: header(size=65 << 30), "64 GiB"),
    "holes": (lambda: pax({"GNU.sparse.size": str(1 << 50), "GNU.sparse.map": "0,0"}) + header(), "64 GiB"),
    "pax": (lambda: header(size=1 << 32, kind=tarfile.XHDTYPE), "headers"),
    "long name": (lambda: header(size=1 << 32, kind=tarfile.GNUTYPE_LONGNAME), "headers"),
    "many pax": (lambda: (pax({"comment": "x" * 1_000_000}) + header()) * 20, "headers"),
    "name": (lambda: tar({"a": symlink("x" * 5000)}), "4,096 characters"),
    "padding": (lambda: tar(FILES, "zst") + PACKERS["zst"](bytes(1 << 20)) * 70, "padding"),
    "xz window": (wide_xz, "window"),
    "zstd window": (lambda: b"\x28\xb5\x2f\xfd\x00\xa0" + bytes(20), "window"),
}


@pytest.mark.parametrize("case", LARGE)
def test_bombs(tmp_path, case):
    make, says = LARGE[case]
    with pytest.raises(LimitError, match=rf"a\.tar has .*{says}"):
        opened(tmp_path, make())


@pytest.mark.parametrize(
    ("limit", "value", "members"),
    [
        ("ENTRIES", 9, {str(number): b"" for number in range(10)}),
        ("ENTRIES", 9, {"a/" * 10 + "a": b""}),
        ("ALL_NAMES_BYTES", 150, {"a" * 99: b"", "b" * 99: b""}),
        ("ARCHIVE_BYTES", 15_000, {"a": bytes(9000), "b": bytes(9000)}),
    ],
)
def test_limits_add_up(tmp_path, monkeypatch, limit, value, members):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(LimitError, match="limit"):
        opened(tmp_path, tar(members, "gz"))
