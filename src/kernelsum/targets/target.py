"""A target: a tree, its outermost manifests, and what they must list."""

from collections.abc import Callable, Mapping, Sequence, Set
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol

from kernelsum.core.digests import Hashed
from kernelsum.core.findings import AllowedReason, Cause, Finding
from kernelsum.core.shell import Remedy
from kernelsum.hashing.engine import Engine
from kernelsum.settings import Settings
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.trees.base import Inventory, Node, Tree
from kernelsum.trust.policy import Policy

# What git and huggingface_hub keep at the top of a checkout.
BOOKKEEPING = frozenset((".git", ".cache/huggingface"))


class Context(NamedTuple):
    """What a run gives to every stage."""

    settings: Settings
    policy: Policy
    engine: Engine


class PathStatus(NamedTuple):
    """What a path is, if no digest speaks for it."""

    kind: Literal[
        # No concern of this target.
        "outside",
        # It needs no digest.
        "exempt",
        # It is listed, and was verified in another way than by its digest.
        "proven",
        # It cannot be checked.
        "uncovered",
        # A gap in an anchored run, and no concern of a plain one.
        "uncovered-if-anchored",
        # It should not be there.
        "unlisted",
        # Left to the bytecode check.
        "cache",
    ]
    message: str = ""
    group: str | None = None
    allowed_reason: AllowedReason | None = None
    cause: Cause | None = None


OUTSIDE, EXEMPT, PROVEN, UNLISTED = (
    PathStatus("outside"),
    PathStatus("exempt"),
    PathStatus("proven"),
    PathStatus("unlisted"),
)


class Rule(Protocol):
    """One named reason why a path that has no digest is something other than `unlisted`."""

    def __call__(self, nodes: Mapping[str, Node], /) -> Mapping[str, PathStatus]:
        """Return a status for each path that this rule decides, and leave the other paths out."""


class Scope(NamedTuple):
    """Which paths a target answers for, and what the paths without a digest are."""

    # Given the listed paths, lists the tree.
    inventory: Callable[[Set[str]], Inventory]
    # The first rule that answers for a path decides. A path that no rule answers for is `unlisted`.
    rules: tuple[Rule, ...] = ()
    follows_nested: bool = True

    def statuses(self, nodes: Mapping[str, Node]) -> dict[str, PathStatus]:
        """Give each path its status. A rule sees only the paths that no earlier rule has decided."""
        decided: dict[str, PathStatus] = {}
        undecided = nodes
        for rule in self.rules:
            if not undecided:
                break
            answers = rule(undecided)
            if answers:
                decided.update(answers)
                undecided = {path: node for path, node in undecided.items() if path not in answers}
        return {path: decided.get(path, UNLISTED) for path in nodes}


def entire_tree(tree: Tree) -> Scope:
    """Every file of the tree must be vouched for."""
    skip = frozenset() if tree.container else BOOKKEEPING
    return Scope(lambda listed: tree.list([""], deep=True, also=listed, skip=skip))


def only_listed(tree: Tree) -> Scope:
    """The manifests claim what they list, and nothing else."""
    return Scope(lambda listed: Inventory(tree.look(listed)), follows_nested=False)


# The findings on damaged files, by the label of the outermost manifest that lists them.
DamageByPackage = Mapping[str, Sequence[Finding]]


class Runtime(NamedTuple):
    """What an installation says of the Python that uses it."""

    prefix: str
    version: str | None


class Target(NamedTuple):
    label: str
    tree: Tree
    outermost: Sequence[PlacedManifest]
    scope: Scope
    # What was noticed while it was classified.
    notes: Sequence[Finding] = ()
    # How to get damaged files back, where there is a better way than a new download.
    repair_steps: Callable[[DamageByPackage], Sequence[Remedy]] = lambda _: ()
    # The wheels in it, each of which is a target of its own.
    wheels: Callable[[], Sequence[str]] = tuple
    # For such a wheel, its path in the target before it.
    found_at: str | None = None
    # Files that had to be hashed to classify it.
    hashed: Mapping[str, Hashed] = MappingProxyType({})
    # Only installations have these. The neighbours are all the distributions that share the tree.
    runtime: Runtime | None = None
    neighbours: Callable[[], Sequence[PlacedManifest]] = tuple
    # Its packages rightly hold no file, as conda's metapackages do.
    may_be_empty: bool = False
    # It holds nothing but other targets, so it is left out of the report.
    only_holds_targets: bool = False
