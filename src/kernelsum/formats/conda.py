"""conda's two manifests, which have the same kind of rows.

`conda-meta/NAME-VERSION-BUILD.json` is the record of an installed package. `info/paths.json` is the manifest
of a package that is not installed.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from kernelsum.core import paths
from kernelsum.core.manifest import FormatRules, Manifest, Provenance
from kernelsum.formats import json_document
from kernelsum.formats.builder import Builder
from kernelsum.formats.definition import ManifestFormat
from kernelsum.formats.json_document import text_at, value_at

META_FOLDER = "conda-meta"
INFO_FOLDER = "info"
PACKAGE_MANIFEST = f"{INFO_FOLDER}/paths.json"
# conda-pack adds this script to an environment, and blanks the paths of the first machine in each record.
UNPACK_SCRIPT = "bin/conda-unpack"
PACKED_RECORD_MARK = b'\n "extracted_package_dir": "",'

_INSTALLED_RULES = FormatRules(may_nest=False, exhaustive="in-archive")
_PACKAGE_RULES = FormatRules(may_nest=False, exhaustive="always")

_INSTALLED_KEYS_PER_ENTRY = 5
_PACKAGE_KEYS_PER_ENTRY = 4

# The rows of a noarch package have paths in these folders, wherever conda then installs the files.
_NOARCH_MODULES = "site-packages/"
_NOARCH_SCRIPTS = "python-scripts/"


class RewrittenFile(NamedTuple):
    """A file into which conda wrote the environment's prefix, as that file was in its package."""

    sha256: bytes
    # The text that stood for the prefix. micromamba does not record it.
    placeholder: str | None


def installed_root_of(path: str) -> str | None:
    """Return the prefix that an installed package's record describes, or None for any other path."""
    folder = paths.parent(path)
    if paths.base_name(folder) == META_FOLDER and path.endswith(".json"):
        return paths.parent(folder)
    return None


def _recognises_installed(text: str) -> bool:
    return text.lstrip().startswith("{") and '"paths_data"' in text


def _parse_installed(text: str, path: str) -> Manifest:
    """Parse an installed package's record. `files` says what was installed, and the rows add the digests."""
    builder = Builder("conda", _INSTALLED_RULES)
    document, repeats = json_document.load_manifest_json(text, builder, _INSTALLED_KEYS_PER_ENTRY)
    if builder.problems:
        return builder.finish()
    json_document.reject_repeats(builder, repeats)
    builder.provenance = Provenance(text_at(document, "name"), text_at(document, "version"))
    files = value_at(document, "files")
    rows = value_at(document, "paths_data", "paths") or []
    if not isinstance(files, list) or not isinstance(rows, list):
        builder.reject(None, "needs the lists files and paths_data.paths")
        return builder.finish()
    is_noarch = bool(value_at(document, "noarch"))
    for name, row in _rows_by_installed_path(files, rows, is_noarch).items():
        # conda rewrites the prefix in some files. Their size_in_bytes is from before that, so it is not used.
        digest = text_at(row, "sha256_in_prefix") or text_at(row, "sha256")
        _add_row(builder, name, row, digest)
    # A metapackage installs no files, and that is no fault.
    return builder.finish(may_be_empty=True)


def rewritten_files(installed_record: bytes) -> dict[str, RewrittenFile]:
    """Return the files of an installed package that conda changed. A damaged record has none."""
    try:
        document = json_document.load_json(installed_record)
    except ValueError:
        return {}
    files = value_at(document, "files")
    rows = value_at(document, "paths_data", "paths")
    if not isinstance(files, list) or not isinstance(rows, list):
        return {}
    rewritten = {}
    for name, row in _rows_by_installed_path(files, rows, bool(value_at(document, "noarch"))).items():
        packaged = text_at(row, "sha256")
        if packaged and text_at(row, "sha256_in_prefix") not in (None, packaged):
            with suppress(ValueError):
                rewritten[name] = RewrittenFile(bytes.fromhex(packaged), text_at(row, "prefix_placeholder"))
    return rewritten


def _rows_by_installed_path(files: list[Any], rows: list[Any], is_noarch: bool) -> dict[str, Any]:
    """Match the rows with the installed files. A file that has no row gets an empty one."""
    installed = {str(name).replace("\\", "/") for name in files}
    relocated = _noarch_destinations(installed) if is_noarch else {}
    rows_by_path: dict[str, Any] = {name: {} for name in sorted(installed)}
    for row in rows:
        name = (text_at(row, "_path") or "").replace("\\", "/")
        if name not in installed:
            name = relocated.get(name, name)
        rows_by_path[name] = row
    return rows_by_path


def _noarch_destinations(installed: set[str]) -> dict[str, str]:
    """Map the path that each file of a noarch package has in its row to the path where it was installed."""
    destinations = {}
    for name in sorted(installed):
        if _NOARCH_MODULES in name:
            module = name.partition(_NOARCH_MODULES)[2]
            destinations[_NOARCH_MODULES + module] = name
        elif name.startswith(("bin/", "Scripts/")):
            script = name.partition("/")[2]
            destinations[_NOARCH_SCRIPTS + script] = name
    return destinations


def _package_root_of(path: str) -> str | None:
    if f"/{path}".endswith(f"/{PACKAGE_MANIFEST}"):
        return paths.parent(paths.parent(path))
    return None


def _package_top_paths(names: Collection[str]) -> list[str]:
    return [PACKAGE_MANIFEST] if INFO_FOLDER in names else []


def _recognises_package(text: str) -> bool:
    return json_document.starts_like_json(text) and ('"paths_version"' in text or '"_path"' in text)


def _parse_package(text: str, path: str) -> Manifest | None:
    """Parse `info/paths.json`. Return None for an unrelated file of that name."""
    if not _recognises_package(text):
        return None
    builder = Builder("conda-package", _PACKAGE_RULES)
    document, repeats = json_document.load_manifest_json(text, builder, _PACKAGE_KEYS_PER_ENTRY)
    json_document.reject_repeats(builder, repeats)
    rows = value_at(document, "paths")
    if isinstance(rows, list):
        for row in rows:
            _add_row(builder, text_at(row, "_path") or "", row, text_at(row, "sha256"))
    elif not builder.problems:
        builder.reject(None, "needs the list paths")
    # A metapackage holds no files, and that is no fault.
    return builder.finish(may_be_empty=True)


def _add_row(builder: Builder, name: str, row: Any, digest: str | None) -> None:
    path_type = text_at(row, "path_type") or ""
    if path_type == "directory":
        return
    try:
        path = builder.clean_path(name)
        if digest:
            builder.add(path, "sha256", digest, "hex", None)
        else:
            builder.add_without_digest(path)
    except ValueError as error:
        builder.reject_entry(name, error)
        return
    if path_type == "softlink":
        builder.links.add(path)
    elif "python_entry_point" in path_type and not digest:
        builder.excused[path] = "is a launcher that conda writes without a digest"


INSTALLED_FORMAT = ManifestFormat(
    name="conda",
    rules=_INSTALLED_RULES,
    # These records are read as part of their installation, and never searched for.
    endings=(),
    root_of=installed_root_of,
    recognises=_recognises_installed,
    parse=_parse_installed,
    may_be_installed=True,
)
PACKAGE_FORMAT = ManifestFormat(
    name="conda-package",
    rules=_PACKAGE_RULES,
    endings=("json",),
    root_of=_package_root_of,
    recognises=_recognises_package,
    parse=_parse_package,
    top_paths=_package_top_paths,
    stands_for_folder=True,
)
