"""kernel-builder's `metadata.json`."""

import json
import re
from collections.abc import Sequence
from typing import Any

from kernelsum.core import digests, limits, paths
from kernelsum.core.manifest import FileDigest, FormatRules, Manifest, Provenance
from kernelsum.errors import LimitError, ManifestError
from kernelsum.formats import json_document
from kernelsum.formats.builder import Builder
from kernelsum.formats.json_document import Repeats, text_at, value_at
from kernelsum.formats.text import line_ending

FILE_NAME = "metadata.json"
ENDINGS = ("json",)
ALGORITHMS = ("sha256", "sha512")
RULES = FormatRules(may_nest=True, exhaustive="always")

_KERNEL_KEY = r'"(?:digest|backend|python-depends)"'
_ESCAPED_LETTER = r"\\u00([2-7][0-9a-fA-F])"
# The loader joins the id to the variant's path.
_PLAIN_ID = re.compile(r"(?!\.+\Z)[^/\\:\0]+")


def root_of(path: str) -> str | None:
    return paths.parent(path) if paths.base_name(path) == FILE_NAME else None


def recognises(text: str) -> bool:
    return json_document.starts_like_json(text)


def parse(text: str, path: str) -> Manifest | None:
    """None for JSON of another shape: many packages hold an unrelated metadata.json."""
    builder = Builder("kernel-builder", RULES)
    try:
        document, repeats = json_document.load(text, builder)
    except LimitError:
        # The limits are on manifests, and without one of these keys it is none.
        if re.search(_KERNEL_KEY, re.sub(_ESCAPED_LETTER, lambda found: chr(int(found[1], 16)), text)):
            raise
        return None
    if builder.problems:
        return builder.finish()
    if not any(map(_is_kernel_metadata, [document, *(dict(repeat.pairs[::-1]) for repeat in repeats)])):
        return None
    digest, files = value_at(document, "digest"), value_at(document, "digest", "files")
    json_document.reject_repeats(builder, (repeat for repeat in repeats if repeat is not files))
    builder.provenance = _provenance(document)
    name = value_at(document, "id")
    if name is not None and not (isinstance(name, str) and _PLAIN_ID.fullmatch(name)):
        builder.reject(
            None, f"has the id {repr(name)[:300]}, which is no plain name and could load other files"
        )
    if digest is None:
        return builder.finish(may_be_empty=True)._replace(lacks_digest=True)
    if isinstance(algorithm := value_at(digest, "algorithm"), str) and isinstance(files, dict):
        _add_files(builder, digests.algorithm_named(algorithm), files)
        _add_undigested_shaders(builder, value_at(document, "webgpu", "variants"))
    else:
        builder.reject(None, "needs digest.algorithm (a string) and digest.files (an object)")
    return builder.finish()


def _is_kernel_metadata(document: Any) -> bool:
    digest = value_at(document, "digest")
    return (
        (isinstance(digest, dict) and ("files" in digest or "algorithm" in digest))
        or isinstance(value_at(document, "python-depends"), list)
        or text_at(document, "backend", "type") is not None
    )


def _provenance(document: Any) -> Provenance:
    kernel = value_at(document, "provenance", "kernel")
    return Provenance(
        name=text_at(document, "name"),
        version=text_at(document, "version"),
        backend=text_at(document, "backend", "type"),
        commit=text_at(kernel, "sha") or text_at(kernel, "commit"),
        dirty=bool(value_at(kernel, "dirty")),
        builder_dirty=bool(value_at(document, "provenance", "kernel-builder", "dirty")),
    )


def _add_files(builder: Builder, algorithm: str, files: dict[str, Any]) -> None:
    limits.check_entries(len(files))
    texts = list(files.values())
    plain = not isinstance(files, Repeats) and set(map(type, texts)) == {str}
    if plain and builder.add_tidy(list(files), algorithm, texts, "base64"):
        return
    for path, digest in files.pairs if isinstance(files, Repeats) else files.items():
        try:
            if not isinstance(digest, str):
                raise ValueError("has a digest that is not a string")
            builder.add(builder.clean_path(path), algorithm, digest, "base64", None)
        except ValueError as error:
            builder.reject_entry(path, error)


def _add_undigested_shaders(builder: Builder, variants: Any) -> None:
    if not isinstance(variants, dict):
        return
    listed = {entry.path for entry in builder.entries}
    for names in variants.values():
        for name in names if isinstance(names, list) else ():
            try:
                path = builder.clean_path(str(name))
            except ValueError as error:
                builder.reject_entry(name, error)
                continue
            if path not in listed:
                listed.add(path)
                builder.entries.append(FileDigest(path, None, None))


def write(entries: Sequence[FileDigest], previous: str = "") -> str:
    algorithms = {entry.algorithm for entry in entries}
    if len(algorithms) != 1 or not algorithms <= set(ALGORITHMS):
        raise ManifestError("kernel-builder metadata takes one algorithm for all files, sha256 or sha512")
    files = {entry.path: digests.SPELL["base64"](entry.digest or b"") for entry in entries}
    if len(files) < len(entries):
        raise ManifestError("kernel-builder metadata cannot give a path two digests")
    document = json.loads(previous or "{}")
    document["digest"] = {**(document.get("digest") or {}), "algorithm": algorithms.pop(), "files": files}
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    if re.search("[\ud800-\udfff]", text):
        raise ManifestError("kernel-builder metadata cannot hold a name that is not UTF-8; rename the file")
    return text.replace("\n", line_ending(previous))
