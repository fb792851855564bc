"""What a container may find in place of the files that were checked."""

import pytest

import kernelsum
from tests.archives import FOLDER, hard_link, image, symlink, zipped
from tests.builders import LIBRARY, distribution, errors, found, listed_folder, only, put, under

SITE = "opt/env/lib/python3.12/site-packages"
BASE = {
    "opt/env/pyvenv.cfg": b"home = /usr/bin\n",
    "opt/env/bin/python": symlink("/bin/python3"),
    "usr/bin/python3": b"an interpreter",
    "bin": symlink("usr/bin"),
    "etc/mtab": symlink("/proc/self/mounts"),
    "var/run": symlink("../run"),
    "x": symlink(f"/{SITE}/relu"),
    **under(SITE, distribution()),
}
DAMAGE = {f"{SITE}/relu/relu.so": b"changed"}
STRAY = {f"{SITE}/relu/stray.py": b"changed"}
WAYS = {"image": {}, "env": {"env": "/opt/env"}, "dist": {"dist": "relu"}}


def stacked(folder, *layers):
    return put(folder, image([BASE, *layers]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("layers", "path"),
    [
        ([DAMAGE, {"x/relu.so": LIBRARY}], "relu/relu.so"),
        ([{"x/relu.so": b"changed"}], "relu/relu.so"),
        ([{"x/.wh.relu.so": b""}], "relu/relu.so"),
        ([STRAY, {"x/.wh.stray.py": b""}], "relu/stray.py"),
        ([{f"{SITE}/relu/a/b.py": b"1"}, {"x/a/.wh..wh..opq": b""}], "relu/a/b.py"),
        ([{f"{SITE}/relu/a/b.py": b"1"}, {"x/.wh.a": b""}], "relu/a/b.py"),
        (
            [
                {"a/f": b"changed", "l": symlink("a")},
                {"l/f": LIBRARY},
                {f"{SITE}/relu/relu.so": hard_link("a/f")},
            ],
            "relu/relu.so",
        ),
        (
            [
                DAMAGE | {"a/f": LIBRARY, "l": symlink("a")},
                {"l/g": b"", f"{SITE}/relu/relu.so": hard_link("l/f")},
            ],
            "relu/relu.so",
        ),
        (
            [{"a/f": LIBRARY, "l": symlink("a"), f"{SITE}/relu/relu.so": symlink("/l/f")}, {"l/g": b""}],
            "relu/relu.so",
        ),
        ([STRAY, {".wh..wh..opq": b"", **BASE}], "relu/stray.py"),
        ([STRAY, {".wh.opt": b"", "opt": FOLDER, **BASE}], "relu/stray.py"),
    ],
    ids=[
        "mended",
        "damaged",
        "removed",
        "stray",
        "opaque",
        "folder",
        "hard link to it",
        "hard link through it",
        "link hidden",
        "opaque root",
        "whiteout replaced",
    ],
)
def test_a_checked_file_on_which_runtimes_differ(tmp_path, layers, path, way):
    assert errors(image=stacked(tmp_path, *layers), **WAYS[way]) == [f"conflict {path}"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "layers",
    [
        [],
        [{"bin/tool": b"1", "bin/.wh.other": b""}],
        [{"x/relu.so": LIBRARY}],
        [{"x/relu.so": b"changed"}, {f"{SITE}/relu/relu.so": LIBRARY}],
        [DAMAGE, {"y": symlink(f"/{SITE}/relu"), "y/relu.so": LIBRARY}],
        [STRAY, {"opt/.wh..wh..opq": b"", **BASE}],
        [{"a/f": LIBRARY, f"{SITE}/relu/relu.so": hard_link("a/f")}, {"a/f": b"changed"}],
    ],
    ids=["plain", "merged usr", "same bytes", "settled later", "its own link", "opaque", "hard link"],
)
def test_runtimes_that_agree_on_what_is_checked(tmp_path, layers, way):
    assert kernelsum.verify(image=stacked(tmp_path, *layers), strict=True, **WAYS[way]).ok


def test_a_dispute_names_its_layer_and_concerns_only_its_distribution(tmp_path):
    other = under(SITE, distribution(name="gelu"))
    saved = stacked(tmp_path, other | STRAY, {"x/.wh.stray.py": b""})
    assert "removed by layer 3" in only(kernelsum.verify(image=saved), "conflict").message
    assert errors(image=saved, dist="gelu") == []
    assert errors(f"/{SITE}/relu/relu.so", image=saved) == []


def test_the_way_to_a_target_is_checked(tmp_path):
    saved = stacked(tmp_path, {"srv": symlink("opt")}, {"srv/other": b"1"})
    assert "through /srv/env" in only(kernelsum.verify(image=saved, env="/srv/env"), "conflict").message
    assert errors(image=saved, env="/opt/env") == []


def test_an_installation_that_only_overlay_storage_has(tmp_path):
    site = "srv/env/lib/python3.12/site-packages"
    saved = stacked(tmp_path, {f"{site}/start.pth": b"import x", "l": symlink("srv")}, {"l/.wh.env": b""})
    assert errors(image=saved) == [f"conflict {site}"]
    assert errors(image=saved, env="/opt/env") == []


def test_wheels_in_an_image(tmp_path):
    name, wheel = "relu-1.0-py3-none-any.whl", zipped(distribution())
    wheels = {f"w/{name}": wheel, "w/a-1-py3-none-any.whl": b"changed", "l": symlink("w")}
    assert errors("/w", image=stacked(tmp_path / "a", wheels, {"l/.wh.a-1-py3-none-any.whl": b""})) == [
        "conflict a-1-py3-none-any.whl"
    ]
    mended = stacked(tmp_path / "b", wheels | {f"w/{name}": b"changed"}, {f"l/{name}": wheel})
    with pytest.raises(kernelsum.TargetError, match="every container runtime"):
        kernelsum.verify(f"/w/{name}", image=mended)


@pytest.fixture(params=["layers", "unpacked"])
def with_links(request, tmp_path):
    """Makes an image, in either form, that has these links and the right bytes in every mounted folder."""

    def make(links):
        files = {name: data for name, data in BASE.items() if isinstance(data, bytes)}
        for folder in ("proc/self/root", "sys", "dev/shm", "run", "running", "opt/proc"):
            files[f"{folder}/relu.so"] = LIBRARY
        links = {name: data[1] for name, data in BASE.items() if name not in files} | links
        files = {name: data for name, data in files.items() if name not in links}
        if request.param == "layers":
            return put(tmp_path, image([files | {name: symlink(text) for name, text in links.items()}]))
        put(tmp_path, files)
        for name, text in links.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).symlink_to(text)
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("text", "is_safe"),
    [
        ("/proc/self/root/relu.so", False),
        ("../../../../../../sys/relu.so", False),
        ("/dev/shm/relu.so", False),
        ("/var/run/relu.so", False),
        ("/proc/self/../../running/relu.so", False),
        ("/run/absent", False),
        ("/running/relu.so", True),
        ("/opt/proc/relu.so", True),
    ],
)
def test_a_link_into_a_mounted_folder(with_links, text, is_safe):
    expected = [] if is_safe else ["unsafe-path relu/relu.so"]
    assert errors(image=with_links({f"{SITE}/relu/relu.so": text})) == expected


@pytest.mark.parametrize(
    ("link", "path"),
    [
        ("opt/env/bin/python", "../../../bin/python"),
        ("usr/local/lib/python3.12/site-packages", "usr/local/lib/python3.12/site-packages"),
    ],
)
def test_a_link_that_needs_no_digest_may_not_lead_there_either(with_links, link, path):
    assert errors(image=with_links({link: "/proc/self/cwd/x"})) == [f"unsafe-path {path}"]


def test_a_target_behind_a_link_into_a_mounted_folder(tmp_path):
    listed_folder(tmp_path / "dev/shm/kernels")
    (tmp_path / "kernels").symlink_to("/dev/shm/kernels")
    assert errors("/kernels", image=tmp_path) == ["unsafe-path ."]


def test_a_site_packages_that_is_a_link_is_found(tmp_path):
    layer = {"srv/a/start.pth": b"import x", "usr/local/lib/python3.12/site-packages": symlink("/srv/a")}
    assert found(kernelsum.verify(image=stacked(tmp_path, layer))) == ["unlisted start.pth"]
