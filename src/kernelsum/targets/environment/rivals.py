"""Two versions of one distribution in a site, as an interrupted or forced install leaves them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from kernelsum.core import digests, shell
from kernelsum.core.findings import Finding, finding
from kernelsum.core.manifest import FileDigest
from kernelsum.core.report import Repair
from kernelsum.formats.record import canonical_name
from kernelsum.hashing.engine import Engine
from kernelsum.targets.environment.site import Distribution, Site
from kernelsum.targets.placement import PlacedManifest


def settled(
    site: Site, chosen: Sequence[Distribution], engine: Engine
) -> tuple[list[Distribution], list[Finding]]:
    """One conflict for each such name. A stale record keeps only its claims on files that it left behind."""
    by_name: dict[str, list[tuple[Distribution, PlacedManifest]]] = defaultdict(list)
    for each in chosen:
        if each.record and each.record.manifest.has_digests:
            by_name[canonical_name(each.name) if not each.is_conda else each.info].append((each, each.record))
    kept, found = {each.info: each for each in chosen}, []
    for rivals in (rivals for rivals in by_name.values() if len(rivals) > 1):
        rows = {
            each.info: [e for e in placed.files if e.algorithm in digests.STRONG] for each, placed in rivals
        }
        listed = [entry for entries in rows.values() for entry in entries]
        algorithms = tuple({str(entry.algorithm) for entry in listed})
        hashed = site.tree.measure(
            dict.fromkeys(site.tree.status(e.path for e in listed), algorithms), engine
        ).hashed
        wrong = {
            info: sum(
                e.path not in hashed or hashed[e.path].digests[str(e.algorithm)] != e.digest for e in entries
            )
            for info, entries in rows.items()
        }
        rivals.sort(key=lambda rival: _numbers(rival[0].version), reverse=True)
        rivals.sort(key=lambda rival: wrong[rival[0].info])
        (fresh, _), *others = rivals
        current = {entry.path for entry in rows[fresh.info]}
        for stale, placed in others:
            message = f"is {stale.name} {stale.version}, which is installed beside {fresh.version}"
            left = [e for e in placed.files if e.path in hashed and e.path not in current]
            if wrong[stale.info] > wrong[fresh.info]:
                message += f"; the files show that {stale.version} is the stale one"
                kept[stale.info] = stale._replace(record=placed._replace(files=left + _bare(placed, site)))
            labels = tuple(record.label for _, record in rivals)
            remedy = _removal(site, stale, [entry.path for entry in left])
            found.append(finding("conflict", stale.info, message, labels, remedy=remedy))
    return list(kept.values()), found


def _bare(placed: PlacedManifest, site: Site) -> list[FileDigest]:
    """Its rows without a digest whose files are still there."""
    rows = [entry for entry in placed.files if entry.algorithm not in digests.STRONG]
    present = site.tree.look(entry.path for entry in rows)
    return [entry for entry in rows if entry.path in present]


def _numbers(version: str | None) -> list[tuple[int, str]]:
    return [(len(number), number) for number in re.findall(r"\d+", version or "")]


def _removal(site: Site, stale: Distribution, left: Sequence[str]) -> str:
    shared = {
        e.path for each in site.all() if each.record and each.info != stale.info for e in each.record.files
    }
    own = [path for path in left if path not in shared and not path.startswith(f"{stale.info}/")]
    places = list(filter(None, map(site.tree.locate, [stale.info, *own])))
    advice = f"Remove what is left of version {stale.version}."
    return shell.sentence(
        Repair(
            advice.replace("`", "'"), shell.joined(shell.removal(place, is_folder=True) for place in places)
        )
    )
