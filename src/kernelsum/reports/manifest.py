"""One manifest, for a person or as JSON."""

from collections.abc import Iterator

from kernelsum.core.manifest import Manifest
from kernelsum.reports.json import json_text
from kernelsum.reports.wording import Line, count, printable

_DETAILS = ("name", "version", "backend", "commit")


def as_json(manifest: Manifest) -> str:
    files = [
        {"path": path, "algorithm": algorithm, "digest": digest.hex() if digest else None, "size": size}
        for path, algorithm, digest, size, _ in manifest.files
    ]
    details = {name: getattr(manifest.provenance, name) for name in _DETAILS}
    return json_text(
        {"format": manifest.format, **details, "dirty": manifest.provenance.is_dirty, "files": files}
    )


def as_text(manifest: Manifest) -> Iterator[Line]:
    spelt = [entry.spell(entry.digest) or "no digest" for entry in manifest.files]
    width = max(map(len, spelt), default=0)
    for digest, entry in zip(spelt, manifest.files, strict=True):
        yield [(f"{digest:{width}}  ", "dim"), (printable(entry.path), "")]
    algorithms = sorted({entry.algorithm for entry in manifest.files if entry.algorithm})
    details = [f"{name} {value}" for name in _DETAILS if (value := getattr(manifest.provenance, name))]
    facts = [
        count(len(manifest.files), "file"),
        *algorithms,
        *details,
        *(["dirty"] if manifest.provenance.is_dirty else []),
    ]
    yield []
    yield [(manifest.format, "bold"), (printable(f": {', '.join(facts)}"), "")]
