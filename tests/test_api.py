"""The library, as a loader or another program embeds it."""

import gc
import logging
import pickle
import signal
import warnings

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
    metadata_text,
    put,
    record_text,
)
from tests.test_package import kinds
from tests.trust.test_trust import signer  # noqa: F401


@pytest.mark.parametrize("text", [checksums_text, metadata_text, record_text])
def test_a_download_is_checked_before_it_touches_the_disk(text):
    data = text(PAYLOAD).encode()
    manifest = kernelsum.parse_manifest(memoryview(data), pin=in_hex(data))
    manifest.verify_bytes("./relu.so", memoryview(LIBRARY))
    assert kinds(manifest.verify_bytes, "relu.so", LIBRARY[:-1]) == ["modified"]
    assert kinds(manifest.verify_bytes, "other.so", LIBRARY) == ["unlisted"]
    assert kinds(kernelsum.parse_manifest, data + b"\n", pin=in_hex(data)) == ["untrusted"]
    assert manifest == kernelsum.parse_manifest(data) == pickle.loads(pickle.dumps(manifest))


def test_verify_bytes_takes_only_what_verify_would():
    text = checksums_text({"../up": b"1", "twice": b"1"}) + checksums_text({"twice": b"2"})
    text += f"{in_hex(b'1', 'md5')}  weak\n"
    manifest = kernelsum.parse_manifest(text.encode())
    expected = [["unverified"], ["unsafe-path"], ["conflict"]]
    assert [kinds(manifest.verify_bytes, name, b"1") for name in ("weak", "../up", "twice")] == expected


def test_signed_manifests(tmp_path, signer):  # noqa: F811
    key, sign = signer()
    signature = sign(listed_folder(tmp_path) / "checksums.txt").read_bytes()
    data = checksums_text(PAYLOAD).encode()
    assert kernelsum.parse_manifest(data, key=key, signature=signature) == kernelsum.load_manifest(
        tmp_path, key=key
    )
    assert kinds(kernelsum.parse_manifest, data, key=key) == kinds(
        kernelsum.load_manifest, tmp_path, pin=in_hex(b"")
    )


@pytest.mark.parametrize("data", [b"", b"<html>", b'{"title": 1}', b"\xff\xfe\x00"])
def test_bytes_that_are_no_manifest(data):
    with pytest.raises(kernelsum.ManifestError):
        kernelsum.parse_manifest(data)


@pytest.mark.parametrize(
    "call",
    [
        kernelsum.verify,
        kernelsum.load_manifest,
        kernelsum.open_package,
        kernelsum.create_manifest,
        lambda data: kernelsum.parse_manifest(data.decode()),
        lambda data: kernelsum.parse_manifest(data).verify_bytes("relu.so", data.decode()),
    ],
)
def test_content_in_the_place_of_a_path_gets_a_short_error(call):
    with pytest.raises(kernelsum.UsageError) as raised:
        call(checksums_text(PAYLOAD).encode() * 1000)
    assert len(str(raised.value)) < 200


@pytest.mark.parametrize("name", ["pin", "key", "identity", "repository", "lock", "wheels"])
@pytest.mark.parametrize("make", [set, iter, lambda _: [""]])
def test_an_empty_trust_option_of_any_type(tmp_path, name, make):
    with pytest.raises(kernelsum.UsageError, match="is empty"):
        kernelsum.verify(listed_folder(tmp_path), **{name: make([])})


def test_a_generator_of_pins_is_read_once(tmp_path):
    assert kernelsum.verify(listed_folder(tmp_path), pin=iter([PIN])).manifests[0].authenticated


def test_the_names_of_a_package(tmp_path):
    with kernelsum.open_package(archive(tmp_path, distribution(PAYLOAD))) as package:
        assert set(package.names()) > set(PAYLOAD) and not any("RECORD" in name for name in package.names())
        assert "./relu.so" in package and "tuned" not in package


def test_nothing_is_read_through_a_link_to_an_ancestor(tmp_path):
    put(tmp_path / "t", {"a": b"1", "checksums.txt": checksums_text({"up/t/a": b"1"})})
    (tmp_path / "t/up").symlink_to("..")
    assert kinds(kernelsum.open_package(tmp_path / "t").read_bytes, "up/t/a") == ["missing"]


@pytest.mark.parametrize("error", [TimeoutError(), kernelsum.TargetError("mine"), KeyboardInterrupt()])
def test_whatever_the_callback_raises_stops_the_run(tmp_path, error):
    def stop(*_):
        raise error

    archive(tmp_path, distribution())
    with pytest.raises(type(error)) as raised:
        kernelsum.verify(tmp_path, progress=stop)
    assert raised.value is error


def test_a_run_logs_and_leaves_the_process_alone(tmp_path, caplog):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        return handlers, gc.isenabled(), list(warnings.filters), list(logging.getLogger().handlers)

    seen, before = [], state()
    with caplog.at_level(logging.INFO, "kernelsum"):
        kernelsum.verify(kernel_variant(tmp_path), progress=lambda *call: seen.append((call, state())))
    assert all(during == before for _, during in seen) and seen[-1][0][1] == seen[-1][0][2] > 0
    assert [(each.name, str(tmp_path) in each.getMessage()) for each in caplog.records] == [
        ("kernelsum", True)
    ] * 2
