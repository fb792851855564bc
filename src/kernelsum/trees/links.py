"""Follow symbolic links under a root that is not this machine's."""

from collections.abc import Container, Iterable
from typing import NamedTuple, Protocol

from kernelsum.core import paths
from kernelsum.trees.base import Node

# What is at a path before links are followed. A string is a symbolic link's text.
Kind = Node | str

# Linux gives up after as many links. The bound on steps keeps a chain of long links from taking minutes.
_MOST_LINKS = 40
_MOST_STEPS = 4096


class Names(Protocol):
    """Answers for real paths: those from the root, with no link on the way. Both calls raise OSError."""

    @property
    def folders(self) -> Container[str]:
        """Real paths that are known to be folders."""

    def kind(self, real: str) -> Kind | None: ...
    def kinds(self, folder: str) -> Iterable[tuple[str, Kind]]: ...


class Trail(NamedTuple):
    """Where a path leads. Past a part that is absent, it goes on by name alone, as `realpath` does."""

    real: str
    # None if opening the path would fail.
    kind: Kind | None
    # The real path of each link that was followed.
    links: tuple[str, ...] = ()
    # Whether it would have left the root, if the root were an ordinary folder.
    escapes: bool = False
    loops: bool = False


def follow(names: Names, path: str, *, last: bool = True) -> Trail:
    """With `last` false, a link at the path's end is not followed. Raises OSError."""
    folder, _, name = path.rpartition("/")
    if folder in names.folders and name not in ("", ".", ".."):
        kind = names.kind(real := paths.join(folder, name))
        if not (last and isinstance(kind, str)):
            return Trail(real, kind)
        return _walk(names, folder, name, last)
    return _walk(names, "", path, last)


def _walk(names: Names, real: str, path: str, last: bool) -> Trail:
    pending, links = path.split("/")[::-1], list[str]()
    kind: Kind | None = Node.FOLDER
    is_broken = escapes = False
    for _ in range(_MOST_STEPS):
        if not pending:
            return Trail(real, None if is_broken else kind, tuple(links), escapes)
        name = pending.pop()
        is_broken |= kind is not Node.FOLDER
        if name == "..":
            escapes |= not real
            real, kind = paths.parent(real), Node.FOLDER
        elif name not in ("", "."):
            kind = names.kind(real := paths.join(real, name))
            if isinstance(kind, str) and (pending or last):
                if len(links) == _MOST_LINKS:
                    break
                links.append(real)
                pending += kind.split("/")[::-1]
                is_broken |= not kind
                escapes |= paths.is_absolute(kind)
                real, kind = "" if kind.startswith("/") else paths.parent(real), Node.FOLDER
    return Trail(real, None, tuple(links), escapes, loops=True)
