"""One line of a requirements file: a requirement, a URL or a path, and pip's options."""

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
from kernelsum.locks.entries import LockReader, Unreadable, located, quoted
from kernelsum.locks.model import LockedPackage

# Options that say where and how to get a package, and not which bytes are right.
_IGNORED_WITH_VALUE = (
    "-i --index-url --pypi-url --extra-index-url -f --find-links --trusted-host --no-binary --only-binary "
    "--use-feature --all-releases --only-final -C --config-settings --global-option --install-option"
)
_IGNORED_FLAGS = "--no-index --prefer-binary --require-hashes --no-require-hashes --pre"

_EDITABLE = re.compile(r"(?:--editable[\s=]|-e)\s*")
_FIRST_OPTION = re.compile(r"(?:^|\s)--?[A-Za-z]")
_NAMED_URL = re.compile(r"[\w.-]+\s*(?:\[[^\]]*\]\s*)?@")
_LOCATION = re.compile(r"[./~]|\$\{\w+\}[/\\]|[A-Za-z][\w+.-]*:[/\\.]|[\w.-]+[/\\]\S*$")
_VERSION_CONTROL = re.compile(r"(?:git|hg|svn|bzr)[+:]", re.I)
_EXTRAS = re.compile(r"\[[\w\s,.-]*\]$")
_VARIABLE = re.compile(r"\$\{\w+\}")


class Line(NamedTuple):
    package: LockedPackage | None
    # The files that it includes with -r and with -c.
    requirements: Sequence[str]
    constraints: Sequence[str]


class _Options(optparse.OptionParser):
    """pip reads these lines with optparse too, so abbreviations and `-rFILE` mean the same."""

    def error(self, msg: str) -> NoReturn:
        raise Unreadable(f"its options are not pip's: {quoted(msg)}")


def parse_line(line: str) -> Line:
    editable = _EDITABLE.match(line)
    line = line[editable.end() :] if editable else line
    at = match.start() if (match := _FIRST_OPTION.search(line)) else len(line)
    text = line[:at].strip()
    options, strays = _parser().parse_args(_words(line[at:]))
    # pip passes over both of these, and what they hold is then silently not locked.
    if strays:
        raise Unreadable(f"{quoted(strays[0])} follows the options; is a backslash or a space out of place?")
    if options.hash and not text:
        raise Unreadable("--hash has no requirement before it; end the line above with a backslash")
    hashes = entries.prefixed_hashes(options.hash or ())
    package = _package(text, hashes, is_editable=bool(editable)) if text else None
    return Line(package, options.requirement or (), options.constraint or ())


def refuse_variables(text: str) -> None:
    """They are never expanded, so that a lock means the same on every machine."""
    if variable := _VARIABLE.search(text):
        raise Unreadable(f"what is locked depends on the variable {quoted(variable[0])}; write its value")


@cache
def _parser() -> _Options:
    parser = _Options(add_help_option=False)
    for names in (["--hash"], ["-r", "--requirement"], ["-c", "--constraint"]):
        parser.add_option(*names, action="append")
    parser.add_option(*_IGNORED_WITH_VALUE.split(), dest="ignored")
    parser.add_option(*_IGNORED_FLAGS.split(), dest="ignored", action="store_true")
    return parser


def _words(text: str) -> list[str]:
    # shlex is slow, and most of a lock is hashes.
    if '"' not in text and "'" not in text:
        return text.split()
    try:
        return shlex.split(text.replace("\\", "\\\\"))
    except ValueError:
        raise Unreadable("a quotation mark is not closed") from None


def _package(text: str, hashes: list[entries.Hash], *, is_editable: bool) -> LockedPackage | None:
    # A URL may hold a semicolon, so there a marker needs a space beside it.
    target, *marker = re.split(r"\s;|;\s" if "://" in text else ";", text, maxsplit=1)
    target = target.strip().strip("\"'")
    try:
        is_required = not (marker and Marker(marker[0].strip()))
        name, version, location = _identify(target)
    except (ValueError, SyntaxError, RecursionError):
        refuse_variables(text)
        raise Unreadable(f"{quoted(text)} is not a requirement, a URL or a path") from None
    file = entries.LockedFile(entries.file_name(location), hashes + entries.fragment_hashes(location))
    files = [] if is_editable or _VERSION_CONTROL.match(location) else [file]
    if files and (wheel := entries.wheel_identity(file.name)):
        if name and entries.canonical_name(name) != wheel[0]:
            raise Unreadable(f"{quoted(name)} points at a wheel of another package, {quoted(file.name)}")
        name = wheel[0]
    if name:
        return entries.package(name, version, files, is_required=is_required)
    if files and file.hashes and not file.name.lower().endswith(entries.OTHER_ARCHIVES):
        raise Unreadable(f"{quoted(target)} has a hash but names no package; write it as NAME @ URL")
    return None


def _identify(target: str) -> tuple[str, str, str]:
    """The name, the version, and the URL or path. Each may be empty. Raises ValueError."""
    if named := _NAMED_URL.match(target):
        # packaging refuses a path with a space, which uv and Poetry write.
        if not (location := target[named.end() :].strip()):
            raise ValueError(target)
        return Requirement(named[0][:-1]).name, "", location
    location = _EXTRAS.sub("", target)
    if _LOCATION.match(target) or location.lower().endswith((".whl", *entries.OTHER_ARCHIVES)):
        egg = entries.fragment(location).get("egg")
        return Requirement(egg).name if egg else "", "", location
    requirement = Requirement(target)
    return requirement.name, entries.pinned_version(requirement.specifier), ""


# Requirements files: their continued lines, and the files that they include.


_DEEPEST_INCLUDE = 50
_COMMENT = re.compile(r"(?:^|\s)#.*")


def read(text: str, location: str, files: LockReader) -> list[LockedPackage]:
    return list(_Reader(files).packages(text, [location], is_constraint=False))


class _Reader:
    def __init__(self, files: LockReader) -> None:
        self._files = files
        self._seen: set[tuple[str, bool]] = set()

    def packages(self, text: str, chain: list[str], *, is_constraint: bool) -> Iterator[LockedPackage]:
        """`chain` is the files that include this one, and last this one."""
        for number, joined in _logical_lines(text):
            with located(chain[-1], partial(int, number)):
                line = parse_line(joined)
                if line.package:
                    yield line.package._replace(is_required=line.package.is_required and not is_constraint)
                for name in line.requirements:
                    yield from self._include(name, chain, is_constraint=is_constraint)
                for name in line.constraints:
                    yield from self._include(name, chain, is_constraint=True)

    def _include(self, name: str, chain: list[str], *, is_constraint: bool) -> Iterator[LockedPackage]:
        if "://" in name:
            raise Unreadable(f"it includes the URL {quoted(name)}; download that file and include its path")
        refuse_variables(name)
        location = os.path.join(os.path.dirname(chain[-1]), name.replace("\\", "/"))
        # Opening a pipe would wait for ever.
        if not os.path.isfile(location):
            raise Unreadable(f"it includes {quoted(name)}, and there is no such file beside it")
        real = os.path.realpath(location)
        if real in map(os.path.realpath, chain):
            raise Unreadable(f"it includes {quoted(name)}, which makes a loop")
        if len(chain) > _DEEPEST_INCLUDE:
            raise Unreadable(f"its includes are more than {_DEEPEST_INCLUDE} deep")
        if (real, is_constraint) not in self._seen:
            self._seen.add((real, is_constraint))
            with located(location):
                text = self._files.text(location)
            yield from self.packages(text, [*chain, location], is_constraint=is_constraint)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines joined and without comments, each with the number of its first."""
    parts: list[str] = []
    for number, physical in enumerate([*text.splitlines(), ""], 1):
        line = _COMMENT.sub("", physical).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number + 1 - len(parts), joined
            parts.clear()
