"""kernel-builder's `metadata.json`, which lists the files of one build variant."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kernelsum.core import digests, limits, paths
from kernelsum.core.manifest import FileDigest, FormatRules, Manifest, Provenance
from kernelsum.errors import LimitError, ManifestError
from kernelsum.formats import json_document
from kernelsum.formats.builder import Builder
from kernelsum.formats.definition import ManifestFormat, Writer
from kernelsum.formats.json_document import ObjectWithRepeats, load_json, text_at, value_at
from kernelsum.formats.text import line_ending

FILE_NAME = "metadata.json"
# The only signature that the `kernels` loader allows in a variant.
_LOADER_SIGNATURE = "metadata.json.sigstore"

_ALGORITHMS = ("sha256", "sha512")
_RULES = FormatRules(may_nest=True, exhaustive="always")

_KERNEL_KEY = r'"(?:digest|backend|python-depends)"'
_ESCAPED_ASCII = r"\\u00([2-7][0-9a-fA-F])"
_SURROGATE = "[\ud800-\udfff]"
# How many hex digits of the content's digest end an id that kernelsum makes.
_ID_DIGITS = 12
# The keys without which the loader refuses metadata, and the type of each.
_LOADER_KEYS = {
    "name": str,
    "id": str,
    "version": int,
    "license": str,
    "python-depends": list,
    "backend": dict,
}
_LOADER_NAME = r"[a-z][-a-z0-9]*[a-z0-9]"
FULL_COMMIT = r"(?i)[0-9a-f]{40}|[0-9a-f]{64}"
_PLAIN_ID = re.compile(r"(?!\.+\Z)[^/\\:\0]+")


def root_of(path: str) -> str | None:
    """Return the variant that metadata at this path describes, or None if the path has another name."""
    if paths.base_name(path) == FILE_NAME:
        return paths.parent(path)
    return None


def parse(text: str, path: str) -> Manifest | None:
    """Parse kernel metadata. Return None for other JSON: many packages hold an unrelated metadata.json."""
    builder = Builder("kernel-builder", _RULES)
    try:
        document, repeats = json_document.load_manifest_json(text, builder)
    except LimitError:
        # The limits apply only to manifests, and an unrelated file may be as large as it likes.
        if _mentions_a_kernel_key(text):
            raise
        return None
    if builder.problems:
        return builder.finish()
    if not _may_be_read_as_kernel_metadata(document, repeats):
        return None

    files = value_at(document, "digest", "files")
    # A file that is listed twice gives two entries, which conflict only if they differ.
    json_document.reject_repeats(builder, [repeat for repeat in repeats if repeat is not files])
    builder.provenance = _read_provenance(document)
    _check_id(builder, value_at(document, "id"))
    if value_at(document, "digest") is None:
        return builder.finish(may_be_empty=True)._replace(lacks_digest=True)

    algorithm = value_at(document, "digest", "algorithm")
    if isinstance(algorithm, str) and isinstance(files, dict):
        _add_files(builder, digests.normalise_algorithm(algorithm), files)
        _add_shaders_without_digest(builder, value_at(document, "webgpu", "variants"))
    else:
        builder.reject(None, "needs digest.algorithm (a string) and digest.files (an object)")
    manifest = builder.finish()
    if not manifest.problem and _is_for_the_loader(document):
        objections = list(_loader_objections(document))
        if objections:
            return manifest.with_added_oddity(f"is refused by the kernels loader: {'; '.join(objections)}")
    return manifest


def _is_for_the_loader(document: dict[str, Any]) -> bool:
    """Tell whether metadata describes Python code. Other programs read lists of shaders or cubins."""
    if text_at(document, "backend", "type") == "webgpu":
        return False
    return "build-layout" in document or any(name.endswith(".py") for name in document["digest"]["files"])


def _loader_objections(document: dict[str, Any]) -> Iterator[str]:
    """Yield the reasons for which the `kernels` loader refuses metadata that has a sound digest."""
    unusable_keys = [key for key, kind in _LOADER_KEYS.items() if type(document.get(key)) is not kind]
    if unusable_keys:
        yield f"it has no valid {', '.join(unusable_keys)}"
        return
    if not re.fullmatch(_LOADER_NAME, document["name"]):
        yield "its name must be lower-case letters, digits and dashes"
    if document["version"] < 0:
        yield "its version is negative"
    if not all(isinstance(name, str) for name in document["python-depends"]):
        yield "its python-depends must be a list of names"
    if text_at(document, "backend", "type") is None:
        yield "it has no backend.type"
    if document["digest"]["algorithm"] not in _ALGORITHMS:
        yield "its algorithm must be written sha256 or sha512"
    if document.get("provenance") is not None:
        yield from _provenance_objections(document["provenance"])
    if document.get("build-layout", "files") not in ("files", "zip"):
        yield "its build-layout must be files or zip"


def _provenance_objections(provenance: Any) -> Iterator[str]:
    if text_at(provenance, "kernel-builder", "version") is None:
        yield "its provenance has no kernel-builder.version"
    builder_commit = text_at(provenance, "kernel-builder", "sha")
    if builder_commit is not None and not re.fullmatch(FULL_COMMIT, builder_commit):
        yield "its provenance.kernel-builder.sha is no full commit hash"
    kernel = value_at(provenance, "kernel")
    if kernel is None:
        return
    if text_at(kernel, "sha") and text_at(kernel, "commit"):
        yield "its provenance.kernel has both `sha` and `commit`"
    commit = text_at(kernel, "sha") or text_at(kernel, "commit") or ""
    if not re.fullmatch(FULL_COMMIT, commit) or not isinstance(value_at(kernel, "dirty"), bool):
        yield "its provenance.kernel needs a full commit hash and `dirty`"


def loader_skips(name: str) -> bool:
    """Tell whether the `kernels` loader leaves a path of a variant out of the digest that it computes."""
    if name in (FILE_NAME, _LOADER_SIGNATURE):
        return True
    return name.endswith(".pyc") or f"/{paths.CACHE_FOLDER}/" in f"/{name}"


def _mentions_a_kernel_key(text: str) -> bool:
    """Tell whether unparsed JSON holds a key of kernel metadata, even one that is written with escapes."""
    unescaped = re.sub(_ESCAPED_ASCII, lambda escape: chr(int(escape[1], 16)), text)
    return re.search(_KERNEL_KEY, unescaped) is not None


def _may_be_read_as_kernel_metadata(document: Any, repeats: Sequence[ObjectWithRepeats]) -> bool:
    """Tell whether a document is kernel metadata. A repeated key must not disguise it as other JSON."""
    if _has_kernel_keys(document):
        return True
    return any(_has_kernel_keys(repeat.with_first_values()) for repeat in repeats)


def _has_kernel_keys(document: Any) -> bool:
    digest = value_at(document, "digest")
    if isinstance(digest, dict) and ("files" in digest or "algorithm" in digest):
        return True
    if isinstance(value_at(document, "python-depends"), list):
        return True
    return text_at(document, "backend", "type") is not None


def _read_provenance(document: Any) -> Provenance:
    kernel = value_at(document, "provenance", "kernel")
    return Provenance(
        name=text_at(document, "name"),
        version=text_at(document, "version"),
        backend=text_at(document, "backend", "type"),
        commit=text_at(kernel, "sha") or text_at(kernel, "commit"),
        dirty=bool(value_at(kernel, "dirty")),
        builder_dirty=bool(value_at(document, "provenance", "kernel-builder", "dirty")),
    )


def _check_id(builder: Builder, kernel_id: Any) -> None:
    """Reject an id that is not a plain name. The loader joins the id to the variant's path."""
    if kernel_id is None:
        return
    if isinstance(kernel_id, str) and _PLAIN_ID.fullmatch(kernel_id):
        return
    shown_id = repr(kernel_id)[:300]
    builder.reject(None, f"has the id {shown_id}, which is no plain name and could load other files")


def _add_files(builder: Builder, algorithm: str, files: dict[str, Any]) -> None:
    limits.check_entries(len(files))
    if _add_tidy_files(builder, algorithm, files):
        return
    pairs = files.pairs if isinstance(files, ObjectWithRepeats) else files.items()
    for name, digest in pairs:
        try:
            if not isinstance(digest, str):
                raise ValueError("has a digest that is not a string")
            builder.add(builder.clean_path(name), algorithm, digest, "base64", None)
        except ValueError as error:
            builder.reject_entry(name, error)


def _add_tidy_files(builder: Builder, algorithm: str, files: dict[str, Any]) -> bool:
    """Add the files in bulk if all are as kernel-builder writes them, and tell whether they were added."""
    if isinstance(files, ObjectWithRepeats):
        return False
    digest_texts = list(files.values())
    if set(map(type, digest_texts)) != {str}:
        return False
    return builder.add_tidy(list(files), algorithm, digest_texts, "base64")


def _add_shaders_without_digest(builder: Builder, variants: Any) -> None:
    """List each shader that `webgpu.variants` names and the digest omits, so that it is not overlooked."""
    if not isinstance(variants, dict):
        return
    listed = {entry.path for entry in builder.entries}
    for shader_names in variants.values():
        if not isinstance(shader_names, list):
            continue
        for name in shader_names:
            try:
                path = builder.clean_path(str(name))
            except ValueError as error:
                builder.reject_entry(name, error)
                continue
            if path not in listed:
                listed.add(path)
                builder.add_without_digest(path)


def blank(name: str, backend: str) -> str:
    """Return metadata that lists no file, with the keys that the `kernels` loader requires."""
    document = {
        "name": name,
        "id": f"_{name.replace('-', '_')}_{backend}{_id_ending({})}",
        "version": 1,
        "license": "NOASSERTION",
        "python-depends": [],
        "backend": {"type": backend},
    }
    return json.dumps(document)


def read_id(text: str) -> str | None:
    """Return the id in metadata that is known to parse."""
    return text_at(load_json(text), "id")


def with_commit(text: str, commit: str) -> str:
    """Return metadata that names a commit as its kernel's source. A mark of uncommitted changes stays."""
    document = load_json(text)
    provenance = _object_at(document, "provenance")
    # The loader refuses provenance that does not give the builder's version.
    provenance.setdefault("kernel-builder", {"version": "unknown"})
    kernel = _object_at(provenance, "kernel")
    # The key has two spellings, and the loader refuses metadata that has both.
    kernel.pop("commit", None)
    kernel["sha"] = commit
    kernel.setdefault("dirty", False)
    return json.dumps(document) + line_ending(text)


def _object_at(parent: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the object under a key, after putting an empty one there if there is none."""
    if not isinstance(parent.get(key), dict):
        parent[key] = {}
    child: dict[str, Any] = parent[key]
    return child


def _id_ending(files: Any) -> str:
    """Return the end of an id that is made from the value of `digest.files`."""
    listing = json.dumps(files, sort_keys=True).encode()
    return "_" + digests.compute("sha256", listing).hex()[:_ID_DIGITS]


def _renew_id(document: dict[str, Any], files: dict[str, str]) -> None:
    """Make an id that ends with the digest of the old content end with that of the new content.

    The loader refuses two builds that share an id. Any other id is kept, because kernel-builder compiles
    its own into the kernel, and in the zip layout a file is named after the id.
    """
    kernel_id = text_at(document, "id") or ""
    old_ending = _id_ending(value_at(document, "digest", "files") or {})
    if kernel_id.endswith(old_ending) and f"{kernel_id}.zip" not in files:
        document["id"] = kernel_id.removesuffix(old_ending) + _id_ending(files)


def write(entries: Sequence[FileDigest], previous: str = "") -> str:
    """Return the metadata `previous` with a digest of these entries. Only the id may change besides."""
    algorithms = {entry.algorithm for entry in entries}
    if len(algorithms) != 1 or not algorithms.issubset(_ALGORITHMS):
        raise ManifestError("kernel-builder metadata takes one algorithm for all files, sha256 or sha512")
    files = {entry.path: digests.SPELLERS["base64"](entry.digest or b"") for entry in entries}
    if len(files) < len(entries):
        raise ManifestError("kernel-builder metadata cannot give a path two digests")

    document = load_json(previous or "{}")
    _renew_id(document, files)
    digest = _object_at(document, "digest")
    digest["algorithm"] = algorithms.pop()
    digest["files"] = files
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    if re.search(_SURROGATE, text):
        raise ManifestError("kernel-builder metadata cannot hold a name that is not UTF-8; rename the file")
    return text.replace("\n", line_ending(previous))


FORMAT = ManifestFormat(
    name="kernel-builder",
    rules=_RULES,
    endings=("json",),
    root_of=root_of,
    recognises=json_document.starts_like_json,
    parse=parse,
    writer=Writer(_ALGORITHMS, write),
)
