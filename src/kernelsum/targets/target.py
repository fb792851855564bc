"""The types that describe a target: a tree, its outermost manifests, and what those must list."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol

from kernelsum.core import paths
from kernelsum.core.digests import Hashed
from kernelsum.core.findings import AllowedReason, Cause, Finding
from kernelsum.core.report import MappedFile
from kernelsum.core.shell import Remedy
from kernelsum.hashing.engine import Engine
from kernelsum.settings import Settings
from kernelsum.system.waiting import Overlap
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Inventory, Node, Tree
from kernelsum.trees.folder import FolderTree
from kernelsum.trust.policy import Policy


class Damage(NamedTuple):
    """What is wrong with a target, for those who say how to repair it."""

    # The findings on damaged files, by the label of the outermost manifest that lists the files.
    by_package: Mapping[str, Sequence[Finding]]
    # All the target's findings. Some make a repair unsafe.
    findings: Sequence[Finding]


class Context(NamedTuple):
    """What a run gives to every stage."""

    settings: Settings
    policy: Policy
    engine: Engine
    # Whether this process is the command. If not, it is a program that may go on to import what it checks.
    is_command: bool = False

    def open_folder(self, location: str) -> FolderTree:
        """Return the tree of a folder on this machine, whose requests may overlap as `--jobs` allows."""
        return FolderTree(location, overlap=self.new_overlap())

    def new_overlap(self) -> Overlap:
        """Return an `Overlap` for one tree. Trees do not share one, since their disks may differ in speed."""
        return Overlap(self.settings.jobs)


class PathStatus(NamedTuple):
    """How a path is treated when no manifest gives a digest for it."""

    kind: Literal[
        # This target does not answer for the path.
        "outside",
        # The path needs no digest.
        "exempt",
        # The path is listed, and was verified in another way than by its digest.
        "proven",
        # The path cannot be checked. That is a warning in a plain run, and an error in an anchored run.
        "uncovered",
        # The path is "uncovered" in an anchored run, and passes in a plain run.
        "uncovered-if-anchored",
        # The path should not be there.
        "unlisted",
        # The path is a bytecode cache, which is checked against its source.
        "cache",
    ]
    # The remaining fields are copied to the finding, if the path gets one.
    message: str = ""
    group: str | None = None
    allowed_reason: AllowedReason | None = None
    cause: Cause | None = None
    remedy: Remedy | None = None
    # Whether an "uncovered" path is an ordinary file, against which nothing speaks but its lack of a digest.
    only_lacks_a_digest: bool = False

    @property
    def fails_if_anchored(self) -> bool:
        """Tell whether the path is plainly unlisted, or is uncovered with no reason to allow it."""
        return self == UNLISTED or (self.kind == "uncovered" and not self.allowed_reason)


OUTSIDE = PathStatus("outside")
EXEMPT = PathStatus("exempt")
PROVEN = PathStatus("proven")
UNLISTED = PathStatus("unlisted")


class Rule(Protocol):
    """One named reason why a path that has no digest is something other than `unlisted`."""

    def __call__(self, nodes: Mapping[str, Node], /) -> Mapping[str, PathStatus]:
        """Return a status for each path that this rule decides, and leave the other paths out."""


def apply_rules(rules: Iterable[Rule], nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
    """Return the first answer that the rules give for each path, and leave out paths that get none.

    A rule sees only the paths that no earlier rule has decided.
    """
    decided: dict[str, PathStatus] = {}
    undecided = nodes
    for rule in rules:
        if not undecided:
            break
        answers = rule(undecided)
        if answers:
            decided.update(answers)
            undecided = {path: node for path, node in undecided.items() if path not in answers}
    return decided


class StatusByFolder:
    """A rule that gives a path the status of the nearest folder around it that has one."""

    def __init__(self, folder_statuses: Mapping[str, PathStatus]) -> None:
        self._folder_statuses = folder_statuses

    def __call__(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        return {path: self.status_of(path) for path in nodes}

    def deciding_folder(self, path: str) -> str | None:
        """Return the folder whose status applies to a path, if there is one."""
        return paths.nearest_enclosing(path, self._folder_statuses)

    def status_of(self, path: str) -> PathStatus:
        """Return a path's status, which is `unlisted` if no folder around the path has one."""
        folder = paths.nearest_enclosing(path, self._folder_statuses)
        if folder is None:
            return UNLISTED
        return self._folder_statuses[folder]


class Scope(NamedTuple):
    """Which paths a target answers for, and how those without a digest are treated."""

    # Lists the tree, given the paths that the manifests list.
    inventory: Callable[[Set[str]], Inventory]
    # The first rule that answers for a path decides. A path that no rule answers for is `unlisted`.
    rules: tuple[Rule, ...] = ()
    # Whether a listed file that is itself a manifest is read, and its entries checked too.
    follows_nested: bool = True

    def statuses(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        """Return the status of every given path."""
        decided = apply_rules(self.rules, nodes)
        return {path: decided.get(path, UNLISTED) for path in nodes}

    def with_first_rule(self, rule: Rule) -> Scope:
        """Return this scope with one more rule, which takes precedence over all the others."""
        return Scope(self.inventory, (rule, *self.rules), self.follows_nested)


class EntireTree:
    """An inventory of every path in a tree. In a skipped folder, it finds only the listed paths."""

    def __init__(self, tree: Tree, skipped_folders: Set[str] = frozenset()) -> None:
        self._tree = tree
        self._skipped_folders = skipped_folders

    def __call__(self, listed: Set[str]) -> Inventory:
        return self._tree.list([""], deep=True, also=listed, skip=self._skipped_folders)


class ListedPaths:
    """An inventory that looks for the listed paths, and for nothing else."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def __call__(self, listed: Set[str]) -> Inventory:
        return Inventory(self._tree.look(listed))


def listed_paths_scope(tree: Tree) -> Scope:
    """Return a scope in which the manifests answer for the files that they list, and for no others."""
    return Scope(ListedPaths(tree), follows_nested=False)


class Runtime(NamedTuple):
    """What an installation says of the Python that uses it."""

    prefix: str
    version: str | None


def _no_repair_steps(damage: Damage) -> Sequence[Remedy]:
    return ()


def _no_wheels() -> Sequence[str]:
    return ()


def _no_neighbours() -> Sequence[PlacedManifest]:
    return ()


class Target(NamedTuple):
    """One thing to verify. The fields that are functions put off their work until a stage needs it."""

    # The target's name in the report.
    label: str
    tree: Tree
    # The manifests that no other manifest lists. Each stands for one package.
    outermost: Sequence[PlacedManifest]
    scope: Scope
    # Findings that were made while the target was classified.
    notes: Sequence[Finding] = ()
    # Files that had to be hashed to classify the target.
    hashed: Mapping[str, Hashed] = MappingProxyType({})
    # Returns how to get damaged packages back, where there is a better way than a new download.
    repair_steps: Callable[[Damage], Sequence[Remedy]] = _no_repair_steps
    # Whether the packages rightly hold no file, as conda's metapackages do.
    may_be_empty: bool = False

    # Returns the paths of the wheels in the tree. Each wheel becomes a target of its own.
    wheels: Callable[[], Sequence[str]] = _no_wheels
    # If this target is such a wheel, its path in the target that holds it.
    found_at: str | None = None
    # Whether the target holds nothing but other targets, and is therefore left out of the report.
    only_holds_targets: bool = False

    # Only the target of an installation has this field and those after it.
    runtime: Runtime | None = None
    # Returns the records of all the distributions that share the tree.
    neighbours: Callable[[], Sequence[PlacedManifest]] = _no_neighbours
    # The whole prefix, if a baseline is to be saved of the installation.
    prefix_tree: Tree | None = None
    # The files that a process has mapped as code. Only the first target of the process has them.
    mapped_files: Sequence[MappedFile] = ()

    def with_notes(self, notes: Iterable[Finding]) -> Target:
        """Return this target with more notes after its own."""
        return self._replace(notes=[*self.notes, *notes])
