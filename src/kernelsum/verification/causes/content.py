"""Explain a modified file by what it holds: another file's bytes, a failed download, or too few bytes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from kernelsum.binaries import ELF_MAGIC
from kernelsum.core import digests
from kernelsum.core.digests import Hashed
from kernelsum.core.findings import LOOKALIKE_HEAD_BYTES, recognise_lookalike
from kernelsum.core.manifest import FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.targets.target import Target
from kernelsum.verification.catalog import Catalog
from kernelsum.verification.causes.explanation import Explanation, Mismatches

# git converts line endings only in what it takes for text, but a transfer in text mode converts anything.
_LARGEST_TEXT = 16 << 20
_LARGEST_BINARY = 64 << 10
_CHECK_OUT_AGAIN = "Check it out again with git's core.autocrlf off, or mark it -text in .gitattributes."


def explain_swaps(
    modified: Collection[str], claimed: Catalog, hashed: Mapping[str, Hashed]
) -> dict[str, Explanation]:
    """Explain the files that are not empty and hold the bytes that are listed for another path."""
    actual_digests: set[bytes] = set()
    for path in modified:
        if hashed[path].size:
            actual_digests.update(hashed[path].digests.values())
    if not actual_digests:
        return {}
    paths_by_digest: dict[bytes | None, list[str]] = defaultdict(list)
    for placed in claimed.manifests:
        for entry in placed.files:
            if entry.digest in actual_digests:
                paths_by_digest[entry.digest].append(entry.path)
    explanations = {}
    for path in modified:
        for digest in hashed[path].digests.values():
            listed_paths = paths_by_digest.get(digest)
            if listed_paths and path not in listed_paths:
                explanations[path] = Explanation("swapped", f"holds the bytes listed for {listed_paths[0]}")
    return explanations


def explain_by_content(
    mismatches: Mismatches, target: Target, hashed: Mapping[str, Hashed]
) -> dict[str, Explanation]:
    """Read the modified files, and explain LFS pointers, web pages, converted line endings and libraries."""
    explanations = {}
    libraries = {}
    maybe_converted = []
    for path, head in target.tree.read(mismatches, LOOKALIKE_HEAD_BYTES):
        if isinstance(head, OSError):
            continue
        if head.startswith(ELF_MAGIC):
            libraries[path] = mismatches[path]
        explanation = _explain_lookalike(path, head, mismatches[path], target)
        size_limit = _LARGEST_BINARY if b"\0" in head else _LARGEST_TEXT
        if explanation:
            explanations[path] = explanation
        elif hashed[path].size <= size_limit:
            maybe_converted.append(path)
    for path, data in target.tree.read(maybe_converted, _LARGEST_TEXT):
        if isinstance(data, OSError):
            continue
        ending = _converted_line_ending(data, mismatches[path])
        if ending:
            message = f"had its line endings converted to {ending}"
            remedy = _unless_installed(_CHECK_OUT_AGAIN, target)
            explanations[path] = Explanation("line-endings", message, remedy)
    if libraries:
        # Reading libraries needs imports that are slow.
        from kernelsum.verification.causes.libraries import explain_libraries

        for path, library_explanation in explain_libraries(libraries, target, hashed).items():
            explanations.setdefault(path, library_explanation)
    return explanations


def _explain_lookalike(
    path: str, head: bytes, entries: Sequence[FileDigest], target: Target
) -> Explanation | None:
    sha256 = next((entry.digest for entry in entries if entry.algorithm == "sha256"), None)
    lookalike = recognise_lookalike(head, sha256)
    if lookalike is None:
        return None
    if lookalike.cause == "html-page" and path.endswith((".html", ".htm")):
        return None
    return Explanation(lookalike.cause, lookalike.fault, _unless_installed(lookalike.remedy, target))


def _unless_installed(advice: str, target: Target) -> Remedy | None:
    """Return the advice as a remedy, except in an installation, where reinstalling puts any file back."""
    return None if target.runtime else Remedy(advice)


def _converted_line_ending(data: bytes, entries: Sequence[FileDigest]) -> str | None:
    """Return "CRLF" or "LF" if a listed file was converted to that line ending, and otherwise None."""
    with_lf = data.replace(b"\r\n", b"\n")
    if with_lf != data and _is_listed(with_lf, entries):
        return "CRLF"
    with_crlf = with_lf.replace(b"\n", b"\r\n")
    if with_crlf != data and _is_listed(with_crlf, entries):
        return "LF"
    return None


def _is_listed(data: bytes, entries: Sequence[FileDigest]) -> bool:
    with_digests = [entry for entry in entries if entry.digest]
    return any(digests.compute(str(entry.algorithm), data) == entry.digest for entry in with_digests)


def explain_truncations(mismatches: Mismatches, hashed: Mapping[str, Hashed]) -> dict[str, Explanation]:
    """Explain the files that are shorter than listed, or empty where no size is listed."""
    explanations = {}
    for path, entries in mismatches.items():
        actual = hashed[path]
        for entry in entries:
            # When the digest matches, the file is complete and the listed size is what is wrong.
            if actual.digests.get(entry.algorithm or "") == entry.digest:
                continue
            if actual.size == 0:
                extent = "is empty"
            elif entry.size and actual.size < entry.size:
                extent = f"has {actual.size:,} of {entry.size:,} bytes"
            else:
                continue
            message = f"{extent}, as after a cut-off download or a full disk"
            explanations[path] = Explanation("truncated", message)
            break
    return explanations
