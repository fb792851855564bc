"""Write a folder's manifest, or refresh the ones that it has."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernelsum import formats
from kernelsum.authoring import atomic, drafts
from kernelsum.authoring.drafts import Draft
from kernelsum.core import digests, paths, pycache
from kernelsum.core.manifest import FileDigest, Format
from kernelsum.errors import ManifestError, TargetError, UsageError, reason
from kernelsum.hashing.engine import Engine, Hashes
from kernelsum.hashing.progress import Meter
from kernelsum.targets import discovery, layout
from kernelsum.targets.source import Source
from kernelsum.targets.target import folder_tree
from kernelsum.trees.folder import FolderTree
from kernelsum.verification.plan import Plan


@dataclass(frozen=True)
class Written:
    """One manifest after `create`. Its paths are relative to its own root."""

    location: str
    is_new: bool
    files: int
    added: list[str]
    removed: list[str]
    changed: list[str]
    stale_signatures: list[str]


def create(
    folder: str, name: Format | None, algorithm: str | None, *, update: bool, meter: Meter | None = None
) -> list[Written]:
    """The manifests, innermost first."""
    if not os.path.isdir(folder):
        raise TargetError(f"{folder} is not a folder; name the folder that the manifest is to describe")
    tree = folder_tree(folder)
    chosen = _choose(tree, name, update)
    drafts.assign(tree, chosen)
    algorithms = {draft: _algorithms(draft, algorithm) for draft in chosen}
    engine = Engine(meter=meter)
    wanted = _merged(algorithms.values())
    hashes = engine.hash_files(tree, {path: names for path, names in wanted.items() if path in tree.nodes})
    for path, error in sorted(hashes.errors.items()):
        raise TargetError(f"cannot read {os.path.join(tree.location, path)}: {reason(error)}")
    contents: dict[str, bytes] = {}
    written = []
    for draft in chosen:
        source = draft.source
        entries = _entries(draft, algorithms[draft], hashes)
        written.append(_describe(tree, draft, entries))
        if draft.is_new or written[-1].added or written[-1].removed or written[-1].changed:
            if tree.resolve(paths.parent(source.path)) is None:
                raise TargetError(
                    f"{written[-1].location} lies behind a link that leaves {folder}; copy it first"
                )
            data = contents[written[-1].location] = formats.write(source.listing.format, entries, source.data)
            hashes.files[source.path] = engine.hash_bytes(data, wanted.get(source.path, ()))
    atomic.write_all(contents)
    return written


def _choose(tree: FolderTree, name: Format | None, update: bool) -> list[Draft]:
    if name:
        formats.writer(name)
    outermost = discovery.search(tree) if update else []
    roots = [source.root for source in outermost if source.listing.format == "record"]
    for root in roots:
        if layout.is_site(tree.locate(root), tree.subfolders(root)):
            raise UsageError(
                f"{tree.location} is an installation, whose records are its installer's; reinstall"
            )
        if roots.count(root) > 1:
            raise UsageError(
                f"{tree.location} holds several distributions; update each in a folder of its own"
            )
    tree.scan()
    chosen = drafts.existing(tree, outermost) if update else []
    there = {
        draft.source.listing.format for draft in chosen if not draft.source.root or draft.source in outermost
    }
    if not chosen or (name and name not in there):
        chosen.append(drafts.new(tree, name or drafts.usual_format(tree)))
        _require_room(tree, chosen[-1].source, update)
    return chosen


def _require_room(tree: FolderTree, new: Source, update: bool) -> None:
    if new.path in tree.nodes:
        remedy = "it is no kernel metadata, so move it away" if update else "refresh it with --update"
        raise UsageError(f"{os.path.join(tree.location, new.path)} exists; {remedy}")
    rank = formats.SEARCHED.index
    for outer in () if update else discovery.at_top(tree):
        if outer.listing.entries and rank(outer.listing.format) < rank(new.listing.format):
            raise UsageError(
                f"{outer.path} would have to list the new {new.path}; add --update to refresh it too, "
                "or convert it with `kernelsum show --as`"
            )


def _algorithms(draft: Draft, asked: str | None) -> Plan:
    """For each file the algorithm asked for, else those that it has, else the manifest's usual one."""
    source = draft.source
    allowed = formats.writer(source.listing.format).ALGORITHMS
    if asked:
        algorithm = digests.algorithm_named(asked)
        if algorithm not in allowed:
            raise UsageError(f"the {source.listing.format} format takes {', '.join(allowed)}, not {asked}")
        return dict.fromkeys(draft.files, (algorithm,))
    had: Plan = {}
    for claim in source.claims:
        if claim.algorithm in digests.STRONG and claim.algorithm not in had.get(claim.path, ()):
            had[claim.path] = (*had.get(claim.path, ()), claim.algorithm)
    usual = next(iter(had.values()), ("sha256",))
    return {path: had.get(path, usual) for path in draft.files}


def _merged(plans: Iterable[Plan]) -> Plan:
    wanted: Plan = {}
    for plan in plans:
        for path, names in plan.items():
            wanted[path] = tuple({*wanted[path], *names}) if path in wanted else names
    return wanted


def _entries(draft: Draft, algorithms: Plan, hashes: Hashes) -> list[FileDigest]:
    source = draft.source
    is_record = source.listing.format == "record"
    # A cache that had no digest stays without one, and so stays subject to the bytecode check.
    bare = {
        c.path for c in source.claims if is_record and not c.algorithm and _needs_no_digest(source, c.path)
    }
    entries = [
        FileDigest(
            paths.relative(path, source.root), name, found.digests[name], found.size if is_record else None
        )
        for path in draft.files - bare
        for found in (hashes.files[path],)
        for name in algorithms[path]
    ]
    if not entries:
        raise ManifestError(f"{os.path.join(source.home.location, source.root)} holds no files to list")
    if is_record:
        entries += [
            FileDigest(paths.relative(path, source.root), None, None) for path in {source.path, *bare}
        ]
    return entries


def _needs_no_digest(source: Source, path: str) -> bool:
    return path in source.own_files() or bool(pycache.match(path))


def _describe(tree: FolderTree, draft: Draft, entries: Sequence[FileDigest]) -> Written:
    source = draft.source
    old, new = ({entry[:4] for entry in side} for side in (source.listing.entries, entries))
    old_paths, new_paths = ({entry[0] for entry in side} for side in (old, new))
    differing = {entry[0] for entry in old ^ new}
    signatures = [path for path in source.signatures() if path in tree.nodes]
    if source.listing.is_clear_signed:
        signatures.append(f"the PGP signature in {source.path}")
    return Written(
        location=os.path.join(tree.location, source.path),
        is_new=draft.is_new,
        files=len(new_paths),
        added=sorted(new_paths - old_paths),
        removed=sorted(old_paths - new_paths),
        changed=sorted(differing & old_paths & new_paths),
        stale_signatures=signatures if differing else [],
    )
