"""Checksum lists, as sha256sum, shasum and openssl write them."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from kernelsum.core import digests, paths
from kernelsum.core.manifest import FileDigest, FormatRules, Manifest
from kernelsum.formats import json_document
from kernelsum.formats.builder import Builder
from kernelsum.formats.definition import ManifestFormat, Writer
from kernelsum.formats.text import batches, line_ending, split_lines

FILE_NAME = "checksums.txt"
# How a complete baseline starts. The version of its format follows.
BASELINE_MARK = "# kernelsum baseline "

_RULES = FormatRules(may_nest=True, exhaustive="never")

_LIST_NAME = re.compile(r"(?:(?:.*_)?checksums|sha(?:256|512)sums)(?:\.txt)?", re.I | re.S)
# The other patterns are compiled on first use, since most runs need none of them.
_SIDECAR_NAME = r"(?is)(.+)\.sha(?:256|384|512)(?:sum)?"
# DIGEST  NAME
_PLAIN_LINE = r"(?sa)(?P<digest>[\w+/=-]+)(?: [ *]?|\t\*?)(?P<name>.+)"
# SHA256 (NAME) = DIGEST
_TAGGED_LINE = r"(?sa)(?P<tag>[A-Za-z][\w/-]*) ?\((?P<name>.*)\) ?= ?(?P<digest>[\w+/=-]+)\s*"
# A digest alone, or with the name that a tool gives to its standard input.
_NAMELESS_DIGEST = r"\s*(?:[\w-]*\(stdin\)= )?([\w+/=-]+)(?: [ *]?-)?\s*"
_HEX_DIGEST = r"[0-9a-fA-F]{32}"
# The length of an MD5 digest in unpadded base64.
_SHORTEST_DIGEST = 22

# A plain line does not name its algorithm, so the length of its digest decides.
_ALGORITHM_BY_HEX_LENGTH = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_ALGORITHM_BY_BASE64_LENGTH = {43: "sha256", 44: "sha256", 86: "sha512", 88: "sha512"}

# These escapes apply to the name in a line that starts with a backslash.
_CHARACTER_BY_ESCAPE = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}
_ESCAPE_TABLE = str.maketrans({character: escape for escape, character in _CHARACTER_BY_ESCAPE.items()})

_PGP_MESSAGE = "-----BEGIN PGP SIGNED MESSAGE-----"
_PGP_SIGNATURE = "-----BEGIN PGP SIGNATURE-----"
# The parts of a clear-signed text: given a part and the line that ends it, the part that follows.
_NEXT_PGP_PART = {
    ("before", _PGP_MESSAGE): "header",
    ("header", ""): "body",
    ("body", _PGP_SIGNATURE): "after",
}


class _OldLine(NamedTuple):
    """A line of the list that is being rewritten."""

    text: str
    # None for a comment, a title or anything else that is no entry.
    entry: FileDigest | None


def root_of(path: str) -> str | None:
    """Return the folder that a list at this path describes, or None if the path has another name."""
    if _LIST_NAME.fullmatch(paths.base_name(path)):
        return paths.parent(path)
    return None


def recognises(text: str) -> bool:
    """Tell whether a text holds something like a hex digest."""
    return re.search(_HEX_DIGEST, text) is not None


def is_baseline(text: str) -> bool:
    """Tell whether a text is a complete baseline, which `formats.baseline` reads."""
    return text.startswith(BASELINE_MARK)


def sidecar_subject(path: str) -> str | None:
    """Return NAME if the path is a sidecar such as NAME.sha256."""
    sidecar = re.fullmatch(_SIDECAR_NAME, paths.base_name(path))
    return sidecar[1] if sidecar else None


def parse(text: str, path: str) -> Manifest:
    """Parse a list. A line that cannot be read is a problem, and the other lines still count."""
    builder = Builder("checksums", _RULES)
    if json_document.starts_like_json(text):
        builder.reject(None, "holds JSON, not a list of checksums")
        return builder.finish()
    list_name = paths.base_name(path)
    first_number = 1
    for batch in batches(_content_lines(text, builder)):
        if not _add_tidy_lines(builder, batch, list_name):
            for number, line in enumerate(batch, first_number):
                _read_line(builder, number, line, list_name)
        first_number += len(batch)
    return builder.finish(quotes_names=False)


def parse_sidecar(text: str, path: str) -> Manifest:
    """Parse a file such as NAME.sha256. A digest that comes with no file name is the digest of NAME."""
    subject = sidecar_subject(path) or ""
    nameless = re.fullmatch(_NAMELESS_DIGEST, text)
    if nameless:
        text = f"\\{nameless[1]}  {subject.translate(_ESCAPE_TABLE)}"
    manifest = parse(text, path)
    if manifest.files and not any(entry.path == subject for entry in manifest.files):
        manifest = manifest.with_problem(f"does not list {subject!r}, the file that it is named after")
    return manifest._replace(is_sidecar=True)


def _is_nul_terminated(text: str) -> bool:
    """Tell whether a list was written with `sha256sum -z`."""
    return text.endswith("\0")


def _raw_lines(text: str) -> Iterator[str]:
    if _is_nul_terminated(text):
        return split_lines(text, "\0")
    lines = split_lines(text)
    if "\r" in text:
        return map(str.removesuffix, lines, repeat("\r"))
    return lines


def _content_lines(text: str, builder: Builder) -> Iterator[str]:
    """Return, for each line of the text, the part that may hold an entry."""
    if _PGP_MESSAGE in text and not _is_nul_terminated(text):
        return _signed_lines(_raw_lines(text), builder)
    return _raw_lines(text)


def _signed_lines(lines: Iterator[str], builder: Builder) -> Iterator[str]:
    """Yield the lines that a PGP signature covers, and an empty line in place of each other line.

    Anyone can add an entry outside the signed text and leave the signature valid, so that is a problem.
    """
    builder.is_clear_signed = True
    builder.tolerate(None, "a PGP signature, which was not checked")
    part = "before"
    for number, line in enumerate(lines, 1):
        if part == "body" and line.strip() != _PGP_SIGNATURE:
            # PGP puts "- " before a signed line that starts with a dash.
            yield line.removeprefix("- ")
            continue
        if re.search(_HEX_DIGEST, line):
            builder.reject(number, "is an entry outside the PGP-signed text")
        part = _NEXT_PGP_PART.get((part, line.strip()), part)
        yield ""


def _add_tidy_lines(builder: Builder, lines: Sequence[str], list_name: str) -> bool:
    """Add the lines in bulk if all are just as sha256sum writes them, and tell whether they were added.

    Such a line has 64 hex digits, then two spaces or a space and a star, and then the name.
    """
    names = [line[66:].removeprefix("./") for line in lines if line[64:66] in ("  ", " *")]
    if len(names) < len(lines):
        return False
    if list_name in names:
        # A line for the list itself needs a remark.
        return False
    digest_texts = [line[:64] for line in lines]
    return builder.add_tidy(names, "sha256", digest_texts, "hex")


def _read_line(builder: Builder, number: int, line: str, list_name: str) -> FileDigest | None:
    """Add a line's entry and return it. If the line cannot be read, record why."""
    entries_before = len(builder.entries)
    try:
        _add_line(builder, number, line, list_name)
    except ValueError as error:
        is_title = entries_before == 0 and not re.search(_HEX_DIGEST, line)
        if is_title:
            builder.tolerate(number, "a title above the entries")
        else:
            builder.reject(number, str(error), line)
    if len(builder.entries) == entries_before:
        return None
    return builder.entries[-1]


def _add_line(builder: Builder, number: int, line: str, list_name: str) -> None:
    """Add a line's entry, unless it is blank or a comment. Raise ValueError if it cannot be read."""
    # Lists that were concatenated have a byte order mark in the middle.
    text = line.lstrip(" \t\ufeff")
    if not text or text[0] == "#" or text.isspace():
        return
    is_escaped = text[0] == "\\"
    if is_escaped:
        text = text[1:]
    algorithm, digest_text, name = _split_line(text)
    if line[0] in " \t":
        builder.tolerate(number, "an indented line")
    if is_escaped:
        name = unescape_name(name)
    path = builder.clean_path(name, number, escaped=is_escaped)
    if path == list_name:
        builder.tolerate(number, "a line for the manifest itself, which was skipped")
    else:
        builder.add(path, algorithm, digest_text, "hex", number)


def _split_line(text: str) -> tuple[str, str, str]:
    """Return the algorithm, digest and name in a plain or tagged line. Raise ValueError for other lines."""
    plain = re.fullmatch(_PLAIN_LINE, text)
    if plain:
        length = len(plain["digest"])
        algorithm = _ALGORITHM_BY_HEX_LENGTH.get(length) or _ALGORITHM_BY_BASE64_LENGTH.get(length)
        if algorithm:
            return algorithm, plain["digest"], plain["name"]
    tagged = re.fullmatch(_TAGGED_LINE, text)
    if tagged and len(tagged["digest"]) >= _SHORTEST_DIGEST:
        return digests.normalise_algorithm(tagged["tag"]), tagged["digest"], tagged["name"]
    raise ValueError("is not a digest followed by a file name")


def unescape_name(name: str) -> str:
    """Return the name that an escaped line means. Raise ValueError for an unknown escape."""
    return re.sub(r"\\.?", _unescape, name)


def _unescape(escape: re.Match[str]) -> str:
    if escape[0] not in _CHARACTER_BY_ESCAPE:
        raise ValueError("has an unknown escape in its name")
    return _CHARACTER_BY_ESCAPE[escape[0]]


def write(entries: Sequence[FileDigest], previous: str = "") -> str:
    """Return a list of the sorted entries that differs from `previous` as little as it can.

    A line that is no entry stays. An entry's line stays with its new digest, or goes if the file has gone.
    A new entry is put before the first old entry that sorts after it, or else after the last old entry.
    """
    old_lines = _read_old_lines(previous)
    old_keys = {_key(line.entry) for line in old_lines if line.entry}
    new_entries = deque(entry for entry in entries if _key(entry) not in old_keys)
    unwritten = {_key(entry): entry for entry in entries}
    end_of_entries = _end_of_entries(old_lines)

    lines = []
    for old_text, old_entry in old_lines[:end_of_entries]:
        if old_entry is None:
            lines.append(old_text)
            continue
        while new_entries and new_entries[0].path < old_entry.path:
            lines.append(format_line(new_entries.popleft()))
        # The entry is removed from `unwritten`, so a line that repeats an earlier one is dropped.
        current_entry = unwritten.pop(_key(old_entry), None)
        if current_entry:
            lines.append(_update_line(old_text, old_entry, current_entry))
    lines += [format_line(entry) for entry in new_entries]
    lines += [line.text for line in old_lines[end_of_entries:]]

    ending = "\0" if _is_nul_terminated(previous) else line_ending(previous)
    return "".join(line + ending for line in lines)


def _read_old_lines(text: str) -> list[_OldLine]:
    builder = Builder("checksums", _RULES)
    line_pairs = zip(_raw_lines(text), _content_lines(text, builder), strict=True)
    old_lines = []
    for number, (raw_line, content) in enumerate(line_pairs, 1):
        entry = _read_line(builder, number, content, list_name="")
        old_lines.append(_OldLine(raw_line, entry))
    return old_lines


def _key(entry: FileDigest) -> tuple[str, str | None]:
    """Return what identifies an entry's line. A list may have a line for each algorithm."""
    return entry.path, entry.algorithm


def _end_of_entries(old_lines: Sequence[_OldLine]) -> int:
    """Return the index after the last entry's line, or after all lines if there is no entry."""
    for index in reversed(range(len(old_lines))):
        if old_lines[index].entry:
            return index + 1
    return len(old_lines)


def _update_line(line: str, old_entry: FileDigest, new_entry: FileDigest) -> str:
    """Replace the digest in a line, and keep the line's layout and spelling where that is possible."""
    old_digest = old_entry.spell(old_entry.digest) or ""
    if old_digest not in line:
        return format_line(new_entry)
    new_digest = old_entry.spell(new_entry.digest) or ""
    return line.replace(old_digest, new_digest, 1)


def format_line(entry: FileDigest) -> str:
    """Return an entry's line: a plain one if the digest's length implies the algorithm, else a tagged one."""
    name = entry.path.translate(_ESCAPE_TABLE)
    escape_mark = "\\" if name != entry.path else ""
    digest = (entry.digest or b"").hex()
    if _ALGORITHM_BY_HEX_LENGTH.get(len(digest)) == entry.algorithm:
        return f"{escape_mark}{digest}  {name}"
    # b2sum accepts its tag only with a small b.
    tag = str(entry.algorithm).upper().replace("_", "-").replace("E2B", "E2b")
    return f"{escape_mark}{tag} ({name}) = {digest}"


FORMAT = ManifestFormat(
    name="checksums",
    rules=_RULES,
    endings=("sums", ".txt"),
    root_of=root_of,
    recognises=recognises,
    parse=parse,
    writer=Writer(("sha256", "sha384", "sha512"), write),
)
