"""Verify wheels and zips that zipfile wrote, and that were then damaged or tampered with."""

import io
import random
import struct
import zipfile
import zlib

import pytest

import kernelsum
from kernelsum.core import limits
from tests.builders import (
    INFO,
    LIBRARY,
    PAYLOAD,
    archive,
    checksums_text,
    distribution,
    errors,
    found,
    metadata_text,
    only,
    put,
    under,
)

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
LOCAL, CENTRAL = b"PK\x03\x04", b"PK\x01\x02"
# Where each field is in the local header and in the directory's record.
FIELDS = {"flags": ("<H", 6, 8), "method": ("<H", 8, 10), "crc": ("<I", 14, 16), "size": ("<I", 22, 24)}


class Pipe(io.BytesIO):
    """A file that cannot seek, which makes zipfile write data descriptors."""

    def seek(self, *_):
        raise OSError


def first_member_wheel(folder, data=LIBRARY, method=zipfile.ZIP_DEFLATED):
    """Write a wheel whose first member is `a.so`."""
    return archive(folder, distribution({"a.so": data}), method=method)


def patch(wheel, field, value, headers=(LOCAL, CENTRAL)):
    """Overwrite a field of the first member, in its local header, its directory record, or both."""
    data = bytearray(wheel.read_bytes())
    layout, *offsets = FIELDS[field]
    for header, offset in zip((LOCAL, CENTRAL), offsets, strict=True):
        if header in headers:
            struct.pack_into(layout, data, data.index(header) + offset, value)
    wheel.write_bytes(data)
    return wheel


@pytest.mark.parametrize("method", METHODS)
def test_every_method(tmp_path, method):
    members = {"relu/": b"", **distribution({"relu/empty": b"", "relu/é": bytes(3 << 20), "relu/a": LIBRARY})}
    report = kernelsum.verify(archive(tmp_path, members, method=method), strict=True)
    assert report.ok
    assert report.files_verified == 5


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_large_member_is_streamed_and_checked(tmp_path, jobs):
    data = random.Random(1).randbytes(1 << 10) * (20 << 10)
    wheel = first_member_wheel(tmp_path, data)
    assert errors(wheel, jobs=jobs) == []
    assert errors(patch(wheel, "crc", 1), jobs=jobs) == ["unreadable a.so"]


@pytest.mark.parametrize("zip64", [False, True])
def test_data_descriptors(tmp_path, zip64):
    pipe = Pipe()
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in distribution({"a.so": LIBRARY}).items():
            with file.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    assert errors(put(tmp_path, {"a.whl": pipe.getvalue()}) / "a.whl") == []
    crc = struct.pack("<I", zlib.crc32(LIBRARY))
    with_wrong_crc = pipe.getvalue().replace(crc, bytes(4), 1)
    assert errors(put(tmp_path, {"a.whl": with_wrong_crc}) / "a.whl") == ["unreadable a.so"]


@pytest.mark.parametrize(
    ("field", "value", "headers", "says"),
    [
        ("crc", 1, (LOCAL, CENTRAL), "CRC"),
        ("crc", 1, (LOCAL,), "disagrees"),
        ("size", 0, (LOCAL, CENTRAL), "past its declared size"),
        ("size", 10, (LOCAL, CENTRAL), "past its declared size"),
        ("size", 9999, (LOCAL, CENTRAL), "shorter"),
        ("method", 0, (LOCAL,), "disagrees"),
        ("method", 99, (LOCAL, CENTRAL), "method 99"),
        ("method", 12, (LOCAL, CENTRAL), "damaged"),
        ("flags", 1, (LOCAL, CENTRAL), "encrypted"),
    ],
)
def test_a_member_that_disagrees_with_the_directory(tmp_path, field, value, headers, says):
    report = kernelsum.verify(patch(first_member_wheel(tmp_path), field, value, headers))
    assert found(report) == ["unreadable a.so"]
    assert says in only(report, "unreadable").message


@pytest.mark.parametrize(("position", "blamed"), [(0, "."), (1, "relu/__init__.py")])
def test_a_member_hidden_from_the_directory(tmp_path, position, blamed):
    members = list(distribution().items())
    members.insert(position, ("hidden.pth", b"import os"))
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as file:
        for name, data in members:
            file.writestr(name, data)
        del file.filelist[position]
    assert errors(tmp_path / "a.whl") == [f"unreadable {blamed}"]


@pytest.mark.parametrize("name", [f"{INFO}/RECORD.jws", "relu/folder/"])
def test_exempt_members_are_held_to_their_headers_too(tmp_path, name):
    wheel = archive(tmp_path, {name: b"", **distribution()})
    assert errors(wheel) == []
    wheel.write_bytes(wheel.read_bytes().replace(name.encode(), b"x" * len(name), 1))
    assert errors(wheel) == [f"unreadable {name.rstrip('/')}"]


def test_a_unicode_path_field_cannot_rename_a_member(tmp_path):
    info = zipfile.ZipInfo("a.so")
    info.extra = struct.pack("<HHBI", 0x7075, 10, 1, zlib.crc32(b"a.so")) + b"b.pth"
    members = [
        (info if name == "a.so" else name, data) for name, data in distribution({"a.so": b"1"}).items()
    ]
    assert errors(archive(tmp_path, members)) == ["unreadable a.so"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("./relu/relu.so", "conflict relu/relu.so"),
        ("relu\\relu.so", "conflict relu/relu.so"),
        ("relu-1.0.data/platlib/relu/relu.so", "conflict relu/relu.so"),
        ("/etc/x", "unsafe-path /etc/x"),
        ("relu/../x", "unsafe-path x"),
        ("../up/", "unsafe-path ../up"),
        ("relu/data/", "unreadable relu/data"),
        ("relu/relu.so.lock", "unlisted relu/relu.so.lock"),
        (".git/HEAD", "unlisted .git/HEAD"),
    ],
)
def test_members_that_do_not_belong(tmp_path, name, expected):
    data = b"" if "lock" in name else LIBRARY
    members = [*distribution().items(), (name, data)]
    assert expected in errors(archive(tmp_path, members))


def test_a_second_record_vouches_for_nothing(tmp_path):
    members = {**distribution({"a.pth": b"1"}, "aaa"), **distribution()}
    assert "unlisted a.pth" in errors(archive(tmp_path, members))


def test_record_lists_every_member_itself(tmp_path):
    members = distribution({"relu/checksums.txt": checksums_text({"a": b"1"}).encode()})
    assert errors(archive(tmp_path, {**members, "relu/a": b"1"})) == ["unlisted relu/a"]


def test_a_zip_of_any_name_is_searched(tmp_path):
    members = under("v", {**PAYLOAD, "metadata.json": metadata_text(PAYLOAD)})
    assert errors(archive(tmp_path, {**members, "x": b"1"}, "artifact")) == ["unlisted x"]


@pytest.mark.parametrize(
    ("content", "says"),
    [(b"", "does not open"), (b"<html>", "HTML page"), (b"PK\x05\x06" + bytes(18), "needs .*RECORD")],
)
def test_an_archive_that_does_not_open(tmp_path, content, says):
    with pytest.raises(kernelsum.TargetError, match=says):
        kernelsum.verify(put(tmp_path, {"a.whl": content}) / "a.whl")


def test_overlapping_members(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr("a", LIBRARY)
        file.writestr("b", LIBRARY)
        file.filelist[1].header_offset = 0
    with pytest.raises(kernelsum.LimitError, match="overlap"):
        kernelsum.verify(tmp_path / "a.zip")


@pytest.mark.parametrize(
    ("name", "size", "says"), [("a", 65 << 30, "64 GiB"), ("checksums.txt", 1 << 27, "128 MiB")]
)
def test_declared_sizes_past_the_limits(tmp_path, name, size, says):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr(name, LIBRARY)
        file.filelist[0].file_size = size
    with pytest.raises(kernelsum.LimitError, match=says):
        kernelsum.verify(tmp_path / "a.zip")


def test_too_many_members(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ENTRIES", 9)
    with pytest.raises(kernelsum.LimitError, match="entries"):
        kernelsum.verify(archive(tmp_path, {str(number): b"" for number in range(10)}))


def test_names_stored_without_the_utf8_flag(tmp_path):
    members = {"XX.txt": b"1", "checksums.txt": checksums_text({"é.txt": b"1"})}
    data = archive(tmp_path, members, "a.zip").read_bytes().replace(b"XX.txt", "é.txt".encode())
    assert errors(put(tmp_path, {"a.zip": data}) / "a.zip") == []


def test_no_changed_byte_passes_with_other_content(tmp_path):
    members = distribution({"a.so": LIBRARY})
    wheel = archive(tmp_path, members)
    seeded = random.Random(3)
    data = wheel.read_bytes()
    for position in range(len(data)):
        changed = bytearray(data)
        changed[position] ^= 1 << seeded.randrange(8)
        wheel.write_bytes(changed)
        try:
            passed = kernelsum.verify(wheel).ok
        except kernelsum.KernelsumError:
            continue
        if passed:
            with zipfile.ZipFile(wheel) as file:
                assert {name: file.read(name) for name in file.namelist()} == members, position


def test_many_large_manifests_do_not_add_up_unbounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALL_MANIFESTS_BYTES", 1 << 20)
    members = distribution(
        {f"{number}_checksums.txt": checksums_text({"a": b""}).encode() * 6000 for number in range(3)}
    )
    with pytest.raises(kernelsum.LimitError, match="MiB of manifests"):
        kernelsum.verify(archive(tmp_path, members))


def test_a_member_under_another_member_is_a_conflict(tmp_path):
    wheel = archive(tmp_path, distribution({"a": b"1", "a/b/c": b"2", "ab/c": b"3"}))
    assert errors(wheel) == ["conflict a/b/c"]
