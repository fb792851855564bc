"""Manifest formats: bytes to a `Manifest` and back, with no I/O."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, cast

from kernelsum.core.manifest import FileDigest, Format, FormatRules, Manifest
from kernelsum.errors import LimitError, ManifestError, UsageError
from kernelsum.formats import checksums, conda, kernel_builder, record
from kernelsum.formats.text import decode_text, encode_text


class Reader(Protocol):
    @property
    def ENDINGS(self) -> Sequence[str]:
        """The last four letters of its file names, in lower case. Empty if it is not searched for."""

    @property
    def RULES(self) -> FormatRules: ...

    def root_of(self, path: str) -> str | None:
        """The folder that a manifest at this path describes, if the path has this format's name."""

    def recognises(self, text: str) -> bool: ...
    def parse(self, text: str, path: str) -> Manifest | None: ...


class Writer(Protocol):
    @property
    def ALGORITHMS(self) -> Sequence[str]: ...
    def write(self, entries: Sequence[FileDigest], previous: str = "") -> str: ...


# The registry. Content is tried in this order, and where formats share a root the earlier is the outer.
READERS: dict[Format, Reader] = {
    "conda": conda,
    "conda-package": conda.PACKAGE,
    "kernel-builder": kernel_builder,
    "record": record,
    "checksums": checksums,
}
WRITERS = {
    name: cast(Writer, module) for name, module in reversed(READERS.items()) if hasattr(module, "write")
}
SEARCHED = tuple(name for name, module in READERS.items() if module.ENDINGS)
# How their names end, to pass over other files quickly.
_ENDINGS = frozenset(ending for name in SEARCHED for ending in READERS[name].ENDINGS)


class Candidate(NamedTuple):
    """A file that is named like a manifest, and the folder that it would describe."""

    path: str
    format: Format
    root: str


def find(names: Iterable[str]) -> Iterator[Candidate]:
    for path in [name for name in names if name[-4:].lower() in _ENDINGS]:
        for name in SEARCHED:
            if (root := READERS[name].root_of(path)) is not None:
                yield Candidate(path, name, root)


def find_nested(names: Iterable[str]) -> list[Candidate]:
    """Those that count inside another package."""
    return [candidate for candidate in find(names) if READERS[candidate.format].RULES.may_nest]


def text_of(data: bytes) -> str:
    """Empty for bytes that are no text."""
    try:
        return decode_text(data)
    except UnicodeDecodeError:
        return ""


def detect(data: bytes, path: str) -> Format:
    """The format of a manifest that was named explicitly: by content, else by name."""
    text = text_of(data)
    by_content = (name for name, reader in READERS.items() if reader.recognises(text))
    by_name = (name for name, reader in READERS.items() if reader.root_of(path) is not None)
    return next(by_content, None) or next(by_name, "checksums")


def parse(
    data: bytes, path: str, name: Format, parser: Callable[[str, str], Manifest] | None = None
) -> Manifest | None:
    """None if the file turns out to be no manifest at all."""
    try:
        return (parser or READERS[name].parse)(decode_text(data), path)
    except UnicodeDecodeError as error:
        return blank(name)._replace(problem=f"is not valid {error.encoding} text ({error.reason})")
    except LimitError as error:
        raise LimitError(f"{path} has {error}") from None


def blank(name: Format) -> Manifest:
    return Manifest(name, READERS[name].RULES)


def writer(name: str) -> Writer:
    for known, module in WRITERS.items():
        if known == name:
            return module
    raise UsageError(f"cannot write the format {name!r}; choose one of {', '.join(WRITERS)}")


def write(name: Format, entries: Iterable[FileDigest], previous: bytes = b"") -> bytes:
    """A manifest of these entries, sorted, that keeps the other content of `previous`."""
    ordered = sorted(entries, key=lambda entry: entry.path)
    for entry in ordered:
        if "\\" in entry.path and name != "checksums":
            raise ManifestError(f"the {name} format reads the backslash in {entry.path!r} as a separator")
    return encode_text(writer(name).write(ordered, decode_text(previous)))
