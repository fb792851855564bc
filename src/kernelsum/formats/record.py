"""`*.dist-info/RECORD`, the manifest of a wheel or of an installed distribution."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, islice

from kernelsum.core import digests, paths
from kernelsum.core.manifest import SIGNATURE_SUFFIXES, FileDigest, FormatRules, Manifest, Provenance
from kernelsum.formats.builder import Builder
from kernelsum.formats.definition import ManifestFormat, Writer
from kernelsum.formats.text import batches, line_ending, split_lines

FILE_NAME = "RECORD"
FOLDER_SUFFIX = ".dist-info"

_RULES = FormatRules(
    # A RECORD inside a package came with vendored code, and its rows describe some other place.
    may_nest=False,
    exhaustive="in-archive",
    has_sizes=True,
    signature_suffixes=(*SIGNATURE_SUFFIXES, ".jws", ".p7s"),
)

# A quoted name may hold line breaks, but an unclosed quote must not swallow all the rows below it.
_MOST_LINES_IN_A_ROW = 8
_MOST_SIZE_DIGITS = 20
# Fewer rows than this are added faster one at a time.
_FEWEST_BULK_ROWS = 3

# This also matches a row as a spreadsheet saves it, so that the fault is reported as one in a RECORD.
_ROW_END = r"(?m)[,;\t] *\"?[\w-]+=[\w+/=-]{20,}\s*\"?[,;\t][\s\"\d,]*$|/RECORD,,\s*$"
_DATA_PATH = r"(?s)[^/]+\.data/(purelib|platlib|scripts|data|headers)/(.+)"
_RECORD_OR_SIGNATURE = re.compile(r"\.dist-info/RECORD(?:\.jws|\.p7s)?\Z")
# A diff's mark, a table's border or a line number.
_MARGIN = r"[+|]|\s*\d+[:|\s\u2192]"

# A row's line number, its fields and its first line. A named tuple would be slow to make for each row.
_Row = tuple[int, list[str], str]


def root_of(path: str) -> str | None:
    """Return the folder that a RECORD at this path describes, or None if the path has another name."""
    if path.endswith(f"{FOLDER_SUFFIX}/{FILE_NAME}"):
        return paths.parent(paths.parent(path))
    return None


def top_paths(names: Collection[str]) -> list[str]:
    """Return the path of the RECORD in each dist-info folder among these names."""
    folders = [name for name in names if name.endswith(FOLDER_SUFFIX)]
    return [paths.join(folder, FILE_NAME) for folder in sorted(folders)]


def recognises(text: str) -> bool:
    """Tell whether a text has a line that ends like a RECORD's row."""
    return re.search(_ROW_END, text) is not None


def canonical_name(name: str) -> str:
    """Normalise the name of a distribution, as PEP 503 does."""
    return re.sub(r"[-_.]+", "-", name).lower()


def name_and_version(folder: str) -> tuple[str, str | None]:
    """Split the name of a dist-info or egg-info folder. The version is None if the name has none."""
    stem = folder.rpartition(".")[0]
    versioned = re.match(r"(.+?)-(\d[^-]*)", stem)
    if versioned:
        return versioned[1], versioned[2]
    return stem, None


def needs_no_digest(path: str) -> bool:
    """Tell whether a row may rightly have no digest.

    RECORD cannot hold its own digest or those of its signatures, and Python rewrites its caches.
    """
    return (
        _RECORD_OR_SIGNATURE.search(path) is not None
        or paths.is_cache_folder(path)
        or paths.match_cache(path) is not None
    )


def split_data_path(path: str) -> tuple[str, str] | None:
    """Split a path in a wheel's `.data` folder into the scheme and the rest. Return None for other paths."""
    if ".data/" not in path:
        return None
    match = re.fullmatch(_DATA_PATH, path)
    return (match[1], match[2]) if match else None


def parse(text: str, path: str) -> Manifest:
    """Parse a RECORD. A row that cannot be read is a problem, and the other rows still count."""
    builder = Builder("record", _RULES)
    folder = paths.base_name(paths.parent(path))
    if folder.endswith(FOLDER_SUFFIX):
        name, version = name_and_version(folder)
        builder.provenance = Provenance(name, version)
    if _has_margin(text):
        # A line that starts with a diff's mark gets the advice on pasted text.
        builder.reject(1, "is not a RECORD row", line="+")
        return builder.finish()
    record_path = f"{folder}/{FILE_NAME}"
    for batch in _batch_rows(_read_rows(split_lines(text))):
        if _add_tidy_rows(builder, batch, record_path):
            continue
        for number, fields, line in batch:
            try:
                _add_row(builder, number, fields, record_path)
            except ValueError as error:
                builder.reject(number, str(error), line)
    return builder.finish(quotes_names=False)


def _has_margin(text: str) -> bool:
    """Tell whether every row was pasted with a margin, which would otherwise pass for part of its name."""
    rows = (line for line in split_lines(text) if "," in line and not line.startswith("@@"))
    return all(re.match(_MARGIN, row) for row in rows) and "/RECORD," in text


def _read_rows(lines: Iterator[str]) -> Iterator[_Row]:
    """Yield the row that starts on each line that is not blank. A row that is not CSV has no fields."""
    lookahead: list[str] = []
    number = 0
    while True:
        line = lookahead.pop(0) if lookahead else next(lines, None)
        if line is None:
            return
        number += 1
        if '"' in line:
            lookahead += islice(lines, _MOST_LINES_IN_A_ROW - len(lookahead))
            fields, further_lines = _split_quoted_row([line, *lookahead])
            yield number, fields, line
            del lookahead[:further_lines]
            number += further_lines
        elif line and not line.isspace():
            # A fourth field shows that the name holds a comma.
            yield number, line.removesuffix("\r").rsplit(",", 3), line


def _split_quoted_row(lines: list[str]) -> tuple[list[str], int]:
    """Return the fields of the row that starts on the first line, and how many further lines it takes."""
    # Few RECORDs have a quoted name, so most runs never import csv.
    import csv

    reader = csv.reader((f"{line}\n" for line in lines), strict=True)
    try:
        fields = next(reader)
    except csv.Error:
        return [], 0
    return fields, reader.line_num - 1


def _batch_rows(rows: Iterator[_Row]) -> Iterator[Sequence[_Row]]:
    """Batch rows with a size apart from rows without one.

    Every RECORD has rows without a size, and they must not keep their neighbours from the bulk path.
    """
    for _, similar_rows in groupby(rows, _has_empty_size):
        yield from batches(similar_rows)


def _has_empty_size(row: _Row) -> bool:
    fields = row[1]
    return len(fields) == 3 and not fields[2]


def _add_tidy_rows(builder: Builder, batch: Sequence[_Row], record_path: str) -> bool:
    """Add the rows in bulk if all are as wheel builders write them, and tell whether they were added.

    Such a row is `NAME,sha256=DIGEST,SIZE`.
    """
    if len(batch) < _FEWEST_BULK_ROWS:
        return False
    rows = [fields for _, fields, _ in batch]
    if set(map(len, rows)) != {3}:
        return False
    names, digest_fields, sizes = zip(*rows, strict=True)
    digest_texts = [field[7:] for field in digest_fields if field[:7] == "sha256="]
    if len(digest_texts) < len(rows):
        return False
    if not all(map(str.isdecimal, sizes)) or max(map(len, sizes)) > _MOST_SIZE_DIGITS:
        return False
    if record_path in names:
        # A digest for RECORD itself needs a remark.
        return False
    return builder.add_tidy(names, "sha256", digest_texts, "urlsafe", map(int, sizes))


def _add_row(builder: Builder, number: int, fields: list[str], record_path: str) -> None:
    """Add a row's entry, unless the row is empty or names a folder. Raise ValueError if it cannot be read."""
    if len(fields) != 3:
        fields = _repair_field_count(builder, number, fields)
    name, digest, size_text = fields
    if name.endswith(("/", "\\")) or not any(fields):
        return
    is_odd_size = size_text != "" and not size_text.isdecimal()
    if is_odd_size or digest.strip() != digest:
        digest = digest.strip()
        size_text = size_text.strip()
        if size_text and not size_text.isdecimal():
            raise ValueError("has a size that is not a whole number")
        builder.tolerate(number, "spaces around a field")
    if len(size_text) > _MOST_SIZE_DIGITS:
        raise ValueError("has a size that no file can have")
    size = int(size_text) if size_text else None

    path = builder.clean_path(name, number)
    if digest and path == record_path:
        builder.tolerate(number, "a digest for RECORD itself, which cannot match")
        builder.add_without_digest(path)
    elif digest in ("", "sha256="):
        # PDM writes the algorithm alone for a file that it links from its cache.
        builder.add_without_digest(path, size)
    else:
        algorithm, digest_text = _split_digest(builder, number, digest)
        builder.add(path, algorithm, digest_text, "urlsafe", number, size)


def _repair_field_count(builder: Builder, number: int, fields: list[str]) -> list[str]:
    """Return the name, digest and size in a row with too few or too many fields, or raise ValueError."""
    if len(fields) < 2:
        raise ValueError("is not a path, digest and size separated by commas")
    if len(fields) == 2:
        builder.tolerate(number, "a row with no size field")
        return [*fields, ""]
    has_digest_and_size_earlier = "=" in fields[-3] and fields[-2].isdecimal()
    if has_digest_and_size_earlier and not fields[-1].strip():
        raise ValueError("ends with an extra comma")
    builder.tolerate(number, "an unquoted comma in a name")
    *name_parts, digest, size_text = fields
    return [",".join(name_parts), digest, size_text]


def _split_digest(builder: Builder, number: int, field: str) -> tuple[str, str]:
    """Return hashlib's name for the algorithm in `ALGORITHM=VALUE`, and the value, or raise ValueError."""
    written_algorithm, _, value = field.partition("=")
    if not written_algorithm or not value.strip("="):
        raise ValueError("has a digest that is not ALGORITHM=VALUE")
    algorithm = digests.normalise_algorithm(written_algorithm)
    if algorithm != written_algorithm:
        builder.tolerate(number, f"the algorithm name {written_algorithm!r}")
    return algorithm, value


def write(entries: Sequence[FileDigest], previous: str = "") -> str:
    """Return a RECORD of these entries, with the line ending of `previous`."""
    import csv

    ending = line_ending(previous)
    rows = []
    for entry in entries:
        digest = ""
        if entry.digest:
            digest = f"{entry.algorithm}={digests.SPELLERS['urlsafe'](entry.digest)}"
        buffer = io.StringIO()
        # With this terminator, the writer quotes both kinds of line break in every Python version.
        csv.writer(buffer, lineterminator="\r\n").writerow((entry.path, digest, entry.size))
        rows.append(buffer.getvalue().removesuffix("\r\n") + ending)
    return "".join(rows)


FORMAT = ManifestFormat(
    name="record",
    rules=_RULES,
    endings=("cord",),
    root_of=root_of,
    recognises=recognises,
    parse=parse,
    writer=Writer(tuple(sorted(digests.STRONG)), write),
    top_paths=top_paths,
    may_be_installed=True,
)
