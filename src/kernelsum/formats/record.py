"""A wheel's or an installed distribution's `*.dist-info/RECORD`."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from kernelsum.core import digests, paths
from kernelsum.core.manifest import SIGNATURE_SUFFIXES, FileDigest, FormatRules, Manifest, Provenance
from kernelsum.formats.builder import Builder
from kernelsum.formats.text import batches, line_ending, split_lines

FILE_NAME = "RECORD"
FOLDER_SUFFIX = ".dist-info"
ENDINGS = ("cord",)
ALGORITHMS = tuple(sorted(digests.STRONG))
# A RECORD inside a package is a vendored one, whose rows describe some other place.
RULES = FormatRules(
    may_nest=False,
    exhaustive="in-archive",
    has_sizes=True,
    signature_suffixes=(*SIGNATURE_SUFFIXES, ".jws", ".p7s"),
)

# A quoted name may hold line breaks, but an unclosed quote must not swallow the rows below it.
_MOST_LINES_IN_A_ROW = 8
_LONGEST_SIZE = 20
_FEWEST_TIDY_ROWS = 3
# Also as a spreadsheet would save it, so that the fault is named as one in a RECORD.
_ROW = r"(?m)[,;\t] *\"?[\w-]+=[\w+/=-]{20,}\s*\"?[,;\t][\s\"\d,]*$|/RECORD,,\s*$"
_DATA = r"(?s)[^/]+\.data/(purelib|platlib|scripts|data|headers)/(.+)"
_OWN_FILE = re.compile(r"\.dist-info/RECORD(?:\.jws|\.p7s)?\Z")
_MARGIN = r"[+|]|\s*\d+[:|\s\u2192]"

_Row = tuple[int, list[str], str]


def root_of(path: str) -> str | None:
    return paths.parent(paths.parent(path)) if path.endswith(f"{FOLDER_SUFFIX}/{FILE_NAME}") else None


def recognises(text: str) -> bool:
    return re.search(_ROW, text) is not None


def canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_and_version(folder: str) -> tuple[str, str | None]:
    """What a dist-info or egg-info folder's name says."""
    stem = folder.rpartition(".")[0]
    named = re.match(r"(.+?)-(\d[^-]*)", stem)
    return (named[1], named[2]) if named else (stem, None)


def needs_no_digest(path: str) -> bool:
    """RECORD cannot hold its own digest or its signatures', and Python rewrites its caches."""
    return (
        _OWN_FILE.search(path) is not None
        or paths.is_cache_folder(path)
        or paths.match_cache(path) is not None
    )


def data_path(path: str) -> tuple[str, str] | None:
    """The scheme and the name, if a wheel's member lies in its `.data` folder."""
    found = re.fullmatch(_DATA, path) if ".data/" in path else None
    return (found[1], found[2]) if found else None


def parse(text: str, path: str) -> Manifest:
    builder = Builder("record", RULES)
    folder = paths.base_name(paths.parent(path))
    if folder.endswith(FOLDER_SUFFIX):
        builder.provenance = Provenance(*name_and_version(folder))
    if _has_margin(text):
        builder.reject(1, "is not a RECORD row", "+")
        return builder.finish()
    own_path = f"{folder}/{FILE_NAME}"
    for batch in _runs(_rows(split_lines(text))):
        if len(batch) >= _FEWEST_TIDY_ROWS and _add_tidy(builder, [row for _, row, _ in batch], own_path):
            continue
        for number, row, line in batch:
            try:
                _add_row(builder, number, row, own_path)
            except ValueError as error:
                builder.reject(number, str(error), line)
    return builder.finish(quotes_names=False)


def _runs(rows: Iterator[_Row]) -> Iterator[list[_Row]]:
    """Every RECORD has rows without a size, which must not keep their neighbours from the bulk path."""
    for _, run in groupby(rows, lambda row: row[1][2:] == [""]):
        yield from batches(run)


def _add_tidy(builder: Builder, rows: list[list[str]], own_path: str) -> bool:
    """Rows just as wheel builders write them."""
    if set(map(len, rows)) != {3}:
        return False
    names, fields, sizes = zip(*rows, strict=True)
    texts = [field[7:] for field in fields if field[:7] == "sha256="]
    sized = all(map(str.isdecimal, sizes)) and max(map(len, sizes)) <= _LONGEST_SIZE
    if not sized or len(texts) < len(rows) or own_path in names:
        return False
    return builder.add_tidy(names, "sha256", texts, "urlsafe", map(int, sizes))


def _has_margin(text: str) -> bool:
    """A diff's `+` or a line number on every row would otherwise pass for the start of each name."""
    rows = (line for line in split_lines(text) if "," in line and not line.startswith("@@"))
    return all(re.match(_MARGIN, row) for row in rows) and "/RECORD," in text


def _rows(lines: Iterator[str]) -> Iterator[_Row]:
    """Each row with its line's number and text. An empty row is one that is not CSV."""
    ahead: list[str] = []
    number = 0
    while (line := ahead.pop(0) if ahead else next(lines, None)) is not None:
        number += 1
        if '"' not in line:
            if line and not line.isspace():
                yield number, line.removesuffix("\r").rsplit(",", 3), line
            continue
        import csv

        ahead += islice(lines, _MOST_LINES_IN_A_ROW - len(ahead))
        reader = csv.reader((f"{part}\n" for part in (line, *ahead)), strict=True)
        try:
            yield number, next(reader), line
        except csv.Error:
            yield number, [], line
        else:
            del ahead[: reader.line_num - 1]
            number += reader.line_num - 1


def _add_row(builder: Builder, number: int, row: list[str], own_path: str) -> None:
    if len(row) != 3:
        if len(row) < 2:
            raise ValueError("is not a path, digest and size separated by commas")
        if len(row) > 3 and not row[-1].strip() and "=" in row[-3] and row[-2].isdecimal():
            raise ValueError("ends with an extra comma")
        builder.tolerate(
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
        builder.tolerate(number, "spaces around a field")
    if len(size) > _LONGEST_SIZE:
        raise ValueError("has a size that no file can have")
    path = builder.clean_path(name, number)
    if digest and path == own_path:
        builder.tolerate(number, "a digest for RECORD itself, which cannot match")
        digest = size = ""
    # PDM writes the algorithm alone for a file that it links from its cache.
    if digest in ("", "sha256="):
        builder.entries.append(FileDigest(path, None, None, int(size) if size else None))
        return
    written, equals, value = digest.partition("=")
    if not (written and equals and value.strip("=")):
        raise ValueError("has a digest that is not ALGORITHM=VALUE")
    algorithm = digests.algorithm_named(written)
    if algorithm != written:
        builder.tolerate(number, f"the algorithm name {written!r}")
    builder.add(path, algorithm, value, "urlsafe", number, int(size) if size else None)


def write(entries: Sequence[FileDigest], previous: str = "") -> str:
    import csv

    rows = []
    for entry in entries:
        digest = f"{entry.algorithm}={digests.SPELL['urlsafe'](entry.digest)}" if entry.digest else ""
        out = io.StringIO()
        # With this terminator the writer quotes both kinds of line break in every Python version.
        csv.writer(out, lineterminator="\r\n").writerow((entry.path, digest, entry.size))
        rows.append(out.getvalue().removesuffix("\r\n"))
    ending = line_ending(previous)
    return "".join(row + ending for row in rows)
