"""Single files, folders of wheels, tars, conda packages and images."""

import json
import os

import pytest

import kernelsum
from tests import archives
from tests.builders import (
    LIBRARY,
    PAYLOAD,
    PIN,
    VARIANT,
    archive,
    checksums_text,
    distribution,
    errors,
    found,
    in_hex,
    install,
    listed_folder,
    only,
    put,
    under,
)
from tests.trust.test_trust import signer  # noqa: F401

WHEEL = "relu-1.0-py3-none-any.whl"
BROKEN = distribution() | {"relu/relu.so": b"changed"}
SITE = "opt/env/lib/python3.12/site-packages"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("relu.so", LIBRARY),
        ("config.json", b'{"tile": 8}'),
        ("relu.h", b"// built from " + b"0" * 40),
        ("relu-1.0.tar.gz", archives.tar({"PKG-INFO": b"1"}, "gz")),
        ("named.tar.xz", b"no archive"),
    ],
    ids=range(5),
)
def test_one_file_with_a_pin(tmp_path, name, data):
    path = put(tmp_path, {name: data, "other": "1"}) / name
    report = kernelsum.verify(path, pin=in_hex(data), strict=True)
    assert (report.ok, report.files_verified, report.bytes_hashed) == (True, 1, len(data))
    assert errors(path, pin=PIN) == [f"untrusted {name}"]


@pytest.mark.parametrize(
    "data", [archives.tar(VARIANT)[:2000], archives.zipped(VARIANT)[:-30]], ids=["tar", "zip"]
)
def test_a_damaged_archive_does_not_pass_on_its_pin(tmp_path, data):
    with pytest.raises(kernelsum.TargetError, match="cut short"):
        kernelsum.verify(put(tmp_path, {"release": data}) / "release", pin=in_hex(data))


@pytest.mark.parametrize("scheme", ["p384", "ed25519"])
def test_one_signed_file(tmp_path, signer, scheme):  # noqa: F811
    key, sign = signer(scheme)
    path = put(tmp_path, PAYLOAD) / "relu.so"
    sign(path)
    assert errors(path, key=key) == []
    assert errors(put(tmp_path, {"relu.so": "1"}) / "relu.so", key=key) == ["untrusted relu.so"]


def test_one_download_against_a_vendors_list(tmp_path):
    names = {"linux/relu.so": LIBRARY, "linux/a": b"1", "mac/a": b"2"}
    listing = put(
        tmp_path, {"SHA256SUMS": checksums_text(names), "got/relu.so": LIBRARY, "got/a": "2", "mac/a": "1"}
    )
    assert errors(tmp_path / "got/relu.so", manifest=listing / "SHA256SUMS") == []
    assert errors(tmp_path / "mac/a", manifest=listing / "SHA256SUMS") == ["modified a"]
    with pytest.raises(kernelsum.UsageError, match="does not list a"):
        kernelsum.verify(tmp_path / "got/a", manifest=listing / "SHA256SUMS")


def test_a_signed_folder_of_wheels_opens_each(tmp_path, signer):  # noqa: F811
    key, sign = signer()
    for members, expected in ((distribution(), []), (BROKEN, ["modified relu/relu.so"])):
        sign(listed_folder(tmp_path, {WHEEL: archives.zipped(members)}) / "checksums.txt")
        report = kernelsum.verify(
            put(tmp_path, {".gitignore": "*", f"{WHEEL}.sigstore": "1"}), key=key, strict=True
        )
        assert found(report) == expected
        assert [manifest.authenticated for manifest in report.manifests] == [True, True]
    report = kernelsum.verify(put(tmp_path, {WHEEL: archives.zipped(distribution())}), key=key)
    assert found(report) == [f"modified {WHEEL}"] and not report.manifests[1].authenticated


def test_wheels_inherit_nothing_from_a_list_that_omits_them_or_is_weak(tmp_path):
    wheel = archive(tmp_path, distribution()).read_bytes()
    for text in (checksums_text(PAYLOAD), f"{checksums_text(PAYLOAD)}{in_hex(wheel, 'md5')}  {WHEEL}\n"):
        put(tmp_path, {**PAYLOAD, "checksums.txt": text})
        assert errors(tmp_path, pin=in_hex(text.encode()), allow=["unlisted", "unverified"]) == [
            "untrusted ."
        ]


def test_what_needs_no_listing_beside_wheels_hides_nothing_elsewhere(tmp_path):
    others = ["relu.so.sig", ".gitignore"]
    assert errors(put(listed_folder(tmp_path / "a"), dict.fromkeys(others, "1"))) == sorted(
        f"unlisted {n}" for n in others
    )
    listed_folder(tmp_path / "b", {WHEEL: archives.zipped(distribution())})
    assert errors(put(tmp_path / "b", {"gone.sig": "1", "x.py": "1", "x.py.sig": "1"})) == [
        "unlisted gone.sig",
        "unlisted x.py",
    ]


def test_wheels_inside_a_release_are_content(tmp_path):
    inner = distribution({"relu/a-1-py3-none-any.whl": b"PK"})
    assert errors(listed_folder(tmp_path, under("sub", inner))) == []


def test_a_target_that_does_not_open_gives_exit_2_after_the_others(tmp_path, cli):
    good, cut = listed_folder(tmp_path / "t"), put(tmp_path, {WHEEL: "PK"}) / WHEEL
    status, out, err = cli(
        "verify", cut, good, tmp_path / "absent", "--format", "json", "--allow", "unreadable"
    )
    assert (status, err.count("error:"), json.loads(out)["ok"]) == (2, 2, False)
    assert [package["status"] for package in json.loads(out)["packages"]] == ["failed", "intact", "failed"]
    with pytest.raises(kernelsum.TargetError, match=WHEEL):
        kernelsum.verify([good, cut])


def test_the_finders_records(tmp_path):
    records = {"__MACOSX/._relu.so": b"1"}
    report = kernelsum.verify(archive(tmp_path, VARIANT | records, "a.zip"))
    assert (found(report), found(report, "warning")) == ([], ["uncovered __MACOSX"])
    assert errors(archive(tmp_path, distribution() | records)) == ["unlisted __MACOSX/._relu.so"]


@pytest.mark.parametrize(
    ("name", "data", "says"),
    [
        ("bundle", archives.tar({"a": checksums_text(PAYLOAD).encode()}), "holds no manifest"),
        ("a.tar", archives.tar(VARIANT)[:2000], "cut short"),
        ("a.tar", archives.tar(VARIANT) + b"more", "after"),
        ("a.tar", archives.tar(archives.image([PAYLOAD])), "--image"),
        ("pinned.txt", f"relu==1.0 --hash=sha256:{PIN}\n", "--lock"),
    ],
    ids=range(5),
)
def test_what_is_never_misread(tmp_path, name, data, says):
    with pytest.raises(kernelsum.TargetError, match=says):
        kernelsum.verify(put(tmp_path, {name: data}) / name)


def conda_with_links(links, digest):
    info = archives.conda_info(PAYLOAD)
    document = json.loads(info["info/paths.json"])
    document["paths"] += [
        {"_path": name, "path_type": "softlink", "sha256": in_hex(digest)} for name in links
    ]
    return info | {"info/paths.json": json.dumps(document).encode()}


@pytest.mark.parametrize(
    ("text", "digest", "expected"),
    [
        ("../relu.so", LIBRARY, []),
        ("libopenblas.so", b"in another package", []),
        ("../tuned", b"", []),
        ("nowhere", LIBRARY, "missing|unsafe-path"),
        ("../../outside", b"in another package", "missing|unsafe-path"),
        ("../__init__.py", b"in another package", "modified"),
    ],
)
def test_links_in_a_conda_package(tmp_path, text, digest, expected):
    info = conda_with_links(["lib/link"], digest)
    packed = (
        put(tmp_path, {"a.conda": archives.conda(PAYLOAD | {"lib/link": archives.symlink(text)}, info)})
        / "a.conda"
    )
    (put(tmp_path / "a", PAYLOAD | info) / "lib").mkdir()
    (tmp_path / "a/lib/link").symlink_to(text)
    for target in (packed, tmp_path / "a", tmp_path / "a/info/paths.json"):
        kinds = [error.removesuffix(" lib/link") for error in errors(target)]
        assert len(kinds) == bool(expected) and all(kind in expected for kind in kinds)


@pytest.mark.parametrize(
    ("text", "passes"), [("../tuned", True), ("..", True), ("../info/x", False), ("../.git/x", False)]
)
def test_a_conda_link_may_not_lead_to_an_unchecked_folder(tmp_path, text, passes):
    info = conda_with_links(["lib/link"], b"")
    put(tmp_path, PAYLOAD | info | {"info/x/a.py": b"1", ".git/x/a.py": b"1"})
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/link").symlink_to(text)
    assert kernelsum.verify(tmp_path, pin=in_hex((tmp_path / "info/paths.json").read_bytes())).ok == passes


@pytest.mark.parametrize(
    ("name", "content", "passes"),
    [
        ("link.json", b'{"noarch": {"type": "python", "entry_points": ["a = b:c"]}}', False),
        ("has_prefix", b"relu.so", False),
        ("index.json", b'{"name": "relu", "depends": ["other"]}', False),
        ("index.json", b'{"name": "relu", "depends": []}', True),
        ("about.json", b"{}", True),
        ("recipe/link.json", b"{}", True),
    ],
)
def test_a_pin_for_paths_json_does_not_cover_what_installers_act_on(tmp_path, name, content, passes):
    info = archives.conda_info(PAYLOAD) | {f"info/{name}": content}
    packed = put(tmp_path, {"a.conda": archives.conda(PAYLOAD, info)}) / "a.conda"
    pin, archive_pin = in_hex(info["info/paths.json"]), in_hex(packed.read_bytes())
    for target in (packed, put(tmp_path / "a", PAYLOAD | info)):
        assert kernelsum.verify(target, strict=True).ok
        assert errors(target, pin=pin) == ([] if passes else [f"unlisted info/{name}"])
    assert errors(packed, pin=archive_pin) == errors(packed, pin=[pin, archive_pin]) == []


def test_a_conda_metapackage_and_a_damaged_manifest(tmp_path):
    assert kernelsum.verify(put(tmp_path, archives.conda_info({})), strict=True).ok
    assert errors(put(tmp_path, {"info/paths.json": '{"paths_version": 1}'})) == ["malformed info/paths.json"]


def image(folder, *layers):
    base = {"opt/env/pyvenv.cfg": b"home = /usr/bin\n", **under(SITE, distribution())}
    return put(folder, archives.image([base, *layers]))


def test_an_images_other_sites(tmp_path):
    stale = distribution(name="old") | {"old/relu.so": b"relocated"}
    layer = {
        **under("usr/lib/python3/dist-packages", stale),
        **under("opt/conda/pkgs/old-1/site-packages", stale),
        "opt/conda/conda-meta/history": b"",
        **under(
            "app/vendor", distribution({"gelu.py": b"1", "gelu-1.0.dist-info/INSTALLER": b"pip"}, "gelu")
        ),
    }
    report = kernelsum.verify(image=image(tmp_path, layer))
    assert report.ok and [manifest.name for manifest in report.manifests] == ["gelu", "relu"]
    assert any("dpkg --verify" in str(item.remedy) for item in report.findings)
    assert {(target.root, target.archive) for target in report.targets} == {(str(tmp_path), True)}
    assert errors(image=tmp_path, dist="old") == ["modified old/relu.so"]


def test_a_site_with_no_distribution_is_checked_too(tmp_path):
    layer = {"root/.local/lib/python3.12/site-packages/start.pth": b"import os"}
    assert errors(image=image(tmp_path, layer)) == ["unlisted start.pth"]


def test_what_is_named_inside_an_image(tmp_path):
    wheels = {f"wheels/{WHEEL}": archives.zipped(BROKEN), **under("kernel", PAYLOAD)}
    path = image(tmp_path / "oci", wheels, under(SITE, {"relu/new.py": b"1"}))
    listing = put(tmp_path, {"list": checksums_text(PAYLOAD)}) / "list"
    assert errors("/kernel", image=path, manifest=listing, pin=PIN) == []
    assert errors("/wheels", image=path) == ["modified relu/relu.so"]
    assert (
        errors(f"/{SITE}/relu", image=path) == errors(image=path, env="/opt/env") == ["unlisted relu/new.py"]
    )
    original = archive(tmp_path, distribution())
    assert errors(image=path, wheels=tmp_path, pin=in_hex(original.read_bytes())) == ["unlisted relu/new.py"]
    with pytest.raises(kernelsum.UsageError, match="needs a target"):
        kernelsum.verify(image=path, manifest=listing)


def test_damage_in_an_image_is_mended_by_a_new_build(tmp_path):
    report = kernelsum.verify(image=image(tmp_path, under(SITE, {"relu/.wh.relu.so": b""})))
    assert "removed by layer 2 (RUN step-2)" in only(report, "missing").message
    assert "Build the image again" in report.repairs[0].advice


def test_an_image_with_nothing_to_check(tmp_path):
    put(tmp_path, archives.image([PAYLOAD]))
    for options, says in (({"image": tmp_path}, "no site-packages"), ({"targets": tmp_path}, "--image")):
        with pytest.raises(kernelsum.TargetError, match=says):
            kernelsum.verify(**options)


def test_an_image_through_the_configuration_and_the_plugin(pytester):
    image(pytester.path / "oci", under(SITE, {"relu/relu.so": b"1"}))
    install(pytester.path / "opt/env")
    pytester.makepyprojecttoml('[tool.kernelsum]\nimage = "oci"\nenv = "/opt/env"\n')
    assert errors(config=os.path.abspath("pyproject.toml")) == ["modified relu/relu.so"]
    pytester.runpytest("--kernelsum-config=pyproject.toml").assert_outcomes(failed=1)
