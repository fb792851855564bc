"""What a baseline lists: an environment's records, and the files for which they have no digest."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelsum import formats
from kernelsum.authoring import drafts
from kernelsum.authoring.convert import require_parsed
from kernelsum.authoring.drafts import Draft
from kernelsum.core import digests, paths
from kernelsum.core.digests import Hashed
from kernelsum.core.manifest import FileDigest, Format
from kernelsum.errors import KernelsumError, ManifestError, TargetError, UsageError, reason
from kernelsum.formats import record
from kernelsum.hashing.engine import Plan
from kernelsum.settings import Settings
from kernelsum.system.files import is_temporary_file, lock_folder, replace_files
from kernelsum.system.threads import Progress
from kernelsum.targets import combined, named
from kernelsum.targets.environments import select
from kernelsum.targets.environments.site import Installation
from kernelsum.targets.target import BOOKKEEPING, UNLISTED, Context
from kernelsum.trees.base import Node, Tree
from kernelsum.trees.folder import FolderTree, real_name
from kernelsum.verification import pipeline
from kernelsum.verification.catalog import catalog
from kernelsum.verification.survey import survey


class Baseline(NamedTuple):
    """Its paths are relative to the prefix."""

    prefix: Tree
    records: set[str]
    others: set[str]


def _find_baseline_files(folder: Tree, context: Context) -> Baseline:
    installation = Installation(folder)
    first = installation.sites[0].scheme
    found = Baseline(first.tree.at(first.to_prefix), set(), set())
    for site in installation.sites:
        for placed in (*site.conda_records, *site.records()):
            require_parsed(placed, placed.label)
            found.records.add(paths.seen_from(first.prefix, site.scheme.real_of(placed.label)))
    if not found.records:
        raise TargetError(f"{folder.location} holds no manifest: no distribution is installed there")
    # A baseline is for anchored runs, which look through the whole prefix.
    for target in select.of_installation(installation, context, whole_prefix=True):
        claimed = catalog(target, context.policy)
        present = survey(target, claimed, context.settings)
        found.others.update(
            paths.seen_from(first.prefix, f"{target.tree.real('')}/{path}")
            for path, standing in present.standing.items()
            if standing.kind in ("uncovered", "uncovered-if-anchored")
            or (standing == UNLISTED and path in claimed.listed)
            if present.nodes[path] is Node.FILE and paths.CACHE_FOLDER not in path.split("/")
        )
    return found


# Write a folder's manifest or an environment's baseline, or refresh the manifests that are there.


class CreateOptions(NamedTuple):
    folder: str
    format: Format | None = None
    algorithm: str | None = None
    update: bool = False
    output: str | None = None


class Written(NamedTuple):
    """One manifest after `create`. Its paths are relative to its own root."""

    location: str
    is_new: bool
    files: int
    added: Sequence[str]
    removed: Sequence[str]
    changed: Sequence[str]
    stale_signatures: Sequence[str]
    # For a baseline, the files that it vouches for though no record does.
    unrecorded: Sequence[str] = ()


def create(order: CreateOptions, progress: Progress | None = None) -> list[Written]:
    """The manifests, innermost first."""
    if not os.path.isdir(order.folder):
        raise TargetError(f"{order.folder} is not a folder; name the folder that the manifest is to describe")
    if order.format:
        formats.writer(order.format)
    context = pipeline.context_of(Settings(progress=progress))
    with lock_folder(order.folder):
        tree = FolderTree(order.folder)
        if order.output is None:
            return _write(tree, _in_place(tree, order, context), order, context)
        _require_free(order.output, order.update)
        draft = drafts.new(tree, order.format or "checksums", order.output)
        if not Installation(tree).exists:
            files = _files(tree, [""], []) - _own(tree, draft)
            return _write(tree, drafts.assign_files(tree, [draft], files), order, context)
        if draft.placed.manifest.format != "checksums":
            raise UsageError("a baseline is a checksums file; leave out --as")
        prefix, records, others = _find_baseline_files(tree, context)
        others -= _own(prefix, draft)
        (written,) = _write(prefix, [draft._replace(files=frozenset(records | others))], order, context)
        return [written._replace(unrecorded=sorted(others))]


def _in_place(tree: Tree, order: CreateOptions, context: Context) -> list[Draft]:
    held = combined.find_contents(tree)
    is_installed = "" in held.installations or (order.update and held.installations)
    if is_installed or select.of_part(tree.location, tree, "", context):
        raise UsageError(
            f"{tree.location} holds an installation or lies in one, and its records are its installer's; "
            "reinstall what is damaged, or write a baseline of the environment with --output"
        )
    chosen = drafts.choose(tree, held, order.format, order.update)
    for path in filter(is_temporary_file, held.inventory.nodes):
        os.unlink(str(tree.locate(path)))
    return drafts.assign_files(tree, chosen, _files(tree, held.entered, chosen))


def _files(tree: Tree, folders: Sequence[str], chosen: Sequence[Draft]) -> set[str]:
    listed = {entry.path for draft in chosen for entry in draft.placed.files}
    nodes, faults = tree.list(folders, deep=True, also=listed, skip=BOOKKEEPING)
    for fault in faults:
        raise TargetError(f"{os.path.join(tree.location, fault.path)} {fault.message}")
    return {
        p for p, node in nodes.items() if node is not Node.FOLDER and p != ".git" and not is_temporary_file(p)
    }


def _own(tree: Tree, draft: Draft) -> set[str]:
    """The output and its signatures, in case they lie in the tree."""
    path = paths.seen_from(tree.real(""), real_name(draft.placed.label))
    return set(draft.placed._replace(path=path).own_files())


def _require_free(location: str, update: bool) -> None:
    if not location:
        raise UsageError("--output is empty; give a value or leave the option out")
    if not os.path.lexists(location) or (os.path.isfile(location) and not os.path.getsize(location)):
        return
    try:
        file = named.look_up(FolderTree, location)
        is_manifest = (
            not (file.is_folder or file.is_archive) and named.read(file).manifest.format == "checksums"
        )
    except KernelsumError:
        is_manifest = False
    if not (is_manifest and update):
        remedy = "replace it with --update" if is_manifest else "it is no checksums file, so move it away"
        raise UsageError(f"{location} exists; {remedy}")


def _write(tree: Tree, chosen: Sequence[Draft], order: CreateOptions, context: Context) -> list[Written]:
    plans = [_algorithms(draft, order.algorithm) for draft in chosen]
    wanted: dict[str, tuple[str, ...]] = {}
    for plan in plans:
        wanted |= {
            path: tuple({*wanted[path], *names}) if path in wanted else names for path, names in plan.items()
        }
    unwritten = {draft.placed.path for draft in chosen if draft.is_new}
    measured = tree.measure(
        {path: names for path, names in wanted.items() if path not in unwritten}, context.engine
    )
    for path, error in sorted(measured.errors.items()):
        node = tree.node(path)
        why = f"{node.not_a_file()}; replace or remove it" if node and node is not Node.FILE else None
        raise TargetError(f"{os.path.join(tree.location, path)} {why or f'cannot be read: {reason(error)}'}")
    hashed, data, written = dict(measured.hashed), {}, []
    for draft, plan in zip(chosen, plans, strict=True):
        placed = draft.placed
        entries = _entries(tree, draft, plan, hashed)
        written.append(result := _describe(tree, draft, entries))
        if draft.is_new or result.added or result.removed or result.changed:
            if placed.path and tree.resolve(paths.parent(placed.path)) is None:
                raise TargetError(
                    f"{result.location} lies behind a link that leaves {tree.location}; copy it first"
                )
            data[result.location] = formats.write(placed.manifest.format, entries, placed.data)
            hashed[placed.label] = digests.hash_chunks((data[result.location],), wanted.get(placed.label, ()))
    if order.output:
        os.makedirs(os.path.dirname(order.output) or ".", exist_ok=True)
    replace_files(data)
    return written


def _algorithms(draft: Draft, asked: str | None) -> Plan:
    """For each file the algorithm asked for, else those that it has, else the manifest's usual one."""
    name = draft.placed.manifest.format
    allowed = formats.writer(name).ALGORITHMS
    if asked:
        algorithm = digests.algorithm_named(asked)
        if algorithm not in allowed:
            raise UsageError(f"the {name} format takes {', '.join(allowed)}, not {asked}")
        return dict.fromkeys(sorted(draft.files), (algorithm,))
    had: dict[str, tuple[str, ...]] = {}
    for entry in draft.placed.files:
        if entry.algorithm in digests.STRONG and entry.algorithm not in had.get(entry.path, ()):
            had[entry.path] = (*had.get(entry.path, ()), entry.algorithm)
    usual = next(iter(had.values()), ("sha256",))
    return {path: had.get(path, usual) for path in sorted(draft.files)}


def _entries(tree: Tree, draft: Draft, plan: Plan, hashed: Mapping[str, Hashed]) -> list[FileDigest]:
    placed = draft.placed
    is_record, has_sizes = placed.manifest.format == "record", placed.manifest.rules.has_sizes
    # A cache that had no digest stays without one, and so stays subject to the bytecode check.
    bare = {e.path for e in placed.files if is_record and not e.algorithm and record.needs_no_digest(e.path)}
    entries = [
        FileDigest(
            paths.relative(path, placed.root), name, found.digests[name], found.size if has_sizes else None
        )
        for path in draft.files - bare
        for found in (hashed[path],)
        for name in plan[path]
    ]
    if not entries:
        raise ManifestError(f"{os.path.join(tree.location, placed.root)} holds no files to list")
    if is_record and placed.path:
        entries += [
            FileDigest(paths.relative(path, placed.root), None, None) for path in {placed.path, *bare}
        ]
    return entries


def _describe(tree: Tree, draft: Draft, entries: Sequence[FileDigest]) -> Written:
    placed = draft.placed
    old, new = ({entry[:4] for entry in side} for side in (placed.manifest.files, entries))
    old_paths, new_paths = ({entry[0] for entry in side} for side in (old, new))
    differing = {entry[0] for entry in old ^ new}
    signatures = list(tree.look(placed.own_files()[1:])) if differing else []
    if differing and placed.manifest.is_clear_signed:
        signatures.append(f"the PGP signature in {placed.label}")
    return Written(
        location=os.path.join(tree.location, paths.to_native(placed.path)) if placed.path else placed.label,
        is_new=draft.is_new,
        files=len(new_paths),
        added=sorted(new_paths - old_paths),
        removed=sorted(old_paths - new_paths),
        changed=sorted(differing & old_paths & new_paths),
        stale_signatures=signatures,
    )
