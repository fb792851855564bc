import pytest

from tests.builders import put
from tests.locks.samples import HOST, WHEEL, A, B, C, sha256

HASH = f"--hash=sha256:{A}"
OTHER = f"other==1 --hash=sha256:{C}\n"


@pytest.mark.parametrize(
    "line",
    [
        f"demo.kernels == v1.0 --hash sha256:{A}  # why",
        f"demo-kernels[a, b]===1.0\t--hash 'sha256:{A}' --hash=md5:{A[:32]}",
        f"demo-kernels==1.0,>=1 {HASH} --config-settings=a=b",
        f"demo-kernels==1.0 \\  # why\n {HASH} \\",
        f"# a comment \\\ndemo-kernels==1.0 {HASH}",
        f"--pre\n-i https://${{TOKEN}}@example.invalid\n--only-binary :all:\ndemo-kernels==1.0 {HASH}",
        f"demo-kernels @ {HOST}/{WHEEL}?a=b#sha256={A}&subdirectory=x",
        f"demo-kernels@file:///${{PROJECT_ROOT}}/my wheels/{WHEEL} {HASH}",
        f"{HOST}/a;b/{WHEEL}#sha256={A}",
        f"${{WHEELS}}/{WHEEL} {HASH}",
        f"{WHEEL} {HASH}",
        f"./wheels/{WHEEL}[cuda] {HASH}",
        f"C:\\my wheels\\{WHEEL} {HASH}",
    ],
)
def test_ways_to_write_one_requirement(read, line):
    assert [package[:4] for package in read(line).packages] == [("demo-kernels", "1.0", sha256(A), True)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("demo==1.0", ("1.0", sha256(), True)),
        (f"demo>=1 {HASH}", (None, sha256(A), True)),
        (f"demo==1.* {HASH}", (None, sha256(A), True)),
        (f'demo==1;os_name=="nt" {HASH}', ("1", sha256(A), True)),
        (f"demo @ {HOST}/download/1; os_name == 'nt' {HASH}", (None, sha256(A), True)),
        (f"demo @ {HOST}/demo-1.0.tar.gz {HASH}", (None, sha256(), True)),
        (f"demo @ git+{HOST}/demo {HASH}", (None, sha256(), True)),
        (f"-e git+{HOST}/demo@abc#egg=demo[a]&subdirectory=b", (None, sha256(), True)),
        ("--editable=demo @ file:///src ; os_name == 'nt'", (None, sha256(), True)),
    ],
)
def test_entries_that_say_less(read, line, expected):
    assert read(OTHER + line).packages[1][:4] == ("demo", *expected)


@pytest.mark.parametrize(
    "line",
    ["-e .", "-e .[test]", f"-e ./a {HASH}", "../lib", "libs/a", f"git+{HOST}/a", f"{HOST}/v1.zip {HASH}"],
)
def test_source_with_no_name_is_skipped(read, line):
    assert [package.name for package in read(OTHER + line).packages] == ["other"]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("<<<<<<< HEAD", "not a requirement"),
        ("demo=1.0", "not a requirement"),
        ("demo @", "not a requirement"),
        ("demo==1 ; nonsense", "not a requirement"),
        ("demo==1,==2", "more than one version"),
        ("demo==${VERSION}", "${VERSION}"),
        (HASH, "backslash"),
        (f"demo==1 {HASH} \\\nmore==1", "more==1"),
        (f"demo==1 --hash={A}", "known algorithm"),
        (f"demo==1 --hsah=sha256:{A}", "--hsah"),
        ("demo==1 --hash", "--hash"),
        ("demo==1 --hash='a", "quotation"),
        (f"demo @ {HOST}/{WHEEL}", "another package"),
        (f"https://me:secret@example.invalid/1?token=secret {HASH}", "NAME @ URL"),
        ("-r https://me:secret@example.invalid/a.txt", "download"),
        ("-r ${BASE}/a.txt", "${BASE}"),
        ("-r absent.txt", "no such file"),
        ("-c ./lock", "loop"),
    ],
)
def test_refusals_name_the_line_and_no_password(refusal, line, says):
    message = refusal(OTHER + line)
    assert "lock, line 2: " in message and says in message and "secret" not in message


def test_includes_are_relative_to_the_file_that_names_them(tmp_path, read):
    put(
        tmp_path,
        {
            "my pins/a.txt": f"a==1 {HASH}\n-rshared.txt\n--constraint=limits.txt\n".encode("utf-16"),
            "my pins/shared.txt": OTHER,
            "my pins/limits.txt": f"b==1 --hash=sha256:{B}\n-r more.txt",
            "my pins/more.txt": "c==1",
        },
    )
    lock = read('-r "my pins/a.txt"\n--requirement "my pins\\shared.txt"\n')
    required = [(package.name, package.is_required) for package in lock.packages]
    assert required == [("a", True), ("other", True), ("b", False), ("c", False)]


def test_a_constraint_does_not_hide_the_same_file_as_a_requirement(tmp_path, read):
    put(tmp_path, {"a": OTHER})
    assert [package.is_required for package in read("-c a\n-r a\n").packages] == [False, True]


def test_faults_in_included_files(tmp_path, refusal):
    put(tmp_path, {"a": "\n-r b", "b": "\n\n-r a", **{str(n): f"-r {n + 1}" for n in range(60)}})
    assert "b, line 3: it includes 'a', which makes a loop" in refusal("-r a")
    assert "deep" in refusal("-r 0")
