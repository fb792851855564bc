"""Pipenv's Pipfile.lock."""

import json
import re
from functools import partial
from typing import Any

from packaging.specifiers import SpecifierSet

from kernelsum.locks import entries
from kernelsum.locks.model import LockedPackage
from kernelsum.locks.problems import Unreadable, field, items, located, quoted

_SPEC = 6
_VERSION_CONTROL = {"git", "hg", "svn", "bzr"}


def read(text: str, location: str) -> list[LockedPackage]:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None
    spec = field(document, "_meta", dict).get("pipfile-spec")
    if spec is None:
        raise Unreadable("it is JSON but no Pipfile.lock, which has pipfile-spec in _meta")
    if str(spec) != str(_SPEC):
        raise Unreadable(f"its pipfile-spec is {quoted(str(spec))}, and only {_SPEC} is supported")
    packages = []
    # Besides `default` and `develop`, a project may name any category.
    for category in (key for key in document if key != "_meta"):
        for name in field(document, category, dict):
            with located(location, partial(_line_of, text, category, name)):
                packages.append(_package(name, field(document[category], name, dict)))
    return packages


def _package(name: str, entry: dict[str, Any]) -> LockedPackage:
    source = field(entry, "file", str) or field(entry, "path", str)
    hashes = entries.prefixed_hashes(items(entry, "hashes", str)) + entries.fragment_hashes(source)
    file = entries.File(entries.file_name(source), hashes)
    # Pipenv has given a checkout the hashes of the index's release of the same name.
    is_built = _VERSION_CONTROL & entry.keys() or (entry.get("editable") and not file.name.endswith(".whl"))
    return entries.package(name.partition("[")[0], _version(entry), [] if is_built else [file])


def _version(entry: dict[str, Any]) -> str:
    text = field(entry, "version", str).strip()
    try:
        return "" if text == "*" else entries.pinned_version(SpecifierSet(text))
    except ValueError:
        raise Unreadable(f"the version {quoted(text)} is not of the form ==1.0") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would silently keep the last."""
    built: dict[str, Any] = {}
    for key, value in pairs:
        if key in built:
            raise Unreadable(f"the key {quoted(key)} is repeated, as after a bad merge; run `pipenv lock`")
        built[key] = value
    return built


def _line_of(text: str, *keys: str) -> int | None:
    at = 0
    for key in keys:
        if not (match := re.compile(rf'"{re.escape(key)}"\s*:').search(text, at)):
            return None
        at = match.start()
    return text.count("\n", 0, at) + 1
