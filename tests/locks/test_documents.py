import subprocess
import sys

import pytest

from tests.locks.samples import HOST, NEWER, PDM, PIPFILE, POETRY, PYLOCK, SDIST, UV, WHEEL, A, B, sha256

TWO_VERSIONS = "".join(f'[[package]]\nname = "demo-kernels"\nversion = "{v}"\n' for v in ("1.0", "2.0"))
FIRST, SECOND = f'{{file = "{WHEEL}", hash = "sha256:{A}"}}', f'{{file = "{NEWER}", hash = "sha256:{B}"}}'


@pytest.mark.parametrize(
    "text",
    [
        f'{TWO_VERSIONS}[metadata]\ncontent-hash = "1"\n[metadata.files]\nDemo_Kernels = [{FIRST}, {SECOND}]',
        f'{TWO_VERSIONS}[metadata]\nlock_version = "4.0"\n[metadata.files]\n'
        f'"demo-kernels 1.0" = [{FIRST}]\n"demo_kernels 2.0" = [{SECOND}]',
        "version = 1\n"
        + TWO_VERSIONS.replace('"1.0"', f'"1.0"\nwheels = [{FIRST}]').replace(
            '"2.0"', f'"2.0"\nwheels = [{SECOND}]'
        ),
    ],
    ids=["poetry", "pdm", "uv"],
)
def test_each_version_of_a_name_keeps_its_own_wheels(read, text):
    lock = read(text)
    assert [package[1:3] for package in lock.packages] == [("1.0", sha256(A)), ("2.0", sha256(B))]


@pytest.mark.parametrize(
    ("text", "hashed"), [(PYLOCK, f', hashes = {{ sha256 = "{B}" }}'), (UV, f', hash = "sha256:{B}"')]
)
def test_one_wheel_without_a_hash_does_not_spoil_the_lock(read, text, hashed):
    assert [package.hashes for package in read(text.replace(hashed, "")).packages] == [
        sha256(A),
        set(),
        set(),
    ]


@pytest.mark.parametrize(
    ("name", "hashes"), [("a-1.tar.gz", sha256()), ("a.ZIP", sha256()), ("7", sha256(SDIST))]
)
def test_an_archive_counts_unless_it_is_known_to_be_no_wheel(read, name, hashes):
    entry = f'[[packages]]\nname = "a"\narchive = {{url = "{HOST}/{name}", hashes = {{sha256 = "{SDIST}"}}}}'
    assert read(PYLOCK + entry).packages[-1][:3] == ("a", None, hashes)


def test_versions_are_normalised_or_else_kept(read):
    for written, expected in [("1.0-RC1", "1.0rc1"), ("2004d", "2004d")]:
        assert read(POETRY.replace('"1.0"', f'"{written}"')).packages[0].version == expected


def test_an_editable_pipenv_entry_has_no_wheel(read):
    text = PIPFILE.replace(f'"git": "{HOST}/gemm"', '"path": ".", "editable": true, "version": "*"')
    assert read(text).packages[1][:3] == ("gemm", None, sha256())


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (UV + "<<<<<<< HEAD\n", "at line 26"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ('[project]\nname = "a"\n', "no pylock.toml"),
        (POETRY.partition("[metadata]")[0], "cut short"),
        ("version = 1\n" + PDM, "uv and pdm"),
        (UV.replace("version = 1", "version = 2"), "'2' of the uv format"),
        (UV.replace("version = 1", "version = [1]"), "not a version"),
        ("version = 0x" + "f" * 5000, "not a version"),
        (PYLOCK.replace('"1.0"', '"2.0"'), "'2.0' of the pylock format"),
        (UV.replace('"1.0"', "1.10"), "line 5: 'version' is not a string"),
        (UV.replace('name = "gemm"\n', ""), "line 14: a package has no name"),
        ('version = 1\npackage = [{name = "a b"}]', "lock: 'a b' is not a package name"),
        ("version = 1\npackage = [1]", "not a table"),
        (PIPFILE[:-3], "line 8"),
        ('{"a":' * 5000, "JSON"),
        ('{"files": {}}', "no Pipfile.lock"),
        (PIPFILE.replace(": 6", ": 7"), "only 6"),
        (PIPFILE.replace("training", "develop"), "'develop' is repeated"),
        (PIPFILE.replace("==1.0", "1.0"), "line 4: the version '1.0'"),
        (PIPFILE.replace("gemm", "\\u0021"), "lock: '!' is not a package name"),
    ],
    ids=range(20),
)
def test_refusals(refusal, text, says):
    assert says in refusal(text)


@pytest.mark.parametrize(
    "text", ['[{"dependency": {"repo-id": "a/b"}, "lock": {}}]', '[\n  {\n    "repo_id": "a/b", "sha": "1"}]']
)
def test_the_lock_of_the_kernels_library_is_refused_by_name(refusal, text):
    assert "it is a kernels.lock" in refusal(text)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
@pytest.mark.parametrize("option", ["--lock", "--config"])
@pytest.mark.parametrize("part", [".a", ' . "\\""', ".''"])
def test_a_long_dotted_key_is_refused_under_a_cap_on_memory(tmp_path, option, part):
    (tmp_path / "file").write_text(f"version = 1\na{part * 50_000} = 1\n")
    capped = ["sh", "-c", 'ulimit -v 500000; exec "$@"', "sh", sys.executable, "-m", "kernelsum"]
    done = subprocess.run([*capped, "verify", tmp_path, option, tmp_path / "file"], capture_output=True)
    assert done.returncode == 2 and b"more than 32 parts (at line 2)" in done.stderr
