"""Decide which digests to compute. No I/O."""

from collections.abc import Container, Iterable, Sequence

from kernelsum.core import paths
from kernelsum.core.findings import Finding, finding
from kernelsum.core.manifest import FileDigest
from kernelsum.targets.source import Source

# For each listed path, its algorithms: one pass over a file feeds them all.
Plan = dict[str, tuple[str, ...]]


def plan(sources: Iterable[Source]) -> Plan:
    wanted: Plan = {}
    alone: dict[str | None, tuple[str, ...]] = {None: ()}
    for source in sources:
        for path, algorithm, digest, _, _ in source.claims:
            needed = algorithm if digest else None
            single = alone.get(needed)
            if single is None:
                single = alone[needed] = (str(needed),)
            planned = wanted.setdefault(path, single)
            if planned is not single and needed and needed not in planned:
                wanted[path] = planned + single
    return wanted


def trim_stray_spaces(
    sources: Sequence[Source], absent: Container[str], unlisted: Container[str]
) -> list[Finding]:
    """Drop spaces around a listed name, where the name without them exists and is not listed itself.

    A parser cannot do this, because a file's name may really start or end with a space.
    """
    found = []
    # JSON quotes its names, so their spaces are never stray.
    for source in (source for source in sources if source.listing.format in ("checksums", "record")):
        for index, claim in enumerate(source.claims):
            if claim.path in absent:
                trimmed = paths.join(source.root, paths.relative(claim.path, source.root).strip(" \t"))
                if trimmed in unlisted:
                    source.claims[index] = FileDigest(trimmed, *claim[1:])
                    found.append(
                        finding("nonstandard", source.path, "has spaces around a name", (source.path,))
                    )
    return found
