import json
import re
import shutil
import subprocess

import pytest

import kernelsum
from tests.builders import (
    CORPUS,
    FIXTURES,
    INFO,
    PAYLOAD,
    checksums_text,
    distribution,
    errors,
    found,
    in_base64,
    in_hex,
    in_urlsafe,
    metadata_text,
    needs_corpus,
    only,
    put,
    under,
)

CLEAN = checksums_text(PAYLOAD)
SIGNED = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n{}-----BEGIN PGP SIGNATURE-----\n\nabc\n{}"


def spelt(pattern, digest=in_hex):
    return "".join(pattern.format(digest(data), name) for name, data in PAYLOAD.items())


SILENT = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "nul": CLEAN.replace("\n", "\0"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be": CLEAN.encode("utf-16-be"),
    "concatenated boms": spelt("\ufeff{}  {}\n"),
    "tab": spelt("{}\t{}\n"),
    "one space": spelt("{} {}\n"),
    "binary mark": spelt("{} *./{}\n"),
    "upper case": spelt("{}  {}\n", lambda data: in_hex(data).upper()),
    "tag": spelt("SHA384 ({1}) = {0}\n", lambda data: in_hex(data, "sha384")),
    "blake2": spelt("BLAKE2b ({1}) = {0}\n", lambda data: in_hex(data, "blake2b")),
    "comments": f"# built on Friday\n \n{CLEAN}#{in_hex(b'')}  gone\n",
    "repeated": CLEAN + CLEAN,
    "weak beside strong": CLEAN + spelt("{}  {}\n", lambda data: in_hex(data, "md5")),
}
UNTIDY = {
    "title": f"Release 2 (final)\n====\n{CLEAN}",
    "base64": spelt("{}  {}\n", in_base64),
    "indented": spelt("  {}  {}\n"),
    "trailing spaces": spelt("{}  {} \n"),
    "wide gap": spelt("{}    {}\n"),
    "backslashes": CLEAN.replace("/", "\\"),
    "doubled slash": CLEAN.replace("/", "//"),
    "itself": f"{CLEAN}{in_hex(b'')}  ./checksums.txt\n",
    "pgp": SIGNED.format(CLEAN, "-----END PGP SIGNATURE-----\n"),
}


@pytest.mark.parametrize("name", [*SILENT, *UNTIDY])
def test_checksums_as_people_save_them(tmp_path, name):
    report = kernelsum.verify(put(tmp_path, {**PAYLOAD, "checksums.txt": {**SILENT, **UNTIDY}[name]}))
    assert (found(report), report.files_verified) == ([], 3)
    assert found(report, "warning") == (["nonstandard checksums.txt"] if name in UNTIDY else [])
    assert errors(put(tmp_path, {"__init__.py": "SCALE = 3\n"})) == ["modified __init__.py"]


@pytest.mark.parametrize(
    "tool", ["sha256sum", "sha512sum --tag", "sha256sum -z", "shasum -a 384 -b", "openssl dgst -sha3-256"]
)
def test_checksums_from_the_real_tools(tmp_path, tool):
    if not shutil.which(tool.split()[0]):
        pytest.skip("not installed")
    files = {**PAYLOAD, "a (1) = b": b"1", " spaces ": b"2", "new\nline": b"3", "é": b"4"}
    if "openssl" in tool:
        del files["new\nline"]
    listing = subprocess.run(
        [*tool.split(), *files], cwd=put(tmp_path, files), capture_output=True, check=True
    )
    report = kernelsum.verify(put(tmp_path, {"SHA256SUMS": listing.stdout}), strict=True)
    assert report.ok and report.files_verified == len(files)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (f"{CLEAN}{in_hex(b'')[:-2]}  x\n", "line 4"),
        (f"{CLEAN}the end\n", "line 4"),
        (f"{CLEAN}{in_hex(b'')}\n", "line 4"),
        (f"{CLEAN}{in_hex(b'')}  ./\n", "line 4 names no file"),
        (f"{CLEAN}\\{in_hex(b'')}  a\\qb\n", "unknown escape"),
        (f"{CLEAN}{'g' * 64}  x\n", "no valid sha256"),
        (f"{CLEAN}{in_hex(b'')}  {'a/' * 3000}a\n", "4,096 characters"),
        (CLEAN + "junk\n" * 5, "and 2 more"),
        (SIGNED.format(CLEAN, f"{in_hex(b'')}  x\n"), "outside the PGP"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_are_checked(tmp_path, text, says):
    report = kernelsum.verify(put(tmp_path, {**PAYLOAD, "checksums.txt": text}))
    assert (found(report), report.files_verified) == (["malformed checksums.txt"], 3)
    assert says in only(report, "malformed").message


MANIFESTS = {
    "checksums.txt": CLEAN,
    "metadata.json": metadata_text(PAYLOAD),
    f"{INFO}/RECORD": distribution()[f"{INFO}/RECORD"].decode(),
}


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize("margin", ["+{1}", "| {1} |", "{0}\t{1}", "  {0}: {1}"])
def test_pasted_text_is_malformed(tmp_path, name, margin):
    pasted = "".join(margin.format(*line) + "\n" for line in enumerate(MANIFESTS[name].splitlines(), 1))
    message = only(kernelsum.verify(put(tmp_path, {name: pasted})), "malformed").message
    assert "line 1" in message and "raw file" in message


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", None),
        (b"\xff\xfea", None),
        (b"<!doctype html><title>404</title>", "html-page"),
        (f"version https://git-lfs.github.com/spec/v1\noid sha256:{in_hex(b'')}\nsize 1\n", "lfs-pointer"),
    ],
)
def test_what_is_no_manifest_at_all(tmp_path, name, content, cause):
    assert only(kernelsum.verify(put(tmp_path, {name: content})), "malformed").cause == cause


def test_weak_and_unknown_algorithms(tmp_path):
    lines = f"{CLEAN}{in_hex(b'1', 'sha1')}  weak\n{in_hex(b'1', 'md5')}  wrong\nSM9 (odd) = {in_hex(b'1')}\n"
    put(tmp_path, {**PAYLOAD, "weak": "1", "wrong": "2", "odd": "1", "checksums.txt": lines})
    assert errors(tmp_path) == ["modified wrong", "unverified odd", "unverified weak"]


def with_record(folder, change):
    members = distribution()
    return put(folder, {**members, f"{INFO}/RECORD": change(members[f"{INFO}/RECORD"].decode())})


@pytest.mark.parametrize(
    ("change", "untidy"),
    [
        (lambda text: f"relu/,,\n\n,,\n{text}".encode("utf-16"), False),
        (lambda text: re.sub(r",\d+\r", ",\r", text), False),
        (lambda text: f"{text}{INFO}/RECORD.jws,,\nrelu/tuned,,\n", False),
        (lambda text: text.replace(",205\r", "\r"), True),
        (lambda text: text.replace(",205", ", 205"), True),
        (lambda text: text.replace("sha256=", "SHA-256="), True),
        (lambda text: text.replace("RECORD,,", f"RECORD,sha256={in_urlsafe(b'')},0"), True),
    ],
)
def test_record_spellings(tmp_path, change, untidy):
    report = kernelsum.verify(with_record(tmp_path, change))
    assert (found(report), report.files_verified, bool(report.findings)) == ([], 5, untidy)


@pytest.mark.parametrize(
    "row",
    [
        "alone",
        "path,hash,size",
        "a,nodigest,1",
        "a,=abc,1",
        "a,sha256=abc,1",
        '"unclosed,,',
        "a,,-1",
        "a;sha256=abc;1",
        "a,sha256=abc,1,",
        f"a,,{'9' * 30}",
    ],
)
def test_a_bad_record_row_costs_no_other(tmp_path, row):
    report = kernelsum.verify(with_record(tmp_path, lambda text: f"{row}\n{text}"))
    assert (found(report), report.files_verified) == ([f"malformed {INFO}/RECORD"], 5)
    assert "line 1 " in only(report, "malformed").message


def test_record_names_with_line_breaks_and_quotes(tmp_path):
    assert errors(put(tmp_path, distribution({'a\nb"c': b"1", "d\re": b"2"}))) == []


@pytest.mark.parametrize(
    "untidy", [(",205", ",206"), ("relu/relu.so", "../relu.so"), (",205", ",x"), ("=", "=A")]
)
def test_one_bad_row_among_many_is_not_skipped(tmp_path, untidy):
    members = distribution(
        {"relu/relu.so": PAYLOAD["relu.so"], **{f"relu/{n}": b"%d" % n for n in range(600)}}
    )
    members[f"{INFO}/RECORD"] = members[f"{INFO}/RECORD"].decode().replace(*untidy, 1)
    report = kernelsum.verify(put(tmp_path, members))
    assert not report.ok and report.files_verified == 602


def test_base64_with_stray_bits_is_not_accepted(tmp_path):
    digest = in_base64(b"")
    text = metadata_text({"a": b""}).replace(digest, digest.replace("U=", "V="))
    assert "malformed metadata.json" in errors(put(tmp_path, {"a": b"", "metadata.json": text}))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda text: text.replace('"name"', '"id": "x", "name"'), ["malformed metadata.json"]),
        (lambda text: text.replace('"files": {', '"files": {"gone": 7,'), ["malformed metadata.json"]),
        (
            lambda text: text.replace('"files": {', f'"files": {{"./relu.so": "{in_base64(b"")}",'),
            ["conflict relu.so"],
        ),
        (
            lambda text: text.replace('"name"', '"webgpu": {"variants": {"a": ["."]}}, "name"'),
            ["malformed metadata.json"],
        ),
        (lambda text: text.replace('"name"', '"webgpu": {"variants": {"a": ["x"]}}, "name"'), ["missing x"]),
        (lambda text: text.replace(in_base64(PAYLOAD["relu.so"]), in_hex(PAYLOAD["relu.so"])), []),
    ],
)
def test_kernel_metadata(tmp_path, change, expected):
    assert errors(put(tmp_path, {**PAYLOAD, "metadata.json": change(metadata_text(PAYLOAD))})) == expected


def test_a_shader_that_the_digest_omits(tmp_path):
    text = metadata_text(PAYLOAD, webgpu={"variants": {"plain": ["x.wgsl"]}})
    assert errors(put(tmp_path, {**PAYLOAD, "x.wgsl": "1", "metadata.json": text})) == ["unverified x.wgsl"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('{"backend": {"type": "cpu"}}', "unverified"),
        ('{"digest": {"files": []}}', "malformed"),
        ('{"digest": {"files": {}}, "digest": 1}', "malformed"),
        ("[" * 100_000, "malformed"),
    ],
    ids=range(4),
)
def test_kernel_metadata_with_nothing_to_check(tmp_path, text, kind):
    assert errors(put(tmp_path, {"metadata.json": text})) == [f"{kind} metadata.json"]


def test_load_manifest_gives_one_model_for_every_format(tmp_path):
    expected = {(name, in_hex(data), in_base64(data)) for name, data in under("relu", PAYLOAD).items()}
    texts = {
        "checksums": checksums_text(under("relu", PAYLOAD)),
        "kernel-builder": metadata_text(under("relu", PAYLOAD)),
        "record": MANIFESTS[f"{INFO}/RECORD"],
    }
    for name, text in texts.items():
        manifest = kernelsum.load_manifest(put(tmp_path, {"any name": text}) / "any name")
        assert manifest.format == name
        assert expected <= {(file.path, file.hex, file.base64) for file in manifest.files}
        assert kernelsum.Manifest.model_validate_json(manifest.model_dump_json()) == manifest


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (f"{CLEAN}junk\n", kernelsum.ManifestError),
        ('{"backend": {"type": "cpu"}}', kernelsum.ManifestError),
        (json.dumps({"title": "x"}), kernelsum.TargetError),
        (b"\x7fELF\0\0", kernelsum.TargetError),
    ],
)
def test_load_manifest_never_returns_a_part(tmp_path, content, error):
    with pytest.raises(error):
        kernelsum.load_manifest(put(tmp_path, {"file": content}) / "file")


@needs_corpus
@pytest.mark.parametrize(
    ("name", "entries", "with_digest"),
    [
        ("aiter-kernels.metadata.json", 554, 554),
        ("qattention.metadata.json", 9, 9),
        ("gated-delta-net.metadata.json", 5, 5),
        ("einops.metadata.json", 18, 18),
        ("lmslim.RECORD", 557, 556),
        ("flashinfer-batched-gemm.checksums.txt", 646, 646),
    ],
)
def test_real_manifests_parse_whole(name, entries, with_digest):
    files = kernelsum.load_manifest(CORPUS / "manifests" / name).files
    assert (len(files), sum(file.digest is not None for file in files)) == (entries, with_digest)


def test_fixtures():
    assert (
        kernelsum.verify(
            [FIXTURES / name for name in ("kernel", "wheel", "cubins")], strict=True
        ).files_verified
        == 21
    )
    assert errors(FIXTURES / "damaged") == [
        "missing configs/E=8,N=64.json",
        "modified _relu_cuda.abi3.so",
        "unlisted debug_hook.py",
    ]


def test_a_name_that_really_ends_in_a_space(tmp_path):
    both = {"a": b"1", "a ": b"1"}
    assert errors(put(tmp_path / "list", {"a": "1", "checksums.txt": checksums_text(both)})) == ["missing a "]
    put(tmp_path / "json", {"a": "1", "metadata.json": metadata_text({"a ": b"1"})})
    assert errors(tmp_path / "json") == ["missing a ", "unlisted a"]


def test_a_record_of_any_name_as_a_spreadsheet_saves_it(tmp_path):
    row = ["relu/a.so", f"sha256={in_urlsafe(b'1')}", "1"]
    put(tmp_path, {"quoted.csv": ",".join(f'"{field}"' for field in row), "semicolons.csv": ";".join(row)})
    assert [file.hex for file in kernelsum.load_manifest(tmp_path / "quoted.csv").files] == [in_hex(b"1")]
    with pytest.raises(kernelsum.ManifestError, match="separated by commas"):
        kernelsum.load_manifest(tmp_path / "semicolons.csv")
