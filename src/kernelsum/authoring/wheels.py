"""Open a wheel whose manifests are to be refreshed, and replace it with the result."""

import os
from collections.abc import Iterator, Mapping, Set
from contextlib import closing

from kernelsum.core import paths
from kernelsum.core.findings import Finding, unreadable
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.errors import TargetError
from kernelsum.hashing.engine import Engine
from kernelsum.system.files import remove_temporary_files, replace_files
from kernelsum.targets import archive
from kernelsum.trees import zip_rewrite
from kernelsum.trees.folder import FolderTree
from kernelsum.trees.zip import ZipTree


class Wheel:
    """A wheel on disk that is open for an update. The caller closes its tree."""

    def __init__(self, location: str, engine: Engine) -> None:
        folder_location, native_name = os.path.split(location)
        self._folder = FolderTree(folder_location or ".")
        self._name = paths.from_native(native_name)
        self._engine = engine
        target = archive.open_archive_target(self._folder, self._name, location, engine)
        assert isinstance(target.tree, ZipTree)
        self.tree = target.tree
        (self.record,) = target.outermost
        self.members, faults = self.tree.list([""], deep=True)
        self._faults = [*faults, *target.notes]

    def require_sound_directory(self) -> None:
        """Refuse a wheel that installers could unpack in different ways. A new RECORD would hide that."""
        for fault in self._faults:
            if fault.severity == "error":
                raise self._unsound(fault)

    def require_sound_members(self, already_read: Set[str]) -> None:
        """Read each member that no manifest needed, such as a signature, so that none is copied unchecked."""
        unread = dict.fromkeys(self.members.keys() - already_read, ())
        for path, error in self.tree.measure(unread, self._engine).errors.items():
            raise self._unsound(unreadable(path, error))

    def signatures(self) -> list[str]:
        """Return the signatures that lie beside the wheel."""
        return list(self._folder.look([self._name + suffix for suffix in SIGNATURE_SUFFIXES]))

    def save(self, contents: Mapping[str, bytes], removed: Set[str]) -> None:
        """Replace the wheel atomically. Some members get new content, and others are left out."""
        remove_temporary_files(self._folder.location, self._folder.children(""))
        replace_files({self.tree.location: self._new_bytes(contents, removed)})

    def _new_bytes(self, contents: Mapping[str, bytes], removed: Set[str]) -> Iterator[bytes]:
        by_offset = {self.tree.offset_of(path): data for path, data in contents.items()}
        removed_offsets = set(map(self.tree.offset_of, removed))
        # Windows cannot replace a file that is open.
        with closing(self.tree):
            yield from zip_rewrite.rewrite(self.tree.source, by_offset, removed_offsets)

    def _unsound(self, fault: Finding) -> TargetError:
        culprit = "it" if fault.path == "." else fault.path
        return TargetError(
            f"{self.tree.location} is not a sound archive, so build it again: {culprit} {fault.message}"
        )
