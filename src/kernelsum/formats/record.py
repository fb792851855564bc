"""A wheel's or an installed distribution's `*.dist-info/RECORD`."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from kernelsum.core import digests, paths
from kernelsum.core.manifest import FileDigest
from kernelsum.formats.decoding import batches, line_ending, split_lines
from kernelsum.formats.listing import Listing

FILE_NAME = "RECORD"
FOLDER_SUFFIX = ".dist-info"
ENDINGS = ("cord",)
ALGORITHMS = tuple(sorted(digests.STRONG))

# A quoted name may hold line breaks, but an unclosed quote must not swallow the rows below it.
_MOST_LINES_IN_A_ROW = 8
_LONGEST_SIZE = 20
_ROW = re.compile(r",\s*[\w-]+=[\w+/=-]{20,}\s*\"?,[\s\"\d]*$|/RECORD,,\s*$", re.M)
_MARGIN = re.compile(r"[+|]|\s*\d+[:|\s\u2192]")


def root_of(path: str) -> str | None:
    return paths.parent(paths.parent(path)) if path.endswith(f"{FOLDER_SUFFIX}/{FILE_NAME}") else None


def recognises(text: str) -> bool:
    return _ROW.search(text) is not None


def canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_and_version(folder: str) -> tuple[str, str | None]:
    """What a dist-info or egg-info folder's name says."""
    stem = folder.rpartition(".")[0]
    named = re.match(r"(.+?)-(\d[^-]*)", stem)
    return (named[1], named[2]) if named else (stem, None)


def parse(text: str, path: str) -> Listing:
    listing = Listing("record")
    folder = paths.base_name(paths.parent(path))
    if folder.endswith(FOLDER_SUFFIX):
        listing.name, listing.version = name_and_version(folder)
    if _has_margin(text):
        listing.reject(1, "is not a RECORD row", "+")
        return listing
    own_path = f"{folder}/{FILE_NAME}"
    for batch in batches(_rows(split_lines(text))):
        if _add_tidy(listing, [row for _, row, _ in batch], own_path):
            continue
        for number, row, line in batch:
            try:
                _add_row(listing, number, row, own_path)
            except ValueError as error:
                listing.reject(number, str(error), line)
    return listing.finish()


def _add_tidy(listing: Listing, rows: list[list[str]], own_path: str) -> bool:
    """Rows just as wheel builders write them."""
    if set(map(len, rows)) != {3}:
        return False
    names, fields, sizes = zip(*rows, strict=True)
    texts = [field[7:] for field in fields if field[:7] == "sha256="]
    sized = all(map(str.isdecimal, sizes)) and max(map(len, sizes)) <= _LONGEST_SIZE
    if not sized or len(texts) < len(rows) or own_path in names:
        return False
    return listing.add_tidy(names, "sha256", texts, "urlsafe", map(int, sizes))


def _has_margin(text: str) -> bool:
    """A diff's `+` or a line number on every row would otherwise pass for the start of each name."""
    rows = (line for line in split_lines(text) if "," in line and not line.startswith("@@"))
    return all(map(_MARGIN.match, rows)) and "/RECORD," in text


def _rows(lines: Iterator[str]) -> Iterator[tuple[int, list[str], str]]:
    """Each row with its line's number and text. An empty row is one that is not CSV."""
    ahead: list[str] = []
    number = 0
    while (line := ahead.pop(0) if ahead else next(lines, None)) is not None:
        number += 1
        if '"' not in line:
            if line and not line.isspace():
                yield number, line.removesuffix("\r").rsplit(",", 3), line
            continue
        ahead += islice(lines, _MOST_LINES_IN_A_ROW - len(ahead))
        reader = csv.reader((f"{part}\n" for part in (line, *ahead)), strict=True)
        try:
            yield number, next(reader), line
        except csv.Error:
            yield number, [], line
        else:
            del ahead[: reader.line_num - 1]
            number += reader.line_num - 1


def _add_row(listing: Listing, number: int, row: list[str], own_path: str) -> None:
    if len(row) != 3:
        if len(row) < 2:
            raise ValueError("is not a path, digest and size separated by commas")
        if len(row) > 3 and not row[-1].strip() and "=" in row[-3] and row[-2].isdecimal():
            raise ValueError("ends with an extra comma")
        listing.tolerate(
            number, "an unquoted comma in a name" if len(row) > 3 else "a row with no size field"
        )
        row = [",".join(row[:-2]), *row[-2:]] if len(row) > 3 else [*row, ""]
    name, digest, size = row
    if name.endswith(("/", "\\")) or not (name or digest or size):
        return
    if not (size.isdecimal() or not size) or digest.strip() != digest:
        digest, size = digest.strip(), size.strip()
        if size and not size.isdecimal():
            raise ValueError("has a size that is not a whole number")
        listing.tolerate(number, "spaces around a field")
    if len(size) > _LONGEST_SIZE:
        raise ValueError("has a size that no file can have")
    path = listing.clean_path(name, number)
    if digest and path == own_path:
        listing.tolerate(number, "a digest for RECORD itself, which cannot match")
        digest = size = ""
    if not digest:
        listing.entries.append(FileDigest(path, None, None, int(size) if size else None))
        return
    written, equals, value = digest.partition("=")
    if not (written and equals and value.strip("=")):
        raise ValueError("has a digest that is not ALGORITHM=VALUE")
    algorithm = digests.algorithm_named(written)
    if algorithm != written:
        listing.tolerate(number, f"the algorithm name {written!r}")
    listing.add(path, algorithm, value, "urlsafe", number, int(size) if size else None)


def write(entries: Sequence[FileDigest], previous: str = "") -> str:
    rows = []
    for entry in entries:
        digest = f"{entry.algorithm}={digests.SPELL['urlsafe'](entry.digest)}" if entry.digest else ""
        out = io.StringIO()
        # With this terminator the writer quotes both kinds of line break in every Python version.
        csv.writer(out, lineterminator="\r\n").writerow((entry.path, digest, entry.size))
        rows.append(out.getvalue().removesuffix("\r\n"))
    ending = line_ending(previous)
    return "".join(row + ending for row in rows)
