"""The registry of manifest formats, and the way from bytes to a `Manifest` and back, with no I/O."""

from collections.abc import Collection, Iterable, Iterator

from kernelsum.core.manifest import FileDigest, Format, Manifest
from kernelsum.errors import LimitError, ManifestError, UsageError
from kernelsum.formats import checksums, conda, kernel_builder, record
from kernelsum.formats.definition import Candidate as Candidate
from kernelsum.formats.definition import Parser, Writer
from kernelsum.formats.text import decode_text, encode_text

# Content is tried in this order. Where manifests of two formats share a root, the earlier is the outer one.
_REGISTRY = (
    conda.INSTALLED_FORMAT,
    conda.PACKAGE_FORMAT,
    kernel_builder.FORMAT,
    record.FORMAT,
    checksums.FORMAT,
)

READERS = {definition.name: definition for definition in _REGISTRY}
WRITERS = {definition.name: definition.writer for definition in reversed(_REGISTRY) if definition.writer}
# The formats that are looked for by file name.
SEARCHED = tuple(definition.name for definition in _REGISTRY if definition.endings)

# A file with any other ending is passed over without asking each format.
_ENDINGS = frozenset[str]().union(*(definition.endings for definition in _REGISTRY))


def find(file_paths: Iterable[str]) -> Iterator[Candidate]:
    """Yield a candidate for each path that is named like a manifest."""
    plausible = [path for path in file_paths if path[-4:].lower() in _ENDINGS]
    for path in plausible:
        for name in SEARCHED:
            root = READERS[name].root_of(path)
            if root is not None:
                yield Candidate(path, name, root)


def find_nested(file_paths: Iterable[str]) -> list[Candidate]:
    """Return the candidates whose format is followed inside another package."""
    return [candidate for candidate in find(file_paths) if READERS[candidate.format].rules.may_nest]


def is_manifest_name(path: str) -> bool:
    """Tell whether a path is named like a manifest of a format that is searched for."""
    return any(find([path]))


def top_paths(names: Collection[str]) -> list[str]:
    """Return the paths in subfolders at which a manifest of the folder that holds `names` could lie."""
    possible_paths = []
    for definition in _REGISTRY:
        if definition.top_paths:
            possible_paths += definition.top_paths(names)
    return possible_paths


def detect(data: bytes, path: str) -> Format:
    """Return the format of a manifest that the user named: by its content, or else by its name."""
    text = text_or_empty(data)
    if checksums.is_baseline(text):
        return "checksums"
    for definition in _REGISTRY:
        if definition.recognises(text):
            return definition.name
    for definition in _REGISTRY:
        if definition.root_of(path) is not None:
            return definition.name
    return "checksums"


def text_or_empty(data: bytes) -> str:
    """Decode bytes, or return an empty string if they are not text."""
    try:
        return decode_text(data)
    except UnicodeDecodeError:
        return ""


def parse(data: bytes, path: str, name: Format, parser: Parser | None = None) -> Manifest | None:
    """Parse a manifest of the format `name`. Return None if the file turns out to be no manifest at all.

    A malformed manifest is returned with its `problem` set. Only one that passes a limit raises an error.
    """
    if parser is None:
        parser = READERS[name].parse
    try:
        text = decode_text(data)
        if name == "checksums" and checksums.is_baseline(text):
            from kernelsum.formats import baseline

            return baseline.parse(text)
        return parser(text, path)
    except UnicodeDecodeError as error:
        return empty_manifest(name).with_problem(f"is not valid {error.encoding} text ({error.reason})")
    except LimitError as error:
        raise LimitError(f"{path} has {error}") from None


def empty_manifest(name: Format) -> Manifest:
    """Return a manifest of this format that lists nothing."""
    return Manifest(name, READERS[name].rules)


def writer(name: str) -> Writer:
    """Return the writer of a format. Raise UsageError if the format is unknown or is only read."""
    for known_name, known_writer in WRITERS.items():
        if known_name == name:
            return known_writer
    raise UsageError(f"cannot write the format {name!r}; choose one of {', '.join(WRITERS)}")


def write(name: Format, entries: Iterable[FileDigest], previous: bytes = b"") -> bytes:
    """Return a manifest of these entries, sorted by path, that keeps the other content of `previous`."""
    ordered = sorted(entries, key=lambda entry: entry.path)
    # Only a checksums list can escape a backslash.
    if name != "checksums":
        for entry in ordered:
            if "\\" in entry.path:
                raise ManifestError(f"the {name} format reads the backslash in {entry.path!r} as a separator")
    return encode_text(writer(name).write(ordered, decode_text(previous)))
