"""Build tars, conda packages and images without kernelsum, and read a tree back as plain values."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import tarfile
import zipfile
from compression import zstd

from kernelsum.hashing.engine import Engine
from kernelsum.system.threads import ProgressMeter
from kernelsum.trees import open_archive, open_images
from kernelsum.trees.base import Node
from kernelsum.trees.folder import FolderTree

PACKERS = {
    "": bytes,
    "gz": lambda data: gzip.compress(data, 1, mtime=0),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": zstd.compress,
}
FOLDER, FIFO = (tarfile.DIRTYPE, ""), (tarfile.FIFOTYPE, "")
ENGINE = Engine(2, ProgressMeter())


def symlink(target):
    return tarfile.SYMTYPE, target


def hard_link(target):
    return tarfile.LNKTYPE, target


def tar(members, pack="", form=tarfile.PAX_FORMAT):
    """Members are a dict or pairs. A name may be a TarInfo; a value is bytes, FOLDER, FIFO or a link."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=form, encoding="utf-8") as archive:
        for name, value in members.items() if isinstance(members, dict) else members:
            header = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            if isinstance(value, tuple):
                header.type, header.linkname, header.mode = *value, 0o755
                archive.addfile(header)
            else:
                header.size = len(value)
                archive.addfile(header, io.BytesIO(value))
    return PACKERS[pack](out.getvalue())


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return out.getvalue()


def conda_info(files):
    """The `info/` members that describe these regular files."""
    rows = [
        {"_path": path, "path_type": "hardlink", "sha256": _hex(data), "size_in_bytes": len(data)}
        for path, data in files.items()
    ]
    return {
        "info/paths.json": json.dumps({"paths": rows, "paths_version": 1}).encode(),
        "info/index.json": b'{"name": "relu", "version": "1.0", "build": "0", "build_number": 0}',
    }


def conda_parts(files, info=None):
    return {
        "metadata.json": b'{"conda_pkg_format_version": 2}',
        "pkg-relu-1.0-0.tar.zst": tar(files, "zst"),
        "info-relu-1.0-0.tar.zst": tar(conda_info(files) if info is None else info, "zst"),
    }


def conda(files, info=None):
    return zipped(conda_parts(files, info))


def _hex(data):
    return hashlib.sha256(data).hexdigest()


class Layout:
    """The files of a saved image. Write `files` to a folder, or give them to `tar`."""

    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
        self._docker = []

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.files[f"blobs/sha256/{_hex(data)}"] = data
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{_hex(data)}", "size": len(data)}

    def image(self, layers, pack="gz", tag="relu", **config):
        """Add an image, and return its descriptor. A layer is members, or a plain tar's bytes."""
        tars = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]
        usual = {
            "architecture": "amd64",
            "os": "linux",
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{_hex(data)}" for data in tars]},
            "history": [{"created_by": f"RUN step-{number}"} for number in range(1, len(tars) + 1)],
        }
        described = self.blob("config.v1+json", usual | config)
        suffix = {"gz": "+gzip", "zst": "+zstd"}.get(pack, "")
        parts = [self.blob(f"layer.v1.tar{suffix}", PACKERS[pack](data)) for data in tars]
        self._docker.append(
            {"Config": blob_path(described), "RepoTags": [f"{tag}:1"], "Layers": list(map(blob_path, parts))}
        )
        manifest = self.blob("manifest.v1+json", {"schemaVersion": 2, "config": described, "layers": parts})
        return manifest | {"annotations": {"org.opencontainers.image.ref.name": tag}}

    def oci(self, *descriptors):
        return self.files | {
            "index.json": json.dumps({"schemaVersion": 2, "manifests": descriptors}).encode()
        }

    def docker(self):
        blobs = {name: data for name, data in self.files.items() if name != "oci-layout"}
        return blobs | {"manifest.json": json.dumps(self._docker).encode()}


def blob_path(descriptor):
    return f"blobs/{descriptor['digest'].replace(':', '/')}"


def image(layers, pack="gz", **config):
    """The files of one image with both indexes, as Docker 25 saves it. Layer N's step is `RUN step-N`."""
    layout = Layout()
    return layout.oci(layout.image(layers, pack, **config)) | layout.docker()


def keep_nothing(path):
    return False


def opened(folder, data, name="a.tar", keep=keep_nothing, engine=ENGINE):
    (folder / name).write_bytes(data)
    return open_archive(FolderTree(str(folder)), name, name, keep, engine)


def only_image(path, keep=keep_nothing):
    (root,) = open_images(str(path), keep, ENGINE)
    return root


def faults(tree):
    return sorted(f"{item.kind} {item.path}" for item in tree.list([""], deep=True).faults)


def contents(tree):
    """Each path but the folders, with a file's bytes or else its node."""
    nodes = tree.list([""], deep=True).nodes
    found = {path: node for path, node in nodes.items() if node is not Node.FOLDER}
    return found | dict(tree.read([path for path in found if nodes[path] is Node.FILE], 1 << 30))


def snapshot(tree):
    """All that a tree says of each path, to compare with another tree."""
    nodes = tree.list([""], deep=True).nodes
    files = [path for path, node in nodes.items() if node is Node.FILE]
    hashed, status = tree.measure(dict.fromkeys(files, ("sha256",)), ENGINE).hashed, tree.status(files)
    return {
        path: (node, tree.link_text(path), hashed.get(path), path in status and status[path][:2])
        for path, node in nodes.items()
    }
