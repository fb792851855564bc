"""The files of a saved image, which lie in a folder or in a tar."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

from kernelsum.core import limits, paths
from kernelsum.core.digests import compute
from kernelsum.errors import LimitError
from kernelsum.trees import archive
from kernelsum.trees.archive import FileSource, Source
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.compression import Cursor, DamagedStream, blaming, compression_of, inflate
from kernelsum.trees.folder import FolderTree
from kernelsum.trees.rooted import follow
from kernelsum.trees.tar_headers import headers
from kernelsum.trees.tar_index import Entry, File, Part, Table

# A compressed tar must be inflated from its start for each file, so its JSON is kept from the listing.
_DOCUMENTS_BYTES = 16 << 20


class Blobs(Protocol):
    def has(self, name: str) -> bool: ...

    def head(self, name: str, limit: int) -> bytes:
        """Raises OSError or Damage."""

    def part(self, name: str, label: str, sources: list[Source]) -> Part:
        """A layer. What it needs open is added to `sources`, which belongs to one image."""


class FolderBlobs:
    def __init__(self, location: str) -> None:
        self._folder = FolderTree(location)

    def has(self, name: str) -> bool:
        path, is_safe = archive.member_path(name)
        return is_safe and self._folder.node(path) is Node.FILE

    def head(self, name: str, limit: int) -> bytes:
        return self._folder.head(name, limit)

    def part(self, name: str, label: str, sources: list[Source]) -> Part:
        sources.append(source := FileSource(self._folder.locate(name), label))
        return Part(label, source.chunks, source.size)


class TarBlobs:
    """Only its headers are read here. The index comes last, and says which files are layers."""

    def __init__(self, source: Source) -> None:
        self._source, self._table = source, Table()
        self._whole = Part(source.location, source.chunks, source.size)
        self._room = _DOCUMENTS_BYTES
        with blaming(source.location):
            raw = Cursor(source.chunks(), source.chunks)
            self._form = compression_of(raw)
            self._list(Cursor(inflate(raw, self._form)) if self._form else raw)

    def _list(self, cursor: Cursor) -> None:
        for header in headers(cursor):
            self._table.count(len(header.name) + len(header.linkname))
            if cursor.position + header.size > limits.IMAGE_BYTES:
                raise LimitError(f"more than {limits.IMAGE_BYTES >> 30} GiB of content, which is the limit")
            path, is_safe = archive.member_path(header.name)
            if header.isdir():
                continue
            # Whichever of two a runtime would load, it might not be the one that was checked.
            blocked = not is_safe or self._table.make_folders(paths.parent(path), 0) is not None
            if blocked or path in self._table.folders or self._table.get(path):
                raise DamagedStream(f"has a member that is misplaced or is there twice ({header.name})")
            entry = Entry(header.linkname if header.issym() else Node.SPECIAL, 0)
            if header.islnk():
                entry = Entry(f"/{header.linkname}", 0)
            elif header.isreg() and header.sparse is None:
                entry = File(Node.FILE, 0, self._whole, cursor.position, header.size, None, False)
                if header.size <= self._room and cursor.peek(1) in (b"{", b"["):
                    entry.data = cursor.read(header.size)
                    self._room -= header.size
            self._table.put(path, entry)

    def _file(self, name: str) -> File | None:
        trail = follow(self._table, name)
        entry = self._table.get(trail.real)
        return entry if trail.kind and isinstance(entry, File) else None

    def has(self, name: str) -> bool:
        return self._file(name) is not None

    def head(self, name: str, limit: int) -> bytes:
        file = self._file(name)
        assert file
        return (
            Cursor(self._chunks(self._source, file, 0)).read(limit)
            if file.data is None
            else file.data[:limit]
        )

    def part(self, name: str, label: str, sources: list[Source]) -> Part:
        file = self._file(name)
        assert file
        # Each image has a descriptor of its own to close. Digests show that it is the same file.
        if not sources:
            sources.append(FileSource(self._source.store, self._source.location))
        return Part(label, partial(self._chunks, sources[0], file), file.size, can_seek=not self._form)

    def _chunks(self, source: Source, file: File, offset: int) -> Iterator[bytes]:
        cursor = Cursor(source.chunks(), source.chunks)
        if self._form:
            cursor = Cursor(inflate(cursor, self._form))
        cursor.move_to(file.offset + offset)
        yield from cursor.take(file.size - offset)


# The build step that made each layer, as its author would know it.


_LONGEST = 120
# Builders wrap a step in its build arguments and its shell.
_WRAPPING = r"(?:RUN )?(?:\|\d+ .*?)?/bin/(?:ba)?sh -c (#\(nop\) )?"


def build_steps(history: object, layers: int) -> list[str]:
    """One for each layer. All are empty unless the history accounts for exactly these layers."""
    items = [item for item in history if isinstance(item, dict)] if isinstance(history, list) else []
    made = [str(item.get("created_by") or "") for item in items if not item.get("empty_layer")]
    return list(map(_short, made)) if len(made) == layers else [""] * layers


def _short(command: str) -> str:
    command = " ".join(command.split()).removesuffix(" # buildkit")
    if wrapping := re.match(_WRAPPING, command):
        command = ("" if wrapping[1] else "RUN ") + command[wrapping.end() :]
    return command if len(command) <= _LONGEST else f"{command[: _LONGEST - 3]}..."


# Which images a layout holds, by its OCI index and by the manifest.json of `docker save`.


_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_NAMED_BY_DIGEST = re.compile(r"(?:.*/)?(?:sha256:)?([0-9a-f]{64})(?:\.json)?|blobs/sha512/([0-9a-f]{128})")
_TAGS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_IMAGE_CONFIGS = (
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)
_DECIDING_KEYS = {"manifests", "layers", "config", "rootfs", "diff_ids", "digest", "mediatype"}
# What a document of the wrong shape raises when it is used.
_MISSHAPEN = (KeyError, TypeError, AttributeError, ValueError, RecursionError)


class Layer(NamedTuple):
    file: str
    # Of its bytes as stored, which an old `docker save` does not give, and as inflated.
    digest: str | None
    diff_id: str
    step: str


class Image(NamedTuple):
    tag: str
    platform: str
    config_digest: str
    layers: tuple[Layer, ...]


def is_layout(tree: Tree) -> bool:
    if tree.node("oci-layout") is Node.FILE and tree.node("index.json") is Node.FILE:
        return True
    try:
        first = json.loads(tree.head("manifest.json", limits.IMAGE_DOCUMENT_BYTES))[0]
        return isinstance(first["Config"], str) and "Layers" in first
    except (OSError, IndexError, *_MISSHAPEN):
        return False


def find_images(blobs: Blobs) -> list[Image]:
    """Those whose layers are all present, each once. Raises Damage if there is none."""
    index, found = _Index(blobs), dict[object, Image]()
    try:
        # Runtimes differ on which index they load, so an image that only one of them names counts too.
        for image in (*index.of_docker(), *index.of_oci()):
            key = image.config_digest, tuple(layer.file for layer in image.layers)
            found[key] = image._replace(tag=found[key].tag or image.tag) if key in found else image
    except _MISSHAPEN:
        raise DamagedStream(f"is not a sound image: {index.reading} is malformed") from None
    if not found:
        raise DamagedStream(
            f"holds no complete image: {index.absent[0] if index.absent else 'its index lists none'}"
        )
    return list(found.values())


class _Index:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._seen: set[str] = set()
        self._documents = 0
        self.reading = ""
        # Why images were left out. A missing layer says most, so those come first.
        self.absent: list[str] = []

    def of_docker(self) -> Iterator[Image]:
        for item in self._load("manifest.json", None) if self._blobs.has("manifest.json") else ():
            layers = [(name, _digest_in(name)) for name in item["Layers"] or ()]
            tag = str(next(iter(item.get("RepoTags") or ()), ""))
            yield from self._image(tag, item["Config"], _digest_in(item["Config"]), layers)

    def of_oci(self) -> Iterator[Image]:
        if self._blobs.has("index.json"):
            yield from self._listed(self._load("index.json", None), "")

    def _listed(self, index: Any, outer_tag: str) -> Iterator[Image]:
        for item in index["manifests"] or ():
            notes, (name, digest) = item.get("annotations") or {}, _blob(item)
            if name in self._seen or not self._is_present(name, "the manifest"):
                continue
            self._seen.add(name)
            tag = outer_tag or str(next((notes[key] for key in _TAGS if key in notes), ""))
            document = self._load(name, digest)
            if "manifests" in document:
                yield from self._listed(document, tag)
            elif _is_runnable(document):
                layers = [_blob(layer) for layer in document["layers"] or ()]
                yield from self._image(tag, *_blob(document["config"]), list(layers))

    def _image(
        self, tag: str, name: str, digest: str | None, files: list[tuple[str, str | None]]
    ) -> Iterator[Image]:
        if len(files) > limits.IMAGE_LAYERS:
            raise LimitError(f"an image of more than {limits.IMAGE_LAYERS} layers, which is the limit")
        for number, (file, _) in enumerate(files, 1):
            if not self._blobs.has(file):
                self.absent.insert(0, f"layer {number} ({file}) is missing")
                return
        if not self._is_present(name, "the list of layers"):
            return
        config = self._load(name, digest)
        diff_ids = [_checked(diff_id) for diff_id in config["rootfs"].get("diff_ids") or ()]
        if len(diff_ids) != len(files):
            raise DamagedStream(
                f"is not a sound image: its manifest and {name} differ on the number of layers"
            )
        rows = zip(files, diff_ids, build_steps(config.get("history"), len(files)), strict=True)
        platform = "/".join(str(config[key]) for key in ("os", "architecture", "variant") if config.get(key))
        layers = tuple(Layer(*file, diff_id, step) for file, diff_id, step in rows)
        yield Image(tag, platform, digest or name, layers)

    def _is_present(self, name: str, what: str) -> bool:
        if not (is_present := self._blobs.has(name)):
            self.absent.append(f"{what} {name} is missing, so no layer can be read")
        return is_present

    def _load(self, name: str, digest: str | None) -> Any:
        self.reading, most = name, limits.IMAGE_DOCUMENT_BYTES
        self._documents += 1
        if self._documents > limits.IMAGE_DOCUMENTS:
            raise LimitError(f"more than {limits.IMAGE_DOCUMENTS:,} image documents, which is the limit")
        if len(data := self._blobs.head(name, most + 1)) > most:
            raise LimitError(f"more than {most >> 20} MiB in {name}, which is the limit")
        if digest and compute(digest[:6], data).hex() != digest[7:]:
            raise DamagedStream(f"is damaged: {name} does not match its digest, so no layer can be trusted")
        return json.loads(data, object_pairs_hook=_unambiguous)


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Runtimes are written in Go, which takes `Layers` and `layers` for one key."""
    keys = [key.casefold() for key, _ in pairs if key.casefold() in _DECIDING_KEYS]
    if len(keys) != len(set(keys)) or {"manifests", "layers"} <= set(keys):
        raise ValueError("runtimes would read it in different ways")
    return dict(pairs)


def _is_runnable(manifest: Any) -> bool:
    """Attestations, signatures and other artifacts have layers too, but none that is a tar."""
    kinds = [layer.get("mediaType", "tar") for layer in manifest.get("layers") or ()]
    is_image = manifest["config"].get("mediaType", _IMAGE_CONFIGS[0]) in _IMAGE_CONFIGS
    return is_image and not (kinds and all(kind.endswith("json") for kind in kinds))


def _checked(digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise ValueError("not a digest")
    return digest


def _blob(descriptor: Any) -> tuple[str, str]:
    digest = _checked(descriptor["digest"])
    return f"blobs/{digest.replace(':', '/')}", digest


def _digest_in(name: str) -> str | None:
    if match := _NAMED_BY_DIGEST.fullmatch(name):
        return f"sha256:{match[1]}" if match[1] else f"sha512:{match[2]}"
    return None
