"""Find the images in a layout, by its OCI index and by the manifest.json that `docker save` writes."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from kernelsum.core import limits
from kernelsum.core.digests import compute
from kernelsum.errors import LimitError
from kernelsum.formats.json_document import load_json
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.compression import DamagedStream

if TYPE_CHECKING:
    # `is_layout` is asked about folders and zips too, which must not pay for importing tarfile.
    from kernelsum.trees.image_blobs import Blobs

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_NAMED_BY_DIGEST = re.compile(
    r"(?:.*/)?(?:sha256:)?(?P<sha256>[0-9a-f]{64})(?:\.json)?|blobs/sha512/(?P<sha512>[0-9a-f]{128})"
)
_TAG_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_OCI_CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
_IMAGE_CONFIG_TYPES = (_OCI_CONFIG_TYPE, "application/vnd.docker.container.image.v1+json")
# The keys, in lower case, that decide which layers a runtime loads.
_DECIDING_KEYS = {"manifests", "layers", "config", "rootfs", "diff_ids", "digest", "mediatype"}
# What a document of the wrong shape raises when it is used.
_SHAPE_ERRORS = (KeyError, TypeError, AttributeError, ValueError, RecursionError)

# How the file `version` starts in a folder that `skopeo copy` wrote to `dir:`.
_SKOPEO_VERSION = b"Directory Transport Version"

_MAX_STEP_CHARACTERS = 120
# Builders wrap a step in its build arguments and its shell. `#(nop)` marks a step that ran no command.
_SHELL_WRAPPER = r"(?:RUN )?(?:\|\d+ .*?)?/bin/(?:ba)?sh -c (?P<nop>#\(nop\) )?"


class Layer(NamedTuple):
    """One layer of an image. Both digests have the form `algorithm:hex`."""

    file: str
    # The digest of the stored bytes. An old `docker save` does not give it.
    digest: str | None
    # The digest of the decompressed tar.
    diff_id: str
    build_step: str


class Image(NamedTuple):
    """One image of a layout. The tag and the platform are empty if the layout does not give them."""

    tag: str
    platform: str
    config_digest: str
    layers: tuple[Layer, ...]
    # How the configuration starts a program.
    variables: Mapping[str, str]
    working_folder: str
    user: str

    def with_tag(self, tag: str) -> Image:
        return self._replace(tag=tag)


class _Blob(NamedTuple):
    """A file that a document refers to, and the digest that the file must have, if one is given."""

    name: str
    digest: str | None = None


def is_layout(tree: Tree) -> bool:
    """Tell whether a tree is an OCI layout, or what `docker save` or skopeo's `dir:` writes."""
    if tree.node("oci-layout") is Node.FILE and tree.node("index.json") is Node.FILE:
        return True
    try:
        manifests = load_json(tree.head("manifest.json", limits.IMAGE_DOCUMENT_BYTES))
        if isinstance(manifests, dict):
            return tree.head("version", len(_SKOPEO_VERSION)) == _SKOPEO_VERSION
        return isinstance(manifests[0]["Config"], str) and "Layers" in manifests[0]
    except (OSError, IndexError, *_SHAPE_ERRORS):
        return False


def find_images(blobs: Blobs) -> list[Image]:
    """Return each image whose layers are all present, once. Raise DamagedStream if there is none."""
    if blobs.has("version") and blobs.head("version", len(_SKOPEO_VERSION)) == _SKOPEO_VERSION:
        raise DamagedStream(
            "is in skopeo's dir: format, which is not supported; convert it with"
            " `skopeo copy dir:IMAGE oci:FOLDER` and give FOLDER with --image"
        )
    reader = _LayoutReader(blobs)
    images: dict[object, Image] = {}
    try:
        # Runtimes differ on which index they load, so an image that only one index names counts too.
        for image in (*reader.docker_images(), *reader.oci_images()):
            identity = (image.config_digest, tuple(layer.file for layer in image.layers))
            earlier = images.get(identity)
            # The later listing gives the layers, and the first listing with a tag gives the tag.
            tag = earlier.tag if earlier and earlier.tag else image.tag
            images[identity] = image.with_tag(tag)
    except _SHAPE_ERRORS:
        raise DamagedStream(f"is not a sound image: {reader.current_document} is malformed") from None
    if not images:
        why = reader.skip_reasons[0] if reader.skip_reasons else "its index lists none"
        raise DamagedStream(f"holds no complete image: {why}")
    return list(images.values())


class _LayoutReader:
    """A walk through a layout's documents, from its indexes to the layers of each image."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._seen_manifests: set[str] = set()
        self._document_count = 0
        # The name of the document that was loaded last, for the message if it is malformed.
        self.current_document = ""
        # Why images were left out. A missing layer is the most helpful reason, so those come first.
        self.skip_reasons: list[str] = []

    def docker_images(self) -> Iterator[Image]:
        """Yield the complete images that manifest.json lists."""
        if not self._blobs.has("manifest.json"):
            return
        for manifest in self._load(_Blob("manifest.json")):
            layers = [_blob_from_name(name) for name in manifest["Layers"] or ()]
            tags = manifest.get("RepoTags") or ()
            tag = str(next(iter(tags), ""))
            image = self._read_image(tag, _blob_from_name(manifest["Config"]), layers)
            if image:
                yield image

    def oci_images(self) -> Iterator[Image]:
        """Yield the complete images that index.json lists."""
        if self._blobs.has("index.json"):
            yield from self._images_in_index(self._load(_Blob("index.json")), "")

    def _images_in_index(self, index: Any, outer_tag: str) -> Iterator[Image]:
        """Yield the complete images of an OCI index, and those of the indexes that it lists."""
        for descriptor in index["manifests"] or ():
            annotations = descriptor.get("annotations") or {}
            blob = _blob_from_descriptor(descriptor)
            if blob.name in self._seen_manifests:
                continue
            if not self._blobs.has(blob.name):
                self.skip_reasons.append(f"the manifest {blob.name} is missing, so no layer can be read")
                continue
            self._seen_manifests.add(blob.name)
            tag = outer_tag or _annotated_tag(annotations)
            document = self._load(blob)
            if "manifests" in document:
                yield from self._images_in_index(document, tag)
            elif _is_runnable(document):
                layers = [_blob_from_descriptor(layer) for layer in document["layers"] or ()]
                image = self._read_image(tag, _blob_from_descriptor(document["config"]), layers)
                if image:
                    yield image

    def _read_image(self, tag: str, config_blob: _Blob, layer_blobs: Sequence[_Blob]) -> Image | None:
        """Describe an image from its configuration. Return None if any of its files is missing."""
        if len(layer_blobs) > limits.IMAGE_LAYERS:
            raise LimitError(f"an image of more than {limits.IMAGE_LAYERS} layers, which is the limit")
        if not self._is_complete(config_blob, layer_blobs):
            return None
        config = self._load(config_blob)
        diff_ids = [_validate_digest(diff_id) for diff_id in config["rootfs"].get("diff_ids") or ()]
        if len(diff_ids) != len(layer_blobs):
            raise DamagedStream(
                f"is not a sound image: its manifest and {config_blob.name} differ on the number of layers"
            )
        steps = build_steps(config.get("history"), len(layer_blobs))
        layers = tuple(
            Layer(blob.name, blob.digest, diff_id, step)
            for blob, diff_id, step in zip(layer_blobs, diff_ids, steps, strict=True)
        )
        platform = "/".join(str(config[key]) for key in ("os", "architecture", "variant") if config.get(key))
        settings = _value_in_any_case(config, "config") or {}
        return Image(
            tag,
            platform,
            config_blob.digest or config_blob.name,
            layers,
            variables=_read_variables(settings),
            working_folder=str(_value_in_any_case(settings, "workingdir") or ""),
            user=str(_value_in_any_case(settings, "user") or ""),
        )

    def _is_complete(self, config_blob: _Blob, layer_blobs: Sequence[_Blob]) -> bool:
        """Tell whether all of an image's files are present. If one is not, record which."""
        for number, blob in enumerate(layer_blobs, 1):
            if not self._blobs.has(blob.name):
                self.skip_reasons.insert(0, f"layer {number} ({blob.name}) is missing")
                return False
        if not self._blobs.has(config_blob.name):
            self.skip_reasons.append(
                f"the list of layers {config_blob.name} is missing, so no layer can be read"
            )
            return False
        return True

    def _load(self, blob: _Blob) -> Any:
        """Read a JSON document within the limits, check its digest, and parse it."""
        self.current_document = blob.name
        self._document_count += 1
        if self._document_count > limits.IMAGE_DOCUMENTS:
            raise LimitError(f"more than {limits.IMAGE_DOCUMENTS:,} image documents, which is the limit")
        limit = limits.IMAGE_DOCUMENT_BYTES
        data = self._blobs.head(blob.name, limit + 1)
        if len(data) > limit:
            raise LimitError(f"more than {limit >> 20} MiB in {blob.name}, which is the limit")
        if blob.digest:
            algorithm, _, expected = blob.digest.partition(":")
            if compute(algorithm, data).hex() != expected:
                raise DamagedStream(
                    f"is damaged: {blob.name} does not match its digest, so no layer can be trusted"
                )
        return json.loads(data, object_pairs_hook=_unambiguous_object)


def _unambiguous_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, unless runtimes would read it in different ways.

    Runtimes are written in Go, which takes `Layers` and `layers` for one key.
    """
    keys = [key.casefold() for key, _ in pairs if key.casefold() in _DECIDING_KEYS]
    has_repeated_key = len(keys) != len(set(keys))
    is_index_and_manifest = "manifests" in keys and "layers" in keys
    if has_repeated_key or is_index_and_manifest:
        raise ValueError("runtimes would read it in different ways")
    return dict(pairs)


def _read_variables(settings: Any) -> dict[str, str]:
    """Return the environment variables of an image's configuration. Of two with one name, the last counts."""
    variables = {}
    for assignment in _value_in_any_case(settings, "env") or ():
        name, _, value = assignment.partition("=")
        variables[name] = value
    return variables


def _value_in_any_case(document: Any, wanted_key: str) -> Any:
    """Return the value of a key in whatever letter case it is written, as a runtime would, or None."""
    values = [value for key, value in document.items() if key.casefold() == wanted_key]
    if len(values) > 1:
        raise ValueError("runtimes would read it in different ways")
    return next(iter(values), None)


def _annotated_tag(annotations: Any) -> str:
    for key in _TAG_ANNOTATIONS:
        if key in annotations:
            return str(annotations[key])
    return ""


def _is_runnable(manifest: Any) -> bool:
    """Tell whether a manifest is an image's. Attestations and signatures have layers too, but no tars."""
    layer_types = [layer.get("mediaType", "tar") for layer in manifest.get("layers") or ()]
    if manifest["config"].get("mediaType", _OCI_CONFIG_TYPE) not in _IMAGE_CONFIG_TYPES:
        return False
    if not layer_types:
        return True
    return not all(layer_type.endswith("json") for layer_type in layer_types)


def _validate_digest(digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise ValueError("not a digest")
    return digest


def _blob_from_descriptor(descriptor: Any) -> _Blob:
    """Return the file that an OCI descriptor refers to."""
    digest = _validate_digest(descriptor["digest"])
    return _Blob(f"blobs/{digest.replace(':', '/')}", digest)


def _blob_from_name(name: str) -> _Blob:
    """Return a file that manifest.json names, with the digest that its name holds, if any."""
    match = _NAMED_BY_DIGEST.fullmatch(name)
    if not match:
        return _Blob(name)
    if match["sha256"]:
        return _Blob(name, f"sha256:{match['sha256']}")
    return _Blob(name, f"sha512:{match['sha512']}")


def build_steps(history: object, layer_count: int) -> list[str]:
    """Return the step that built each layer. All are empty unless the history has one for every layer."""
    commands = []
    if isinstance(history, list):
        for record in history:
            if isinstance(record, dict) and not record.get("empty_layer"):
                commands.append(str(record.get("created_by") or ""))
    if len(commands) != layer_count:
        return [""] * layer_count
    return [_shorten_step(command) for command in commands]


def _shorten_step(command: str) -> str:
    """Write a recorded command as its author wrote it in the Dockerfile, on one short line."""
    command = " ".join(command.split()).removesuffix(" # buildkit")
    wrapper = re.match(_SHELL_WRAPPER, command)
    if wrapper:
        command = command[wrapper.end() :]
        if not wrapper["nop"]:
            command = f"RUN {command}"
    if len(command) > _MAX_STEP_CHARACTERS:
        return f"{command[: _MAX_STEP_CHARACTERS - 3]}..."
    return command
