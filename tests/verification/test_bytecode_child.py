import json
import subprocess
import sys

import pytest

from kernelsum.bytecode import child
from tests.builders import TAG, compiled, put
from tests.verification.bytecode_kit import CACHE, ONE_GOOD_CACHE, check, problems

SOURCE = b"X = 1"
# A tuple that claims two thousand million items.
HUGE = b"(\xff\xff\xff\x7f"


@pytest.fixture
def source(tmp_path):
    return put(tmp_path, {"m.py": SOURCE}) / "m.py"


@pytest.mark.parametrize("mode", ["TIMESTAMP", "CHECKED_HASH", "UNCHECKED_HASH"])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_every_kind_of_header(source, mode, level):
    compiled(source, mode=mode, optimize=level)
    assert check(source.parent) == ONE_GOOD_CACHE
    cache = compiled(source, "import os", mode, level)
    assert problems(check(source.parent)) == [f"bytecode __pycache__/{cache.name}"]


def test_a_body_that_asks_for_all_the_memory_is_damage(source):
    cache = compiled(source)
    cache.write_bytes(cache.read_bytes()[:16] + HUGE)
    assert problems(check(source.parent)) == [f"bytecode {CACHE}"]


def test_the_script_answers_each_request_and_ends_with_its_input(source):
    honest, forged = compiled(source).read_bytes(), compiled(source, "X = 2").read_bytes()
    requests = b"".join(
        json.dumps([len(data), len(SOURCE), "m.py", 0, ""]).encode() + b"\n" + data + SOURCE
        for data in (honest, forged, honest[:16] + HUGE)
    )
    done = subprocess.run([sys.executable, "-I", child.__file__], input=requests, capture_output=True)
    ready, _, *answers = done.stdout.decode().split()
    assert (done.returncode, ready, answers) == (0, "ready", [TAG, "same", "differs", "rejected"])
