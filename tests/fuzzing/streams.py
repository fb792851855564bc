"""Fuzz targets for tars, conda packages and images."""

import tarfile
from contextlib import closing, suppress

_SEPARATOR = b"\n--\n"


def _exercise(tree):
    """Ask a tree everything about each of its paths, and check that the answers agree."""
    from kernelsum.trees import holds_image
    from kernelsum.trees.base import Node
    from tests.archives import ENGINE

    with closing(tree):
        holds_image(tree)
        nodes = tree.list([""], deep=True).nodes
        for path in nodes:
            tree.resolve(path)
            tree.link_text(path)
            tree.history(path)
        files = [path for path, node in nodes.items() if node is Node.FILE]
        hashed, errors = tree.measure(dict.fromkeys(files, ("sha256", "md5")), ENGINE)
        assert {*hashed, *errors} == set(files)
        for path, data in tree.read(hashed, 100):
            assert len(data) == min(100, hashed[path].size)


def _exercise_archive(data, folder, name):
    from kernelsum import KernelsumError
    from tests.archives import opened

    try:
        tree = opened(folder, data, name)
    except KernelsumError:
        return
    # A further pass over a file that has not changed must not fail.
    _exercise(tree)


def _with_checksums(data):
    """Give each tar header its right checksum, so that a mutated header gets past that check."""
    mended = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        block = data[start : start + 512]
        if block[257:262] == b"ustar":
            checksum = sum(block[:148] + b" " * 8 + block[156:])
            mended[start + 148 : start + 156] = b"%06o\0 " % checksum
    return bytes(mended)


def tars(data, folder):
    _exercise_archive(data, folder, "a.tar")
    _exercise_archive(_with_checksums(data) + bytes(1024), folder, "a.tar")


def condas(data, folder):
    from tests.archives import conda_parts, zipped

    for name in ("a.conda", "a.whl", "a.zip"):
        _exercise_archive(data, folder, name)
    _exercise_archive(zipped(conda_parts({}) | {"pkg-relu-1.0-0.tar.zst": data}), folder, "a.conda")


def images(data, folder):
    from kernelsum import KernelsumError
    from kernelsum.trees import open_images
    from tests.archives import ENGINE, image, keep_nothing, tar

    mended = _with_checksums(data)
    if data.startswith((b"{", b"[")):
        files = image([{"a": b"1"}], "")
        saved = [tar(files | {name: data}) for name in ("index.json", "manifest.json")]
        saved.append(tar({"manifest.json": b'[{"Config": "c", "Layers": ["l"]}]', "c": data, "l": tar({})}))
    else:
        saved = [mended, tar(image([_with_checksums(layer) for layer in data.split(_SEPARATOR)[:4]], ""))]
    for saved_image in saved:
        (folder / "image").write_bytes(saved_image)
        roots = []
        with suppress(KernelsumError):
            roots += open_images(str(folder / "image"), keep_nothing, ENGINE)
        for root in roots:
            _exercise(root)


TARGETS = {target.__name__: target for target in (tars, condas, images)}


def seeds(name):
    from tests.archives import FIFO, FOLDER, PACKERS, conda, hard_link, image, symlink, tar

    def short(members, form=tarfile.PAX_FORMAT):
        data = tar(members, form=form).rstrip(b"\0")
        return data + bytes(-len(data) % 512)

    members = {
        "d": FOLDER,
        "d/a.py": b"1",
        "l": symlink("d"),
        "h": hard_link("d/a.py"),
        "é" * 60: b"2",
        "f": FIFO,
    }
    if name == "tars":
        sparse = tarfile.TarInfo("s")
        sparse.pax_headers = {"GNU.sparse.size": "9", "GNU.sparse.map": "2,1,7,1"}
        yield from (short(members), short(members, tarfile.GNU_FORMAT), short({sparse: b"ab"}))
        yield from (tar(members, pack) for pack in PACKERS if pack)
    elif name == "condas":
        yield from (conda(members, {"info/paths.json": b"{}"}), tar(members, "zst"))
    else:
        yield short(members) + _SEPARATOR + short({"l/b": b"3", "d/.wh..wh..opq": b"", ".wh.h": b""})
        files = image([{"a": b"1"}], "gz")
        yield tar(files)
        yield from (data for data in (files | image([{"a": b"1"}], "")).values() if data[:1] in b"{[")
