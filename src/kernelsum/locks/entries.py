"""The names, versions, files and hashes that every format has."""

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from kernelsum.core import digests
from kernelsum.locks.model import LockedPackage
from kernelsum.locks.problems import Unreadable, quoted

Hash = tuple[str, bytes]

# What an index may serve besides wheels.
OTHER_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz", ".tar.zst", ".tar", ".zip")
_NO_WHEEL = (*OTHER_ARCHIVES, ".egg", ".exe", ".msi", ".rpm")


class File(NamedTuple):
    # Empty if the lock does not say.
    name: str
    hashes: list[Hash]


def package(name: str, version: str, files: Iterable[File], *, is_required: bool = False) -> LockedPackage:
    """An entry, less its files that are known to be no wheel. `version` may be empty."""
    kept = [file for file in files if not file.name.lower().endswith(_NO_WHEEL)]
    wheels = frozenset(file.name for file in kept if file.name.endswith(".whl"))
    if not version and len(versions := {wheel[1] for wheel in map(wheel_identity, wheels) if wheel}) == 1:
        (version,) = versions
    hashes = frozenset(each for file in kept for each in file.hashes)
    return LockedPackage(canonical_name(name), normal_version(version), hashes, is_required)


def canonical_name(name: str) -> str:
    try:
        return canonicalize_name(name.strip(), validate=True)
    except ValueError:
        raise Unreadable(
            f"{quoted(name)} is not a package name" if name else "a package has no name"
        ) from None


def normal_version(version: str) -> str | None:
    try:
        return str(Version(version))
    except ValueError:
        # Old releases have versions that packaging refuses.
        return version.strip() or None


def pinned_version(specifiers: SpecifierSet) -> str:
    """Empty for a range."""
    pins = sorted(s.version for s in specifiers if s.operator in ("==", "===") and "*" not in s.version)
    if len(set(map(normal_version, pins))) > 1:
        raise Unreadable(f"{quoted(str(specifiers))} pins more than one version")
    return pins[0] if pins else ""


def file_name(location: str) -> str:
    """The last part of a URL, or of a path on any system."""
    path = location.strip().partition("#")[0].partition("?")[0]
    return unquote(path.replace("\\", "/").rpartition("/")[2])


def wheel_identity(name: str) -> tuple[str, str] | None:
    """The package and version in a wheel's file name."""
    try:
        project, version, _, _ = parse_wheel_filename(name)
    except ValueError:
        return None
    return project, str(version)


def strong_hash(algorithm: str, text: str) -> list[Hash]:
    """Nothing for a weak or unknown algorithm, which cannot prove that a wheel is the locked one."""
    algorithm = digests.algorithm_named(algorithm)
    if algorithm not in digests.STRONG:
        return []
    size = digests.SIZES[algorithm]
    if not (raws := digests.decode_all([text.strip().lower()], size, "hex")):
        raise Unreadable(f"the {algorithm} hash {quoted(text)} is not {2 * size} hex digits")
    return [(algorithm, raws[0])]


def prefixed_hashes(texts: Iterable[str]) -> list[Hash]:
    """Hashes written as `sha256:HEX`."""
    hashes = []
    for text in filter(None, texts):
        algorithm, _, digits = text.strip().partition(":")
        if digests.algorithm_named(algorithm) not in digests.HASHERS:
            raise Unreadable(f"the hash {quoted(text)} does not start with a known algorithm, as in sha256:")
        hashes += strong_hash(algorithm, digits)
    return hashes


def fragment_hashes(url: str) -> list[Hash]:
    """The hashes in a URL's `#sha256=HEX`."""
    return [each for key, value in fragment(url).items() for each in strong_hash(key, value)]


def fragment(url: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in url.partition("#")[2].split("&"))
    return {key: value for key, _, value in pairs}
