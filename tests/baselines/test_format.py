"""The text of a complete baseline."""

import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelsum import formats
from kernelsum.core.manifest import Baseline, BaselineDistribution
from kernelsum.formats import baseline
from tests.baselines.kit import environment, save, sha256sum_accepts
from tests.builders import errors, in_hex, put

ODD_NAMES = [
    *(
        "-",
        "*star",
        " space ",
        "a\\b",
        "line\n# link",
        "return\r",
        "é\u2028",
        "#hash",
        "C:/x",
        "a,,",
        "env.sums",
    ),
    "-----BEGIN PGP SIGNED MESSAGE-----",
]
NAMES = st.text(st.sampled_from(' \t\r\n\\"#*-,é\x85\udcffa'), min_size=1, max_size=6)


def parse(data):
    return formats.parse(data, "env.sums", formats.detect(data, "env.sums"))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sets(NAMES, min_size=1), st.dictionaries(NAMES, NAMES), NAMES, st.booleans())
def test_any_name_comes_back(files, links, name, is_crlf):
    marked = {min(files)}
    owner = BaselineDistribution(name, name, name, name, marked)
    original = Baseline(
        "1", name, dict.fromkeys(files, bytes(32)), links, marked, {name}, {name}, marked, [owner]
    )
    data = baseline.write(original)
    manifest = parse(data.replace(b"\n", b"\r\n") if is_crlf else data)
    assert manifest.baseline == original and not manifest.problem and not manifest.oddity
    assert {entry.path for entry in manifest.files} == files


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these names")
def test_odd_names_on_disk(tmp_path):
    env = tmp_path / "env"
    environment(env)
    names = [*ODD_NAMES, os.fsdecode(b"\xff")]
    put(env, dict.fromkeys(names, b"1"))
    for number, name in enumerate(names):
        (env / f"link\n{number}").symlink_to(name)
    node = save(env)
    sha256sum_accepts(env, node["manifest"])
    assert errors(**node) == []
    text = node["manifest"].read_bytes()
    node["manifest"].write_bytes(
        b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n# Checked on Monday.\r\n"
    )
    del node["pin"]
    assert errors(**node) == errors(**node, dist="relu") == []
    put(env, dict.fromkeys(names, b"2"))
    assert len(errors(**node)) == len(names)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (f"{in_hex(b'')}  ../outside", "names no path inside"),
        (f"{in_hex(b'')}  /etc/passwd", "names no path inside"),
        (f"{in_hex(b'2')}  a", "a second digest"),
        (f"\\{in_hex(b'')}  a\\t", "unknown escape"),
        (f"{in_hex(b'', 'md5')}  b", "not a sha256 digest"),
        ('# link ["b", "d"]', "a second target"),
        ('# link ["c", 1]', "not a whole link comment"),
        ('# executable ["\\ud800"]', "not a whole executable comment"),
        ('# folder ["a', "not a whole folder comment"),
        ('# distribution ["a", "1", "..", "b"]', "names no path inside"),
    ],
)
def test_a_damaged_line_is_named(line, problem):
    text = f'# kernelsum baseline 1\n{in_hex(b"1")}  a\n# link ["b", "c"]\n{line}\n'
    message = parse(text.encode()).problem
    assert "line 4" in message and problem in message
