"""What a module supplies to define a manifest format.

A new format is a module with one `ManifestFormat` value, and a line for that value in the registry in
`formats/__init__.py`. Its name also goes into `core.manifest.Format`, from which the JSON schema is made.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from kernelsum.core.manifest import FileDigest, Format, FormatRules, Manifest

# Takes a file's text and path. Returns None if the file turns out to be no manifest at all.
Parser = Callable[[str, str], Manifest | None]


class Writer(NamedTuple):
    """How a format is written."""

    # The digest algorithms that the format may hold.
    algorithms: Sequence[str]
    # Takes the sorted entries, and the text of the manifest that they replace, which may be empty.
    write: Callable[[Sequence[FileDigest], str], str]


class ManifestFormat(NamedTuple):
    """How the manifests of one format are found, read and written."""

    name: Format
    rules: FormatRules
    # The last four characters of its file names, in lower case. A format with none is never searched for.
    endings: Sequence[str]
    # Returns the folder that a manifest at a path describes, or None if the path is not named as one.
    root_of: Callable[[str], str | None]
    # Tells whether a text looks like this format, whatever the file is called.
    recognises: Callable[[str], bool]
    parse: Parser
    # None if the format is only read.
    writer: Writer | None = None
    # For a format whose manifest lies below its root, as RECORD does. Takes the names in a folder, and
    # returns the paths at which a manifest of that folder could lie.
    top_paths: Callable[[Collection[str]], list[str]] | None = None
    # Whether a manifest that the user names may belong to an installation, which has rules of its own.
    may_be_installed: bool = False
    # Whether to name the manifest is to name the folder above its own, with whatever that folder holds.
    stands_for_folder: bool = False


class Candidate(NamedTuple):
    """A file that is named like a manifest, and the folder that it would describe."""

    path: str
    format: Format
    root: str
