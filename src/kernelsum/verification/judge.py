"""Give every path a verdict, from what the manifests claim, what is in the tree, and what was hashed.

A path that could not be checked is a gap. `to_findings` makes a gap a warning in a plain run, and an error
in an anchored run.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from kernelsum.core import paths
from kernelsum.core.findings import AnchoredKind, Finding, uncovered, unreadable
from kernelsum.core.manifest import Claim
from kernelsum.core.shell import Remedy
from kernelsum.hashing.engine import Measurements
from kernelsum.targets import exemptions
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import PROVEN, UNLISTED, PathStatus
from kernelsum.trees.base import Node, Tree
from kernelsum.verification import compare
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.survey import Survey

_REMOVE_OR_WAIVE = Remedy(
    "Remove it, or waive it if you trust it: a pin, signature or lock leaves nothing unchecked."
)
# How many names a warning about a group of files shows.
_SHOWN_NAMES = 5


class Judgement(NamedTuple):
    """The verdicts on the paths of one target."""

    findings: Sequence[Finding]
    # The paths that could not be checked.
    gaps: Sequence[Finding]
    # All the claims on each listed path that is not plainly intact.
    doubtful: Mapping[str, Sequence[Claim]]
    # The listed paths that are not verified.
    unproven: Set[str]
    # The caches that only the bytecode check can judge.
    caches: Sequence[str]


def judge(
    catalog: Catalog, survey: Survey, measured: Measurements, suspects: Set[str], is_anchored: bool
) -> Judgement:
    """Judge the listed paths, and then the unlisted paths. This does no I/O.

    `suspects` holds the listed paths that are not plainly intact. The other listed paths have passed.
    """
    doubtful = compare.claims_on(catalog.manifests, suspects) if suspects else {}
    verdicts = _Verdicts(catalog, survey, measured, is_anchored)
    verdicts.add_faults()
    for path, claims in doubtful.items():
        verdicts.judge_listed(path, claims)
    verdicts.judge_unlisted()
    return Judgement(verdicts.findings, verdicts.gaps, doubtful, verdicts.unproven, verdicts.caches)


class _Verdicts:
    """The parts of a `Judgement`, while they are collected."""

    def __init__(self, catalog: Catalog, survey: Survey, measured: Measurements, is_anchored: bool) -> None:
        self._catalog = catalog
        self._survey = survey
        self._measured = measured
        self._passing_kinds = {"outside", "exempt", "proven"}
        if not is_anchored:
            self._passing_kinds.add("uncovered-if-anchored")
        self.findings: list[Finding] = []
        self.gaps: list[Finding] = []
        self.unproven: set[str] = set()
        self.caches: list[str] = []

    def add_faults(self) -> None:
        """Report what could not be listed or read, and the files that an exhaustive manifest omits."""
        listed = self._catalog.listed
        self.findings += self._survey.faults
        for path, error in self._measured.errors.items():
            if path not in listed:
                self.findings.append(unreadable(path, error))
        for path, label in self._catalog.must_also_list.items():
            if path in self._survey.nodes:
                self.findings.append(compare.report_omission(path, label))
        for finding in self.findings:
            if finding.severity == "error" and finding.path in listed:
                self.unproven.add(finding.path)

    def judge_listed(self, path: str, claims: Sequence[Claim]) -> None:
        """Judge one listed path that is not plainly intact."""
        node = self._survey.nodes.get(path)
        hashed = self._measured.hashed.get(path)
        if self._survey.has_caches and node in (None, Node.FILE) and paths.match_cache(path):
            # Python rewrites and drops caches, so one that differs is left to the bytecode check.
            if hashed and any(compare.proves(claim.entry, hashed) for claim in claims):
                return
            self.unproven.add(path)
            if node is Node.FILE:
                self.caches.append(path)
            return
        status = self._survey.statuses.get(path, UNLISTED)
        read_error = self._measured.errors.get(path)
        problems = compare.judge_file(path, claims, node, read_error or hashed)
        if (problems or not hashed) and status != PROVEN:
            self.unproven.add(path)
        has_digest = any(claim.entry.algorithm for claim in claims)
        if has_digest or read_error:
            self.findings += problems
        else:
            self._judge_listed_without_digest(path, node, status, problems)

    def _judge_listed_without_digest(
        self, path: str, node: Node | None, status: PathStatus, problems: Sequence[Finding]
    ) -> None:
        """Report the problems of a path that has no digest, unless its status excuses the path."""
        if node is Node.FOLDER or status.kind in self._passing_kinds:
            return
        if node is None and exemptions.may_be_absent(path):
            return
        if status.kind in ("uncovered", "uncovered-if-anchored"):
            labels = problems[0].manifests if problems else ()
            self.gaps.append(_gap(path, status, "unverified", labels))
        else:
            self.findings += problems

    def judge_unlisted(self) -> None:
        """Judge every path that no manifest lists. The listed paths must have been judged already."""
        survey = self._survey
        listed = self._catalog.listed
        link_statuses = exemptions.harmless_links(
            survey.folder_links, survey.statuses, listed.keys(), self.unproven
        )
        nearest = _NearestManifests(self._catalog.manifests)
        for path, surveyed_status in survey.statuses.items():
            status = link_statuses.get(path, surveyed_status)
            if path in listed or status.kind in self._passing_kinds:
                continue
            if status.kind == "cache":
                self.caches.append(path)
            elif status.kind == "unlisted":
                self.findings.append(_unlisted(path, survey.nodes[path], status, nearest.labels_for(path)))
            else:
                kind: AnchoredKind = "unverified" if paths.tool_of_cache(path) else "unlisted"
                self.gaps.append(_gap(path, status, kind, nearest.labels_for(path)))


def _unlisted(path: str, node: Node, status: PathStatus, labels: tuple[str, ...]) -> Finding:
    """Report a path that should not be there."""
    if status.message:
        message = status.message
    elif node is Node.FILE:
        message = "is present, and no manifest vouches for it"
    else:
        message = f"is {node.value}, and no manifest vouches for it"
    return Finding("unlisted", path, message, labels, cause=status.cause, remedy=status.remedy)


def _gap(path: str, status: PathStatus, kind_if_anchored: AnchoredKind, labels: tuple[str, ...]) -> Finding:
    """Report a path that could not be checked."""
    gap = uncovered(
        path,
        status.message,
        kind_if_anchored,
        labels,
        group=status.group,
        remedy=status.remedy,
        allowed_reason=status.allowed_reason,
    )
    return gap._replace(cause=status.cause)


class _NearestManifests:
    """An index of the manifests that answer for each folder. It is built when a path first needs it."""

    def __init__(self, manifests: Sequence[PlacedManifest]) -> None:
        self._manifests = manifests

    def labels_for(self, path: str) -> tuple[str, ...]:
        """Return the labels of the manifests that should have listed a path."""
        if path.startswith("../"):
            return ()
        folder = paths.nearest_enclosing(paths.parent(path), self._labels_by_folder)
        if folder is None:
            return ()
        return self._labels_by_folder[folder]

    @cached_property
    def _labels_by_folder(self) -> dict[str, tuple[str, ...]]:
        by_root: dict[str, list[PlacedManifest]] = defaultdict(list)
        for placed in self._manifests:
            # conda's root, the prefix, lies above the tree.
            root = "" if placed.root.endswith("..") else placed.root
            by_root[root].append(placed)
        labels: dict[str, tuple[str, ...]] = {}
        for root, manifests in by_root.items():
            has_release = any(placed.manifest.rules.describes_a_release for placed in manifests)
            if len(manifests) == 1 or not has_release:
                labels[root] = tuple(placed.label for placed in manifests)
                continue
            # Distributions share a root, and each answers for its own top-level folders.
            for placed in manifests:
                for folder in _top_level_paths(placed, root):
                    labels[folder] = (*labels.get(folder, ()), placed.label)
        return labels


def _top_level_paths(placed: PlacedManifest, root: str) -> list[str]:
    """Return the folders and files directly under `root` that a manifest's entries start with."""
    names = {paths.relative(entry.path, root).partition("/")[0] for entry in placed.files}
    return [paths.join(root, name) for name in names]


def to_findings(notes: Sequence[Finding], tree: Tree, is_anchored: bool) -> list[Finding]:
    """Turn the gaps among the notes into warnings or errors, and keep the other notes as they are."""
    gaps = [note for note in notes if note.kind_if_anchored]
    findings = [note for note in notes if not note.kind_if_anchored]
    if not is_anchored:
        return findings + _as_warnings(gaps)
    # An absolute path names code that was found elsewhere, which no size or name excuses.
    files = tree.status(gap.path for gap in gaps if not paths.is_absolute(gap.path))
    allowed_gaps = []
    for gap in gaps:
        if exemptions.stays_a_warning(gap, files.get(gap.path)):
            allowed_gaps.append(gap)
        else:
            findings.append(_as_error(gap))
    return findings + _as_warnings(allowed_gaps)


def _as_error(gap: Finding) -> Finding:
    """Return the error that a gap is in an anchored run."""
    assert gap.kind_if_anchored
    remedy = gap.remedy or _REMOVE_OR_WAIVE
    return Finding(gap.kind_if_anchored, gap.path, gap.message, gap.manifests, cause=gap.cause, remedy=remedy)


def _as_warnings(gaps: Iterable[Finding]) -> list[Finding]:
    """Return one warning for each gap that has no group, and one for each group and message."""
    warnings = []
    groups: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for gap in gaps:
        if gap.group is None:
            warnings.append(
                Finding("uncovered", gap.path, gap.message, gap.manifests, cause=gap.cause, remedy=gap.remedy)
            )
        else:
            groups[gap.group, gap.message].append(gap)
    for (folder, reason), group in groups.items():
        message = _group_message(folder, reason, group)
        warnings.append(Finding("uncovered", folder, message, _group_labels(group), remedy=group[0].remedy))
    return warnings


def _group_message(folder: str, reason: str, group: Sequence[Finding]) -> str:
    """Describe the gaps in a folder. A message about the root, ".", is a whole sentence."""
    files = sorted(gap.path.removeprefix(f"{folder}/") for gap in group)
    if len(files) == 1:
        if folder == ".":
            return f"{files[0]} {reason}"
        return f"has a file that was not checked: {files[0]} {reason}"
    names = _summarise_names(files)
    if folder == ".":
        return f"{len(files):,} files were not checked ({names}): each {reason}"
    return f"has {len(files):,} files that were not checked ({names}): each {reason}"


def _summarise_names(files: Sequence[str]) -> str:
    """List the first few top-level names among the files."""
    first_parts = [path.replace("../", "").strip("/").partition("/")[0] for path in files]
    names = list(dict.fromkeys(first_parts))
    if len(names) > _SHOWN_NAMES:
        names = [*names[:_SHOWN_NAMES], "..."]
    return ", ".join(names)


def _group_labels(group: Sequence[Finding]) -> tuple[str, ...]:
    """Return the manifests that a group concerns, or none if one of its gaps concerns the whole target."""
    labels: list[str] = []
    for gap in group:
        if not gap.manifests:
            return ()
        labels += gap.manifests
    return tuple(dict.fromkeys(labels))
