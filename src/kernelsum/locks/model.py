"""What a lock says, whatever its format, and how to tell a lock from a manifest without parsing it."""

import re
from itertools import islice
from typing import Literal, NamedTuple

# hashlib's name for an algorithm, and a raw digest.
Hash = tuple[str, bytes]
# What a package can be built from.
SourceKind = Literal["sdist", "repository", "folder"]

_SDIST_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz", ".tar.zst", ".tar", ".zip")
_PROJECT_ROOT = re.compile(r"^[/\\]?\$\{PROJECT_ROOT\}")

# Only this much of a file is looked at to tell what it is.
_HEAD_CHARACTERS = 1 << 16
_HEAD_LINES = 20

# A line that is neither blank nor a comment.
_CONTENT_LINE = re.compile(r"(?:^|(?<=[\r\n]))[ \t]*([^\s#][^\r\n]*)")
_TOML_START = re.compile(r"""\[|["']?\w[\w.-]*["']?\s*=(?!=)""")
_TOML_LOCK_LINE = re.compile(r"\[\[ *packages? *\]\]\s*(?:#|$)|lock[-_]version *=|requires-python *=")
_PIPFILE_SPEC = re.compile(r'"pipfile-spec"\s*:\s*"?\d"?\s*[,}]')

_NAME_AND_EXTRAS = r"[A-Za-z0-9][\w.-]*\s*(?:\[[\w\s,.-]*\]\s*)?"
_REQUIREMENT_LINE = re.compile(
    # One of pip's options.
    r"-[rcefi]\s*\S|--[a-z][a-z-]+(?:[\s=]|$)"
    # A name with a version, a URL, a path or a marker.
    rf"|{_NAME_AND_EXTRAS}(?:\(?(?:[=!~<>]=|[<>])=?\s*[v\d$]|@\s*[\w+]+:|@\s*[./$]|;\s*\w+\s*(?:[=!~<>]|in\b))"
    # A URL alone.
    r"|(?:\w+\+)?(?:https?|file|ssh)://\S+$"
    # A wheel's path.
    r"|\S+\.whl(?:#\S+)?\s*(?:$|[\\;#]|--hash)"
)
# A word that is too short to be a digest, and has no dot as a file's name would.
_BARE_NAME_LINE = re.compile(r"[A-Za-z][\w-]{0,20}(?:\[[\w,-]+\])?\s*(?:#|$)")
# A line of a checksums list, or a row of a RECORD.
_MANIFEST_LINE = re.compile(r"^\\?[0-9a-fA-F]{32,}\s|,(?:\w+=[^,]*)?,\s*\d*$")


class LockedFile(NamedTuple):
    """A file that a lock allows for a package."""

    # Empty if the lock does not name the file.
    name: str
    hashes: tuple[Hash, ...]
    # A URL, or a path from the lock's folder. Empty if the file has to be looked up in an index.
    location: str = ""


class LockedPackage(NamedTuple):
    """One entry of a lock. A name may have several: for other platforms or groups, or as a constraint."""

    # In canonical form.
    name: str
    # In normal form. None if the lock gives no version, or only a range.
    version: str | None
    # The strong hashes of each file that is, or may be, a wheel.
    hashes: frozenset[Hash]
    # Whether every environment that is made from the lock, and for which the marker holds, has the package.
    is_required: bool
    marker: str
    # Each file that is, or may be, a wheel.
    wheels: tuple[LockedFile, ...]
    source: SourceKind | None
    # The strong hashes of each file that the lock names as an sdist. They vouch for no wheel.
    sdist_hashes: frozenset[Hash]
    # The index that the lock names for this package, as a URL. Empty if it names none.
    index_url: str

    def allows_version(self, version: str) -> bool:
        """Tell whether the entry allows a version. The entry `1.0` allows `1.0+cu12` too."""
        if not self.version:
            return True
        public_version = version.partition("+")[0]
        return same_version(self.version, version) or same_version(self.version, public_version)

    def as_constraint(self) -> LockedPackage:
        """Return the entry as a constraint, which applies to a package but does not ask for it."""
        return self._replace(is_required=False)


class Indexes(NamedTuple):
    """Where to look for the files of any package. The fields are named after pip's options."""

    index_url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    no_index: bool = False

    def followed_by(self, later: Indexes) -> Indexes:
        """Add options that were given later. The main index is replaced, and the other places add up."""
        return Indexes(
            later.index_url or self.index_url,
            self.extra_index_urls + later.extra_index_urls,
            self.find_links + later.find_links,
            self.trusted_hosts + later.trusted_hosts,
            self.no_index or later.no_index,
        )


class Lock(NamedTuple):
    """The entries of a lock file and of the files that it includes."""

    location: str
    packages: tuple[LockedPackage, ...]
    indexes: Indexes = Indexes()
    # The dependency groups that an installer takes unless it is told otherwise.
    default_groups: frozenset[str] = frozenset()
    # The real paths of the folders that the lock has, as in `-e .`, with no way to tell their packages.
    unnamed_folders: tuple[str, ...] = ()

    def file_hashes(self) -> set[Hash]:
        """Return the hashes of all the files that the lock has, whether wheels or sdists."""
        hashes: set[Hash] = set()
        for package in self.packages:
            hashes.update(package.hashes, package.sdist_hashes)
        return hashes

    def with_package(self, package: LockedPackage) -> Lock:
        """Return the lock with one more entry, unless the lock has an entry of that name."""
        if any(entry.name == package.name for entry in self.packages):
            return self
        return self._replace(packages=(*self.packages, package))

    def without_repeats(self) -> Lock:
        """Return the lock with each entry once. A package is often written again for each group or extra."""
        return self._replace(packages=tuple(dict.fromkeys(self.packages)))


def is_sdist(name: str) -> bool:
    """Tell whether a file is named like an archive of source code."""
    return name.lower().endswith(_SDIST_SUFFIXES)


def is_local(location: str) -> bool:
    """Tell whether a location is a path or a `file:` URL."""
    return "://" not in location or location.startswith("file:")


def local_path(location: str) -> str:
    """Return the path that a path or a `file:` URL names. PDM's name for the lock's folder becomes `.`."""
    path = location.partition("#")[0]
    if path.startswith("file:"):
        # urllib.request takes a while to import, and few locks have such a URL.
        from urllib.request import url2pathname

        path = url2pathname(re.sub(r"^file:(?://[^/]*)?", "", path))
    return _PROJECT_ROOT.sub(".", path)


def same_version(first: str, second: str) -> bool:
    """Tell whether two versions are equal: 1.0 is 1.0.0, but 2.1.0+cu128 is not 2.1.0.

    Versions that are not valid are compared as text.
    """
    from packaging.version import Version

    try:
        return Version(first) == Version(second)
    except ValueError:
        return first == second


def syntax_of(text: str) -> Literal["json", "toml", "requirements"]:
    """Tell the syntax of a lock from its first line that is neither blank nor a comment."""
    match = _CONTENT_LINE.search(text)
    first_line = match[1] if match else ""
    if first_line.startswith("{"):
        return "json"
    if _TOML_START.match(first_line):
        return "toml"
    return "requirements"


def is_lock(text: str) -> bool:
    """Tell whether a file that was given as a manifest is a lock or a requirements file, hashed or not."""
    head = text[:_HEAD_CHARACTERS]
    syntax = syntax_of(head)
    if syntax == "json":
        return '"_meta"' in text and _PIPFILE_SPEC.search(text) is not None
    lines = [match[1].rstrip() for match in islice(_CONTENT_LINE.finditer(head), _HEAD_LINES)]
    # A manifest may list a file that is named like a requirement, so one manifest line rules a lock out.
    if any(_MANIFEST_LINE.search(line) for line in lines):
        return False
    if syntax == "toml":
        return any(_TOML_LOCK_LINE.match(line) for line in lines)
    if any(_REQUIREMENT_LINE.match(line) for line in lines):
        return True
    return len(lines) > 1 and all(_BARE_NAME_LINE.match(line) for line in lines)
