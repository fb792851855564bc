"""conda's record of an installed package, `conda-meta/NAME-VERSION-BUILD.json`."""

from typing import Any

from kernelsum.core import paths
from kernelsum.core.manifest import FileDigest
from kernelsum.formats import json_document
from kernelsum.formats.json_document import text_at, value_at
from kernelsum.formats.listing import Listing

ENDINGS = ()
FOLDER = "conda-meta"

_KEYS_PER_ENTRY = 5
# conda files a noarch package's rows under these folders, wherever it then installs them.
_NOARCH_FOLDERS = ("site-packages/", "python-scripts/")


def root_of(path: str) -> str | None:
    folder = paths.parent(path)
    return paths.parent(folder) if paths.base_name(folder) == FOLDER and path.endswith(".json") else None


def recognises(text: str) -> bool:
    return text.lstrip().startswith("{") and '"paths_data"' in text


def parse(text: str, path: str) -> Listing:
    listing = Listing("conda")
    document, repeats = json_document.load(text, listing, _KEYS_PER_ENTRY)
    if listing.problems:
        return listing
    for repeat in repeats:
        listing.reject(None, f"repeats the key {repeat.repeated_key()!r}")
    listing.name, listing.version = text_at(document, "name"), text_at(document, "version")
    files, rows = value_at(document, "files"), value_at(document, "paths_data", "paths") or []
    if not isinstance(files, list) or not isinstance(rows, list):
        listing.reject(None, "needs the lists files and paths_data.paths")
        return listing
    installed = {str(name).replace("\\", "/") for name in files}
    moved = _noarch_places(installed) if value_at(document, "noarch") else {}
    pending = {name: {"_path": name} for name in sorted(installed)}
    for row in rows:
        name = (text_at(row, "_path") or "").replace("\\", "/")
        pending[name if name in installed else moved.get(name, name)] = row
    for name, row in pending.items():
        try:
            _add_row(listing, listing.clean_path(name), row)
        except ValueError as error:
            listing.reject(None, f"the entry {name!r} {error}")
    # A metapackage installs no files, and that is no fault.
    return listing.finish() if pending else listing


def _noarch_places(installed: set[str]) -> dict[str, str]:
    site, scripts = _NOARCH_FOLDERS
    return {
        site + name.partition(site)[2] if site in name else scripts + name.partition("/")[2]: name
        for name in sorted(installed)
        if site in name or name.startswith(("bin/", "Scripts/"))
    }


def _add_row(listing: Listing, path: str, row: Any) -> None:
    kind = text_at(row, "path_type") or ""
    if kind == "directory":
        return
    if kind == "softlink":
        listing.links.add(path)
    # size_in_bytes predates the rewriting of the prefix, so it is not used.
    if digest := text_at(row, "sha256_in_prefix") or text_at(row, "sha256"):
        listing.add(path, "sha256", digest, "hex", None)
        return
    listing.entries.append(FileDigest(path, None, None))
    if "python_entry_point" in kind:
        listing.excused[path] = "is a launcher that conda writes without a digest"
