import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelsum
from kernelsum import formats
from kernelsum.core import digests
from kernelsum.core.manifest import FileDigest
from kernelsum.formats.builder import Builder
from tests.builders import found, listed_folder, put
from tests.generated import CHANGES, FILES, KINDS, build, changed

ANY_PART = st.text(st.characters(codec="utf-8", exclude_characters="/\0"), min_size=1, max_size=8)
ANY_PATH = st.lists(ANY_PART.filter(lambda part: part not in (".", "..")), min_size=1, max_size=3).map(
    "/".join
)


@pytest.mark.parametrize("name", formats.WRITERS)
@given(st.data())
def test_parse_undoes_write(name, data):
    algorithm = data.draw(st.sampled_from(formats.WRITERS[name].algorithms))
    digest = st.binary(min_size=digests.SIZES[algorithm], max_size=digests.SIZES[algorithm])
    size = st.none() | st.integers(0, 1 << 40) if name == "record" else st.none()
    names = ANY_PATH.filter(lambda path: name == "checksums" or "\\" not in path)
    files = data.draw(st.dictionaries(names, st.tuples(digest, size), min_size=1))
    entries = sorted((path, algorithm, *rest) for path, rest in files.items())
    manifest = formats.parse(formats.write(name, [FileDigest(*entry) for entry in entries]), "any name", name)
    assert ([entry[:4] for entry in manifest.files], manifest.problem, manifest.oddity) == (
        entries,
        None,
        None,
    )


@pytest.mark.parametrize("name", formats.WRITERS)
@given(
    FILES,
    st.lists(
        st.tuples(st.integers(0), st.sampled_from([*'/.\\\0:,"= *\n\r+-_Aa0', "../", "//", ""])), max_size=2
    ),
)
def test_the_bulk_path_agrees_with_the_careful_one(name, files, edits):
    entries = [
        FileDigest(path, "sha256", digests.compute("sha256", data), len(data)) for path, data in files.items()
    ]
    text = formats.write(name, entries).decode()
    for at, new in edits:
        text = text[: at % len(text)] + new + text[at % len(text) + 1 :]
    bulk = formats.parse(text.encode(), "any name", name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Builder, "add_tidy", lambda *_: False)
        assert formats.parse(text.encode(), "any name", name) == bulk


@pytest.mark.parametrize("kind", KINDS)
@given(FILES, CHANGES, st.integers(0, 63))
def test_any_one_change_fails_and_names_its_path(tmp_path_factory, kind, files, change, pick):
    after, expected = changed(files, change, pick)
    target, options, lead = build(kind, tmp_path_factory.mktemp(kind), files, after)
    report = kernelsum.verify(target, **options)
    assert found(report) == [f"{error} {lead}{path}" for error, path in expected]
    assert report.ok == (change == "none")


@given(FILES, CHANGES, st.integers(0, 63))
def test_a_folder_and_its_wheel_agree(tmp_path_factory, files, change, pick):
    after, _ = changed(files, change, pick)
    reports = [
        kernelsum.verify(build(kind, tmp_path_factory.mktemp(kind), files, after)[0])
        for kind in ("record", "wheel")
    ]
    folder, wheel = (
        [item.model_dump(exclude={"target", "remedy"}) for item in report.findings] for report in reports
    )
    assert folder == wheel and reports[0].files_verified == reports[1].files_verified


def test_the_report_does_not_depend_on_jobs(tmp_path):
    files = {f"{number}.cubin": b"%d" % number * (number % 7 * 9000) for number in range(600)} | {
        "big.so": bytes(17 << 20)
    }
    put(
        listed_folder(tmp_path, files),
        {f"{number}.cubin": b"1" for number in range(0, 600, 50)} | {"new": b"1"},
    )
    first, *others = (kernelsum.verify(tmp_path, jobs=jobs) for jobs in (1, 2, 3, 16))
    assert len(first.findings) == 13 and all(report == first for report in others)
