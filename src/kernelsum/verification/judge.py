"""The verdict on every path, from what is claimed, what is there and what was measured. No I/O."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cache
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import AnchoredKind, Finding, uncovered, unreadable
from kernelsum.core.manifest import Claim
from kernelsum.core.shell import Remedy
from kernelsum.formats import record
from kernelsum.hashing.engine import Measurements
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import EXEMPT, PROVEN, UNLISTED, PathStatus
from kernelsum.trees.base import FileStatus, Node, Tree
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.survey import Survey

_PYTHON = re.compile(r"\.(?:py[cwd]?|pth)$|\.(?:cpython|abi3|pypy)[^/]*\.so$|/__init__\.[^/]*$")
_HARMLESS_LINK = PathStatus(
    "uncovered", "is a link to a verified folder that holds no Python", None, "link-to-verified"
)


class Judgement(NamedTuple):
    findings: Sequence[Finding]
    gaps: Sequence[Finding]
    # Every claim on each listed path that is not plainly intact.
    doubtful: Mapping[str, Sequence[Claim]]
    # The listed paths that are not verified.
    unproven: Set[str]
    # The caches that only the bytecode check can judge.
    caches: Sequence[str]


def judge(
    claimed: Catalog, present: Survey, measured: Measurements, suspects: Set[str], is_anchored: bool
) -> Judgement:
    listed, nodes = claimed.listed, present.nodes
    doubtful = compare.claims_on(claimed.manifests, suspects) if suspects else {}
    findings = [*present.faults, *(unreadable(p, e) for p, e in measured.errors.items() if p not in listed)]
    findings += [
        compare.omitted(path, label) for path, label in claimed.must_also_list.items() if path in nodes
    ]
    unproven = {item.path for item in findings if item.severity == "error" and item.path in listed}
    gaps, caches = [], []
    for path, claims in doubtful.items():
        node, found = nodes.get(path), measured.hashed.get(path)
        standing = present.standing.get(path, UNLISTED)
        if present.has_caches and node in (None, Node.FILE) and paths.match_cache(path):
            # Python rewrites and drops caches, so one that differs is left to the bytecode check.
            if not (found and any(compare.proves(claim.entry, found) for claim in claims)):
                unproven.add(path)
                caches += [path] if node else []
            continue
        problems = compare.judge_file(path, claims, node, measured.errors.get(path) or found)
        if (problems or not found) and standing != PROVEN:
            unproven.add(path)
        if any(claim.entry.algorithm for claim in claims) or path in measured.errors:
            findings += problems
        elif node is Node.FOLDER or (node is None and _may_be_absent(path)) or _passes(standing, is_anchored):
            continue
        elif standing.kind in ("uncovered", "uncovered-if-anchored"):
            gaps.append(_gap(path, standing, "unverified", problems[0].manifests if problems else ()))
        else:
            findings += problems
    standings = {**present.standing, **_harmless_links(present, listed.keys(), unproven)}
    around = _nearest_manifests(claimed.manifests)
    for path, standing in standings.items():
        if path in listed or _passes(standing, is_anchored):
            continue
        if standing.kind == "cache":
            caches.append(path)
        elif standing.kind == "unlisted":
            what = "is present" if nodes[path] is Node.FILE else f"is {nodes[path].value}"
            message = standing.message or f"{what}, and no manifest vouches for it"
            findings.append(Finding("unlisted", path, message, around(path), cause=standing.cause))
        else:
            gaps.append(
                _gap(path, standing, "unverified" if paths.tool_of_cache(path) else "unlisted", around(path))
            )
    return Judgement(findings, gaps, doubtful, unproven, caches)


def _passes(standing: PathStatus, is_anchored: bool) -> bool:
    return standing.kind in ("outside", "exempt", "proven") or (
        standing.kind == "uncovered-if-anchored" and not is_anchored
    )


def _may_be_absent(path: str) -> bool:
    # virtualenv lists bytecode that it never writes, some of it outside __pycache__.
    return record.needs_no_digest(path) or path.endswith(".pyc")


def _gap(path: str, standing: PathStatus, kind: AnchoredKind, manifests: tuple[str, ...]) -> Finding:
    return uncovered(
        path, standing.message, kind, manifests, group=standing.group, allowed_reason=standing.allowed_reason
    )


def _harmless_links(present: Survey, listed: Set[str], unproven: Set[str]) -> dict[str, PathStatus]:
    """FlashInfer links its header folders at run time. Such a link adds no bytes and no module."""
    filled, tainted = set(), set()
    for path, node in present.behind_links.items():
        if node is not Node.FOLDER:
            filled.add(paths.parent(path))
            is_sound = (path in listed and path not in unproven) or present.standing.get(path) == EXEMPT
            if not is_sound or _PYTHON.search(path):
                tainted.add(paths.parent(path))
    if present.links:
        tainted.update(paths.parent(path) for path in unproven if path not in present.standing)
    filled, tainted = (
        {f for folder in side for f in (folder, *paths.ancestors(folder))} for side in (filled, tainted)
    )
    links = {link for link, folder in present.links.items() if folder in filled and folder not in tainted}
    locks = [lock for lock, link in present.link_locks.items() if link in links]
    return {**dict.fromkeys(links, _HARMLESS_LINK), **dict.fromkeys(locks, EXEMPT)}


def _nearest_manifests(manifests: Sequence[PlacedManifest]) -> Callable[[str], tuple[str, ...]]:
    """For a path, the manifests that should have listed it."""

    @cache
    def by_folder() -> dict[str, tuple[str, ...]]:
        by_root: dict[str, list[PlacedManifest]] = {}
        for placed in manifests:
            # conda's root, the prefix, lies above the tree.
            by_root.setdefault("" if placed.root.endswith("..") else placed.root, []).append(placed)
        around: dict[str, tuple[str, ...]] = {}
        for root, here in by_root.items():
            if len(here) == 1 or not any(placed.manifest.rules.describes_a_release for placed in here):
                around[root] = tuple(placed.label for placed in here)
                continue
            # Distributions share a root, and each answers for its own top-level folders.
            for placed in here:
                for top in {paths.relative(entry.path, root).partition("/")[0] for entry in placed.files}:
                    folder = paths.join(root, top)
                    around[folder] = (*around.get(folder, ()), placed.label)
        return around

    def nearest(path: str) -> tuple[str, ...]:
        folder = None if path.startswith("../") else paths.enclosing(paths.parent(path), by_folder())
        return () if folder is None else by_folder()[folder]

    return nearest


# What could not be checked is a warning in a plain run, and an error in an anchored one.


_DOCUMENT = re.compile(r"(?:README|LICENSE|NOTICE)(?:\.txt|\.rst)?|.*\.md|\.gitattributes|\.gitignore", re.S)
# All that stays a warning in an anchored run. None of it can put code where a loader would find it.
EXCEPTIONS: dict[str, Callable[[Finding, FileStatus | None], bool]] = {
    "An empty file": lambda _, file: file is not None and not file.size,
    "A document": lambda gap, file: file is not None and bool(_DOCUMENT.fullmatch(paths.base_name(gap.path))),
    "A link to a verified folder that holds no Python": lambda gap, _: (
        gap.allowed_reason == "link-to-verified"
    ),
    "A link that conda lists, and that leads to no file": lambda gap, _: gap.allowed_reason == "conda-link",
    "A Hub repository that holds no kernel": lambda gap, _: gap.allowed_reason == "other-repository",
}
_REMEDY = Remedy("Remove it, or waive it if you trust it: a pin, signature or lock leaves nothing unchecked.")
_SHOWN_NAMES = 5


def to_findings(notes: Sequence[Finding], tree: Tree, is_anchored: bool) -> list[Finding]:
    """The findings among the notes, and those that the gaps among them become."""
    gaps = [note for note in notes if note.kind_if_anchored]
    found = [note for note in notes if not note.kind_if_anchored]
    if not is_anchored:
        return found + _warnings(gaps)
    files = tree.status(gap.path for gap in gaps)
    excepted = []
    for gap in gaps:
        if any(applies(gap, files.get(gap.path)) for applies in EXCEPTIONS.values()):
            excepted.append(gap)
        else:
            found.append(
                Finding(
                    gap.kind_if_anchored or gap.kind,
                    gap.path,
                    gap.message,
                    gap.manifests,
                    remedy=gap.remedy or _REMEDY,
                )
            )
    return found + _warnings(excepted)


def _warnings(gaps: Iterable[Finding]) -> list[Finding]:
    found = []
    groups: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for gap in gaps:
        if gap.group is None:
            found.append(Finding("uncovered", gap.path, gap.message, gap.manifests, remedy=gap.remedy))
        else:
            groups[gap.group, gap.message].append(gap)
    for (folder, why), group in groups.items():
        inside = sorted(gap.path.removeprefix(f"{folder}/") for gap in group)
        names = list(dict.fromkeys(path.replace("../", "").strip("/").partition("/")[0] for path in inside))
        shown = ", ".join(names[:_SHOWN_NAMES]) + (", ..." if len(names) > _SHOWN_NAMES else "")
        if len(group) == 1:
            message = (
                f"{inside[0]} {why}"
                if folder == "."
                else f"has a file that was not checked: {inside[0]} {why}"
            )
        else:
            lead = f"{len(group):,} files were" if folder == "." else f"has {len(group):,} files that were"
            message = f"{lead} not checked ({shown}): each {why}"
        manifests = tuple(dict.fromkeys(label for gap in group for label in gap.manifests))
        is_shared = not all(gap.manifests for gap in group)
        found.append(
            Finding("uncovered", folder, message, () if is_shared else manifests, remedy=group[0].remedy)
        )
    return found
