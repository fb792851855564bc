"""Which files each manifest is to list, and the order in which the manifests must be written."""

from collections import defaultdict
from collections.abc import Sequence, Set

from kernelsum import formats
from kernelsum.authoring.drafts import Draft
from kernelsum.core import paths, pycache
from kernelsum.trees.base import Tree


def assign(tree: Tree, drafts: Sequence[Draft], files: Set[str]) -> list[Draft]:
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
        gained = {p for p in offered if turn.get(p, -1) < first and not pycache.match(p)}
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
