"""Choose the reader for a lock, and read the locks that are TOML or JSON documents.

Those are pylock.toml, uv.lock, poetry.lock, pdm.lock and Pipfile.lock.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kernelsum.errors import UsageError
from kernelsum.formats.json_document import ObjectWithRepeats, load_json, value_at
from kernelsum.locks import entries, requirements
from kernelsum.locks.entries import LockedFile
from kernelsum.locks.model import Lock, LockedPackage, syntax_of
from kernelsum.locks.reading import LockReader, Table, Unreadable, field, list_field, located, quoted

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LockFormat = Literal["requirements", "pylock", "uv", "poetry", "pdm", "pipfile"]


class _VersionField(NamedTuple):
    """Where a TOML lock states the version of its format. This also tells the formats apart."""

    keys: tuple[str, ...]
    supported_majors: tuple[str, ...]


_VERSION_FIELDS: dict[_LockFormat, _VersionField] = {
    "pylock": _VersionField(("lock-version",), ("1",)),
    "uv": _VersionField(("version",), ("1",)),
    "poetry": _VersionField(("metadata", "lock-version"), ("1", "2")),
    "pdm": _VersionField(("metadata", "lock_version"), ("2", "3", "4")),
}
_HOW_TO_HASH: dict[_LockFormat, str] = {
    "requirements": "`uv pip compile --generate-hashes` or `pip-compile --generate-hashes`",
    "pylock": "`pip lock` or `uv export --format pylock.toml`",
    "uv": "`uv lock`, from an index that gives sha256 hashes",
    "poetry": "`poetry lock`",
    "pdm": "`pdm lock`",
    "pipfile": "`pipenv lock`",
}

# TOML allows a number that is too long for str().
_LARGEST_FORMAT_VERSION = 1000
_PACKAGE_HEADER = re.compile(r"^[ \t]*\[\[[ \t]*packages?[ \t]*\]\]", re.M)

_PIPFILE_SPEC = "6"
_VERSION_CONTROL_KEYS = ("git", "hg", "svn", "bzr")


def read(location: str) -> Lock:
    """Read a lock of any format. Raise UsageError if it cannot be read, or has no strong hash."""
    reader = LockReader()
    lock_format: _LockFormat
    with located(location):
        text = reader.read_text(location)
        syntax = syntax_of(text)
        if syntax == "toml":
            lock_format, packages = _read_toml(text, location)
        elif syntax == "json":
            lock_format = "pipfile"
            packages = _read_pipfile(text, location)
        else:
            lock_format = "requirements"
            packages = requirements.read(text, location, reader)
    if not any(package.hashes for package in packages):
        raise UsageError(
            f"the lock {location} has no strong hash of any wheel, so it proves nothing; "
            f"make a hashed lock with {_HOW_TO_HASH[lock_format]}"
        )
    # A package that is in several groups, or has extras, is written once for each.
    distinct_packages = tuple(dict.fromkeys(packages))
    return Lock(location, distinct_packages)


def _read_toml(text: str, location: str) -> tuple[_LockFormat, list[LockedPackage]]:
    """Return the format of a TOML lock, and its entries."""
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid TOML: {error}") from None
    lock_format = _detect_toml_format(document)
    tables = list_field(document, "packages" if lock_format == "pylock" else "package", dict)
    read_package: Callable[[Table], LockedPackage]
    if lock_format == "pylock":
        read_package = _read_pylock_package
    elif lock_format == "uv":
        read_package = _read_uv_package
    else:
        read_package = _PoetryOrPdmReader(document, tables).read_package
    packages = []
    for index, table in enumerate(tables):
        with located(location, partial(_line_of_package, text, index, len(tables))):
            packages.append(read_package(table))
    return lock_format, packages


def _detect_toml_format(document: Table) -> _LockFormat:
    """Return the one format whose version a document states. Raise Unreadable if it is not supported."""
    versions = {name: value_at(document, *place.keys) for name, place in _VERSION_FIELDS.items()}
    # Poetry 1.0 wrote no version.
    if versions["poetry"] is None and value_at(document, "metadata", "content-hash"):
        versions["poetry"] = "1"
    stated_formats = [name for name, version in versions.items() if version is not None]
    if not stated_formats:
        raise Unreadable(
            "it is TOML but no pylock.toml, uv.lock, poetry.lock or pdm.lock, or it is cut short"
        )
    if len(stated_formats) > 1:
        raise Unreadable(f"it has the marks of more than one format: {' and '.join(stated_formats)}")
    lock_format = stated_formats[0]
    _check_format_version(lock_format, versions[lock_format])
    return lock_format


def _check_format_version(lock_format: _LockFormat, version: Any) -> None:
    version_field = _VERSION_FIELDS[lock_format]
    is_small_number = isinstance(version, int | float) and version < _LARGEST_FORMAT_VERSION
    if not isinstance(version, str) and not is_small_number:
        raise Unreadable(f"its {version_field.keys[-1]} is not a version")
    major = str(version).partition(".")[0].strip()
    if major not in version_field.supported_majors:
        raise Unreadable(f"version {quoted(str(version))} of the {lock_format} format is not supported")


def _read_pylock_package(table: Table) -> LockedPackage:
    # packaging.pylock would refuse the whole lock over one wheel without a hash, as PyTorch's often are.
    file_tables = [*list_field(table, "wheels", dict), field(table, "archive", dict)]
    files = [_read_pylock_file(file_table) for file_table in file_tables]
    has_marker = bool(field(table, "marker", str).strip())
    return _make_package(table, files, is_required=not has_marker)


def _read_pylock_file(table: Table) -> LockedFile:
    name = _read_file_name(table, "name", "path", "url")
    hash_table = field(table, "hashes", dict)
    written_hashes = ((algorithm, field(hash_table, algorithm, str)) for algorithm in hash_table)
    return LockedFile(name, entries.strong_hashes(written_hashes))


def _read_uv_package(table: Table) -> LockedPackage:
    files = [_read_file(wheel) for wheel in list_field(table, "wheels", dict)]
    return _make_package(table, files)


class _PoetryOrPdmReader:
    """A reader of packages whose files are in their own table or, in older locks, in `[metadata.files]`."""

    def __init__(self, document: Table, package_tables: list[Table]) -> None:
        # The lists in [metadata.files], by name and version. Poetry's have an empty version.
        self._file_lists: dict[tuple[str, str], list[Table]] = {}
        file_lists = field(document["metadata"], "files", dict)
        for key in file_lists:
            # Poetry's key is the name. PDM's is the name, sometimes with extras, and the version.
            name_and_extras, _, version = key.partition(" ")
            name = canonicalize_name(name_and_extras.partition("[")[0])
            self._file_lists.setdefault((name, version), []).extend(list_field(file_lists, key, dict))

        self._entry_counts: Counter[str] = Counter()
        for table in package_tables:
            if isinstance(table.get("name"), str):
                self._entry_counts[canonicalize_name(table["name"])] += 1

    def read_package(self, table: Table) -> LockedPackage:
        name = entries.canonical_name(field(table, "name", str))
        version = field(table, "version", str)
        file_tables = [*list_field(table, "files", dict), *self._file_lists.get((name, version), [])]
        files_by_name = self._files_listed_by_name(name, version)
        files = [_read_file(file_table) for file_table in file_tables]
        return _make_package(table, files + files_by_name)

    def _files_listed_by_name(self, name: str, version: str) -> list[LockedFile]:
        """Return a version's files from the list that an old Poetry lock keeps for all versions of a name."""
        files = [_read_file(file_table) for file_table in self._file_lists.get((name, ""), [])]
        if self._entry_counts[name] <= 1:
            return files
        identity = (name, entries.normal_version(version))
        return [file for file in files if entries.wheel_identity(file.name) == identity]


def _make_package(table: Table, files: list[LockedFile], *, is_required: bool = False) -> LockedPackage:
    name = field(table, "name", str)
    version = field(table, "version", str)
    return entries.make_package(name, version, files, is_required=is_required)


def _read_file(table: Table) -> LockedFile:
    """Read a file as uv, Poetry and PDM write it."""
    name = _read_file_name(table, "filename", "file", "path", "url")
    return LockedFile(name, entries.prefixed_hashes([field(table, "hash", str)]))


def _read_file_name(table: Table, *keys: str) -> str:
    """Return the file name in the first of these keys that has a value, or else an empty string."""
    for key in keys:
        location = field(table, key, str)
        if location:
            return entries.file_name(location)
    return ""


def _line_of_package(text: str, index: int, package_count: int) -> int | None:
    """Return the line on which a package starts, or None unless each package has a header of its own."""
    header_offsets = [match.start() for match in _PACKAGE_HEADER.finditer(text)]
    if len(header_offsets) != package_count:
        return None
    return text.count("\n", 0, header_offsets[index]) + 1


def _read_pipfile(text: str, location: str) -> list[LockedPackage]:
    """Return the entries of Pipenv's Pipfile.lock."""
    try:
        document = load_json(text, on_repeat=_refuse_repeated_key)
    except ValueError as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None
    spec = field(document, "_meta", dict).get("pipfile-spec")
    if spec is None:
        raise Unreadable("it is JSON but no Pipfile.lock, which has pipfile-spec in _meta")
    if str(spec) != _PIPFILE_SPEC:
        raise Unreadable(f"its pipfile-spec is {quoted(str(spec))}, and only {_PIPFILE_SPEC} is supported")
    # Besides `default` and `develop`, a project may name any category.
    categories = [key for key in document if key != "_meta"]
    packages = []
    for category in categories:
        tables = field(document, category, dict)
        for name in tables:
            with located(location, partial(_line_of_keys, text, category, name)):
                packages.append(_read_pipfile_package(name, field(tables, name, dict)))
    return packages


def _refuse_repeated_key(repeat: ObjectWithRepeats) -> NoReturn:
    key = repeat.repeated_keys()[0]
    raise Unreadable(f"the key {quoted(key)} is repeated, as after a bad merge; run `pipenv lock`")


def _read_pipfile_package(name_and_extras: str, table: Table) -> LockedPackage:
    source = field(table, "file", str) or field(table, "path", str)
    hashes = entries.prefixed_hashes(list_field(table, "hashes", str)) + entries.fragment_hashes(source)
    file = LockedFile(entries.file_name(source), hashes)
    is_checkout = any(key in table for key in _VERSION_CONTROL_KEYS)
    is_editable_source = bool(table.get("editable")) and not file.name.endswith(".whl")
    # Pipenv has been seen to give a checkout the hashes of the index's release of the same name.
    files = [] if is_checkout or is_editable_source else [file]
    name = name_and_extras.partition("[")[0]
    return entries.make_package(name, _read_pipfile_version(table), files)


def _read_pipfile_version(table: Table) -> str:
    """Return the version that an entry pins, or an empty string if it pins none."""
    specifiers = field(table, "version", str).strip()
    if specifiers == "*":
        return ""
    try:
        return entries.pinned_version(SpecifierSet(specifiers))
    except ValueError:
        raise Unreadable(f"the version {quoted(specifiers)} is not of the form ==1.0") from None


def _line_of_keys(text: str, *keys: str) -> int | None:
    """Return the line of the last of these JSON keys, where each is searched for after the one before."""
    offset = 0
    for key in keys:
        match = re.compile(rf'"{re.escape(key)}"\s*:').search(text, offset)
        if match is None:
            return None
        offset = match.start()
    return text.count("\n", 0, offset) + 1
