"""Make a lock's entry from the names, versions, files and hashes that every lock format has."""

import os
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from kernelsum.core import digests
from kernelsum.formats.json_document import value_at
from kernelsum.formats.text import load_toml
from kernelsum.locks.model import Hash, LockedFile, LockedPackage, SourceKind, is_local, is_sdist
from kernelsum.locks.reading import LockReader, Unreadable, quoted

# What an index may serve besides wheels and sdists.
_OLD_BINARY_SUFFIXES = (".egg", ".exe", ".msi", ".rpm")
# The keys under [tool] with which Poetry and PDM are told not to install a project itself.
_PACKAGE_SWITCHES = (("poetry", "package-mode"), ("pdm", "distribution"))


class WheelIdentity(NamedTuple):
    """The package and the version in a wheel's file name, both in normal form."""

    name: str
    version: str


def make_package(
    name: str,
    version: str,
    files: Iterable[LockedFile],
    *,
    source: SourceKind | None = None,
    sdist: LockedFile | None = None,
    is_required: bool = False,
    marker: str = "",
    index_url: str = "",
) -> LockedPackage:
    """Return an entry with the hashes of those files that may be wheels. `version` may be empty.

    `sdist` is for the formats that keep the sdist apart. Among `files`, an sdist is told by its name.
    """
    possible_wheels = []
    hashes: set[Hash] = set()
    sdist_hashes = set(sdist.hashes if sdist else ())
    for file in files:
        if is_sdist(file.name):
            source = source or "sdist"
            sdist_hashes.update(file.hashes)
        elif file.name.lower().endswith(_OLD_BINARY_SUFFIXES):
            continue
        elif file.name or file.hashes:
            possible_wheels.append(file)
            hashes.update(file.hashes)
    return LockedPackage(
        name=canonical_name(name),
        version=normal_version(version or _version_of_wheels(possible_wheels)),
        hashes=frozenset(hashes),
        is_required=is_required,
        marker=marker,
        wheels=tuple(possible_wheels),
        source=source,
        sdist_hashes=frozenset(sdist_hashes),
        index_url=index_url,
    )


def read_project(folder: str, reader: LockReader) -> LockedPackage | None:
    """Return an entry for the package that a folder's pyproject.toml names, or None if it names none.

    The entry is not required, since a project is often left out when its dependencies are installed.
    """
    location = os.path.join(folder, "pyproject.toml")
    if not os.path.isfile(location):
        return None
    try:
        document = load_toml(reader.read_text(location))
        name = value_at(document, "project", "name") or value_at(document, "tool", "poetry", "name")
        is_no_package = any(value_at(document, "tool", *keys) is False for keys in _PACKAGE_SWITCHES)
        if is_no_package or not isinstance(name, str):
            return None
        return make_package(name, "", [], source="folder")
    except Unreadable, ValueError, RecursionError:
        return None


def is_folder(location: str) -> bool:
    """Tell whether a URL or path that a lock installs from names a folder, and not an archive."""
    name = file_name(location)
    is_archive = is_sdist(name) or name.lower().endswith(".whl")
    return bool(location) and is_local(location) and not is_archive


def _version_of_wheels(files: Iterable[LockedFile]) -> str:
    """Return the version in the wheels' file names, or an empty string unless there is exactly one."""
    versions = set()
    for file in files:
        wheel = wheel_identity(file.name)
        if wheel:
            versions.add(wheel.version)
    return versions.pop() if len(versions) == 1 else ""


def canonical_name(name: str) -> str:
    """Normalise the name of a package. Raise Unreadable if it is not a valid name."""
    if not name:
        raise Unreadable("a package has no name")
    try:
        return canonicalize_name(name.strip(), validate=True)
    except ValueError:
        raise Unreadable(f"{quoted(name)} is not a package name") from None


def normal_version(version: str) -> str | None:
    """Normalise a version. Return None if it is empty."""
    try:
        return str(Version(version))
    except ValueError:
        # Old releases have versions that packaging refuses.
        return version.strip() or None


def pinned_version(specifiers: SpecifierSet) -> str:
    """Return the one version that the specifiers pin, or an empty string if they allow a range."""
    pins = [
        specifier.version
        for specifier in specifiers
        if specifier.operator in ("==", "===") and "*" not in specifier.version
    ]
    if len({normal_version(pin) for pin in pins}) > 1:
        raise Unreadable(f"{quoted(str(specifiers))} pins more than one version")
    return min(pins, default="")


def file_name(location: str) -> str:
    """Return the last part of a URL, or of a path on any system."""
    without_fragment = location.strip().partition("#")[0]
    path = without_fragment.partition("?")[0].replace("\\", "/")
    return unquote(path.rpartition("/")[2])


def wheel_identity(name: str) -> WheelIdentity | None:
    """Return the package and version in a file's name, or None if it is not a wheel's name."""
    try:
        project, version, _build, _tags = parse_wheel_filename(name)
    except ValueError:
        return None
    return WheelIdentity(project, str(version))


def strong_hashes(written_hashes: Iterable[tuple[str, str]]) -> tuple[Hash, ...]:
    """Decode pairs of an algorithm and a hex digest.

    Skip a weak or unknown algorithm, which cannot prove that a wheel is the locked one.
    """
    hashes = []
    for written_algorithm, hex_digest in written_hashes:
        algorithm = digests.normalise_algorithm(written_algorithm)
        if algorithm not in digests.STRONG:
            continue
        size = digests.SIZES[algorithm]
        decoded = digests.decode_all([hex_digest.strip().lower()], size, "hex")
        if not decoded:
            raise Unreadable(f"the {algorithm} hash {quoted(hex_digest)} is not {2 * size} hex digits")
        hashes.append((algorithm, decoded[0]))
    return tuple(hashes)


def prefixed_hashes(texts: Iterable[str]) -> tuple[Hash, ...]:
    """Return the strong hashes among texts of the form `sha256:HEX`. Skip an empty text."""
    return strong_hashes(_split_prefixed_hash(text) for text in texts if text)


def _split_prefixed_hash(text: str) -> tuple[str, str]:
    algorithm, _, hex_digest = text.strip().partition(":")
    if digests.normalise_algorithm(algorithm) not in digests.HASHERS:
        raise Unreadable(f"the hash {quoted(text)} does not start with a known algorithm, as in sha256:")
    return algorithm, hex_digest


def fragment_hashes(url: str) -> tuple[Hash, ...]:
    """Return the strong hashes in a URL's fragment, as in `#sha256=HEX`."""
    return strong_hashes(fragment_values(url).items())


def fragment_values(url: str) -> dict[str, str]:
    """Return the keys and values in a URL's fragment."""
    fragment = url.partition("#")[2]
    values = {}
    for part in fragment.split("&"):
        key, _, value = part.partition("=")
        values[key] = value
    return values
