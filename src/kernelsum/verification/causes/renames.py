"""Find the missing files whose bytes are at another path."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelsum.core import digests, paths, shell
from kernelsum.core.manifest import Claim, FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.targets.target import Context
from kernelsum.trees.base import Tree


class Rename(NamedTuple):
    """The listed path that an unlisted file was moved from, and how to move the file back."""

    listed_path: str
    remedy: Remedy


def find_renames(
    missing: Mapping[str, Sequence[Claim]], unlisted: Sequence[str], tree: Tree, context: Context
) -> dict[str, Rename]:
    """Find the unlisted files that have the bytes of a missing file. An empty file could be any other."""
    entries = []
    for claims in missing.values():
        for claim in claims:
            if claim.entry.digest and claim.entry.digest not in digests.EMPTY_DIGESTS:
                entries.append(claim.entry)
    if not entries:
        return {}
    unlisted_by_digest = _hash_unlisted(unlisted, entries, tree, context)
    entry_by_path = {entry.path: entry for entry in entries}
    renames = {}
    for listed_path, entry in entry_by_path.items():
        copies = unlisted_by_digest.get(entry.digest)
        if not copies:
            continue
        # Prefer a copy that has kept its base name, and otherwise take the first by path.
        new_path = copies.pop(paths.base_name(listed_path), None)
        if new_path is None:
            _, new_path = copies.popitem()
        renames[new_path] = Rename(listed_path, _move_back(tree, new_path, listed_path))
    return renames


def _hash_unlisted(
    unlisted: Sequence[str], entries: Sequence[FileDigest], tree: Tree, context: Context
) -> dict[bytes | None, dict[str, str]]:
    """Hash the unlisted files whose size could fit an entry. Return their paths by digest and base name."""
    sizes = {entry.size for entry in entries}
    fitting = [
        path for path, status in tree.status(unlisted).items() if None in sizes or status.size in sizes
    ]
    algorithms = tuple({str(entry.algorithm) for entry in entries})
    measured = tree.measure(dict.fromkeys(fitting, algorithms), context.engine)
    by_digest: dict[bytes | None, dict[str, str]] = defaultdict(dict)
    for path, actual in sorted(measured.hashed.items(), reverse=True):
        for digest in actual.digests.values():
            by_digest[digest][paths.base_name(path)] = path
    return by_digest


def _move_back(tree: Tree, new_path: str, listed_path: str) -> Remedy:
    advice = "Move the renamed file back."
    source, destination = tree.locate(new_path), tree.locate(listed_path)
    if not source or not destination:
        return Remedy(advice)
    needs_folder = tree.node(paths.parent(listed_path)) is None
    return Remedy(advice, shell.move(source, destination, needs_folder=needs_folder))
