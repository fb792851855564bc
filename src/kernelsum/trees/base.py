"""What a folder and an archive have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import Enum

from kernelsum.core import limits
from kernelsum.core.findings import Finding
from kernelsum.errors import LimitError

Chunk = bytes | bytearray
Chunks = Iterable[Chunk]


class Node(Enum):
    """What a path is, after following links."""

    FILE = "a regular file"
    FOLDER = "a folder"
    FOLDER_LINK = "a link to a folder"
    BROKEN_LINK = "a broken link"
    SPECIAL = "a FIFO, socket or device"
    # The tree has a finding of its own for the path, which is never opened.
    FAULTY = "faulty"

    def not_a_file(self) -> str:
        return f"is {self.value}, not a regular file"


class Tree(ABC):
    """`nodes` holds what has been listed so far, and `faults` what was wrong with the listing."""

    is_archive = False

    def __init__(self, location: str) -> None:
        self.location = location
        self.nodes: dict[str, Node] = {}
        self.faults: list[Finding] = []
        self._bytes_held = 0

    @abstractmethod
    def chunks(self, path: str) -> Chunks:
        """A regular file's bytes, in bounded pieces. The call and the iteration both raise OSError."""

    @abstractmethod
    def size(self, path: str) -> int:
        """A file's size, or 0 if it cannot be had."""

    def own_chunks(self) -> Chunks:
        """The bytes of an archive itself."""
        raise IsADirectoryError(self.location)

    def scan(self, folder: str = "", *, deep: bool = True) -> None:
        """Add what a folder holds to `nodes`."""

    def children(self, folder: str) -> list[str]:
        """The paths directly in a folder that has been scanned."""
        return []

    def subfolders(self, folder: str) -> list[str]:
        """Those of `children` that are folders or links to folders."""
        return []

    def probe(self, path: str) -> Node | None:
        """Add one path to `nodes` if it exists, without listing its folder."""
        return self.nodes.get(path)

    def reach(self, listed: Iterable[str]) -> None:
        """Look for listed paths that no scan has come across."""

    def enter(self, link: str, *, deep: bool = True) -> bool:
        """List a link to a folder as if it were the folder, unless it leads to an ancestor."""
        return False

    def resolve(self, path: str) -> str | None:
        """Where a path leads once links are followed, or None if that is outside the tree."""
        return path

    def close(self) -> None:
        """Release what the tree holds open."""

    def head(self, path: str, count: int) -> bytes:
        """At least the first `count` bytes of a file, or all of a shorter one."""
        pieces = []
        for chunk in self.chunks(path):
            pieces.append(chunk)
            count -= len(chunk)
            if count < 0:
                break
        return b"".join(pieces)

    def read(self, path: str, limit: int) -> bytes:
        """A whole file that must be smaller than `limit`."""
        if self.size(path) < limit and len(data := self.head(path, limit)) < limit:
            self._bytes_held += len(data)
            if self._bytes_held > limits.ALL_MANIFESTS_BYTES:
                raise LimitError(
                    f"{self.location} has over {limits.ALL_MANIFESTS_BYTES >> 20} MiB of manifests"
                )
            return data
        raise LimitError(f"{path} reaches the limit of {limit >> 20} MiB for a file of its kind")
