"""A tree that answers from what the first pass remembers, and passes again only for the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import cast

from kernelsum.core.digests import Hashed
from kernelsum.errors import UsageError
from kernelsum.hashing.engine import Engine, Measurements, Plan
from kernelsum.hashing.results import Digests
from kernelsum.trees.base import Status
from kernelsum.trees.rooted import RootedTree
from kernelsum.trees.source import Source
from kernelsum.trees.stream.passes import Wanted, hash_member, revisit
from kernelsum.trees.stream.table import File, Part, Table


class CapturedTree(RootedTree):
    """`read` and `measure` raise TargetError if a further pass finds other bytes than the first."""

    def __init__(
        self, table: Table, location: str, store: str, sources: list[Source], engine: Engine
    ) -> None:
        super().__init__(table, location, store)
        self._table, self._sources, self._engine = table, sources, engine

    def _file(self, path: str) -> File:
        return cast(File, self._table.get(self._regular(path)))

    def status(self, paths: Iterable[str]) -> Mapping[str, Status]:
        found = {}
        for path in paths:
            with suppress(OSError):
                file = self._file(path)
                found[path] = Status(file.size, file.is_executable)
        return found

    def read(self, paths: Iterable[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        self._check_open()
        unkept = {}
        for path in paths:
            try:
                file = self._file(path)
            except OSError as error:
                yield path, error.with_traceback(None)
                continue
            if file.data is None:
                unkept[path] = file
            else:
                yield path, file.data[:limit]
        for path, _, data in self._again(unkept, {}, limit, self._engine):
            yield path, data

    def measure(self, plan: Plan, engine: Engine) -> Measurements:
        self._check_open()
        known, errors, unkept = Digests(), {}, {}
        for path, algorithms in plan.items():
            try:
                file = self._file(path)
            except OSError as error:
                errors[path] = error.with_traceback(None)
                continue
            if algorithms == ("sha256",):
                known.add(path, Hashed(file.size, {"sha256": file.sha256}))
            elif not algorithms:
                known.add(path, Hashed(file.size, {}))
            elif file.data is not None:
                known.add(path, hash_member((file.data,), algorithms))
            else:
                unkept[path] = file
        if unkept:
            engine.meter.start("hashing", sum(file.size for file in unkept.values()))
        for path, hashed, _ in self._again(unkept, plan, 0, engine):
            known.add(path, Hashed(hashed.size, {name: hashed.digests[name] for name in plan[path]}))
            engine.meter.advance(hashed.size)
        return Measurements(known, errors)

    def _again(
        self, files: Mapping[str, File], plan: Plan, limit: int, engine: Engine
    ) -> Iterator[tuple[str, Hashed, bytes]]:
        """One pass over each part that holds any of the files. Links to one file share its reading."""
        by_part: dict[Part, list[str]] = defaultdict(list)
        for path in sorted(files, key=lambda path: files[path].layer):
            by_part[files[path].part].append(path)
        for part, names in by_part.items():
            for source in self._sources:
                source.check_unchanged()
            # A hard link may be of a later layer than its data.
            names.sort(key=lambda path: files[path].offset)
            groups = [tuple(same) for _, same in groupby(names, lambda path: files[path].offset)]
            wanted = (
                Wanted(files[same[0]], tuple(name for path in same for name in plan.get(path, ())), limit)
                for same in groups
            )
            for same, (hashed, data) in zip(groups, revisit(part, wanted, engine), strict=True):
                for path in same:
                    yield path, hashed, data

    def _check_open(self) -> None:
        if any(source.is_closed for source in self._sources):
            raise UsageError(f"{self._label} has been closed; open it again")

    def close(self) -> None:
        if not self._is_view:
            for source in self._sources:
                source.close()
