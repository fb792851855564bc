"""Which manifests `create` writes."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from kernelsum import formats
from kernelsum.authoring.convert import require_parsed
from kernelsum.core import paths
from kernelsum.core.manifest import Format
from kernelsum.errors import ManifestError, UsageError
from kernelsum.formats import checksums, kernel_builder, record
from kernelsum.targets import combined
from kernelsum.targets.manifests import PlacedManifest, ending_with, place_under_root, read_candidates
from kernelsum.trees.base import Node, Tree

_BACKENDS = {
    "cuda": r"cu(?:da|\d+)",
    "rocm": r"rocm\d*",
    "metal": "metal",
    "xpu": r"xpu\d*",
    "webgpu": "webgpu",
}


class Draft(NamedTuple):
    placed: PlacedManifest
    is_new: bool = False
    # The paths, in the tree, that it is to list.
    files: frozenset[str] = frozenset()


def choose(tree: Tree, held: combined.FolderContents, name: Format | None, update: bool) -> list[Draft]:
    nodes = held.inventory.nodes
    chosen = _existing(tree, nodes, held.packages) if update else []
    outer = {placed.label for placed in held.packages}
    there = {placed.manifest.format for placed, *_ in chosen if not placed.root or placed.label in outer}
    if not chosen or (name and name not in there):
        at_top = [placed for placed in held.packages if not placed.root]
        chosen.append(new(tree, name or _usual_format(tree, at_top)))
        _require_room(tree, chosen[-1].placed, () if update else at_top, update)
    return chosen


def _existing(tree: Tree, nodes: Mapping[str, Node], outermost: Sequence[PlacedManifest]) -> list[Draft]:
    """The outermost manifests, and the nested ones that list files. Any other is data, and is left alone."""
    if max(Counter(p.root for p in outermost if p.manifest.format == "record").values(), default=0) > 1:
        raise UsageError(f"{tree.location} holds several distributions; update each in a folder of its own")
    outer = {placed.label for placed in outermost}
    inner = [c for c in formats.find_nested(nodes) if c.path not in outer and nodes[c.path] is Node.FILE]
    nested = [
        place_under_root(placed, tree) for placed in read_candidates(tree, inner) if placed.manifest.files
    ]
    for placed in (*outermost, *nested):
        require_parsed(placed, os.path.join(tree.location, placed.label))
        formats.writer(placed.manifest.format)
        if placed.unsafe:
            raise ManifestError(
                f"{placed.label} lists {placed.unsafe[0]}, outside its folder; remove that entry"
            )
    return [Draft(placed) for placed in (*outermost, *nested)]


def _usual_format(tree: Tree, at_top: Sequence[PlacedManifest]) -> Format:
    """The format that a folder's content asks for."""
    if any(placed.manifest.format == "kernel-builder" for placed in at_top):
        return "kernel-builder"
    return "record" if _dist_infos(tree) else "checksums"


def new(tree: Tree, name: Format, location: str | None = None) -> Draft:
    """In the tree, or else at `location`."""
    data, path = b"", checksums.FILE_NAME
    if name == "kernel-builder":
        data, path = _bare_metadata(paths.base_name(tree.real(""))), kernel_builder.FILE_NAME
    elif name == "record" and not location:
        infos = _dist_infos(tree)
        if len(infos) != 1:
            raise UsageError(
                f"a RECORD goes in the one *.dist-info folder, and {tree.location} has {len(infos)}"
            )
        path = paths.join(infos[0], record.FILE_NAME)
    return Draft(
        PlacedManifest(location or path, None if location else path, "", data, formats.blank(name)), True
    )


def _require_room(tree: Tree, placed: PlacedManifest, at_top: Sequence[PlacedManifest], update: bool) -> None:
    if tree.node(placed.label):
        remedy = "it is no kernel metadata, so move it away" if update else "refresh it with --update"
        raise UsageError(f"{os.path.join(tree.location, placed.label)} exists; {remedy}")
    rank = formats.SEARCHED.index
    for outer in at_top:
        if outer.files and rank(outer.manifest.format) < rank(placed.manifest.format):
            raise UsageError(
                f"{outer.label} would have to list the new {placed.label}; add --update to refresh it too, "
                "or convert it with `kernelsum show --as`"
            )


def _dist_infos(tree: Tree) -> list[str]:
    children = tree.children("")
    return [name for name in ending_with(children, record.FOLDER_SUFFIX) if children[name] is Node.FOLDER]


def _bare_metadata(folder: str) -> bytes:
    """The keys without which the `kernels` loader refuses metadata, filled from the folder's name."""
    words = re.findall(r"[a-z0-9]+", folder.lower())
    name = "-".join(words if re.fullmatch(r"[a-z].+", "".join(words)) else ["kernel", *words])
    backend = next(
        (b for b, pattern in _BACKENDS.items() if any(re.fullmatch(pattern, w) for w in words)), "cpu"
    )
    head = {"name": name, "id": f"_{name.replace('-', '_')}", "version": 1, "license": "NOASSERTION"}
    return json.dumps({**head, "python-depends": [], "backend": {"type": backend}}).encode()


# Which files each manifest is to list, and the order in which the manifests must be written.


def assign_files(tree: Tree, drafts: Sequence[Draft], files: Set[str]) -> list[Draft]:
    """The drafts with their files, innermost first."""
    manifests = {draft.placed.path for draft in drafts if draft.placed.path}
    drafts = sorted(drafts, key=lambda draft: _depth_first(draft, manifests))
    present = {*files, *manifests}
    ordered = sorted(present)
    unlisted = present - {entry.path for draft in drafts for entry in draft.placed.files}
    # A manifest can list only those that are finished before it.
    turn = {path: index for index, draft in enumerate(drafts) for path in draft.placed.own_files()}
    equals: dict[str, list[int]] = defaultdict(list)
    for index, draft in enumerate(drafts):
        if not draft.placed.manifest.rules.describes_a_release:
            equals[draft.placed.root].append(index)
    locks = tree.status(path for path in files if (name := paths.locked_by(path)) in present or name in turn)
    empty_locks = {path for path, status in locks.items() if not status.size}
    assigned = []
    for index, draft in enumerate(drafts):
        placed = draft.placed
        is_loose = not placed.manifest.rules.describes_a_release
        first, last = (equals[placed.root][0], equals[placed.root][-1]) if is_loose else (index, index)
        kept = {e.path for e in placed.files if e.path in present and turn.get(e.path, -1) < index}
        under = paths.under(ordered, placed.root)
        # A loose list may leave files to another manifest, so it takes only those that have none.
        offered = unlisted.intersection(under) if is_loose and not draft.is_new else under
        gained = {p for p in offered if turn.get(p, -1) < first and not paths.match_cache(p)}
        gained -= empty_locks if is_loose else set()
        assigned.append(draft._replace(files=frozenset(kept | gained)))
        if index == last:
            unlisted -= gained
    return assigned


def _depth_first(draft: Draft, manifests: Set[str]) -> tuple[int, str, int, int, str]:
    placed = draft.placed
    lists_equals = sum(entry.path in manifests for entry in placed.files)
    rank = formats.SEARCHED.index(placed.manifest.format)
    return -len(placed.root), placed.root, -rank, lists_equals, placed.label
