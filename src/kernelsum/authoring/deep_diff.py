"""Compare the files of two releases themselves, and look into the libraries that differ."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import closing
from typing import NamedTuple

from kernelsum import trees
from kernelsum.authoring.differences import Release, compare_releases
from kernelsum.binaries import code
from kernelsum.binaries.code import NO_CODE, UNKNOWN_TYPE, Code
from kernelsum.binaries.files import FileSet, Previews, read_on_disk
from kernelsum.core import digests, paths
from kernelsum.core.diff import Diff
from kernelsum.core.digests import Hashed
from kernelsum.errors import TargetError, UsageError, describe_error
from kernelsum.hashing.engine import Engine
from kernelsum.system import threads
from kernelsum.targets import named
from kernelsum.trees.base import Node, SeekableTree
from kernelsum.trees.compression import Cursor
from kernelsum.trees.folder import FolderTree
from kernelsum.trees.zip import ZipTree

# Two files of this size are compared directly. That can stop at the first difference, and hashing cannot.
_BYTES_WORTH_COMPARING = 1 << 20
# Each thread holds a few megabytes of its file.
_MOST_THREADS = 8
# A file with such a name may hold GPU code, so it must not be passed over if it cannot be read.
_BINARY_SUFFIXES = (
    *(".so", ".dll", ".pyd", ".dylib", ".a", ".o"),
    *(".cubin", ".fatbin", ".ptx", ".ltoir", ".hsaco", ".co", ".hipfb", ".spv", ".metallib"),
)


class _Side:
    """One of the two releases: a folder, an archive, or a single file."""

    def __init__(self, location: str, engine: Engine) -> None:
        named_path = named.look_up(FolderTree, location)
        self.location = location
        self.single_file = None
        self._sizes: dict[str, int] = {}
        self.previews = Previews(code.read_tables)
        self.tree = named_path.folder
        if named_path.is_folder:
            self.tree = FolderTree(location)
        elif named_path.is_named_as_a_manifest:
            raise UsageError(f"--deep compares files, and {location} is a manifest; name its folder")
        elif named_path.is_archive:
            self.tree = trees.open_archive(
                self.tree, named_path.name, location, lambda _: False, engine, self.previews
            )
        else:
            self.single_file = named_path.name

    def close(self) -> None:
        self.tree.close()

    def path_of(self, name: str) -> str:
        """Return the path in the tree of a file in the diff. Two single files go by one name there."""
        return self.single_file or name

    def list_nodes(self, single_name: str | None) -> dict[str, Node]:
        """Return all but the folders, by their names in the diff. Raise TargetError for a faulty tree."""
        if single_name:
            return {single_name: Node.FILE}
        inventory = self.tree.list([""], deep=True, skip={".git"})
        for fault in inventory.faults:
            if fault.severity == "error":
                raise TargetError(f"{fault.path} in {self.location} {fault.message}")
        return {path: node for path, node in inventory.nodes.items() if node is not Node.FOLDER}

    def size_of(self, name: str) -> int:
        """Return the size of a regular file, or 0 for anything else."""
        if name not in self._sizes:
            path = self.path_of(name)
            status = self.tree.status([path]).get(path)
            self._sizes[name] = status.size if status else 0
        return self._sizes[name]

    def hash_nodes(self, nodes: Mapping[str, Node], other_sizes: Set[int], engine: Engine) -> Release:
        """Return a digest for each node. `other_sizes` has the sizes of the other side's files.

        Where a description of a node is enough to tell it from others, that is hashed instead.
        """
        descriptions: dict[str, object] = {}
        for name, node in nodes.items():
            size = self.size_of(name)
            if node is not Node.FILE:
                descriptions[name] = (node.value, self.tree.link_text(name))
            elif size >= _BYTES_WORTH_COMPARING and size not in other_sizes:
                descriptions[name] = size
        plan = {self.path_of(name): ("sha256",) for name in nodes if name not in descriptions}
        measured = self.tree.measure(plan, engine)
        if measured.errors:
            path = min(measured.errors)
            error = measured.errors[path]
            raise TargetError(f"cannot read {path} in {self.location}: {describe_error(error)}")
        release = {}
        for name in nodes:
            if name in descriptions:
                # This digest is longer than any file's, so no file can pass for a description.
                release[name] = {"sha256": digests.compute("sha512", ascii(descriptions[name]).encode())}
            else:
                release[name] = measured.hashed[self.path_of(name)].digests
        return release


class _Reading(NamedTuple):
    """Files of one side that one thread reads."""

    side: _Side
    names: Sequence[str]
    size: int


def deep_diff(old_location: str, new_location: str, engine: Engine) -> Diff:
    """Compare two folders, archives or single files, whatever their manifests say."""
    with closing(_Side(old_location, engine)) as old, closing(_Side(new_location, engine)) as new:
        if bool(old.single_file) != bool(new.single_file):
            single = old if old.single_file else new
            raise UsageError(f"{single.location} is a single file, so the other side must be one too")
        return _add_binaries(_compare_files(old, new, engine), old, new, engine)


def _compare_files(old: _Side, new: _Side, engine: Engine) -> Diff:
    old_nodes = old.list_nodes(new.single_file)
    new_nodes = new.list_nodes(new.single_file)
    if not old_nodes and not new_nodes:
        raise TargetError(f"neither {old.location} nor {new.location} holds a file")
    is_same = _compare_large_files(old, new, old_nodes.keys() & new_nodes.keys(), engine)
    for name in is_same:
        del old_nodes[name], new_nodes[name]
    old_release = old.hash_nodes(old_nodes, set(map(new.size_of, new_nodes)), engine)
    new_release = new.hash_nodes(new_nodes, set(map(old.size_of, old_nodes)), engine)
    diff = compare_releases(old_release, new_release, pairs_libraries=True)
    changed = [name for name in is_same if not is_same[name]]
    unchanged = diff.unchanged + len(is_same) - len(changed)
    return dataclasses.replace(diff, changed=tuple(sorted([*diff.changed, *changed])), unchanged=unchanged)


def _compare_large_files(old: _Side, new: _Side, names: Iterable[str], engine: Engine) -> dict[str, bool]:
    """Tell whether each large file is the same on both sides. A tar has hashed its files already."""
    old_tree, new_tree = old.tree, new.tree
    if not isinstance(old_tree, SeekableTree) or not isinstance(new_tree, SeekableTree):
        return {}
    is_same = {}

    def compare(name: str) -> None:
        try:
            is_same[name] = _have_same_bytes(old_tree, old.path_of(name), new_tree, new.path_of(name))
        except OSError as error:
            raise TargetError(f"cannot compare {name}: {describe_error(error)}") from None

    large = [name for name in names if old.size_of(name) >= _BYTES_WORTH_COMPARING]
    _in_threads(compare, large, engine)
    return is_same


def _have_same_bytes(old: SeekableTree, old_path: str, new: SeekableTree, new_path: str) -> bool:
    if old.size(old_path) != new.size(new_path):
        return False
    if isinstance(old, ZipTree) and isinstance(new, ZipTree) and old.crc(old_path) != new.crc(new_path):
        return False
    new_bytes = Cursor(map(bytes, new.chunks(new_path)))
    if any(chunk != new_bytes.read(len(chunk)) for chunk in old.chunks(old_path)):
        return False
    return not new_bytes.read(1)


def _add_binaries(diff: Diff, old: _Side, new: _Side, engine: Engine) -> Diff:
    """Return a diff with what changed inside each of its binaries, and with those that could not be read."""
    # For each file's latest name, its names on the two sides.
    pairs: dict[str, tuple[str | None, str | None]] = {name: (name, name) for name in diff.changed}
    pairs.update({move.new: (move.old, move.new) for move in diff.rebuilt})
    pairs.update({name: (None, name) for name in diff.added})
    pairs.update({name: (name, None) for name in diff.removed})
    old_names = [old_name for old_name, _ in pairs.values() if old_name]
    new_names = [new_name for _, new_name in pairs.values() if new_name]
    codes = _read_codes([*_plan_readings(old, old_names), *_plan_readings(new, new_names)], engine)

    binaries = {}
    unread = []
    for name, (old_name, new_name) in sorted(pairs.items()):
        before = codes.get((old, old_name)) if old_name else NO_CODE
        after = codes.get((new, new_name)) if new_name else NO_CODE
        if before is None or after is None:
            unread.append(name)
        elif before.is_unknown or after.is_unknown:
            was_or_is_binary = before.host or before.gpu or after.host or after.gpu
            if was_or_is_binary or _is_named_as_a_binary(name):
                unread.append(name)
        else:
            # Of a library that was added or removed, there is more to say only if it has GPU code.
            if (old_name and new_name) or before.gpu or after.gpu:
                binaries[name] = code.compare(before, after)
            if before.mixed != after.mixed:
                unread.append(name)
    return dataclasses.replace(diff, binaries=binaries, unread=tuple(unread))


def _is_named_as_a_binary(name: str) -> bool:
    return name.lower().endswith(_BINARY_SUFFIXES) or ".so." in paths.base_name(name)


def _plan_readings(side: _Side, names: Sequence[str]) -> list[_Reading]:
    """Share out the files of a side. Those of a tar stay together, so that each pass serves them all."""
    if isinstance(side.tree, SeekableTree):
        return [_Reading(side, [name], side.size_of(name)) for name in names]
    return [_Reading(side, names, sum(map(side.size_of, names)))]


def _read_codes(readings: Sequence[_Reading], engine: Engine) -> dict[tuple[_Side, str], Code]:
    """Hash the code in each file. Leave out the files that are damaged."""
    codes = {}

    def read(reading: _Reading) -> None:
        side = reading.side
        by_path = _read_code_in(side, [side.path_of(name) for name in reading.names], engine)
        for name in reading.names:
            if side.path_of(name) in by_path:
                codes[side, name] = by_path[side.path_of(name)]

    # Tasks are taken from the end, so the longest start first.
    _in_threads(read, sorted(readings, key=lambda reading: reading.size), engine)
    return codes


def _read_code_in(side: _Side, file_paths: Sequence[str], engine: Engine) -> dict[str, Code]:
    tree = side.tree
    statuses = tree.status(file_paths)
    codes = {path: UNKNOWN_TYPE for path in file_paths if path not in statuses}
    streamed = {}
    real_paths = {}
    for path, status in statuses.items():
        disk_path = tree.locate(path)
        if disk_path is None:
            # A library often has several links, and in a tar each would take a pass of its own.
            real_paths[path] = tree.resolve(path) or path
            streamed[real_paths[path]] = Hashed(status.size, {})
            continue
        file_code = read_on_disk(disk_path, code.read_code)
        if file_code:
            codes[path] = file_code
    files = FileSet(tree, streamed, reads_ahead=engine.jobs > 1 and isinstance(tree, ZipTree))
    files.start_from(side.previews)
    by_real_path = files.read(dict.fromkeys(streamed, code.read_code))
    for path, real_path in real_paths.items():
        if real_path in by_real_path:
            codes[path] = by_real_path[real_path]
    return codes


def _in_threads[Task](work: Callable[[Task], None], tasks: Sequence[Task], engine: Engine) -> None:
    pending = list(tasks)

    def work_on_pending(stop: threading.Event) -> None:
        for task in threads.drain(pending, stop):
            work(task)

    threads.run(work_on_pending, min(engine.jobs, _MOST_THREADS, len(pending)))
