"""Apply an image's layers in order, as umoci unpacks them."""

import dataclasses
import posixpath
from collections import defaultdict

from kernelsum.core import paths
from kernelsum.core.digests import HASHERS
from kernelsum.trees.base import Node
from kernelsum.trees.image.index import Layer
from kernelsum.trees.links import follow
from kernelsum.trees.stream.cursor import Damage, blaming
from kernelsum.trees.stream.passes import Capture, HardLink
from kernelsum.trees.stream.table import Entry, Part

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


class Stack:
    """The root folder that the layers so far make."""

    def __init__(self, capture: Capture) -> None:
        self._capture, self.table = capture, capture.table
        # For each folder, the names that were taken out of it and the layer that last did so.
        self.removed: dict[str, dict[str, int]] = defaultdict(dict)
        self._number = 0
        # The folders that this layer has written in or under, and those that now hold nothing older.
        self._touched: set[str] = set()
        self._swept: set[str] = set()

    def apply(self, layer: Layer, part: Part) -> None:
        self._number += 1
        self._touched, self._swept = {""}, set()
        with blaming(part.name):
            # A plain layer's two digests are one, and it need not be hashed twice.
            digest = None if layer.digest == layer.diff_id else layer.digest
            stored = {digest: HASHERS[digest[:6]]()} if digest else {}
            inflated = {layer.diff_id: HASHERS[layer.diff_id[:6]]()}
            for name, entry in self._capture.members(
                part, stored=[*stored.values()], inflated=[*inflated.values()], layer=self._number
            ):
                self._add(name, entry)
            for digest, hasher in (*stored.items(), *inflated.items()):
                if hasher.digest().hex() != digest[7:]:
                    raise Damage(f"does not match its digest {digest}; pull or save the image again")

    def _add(self, name: str, entry: Entry | HardLink) -> None:
        folder, base = self._place(name)
        if base.startswith(_WHITEOUT):
            self._white_out(folder, base)
            return
        if not base:
            if isinstance(entry, HardLink) or entry.kind is not Node.FOLDER:
                raise Damage("cannot be applied: it replaces the root folder")
            return
        if (obstacle := self.table.make_folders(folder, self._number)) is not None:
            raise Damage(f"cannot be applied: it writes {name}, but /{obstacle} is not a folder")
        path = paths.join(folder, base)
        stays = path in self.table.folders and isinstance(entry, Entry) and entry.kind is Node.FOLDER
        if self.table.get(path) and not stays:
            self._remove(path)
        self.table.put(path, self._linked(name, entry) if isinstance(entry, HardLink) else entry)
        while folder not in self._touched:
            self._touched.add(folder)
            folder = paths.parent(folder)

    def _place(self, name: str) -> tuple[str, str]:
        """A member's real folder and its own name. Nothing leads above the root, and links are followed."""
        if not paths.is_normal(name):
            name = posixpath.normpath(f"/{name}").lstrip("/")
        folder, _, base = name.rpartition("/")
        if folder in self.table.folders:
            return folder, base
        trail = follow(self.table, folder)
        if trail.loops:
            raise Damage(f"cannot be applied: {name} lies behind a loop of links")
        return trail.real, base

    def _linked(self, name: str, link: HardLink) -> Entry:
        original = self.table.get(paths.join(*self._place(link.target)))
        if original is None or original.kind is Node.FOLDER:
            raise Damage(f"cannot be applied: {name} is a hard link to {link.target}, which is not a file")
        return dataclasses.replace(original, layer=self._number)

    def _white_out(self, folder: str, base: str) -> None:
        """Only what lower layers wrote goes, wherever the whiteout stands in its own layer."""
        name = base.removeprefix(_WHITEOUT)
        if name in ("", ".", ".."):
            raise Damage(f"cannot be applied: its whiteout {base} names no file")
        pending = self._sweep(folder) if base == _OPAQUE else [paths.join(folder, name)]
        while pending:
            if entry := self.table.get(path := pending.pop()):
                if entry.layer == self._number or (entry.kind is Node.FOLDER and path in self._touched):
                    pending += self._sweep(path)
                else:
                    self._remove(path)

    def _sweep(self, folder: str) -> list[str]:
        if folder in self._swept:
            return []
        self._swept.add(folder)
        return [paths.join(folder, name) for name in self.table.folders.get(folder, ())]

    def _remove(self, path: str) -> None:
        for folder, names in self.table.remove(path):
            self.removed[folder].update(dict.fromkeys(names, self._number))
