"""`create` beside signals, other writers and files that it must leave alone."""

import os
import signal
import subprocess
import sys
from concurrent import futures

import pytest

import kernelsum
from kernelsum.system import files
from tests.builders import PAYLOAD, checksums_text, errors, install, kernel_variant, listed_folder, put

# The child restores the default action first, since under nohup it inherits an ignored SIGHUP.
AT_FSYNC = """import os, signal, sys, kernelsum, kernelsum.cli
signal.signal({signal}, signal.SIG_DFL)
os.fsync = lambda _: os.kill(os.getpid(), {signal})
{call}"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("kernelsum.cli.run()", lambda n: 128 + n),
        ("kernelsum.create_manifest(sys.argv[2], update=True)", lambda n: -n),
    ],
)
def test_a_signal_leaves_no_draft_and_no_half_update(tmp_path, number, call, status):
    inner = checksums_text({"a": b"1"}).encode()
    put(listed_folder(tmp_path, {"sub/checksums.txt": inner}), {"sub/a": "2"})
    script = AT_FSYNC.format(signal=int(number), call=call)
    done = subprocess.run([sys.executable, "-c", script, "create", tmp_path, "--update"], capture_output=True)
    assert (done.returncode, done.stderr, errors(tmp_path)) == (status(number), b"", [])


def test_the_draft_of_a_killed_run_is_never_listed(tmp_path):
    kernelsum.create_manifest(put(tmp_path, {**PAYLOAD, ".kernelsum-0123456789ab": "1"}))
    assert sorted(os.listdir(tmp_path)) == ["__init__.py", "checksums.txt", "relu.so", "tuned"]


@pytest.mark.parametrize("held", ["t", "t/tuned", "."])
def test_a_second_writer_waits_its_turn(tmp_path, held):
    root = put(tmp_path / "t", PAYLOAD)
    with futures.ThreadPoolExecutor() as pool:
        with files.lock_folder(str(tmp_path / held)):
            second = pool.submit(kernelsum.create_manifest, root)
            with pytest.raises(futures.TimeoutError):
                second.result(0.2)
            listed_folder(root)
        with pytest.raises(kernelsum.UsageError, match="exists"):
            second.result()


def test_data_that_is_named_like_a_manifest_is_never_rewritten(tmp_path):
    data = {
        "metadata.json": b'{"backend": "triton"}',
        "a/metadata.json": b'{"backend": {"type": "x"}}',
        "a/checksums.txt": b"notes",
    }
    kernelsum.create_manifest(put(listed_folder(tmp_path, data), {"new": "1"}), update=True)
    assert {name: (tmp_path / name).read_bytes() for name in data} == data and errors(tmp_path) == []


@pytest.mark.parametrize("name", ["checksums", "record", "kernel-builder"])
def test_a_manifest_can_be_kept_outside(tmp_path, name):
    root = kernel_variant(tmp_path / "t")
    manifest = kernelsum.create_manifest(root, name, output=tmp_path / "out/list")
    assert (manifest.format, len(manifest.files), len(os.listdir(root))) == (name, 4, 4)
    assert kernelsum.verify(root, manifest=tmp_path / "out/list", strict=True).ok


def test_a_new_list_may_cover_a_bundle_that_holds_an_installation(tmp_path):
    install(tmp_path / "python")
    assert len(kernelsum.create_manifest(tmp_path).files) == 8 and errors(tmp_path) == []


def test_what_output_does_not_replace(tmp_path):
    root, output = put(tmp_path / "t", PAYLOAD), tmp_path / "t/list"
    kernelsum.create_manifest(root, output=output)
    assert len(kernelsum.create_manifest(root, output=output, update=True).files) == 3
    for folder, options, says in [
        (root, {"output": output}, "--update"),
        (root, {"output": root / "relu.so", "update": True}, "move it away"),
        (root, {"output": ""}, "empty"),
        (install(tmp_path / "env"), {"output": tmp_path / "b", "format": "record"}, "leave out --as"),
        (put(tmp_path / "empty", {"pyvenv.cfg": ""}), {"output": tmp_path / "b"}, "no distribution"),
    ]:
        with pytest.raises(kernelsum.KernelsumError, match=says):
            kernelsum.create_manifest(folder, **options)
