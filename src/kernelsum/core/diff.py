"""How two releases differ, down to the GPU code in their libraries, and the words for that."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

CodeChange = Literal["same", "changed", "added", "removed"]

_VERB_BY_CHANGE: dict[CodeChange, str] = {
    "changed": "changed",
    "added": "was added",
    "removed": "was removed",
    "same": "is the same",
}


@dataclass(frozen=True)
class BinaryDiff:
    """How the host code of a binary changed, and its GPU code for each architecture, such as `sm_90a`."""

    host: Literal["same", "changed"]
    gpu: Mapping[str, CodeChange]

    @property
    def gpu_differs(self) -> bool:
        """Tell whether GPU code was changed, added or removed."""
        return any(change != "same" for change in self.gpu.values())


@dataclass(frozen=True)
class Move:
    """A file's path in the old release and in the new one."""

    old: str
    new: str


@dataclass(frozen=True)
class Diff:
    """How two releases differ. `incomparable` paths share no strong algorithm."""

    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    moved: tuple[Move, ...]
    rebuilt: tuple[Move, ...]
    incomparable: tuple[str, ...]
    unchanged: int
    # The latest paths of the differences above that are only empty files or dist-info bookkeeping.
    bookkeeping: tuple[str, ...] = ()
    # What changed inside each binary. It is None unless the diff is deep.
    binaries: Mapping[str, BinaryDiff] | None = None
    # The files of a deep diff that differ, and may hold GPU code that could not be read.
    unread: tuple[str, ...] = ()

    @property
    def differs(self) -> bool:
        """Tell whether any file is known to differ."""
        return bool(self.added or self.removed or self.changed or self.moved or self.rebuilt)

    @property
    def identical(self) -> bool:
        """Tell whether every file is known to be the same."""
        return not self.differs and not self.incomparable


def sort_architectures(architectures: Iterable[str]) -> list[str]:
    """Sort architectures by family and then by generation, so that sm_90 comes before sm_100."""
    return sorted(architectures, key=_family_and_generation)


def _family_and_generation(architecture: str) -> tuple[str, int, str]:
    family = re.split(r"\d", architecture, maxsplit=1)[0]
    number = architecture.removeprefix(family)
    # A letter is a digit in AMD's gfx90a, and a suffix in NVIDIA's sm_90a.
    digits = number if family == "gfx" else number.rstrip("af")
    return family, len(digits), number


def describe_gpu_changes(binaries: Iterable[BinaryDiff], *, with_same: bool = False) -> str:
    """Return the rest of a sentence that starts with "GPU code", or "" if there is nothing to say.

    An example is "changed for sm_80, sm_90; was added for sm_100".
    """
    overall: dict[str, CodeChange] = {}
    for binary in binaries:
        for architecture, change in binary.gpu.items():
            if change == "same" and not with_same:
                continue
            # An architecture that fared differently in two binaries has simply changed.
            if overall.setdefault(architecture, change) != change:
                overall[architecture] = "changed"
    clauses = []
    for change, verb in _VERB_BY_CHANGE.items():
        architectures = [architecture for architecture in overall if overall[architecture] == change]
        if architectures:
            clauses.append(f"{verb} for {', '.join(sort_architectures(architectures))}")
    return "; ".join(clauses)
