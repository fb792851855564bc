"""The folders of `--wheels`: what they hold already, and how a download gets into the first of them."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from kernelsum.core import digests
from kernelsum.errors import TargetError, describe_error
from kernelsum.formats.record import canonical_name
from kernelsum.locks.model import Hash, is_sdist
from kernelsum.targets.archive import is_wheel, project_name
from kernelsum.targets.environments.wheels import read_build

_CHUNK_BYTES = 1 << 20
_UNSAFE_IN_A_NAME = re.compile(r"^[.-]|[^\w.+!-]", re.A)
_LONGEST_NAME = 250


class WheelFolders:
    """The files in `--wheels`. Any thread may add one, and `close` removes every unfinished download."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._destination = folders[0]
        self._drafts: set[str] = set()
        # The folder that each replaced wheel was moved to, by the location that the wheel had.
        self.moved_to: dict[str, str] = {}
        self._is_closed = False
        self._lock = threading.Lock()
        # The locations of the wheels and sdists, by the canonical name of their project.
        self._by_project: dict[str, list[str]] = defaultdict(list)
        try:
            for folder in folders:
                os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise TargetError(f"cannot make the folder {folder}: {describe_error(error)}") from None
        for folder in folders:
            for parent, _, names in os.walk(folder):
                for name in sorted(names):
                    # A check looks at no other file, so a wheel's backup copy does not count as present.
                    if is_wheel(name) or is_sdist(name):
                        self._by_project[_project_of(name)].append(os.path.join(parent, name))

    def find(self, project: str, hashes: Set[Hash]) -> dict[str, set[Hash]]:
        """Return the locations of a project's files that have one of the hashes, with their own hashes."""
        matches = {}
        for location in filter(os.path.isfile, self._by_project.get(project, ())):
            with suppress(OSError):
                actual = _hash_file(location, hashes)
                if not actual.isdisjoint(hashes):
                    matches[location] = actual
        return matches

    def add(self, name: str, hashes: Set[Hash], chunks: Iterable[bytes]) -> tuple[str, set[Hash]] | None:
        """Write a download, and give it its name only if it has one of the hashes.

        Return its location and its own hashes, or None if it has other bytes.
        """
        # A lock or an index chose the name, so it may hold no separator.
        safe_name = _UNSAFE_IN_A_NAME.sub("_", name[-_LONGEST_NAME:])
        location = os.path.join(self._destination, safe_name)
        draft = os.path.join(self._destination, f".kernelsum-{os.urandom(6).hex()}")
        try:
            with self._create(draft) as file:
                actual = _hash(_written_to(file, chunks), hashes)
            if actual.isdisjoint(hashes):
                return None
            with self._lock:
                self._set_aside(location, actual)
                # There is no need to wait for the disk, since every later use hashes the file again.
                os.replace(draft, location)
        except OSError as error:
            raise TargetError(f"cannot write {location}: {describe_error(error)}") from None
        finally:
            with suppress(OSError):
                os.unlink(draft)
        return location, actual

    def close(self) -> None:
        """Remove the drafts. After Ctrl-C, a thread that waits for the network never removes its own."""
        with self._lock:
            self._is_closed = True
        for draft in self._drafts:
            with suppress(OSError):
                os.unlink(draft)

    def _set_aside(self, location: str, new_hashes: Set[Hash]) -> None:
        """Move a readable wheel that is about to be replaced into a subfolder, where a check still finds it.

        The wheel may be the only copy of the user's own build, which often has the locked wheel's name.
        """
        if not os.path.isfile(location) or read_build(location) is None:
            return
        # Two environments of an image may need one wheel, and both may have downloaded it.
        if _hash_file(location, new_hashes) == new_hashes:
            return
        folder = os.path.join(self._destination, f"replaced-{os.urandom(4).hex()}")
        os.mkdir(folder)
        os.rename(location, os.path.join(folder, os.path.basename(location)))
        self.moved_to[location] = folder

    def _create(self, draft: str) -> BinaryIO:
        with self._lock:
            if self._is_closed:
                raise InterruptedError("the run was stopped")
            self._drafts.add(draft)
            return open(draft, "xb")


def _project_of(file_name: str) -> str:
    """Return the project in the name of a wheel or an sdist. Only an sdist's project may hold a hyphen."""
    if is_wheel(file_name):
        return project_name(file_name)
    return canonical_name(file_name.rpartition("-")[0])


def _written_to(file: BinaryIO, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each chunk once it has been written."""
    for chunk in chunks:
        file.write(chunk)
        yield chunk


def _hash_file(location: str, hashes: Set[Hash]) -> set[Hash]:
    """Hash a file with each algorithm that the hashes use."""
    with open(location, "rb") as file:
        return _hash(iter(partial(file.read, _CHUNK_BYTES), b""), hashes)


def _hash(chunks: Iterable[bytes], hashes: Set[Hash]) -> set[Hash]:
    """Hash a stream with each algorithm that the hashes use."""
    algorithms = tuple({algorithm for algorithm, _ in hashes})
    return set(digests.hash_chunks(chunks, algorithms).digests.items())
