"""conda's record of an installed package, `conda-meta/NAME-VERSION-BUILD.json`."""

from types import SimpleNamespace
from typing import Any

from kernelsum.core import paths
from kernelsum.core.manifest import FileDigest, FormatRules, Manifest, Provenance
from kernelsum.formats import json_document
from kernelsum.formats.builder import Builder
from kernelsum.formats.json_document import text_at, value_at

ENDINGS = ()
META_FOLDER = "conda-meta"
RULES = FormatRules(may_nest=False, exhaustive="in-archive")

_KEYS_PER_ENTRY = 5
# conda files a noarch package's rows under these folders, wherever it then installs them.
_NOARCH_FOLDERS = ("site-packages/", "python-scripts/")


def root_of(path: str) -> str | None:
    folder = paths.parent(path)
    return paths.parent(folder) if paths.base_name(folder) == META_FOLDER and path.endswith(".json") else None


def recognises(text: str) -> bool:
    return text.lstrip().startswith("{") and '"paths_data"' in text


def parse(text: str, path: str) -> Manifest:
    builder = Builder("conda", RULES)
    document, repeats = json_document.load(text, builder, _KEYS_PER_ENTRY)
    if builder.problems:
        return builder.finish()
    json_document.reject_repeats(builder, repeats)
    builder.provenance = Provenance(text_at(document, "name"), text_at(document, "version"))
    files, rows = value_at(document, "files"), value_at(document, "paths_data", "paths") or []
    if not isinstance(files, list) or not isinstance(rows, list):
        builder.reject(None, "needs the lists files and paths_data.paths")
        return builder.finish()
    installed = {str(name).replace("\\", "/") for name in files}
    moved = _noarch_places(installed) if value_at(document, "noarch") else {}
    pending = {name: {"_path": name} for name in sorted(installed)}
    for row in rows:
        name = (text_at(row, "_path") or "").replace("\\", "/")
        pending[name if name in installed else moved.get(name, name)] = row
    for name, row in pending.items():
        # size_in_bytes predates the rewriting of the prefix, so it is not used.
        add_row(builder, name, row, text_at(row, "sha256_in_prefix") or text_at(row, "sha256"))
    # A metapackage installs no files, and that is no fault.
    return builder.finish(may_be_empty=True)


def _noarch_places(installed: set[str]) -> dict[str, str]:
    site, scripts = _NOARCH_FOLDERS
    return {
        site + name.partition(site)[2] if site in name else scripts + name.partition("/")[2]: name
        for name in sorted(installed)
        if site in name or name.startswith(("bin/", "Scripts/"))
    }


def add_row(builder: Builder, name: str, row: Any, digest: str | None) -> None:
    kind = text_at(row, "path_type") or ""
    if kind == "directory":
        return
    try:
        path = builder.clean_path(name)
        if digest:
            builder.add(path, "sha256", digest, "hex", None)
        else:
            builder.entries.append(FileDigest(path, None, None))
    except ValueError as error:
        builder.reject_entry(name, error)
        return
    if kind == "softlink":
        builder.links.add(path)
    elif "python_entry_point" in kind and not digest:
        builder.excused[path] = "is a launcher that conda writes without a digest"


# `info/paths.json`, the manifest of a conda package that is not installed.


PACKAGE_ENDINGS = ("json",)
INFO_FOLDER = "info"
PACKAGE_MANIFEST = f"{INFO_FOLDER}/paths.json"
PACKAGE_RULES = FormatRules(may_nest=False, exhaustive="always")

_PACKAGE_KEYS_PER_ENTRY = 4


def package_root_of(path: str) -> str | None:
    return paths.parent(paths.parent(path)) if f"/{path}".endswith(f"/{PACKAGE_MANIFEST}") else None


def recognises_package(text: str) -> bool:
    return json_document.starts_like_json(text) and ('"paths_version"' in text or '"_path"' in text)


def parse_package(text: str, path: str) -> Manifest | None:
    """None for a file that only has the name."""
    if not recognises_package(text):
        return None
    builder = Builder("conda-package", PACKAGE_RULES)
    document, repeats = json_document.load(text, builder, _PACKAGE_KEYS_PER_ENTRY)
    json_document.reject_repeats(builder, repeats)
    rows = value_at(document, "paths")
    if isinstance(rows, list):
        for row in rows:
            add_row(builder, text_at(row, "_path") or "", row, text_at(row, "sha256"))
    elif not builder.problems:
        builder.reject(None, "needs the list paths")
    # A metapackage holds no files, and that is no fault.
    return builder.finish(may_be_empty=True)


PACKAGE: Any = SimpleNamespace(
    ENDINGS=PACKAGE_ENDINGS,
    RULES=PACKAGE_RULES,
    root_of=package_root_of,
    recognises=recognises_package,
    parse=parse_package,
)
