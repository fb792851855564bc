"""Load one manifest whole, and write it in another format."""

from contextlib import closing

from kernelsum import formats
from kernelsum.core import lookalikes
from kernelsum.core.manifest import Format
from kernelsum.errors import ManifestError
from kernelsum.formats import record
from kernelsum.formats.listing import Listing
from kernelsum.targets import manifest_file
from kernelsum.targets.source import Source


def require_whole(source: Source, where: str) -> None:
    """Refuse a manifest of which some part would be lost."""
    if source.failure:
        raise ManifestError(f"{where} {source.failure.message}")
    if source.listing.problems:
        lookalike = lookalikes.recognise(source.data)
        raise ManifestError(
            f"{where} is malformed: {lookalike[1] if lookalike else source.listing.describe_problems()}"
        )


def load(location: str) -> Listing:
    source = manifest_file.read_named(location)
    with closing(source.home):
        require_whole(source, location)
    if source.listing.lacks_digest:
        raise ManifestError(f"{location} has no digest; add one with `kernelsum create --update`")
    return source.listing


def convert(listing: Listing, name: Format) -> tuple[bytes, list[str]]:
    """The manifest in that format, and the paths that it cannot hold for want of a digest."""
    if unknown := next((entry for entry in listing.entries if entry.algorithm and not entry.digest), None):
        raise ManifestError(f"{unknown.path} has a digest of the unknown algorithm {unknown.algorithm!r}")
    if name == "record":
        return formats.write(name, listing.entries), []
    kept = [entry for entry in listing.entries if entry.digest]
    named = {entry.path for entry in kept}
    dropped = [
        entry.path
        for entry in listing.entries
        if entry.path not in named and record.root_of(entry.path) is None
    ]
    return formats.write(name, kept), dropped
