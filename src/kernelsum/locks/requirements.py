"""Read pip's requirements files: their requirements, URLs, paths and options, and the files they include."""

import optparse
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple, NoReturn

from packaging.markers import Marker
from packaging.requirements import Requirement

from kernelsum.locks import entries
from kernelsum.locks.model import Hash, Indexes, Lock, LockedFile, LockedPackage, is_sdist, local_path
from kernelsum.locks.reading import LockReader, Unreadable, located, quoted

_DEEPEST_INCLUDE = 50

# These options say how to choose or build a package, which matters neither to a check nor to a download.
_IGNORED_OPTIONS_WITH_VALUE = (
    "--no-binary --only-binary --use-feature --all-releases --only-final -C --config-settings "
    "--global-option --install-option"
)
_IGNORED_FLAGS = "--prefer-binary --require-hashes --no-require-hashes --pre"

_COMMENT = re.compile(r"(?:^|\s)#.*")
_EDITABLE_OPTION = re.compile(r"(?:--editable[\s=]|-e)\s*")
_OPTION_START = re.compile(r"(?:^|\s)--?[A-Za-z]")
# The `NAME[EXTRAS] @` before a URL.
_NAME_BEFORE_URL = re.compile(r"[\w.-]+\s*(?:\[[^\]]*\]\s*)?@")
_URL_OR_PATH = re.compile(r"[./~]|\$\{\w+\}[/\\]|[A-Za-z][\w+.-]*:[/\\.]|[\w.-]+[/\\]\S*$")
_VERSION_CONTROL_URL = re.compile(r"(?:git|hg|svn|bzr)[+:]", re.I)
_EXTRAS = re.compile(r"\[[\w\s,.-]*\]$")
_VARIABLE = re.compile(r"\$\{\w+\}")


class _Folder(NamedTuple):
    """A requirement that is only a project's folder, as in `-e .`."""

    location: str


class _Line(NamedTuple):
    """What one logical line says."""

    wanted: LockedPackage | _Folder | None
    indexes: Indexes
    # The files that the line includes with -r, and with -c.
    requirement_files: Sequence[str]
    constraint_files: Sequence[str]


class _Source(NamedTuple):
    """What a requirement asks for. A field is empty if the requirement does not give it."""

    name: str = ""
    version: str = ""
    # A URL or a path.
    location: str = ""


class _OptionParser(optparse.OptionParser):
    """A parser of pip's options. pip uses optparse too, so abbreviations and `-rFILE` mean the same."""

    def error(self, msg: str) -> NoReturn:
        raise Unreadable(f"its options are not pip's: {quoted(msg)}")


def read(text: str, location: str, reader: LockReader) -> Lock:
    """Read a requirements file and the files that it includes."""
    walker = _IncludeWalker(reader)
    packages = tuple(walker.read_packages(text, [location], is_constraint=False))
    return Lock(location, packages, walker.indexes, unnamed_folders=tuple(walker.unnamed_folders))


class _IncludeWalker:
    """A walk through a requirements file and all that it includes.

    In its methods, `chain` is the locations of the files that include the current file, and then its own.
    """

    def __init__(self, reader: LockReader) -> None:
        self._reader = reader
        # A file is read at most twice: once for requirements, and once for constraints.
        self._visited: set[tuple[str, bool]] = set()
        self.indexes = Indexes()
        self.unnamed_folders: list[str] = []

    def read_packages(self, text: str, chain: list[str], *, is_constraint: bool) -> Iterator[LockedPackage]:
        """Yield the entries of one file, with those of each included file in its place."""
        for number, line_text in _logical_lines(text):
            with located(chain[-1], number):
                line = _parse_line(line_text)
                self.indexes = self.indexes.followed_by(line.indexes)
                if isinstance(line.wanted, _Folder):
                    yield from self._read_folder(line.wanted, chain)
                elif line.wanted:
                    yield line.wanted.as_constraint() if is_constraint else line.wanted
                for name in line.requirement_files:
                    yield from self._include(name, chain, is_constraint=is_constraint)
                for name in line.constraint_files:
                    yield from self._include(name, chain, is_constraint=True)

    def _read_folder(self, folder: _Folder, chain: list[str]) -> Iterator[LockedPackage]:
        """Yield the entry of a folder whose project names itself, or else remember the folder."""
        path = os.path.join(os.path.dirname(chain[0]), local_path(folder.location))
        project = entries.read_project(path, self._reader)
        if project:
            yield project
        else:
            self.unnamed_folders.append(os.path.realpath(path))

    def _include(self, name: str, chain: list[str], *, is_constraint: bool) -> Iterator[LockedPackage]:
        location = _locate_included_file(name, chain)
        visit = (os.path.realpath(location), is_constraint)
        if visit in self._visited:
            return
        self._visited.add(visit)
        with located(location):
            text = self._reader.read_text(location)
        yield from self.read_packages(text, [*chain, location], is_constraint=is_constraint)


def _locate_included_file(name: str, chain: list[str]) -> str:
    """Return the location of a file that the last file of `chain` includes, or raise Unreadable."""
    if "://" in name:
        raise Unreadable(f"it includes the URL {quoted(name)}; download that file and include its path")
    _refuse_variables(name)
    location = os.path.join(os.path.dirname(chain[-1]), name.replace("\\", "/"))
    # Only a regular file will do, since opening a pipe would wait for ever.
    if not os.path.isfile(location):
        raise Unreadable(f"it includes {quoted(name)}, and there is no such file beside it")
    if os.path.realpath(location) in map(os.path.realpath, chain):
        raise Unreadable(f"it includes {quoted(name)}, which makes a loop")
    if len(chain) > _DEEPEST_INCLUDE:
        raise Unreadable(f"its includes are more than {_DEEPEST_INCLUDE} deep")
    return location


def _refuse_variables(text: str) -> None:
    """Raise Unreadable for `${NAME}`. It is never expanded, so that a lock means the same everywhere."""
    variable = _VARIABLE.search(text)
    if variable:
        raise Unreadable(f"what is locked depends on the variable {quoted(variable[0])}; write its value")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Join continued lines and drop comments. Yield each result with the number of its first line."""
    parts: list[str] = []
    # The added empty line ends a last line that ends with a backslash.
    for number, physical_line in enumerate([*text.splitlines(), ""], 1):
        line = _COMMENT.sub("", physical_line).rstrip()
        parts.append(line.removesuffix("\\"))
        if line.endswith("\\"):
            continue
        logical_line = "".join(parts).strip()
        if logical_line:
            yield number + 1 - len(parts), logical_line
        parts.clear()


def _parse_line(line: str) -> _Line:
    """Parse a logical line, which has a requirement, or options, or a requirement and then options."""
    editable = _EDITABLE_OPTION.match(line)
    if editable:
        line = line[editable.end() :]
    first_option = _OPTION_START.search(line)
    options_start = first_option.start() if first_option else len(line)
    requirement = line[:options_start].strip()
    options, stray_words = _option_parser().parse_args(_split_words(line[options_start:]))
    # pip passes over both of these mistakes, and what they hold is then silently not locked.
    if stray_words:
        raise Unreadable(
            f"{quoted(stray_words[0])} follows the options; is a backslash or a space out of place?"
        )
    if options.hash and not requirement:
        raise Unreadable("--hash has no requirement before it; end the line above with a backslash")
    wanted = None
    if requirement:
        hashes = entries.prefixed_hashes(options.hash or ())
        wanted = _parse_requirement(requirement, hashes, is_editable=editable is not None)
    indexes = Indexes(
        index_url=options.index_url or "",
        extra_index_urls=tuple(options.extra_index_url or ()),
        find_links=tuple(options.find_links or ()),
        trusted_hosts=tuple(options.trusted_host or ()),
        no_index=bool(options.no_index),
    )
    return _Line(wanted, indexes, options.requirement or (), options.constraint or ())


@cache
def _option_parser() -> _OptionParser:
    parser = _OptionParser(add_help_option=False)
    parser.add_option("--hash", action="append")
    parser.add_option("-r", "--requirement", action="append")
    parser.add_option("-c", "--constraint", action="append")
    parser.add_option("-i", "--index-url", "--pypi-url")
    parser.add_option("--extra-index-url", action="append")
    parser.add_option("-f", "--find-links", action="append")
    parser.add_option("--trusted-host", action="append")
    parser.add_option("--no-index", action="store_true")
    parser.add_option(*_IGNORED_OPTIONS_WITH_VALUE.split(), dest="ignored")
    parser.add_option(*_IGNORED_FLAGS.split(), dest="ignored", action="store_true")
    return parser


def _split_words(text: str) -> list[str]:
    """Split options as a shell would, but keep backslashes, which Windows paths hold."""
    # shlex is slow, and most of a lock is hashes, which need no quotes.
    if '"' not in text and "'" not in text:
        return text.split()
    try:
        return shlex.split(text.replace("\\", "\\\\"))
    except ValueError:
        raise Unreadable("a quotation mark is not closed") from None


def _parse_requirement(
    text: str, hashes: tuple[Hash, ...], *, is_editable: bool
) -> LockedPackage | _Folder | None:
    """Return a requirement's entry, or its folder if it names no package, or None if it locks nothing."""
    wanted, marker = _split_marker(text)
    try:
        if marker is not None:
            # The marker is only checked here. It is evaluated later, for the platform of the target.
            Marker(marker)
        source = _parse_source(wanted)
    except ValueError, SyntaxError, RecursionError:
        _refuse_variables(text)
        raise Unreadable(f"{quoted(text)} is not a requirement, a URL or a path") from None
    hashes += entries.fragment_hashes(source.location)
    file = LockedFile(entries.file_name(source.location), hashes, source.location)
    make_entry = partial(entries.make_package, is_required=True, marker=marker or "")

    # A checkout or a folder is built on the spot, so no hash can be that of its wheel.
    if is_editable or entries.is_folder(source.location):
        if not source.name:
            return _Folder(source.location)
        return make_entry(source.name, source.version, [], source="folder")
    if _VERSION_CONTROL_URL.match(source.location):
        if not source.name:
            return None
        return make_entry(source.name, source.version, [], source="repository")
    name = _package_name(source.name, file.name)
    if name:
        return make_entry(name, source.version, [file])
    if file.hashes and not is_sdist(file.name):
        raise Unreadable(f"{quoted(wanted)} has a hash but names no package; write it as NAME @ URL")
    return None


def _split_marker(text: str) -> tuple[str, str | None]:
    """Split a requirement into what it asks for and its environment marker, if it has one."""
    # A URL may hold a semicolon, so there a marker needs a space beside its own.
    separator = r"\s;|;\s" if "://" in text else ";"
    parts = re.split(separator, text, maxsplit=1)
    wanted = parts[0].strip().strip("\"'")
    if len(parts) == 1:
        return wanted, None
    return wanted, parts[1].strip()


def _parse_source(text: str) -> _Source:
    """Parse `NAME @ URL`, a URL or path alone, or a name with versions. Raise ValueError for other text."""
    name_before_url = _NAME_BEFORE_URL.match(text)
    if name_before_url:
        # packaging is given only the name: it refuses a path with a space, which uv and Poetry write.
        location = text[name_before_url.end() :].strip()
        if not location:
            raise ValueError(text)
        return _Source(name=Requirement(name_before_url[0].removesuffix("@")).name, location=location)
    location = _EXTRAS.sub("", text)
    if _URL_OR_PATH.match(text) or location.lower().endswith(".whl") or is_sdist(location):
        egg = entries.fragment_values(location).get("egg")
        name = Requirement(egg).name if egg else ""
        return _Source(name=name, location=location)
    requirement = Requirement(text)
    return _Source(name=requirement.name, version=entries.pinned_version(requirement.specifier))


def _package_name(written_name: str, file_name: str) -> str:
    """Return the package in a wheel's file name, else the written name. Raise Unreadable if they differ."""
    wheel = entries.wheel_identity(file_name)
    if wheel is None:
        return written_name
    if written_name and entries.canonical_name(written_name) != wheel.name:
        raise Unreadable(f"{quoted(written_name)} points at a wheel of another package, {quoted(file_name)}")
    return wheel.name
