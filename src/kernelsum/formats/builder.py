"""Collect what a parser reads into a `Manifest`, under the rules that every format shares."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from itertools import repeat

from kernelsum.core import digests, limits, paths
from kernelsum.core.digests import SIZES, Spelling, UsualSpelling
from kernelsum.core.manifest import FileDigest, Format, FormatRules, Manifest, Provenance, make_entries

# How a line starts if it was copied with a table's border, a diff's mark, a code fence or a line number.
_PASTED_START = r"\s*(?:\||\+|@@|```|\d+(?:[:|\s\u2192]))"
_PASTED_ADVICE = "it looks copied from a web page or a diff, so it is not the raw file"
_SHOWN_PROBLEMS = 3
_SHOWN_NAME_CHARACTERS = 300
# A name with one of these may hold a Windows separator, be invalid, or start with a drive.
_SUSPECT_CHARACTERS = "\\\0:"

_NO_SIZES = repeat(None)


class Builder:
    """A manifest while a parser fills it in.

    A parser records a fault with `reject` and goes on, so that one bad line does not hide the other entries.
    """

    def __init__(self, name: Format, rules: FormatRules) -> None:
        self._name = name
        self._rules = rules
        self.entries: list[FileDigest] = []
        self.problems: list[str] = []
        self.excused: dict[str, str] = {}
        self.links: set[str] = set()
        self.provenance = Provenance()
        self.is_clear_signed = False
        # Each tolerated oddity, with the line on which it was first seen.
        self._oddities: dict[str, int | None] = {}
        self._escaping: set[str] = set()

    def reject(self, line_number: int | None, why: str, line: str = "") -> None:
        """Record a problem that makes the manifest malformed. Add advice if the line looks pasted."""
        problem = f"line {line_number} {why}" if line_number else why
        if re.match(_PASTED_START, line):
            problem += f"; {_PASTED_ADVICE}"
        self.problems.append(problem)

    def reject_entry(self, name: object, why: ValueError) -> None:
        """Record a problem with an entry of a format that has no line numbers."""
        self.reject(None, f"the entry {str(name)[:_SHOWN_NAME_CHARACTERS]!r} {why}")

    def tolerate(self, line_number: int | None, oddity: str) -> None:
        """Record something nonstandard whose meaning is still clear."""
        self._oddities.setdefault(oddity, line_number)

    def clean_path(self, path: str, line_number: int | None = None, *, escaped: bool = False) -> str:
        """Return an entry's path in normal form. Raise ValueError if it names no file.

        In an `escaped` path, a backslash is part of a name and not a separator.
        """
        if len(path) > limits.PATH_CHARACTERS:
            raise ValueError(f"has a name of more than {limits.PATH_CHARACTERS:,} characters")
        if "\\" in path and not escaped:
            self.tolerate(line_number, "backslashes as separators")
            path = path.replace("\\", "/")
        if paths.is_normal(path) and "\0" not in path and path[1:2] != ":":
            return path
        normal_path = posixpath.normpath(path)
        if normal_path == ".":
            raise ValueError("names no file")
        if paths.escapes(normal_path):
            self._escaping.add(normal_path)
        elif path.removeprefix("./") != normal_path:
            self.tolerate(line_number, "a path with redundant parts")
        return normal_path

    def add(
        self,
        path: str,
        algorithm: str,
        digest_text: str,
        usual_spelling: Spelling,
        line_number: int | None,
        size: int | None = None,
    ) -> None:
        """Add the entry for a clean path. Raise ValueError if `digest_text` is not a digest."""
        digest_size = SIZES.get(algorithm)
        if digest_size is None:
            # The file is still listed. It will be reported as unverified, with the unknown algorithm.
            self.entries.append(FileDigest(path, algorithm, None, size))
            return
        try:
            digest, spelling = digests.decode(digest_text, digest_size, usual_spelling)
        except ValueError:
            raise ValueError(f"has no valid {algorithm} digest") from None
        if spelling != usual_spelling:
            differs_only_in_case = usual_spelling == "hex" and spelling == "upper-hex"
            if not differs_only_in_case:
                self.tolerate(line_number, f"digests spelt in {spelling}, not {usual_spelling}")
        self.entries.append(FileDigest(path, algorithm, digest, size, spelling))

    def add_without_digest(self, path: str, size: int | None = None) -> None:
        """Add the entry for a clean path that the manifest lists with no digest."""
        self.entries.append(FileDigest(path, None, None, size))

    def add_tidy(
        self,
        names: Sequence[str],
        algorithm: str,
        digest_texts: Sequence[str],
        usual_spelling: UsualSpelling,
        sizes: Iterable[int | None] = _NO_SIZES,
    ) -> bool:
        """Add many entries at once and return True, or add none if any needs cleaning or a remark.

        Nearly every manifest is tidy, and this is several times faster than `add`. After False, the caller
        adds the same entries one at a time.
        """
        if algorithm not in SIZES or not _are_clean_paths(names):
            return False
        decoded = digests.decode_all(digest_texts, SIZES[algorithm], usual_spelling)
        if decoded is None:
            return False
        self.entries += make_entries(zip(names, repeat(algorithm), decoded, sizes, repeat(usual_spelling)))
        return True

    def finish(self, *, may_be_empty: bool = False, quotes_names: bool = True) -> Manifest:
        """Return the manifest. Repeated entries that agree count once.

        Unless the format `quotes_names`, a space at either end of a name may be a slip, and is noted.
        """
        limits.check_entries(len(self.entries))
        names = [entry.path for entry in self.entries]
        if len(set(names)) < len(names):
            self._drop_repeated_entries()
        if not self.entries and not self.problems and not may_be_empty:
            self.reject(None, "lists no files")
        padded_names = []
        if not quotes_names:
            padded_names = [name for name in names if name.strip(" \t") != name]
        return Manifest(
            self._name,
            self._rules,
            self.entries,
            self.provenance,
            problem=self._describe_problems(),
            oddity=self._describe_oddities(),
            escaping=frozenset(self._escaping),
            padded=frozenset(padded_names),
            links=frozenset(self.links),
            excused=self.excused,
            is_clear_signed=self.is_clear_signed,
        )

    def _drop_repeated_entries(self) -> None:
        distinct = {(entry.path, entry.algorithm, entry.digest, entry.size): entry for entry in self.entries}
        self.entries = list(distinct.values())

    def _describe_problems(self) -> str | None:
        if not self.problems:
            return None
        description = "; ".join(self.problems[:_SHOWN_PROBLEMS])
        if len(self.problems) > _SHOWN_PROBLEMS:
            description += f"; and {len(self.problems) - _SHOWN_PROBLEMS:,} more"
        # The description must complete a sentence that starts with the manifest's name.
        if description.startswith(("line ", "the entry ")):
            return f"is damaged: {description}"
        return description

    def _describe_oddities(self) -> str | None:
        if not self._oddities:
            return None
        remarks = []
        for oddity, line_number in self._oddities.items():
            remarks.append(f"{oddity} (line {line_number})" if line_number else oddity)
        return "has " + "; ".join(remarks)


def _are_clean_paths(names: Sequence[str]) -> bool:
    """Tell whether `clean_path` would leave every name as it is, and have no remark on any."""
    # The names are all normal exactly if they make a normal path together, and one test is much faster.
    joined = "/".join(names)
    if not paths.is_normal(joined):
        return False
    if any(character in joined for character in _SUSPECT_CHARACTERS):
        return False
    return max(map(len, names)) <= limits.PATH_CHARACTERS
