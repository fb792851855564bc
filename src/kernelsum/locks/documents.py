"""Choose the reader for a lock, and read the locks that are TOML or JSON documents.

Those are pylock.toml, uv.lock, poetry.lock, pdm.lock and Pipfile.lock.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kernelsum.errors import UsageError
from kernelsum.formats.json_document import ObjectWithRepeats, load_json, value_at
from kernelsum.formats.text import load_toml
from kernelsum.locks import entries, requirements
from kernelsum.locks.model import Indexes, Lock, LockedFile, LockedPackage, SourceKind, is_sdist, syntax_of
from kernelsum.locks.reading import LockReader, Table, Unreadable, field, list_field, located, quoted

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
# The source that each `type` in Poetry's [package.source] stands for. The other types are files and indexes.
_POETRY_SOURCES: dict[str, SourceKind] = {"git": "repository", "directory": "folder"}
# The `kernels` library's lock is JSON that names repositories of the Hub.
_KERNELS_LOCK = re.compile(r'\s*[\[{].*"repo[-_]id"\s*:\s*"', re.S)


def read(location: str) -> Lock:
    """Read a lock of any format. Raise UsageError if it cannot be read, or has no strong hash."""
    reader = LockReader()
    lock_format: _LockFormat
    with located(location):
        text = reader.read_text(location)
        if _KERNELS_LOCK.match(text):
            raise Unreadable(
                "it is a kernels.lock, which locks commits on the Hub and no wheels; "
                "verify the downloaded kernel with --repository, --key or --pin instead"
            )
        syntax = syntax_of(text)
        if syntax == "toml":
            lock_format, lock = _read_toml(text, location)
        elif syntax == "json":
            lock_format = "pipfile"
            lock = _read_pipfile(text, location)
        else:
            lock_format = "requirements"
            lock = requirements.read(text, location, reader)
    if not any(package.hashes for package in lock.packages):
        raise UsageError(
            f"the lock {location} has no strong hash of any wheel, so it proves nothing; "
            f"make a hashed lock with {_HOW_TO_HASH[lock_format]}"
        )
    if lock_format in ("poetry", "pdm"):
        # These tools install the project whose pyproject.toml lies beside the lock, and do not list it.
        project = entries.read_project(os.path.dirname(location), reader)
        if project:
            lock = lock.with_package(project)
    return lock.without_repeats()


def _read_toml(text: str, location: str) -> tuple[_LockFormat, Lock]:
    """Return the format of a TOML lock, and what the lock says."""
    try:
        document = load_toml(text)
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
    default_groups = frozenset(list_field(document, "default-groups", str))
    return lock_format, Lock(location, tuple(packages), default_groups=default_groups)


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
    source: SourceKind | None = None
    if "directory" in table:
        source = "folder"
    elif "vcs" in table:
        source = "repository"
    elif "sdist" in table:
        source = "sdist"
    return entries.make_package(
        field(table, "name", str),
        field(table, "version", str),
        files,
        source=source,
        sdist=_read_pylock_file(field(table, "sdist", dict)),
        is_required=True,
        marker=field(table, "marker", str).strip(),
        index_url=field(table, "index", str),
    )


def _read_pylock_file(table: Table) -> LockedFile:
    name = entries.file_name(_first_field(table, "name", "path", "url"))
    hash_table = field(table, "hashes", dict)
    written_hashes = ((algorithm, field(hash_table, algorithm, str)) for algorithm in hash_table)
    return LockedFile(name, entries.strong_hashes(written_hashes), _first_field(table, "path", "url"))


def _read_uv_package(table: Table) -> LockedPackage:
    source_table = field(table, "source", dict)
    # The package may come from one file, which the wheel's own table then only names.
    archive = _first_field(source_table, "url", "path")
    source: SourceKind | None = None
    if "editable" in source_table or "directory" in source_table:
        source = "folder"
    elif "git" in source_table:
        source = "repository"
    elif "sdist" in table or is_sdist(entries.file_name(archive)):
        source = "sdist"

    # A registry on the disk is a folder, and its wheels have paths from there.
    registry = field(source_table, "registry", str)
    is_remote = "://" in registry
    files = []
    for wheel in list_field(table, "wheels", dict):
        location = field(wheel, "url", str) or archive
        if "path" in wheel and not is_remote:
            location = os.path.join(registry, field(wheel, "path", str))
        files.append(_read_file(wheel, location))
    return entries.make_package(
        field(table, "name", str),
        field(table, "version", str),
        files,
        source=source,
        sdist=_read_file(field(table, "sdist", dict)),
        index_url=registry if is_remote else "",
    )


class _Origin(NamedTuple):
    """Where a package comes from, if not from the usual index. At most one field is set."""

    source: SourceKind | None = None
    # The URL or path of the package's only file.
    archive: str = ""
    index_url: str = ""


def _read_poetry_origin(table: Table) -> _Origin:
    source_table = field(table, "source", dict)
    source_type, url = field(source_table, "type", str), field(source_table, "url", str)
    if source_type == "legacy":
        return _Origin(index_url=url)
    if source_type in ("file", "url"):
        return _Origin(archive=url)
    return _Origin(source=_POETRY_SOURCES.get(source_type))


def _read_origin(table: Table) -> _Origin:
    """Read where a package comes from, as PDM and Pipenv write it."""
    if any(key in table for key in _VERSION_CONTROL_KEYS):
        return _Origin(source="repository")
    location = _first_field(table, "file", "url", "path")
    if entries.is_folder(location):
        return _Origin(source="folder")
    return _Origin(archive=location)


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
        origin = _read_poetry_origin(table) if "source" in table else _read_origin(table)
        files = [_read_file(file_table, origin.archive) for file_table in file_tables]
        files += self._files_listed_by_name(name, version)
        if origin.archive and not files:
            files.append(LockedFile(entries.file_name(origin.archive), (), origin.archive))
        return entries.make_package(name, version, files, source=origin.source, index_url=origin.index_url)

    def _files_listed_by_name(self, name: str, version: str) -> list[LockedFile]:
        """Return a version's files from the list that an old Poetry lock keeps for all versions of a name."""
        files = [_read_file(file_table) for file_table in self._file_lists.get((name, ""), [])]
        if self._entry_counts[name] <= 1:
            return files
        identity = (name, entries.normal_version(version))
        return [file for file in files if entries.wheel_identity(file.name) == identity]


def _read_file(table: Table, location: str = "") -> LockedFile:
    """Read a file as uv, Poetry and PDM write it. `location` is for a file that has no URL of its own."""
    name = entries.file_name(_first_field(table, "filename", "file", "path", "url"))
    hashes = entries.prefixed_hashes([field(table, "hash", str)])
    return LockedFile(name, hashes, field(table, "url", str) or location)


def _first_field(table: Table, *keys: str) -> str:
    """Return the value of the first of these keys that has one, or else an empty string."""
    for key in keys:
        value = field(table, key, str)
        if value:
            return value
    return ""


def _line_of_package(text: str, index: int, package_count: int) -> int | None:
    """Return the line on which a package starts, or None unless each package has a header of its own."""
    header_offsets = [match.start() for match in _PACKAGE_HEADER.finditer(text)]
    if len(header_offsets) != package_count:
        return None
    return text.count("\n", 0, header_offsets[index]) + 1


def _read_pipfile(text: str, location: str) -> Lock:
    """Read Pipenv's Pipfile.lock."""
    try:
        document = load_json(text, on_repeat=_refuse_repeated_key)
    except ValueError as error:
        raise Unreadable(f"it is not valid JSON: {error}") from None
    spec = field(document, "_meta", dict).get("pipfile-spec")
    if spec is None:
        raise Unreadable("it is JSON but no Pipfile.lock, which has pipfile-spec in _meta")
    if str(spec) != _PIPFILE_SPEC:
        raise Unreadable(f"its pipfile-spec is {quoted(str(spec))}, and only {_PIPFILE_SPEC} is supported")
    index_urls = {}
    for index in list_field(document["_meta"], "sources", dict):
        index_urls[field(index, "name", str)] = field(index, "url", str)
    # Besides `default` and `develop`, a project may name any category.
    categories = [key for key in document if key != "_meta"]
    packages = []
    for category in categories:
        tables = field(document, category, dict)
        for name in tables:
            with located(location, partial(_line_of_keys, text, category, name)):
                packages.append(_read_pipfile_package(name, field(tables, name, dict), index_urls))
    # Pipenv takes a package that names no index from the first one.
    return Lock(location, tuple(packages), Indexes(index_url=next(iter(index_urls.values()), "")))


def _refuse_repeated_key(repeat: ObjectWithRepeats) -> NoReturn:
    key = repeat.repeated_keys()[0]
    raise Unreadable(f"the key {quoted(key)} is repeated, as after a bad merge; run `pipenv lock`")


def _read_pipfile_package(name_and_extras: str, table: Table, index_urls: dict[str, str]) -> LockedPackage:
    origin = _read_origin(table)
    hashes = entries.prefixed_hashes(list_field(table, "hashes", str))
    hashes += entries.fragment_hashes(origin.archive)
    files = []
    # Pipenv has been seen to give a checkout the hashes of the index's release of the same name.
    if origin.source is None:
        files.append(LockedFile(entries.file_name(origin.archive), hashes, origin.archive))
    return entries.make_package(
        name_and_extras.partition("[")[0],
        _read_pipfile_version(table),
        files,
        source=origin.source,
        index_url=index_urls.get(field(table, "index", str), ""),
    )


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
