"""`create X.whl --update`."""

import io
import os
import stat
import subprocess
import sys
import zipfile

import pytest
from installer.sources import WheelFile

import kernelsum
from kernelsum.trees import zip_format
from tests.builders import (
    INFO,
    LIBRARY,
    TAG,
    archive,
    checksums_text,
    distribution,
    errors,
    in_hex,
    in_urlsafe,
    metadata_text,
    put,
)

NAME = "relu-1.0-py3-none-any.whl"
RECORD = f"{INFO}/RECORD"
# auditwheel has changed the library and refreshed RECORD, but not the list beside the library.
STALE = distribution(
    {
        "relu/k.so": LIBRARY,
        "relu/é.py": b"x = 1\n" * 500,
        "relu/checksums.txt": checksums_text({"k.so": b"before strip"}).encode(),
    }
)


class Pipe(io.BytesIO):
    """zipfile writes data descriptors to a file in which it cannot seek."""

    def seek(self, *arguments):
        raise OSError


def elaborate_wheel(folder, buffer, *, force_zip64=False):
    with zipfile.ZipFile(buffer, "w") as file:
        file.comment = b"built on Tuesday"
        file.writestr(zipfile.ZipInfo("relu/"), b"")
        for number, (name, data) in enumerate(STALE.items()):
            info = zipfile.ZipInfo(name, (2001 + number, 2, 3, 4, 5, 6))
            info.external_attr = (0o100755 if name.endswith(".so") else 0o100640) << 16
            info.extra = b"UT\x05\x00\x01\x10\x20\x30\x40"
            info.compress_type = zipfile.ZIP_DEFLATED if number else zipfile.ZIP_STORED
            info._compresslevel = 1
            with file.open(info, "w", force_zip64=force_zip64) as member:
                member.write(data)
    return put(folder, {NAME: buffer.getvalue()}) / NAME


def details(wheel):
    with zipfile.ZipFile(wheel) as file:
        members = [
            (info.filename, info.date_time, info.external_attr, info.create_system, info.compress_type)
            for info in file.infolist()
        ]
        return members, file.comment


def stored_bytes(wheel, name):
    with zipfile.ZipFile(wheel) as file:
        info = file.getinfo(name)
    data = wheel.read_bytes()[info.header_offset :]
    start = 30 + int.from_bytes(data[26:28], "little") + int.from_bytes(data[28:30], "little")
    return data[start : start + info.compress_size]


def assert_valid(wheel):
    assert kernelsum.verify(wheel, strict=True).ok
    with WheelFile.open(wheel) as source:
        source.validate_record()


def assert_installs(wheel, folder):
    for installer in (["pip", "install"], ["uv", "pip", "install", "--no-cache", "--python", sys.executable]):
        target = folder / installer[0]
        words = [sys.executable, "-m", *installer, "-q", "--no-index", "--target", target, wheel]
        subprocess.run(words, check=True)
        assert (target / "relu/k.so").read_bytes() == LIBRARY and os.access(target / "relu/k.so", os.X_OK)


@pytest.mark.parametrize("force_zip64", [False, True])
@pytest.mark.parametrize("buffer", [io.BytesIO, Pipe])
def test_the_other_members_are_kept(tmp_path, buffer, force_zip64):
    wheel = elaborate_wheel(tmp_path, buffer(), force_zip64=force_zip64)
    wheel.chmod(0o640)
    before = details(wheel), stored_bytes(wheel, "relu/é.py")
    manifest = kernelsum.create_manifest(wheel, update=True)
    assert manifest == kernelsum.load_manifest(wheel)
    assert (details(wheel), stored_bytes(wheel, "relu/é.py")) == before
    with zipfile.ZipFile(wheel) as file:
        assert file.getinfo("relu/k.so").extra == b"UT\x05\x00\x01\x10\x20\x30\x40"
    assert os.listdir(tmp_path) == [NAME] and stat.S_IMODE(wheel.stat().st_mode) == 0o640
    assert_valid(wheel)


@pytest.mark.parametrize("zip64_from", [zip_format.ZIP64_FROM, 300])
def test_pip_and_uv_install_the_result(tmp_path, monkeypatch, zip64_from):
    wheel = elaborate_wheel(tmp_path, Pipe())
    monkeypatch.setattr(zip_format, "ZIP64_FROM", zip64_from)
    kernelsum.create_manifest(wheel, update=True)
    assert (b"PK\x06\x06" in wheel.read_bytes()) == (zip64_from == 300)
    assert_valid(wheel)
    assert_installs(wheel, tmp_path)


@pytest.mark.large
def test_a_wheel_beyond_four_gigabytes_and_65535_members(tmp_path):
    wheel = elaborate_wheel(tmp_path, io.BytesIO())
    with zipfile.ZipFile(wheel, "a") as file:
        with file.open("relu/weights", "w", force_zip64=True) as member:
            for _ in range(4100):
                member.write(bytes(1 << 20))
        for number in range(66_000):
            file.writestr(f"relu/many/{number}", b"")
    kernelsum.create_manifest(wheel, update=True)
    assert kernelsum.verify(wheel, strict=True).ok
    assert_installs(wheel, tmp_path)


def test_a_dry_run_and_a_second_run_write_nothing(tmp_path, cli):
    wheel = archive(put(tmp_path, {f"{NAME}.sig": "x"}), STALE)
    before = wheel.read_bytes()
    assert cli("create", wheel, "--update", "--dry-run").out.replace(str(wheel), "W").splitlines() == [
        "would update W/relu/checksums.txt (1 file)",
        "  changed k.so",
        f"would update W/{RECORD} (6 files)",
        "  changed relu/checksums.txt",
        f"  stale   {NAME}.sig would no longer match",
    ]
    assert wheel.read_bytes() == before
    with pytest.warns(UserWarning, match=f"{NAME}.sig no longer matches"):
        kernelsum.create_manifest(wheel, update=True)
    inode = wheel.stat().st_ino
    out = cli("create", wheel, "--update").out
    assert out.count("unchanged") == 2 and "stale" not in out and wheel.stat().st_ino == inode


def test_every_member_gets_a_digest_and_no_dead_row_stays(tmp_path):
    cache = f"relu/__pycache__/a.{TAG}.pyc"
    bare = [cache, f"relu/__pycache__/gone.{TAG}.pyc", f"{RECORD}.jws"]
    members = distribution({"relu/a.py": b"", "relu/gone.so": b"1"}, bare=bare)
    del members["relu/gone.so"]
    wheel = archive(tmp_path, {**members, cache: b"1", "relu/a.py.lock": b"", f"{RECORD}.jws": b"{}"})
    with pytest.warns(UserWarning, match="RECORD.jws"):
        manifest = kernelsum.create_manifest(wheel, update=True)
    assert [file.path for file in manifest.files if not file.digest] == [RECORD]
    assert_valid(wheel)


def test_a_nested_list_of_files_that_were_never_shipped_is_removed(tmp_path):
    inner = checksums_text({"gone.so": b"1"}).encode()
    outer = checksums_text({"sm100/checksums.txt": inner}).encode()
    lists = {"relu/dsl/sm100/checksums.txt": inner, "relu/dsl/checksums.txt": outer}
    wheel = archive(tmp_path, distribution({"relu/k.so": LIBRARY, **lists}))
    with pytest.raises(kernelsum.ManifestError, match=r"sm100/checksums\.txt"):
        kernelsum.create_manifest(wheel, update=True, only="*.so")
    kernelsum.create_manifest(wheel, update=True)
    assert_valid(wheel)
    with zipfile.ZipFile(wheel) as file:
        assert file.namelist() == list(distribution({"relu/k.so": LIBRARY}))


def test_a_record_that_installers_refuse_is_respelt(tmp_path):
    members = distribution()
    members[RECORD] = members[RECORD].replace(in_urlsafe(LIBRARY).encode(), in_hex(LIBRARY).encode())
    wheel = archive(tmp_path, members)
    kernelsum.create_manifest(wheel, update=True)
    assert_valid(wheel)


def test_kernel_metadata_at_the_top_stays_below_the_record(tmp_path):
    members = distribution({"k.so": LIBRARY, "metadata.json": metadata_text({"k.so": b"old"}).encode()})
    wheel = archive(tmp_path, members)
    assert kernelsum.create_manifest(wheel, update=True).format == "record"
    assert_valid(wheel)
    with zipfile.ZipFile(wheel) as file:
        assert INFO.encode() not in file.read("metadata.json")


def test_only_limits_the_update(tmp_path):
    wheel = archive(tmp_path, {**STALE, "relu/debug.py": b""})
    before = wheel.read_bytes()
    with pytest.raises(kernelsum.ManifestError, match=r"difference: relu/debug\.py;"):
        kernelsum.create_manifest(wheel, update=True, only="*.so")
    assert wheel.read_bytes() == before
    kernelsum.create_manifest(wheel, update=True, only=["*.so", "./relu/debug.py"])
    assert errors(wheel) == []


def link_member():
    info = zipfile.ZipInfo("relu/link")
    info.external_attr = 0o120777 << 16
    return info


@pytest.mark.parametrize(
    ("member", "damage", "says"),
    [
        ("relu/k.so", None, "twice"),
        ("relu-1.0.data/purelib/relu/k.so", None, "twice"),
        ("../evil", None, "outside"),
        (link_member(), None, "link"),
        ("relu/x", lambda data: b"junk" * 9 + data, "does not start"),
        ("relu/x", lambda data: data.replace(b"CONTENT", b"content"), "CRC"),
        (f"{RECORD}.jws", lambda data: data.replace(b"CONTENT", b"content"), "CRC"),
        ("relu/x", lambda data: data[:-30], "does not open"),
    ],
)
def test_an_unsound_archive_is_refused(tmp_path, member, damage, says):
    wheel = archive(tmp_path, [*STALE.items(), (member, b"CONTENT")], method=zipfile.ZIP_STORED)
    if damage:
        wheel.write_bytes(damage(wheel.read_bytes()))
    before = wheel.read_bytes()
    with pytest.raises(kernelsum.TargetError, match=says):
        kernelsum.create_manifest(wheel, update=True)
    assert wheel.read_bytes() == before and os.listdir(tmp_path) == [NAME]


def test_a_wheel_that_changes_meanwhile_is_not_replaced(tmp_path, monkeypatch):
    wheel = archive(tmp_path, STALE)
    end_records = zip_format.end_records
    monkeypatch.setattr(
        zip_format, "end_records", lambda *given: os.utime(wheel, (1, 1)) or end_records(*given)
    )
    with pytest.raises(kernelsum.TargetError, match="changed while"):
        kernelsum.create_manifest(wheel, update=True)
    assert os.listdir(tmp_path) == [NAME] and errors(wheel) == ["modified relu/k.so"]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "with --update"),
        ({"update": True, "format": "checksums"}, "leave out --as"),
        ({"update": True, "output": "x"}, "--output"),
        ({"update": True, "commit": "a" * 40}, "only kernel metadata"),
    ],
)
def test_options_that_do_not_suit_a_wheel(tmp_path, options, says):
    with pytest.raises(kernelsum.UsageError, match=says):
        kernelsum.create_manifest(archive(tmp_path, STALE), **options)


def test_a_dead_list_that_record_leaves_out_is_a_difference_too(tmp_path, cli):
    dead = {"relu/dsl/checksums.txt": checksums_text({"gone.so": b"1"}).encode()}
    wheel = archive(tmp_path, {**distribution(), **dead})
    with pytest.raises(kernelsum.ManifestError, match=r"dsl/checksums\.txt"):
        kernelsum.create_manifest(wheel, update=True, only="*.so")
    assert "dsl/checksums.txt would be deleted from" in cli("create", wheel, "--update", "--dry-run").out
    assert "dsl/checksums.txt was deleted from" in cli("create", wheel, "--update").out
    assert_valid(wheel)


def test_bytes_after_the_archive_are_kept(tmp_path):
    wheel = elaborate_wheel(tmp_path, io.BytesIO())
    wheel.write_bytes(wheel.read_bytes() + b", appended")
    kernelsum.create_manifest(wheel, update=True)
    assert wheel.read_bytes().endswith(b"built on Tuesday, appended") and errors(wheel) == []


def test_a_private_wheel_stays_private_and_its_owners(tmp_path, monkeypatch):
    wheel = archive(tmp_path, STALE)
    if os.geteuid() == 0:
        os.chown(wheel, 1234, 5678)
    wheel.chmod(0o400)
    owners = (wheel.stat().st_uid, wheel.stat().st_gid)
    modes_while_writing = []
    end_records = zip_format.end_records

    def look_and_end(*given):
        modes_while_writing.extend(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir())
        return end_records(*given)

    monkeypatch.setattr(zip_format, "end_records", look_and_end)
    kernelsum.create_manifest(wheel, update=True)
    assert modes_while_writing == [0o400, 0o400] and (wheel.stat().st_uid, wheel.stat().st_gid) == owners
