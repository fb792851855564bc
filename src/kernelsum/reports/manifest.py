"""One manifest, for a person or as JSON."""

from collections.abc import Iterator

from kernelsum.formats.listing import Listing
from kernelsum.reports.escape import printable
from kernelsum.reports.json_text import json_text
from kernelsum.reports.lines import Line, count

_DETAILS = ("name", "version", "backend", "commit")


def as_json(listing: Listing) -> str:
    files = [
        {"path": path, "algorithm": algorithm, "digest": digest.hex() if digest else None, "size": size}
        for path, algorithm, digest, size, _ in listing.entries
    ]
    details = {name: getattr(listing, name) for name in _DETAILS}
    return json_text({"format": listing.format, **details, "dirty": listing.is_dirty, "files": files})


def as_text(listing: Listing) -> Iterator[Line]:
    spelt = [entry.spell(entry.digest) or "no digest" for entry in listing.entries]
    width = max(map(len, spelt), default=0)
    for digest, entry in zip(spelt, listing.entries, strict=True):
        yield [(f"{digest:{width}}  ", "dim"), (printable(entry.path), "")]
    algorithms = sorted({entry.algorithm for entry in listing.entries if entry.algorithm})
    details = [f"{name} {value}" for name in _DETAILS if (value := getattr(listing, name))]
    facts = [
        count(len(listing.entries), "file"),
        *algorithms,
        *details,
        *(["dirty"] if listing.is_dirty else []),
    ]
    yield []
    yield [(listing.format, "bold"), (printable(f": {', '.join(facts)}"), "")]
