"""The rules for members' names, links and duplicates, which hold in every kind of archive."""

import posixpath

from kernelsum.core import paths
from kernelsum.core.findings import Finding, finding
from kernelsum.trees.base import Node


def place(name: str) -> tuple[str, bool]:
    """A member's path, with "" for the root, and whether unpacking it stays inside the archive's folder."""
    if paths.is_normal(name):
        return name, name[1:3] != ":/" and "\0" not in name
    path = posixpath.normpath(name)
    # Tools differ on `a/../b`: some follow `a`, some drop the dots, and some skip the member.
    is_safe = not paths.escapes(path) and ".." not in name.split("/")
    return "" if is_safe and path == "." else path, is_safe


class Faults:
    """What is wrong with an archive's members, while they are being listed."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Finding] = {}
        # The paths that are never opened.
        self.nodes: dict[str, Node] = {}

    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._found.values())

    def note(self, item: Finding) -> None:
        self._found.setdefault((item.kind, item.path), item)

    def refuse(self, item: Finding) -> None:
        self.note(item)
        self.nodes[item.path] = Node.FAULTY

    def outside(self, path: str) -> None:
        self._unsafe(path, "is a member that would be written outside the archive's folder")

    def through_link(self, path: str) -> None:
        self._unsafe(path, "is a member that would be written through a link")

    def link_out(self, path: str, target: str) -> None:
        self._unsafe(path, f"is a link to {target}, which is outside the archive")

    def link_anywhere(self, path: str) -> None:
        self._unsafe(path, "is a link member, which could lead anywhere once unpacked")

    def twice(self, path: str) -> None:
        message = "is in the archive twice, and installers differ on which one they keep"
        self.note(finding("conflict", path or ".", message))

    def under_file(self, path: str, file: str) -> None:
        self.refuse(finding("conflict", path, f"is a member under {file}, which is not a folder"))

    def _unsafe(self, path: str, message: str) -> None:
        self.refuse(finding("unsafe-path", path, message))
