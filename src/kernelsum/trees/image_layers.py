"""Apply an image's layers in the two ways that runtimes do.

umoci, and most tools that flatten an image, unpack each layer over the earlier ones. Overlay storage, which
Docker, containerd and Podman use, unpacks each layer into an empty folder and then stacks the folders. The
results differ where a layer names a file through a link that another layer made, and in a few rarer cases.
"""

import dataclasses
import posixpath
from collections import defaultdict
from collections.abc import Sequence

from kernelsum.core import paths
from kernelsum.trees.base import Node
from kernelsum.trees.compression import DamagedStream
from kernelsum.trees.rooted import follow_links
from kernelsum.trees.tar_index import NO_LAYER, Entry, HardLink, TarIndex

# The members of one layer, in their order, each with its name in the tar.
Members = Sequence[tuple[str, Entry | HardLink]]

# A member named `.wh.NAME` deletes NAME. An opaque whiteout deletes all that its folder held.
_WHITEOUT_PREFIX = ".wh."
_OPAQUE_WHITEOUT = ".wh..wh..opq"


class FlatStack:
    """The root folder that umoci makes of the layers that were applied so far."""

    def __init__(self, index: TarIndex) -> None:
        self.index = index
        # For each folder, the names that were removed from it, and the layer that last removed each.
        self.removals: dict[str, dict[str, int]] = defaultdict(dict)
        self._current_layer = NO_LAYER
        # The folders that the current layer has written in or under.
        self._written_folders: set[str] = set()
        # The folders from which the current layer has already removed everything older.
        self._cleared_folders: set[str] = set()

    def apply(self, members: Members) -> None:
        """Apply the next layer. Raise DamagedStream if umoci could not."""
        self._current_layer += 1
        self._written_folders = {""}
        self._cleared_folders = set()
        for name, member in members:
            self._add(name, member)

    def _add(self, name: str, member: Entry | HardLink) -> None:
        """Apply one member, which replaces whatever is at its path."""
        folder, base_name = _locate(self.index, name)
        if base_name.startswith(_WHITEOUT_PREFIX):
            self._apply_whiteout(folder, base_name)
            return
        is_folder = isinstance(member, Entry) and member.kind is Node.FOLDER
        if not base_name:
            if not is_folder:
                raise DamagedStream("cannot be applied: it replaces the root folder")
            return
        if folder not in self.index.folders:
            obstacle = self.index.make_folders(folder, self._current_layer)
            if obstacle is not None:
                raise DamagedStream(f"cannot be applied: it writes {name}, but /{obstacle} is not a folder")
        older = self.index.folders[folder].get(base_name)
        if older and not (is_folder and older.kind is Node.FOLDER):
            self._remove(paths.join(folder, base_name))
        if isinstance(member, HardLink):
            member = self._resolve_hard_link(name, member)
        self.index.put(folder, base_name, member)
        while folder not in self._written_folders:
            self._written_folders.add(folder)
            folder = paths.parent(folder)

    def _resolve_hard_link(self, name: str, link: HardLink) -> Entry:
        """Return a copy of the entry that a hard link names, as written by the current layer."""
        folder, base_name = _locate(self.index, link.target)
        original = self.index.get(paths.join(folder, base_name))
        if original is None or original.kind is Node.FOLDER:
            raise DamagedStream(
                f"cannot be applied: {name} is a hard link to {link.target}, which is not a file"
            )
        return dataclasses.replace(original, layer=self._current_layer)

    def _apply_whiteout(self, folder: str, whiteout: str) -> None:
        """Remove what lower layers wrote. What the current layer writes stays, before or after this."""
        name = whiteout.removeprefix(_WHITEOUT_PREFIX)
        if name in ("", ".", ".."):
            raise DamagedStream(f"cannot be applied: its whiteout {whiteout} names no file")
        is_opaque = whiteout == _OPAQUE_WHITEOUT
        pending = self._start_clearing(folder) if is_opaque else [paths.join(folder, name)]
        while pending:
            path = pending.pop()
            entry = self.index.get(path)
            if entry is None:
                continue
            holds_new_entries = entry.kind is Node.FOLDER and path in self._written_folders
            if entry.layer == self._current_layer or holds_new_entries:
                pending += self._start_clearing(path)
            else:
                self._remove(path)

    def _start_clearing(self, folder: str) -> list[str]:
        """Mark a folder as cleared and return the paths in it. Return none if this layer did so before."""
        if folder in self._cleared_folders:
            return []
        self._cleared_folders.add(folder)
        return [paths.join(folder, name) for name in self.index.folders.get(folder, ())]

    def _remove(self, path: str) -> None:
        for folder, names in self.index.remove(path):
            self.removals[folder].update(dict.fromkeys(names, self._current_layer))


class OverlayStack:
    """The root folder that overlay storage shows of the layers that were applied so far."""

    def __init__(self) -> None:
        self.index = TarIndex()

    def apply(self, members: Members) -> None:
        """Unpack the next layer by itself, and lay it over the earlier ones."""
        layer = TarIndex()
        for name, member in members:
            self._unpack(layer, name, member)
        pending = [""]
        while pending:
            folder = pending.pop()
            self._hide_lower_entries(folder, layer.folders[folder])
            pending += self._show_entries(folder, layer.folders[folder])

    def _unpack(self, layer: TarIndex, name: str, member: Entry | HardLink) -> None:
        """Put a member into its layer's own folder, where there are no links but that layer's."""
        folder, base_name = _locate(layer, name)
        if not base_name:
            return
        if folder not in layer.folders and layer.make_folders(folder, NO_LAYER) is not None:
            return
        entry = self._find_original(layer, member) if isinstance(member, HardLink) else member
        if entry is None:
            return
        # A whiteout is stored under the name that it hides, so a later member of that name replaces it.
        layer.folders[folder].pop(_WHITEOUT_PREFIX + base_name, None)
        layer.put(folder, base_name, entry)

    def _find_original(self, layer: TarIndex, link: HardLink) -> Entry | None:
        """Return the entry that a hard link names, or None if only another layer's link leads there."""
        path = paths.join(*_locate(layer, link.target))
        original = layer.get(path) or self.index.get(path)
        if original is None or original.kind is Node.FOLDER:
            return None
        return original

    def _hide_lower_entries(self, folder: str, entries: dict[str, Entry]) -> None:
        """Act on the whiteouts that a layer has in one folder."""
        hidden = [
            name.removeprefix(_WHITEOUT_PREFIX) for name in entries if name.startswith(_WHITEOUT_PREFIX)
        ]
        # overlayfs merges the roots of all layers, even one that is marked as opaque.
        if folder and _OPAQUE_WHITEOUT in entries:
            hidden = list(self.index.folders[folder])
        for name in hidden:
            self.index.discard(paths.join(folder, name))

    def _show_entries(self, folder: str, entries: dict[str, Entry]) -> list[str]:
        """Put a layer's entries into one folder, and return the paths of the subfolders among them."""
        subfolders = []
        for name, entry in entries.items():
            if name.startswith(_WHITEOUT_PREFIX):
                continue
            if entry.kind is Node.FOLDER:
                path = paths.join(folder, name)
                subfolders.append(path)
                if path not in self.index.folders:
                    self.index.count_entry(len(path))
            self.index.put(folder, name, entry)
        return subfolders


def _locate(index: TarIndex, name: str) -> tuple[str, str]:
    """Return a member's real folder and its base name. No name or link can lead above the root."""
    folder, _, base_name = name.rpartition("/")
    # The index has only normal paths, so most names need no closer look.
    if folder in index.folders and base_name not in ("", ".", ".."):
        return folder, base_name
    if not paths.is_normal(name):
        name = posixpath.normpath(f"/{name}").lstrip("/")
    folder, _, base_name = name.rpartition("/")
    if folder in index.folders:
        return folder, base_name
    trail = follow_links(index, folder)
    if trail.loops:
        raise DamagedStream(f"cannot be applied: {name} lies behind a loop of links")
    return trail.real, base_name
