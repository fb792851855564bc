"""The root folder that an image's layers make."""

from collections.abc import Sequence

from kernelsum.core import paths
from kernelsum.hashing.engine import Engine
from kernelsum.trees.image.layers import Stack
from kernelsum.trees.source import Source
from kernelsum.trees.stream.tree import CapturedTree


class ImageTree(CapturedTree):
    def __init__(
        self,
        stack: Stack,
        steps: Sequence[str],
        location: str,
        store: str,
        sources: list[Source],
        engine: Engine,
    ) -> None:
        super().__init__(stack.table, location, store, sources, engine)
        self._removed, self._steps = stack.removed, steps

    def history(self, path: str) -> str | None:
        trail = self._follow(path)
        # A link that was made later than its target is what put those bytes at this path.
        entries = filter(None, map(self._table.get, (trail.real, *trail.links)))
        written = max((entry.layer for entry in entries), default=0)
        removed = 0 if trail.kind else self._remover(trail.real)
        if removed and removed >= written:
            return f"removed by {self._layer(removed)}"
        if written and (trail.kind or self.link_text(path) is not None):
            return f"last written by {self._layer(written)}"
        return None

    def _remover(self, real: str) -> int:
        """The layer that removed a path, or else the nearest thing above it that is no longer a folder."""
        while real not in self._table.folders:
            if layer := self._removed.get(paths.parent(real), {}).get(paths.base_name(real)):
                return layer
            real = paths.parent(real)
        return 0

    def _layer(self, number: int) -> str:
        step = self._steps[number - 1]
        return f"layer {number} ({step})" if step else f"layer {number}"
