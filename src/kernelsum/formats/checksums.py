"""Checksum lists, as sha256sum, shasum and openssl write them."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat

from kernelsum.core import digests, paths
from kernelsum.core.manifest import FileDigest, FormatRules, Manifest
from kernelsum.formats import json_document
from kernelsum.formats.builder import Builder
from kernelsum.formats.text import batches, line_ending, split_lines

FILE_NAME = "checksums.txt"
ENDINGS = ("sums", ".txt")
ALGORITHMS = ("sha256", "sha384", "sha512")
RULES = FormatRules(may_nest=True, exhaustive="never")

_NAME = re.compile(r"(?:(?:.*_)?checksums|sha(?:256|512)sums)(?:\.txt)?", re.I | re.S)
# Compiled when they are first used, since every start would pay for it here.
_SIDECAR = r"(?is)(.+)\.sha(?:256|384|512)(?:sum)?"
_TAGGED = r"(?sa)(?P<tag>[A-Za-z][\w/-]*) ?\((?P<name>.*)\) ?= ?(?P<digest>[\w+/=-]+)\s*"
_PLAIN = r"(?sa)(?P<digest>[\w+/=-]+)(?: [ *]?|\t\*?)(?P<name>.+)"
_HEX_RUN = r"[0-9a-fA-F]{32}"
_ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}
_ESCAPING = str.maketrans({raw: escape for escape, raw in _ESCAPES.items()})
_HEX_LENGTHS = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_BY_LENGTH = {43: "sha256", 44: "sha256", 86: "sha512", 88: "sha512", **_HEX_LENGTHS}
_PGP_MESSAGE = "-----BEGIN PGP SIGNED MESSAGE-----"
_PGP_SIGNATURE = "-----BEGIN PGP SIGNATURE-----"


def root_of(path: str) -> str | None:
    return paths.parent(path) if _NAME.fullmatch(paths.base_name(path)) else None


def recognises(text: str) -> bool:
    return re.search(_HEX_RUN, text) is not None


def sidecar_subject(path: str) -> str | None:
    """NAME, if the path is a sidecar such as NAME.sha256."""
    sidecar = re.fullmatch(_SIDECAR, paths.base_name(path))
    return sidecar[1] if sidecar else None


def parse(text: str, path: str) -> Manifest:
    builder = Builder("checksums", RULES)
    if json_document.starts_like_json(text):
        builder.reject(None, "holds JSON, not a list of checksums")
        return builder.finish()
    own_name = paths.base_name(path)
    number = 1
    for batch in batches(_bodies(text, builder)):
        if not _add_tidy(builder, batch, own_name):
            for offset, body in enumerate(batch):
                _read_line(builder, number + offset, body, own_name)
        number += len(batch)
    return builder.finish(quotes_names=False)


def parse_sidecar(text: str, path: str) -> Manifest:
    """A sidecar may hold a bare digest, or the name that a tool gives its standard input."""
    subject = sidecar_subject(path) or ""
    bare = re.fullmatch(r"\s*(?:[\w-]*\(stdin\)= )?([\w+/=-]+)(?: [ *]?-)?\s*", text)
    manifest = parse(f"\\{bare[1]}  {subject.translate(_ESCAPING)}" if bare else text, path)
    if manifest.files and not any(entry.path == subject for entry in manifest.files):
        manifest = manifest._replace(problem=f"does not list {subject!r}, the file that it is named after")
    return manifest._replace(is_sidecar=True)


def _lines(text: str) -> Iterator[str]:
    if text.endswith("\0"):
        return split_lines(text, "\0")
    return map(str.removesuffix, split_lines(text), repeat("\r")) if "\r" in text else split_lines(text)


def _bodies(text: str, builder: Builder) -> Iterator[str]:
    """The part of each line that counts."""
    is_signed = _PGP_MESSAGE in text and not text.endswith("\0")
    return _pgp_body(_lines(text), builder) if is_signed else _lines(text)


def _pgp_body(lines: Iterator[str], builder: Builder) -> Iterator[str]:
    """Only what the signature covers counts."""
    builder.is_clear_signed = True
    builder.tolerate(None, "a PGP signature, which was not checked")
    steps = {("before", _PGP_MESSAGE): "header", ("header", ""): "body", ("body", _PGP_SIGNATURE): "after"}
    part = "before"
    for number, line in enumerate(lines, 1):
        if part == "body" and line.strip() != _PGP_SIGNATURE:
            yield line.removeprefix("- ")
            continue
        if re.search(_HEX_RUN, line):
            builder.reject(number, "is an entry outside the PGP-signed text")
        part = steps.get((part, line.strip()), part)
        yield ""


def _add_tidy(builder: Builder, lines: list[str], own_name: str) -> bool:
    """Lines just as sha256sum writes them."""
    names = [line[66:].removeprefix("./") for line in lines if line[64:66] in ("  ", " *")]
    if len(names) < len(lines) or own_name in names:
        return False
    return builder.add_tidy(names, "sha256", [line[:64] for line in lines], "hex")


def _read_line(builder: Builder, number: int, line: str, own_name: str) -> FileDigest | None:
    count = len(builder.entries)
    try:
        _add_line(builder, number, line, own_name)
    except ValueError as error:
        if count or re.search(_HEX_RUN, line):
            builder.reject(number, str(error), line)
        else:
            builder.tolerate(number, "a title above the entries")
    return builder.entries[-1] if len(builder.entries) > count else None


def _add_line(builder: Builder, number: int, line: str, own_name: str) -> None:
    text = line.lstrip(" \t\ufeff")
    if not text or text[0] == "#" or text.isspace():
        return
    escaped = text[0] == "\\"
    if escaped:
        text = text[1:]
    match = re.fullmatch(_PLAIN, text)
    algorithm = _BY_LENGTH.get(len(match["digest"])) if match else None
    if algorithm is None and (match := re.fullmatch(_TAGGED, text)) and len(match["digest"]) >= 22:
        algorithm = digests.algorithm_named(match["tag"])
    if match is None or algorithm is None:
        raise ValueError("is not a digest followed by a file name")
    if line[0] in " \t":
        builder.tolerate(number, "an indented line")
    name = re.sub(r"\\.?", _unescape, match["name"]) if escaped else match["name"]
    path = builder.clean_path(name, number, escaped=escaped)
    if path == own_name:
        builder.tolerate(number, "a line for the manifest itself, which was skipped")
    else:
        builder.add(path, algorithm, match["digest"], "hex", number)


def _unescape(escape: re.Match[str]) -> str:
    if escape[0] not in _ESCAPES:
        raise ValueError("has an unknown escape in its name")
    return _ESCAPES[escape[0]]


def write(entries: Sequence[FileDigest], previous: str = "") -> str:
    """Lines of `previous` that are not entries stay where they are, and so do unchanged entries."""
    builder = Builder("checksums", RULES)
    numbered = enumerate(zip(_lines(previous), _bodies(previous, builder), strict=True), 1)
    old = [(line, _read_line(builder, number, body, "")) for number, (line, body) in numbered]
    pending = {(entry.path, entry.algorithm): entry for entry in entries}
    known = {(entry.path, entry.algorithm) for _, entry in old if entry}
    fresh = [entry for entry in reversed(entries) if (entry.path, entry.algorithm) not in known]
    last = max((index for index, (_, entry) in enumerate(old) if entry), default=len(old) - 1)
    lines = []
    for index, (line, was) in enumerate(old):
        while was and fresh and fresh[-1].path < was.path:
            lines.append(_line(fresh.pop()))
        if was is None:
            lines.append(line)
        elif now := pending.pop((was.path, was.algorithm), None):
            spelt = was.spell(was.digest) or ""
            kept = line.replace(spelt, was.spell(now.digest) or "", 1) if spelt in line else _line(now)
            lines.append(kept)
        while index == last and fresh:
            lines.append(_line(fresh.pop()))
    lines += map(_line, reversed(fresh))
    ending = "\0" if previous.endswith("\0") else line_ending(previous)
    return "".join(line + ending for line in lines)


def _line(entry: FileDigest) -> str:
    name = entry.path.translate(_ESCAPING)
    mark = "\\" if name != entry.path else ""
    digest = (entry.digest or b"").hex()
    if _HEX_LENGTHS.get(len(digest)) == entry.algorithm:
        return f"{mark}{digest}  {name}"
    return f"{mark}{str(entry.algorithm).upper().replace('_', '-').replace('E2B', 'E2b')} ({name}) = {digest}"
