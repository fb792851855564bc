"""kernel-builder's `metadata.json`."""

import json
import re
from collections.abc import Sequence
from typing import Any

from kernelsum.core import digests, limits, paths
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import ManifestError
from kernelsum.formats import json_document
from kernelsum.formats.decoding import line_ending
from kernelsum.formats.json_document import Repeats, text_at, value_at
from kernelsum.formats.listing import Listing

FILE_NAME = "metadata.json"
ENDINGS = ("json",)
ALGORITHMS = ("sha256", "sha512")

_KERNEL_KEYS = ("backend", "python-depends")
_LARGE = 1 << 20


def root_of(path: str) -> str | None:
    return paths.parent(path) if paths.base_name(path) == FILE_NAME else None


def recognises(text: str) -> bool:
    return re.match(r"[\s|+\d]*\{\s*[\"}|+\d]", text) is not None


def parse(text: str, path: str) -> Listing | None:
    """None for JSON of another shape: many packages hold an unrelated metadata.json."""
    # A large data file of this name must not run into the limits on a manifest.
    is_large_json = len(text) > _LARGE and re.match(r"\s*[\[{]", text)
    if is_large_json and not any(f'"{key}"' in text for key in ("digest", *_KERNEL_KEYS)):
        return None
    listing = Listing("kernel-builder")
    document, repeats = json_document.load(text, listing)
    if listing.problems:
        return listing
    if not _is_kernel_metadata(document) and not any(
        _is_kernel_metadata(dict(r.pairs[::-1])) for r in repeats
    ):
        return None
    files = value_at(document, "digest", "files")
    for repeat in repeats:
        if repeat is not files:
            listing.reject(None, f"repeats the key {repeat.repeated_key()!r}")
    _describe(listing, document)
    algorithm = value_at(document, "digest", "algorithm")
    if value_at(document, "digest") is None:
        listing.lacks_digest = True
    elif not isinstance(algorithm, str) or not isinstance(files, dict):
        listing.reject(None, "needs digest.algorithm (a string) and digest.files (an object)")
    else:
        _add_files(listing, digests.algorithm_named(algorithm), files)
        _add_undigested_shaders(listing, value_at(document, "webgpu", "variants"))
    return listing.finish()


def _is_kernel_metadata(document: Any) -> bool:
    digest = value_at(document, "digest")
    return (isinstance(digest, dict) and ("files" in digest or "algorithm" in digest)) or (
        isinstance(document, dict) and any(key in document for key in _KERNEL_KEYS)
    )


def _describe(listing: Listing, document: Any) -> None:
    listing.name = text_at(document, "name")
    listing.version = text_at(document, "version")
    listing.backend = text_at(document, "backend", "type")
    kernel = value_at(document, "provenance", "kernel")
    listing.commit = text_at(kernel, "sha") or text_at(kernel, "commit")
    listing.dirty = bool(value_at(kernel, "dirty"))
    listing.builder_dirty = bool(value_at(document, "provenance", "kernel-builder", "dirty"))


def _add_files(listing: Listing, algorithm: str, files: dict[str, Any]) -> None:
    limits.check_entries(len(files))
    texts = list(files.values())
    plain = not isinstance(files, Repeats) and set(map(type, texts)) == {str}
    if plain and listing.add_tidy(list(files), algorithm, texts, "base64"):
        return
    for path, digest in files.pairs if isinstance(files, Repeats) else files.items():
        try:
            if not isinstance(digest, str):
                raise ValueError("has a digest that is not a string")
            listing.add(listing.clean_path(path), algorithm, digest, "base64", None)
        except ValueError as error:
            listing.reject(None, f"the entry {path[:300]!r} {error}")


def _add_undigested_shaders(listing: Listing, variants: Any) -> None:
    if not isinstance(variants, dict):
        return
    listed = {entry.path for entry in listing.entries}
    for names in variants.values():
        for name in names if isinstance(names, list) else ():
            try:
                path = listing.clean_path(str(name))
            except ValueError as error:
                listing.reject(None, f"the webgpu.variants entry {name!r} {error}")
                continue
            if path not in listed:
                listed.add(path)
                listing.entries.append(FileDigest(path, None, None))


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
