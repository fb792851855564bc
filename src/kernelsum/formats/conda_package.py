"""`info/paths.json`, the manifest of a conda package that is not installed."""

from kernelsum.core import paths
from kernelsum.core.manifest import FormatRules, Manifest
from kernelsum.formats import conda, json_document
from kernelsum.formats.builder import Builder
from kernelsum.formats.json_document import text_at, value_at

ENDINGS = ("json",)
FOLDER = "info"
PATH = f"{FOLDER}/paths.json"
RULES = FormatRules(may_nest=False, exhaustive="always")

_KEYS_PER_ENTRY = 4


def root_of(path: str) -> str | None:
    return paths.parent(paths.parent(path)) if f"/{path}".endswith(f"/{PATH}") else None


def recognises(text: str) -> bool:
    return json_document.starts_like_json(text) and ('"paths_version"' in text or '"_path"' in text)


def parse(text: str, path: str) -> Manifest | None:
    """None for a file that only has the name."""
    if not recognises(text):
        return None
    builder = Builder("conda-package", RULES)
    document, repeats = json_document.load(text, builder, _KEYS_PER_ENTRY)
    json_document.reject_repeats(builder, repeats)
    rows = value_at(document, "paths")
    if isinstance(rows, list):
        for row in rows:
            conda.add_row(builder, text_at(row, "_path") or "", row, text_at(row, "sha256"))
    elif not builder.problems:
        builder.reject(None, "needs the list paths")
    # A metapackage holds no files, and that is no fault.
    return builder.finish(may_be_empty=True)
