"""The complete baseline of an environment: a checksums list whose comments hold what a digest cannot.

    # kernelsum baseline 1
    # python ["3.12.4"]
    # link ["bin/python", "/usr/bin/python3"]
    # distribution ["relu", "1.0", "lib/python3.12/site-packages", "lib/.../relu-1.0.dist-info/RECORD"]
    5891b5b5...  bin/relu
    # executable ["bin/relu"]

A comment's values are a JSON array, so no name can break out of its line. The files and links below a
`distribution` line belong to that distribution, and those above the first one belong to none.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import repeat

from kernelsum.core import limits, paths
from kernelsum.core.manifest import Baseline, BaselineDistribution, FileDigest, Manifest, make_entries
from kernelsum.formats import checksums
from kernelsum.formats.builder import Builder
from kernelsum.formats.text import encode_text, split_lines

VERSION = "1"
ALGORITHM = "sha256"

_ENTRY = re.compile(r"(\\?)([0-9a-f]{64}) [ *](.+)", re.S)
_COMMENT = re.compile(r"# ([a-z-]+) (\[.*)", re.S)
# How many values each kind of comment has. Any other comment is a person's note.
_VALUE_COUNTS = {
    "python": 1,
    "distribution": 4,
    "link": 2,
    "executable": 1,
    "folder": 1,
    "special": 1,
    "waived-cache": 1,
}
_SHOWN_VERSION_CHARACTERS = 20


def parse(text: str) -> Manifest:
    """Parse a text that starts with a baseline's first line. A line that cannot be read is a problem."""
    builder = Builder("checksums", checksums.FORMAT.rules)
    lines = map(str.removesuffix, split_lines(text), repeat("\r"))
    version = next(lines).removeprefix(checksums.BASELINE_MARK).strip()
    reader = _Reader()
    if version == VERSION:
        for number, line in enumerate(lines, 2):
            try:
                reader.read(line)
            except ValueError as error:
                builder.reject(number, str(error), line)
    else:
        builder.reject(
            None,
            f"is a baseline of format {version[:_SHOWN_VERSION_CHARACTERS]!r}, and this kernelsum reads "
            f"format {VERSION}; upgrade kernelsum, or save the baseline again with this one",
        )
    baseline = reader.finish(version)
    builder.entries = entries(baseline.digests.items())
    return builder.finish()._replace(baseline=baseline)


def entries(digests: Iterable[tuple[str, bytes]]) -> list[FileDigest]:
    """Make the manifest entries for paths and their digests."""
    return make_entries((path, ALGORITHM, digest, None, "hex") for path, digest in digests)


class _Reader:
    """A baseline while its lines are read."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}
        self._links: dict[str, str] = {}
        self._marked: dict[str, set[str]] = {keyword: set() for keyword in _VALUE_COUNTS}
        self._python: str | None = None
        self._distributions: list[BaselineDistribution] = []
        # The paths of the distribution whose lines are being read.
        self._owned: set[str] = set()

    def read(self, line: str) -> None:
        """Take in one line. Raise ValueError if it cannot be read."""
        entry = _ENTRY.fullmatch(line)
        if entry:
            is_escaped, digest, name = entry.groups()
            if is_escaped:
                name = checksums.unescape_name(name)
            self._add_file(_checked_path(name.removeprefix("./")), bytes.fromhex(digest))
        elif line.startswith("#"):
            comment = _COMMENT.fullmatch(line)
            if comment and comment[1] in _VALUE_COUNTS:
                self._add_comment(comment[1], _read_values(comment[1], comment[2]))
        elif line.strip():
            raise ValueError("is not a sha256 digest followed by a file name")

    def _add_file(self, path: str, digest: bytes) -> None:
        if self._digests.setdefault(path, digest) != digest:
            raise ValueError("gives a second digest for its file")
        self._owned.add(path)

    def _add_comment(self, keyword: str, values: list[str]) -> None:
        if keyword == "python":
            self._python = values[0]
        elif keyword == "distribution":
            name, version, site, record = values
            if site:
                _checked_path(site)
            self._owned = set()
            distribution = BaselineDistribution(name, version, site, _checked_path(record), self._owned)
            self._distributions.append(distribution)
        elif keyword == "link":
            path, link_text = values
            if self._links.setdefault(_checked_path(path), link_text) != link_text:
                raise ValueError("gives a second target for its link")
            self._owned.add(path)
        else:
            self._marked[keyword].add(_checked_path(values[0]))

    def finish(self, version: str) -> Baseline:
        return Baseline(
            version=version,
            python=self._python,
            digests=self._digests,
            links=self._links,
            executables=self._marked["executable"],
            empty_folders=self._marked["folder"],
            special_files=self._marked["special"],
            waived_caches=self._marked["waived-cache"],
            distributions=self._distributions,
        )


def _read_values(keyword: str, text: str) -> list[str]:
    """Return the strings in a comment's JSON array. Raise ValueError unless they suit the keyword."""
    try:
        values = json.loads(text)
        is_complete = len(values) == _VALUE_COUNTS[keyword]
        # This raises for a value that is no string, or holds a character that no file name can.
        encode_text("".join(values))
    except ValueError, TypeError, RecursionError:
        is_complete = False
    if not is_complete:
        raise ValueError(f"is not a whole {keyword} comment")
    return list(values)


def _checked_path(path: str) -> str:
    """Return a path that lies below the prefix. Raise ValueError for any other."""
    if not paths.is_normal(path) or "\0" in path or len(path) > limits.PATH_CHARACTERS:
        raise ValueError("names no path inside the environment")
    return path


def write(baseline: Baseline) -> bytes:
    """Return the bytes of a baseline. They depend only on what it says, and not on any order."""
    lines = [f"{checksums.BASELINE_MARK}{VERSION}"]
    if baseline.python:
        lines.append(_comment("python", baseline.python))
    lines += [_comment("folder", path) for path in sorted(baseline.empty_folders)]
    lines += [_comment("special", path) for path in sorted(baseline.special_files)]
    lines += _path_lines(baseline, baseline.unowned_paths())
    for distribution in sorted(baseline.distributions, key=lambda distribution: distribution.record):
        name, version = distribution.name, distribution.version
        lines.append(_comment("distribution", name, version, distribution.site, distribution.record))
        lines += _path_lines(baseline, distribution.paths)
    return encode_text("".join(f"{line}\n" for line in lines))


def _path_lines(baseline: Baseline, listed_paths: Iterable[str]) -> Iterator[str]:
    """Yield the lines for some files and links."""
    for path in sorted(listed_paths):
        if path in baseline.digests:
            # sha256sum would read its standard input for a file that is named "-".
            name = "./-" if path == "-" else path
            yield checksums.format_line(FileDigest(name, ALGORITHM, baseline.digests[path]))
        if path in baseline.links:
            yield _comment("link", path, baseline.links[path])
        if path in baseline.executables:
            yield _comment("executable", path)
        if path in baseline.waived_caches:
            yield _comment("waived-cache", path)


def _comment(keyword: str, *values: str) -> str:
    return f"# {keyword} {json.dumps(values)}"
