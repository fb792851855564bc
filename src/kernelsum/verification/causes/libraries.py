"""Explain a modified ELF library, by comparing it with the one in its original wheel if that is at hand.

A verdict is about the very bytes that the run verified. Whenever the library is read, it must have the digest
that was measured, and whenever the original is read, it must have the digest that its RECORD lists.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial

from kernelsum.binaries import code, elf, memory, search_path, stripping
from kernelsum.binaries.code import Code
from kernelsum.binaries.files import BinaryFile, FileSet
from kernelsum.binaries.image import LoadedImage, read_image
from kernelsum.binaries.search_path import SearchPath
from kernelsum.core import digests
from kernelsum.core.diff import describe_gpu_changes
from kernelsum.core.digests import Hashed
from kernelsum.core.manifest import FileDigest
from kernelsum.errors import LimitError, TargetError
from kernelsum.targets.manifests import PlacedManifest
from kernelsum.targets.target import Target
from kernelsum.trees.archive import FileSource
from kernelsum.trees.zip import ZipTree
from kernelsum.verification import compare
from kernelsum.verification.causes.explanation import Explanation, Mismatches

_STRIPPED = Explanation(
    "stripped",
    "loads just as the wheel's library does, as after strip; --allow stripped accepts it",
)
_MISALIGNED = Explanation(
    None, "was changed, and can no longer be loaded; strip can do that to a library that patchelf has edited"
)
_DIFFERS = "is not the wheel's library"


class _Original:
    """A library in its open wheel. It is read only as far as is needed, since each reading inflates it."""

    def __init__(self, wheel: ZipTree, member: FileDigest, claims: Sequence[FileDigest]) -> None:
        """Take the wheel's entry for the library, and all entries that the installed file does not match."""
        self._path = member.path
        # The wheel's own entry comes last, so that its digest is always among those that the bytes must have.
        listed = {str(entry.algorithm): entry.digest for entry in (*claims, member) if entry.digest}
        expected = Hashed(wheel.size(member.path), listed)
        self._files = FileSet(wheel, {member.path: expected})
        # A cause would waive the claims of other manifests too, so the original must satisfy those as well.
        self._may_give_a_cause = all(compare.agrees(entry, expected) for entry in claims)

    def read[Result](self, reader: Callable[[BinaryFile], Result]) -> Result | None:
        """Run a reader on the library. Return None if it does not parse, or is not what its RECORD lists."""
        return self._files.read({self._path: reader}).get(self._path)

    @cached_property
    def image(self) -> LoadedImage | None:
        if not self._may_give_a_cause:
            return None
        return self.read(read_image)


def explain_libraries(
    mismatches: Mismatches, target: Target, hashed: Mapping[str, Hashed]
) -> dict[str, Explanation]:
    """Explain modified files that start as ELF files do. One that is cut off is left to other causes."""
    installed = FileSet(target.tree, {path: hashed[path] for path in mismatches})
    are_whole = installed.read(dict.fromkeys(mismatches, elf.is_whole))
    whole = [path for path, is_whole in are_whole.items() if is_whole]
    # Each step explains some of the libraries, and leaves the others to the next.
    with ExitStack() as open_wheels:
        originals = _open_originals(target, mismatches, open_wheels)
        explanations = _explain_stripped(originals, installed)
        explanations.update(_explain_misaligned(_unexplained(whole, explanations), installed))
        changed = {path: originals[path] for path in _unexplained(whole, explanations) if path in originals}
        explanations.update(_explain_search_paths(changed, installed))
        codes = installed.read(dict.fromkeys(_unexplained(changed, explanations), code.read_code))
        for path in _unexplained(changed, explanations):
            message = _describe_change(changed[path].read(code.read_code), codes.get(path))
            explanations[path] = Explanation(None, message)
    for path in _unexplained(whole, explanations):
        shorter = _explain_shorter(mismatches[path], hashed[path].size, target)
        if shorter:
            explanations[path] = shorter
    return explanations


def _unexplained(paths: Iterable[str], explanations: Mapping[str, Explanation]) -> list[str]:
    return [path for path in paths if path not in explanations]


def _open_originals(target: Target, mismatches: Mismatches, open_wheels: ExitStack) -> dict[str, _Original]:
    """Find the original of each library whose wheel was given, and can still be opened."""
    originals = {}
    for record in target.outermost:
        # The RECORD of a wheel lies outside the tree, and has the wheel's location as its label.
        if record.path is not None or record.manifest.format != "record":
            continue
        members = _find_members(record, mismatches)
        if not members:
            continue
        try:
            source = open_wheels.enter_context(closing(FileSource(record.label, record.label)))
            wheel = ZipTree(source, record.label)
        except TargetError, LimitError:
            continue
        for path, member in members.items():
            originals[path] = _Original(wheel, member, mismatches[path])
    return originals


def _find_members(record: PlacedManifest, mismatches: Mismatches) -> dict[str, FileDigest]:
    """Return the wheel's own entry for each modified file that its RECORD lists with a strong digest."""
    digest_by_path = {}
    for entry in record.files:
        if entry in mismatches.get(entry.path, ()) and entry.algorithm in digests.STRONG and entry.digest:
            digest_by_path[entry.path] = entry.digest
    if not digest_by_path:
        return {}
    # An installer may move a member, so it is found by its digest.
    by_digest = {entry.digest: entry for entry in record.manifest.files}
    return {path: by_digest[digest] for path, digest in digest_by_path.items() if digest in by_digest}


def _explain_stripped(originals: Mapping[str, _Original], installed: FileSet) -> dict[str, Explanation]:
    readers = {
        path: partial(stripping.loads_the_same, original.image)
        for path, original in originals.items()
        if original.image
    }
    return {path: _STRIPPED for path, loads_the_same in installed.read(readers).items() if loads_the_same}


def _explain_misaligned(paths: Iterable[str], installed: FileSet) -> dict[str, Explanation]:
    verdicts = installed.read(dict.fromkeys(paths, memory.is_misaligned))
    return {path: _MISALIGNED for path, is_misaligned in verdicts.items() if is_misaligned}


def _explain_search_paths(originals: Mapping[str, _Original], installed: FileSet) -> dict[str, Explanation]:
    readers = {}
    old_paths = {}
    for path, original in originals.items():
        if original.image is None:
            continue
        linking = original.read(search_path.read_linking)
        if linking:
            readers[path] = partial(search_path.read_new_search_path, original.image, linking)
            old_paths[path] = linking.search_path
    explanations = {}
    for path, new in installed.read(readers).items():
        if new:
            explanations[path] = Explanation("search-path", _describe_search_paths(old_paths[path], new))
    return explanations


def _describe_search_paths(old: SearchPath, new: SearchPath) -> str:
    changes = []
    if (old.rpath, old.runpath) != (new.rpath, new.runpath):
        changes.append(f"it had {_describe_run_path(old)}, and now has {_describe_run_path(new)}")
    if old.needed != new.needed:
        before, after = _list_libraries(old.needed), _list_libraries(new.needed)
        changes.append(f"it needed {before}, and now needs {after}")
    return f"is the wheel's library with another search path, as after patchelf: {'; '.join(changes)}"


def _describe_run_path(search: SearchPath) -> str:
    entries = [f"RPATH '{value}'" for value in search.rpath]
    entries += [f"RUNPATH '{value}'" for value in search.runpath]
    return " and ".join(entries) or "no run path"


def _list_libraries(names: Collection[str]) -> str:
    return ", ".join(names) or "no library"


def _describe_change(old: Code | None, new: Code | None) -> str:
    """Say whether the GPU code of a changed library is still the original's."""
    unknown = f"{_DIFFERS}, and whether its GPU code changed could not be read"
    if old is None or new is None:
        return unknown
    difference = code.compare(old, new)
    if difference.gpu_differs:
        return f"{_DIFFERS}: its GPU code {describe_gpu_changes([difference])}"
    if old.mixed != new.mixed:
        return unknown
    if difference.gpu:
        return f"{_DIFFERS}, but its GPU code is the same"
    return f"{_DIFFERS}, and neither has GPU code"


def _explain_shorter(entries: Sequence[FileDigest], size: int, target: Target) -> Explanation | None:
    """Explain a whole ELF file that is shorter than listed, and whose original is not at hand."""
    for entry in entries:
        if entry.size and size < entry.size:
            option = "--wheels" if target.runtime else "--manifest with the original wheel"
            message = (
                f"has {size:,} bytes, and {entry.size:,} are listed; it is a whole ELF file, so it may have "
                f"been stripped, and {option} can tell"
            )
            return Explanation(None, message)
    return None
