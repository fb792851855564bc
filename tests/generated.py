"""Random packages of every kind, and the single changes that must fail them."""

import os

from hypothesis import strategies as st

from tests import archives
from tests.builders import (
    archive,
    checksums_text,
    distribution,
    install,
    kernel_variant,
    listed_folder,
    put,
    under,
)

PART = st.text("abAB01 ,=[]()é中#*-_.", min_size=1, max_size=6).map(lambda text: f"x{text}x")
NAMES = st.tuples(st.lists(st.sampled_from(["lib", "a b", "é"]), max_size=2), PART).map(
    lambda p: "/".join([*p[0], p[1]])
)
FILES = st.dictionaries(NAMES, st.binary(max_size=64), min_size=2, max_size=8).map(
    lambda files: under("relu", files)
)
CHANGES = st.sampled_from(["none", "change", "delete", "add", "rename"])


def changed(files, change, pick):
    """The files after the change, and the errors that it must give."""
    name = sorted(files)[pick % len(files)]
    rest = {other: data for other, data in files.items() if other != name}
    data = files[name]
    flipped = bytes([data[0] ^ 1 << pick % 8]) + data[1:] if data else b"\0"
    return {
        "none": (files, []),
        "change": ({**rest, name: flipped}, [("modified", name)]),
        "delete": (rest, [("missing", name)]),
        "add": ({**files, f"{name}2": data}, [("unlisted", f"{name}2")]),
        "rename": ({**rest, f"{name}2": data}, [("missing", name), ("unlisted", f"{name}2")]),
    }[change]


def swap(root, before, after):
    for name in before:
        os.unlink(root / name)
    put(root, after)


def build(kind, folder, files, after):
    """A target that lists `files` and holds `after`, with its options and the lead of its paths."""
    if kind == "wheel":
        info = {name: data for name, data in distribution(files).items() if name not in files}
        return archive(folder, {**after, **info}), {}, ""
    if kind == "tar":
        members = {**after, "checksums.txt": checksums_text(files).encode()}
        return put(folder, {"a.tar.gz": archives.tar(members, "gz")}) / "a.tar.gz", {}, ""
    if kind == "image":
        gone = {"{}/.wh.{}".format(*name.rsplit("/", 1)): b"" for name in files.keys() - after.keys()}
        layers = [
            under("usr/lib/python3.12/site-packages", layer) for layer in (distribution(files), after | gone)
        ]
        return [], {"image": put(folder, archives.image(layers))}, ""
    lead = {
        "repository": "build/cuda/",
        "hub": "kernels--a--b/snapshots/c/build/cuda/",
        "searched": "a/b/",
    }.get(kind, "")
    if kind in ("environment", "dist"):
        root = install(folder, files)
    elif kind == "conda":
        root = put(folder, {**files, **archives.conda_info(files)})
    elif kind == "record":
        root = put(folder, distribution(files))
    else:
        root = (listed_folder if kind in ("checksums", "searched", "manifest") else kernel_variant)(
            folder / lead, files
        )
    swap(root, files, after)
    if kind == "dist":
        return [], {"env": folder, "dist": "relu"}, ""
    return folder / "checksums.txt" if kind == "manifest" else folder, {}, lead


KINDS = [
    "checksums",
    "kernel",
    "record",
    "wheel",
    "repository",
    "hub",
    "searched",
    "manifest",
    "environment",
    "dist",
    "tar",
    "conda",
    "image",
]
