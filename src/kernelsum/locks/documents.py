"""pylock.toml, uv.lock, poetry.lock and pdm.lock."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kernelsum.errors import UsageError
from kernelsum.formats.json_document import value_at
from kernelsum.locks import entries, requirements
from kernelsum.locks.entries import LockReader, Unreadable, field, items, located, quoted
from kernelsum.locks.model import Lock, LockedPackage, LockFormat, syntax_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Table = dict[str, Any]

# Where each format keeps its own version, and the major versions that are understood.
_MARKS: dict[LockFormat, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "pylock": (("lock-version",), ("1",)),
    "uv": (("version",), ("1",)),
    "poetry": (("metadata", "lock-version"), ("1", "2")),
    "pdm": (("metadata", "lock_version"), ("2", "3", "4")),
}
_LARGEST_VERSION = 1000
_HEADER = re.compile(r"^[ \t]*\[\[[ \t]*packages?[ \t]*\]\]", re.M)


def _read_toml(text: str, location: str) -> tuple[LockFormat, list[LockedPackage]]:
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid TOML: {error}") from None
    name = _format_of(document)
    tables = items(document, "packages" if name == "pylock" else "package", dict)
    convert: Callable[[Table], LockedPackage]
    if name == "pylock":
        convert = _pylock_package
    elif name == "uv":
        convert = _uv_package
    else:
        convert = _FileLists(document, tables).package
    packages = []
    for number, table in enumerate(tables):
        with located(location, partial(_line_of_package, text, number, len(tables))):
            packages.append(convert(table))
    return name, packages


def _format_of(document: Table) -> LockFormat:
    versions = {name: value_at(document, *keys) for name, (keys, _) in _MARKS.items()}
    # Poetry 1.0 wrote no version.
    if versions["poetry"] is None and value_at(document, "metadata", "content-hash"):
        versions["poetry"] = "1"
    names = [name for name, version in versions.items() if version is not None]
    if not names:
        raise Unreadable(
            "it is TOML but no pylock.toml, uv.lock, poetry.lock or pdm.lock, or it is cut short"
        )
    if len(names) > 1:
        raise Unreadable(f"it has the marks of more than one format: {' and '.join(names)}")
    (name,) = names
    version = versions[name]
    # TOML allows a number that is too long for str().
    if not (isinstance(version, str) or (isinstance(version, int | float) and version < _LARGEST_VERSION)):
        raise Unreadable(f"its {_MARKS[name][0][-1]} is not a version")
    if str(version).partition(".")[0].strip() not in _MARKS[name][1]:
        raise Unreadable(f"version {quoted(str(version))} of the {name} format is not supported")
    return name


def _pylock_package(table: Table) -> LockedPackage:
    # packaging.pylock would refuse the whole lock over one wheel without a hash, as PyTorch's often are.
    files = [
        entries.LockedFile(_file_name(file, "name", "path", "url"), _hash_table(field(file, "hashes", dict)))
        for file in [*items(table, "wheels", dict), field(table, "archive", dict)]
    ]
    return _package(table, files, is_required=not field(table, "marker", str).strip())


def _hash_table(hashes: Table) -> list[entries.Hash]:
    return [each for name in hashes for each in entries.strong_hash(name, field(hashes, name, str))]


def _uv_package(table: Table) -> LockedPackage:
    return _package(table, [_file(wheel) for wheel in items(table, "wheels", dict)])


class _FileLists:
    """Poetry and PDM list files in each package. Their older versions did so in [metadata.files]."""

    def __init__(self, document: Table, tables: list[Table]) -> None:
        lists = field(document["metadata"], "files", dict)
        self._lists: dict[tuple[str, str], list[Table]] = {}
        for key in lists:
            # Poetry's key is the name. PDM's is the name, sometimes with extras, and the version.
            name, _, version = key.partition(" ")
            place = canonicalize_name(name.partition("[")[0]), version
            self._lists.setdefault(place, []).extend(items(lists, key, dict))
        names = (table.get("name") for table in tables)
        self._counts: Counter[str] = Counter(
            canonicalize_name(name) for name in names if isinstance(name, str)
        )

    def package(self, table: Table) -> LockedPackage:
        name, version = entries.canonical_name(field(table, "name", str)), field(table, "version", str)
        own = [*items(table, "files", dict), *self._lists.get((name, version), [])]
        shared = [_file(file) for file in self._lists.get((name, ""), [])]
        if self._counts[name] > 1:
            # One list holds the files of every version.
            identity = name, entries.normal_version(version)
            shared = [file for file in shared if entries.wheel_identity(file.name) == identity]
        return _package(table, [*map(_file, own), *shared])


def _package(table: Table, files: list[entries.LockedFile], *, is_required: bool = False) -> LockedPackage:
    name, version = field(table, "name", str), field(table, "version", str)
    return entries.package(name, version, files, is_required=is_required)


def _file(table: Table) -> entries.LockedFile:
    name = _file_name(table, "filename", "file", "path", "url")
    return entries.LockedFile(name, entries.prefixed_hashes([field(table, "hash", str)]))


def _file_name(table: Table, *keys: str) -> str:
    return entries.file_name(next(filter(None, (field(table, key, str) for key in keys)), ""))


def _line_of_package(text: str, number: int, count: int) -> int | None:
    """Where a package starts, if each has a header of its own."""
    starts = [match.start() for match in _HEADER.finditer(text)]
    return text.count("\n", 0, starts[number]) + 1 if len(starts) == count else None


# Pipenv's Pipfile.lock.


_SPEC = 6
_VERSION_CONTROL = {"git", "hg", "svn", "bzr"}


def _read_pipfile(text: str, location: str) -> list[LockedPackage]:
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
            with located(location, partial(_line_of_keys, text, category, name)):
                packages.append(_pipfile_package(name, field(document[category], name, dict)))
    return packages


def _pipfile_package(name: str, entry: dict[str, Any]) -> LockedPackage:
    source = field(entry, "file", str) or field(entry, "path", str)
    hashes = entries.prefixed_hashes(items(entry, "hashes", str)) + entries.fragment_hashes(source)
    file = entries.LockedFile(entries.file_name(source), hashes)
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


def _line_of_keys(text: str, *keys: str) -> int | None:
    at = 0
    for key in keys:
        if not (match := re.compile(rf'"{re.escape(key)}"\s*:').search(text, at)):
            return None
        at = match.start()
    return text.count("\n", 0, at) + 1


# Give a lock to the reader of its format.


_HOW_TO_HASH: dict[LockFormat, str] = {
    "requirements": "`uv pip compile --generate-hashes` or `pip-compile --generate-hashes`",
    "pylock": "`pip lock` or `uv export --format pylock.toml`",
    "uv": "`uv lock`, from an index that gives sha256 hashes",
    "poetry": "`poetry lock`",
    "pdm": "`pdm lock`",
    "pipfile": "`pipenv lock`",
}


def read(location: str) -> Lock:
    files = LockReader()
    name: LockFormat
    with located(location):
        text = files.text(location)
        syntax = syntax_of(text)
        if syntax == "toml":
            name, packages = _read_toml(text, location)
        elif syntax == "json":
            name, packages = "pipfile", _read_pipfile(text, location)
        else:
            name, packages = "requirements", requirements.read(text, location, files)
    if not any(package.hashes for package in packages):
        raise UsageError(
            f"the lock {location} has no strong hash of any wheel, so it proves nothing; "
            f"make a hashed lock with {_HOW_TO_HASH[name]}"
        )
    # A package that is in several groups, or has extras, is written once for each.
    return Lock(location, name, tuple(dict.fromkeys(packages)))
