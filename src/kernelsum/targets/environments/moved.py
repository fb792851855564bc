"""Check a conda environment that conda-pack has moved, which leaves its records as they were.

Some files hold the environment's own path. conda-pack takes them afresh from their packages, where they hold
a placeholder, and conda-unpack writes the new prefix over it. Such a file is right if undoing that gives the
bytes that its package had.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from kernelsum.core import digests, limits, paths
from kernelsum.core.findings import Finding
from kernelsum.core.manifest import FileDigest
from kernelsum.core.shell import Remedy
from kernelsum.formats import conda
from kernelsum.formats.text import encode_text
from kernelsum.targets.environments.site import Site
from kernelsum.targets.manifests import PlacedManifest

_LARGEST_FILE = 512 << 20
_SHOWN_NAMES = 3
_MOST_OLD_PREFIXES = 16

# micromamba records no placeholders, but conda-unpack lists them, a file to a line.
_UNPACK_ROW = re.compile(rb"^\('([^'\n]+)', '([^'\n]+)', '(?:text|binary)'\)", re.M)
# No record vouches for that list, so only conda's own shapes count. Any other text could be code.
_PLACEHOLDER = re.compile(rb"(?=.*_placehold)/[\w./+-]{254}|/opt/anaconda1anaconda2anaconda3")
# conda-pack writes this in place of a shebang that names a program of the environment.
_PACKED_SHEBANG = b"#!/usr/bin/env "
_PREFIX_IN_HISTORY = re.compile(rb"^# cmd: .* (?:-p|--prefix)[ =](/\S+?)/?(?: |$)", re.M)
_PREFIX_IN_CACHE = re.compile(rb"(/[ -~]{1,1024}?)/lib/python[\d.]+t?/site-packages/")

_UNPACK_AGAIN = Remedy(
    "Check it at the path where conda-unpack ran. If it still fails, unpack the archive again there."
)


class Move(NamedTuple):
    """The records of a moved environment as they would be if it had been made at its new place."""

    manifests: Sequence[PlacedManifest]
    # At most one finding, for all the files that the move does not explain.
    notes: Sequence[Finding]


def follow_move(site: Site, manifests: Sequence[PlacedManifest]) -> Move:
    """Give each file that held the old prefix the digest that it has now, and report what is unexplained."""
    files = _MovedFiles(site, manifests)
    current: dict[str, FileDigest] = {}
    unexplained = []
    for path, content in site.tree.read(files.rows, _LARGEST_FILE):
        if isinstance(content, OSError):
            continue
        sha256 = digests.compute("sha256", content)
        if sha256 == files.rows[path].digest:
            continue
        if not files.explains(path, content):
            if not files.may_hold_prefix(path, content):
                continue
            unexplained.append(path)
        current[path] = files.rows[path]._replace(digest=sha256, size=None)

    # conda gives a link the digest of the file that it leads to.
    for link in files.links:
        destination = site.tree.resolve(link.path)
        if destination in current and link.digest == files.rows[destination].digest:
            current[link.path] = current[destination].with_path(link.path)
    updated = []
    for placed in manifests:
        entries = [_updated_row(entry, current, files.recorded_digest) for entry in placed.files]
        updated.append(placed.with_entries(entries, placed.unsafe))
    return Move(updated, _report(sorted(unexplained), manifests))


def _updated_row(
    entry: FileDigest, current: Mapping[str, FileDigest], recorded_digest: Mapping[str, bytes | None]
) -> FileDigest:
    """Return a row as it is after the move. Another package's claim on the same path stays as it is."""
    if entry.path in current and entry.digest == recorded_digest[entry.path]:
        return current[entry.path]
    return entry


class _MovedFiles:
    """The rows that a move can have made wrong: files that conda rewrote, and the scripts of pip and uv."""

    def __init__(self, site: Site, manifests: Sequence[PlacedManifest]) -> None:
        self._site = site
        self.rows: dict[str, FileDigest] = {}
        self.links: list[FileDigest] = []
        self._rewritten: dict[str, conda.RewrittenFile] = {}
        for placed in manifests:
            if placed.manifest.format == "conda":
                self._add_conda_package(placed)
            elif placed.path:
                # A wheel's RECORD lies elsewhere, and its rows for scripts allow any shebang already.
                self._add_scripts(placed)
        self.recorded_digest = {entry.path: entry.digest for entry in (*self.rows.values(), *self.links)}

    def _add_conda_package(self, placed: PlacedManifest) -> None:
        scheme = self._site.scheme
        rewritten = {
            scheme.from_prefix(name): file for name, file in conda.rewritten_files(placed.data).items()
        }
        links = set(map(scheme.from_prefix, placed.manifest.links))
        for entry in placed.files:
            if not entry.digest:
                continue
            if entry.path in links:
                self.links.append(entry)
            elif entry.path in rewritten:
                self.rows[entry.path] = entry
                self._rewritten[entry.path] = rewritten[entry.path]

    def _add_scripts(self, placed: PlacedManifest) -> None:
        for entry in placed.files:
            if entry.algorithm == "sha256" and paths.parent(entry.path) == self._site.scheme.scripts:
                self.rows[entry.path] = entry

    def may_hold_prefix(self, path: str, content: bytes) -> bool:
        """Tell whether the move can have changed a file at all. If not, the file is simply modified."""
        if path in self._rewritten or content.startswith(_PACKED_SHEBANG):
            return True
        return any(prefix in content for prefix in self._new_prefixes)

    def explains(self, path: str, content: bytes) -> bool:
        """Tell whether undoing the move gives the bytes that were recorded for a file."""
        file = self._rewritten.get(path)
        if file is None:
            expected = self.rows[path].digest
            # Only a shebang is undone, because the old prefix is a guess from files that nothing vouches for.
            candidates = self._with_shebang_undone(content, self._old_prefixes)
        else:
            expected = file.sha256
            candidates = self._as_packaged(path, content, file)
        return any(digests.compute("sha256", candidate) == expected for candidate in candidates)

    def _as_packaged(self, path: str, content: bytes, file: conda.RewrittenFile) -> Iterator[bytes]:
        """Yield what a file may have been in its package."""
        # conda-unpack leaves the running interpreter alone.
        yield content
        placeholder = encode_text(file.placeholder) if file.placeholder else self._placeholders.get(path)
        if placeholder is None:
            yield from self._with_shebang_undone(content, sorted(set(self._placeholders.values())))
            return
        yield from self._with_shebang_undone(content, [placeholder])
        for prefix in self._new_prefixes:
            if content.count(prefix) * len(placeholder) > _LARGEST_FILE:
                continue
            if b"\0" in content:
                yield _undo_in_binary(content, prefix, placeholder)
            else:
                yield content.replace(prefix, placeholder)

    def _with_shebang_undone(self, content: bytes, earlier_prefixes: Sequence[bytes]) -> Iterator[bytes]:
        """Yield a script with the shebang that it would have had under each of some prefixes."""
        starts = [_PACKED_SHEBANG, *(b"#!" + prefix + b"/bin/" for prefix in self._new_prefixes)]
        for start in starts:
            if content.startswith(start):
                for prefix in earlier_prefixes:
                    yield b"#!" + prefix + b"/bin/" + content[len(start) :]
                    yield b"#! " + prefix + b"/bin/" + content[len(start) :]

    @cached_property
    def _new_prefixes(self) -> list[bytes]:
        """Return the prefix's real path and the path that the user gave. conda-unpack follows no links."""
        scheme = self._site.scheme
        prefixes = {scheme.prefix}
        if not scheme.tree.store:
            named = os.path.abspath(os.path.join(scheme.tree.location, scheme.to_prefix))
            if scheme.tree.at(named).real("") == scheme.prefix:
                prefixes.add(paths.from_native(named))
        return sorted(map(encode_text, prefixes))

    @cached_property
    def _placeholders(self) -> dict[str, bytes]:
        """Read each file's placeholder from conda-unpack."""
        placeholders = {}
        for name, placeholder in _UNPACK_ROW.findall(self._read(conda.UNPACK_SCRIPT)):
            path = self._site.scheme.from_prefix(name.decode("utf-8", "surrogateescape"))
            if path and _PLACEHOLDER.fullmatch(placeholder):
                placeholders[path] = placeholder
        return placeholders

    @cached_property
    def _old_prefixes(self) -> list[bytes]:
        """Guess where the environment was made, from conda's history and from caches that pip compiled."""
        prefixes = _PREFIX_IN_HISTORY.findall(self._read(f"{conda.META_FOLDER}/history"))
        caches = []
        for placed in self._site.records():
            if placed.manifest.format == "record":
                caches += [entry.path for entry in placed.files if entry.path.endswith(".pyc")][:1]
        for _, content in self._site.tree.read(caches, limits.SIGNATURE_BYTES):
            if isinstance(content, bytes):
                prefixes += _PREFIX_IN_CACHE.findall(content)
        return list(dict.fromkeys(prefixes))[:_MOST_OLD_PREFIXES]

    def _read(self, name: str) -> bytes:
        """Return the content of a file in the prefix, or nothing if it cannot be read."""
        with suppress(OSError):
            return self._site.tree.head(paths.join(self._site.scheme.to_prefix, name), limits.SIGNATURE_BYTES)
        return b""


def _undo_in_binary(content: bytes, prefix: bytes, placeholder: bytes) -> bytes:
    """Put a placeholder back into a binary, where each string was padded with NULs to keep its length."""
    pieces = []
    done = 0
    for string in re.finditer(re.escape(prefix) + rb"[^\0]*", content):
        restored = string[0].replace(prefix, placeholder)
        end = string.start() + len(restored)
        # A string that has no such padding held this path in its package already.
        if content[string.end() : end] == bytes(max(end - string.end(), 0)):
            pieces += [content[done : string.start()], restored]
            done = end
    return b"".join([*pieces, content[done:]])


def _report(unexplained: Sequence[str], manifests: Sequence[PlacedManifest]) -> list[Finding]:
    """Return the one error for the files that differ by more than the move explains, if there are any."""
    if not unexplained:
        return []
    wanted = set(unexplained)
    labels = [placed.label for placed in manifests if any(entry.path in wanted for entry in placed.files)]
    reason = "the environment was moved with conda-pack, and its new prefix does not explain the bytes"
    if len(unexplained) == 1:
        message = f"differs from its record: {reason}"
        return [Finding("modified", unexplained[0], message, tuple(labels), remedy=_UNPACK_AGAIN)]
    names = [paths.base_name(path) for path in unexplained[:_SHOWN_NAMES]]
    message = f"{len(unexplained):,} files, such as {', '.join(names)}, differ from their records: {reason}"
    return [Finding("modified", ".", message, tuple(labels), remedy=_UNPACK_AGAIN)]
