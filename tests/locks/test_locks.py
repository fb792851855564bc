import subprocess
import sys

import pytest

from kernelsum.errors import UsageError
from kernelsum.locks import is_lock, read_lock, reading, same_version
from tests.builders import CORPUS, PROJECT, needs_corpus, put
from tests.locks.samples import HOST, LOCKS, PIPFILE, REQUIREMENTS, WHEEL, A, B, sha256

SAVED = {
    "as written": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").rstrip().encode(),
    "upper-case hex": lambda text: text.replace(A, A.upper()).encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", LOCKS)
def test_every_format_says_the_same(read, name, saved):
    lock = read(SAVED[saved](LOCKS[name]))
    assert [package[:3] for package in lock.packages] == [
        ("demo-kernels", "1.0", sha256(A)),
        ("gemm", None, sha256()),
        ("torch", "2.1.0+cu128", sha256(B)),
    ]
    required = [package.name for package in lock.packages if package.is_required and not package.marker]
    assert required == (["demo-kernels", "gemm"] if name in ("requirements", "pylock") else [])


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_with_only_weak_hashes_proves_nothing(refusal, name):
    tool = {"requirements": "uv pip compile", "pylock": "pip lock", "pipfile": "pipenv lock"}.get(
        name, f"{name} lock"
    )
    assert f"make a hashed lock with `{tool}" in refusal(LOCKS[name].replace("sha256", "sha1"))


@pytest.mark.parametrize("name", LOCKS)
def test_a_damaged_hash_is_refused_with_its_line(refusal, name):
    message = refusal(LOCKS[name].replace(A, A[:-1]))
    line = LOCKS[name].splitlines()[int(message.partition(", line ")[2].partition(":")[0]) - 1]
    assert "64 hex digits" in message and ("[[package" in line or "demo" in line.lower())


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "hash"),
        ("demo==1.0\n", "--generate-hashes"),
        ("<!DOCTYPE html>", "HTML"),
        (b"\xff\xfea\x00b", "not valid utf-16"),
        (b"\x7fELF\x02\x01\x80", "line 1"),
    ],
)
def test_what_is_no_lock(refusal, content, says):
    assert says in refusal(content)


def test_a_lock_that_cannot_be_opened(tmp_path):
    for location in (tmp_path, tmp_path / "absent", "a\0b"):
        with pytest.raises(UsageError, match="cannot read the lock"):
            read_lock(str(location))


def test_the_size_limit_covers_included_files(tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(reading, "LOCK_BYTES", len(REQUIREMENTS) + 3)
    put(tmp_path, {"base": REQUIREMENTS})
    assert "limit" in refusal("-r base\n")


@pytest.mark.parametrize(
    "text",
    [
        *LOCKS.values(),
        PIPFILE.replace("\n", ""),
        PIPFILE.replace(": 6", ': "6"'),
        "demo==1.0",
        "# pins\r\nnumpy\r\ntorch >= 2, <3\r\n",
        "numpy\ntorch\n",
        "-r base.txt\n",
        f"demo @ {HOST}/{WHEEL}\n",
        f"./{WHEEL} --hash=sha256:{A}\n",
    ],
)
def test_locks_are_recognised(text):
    assert is_lock(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "junk",
        f"{A}\n",
        f"{A}\n{B}\n",
        f"{A}  {WHEEL}\n",
        f"{A}  ==1\n",
        f"SHA256 ({WHEEL}) = {A}\n",
        f"SHA256({WHEEL})= {A}\n",
        f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{A}  a\n",
        "demo==1.0,sha256=AAAA,3\n",
        "-r x,,\n",
        "version=1/a.py,sha256=AAAA,3\n",
        '{"files": {"_meta": "AAAA", "pipfile-spec": "1AAA"}}',
        '[project]\nname = "a"\n',
    ],
)
def test_manifests_are_no_locks(text):
    assert not is_lock(text)


@pytest.mark.parametrize("folder", [PROJECT / "fixtures", pytest.param(CORPUS, marks=needs_corpus)])
def test_real_manifests_are_no_locks(folder):
    paths = [path for name in ("*metadata.json", "*RECORD", "*checksums.txt") for path in folder.rglob(name)]
    assert paths and not [path for path in paths if is_lock(path.read_text())]


def test_versions():
    assert (
        same_version("1.0", "1.0.0") and same_version("1.0-RC1", "1.0rc1") and same_version("2004d", "2004d")
    )
    assert not same_version("2.1.0+cu128", "2.1.0") and not same_version("2004d", "2004")


def test_the_import_is_light():
    code = "import sys; old = {*sys.modules}; import kernelsum.locks; print(*{*sys.modules} - old)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"packaging", "tomllib"} & set(loaded.split())
