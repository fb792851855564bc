"""The output of `kernelsum show`: one manifest, for a person or as JSON."""

from collections.abc import Iterator

from kernelsum.core.manifest import Manifest
from kernelsum.reports.json import json_text
from kernelsum.reports.wording import Line, count, printable


def as_json(manifest: Manifest) -> str:
    """Return a manifest's provenance and entries as JSON, with every digest in hex."""
    files = [
        {
            "path": entry.path,
            "algorithm": entry.algorithm,
            "digest": entry.digest.hex() if entry.digest else None,
            "size": entry.size,
        }
        for entry in manifest.files
    ]
    is_dirty = manifest.provenance.is_dirty
    return json_text({"format": manifest.format, **_details(manifest), "dirty": is_dirty, "files": files})


def as_text(manifest: Manifest) -> Iterator[Line]:
    """Yield a line for each entry, and then a summary."""
    digests = [entry.spell(entry.digest) or "no digest" for entry in manifest.files]
    width = max(map(len, digests), default=0)
    for digest, entry in zip(digests, manifest.files, strict=True):
        yield [(f"{digest:{width}}  ", "dim"), (printable(entry.path), "")]
    facts = [count(len(manifest.files), "file")]
    facts += sorted({entry.algorithm for entry in manifest.files if entry.algorithm})
    facts += [f"{name} {value}" for name, value in _details(manifest).items() if value]
    if manifest.provenance.is_dirty:
        facts.append("dirty")
    yield []
    yield [(manifest.format, "bold"), (printable(f": {', '.join(facts)}"), "")]


def _details(manifest: Manifest) -> dict[str, str | None]:
    """Return what a manifest says of its package, by the name that is shown."""
    provenance = manifest.provenance
    return {
        "name": provenance.name,
        "version": provenance.version,
        "backend": provenance.backend,
        "commit": provenance.commit,
    }
