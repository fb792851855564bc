import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import kernelsum
from tests.builders import (
    LIBRARY,
    PAYLOAD,
    PIN,
    archive,
    checksums_text,
    distribution,
    in_hex,
    kernel_variant,
    listed_folder,
    put,
)


def kinds(function, *arguments, **options):
    with pytest.raises(kernelsum.IntegrityError) as raised:
        function(*arguments, **options)
    return [item.kind for item in raised.value.findings]


def test_every_read_is_verified(tmp_path):
    package = kernelsum.open_package(listed_folder(tmp_path), pin=PIN)
    assert package.read_bytes("relu.so") == package.read_bytes("./relu.so") == LIBRARY
    listed_folder(tmp_path, {"relu.so": b"1", "new": b"2"})
    (tmp_path / "__init__.py").unlink()
    (tmp_path / "tuned/M=1,N=8.json").unlink()
    os.mkfifo(tmp_path / "tuned/M=1,N=8.json")
    names = ["relu.so", "new", "../x", "__init__.py", "tuned/M=1,N=8.json"]
    expected = [["modified"], ["unlisted"], ["unlisted"], ["missing"], ["unreadable"]]
    assert [kinds(package.read_bytes, name) for name in names] == expected


def test_only_a_strong_and_single_digest_will_do(tmp_path):
    lines = (
        f"{in_hex(b'1', 'md5')}  weak\n{in_hex(b'1')}  twice\n{in_hex(b'2')}  twice\n{in_hex(b'1')}  ../out\n"
    )
    package = kernelsum.open_package(put(tmp_path, {"weak": "1", "twice": "1", "checksums.txt": lines}))
    expected = [["unverified"], ["conflict"], ["unsafe-path"]]
    assert [kinds(package.read_bytes, name) for name in ("weak", "twice", "../out")] == expected


def test_a_manifest_that_is_refused(tmp_path):
    assert kinds(kernelsum.open_package, listed_folder(tmp_path), pin=in_hex(b"")) == ["untrusted"]
    assert kinds(kernelsum.open_package, put(tmp_path, {"checksums.txt": ""})) == ["malformed"]
    with pytest.raises(kernelsum.UsageError, match="allow"):
        kernelsum.open_package(tmp_path, allow="modified")


def test_the_payload_is_not_walked(tmp_path, monkeypatch):
    kernel_variant(tmp_path)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert kernelsum.open_package(tmp_path).read_bytes("tuned/M=1,N=8.json") == PAYLOAD["tuned/M=1,N=8.json"]
    assert len(listed) == 1


def test_a_wheel_from_many_threads(tmp_path):
    files = {f"k/{number}": os.urandom(20_000) for number in range(200)}
    with (
        kernelsum.open_package(archive(tmp_path, distribution(files))) as package,
        ThreadPoolExecutor(8) as pool,
    ):
        contents = list(pool.map(package.read_bytes, files))
    assert contents == list(files.values()) and {type(data) for data in contents} == {bytes}
    with pytest.raises(kernelsum.KernelsumError):
        package.read_bytes("k/0")


def test_a_wheels_nested_manifests_and_repeated_members_count(tmp_path):
    members = distribution(
        {"k/a": b"1", "k/b": b"1", "k/checksums.txt": checksums_text({"a": b"2", "c": b"3"}).encode()}
    )
    with kernelsum.open_package(archive(tmp_path, [("k/b", b"2"), *members.items()])) as package:
        assert [kinds(package.read_bytes, f"k/{name}") for name in "abc"] == [
            ["modified"],
            ["conflict"],
            ["missing"],
        ]
